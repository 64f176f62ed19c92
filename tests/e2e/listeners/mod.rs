//! The listener capability.
