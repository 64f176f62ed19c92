//! What a guest that spins on all of its workers costs a healthy plugin in the same host.

use std::time::Duration;

use anyhow::{Result, ensure};
use kubegraft_tests::{Cluster, Host, Kind, WIDGET, component, json};

use crate::handover::edit;

const ROUNDS: usize = 3;
const EDITS: usize = 300;
/// Each of which takes 10 s of CPU time, fails, and is tried again.
const SPINNING_KEYS: usize = 4;
/// So that the limit on one key's runs is not what is measured.
const BETWEEN_EDITS: Duration = Duration::from_millis(200);
const TARGET: f64 = 2.0;

pub async fn run() -> Result<()> {
    let cluster = Cluster::try_dedicated().await?;
    cluster.install_crds("widget").await;
    cluster.create(WIDGET.object("default/w0", json!({"spec": {}}))).await;
    let primary = json!({"apiVersion": Kind::LEASE.api_version, "kind": Kind::LEASE.kind, "namespace": "default"});
    let rule =
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "list", "watch"]});
    let manifest =
        json!({"manifestVersion": 1, "controllers": [{"name": "spin", "primary": primary}], "rules": [rule]});
    for number in 0..SPINNING_KEYS {
        cluster.create(Kind::LEASE.object(&format!("default/s{number}"), json!({}))).await;
    }

    let mut latencies = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (latencies, script) in latencies.iter_mut().zip([json!([]), json!([{"do": "spin"}])]) {
            let host =
                Host::on(&cluster).plugin("widget").module("spinner", component("probe")).args(["--log-level=info"]);
            let _host = host.config("spinner", json!({"manifest": manifest, "always": script})).start().await;
            for _ in 0..EDITS {
                latencies.push(edit(&cluster).await?);
                tokio::time::sleep(BETWEEN_EDITS).await;
            }
        }
    }
    let [quiet, beside] = latencies.map(|mut all| {
        all.sort();
        [50, 99].map(|percentile| all[all.len() * percentile / 100])
    });
    let ratio = beside[1].div_duration_f64(quiet[1]);
    println!(
        "  from an edit to its status, p50 and p99: quiet {quiet:.1?}, beside the spinner {beside:.1?}; p99 {ratio:.2}x"
    );
    ensure!(ratio <= TARGET, "a spinning guest may at most double its neighbour's p99");
    Ok(())
}
