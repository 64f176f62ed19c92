//! What users built, stored and scripted with a release still works. Nothing in `tests/released/` may change.

mod schemas;

use std::{fs, path::PathBuf};

use http::Response;
use kubegraft_tests::{
    Cluster, Installation, Kind, Site, Value, includes, json, kubegraft, parse_yaml, run, workspace,
};

use crate::host::replay::replay;

fn released(file: &str) -> PathBuf {
    workspace::root().join("tests/released").join(file)
}

fn read(file: &str) -> String {
    fs::read_to_string(released(file)).unwrap()
}

#[tokio::test]
async fn stored_plugins_open_whole_and_a_built_one_makes_every_call() {
    let cluster = Cluster::home().await;
    let (install, site) = (Installation::new(&cluster).await, Site::serve(|_| Response::new(Vec::new())).await);
    let stored = |file| parse_yaml(&read(file).replace("$NAMESPACE", &install.namespace).replace("$SITE", &site.url()));
    let [running, full] = <[Value; 2]>::try_from(stored("plugins.yaml")).unwrap();
    install.apply(stored("rbac.yaml")).await;
    for plugin in [&running, &full] {
        assert!(includes(&cluster.create(plugin.clone()).await["spec"], &plugin["spec"]), "a field was pruned");
    }
    cluster.patch_status(Kind::PLUGIN, &install.key("every-field"), full["status"].clone()).await;
    let host = install.host().args(["--leader-elect", "--plugin-dir"]).args([released("")]).start().await;

    install.wait_reason("every-field", "Ready", "Suspended").await;
    let status = install.status("every-field").await;
    assert!(includes(&status, &full["status"]), "{status}");

    install.wait_current("released").await;
    cluster.create(Kind::CONFIG_MAP.object(&install.key("trigger"), json!({"data": {"wake": "a"}}))).await;
    host.wait_log(json!({"message": "reconciled", "result": "requeue_after"})).await;
    let results = cluster.get(Kind::CONFIG_MAP, &install.key("results")).await;
    let expected = json!({
        "kube": {"plural": "configmaps", "got": {"value": "updated", "more": "patched"}, "listed": 1, "gone": true},
        "state": {"started": true, "committed": true, "keys": ["a/1"], "entries": [["a/1", [255]]]},
        "refused": {"codes": [403, 403, 403, 403, 403, 400], "listened": [false, true]},
        "http": 200,
    });
    let results: Value = results["data"]["value"].as_str().unwrap().parse().unwrap();
    assert!(includes(&results, &expected), "{results}");

    // One metric exists only during a rollout.
    install.edit("released", json!({"config": {"revision": 2}})).await;
    install.wait_rollout("released", json!({"phase": "Canary"})).await;
    let metrics = host.metrics().await;
    for line in read("metrics.txt").lines() {
        let (name, labels) = line.split_once(':').unwrap();
        assert!(metrics.has(name, &Vec::from_iter(labels.split_whitespace())), "{line} is not in:\n{metrics}");
    }
}

#[tokio::test]
async fn a_stored_trace_replays() {
    let replayed = replay(&released("trace.json"), Some(&released("released.wasm"))).await;
    assert!(replayed.code == 0 && replayed.stdout.contains("It made the same calls, and ended alike"), "{replayed:?}");
}

#[tokio::test]
async fn every_command_keeps_its_flags() {
    // The help itself would not do, as its prose names flags too.
    let is_refused = async |command: &str, flag: &str| {
        let said = run(kubegraft().args([command, flag, "--help"])).await.stderr;
        said.contains("unexpected argument") || said.contains("unrecognized subcommand")
    };
    assert!(is_refused("run", "--no-such-flag").await && is_refused("no-such-command", "-h").await);
    for line in read("flags.txt").lines() {
        let (command, flags) = line.split_once(':').unwrap();
        for flag in flags.split_whitespace().chain(["-h"]) {
            assert!(!is_refused(command, flag).await, "{command} {flag}");
        }
    }
}
