//! The benchmarks, which `cargo xtask bench` runs. It fails if one of them misses a target.

mod call;
mod handover;
mod inmemory;
mod languages;
mod load;
mod neighbour;
mod operator;
mod pki;
mod process;
mod report;
mod tenants;
mod webhooks;
mod widgets;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::{report::Report, widgets::Sizes};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Which to run [default: those from new to load]
    benchmarks: Vec<Benchmark>,
    /// Compare the controllers at a tenth of the size, and hold them to no target
    #[arg(long)]
    quick: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Benchmark {
    /// New Widgets, under each controller
    New,
    /// Settled Widgets: a restart, edits, a change of logic, and ten plugins on one watch
    Settled,
    /// Many controllers with nothing to do
    Idle,
    /// Ten times as many settled Widgets
    Scale,
    /// One call, beside the same logic run natively
    Call,
    /// Each bundled plugin's size and time to load
    Load,
    /// From one leader to the next
    Handover,
    /// 500 in-memory clusters
    Inmemory,
    /// Each language's module and calls
    Languages,
    /// A healthy plugin beside one that spins
    Neighbour,
    /// A kubebuilder operator as a plugin, beside its own program
    Operator,
    /// A VirtualCluster's keys and certificates
    Pki,
    /// 1,000 tenant namespaces
    Tenants,
    /// Admission and conversion, beside controller-runtime's webhook server
    Webhooks,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { mut benchmarks, quick, .. } = Options::parse();
    if benchmarks.is_empty() {
        benchmarks.extend(Benchmark::value_variants().iter().filter(|it| **it <= Benchmark::Load));
    }
    let sizes = if quick { Sizes::QUICK } else { Sizes::FULL };
    let mut report = Report::default();
    // What was measured before a failure is still worth showing.
    let outcome = run(&benchmarks, &sizes, &mut report).await;
    report.publish(!quick)?;
    outcome?;
    ensure!(quick || report.misses() == 0, "{} targets are missed", report.misses());
    Ok(())
}

async fn run(benchmarks: &[Benchmark], sizes: &Sizes, report: &mut Report) -> Result<()> {
    for benchmark in benchmarks {
        println!("{}", benchmark.to_possible_value().expect("none is hidden").get_name());
        match benchmark {
            Benchmark::New => widgets::new::run(sizes, report).await?,
            Benchmark::Settled => widgets::settled::run(sizes, report).await?,
            Benchmark::Idle => widgets::idle::run(sizes, report).await?,
            Benchmark::Scale => widgets::scale::run(sizes, report).await?,
            Benchmark::Call => call::run(sizes).await?,
            Benchmark::Load => load::run()?,
            Benchmark::Handover => handover::run().await?,
            Benchmark::Inmemory => inmemory::run().await?,
            Benchmark::Languages => languages::run().await?,
            Benchmark::Neighbour => neighbour::run().await?,
            Benchmark::Operator => operator::run().await?,
            Benchmark::Pki => pki::run().await?,
            Benchmark::Tenants => tenants::run().await?,
            Benchmark::Webhooks => webhooks::run(report).await?,
        }
    }
    Ok(())
}
