//! Each wrong thing gets one message with the cause and the fix, and what works keeps working.

use std::{fs, net::TcpListener, path::PathBuf};

use kubegraft_tests::{Host, Value, component, json};
use tempfile::TempDir;

use super::probe::Probe;

/// Every warning and error so far, apart from the line that each outage gets.
fn complaints(host: &Host) -> Vec<String> {
    let lines = host.logs(&json!({})).into_iter().filter(|line| line["level"] == "WARN" || line["level"] == "ERROR");
    lines
        .filter(|line| line["message"] != "the API server is unavailable")
        .map(|line| ["error", "reason", "message"].iter().find_map(|field| line[field].as_str()).unwrap().to_owned())
        .collect()
}

/// Waits for the `count`th complaint, and checks that it is the last and that the probe still works.
async fn expect_complaint(probe: &Probe, host: &Host, count: usize, parts: &[&str]) {
    kubegraft_tests::eventually("a complaint", async || {
        (complaints(host).len() >= count).then_some(()).ok_or(host.log_tail())
    })
    .await;
    assert_eq!(probe.run(host, json!([{"do": "countCalls"}])).await, [1]);
    let complaints = complaints(host);
    assert!(
        complaints.len() == count && parts.iter().all(|part| complaints[count - 1].contains(part)),
        "{parts:?} in {complaints:#?}"
    );
}

/// A kubeconfig for a loopback port on which nothing listens.
fn dead_cluster() -> (TempDir, PathBuf) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("kubeconfig");
    fs::write(&path, kubeconfig.to_string()).unwrap();
    (dir, path)
}

#[tokio::test]
async fn a_wrong_file_never_replaces_a_working_plugin() {
    let wat = |text: &str| wat::parse_str(text).unwrap();
    let exporting =
        |name: &str, rest: &str| wat(&format!(r#"(component {rest} (instance $i) (export "{name}" (instance $i)))"#));
    let (good, reconciler) = (fs::read(component("probe")).unwrap(), "kubegraft:controller/reconciler@1.0.0");
    let cases: [(Vec<u8>, &[&str]); 9] = [
        (b"hello".to_vec(), &["probe.wasm", "is not WebAssembly", "give the .wasm component"]),
        (Vec::new(), &["is empty", "build the plugin again"]),
        (wat("(module)"), &["core WebAssembly module, not a component", "wasm32-wasip2"]),
        (exporting("wasi:cli/run@0.2.0", ""), &["another world", "exports wasi:cli/run@0.2.0", "kubegraft SDK"]),
        (
            exporting("kubegraft:controller/reconciler@2.0.0", ""),
            &["built for kubegraft:controller@2.0.0", "rebuild it"],
        ),
        (
            exporting(reconciler, r#"(import "acme:db/sql" (instance (export "run" (func))))"#),
            &["acme:db/sql", "drop that import"],
        ),
        (exporting(reconciler, ""), &["do not match the interface", "rebuild it"]),
        (good[..good.len() / 2].to_vec(), &["does not compile", "cut short"]),
        (vec![0; (256 << 20) + 1], &["over the limit of 256Mi"]),
    ];
    let probe = Probe::new().await;
    let host = probe.start().await;
    for (index, (bytes, parts)) in cases.into_iter().enumerate() {
        host.swap("probe", bytes);
        expect_complaint(&probe, &host, index + 1, parts).await;
    }
    assert_eq!(host.logs(&json!({"message": "plugin swapped"})), [Value::Null; 0]);
}

#[tokio::test]
async fn a_wrong_config_grant_or_cluster_never_replaces_a_working_plugin() {
    let mut probe = Probe::new().await;
    let (_dir, dead) = dead_cluster();
    let host = probe.host().cluster("dead", &dead).start().await;
    let good = probe.config.clone();
    let watching = |watch: Value| {
        let rule = json!({"cluster": watch["cluster"], "apiGroups": ["*"], "kinds": ["Foo"], "verbs": ["*"]});
        let mut config = good.clone();
        config["manifest"]["capabilities"] = json!({"clusters": watch["cluster"].as_str().as_slice()});
        config["manifest"]["rules"].as_array_mut().unwrap().push(rule);
        config["manifest"]["controllers"][0]["watches"] = json!([watch]);
        config
    };
    let cases: [(Value, &[&str]); 7] = [
        (json!({"manifets": "hunter2"}), &["config is invalid", "unknown key `manifets`: did you mean `manifest`?"]),
        (json!(["hunter2"]), &["probe.config.json", "must hold `key: value` pairs"]),
        (
            watching(json!({"apiVersion": "v1", "knid": "Foo"})),
            &["controllers[0].watches[0].knid", "did you mean `kind`?"],
        ),
        (watching(json!({"apiVersion": "v1", "kind": "Secret"})), &["no rule to list secrets cluster-wide; add one"]),
        (
            watching(json!({"cluster": "edge", "apiVersion": "v1", "kind": "Foo"})),
            &["not granted", "--cluster edge=KUBECONFIG"],
        ),
        (
            watching(json!({"cluster": "dead", "apiVersion": "v1", "kind": "Foo"})),
            &["\"dead\"", "cannot reach", "check that it is up"],
        ),
        (
            watching(json!({"apiVersion": "absent.test/v1", "kind": "Foo"})),
            &["does not serve Foo (absent.test/v1)", "install its CRD"],
        ),
    ];
    for (index, (config, parts)) in cases.into_iter().enumerate() {
        probe.config = config;
        probe.reconfigure(&host);
        expect_complaint(&probe, &host, index + 1, parts).await;
    }
    assert!(!json!(host.logs(&json!({}))).to_string().contains("hunter2"));
    assert!(!host.requests(&probe.cluster).await.iter().any(|request| request.resource == "secrets"));
}

#[tokio::test]
async fn a_plugin_that_is_broken_from_the_start_waits_beside_one_that_works() {
    let probe = Probe::new().await;
    let host = probe.host().module("late", b"hello".to_vec()).config("late", Probe::new().await.config).spawn();
    expect_complaint(&probe, &host, 1, &["late.wasm", "is not WebAssembly"]).await;
    host.swap("late", component("probe"));
    host.wait_log(json!({"message": "plugin started", "plugin": "late"})).await;
}

#[tokio::test]
async fn run_fails_when_there_is_nothing_to_wait_for() {
    let probe = Probe::new().await;
    let (dir, dead) = dead_cluster();
    let malformed = dir.path().join("malformed");
    fs::write(&malformed, "users:\n- name: a\n  user: {token: hunter2\nclusters: hunter2\n").unwrap();
    let cases = [
        (Host::on(&probe.cluster).module("junk", b"hello".to_vec()), "is not WebAssembly"),
        (probe.on(&dead), "cannot reach the API server at 127.0.0.1:"),
        (probe.on(&malformed), "not a valid kubeconfig at line "),
        (probe.on(&dir.path().join("absent")), "absent: there is no such file"),
        (probe.on(&dead).args(["--context", "d"]), "it has no context `d`"),
        (probe.on(&dead).args(["--config", "porbe=x.yaml"]), "did you mean `probe`?"),
        (probe.host().args([component("probe")]), "two plugins are named \"probe\""),
        (
            probe.host().args(["--health-probe-bind-address", "8081"]),
            "give --health-probe-bind-address a free HOST:PORT",
        ),
    ];
    for (builder, cause) in cases {
        let host = builder.spawn();
        assert_eq!(host.wait_exit().await.code(), Some(1), "{cause}");
        let complaints = complaints(&host);
        assert!(complaints[0].contains(cause) && !complaints.concat().contains("hunter2"), "{complaints:#?}");
    }
}
