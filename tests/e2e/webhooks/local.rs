//! `run` and `dev` wire webhooks up by themselves.

use kubegraft_tests::{
    Cluster, Host, Kind, Signal, Value, component, component_with, eventually, json, kubegraft, run,
    webhooks::{GADGET, GADGET_V1, VALIDATING, run_gadgets},
    workspace,
};

use super::{MAP, Scene, assert_contains};

#[tokio::test]
async fn run_registers_the_webhooks_and_takes_them_away() {
    run_gadgets(&component("gadget"), json!({})).await;
}

#[tokio::test]
async fn under_dev_the_first_request_is_admitted_and_converted() {
    let samples = workspace::root().join("plugins/examples/gadget/samples");
    let script = "kubectl apply -f gadget-v2.yaml && kubectl get gadgets.v1.example.kubegraft.io hello -o yaml";
    let mut dev = kubegraft();
    let ran = run(dev.arg("dev").arg(component("gadget")).args(["--", "sh", "-c", script]).current_dir(samples)).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    assert_contains(&ran.stdout, "endpoint: hello.example:8080");
}

#[tokio::test]
async fn run_swaps_rolls_back_records_and_takes_over_from_a_killed_process() {
    let cluster = Cluster::dedicated().await;
    let traces = tempfile::tempdir().unwrap();
    let start = async || {
        let host = Host::on(&cluster).plugin("gadget").config("gadget", json!({}));
        host.args(["--install-crds", "--record-all", "--record"]).args([traces.path()]).start().await
    };
    let killed = start().await;
    cluster.create(GADGET_V1.object("default/a", json!({"spec": {"endpoint": "a"}}))).await;
    killed.signal(Signal::KILL);
    killed.wait_exit().await;

    let host = start().await;
    assert_eq!(cluster.get(GADGET_V1, "default/a").await["spec"]["endpoint"], "a:8080");
    let mut number = 0;
    let mut port_of_next = async || {
        number += 1;
        let gadget = GADGET.object(&format!("default/g{number}"), json!({"spec": {"host": "a"}}));
        cluster.create(gadget).await["spec"]["port"].take()
    };
    host.reconfigure("gadget", &json!({"defaultPort": 9090}));
    host.wait_log(json!({"message": "plugin swapped"})).await;
    assert_eq!(port_of_next().await, 9090);

    host.swap("gadget", component_with("gadget", "crash"));
    let rejected = json!({"message": "revision rejected", "reason": "RolledBack"});
    let line = eventually("a rollback", async || {
        port_of_next().await;
        host.logs(&rejected).pop().ok_or("none")
    })
    .await;
    assert_contains(line["error"].as_str().unwrap(), "in its webhook validate");
    assert_eq!(port_of_next().await, 9090);

    let conversion = traces.path().join("gadget_webhook..Gadget.example.kubegraft.io_default_a.ok.json");
    let replay = async |flags: &[&std::ffi::OsStr]| run(kubegraft().arg("replay").arg(&conversion).args(flags)).await;
    let alike = replay(&[]).await;
    assert_eq!(alike.code, 0, "{alike:?}");
    assert_contains(&alike.stdout, "converting to example.kubegraft.io/v");
}

#[tokio::test]
async fn run_intercepts_other_peoples_kinds_only_when_told_to() {
    let scene = Scene::shared().await;
    let name = format!("probe-{}", scene.namespace);
    let host = |flags: &[&str]| {
        let host = Host::on(scene.cluster()).module(&name, component("webhook-probe"));
        host.config(&name, scene.probe_config(json!({}))).args(flags)
    };
    host(&["--install-crds"]).spawn().wait_rejection("pass --allow-webhook 'configmaps'").await;

    let unserved = host(&[]).start().await;
    unserved.wait_log_containing(json!({"level": "WARN"}), "message", "its webhooks are not served").await;
    assert_eq!(scene.tag_of("a").await, Value::Null);

    let serving = host(&["--install-crds", "--allow-webhook=configmaps"]).start().await;
    assert_eq!(scene.tag_of("b").await, "first");
    scene.cluster().create(Kind::NAMESPACE.object(&format!("{name}-other"), json!({}))).await;
    assert!(serving.stop().await.success());
    assert_eq!(scene.cluster().try_get(VALIDATING, &format!("kubegraft-run.{name}")).await, None);
    eventually("the webhook to go", async || scene.cluster().try_create(&MAP.object(&scene.key("c"), json!({}))).await)
        .await;
}
