//! The benchmarks, which `cargo xtask bench` runs.

fn main() {}
