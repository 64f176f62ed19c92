//! The chart on a real node.
