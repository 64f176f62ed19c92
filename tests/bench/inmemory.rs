//! 500 in-memory clusters with one control-plane machine each: the time until all answer, and the
//! host's memory.

use std::{
    fs,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kubegraft_tests::{
    Cluster, Host, client_for, eventually_within,
    inmemory::{Authority, Role, VM, Workload, allow_listen, free_ports, has_condition, kubeconfig},
    json,
};

const PLUGIN: &str = "inmemory-cluster";
const CLUSTERS: u16 = 500;
const MAX_MEGABYTES: f64 = 200.0;
const AT_ONCE: usize = 8;
const PATIENCE: Duration = Duration::from_secs(900);

pub async fn run() -> Result<()> {
    let home = Cluster::try_dedicated().await?;
    home.install_crds(PLUGIN).await;
    let (ports, authority) = (free_ports(CLUSTERS), Authority::generate());
    // The first host may have to compile the plugin, which is not what is measured.
    start(&home, &ports).await.stop().await;
    let idle = start(&home, &ports).await.memory()?.resident / 1e6;

    let create = async |n| {
        let key = format!("default/c{n}");
        home.create(authority.secret(&key)).await;
        let workload = Workload::create(&home, &key).await;
        workload.add_machine(&format!("c{n}-cp"), Role::ControlPlane).await;
        workload
    };
    let workloads: Vec<Workload> = stream::iter(0..CLUSTERS).map(create).buffered(AT_ONCE).collect().await;

    println!("  {CLUSTERS} clusters with one machine each; with none, the host holds {idle:.0} MB");
    for occasion in ["first run", "restart"] {
        let began = Instant::now();
        let host = start(&home, &ports).await;
        wait_ready(&home, &host).await;
        let ready = began.elapsed();
        let asked = ask_each(&workloads, &authority).await?;
        let (resident, peak) = host.memory().map(|memory| (memory.resident / 1e6, memory.peak / 1e6))?;
        println!(
            "  {occasion}: all ready {ready:.1?} after the host's start, and each asked once in {asked:.1?}; \
             {resident:.0} MB, at most {peak:.0} MB"
        );
        ensure!(peak <= MAX_MEGABYTES, "the host took {peak:.0} MB, and may take {MAX_MEGABYTES}");
    }
    Ok(())
}

async fn start(home: &Cluster, ports: &RangeInclusive<u16>) -> Host {
    let config = json!({"host": "127.0.0.1", "minPort": ports.start(), "maxPort": ports.end()});
    Host::on(home).plugin(PLUGIN).config(PLUGIN, config).args([&allow_listen(ports), "--log-level=info"]).start().await
}

/// The log comes first, as polling the API server for so many objects would slow it down.
async fn wait_ready(home: &Cluster, host: &Host) {
    let all = |count: usize| if count == usize::from(CLUSTERS) { Ok(()) } else { Err(count) };
    eventually_within(PATIENCE, "every port", async || all(host.logs(&json!({"message": "listening"})).len())).await;
    let ready = json!({"type": "Ready", "status": "True"});
    let probe = async || all(home.list(VM, None).await.iter().filter(|vm| has_condition(vm, &ready)).count());
    eventually_within(PATIENCE, "every machine", probe).await;
}

/// Lists each cluster's Nodes over a new TLS connection, and returns how long all of that took.
async fn ask_each(workloads: &[Workload], authority: &Authority) -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    let mut clients = Vec::new();
    for workload in workloads {
        let path = folder.path().join("kubeconfig");
        fs::write(&path, kubeconfig(workload.port().await, authority).to_string())?;
        clients.push(client_for(&path).await?);
    }
    let began = Instant::now();
    let ask = async |(n, client): (usize, &kube::Client)| {
        let nodes = kube::Api::<Node>::all(client.clone()).list(&Default::default()).await?;
        let names: Vec<_> = nodes.into_iter().filter_map(|node| node.metadata.name).collect();
        ensure!(names == [format!("c{n}-cp")], "cluster c{n} has the Nodes {names:?}");
        Ok(())
    };
    stream::iter(clients.iter().enumerate()).map(ask).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    Ok(began.elapsed())
}
