//! A host under a real memory limit, with a large cache, full calls and a compile all at once.

mod cgroup;

use std::{fs, path::Path, time::Duration};

use futures::{StreamExt, stream};
use http::Method;
use kubegraft_tests::{
    Cluster, Host, Installation, Kind, Signal, Value, WIDGET, component, eventually, eventually_within, json, kubegraft,
};
use rustix::process::{Pid, kill_process};

use self::cgroup::MemoryCgroup;

const LIMIT: u64 = 512 << 20;
const MAPS: usize = 2000;
const BYTES_EACH: usize = 500_000;
const HOG_CALLS: usize = 16;
/// A debug build takes minutes to read a gigabyte.
const PATIENCE: Duration = Duration::from_secs(1800);

/// The `probe` guest's config, for one controller in one namespace.
fn probe_config(namespace: &str, mut primary: Value, workers: usize) -> Value {
    primary["namespace"] = namespace.into();
    let rule = |group: &str, resource: &str| {
        let verbs = ["get", "list", "watch", "create"];
        json!({"namespace": namespace, "apiGroups": [group], "resources": [resource], "verbs": verbs})
    };
    json!({"manifest": {
        "manifestVersion": 1,
        "controllers": [{"name": "probe", "primary": primary, "workers": workers}],
        "rules": [rule("coordination.k8s.io", "leases"), rule("", "configmaps")],
        "start": false,
    }})
}

/// Has the probe that watches the key's namespace run a script.
async fn submit(cluster: &Cluster, key: &str, script: Value) {
    cluster.create(Kind::LEASE.object(key, json!({"metadata": {"annotations": {"script": script.to_string()}}}))).await;
}

async fn create_large_maps(cluster: &Cluster, namespace: &str) {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    let create = async |number| {
        let name = format!("m{number}");
        let fields =
            json!({"metadata": {"labels": {"large": ""}}, "data": {"name": name, "v": "v".repeat(BYTES_EACH)}});
        let map = Kind::CONFIG_MAP.object(&format!("{namespace}/{name}"), fields);
        cluster.request(Method::POST, &path, "application/json", Some(&map)).await.unwrap();
    };
    stream::iter(0..MAPS).for_each_concurrent(4, create).await;
}

/// Waits until the host's series with these labels add up to at least `least`.
async fn wait_metric(host: &Host, name: &str, labels: &[(&str, &str)], least: usize) {
    eventually_within(PATIENCE, &format!("{name} with {labels:?} to reach {least}"), async || {
        assert_eq!(host.exit_status(), None, "the host has ended");
        let value = host.metrics().await.sum(name, labels).unwrap_or_default();
        if value >= least as f64 { Ok(()) } else { Err(value) }
    })
    .await;
}

/// Stops the host's compiler, so that its compilation is under way for as long as the test needs.
async fn stop_compiler(host: &Host) -> Pid {
    let is_compiling = |pid: &Pid| {
        fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid())).is_ok_and(|line| line.contains("\0compile\0"))
    };
    let compiler =
        eventually("a compiler", async || host.children().into_iter().find(is_compiling).ok_or("none")).await;
    kill_process(compiler, Signal::STOP).unwrap();
    compiler
}

#[tokio::test]
async fn a_host_of_512_mib_outlives_a_gigabyte_of_config_maps_a_hog_and_a_compile() {
    let cgroup = MemoryCgroup::create(LIMIT).expect("this suite needs a memory cgroup of its own");
    let cluster = Cluster::unaudited().await.unwrap();
    cluster.install_crds("widget").await;
    let site = Installation::new(&cluster).await;
    let large = cluster.namespace("large").await;
    let hog = cluster.namespace("hog").await;
    let third = cluster.namespace("third").await;
    create_large_maps(&cluster, &large).await;

    let [plugins, cache] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for name in ["probe", "widget"] {
        fs::copy(component(name), plugins.path().join(format!("{name}.wasm"))).unwrap();
    }
    let limited = cgroup.wrap(Path::new(kubegraft().get_program()), plugins.path()).unwrap();
    let folders = [Path::new("--plugin-dir"), plugins.path(), Path::new("--cache-dir"), cache.path()];
    let host = site.host().binary(limited).args(folders).args(["--log-level=info"]).start().await;
    assert_eq!(host.metrics().await.sum("kubegraft_memory_budget_bytes", &[]), Some(LIMIT as f64));

    let install = async |module: &str, name: &str, config: Value| {
        let path = format!("--path={module}.wasm");
        site.apply(site.manifests(component(module), name, &config, &[path.as_str()])).await;
    };
    let leases = json!({"apiVersion": Kind::LEASE.api_version, "kind": Kind::LEASE.kind});
    for (name, namespace, workers) in [("third", &third, 1), ("hog", &hog, HOG_CALLS)] {
        install("probe", name, probe_config(namespace, leases.clone(), workers)).await;
        site.wait_current(name).await;
    }
    let fill = json!([{"do": "allocate", "mib": 58}, {"do": "sleep", "ms": 1000}, {"do": "requeue", "ms": 1}]);
    for number in 0..HOG_CALLS {
        submit(&cluster, &format!("{hog}/{number}"), fill.clone()).await;
    }
    wait_metric(&host, "kubegraft_memory_waiting", &[("plugin", "hog")], HOG_CALLS / 2).await;

    // Each reconcile of the watcher fails unless it is given its own object's body.
    let mut watcher =
        probe_config(&large, json!({"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": "large"}), 4);
    watcher["always"] =
        json!([{"do": "get", "key": format!("{large}/{{name}}"), "quiet": true, "expect": {"/data/name": "{name}"}}]);
    install("probe", "watcher", watcher).await;
    install("widget", "widget", json!({})).await;

    let converge = async |name: &str| {
        let key = format!("{third}/{name}");
        submit(&cluster, &key, json!([{"do": "create", "body": Kind::CONFIG_MAP.object(&key, json!({}))}])).await;
        cluster.wait_for(Kind::CONFIG_MAP, &key, |_| true).await;
    };
    let compiler = stop_compiler(&host).await;
    converge("while-compiling").await;
    kill_process(compiler, Signal::CONT).unwrap();
    converge("while-listing").await;

    let succeeded = [("plugin", "watcher"), ("result", "success")];
    wait_metric(&host, "controller_runtime_reconcile_total", &succeeded, MAPS).await;
    let degraded = site.wait_reason("watcher", "Degraded", "CacheOverShare").await;
    assert!(degraded["message"].as_str().unwrap().contains("ConfigMap"), "{degraded}");

    // The plugin that was compiled meanwhile owns ConfigMaps, so it has had to list them all too.
    let key = format!("{third}/widget");
    cluster.create(WIDGET.object(&key, json!({"spec": {"data": {"k": "v"}}}))).await;
    wait_metric(&host, "controller_runtime_reconcile_total", &[("plugin", "widget"), ("result", "success")], 1).await;
    cluster.wait_for(Kind::CONFIG_MAP, &key, |map| map["data"]["k"] == "v").await;
    converge("at-the-end").await;

    let metrics = host.metrics().await;
    let hogs = |result| metrics.sum("controller_runtime_reconcile_total", &[("plugin", "hog"), ("result", result)]);
    assert!(hogs("requeue_after") > Some(0.0) && hogs("error").unwrap_or_default() == 0.0, "{metrics}");
    assert_eq!((host.exit_status(), cgroup.kills().unwrap()), (None, 0));
    println!("peak RSS: {} MiB", host.memory().unwrap().peak as usize / (1 << 20));
}
