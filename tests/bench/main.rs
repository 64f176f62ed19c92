//! The benchmarks, which `cargo xtask bench [NAME]` runs. Each prints its figures, and fails if it
//! has a target and misses it.

mod cpu;
mod handover;
mod inmemory;
mod languages;
mod neighbour;
mod pki;

use std::pin::Pin;

use anyhow::{Result, ensure};

type Benchmark = fn() -> Pin<Box<dyn Future<Output = Result<()>>>>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("handover", || Box::pin(handover::run())),
    ("inmemory", || Box::pin(inmemory::run())),
    ("languages", || Box::pin(languages::run())),
    ("neighbour", || Box::pin(neighbour::run())),
    ("pki", || Box::pin(pki::run())),
];

#[tokio::main]
async fn main() -> Result<()> {
    // Cargo passes flags of its own.
    let wanted = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    ensure!(wanted.as_deref().is_none_or(|name| names.contains(&name)), "no such benchmark; use one of {names:?}");
    for (name, run) in BENCHMARKS.iter().filter(|(name, _)| wanted.as_ref().is_none_or(|wanted| wanted == name)) {
        println!("{name}");
        run().await?;
    }
    Ok(())
}
