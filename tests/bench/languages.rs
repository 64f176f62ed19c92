//! Each language's module size, build and compile times, and cost per call.

use std::{fs, path::Path, process::Command, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use kubegraft_tests::{
    Cluster, Host, Kind, Language, Scaffold, eventually_within, json, kubegraft, read_yaml, succeed, workspace,
};

use crate::process;

const TRIAL: Kind = Kind::new("conformance.kubegraft.io/v1", "Trial");
const PLUGIN: &str = "conformance";
const TRIALS: u32 = 3000;
const ROUNDS: usize = 3;
const SETTLES_WITHIN: Duration = Duration::from_secs(1800);

pub async fn run() -> Result<()> {
    let cluster = Cluster::try_dedicated().await?;
    cluster.install_crd(read_yaml(workspace::root().join("tests/conformance/crd.yaml")).remove(0)).await;
    let (full, empty) = (cluster.namespace("full").await, cluster.namespace("empty").await);
    // That action reads its object from the cache and writes nothing, so the API server has no part in it.
    let fields = json!({"metadata": {"annotations": {"padding": "x".repeat(1500)}}, "spec": {"action": "terminal", "text": "no"}});
    let create = |n| cluster.create(TRIAL.object(&format!("{full}/t{n}"), fields.clone()));
    stream::iter(0..TRIALS).map(create).buffer_unordered(16).count().await;

    println!(
        "| Language | Module | Gzipped | Rebuild | Compile | Call, fresh | Call, reused |\n|---|---|---|---|---|---|---|"
    );
    for language in Language::ALL {
        let project = Scaffold::new(language);
        let component = project.build();
        let (size, gzipped) = (megabytes(component.metadata()?.len()), megabytes(gzipped_size(&component)?));
        let (rebuild, compile) = (rebuild_time(&project)?, compile_time(&component)?);
        let guest = language.conformance_guest();
        let mut costs = Vec::new();
        for reuse in [false, true] {
            let with_calls = swap_cost(&cluster, &guest, &full, TRIALS, reuse).await?;
            let without = swap_cost(&cluster, &guest, &empty, 0, reuse).await?;
            costs.push((with_calls.saturating_sub(without) / TRIALS).as_micros());
        }
        println!(
            "| {} | {size} | {gzipped} | {rebuild:.1?} | {compile:.1?} | {} µs | {} µs |",
            language.name, costs[0], costs[1]
        );
    }
    Ok(())
}

fn megabytes(bytes: u64) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}

fn gzipped_size(file: &Path) -> Result<u64> {
    let output = Command::new("gzip").args(["--best", "--stdout"]).arg(file).output()?;
    ensure!(output.status.success(), "gzip failed");
    Ok(output.stdout.len() as u64)
}

/// Of `kubegraft build` after an edit, which includes compiling the result to check it.
fn rebuild_time(project: &Scaffold) -> Result<Duration> {
    // A greeting that no earlier run has left in a cache.
    project.edit("Hello", &format!("Hello {}", std::time::UNIX_EPOCH.elapsed()?.as_nanos()));
    process::cpu_of_commands(|| drop(project.build()))
}

/// Of loading a component that the host has not seen.
fn compile_time(component: &Path) -> Result<Duration> {
    let cache = tempfile::tempdir()?;
    process::cpu_of_commands(|| {
        drop(succeed(kubegraft().arg("inspect").arg(component).env("KUBEGRAFT_CACHE_DIR", cache.path())))
    })
}

/// The host's CPU time for a change of config, after which it reconciles each of the namespace's `trials` once.
async fn swap_cost(cluster: &Cluster, guest: &Path, namespace: &str, trials: u32, reuse: bool) -> Result<Duration> {
    let config = |round: usize| json!({"namespace": namespace, "greeting": round.to_string(), "reuse": reuse});
    let host =
        Host::on(cluster).module(PLUGIN, guest).config(PLUGIN, config(0)).args(["--log-level=info"]).start().await;
    wait_settled(&host, 0, trials).await;
    let mut costs = Vec::new();
    for round in 1..=ROUNDS {
        let before = process::cpu(&host)?;
        fs::write(host.dir().join(format!("{PLUGIN}.config.json")), config(round).to_string())?;
        wait_settled(&host, round as u32, trials).await;
        costs.push(process::cpu(&host)? - before);
    }
    costs.sort();
    Ok(costs[ROUNDS / 2])
}

async fn wait_settled(host: &Host, swaps: u32, trials: u32) {
    eventually_within(SETTLES_WITHIN, "every Trial to be reconciled", async || {
        let metrics = host.metrics().await;
        let names = ["kubegraft_swaps_total", "controller_runtime_terminal_reconcile_errors_total"];
        let seen = names.map(|name| metrics.sum(name, &[]).unwrap_or_default() as u32);
        if seen == [swaps, (swaps + 1) * trials] { Ok(()) } else { Err(format!("{seen:?} of {names:?}")) }
    })
    .await;
}
