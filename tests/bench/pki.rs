//! The CPU time that a VirtualCluster's keys and certificates cost, in the host and the plugin together.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kubegraft_tests::{Cluster, Host, Kind, json, read_yaml, workspace};

use crate::process;

const PLUGIN: &str = "virtualcluster";
const TENANTS: usize = 11;
const TARGET: Duration = Duration::from_secs(3);

pub async fn run() -> Result<()> {
    let cluster = Cluster::try_dedicated().await?;
    cluster.install_crds(PLUGIN).await;
    let samples = workspace::package_dir(PLUGIN).context("the plugin is missing")?.join("samples");
    let [version, tenant] =
        ["clusterversion.yaml", "virtualcluster.yaml"].map(|file| read_yaml(samples.join(file)).remove(0));
    cluster.create(version).await;
    let host = Host::on(&cluster).plugin(PLUGIN).start().await;

    let mut costs = Vec::new();
    for n in 0..TENANTS {
        let (kind, key, before) = (Kind::of(&tenant), format!("default/t{n}"), process::cpu(&host)?);
        cluster.create(kind.object(&key, json!({"spec": tenant["spec"]}))).await;
        let pending = cluster.wait_for(kind, &key, |it| it["status"]["clusterNamespace"].is_string()).await;
        // It comes after the last Secret.
        let etcd = format!("{}/etcd", pending["status"]["clusterNamespace"].as_str().unwrap_or_default());
        cluster.wait_for(Kind::new("apps/v1", "StatefulSet"), &etcd, |_| true).await;
        costs.push(process::cpu(&host)? - before);
        cluster.delete(kind, &key).await;
        cluster.wait_gone(kind, &key).await;
    }
    costs.sort();
    let (median, most) = (costs[TENANTS / 2], costs[TENANTS - 1]);
    println!("  CPU time of the host's process for each of {TENANTS} tenants: median {median:.2?}, most {most:.2?}");
    ensure!(most < TARGET, "a tenant's PKI must take less than {TARGET:?}");
    Ok(())
}
