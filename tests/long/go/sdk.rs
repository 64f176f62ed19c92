//! The Go SDK's bindings, as far as the conformance scenario does not cover them.

use std::fs;

use kubegraft_tests::{ChartRepo, Cluster, Host, Kind, Value, includes, json, project, workspace};

use super::{DEPLOYMENT, probe::Probe, workload};

#[tokio::test]
async fn a_busy_collector_damages_nothing_and_a_reused_instance_does_not_grow() {
    let probe = Probe::new().await;
    let host = probe.host(json!({"reuse": true})).start().await;
    let text = "x".repeat(300_000);
    probe.cluster.create(Kind::CONFIG_MAP.object(&probe.subject, json!({"data": {"text": text}}))).await;
    let mut heaps = Vec::new();
    for call in 1..=8 {
        let result = probe.run(&host, "churn", "").await;
        assert_eq!(result["calls"], call, "{result}");
        heaps.push(result["heap"].as_u64().unwrap());
    }
    assert_eq!(host.logs(&json!({"message": "reconcile failed"})), Vec::<Value>::new());
    // Each call receives the text twelve times.
    assert!(heaps[7] < heaps[1] + 2 * text.len() as u64, "{heaps:?}");
}

#[tokio::test]
async fn writes_through_a_partial_struct_keep_the_rest() {
    let probe = Probe::new().await;
    let host = probe.host(json!({})).start().await;
    let container = |name| json!({"name": name, "image": "old", "args": [name], "ports": [{"containerPort": 80}]});
    let pod = json!({"containers": [container("a"), container("b")], "hostname": "kept"});
    let mut spec = probe.cluster.create(workload(DEPLOYMENT, &probe.subject, json!({}), pod)).await["spec"].take();

    assert_eq!(probe.run(&host, "edit", "").await, json!({"replicas": 7}));
    spec["replicas"] = json!(7);
    spec["template"]["spec"]["containers"][0]["image"] = json!("updated");
    spec["template"]["spec"]["containers"][1]["image"] = json!("patched");
    assert_eq!(probe.cluster.get(DEPLOYMENT, &probe.subject).await["spec"], spec);

    assert_eq!(probe.run(&host, "finalize", "").await, json!({"change": "created", "lingered": true, "gone": true}));
}

#[tokio::test]
async fn other_clusters_charts_and_keys_are_reached() {
    let probe = Probe::new().await;
    let repo = ChartRepo::serve(&[workspace::root().join("tests/charts/probe")]).await;
    let host = probe.host(json!({"repo": repo.url()})).charts(&repo.url()).await.start().await;
    let released = json!({"deployed": true, "rendered": "from Go", "gone": true});
    assert_eq!(probe.run(&host, "release", &repo.url()).await, released);

    let data = json!({"k": "v"});
    probe.cluster.create(Kind::CONFIG_MAP.object(&probe.subject, json!({"data": data}))).await;
    let kubeconfig = fs::read_to_string(probe.cluster.kubeconfig()).unwrap();
    let found = json!({"data": [data, data], "ungranted": true, "unserved": true, "subresources": ["scale", "status"]});
    assert_eq!(probe.run(&host, "clusters", &kubeconfig).await, found);

    assert_eq!(probe.run(&host, "rsa", "").await, json!({"bits": 2048}));
}

#[tokio::test]
async fn a_string_that_is_not_utf8_is_mended_and_an_error_has_its_details() {
    let probe = Probe::new().await;
    let host = probe.host(json!({})).start().await;
    let details = probe.run(&host, "bytes", "").await;
    assert!(includes(&details["causes"][0], &json!({"field": "metadata.name"})), "{details}");
    let line = host.wait_log(json!({"message": "a\u{fffd}b", "level": "WARN"})).await;
    assert_eq!(line["fields"], json!({"odd.field": "\u{fffd}", "odd.empty": ""}));
}

#[tokio::test]
async fn a_panic_in_any_goroutine_is_logged_with_its_place_and_the_plugin_goes_on() {
    const MESSAGE: &str = "panic: assignment to entry in nil map";
    let probe = Probe::new().await;
    let host = probe.host(json!({"reuse": true})).start().await;
    let source = include_str!("probe/steps.go");
    let line = 1 + source.lines().position(|line| line.contains(r#"counts["calls"]++"#)).unwrap();
    let place = format!("kubegraft.io/tests/probe/steps.go:{line}");

    let (error, lines) = probe.crash(&host, "panic", "").await;
    assert!(error.contains(MESSAGE), "{error}");
    let entry = lines.iter().find(|line| includes(line, &json!({"message": MESSAGE, "level": "ERROR"}))).unwrap();
    let backtrace = entry["fields"]["backtrace"].as_str().unwrap();
    assert!(backtrace.starts_with(&format!("main.count ({place})\nmain.crash (")), "{backtrace}");

    // Nothing can recover this one, so the runtime prints it.
    let (_, lines) = probe.crash(&host, "panic", "goroutine").await;
    let printed: Vec<_> = lines.iter().filter_map(|line| line["message"].as_str()).collect();
    assert!(printed.contains(&MESSAGE) && printed.iter().any(|line| line.contains(&place)), "{printed:#?}");

    assert!(probe.run(&host, "bytes", "").await["causes"].is_array());
}

#[tokio::test]
async fn the_types_of_k8s_io_api_work_as_they_are() {
    let module = project("tests/long/go/upstream");
    let cluster = Cluster::home().await;
    let namespace = cluster.namespace("go").await;
    let key = format!("{namespace}/web");
    let host =
        Host::on(&cluster).module("upstream", module).config("upstream", json!({"namespace": namespace})).start().await;
    cluster.create(Kind::CONFIG_MAP.object(&key, json!({}))).await;

    let owner = cluster.wait_for(Kind::CONFIG_MAP, &key, |it| it["data"]["address"].is_string()).await;
    let service = cluster.get(Kind::new("v1", "Service"), &key).await;
    assert_eq!(service["spec"]["clusterIP"], owner["data"]["address"]);
    let controller = json!({"uid": owner["metadata"]["uid"], "controller": true});
    assert!(includes(&service["metadata"]["ownerReferences"][0], &controller), "{service}");
    host.reconcile_again(&cluster, Kind::CONFIG_MAP, &key).await;
    assert_eq!(host.write_verbs(&cluster).await, ["create services", "patch configmaps"]);
}
