//! The SDK's HTTP client, against servers on loopback.

use std::{fs, net::TcpListener};

use bytes::Bytes;
use http::{Request, Response};
use kubegraft_tests::{Cluster, Host, Kind, Site, Value, component, eventually, json};

/// The query of `/redirect` is where it leads.
fn answer(request: Request<Bytes>) -> Response<Vec<u8>> {
    let redirect = |to| Response::builder().status(307).header("location", to).body("moved".into()).unwrap();
    let summary = format!("{} bytes, key {:?}", request.body().len(), request.headers().get("x-key"));
    match request.uri().path() {
        "/redirect" => redirect(request.uri().query().unwrap_or_default()),
        "/loop" => redirect("loop"),
        "/full" => Response::new(vec![b'x'; 1000]),
        "/over" => Response::new(vec![b'x'; 1001]),
        _ => Response::new(summary.into()),
    }
}

/// A plugin that may reach `first` and one other origin.
struct Probe {
    host: Host,
    cluster: Cluster,
    namespace: String,
    first: Site,
}

impl Probe {
    async fn start(other: &str) -> Self {
        let cluster = Cluster::home().await;
        let (namespace, first) = (cluster.namespace("http").await, Site::serve(answer).await);
        let config = json!({"namespace": namespace, "origins": [first.url(), other]});
        // The grant is wider than the manifest, which must still hold.
        let host = Host::on(&cluster).args(["--allow-network", "127.0.0.1/32"]);
        let host = host.plugin("http-probe").config("http-probe", config).start().await;
        Self { host, cluster, namespace, first }
    }

    /// The status and body, or the error, of a POST to `path` on the first server.
    async fn send(&self, path: &str, mut order: Value) -> String {
        order["url"] = json!(format!("{}{path}", self.first.url()));
        let name = self.cluster.list(Kind::CONFIG_MAP, Some(&self.namespace)).await.len();
        let key = format!("{}/{name}", self.namespace);
        self.cluster.create(Kind::CONFIG_MAP.object(&key, json!({"data": {"order": order.to_string()}}))).await;
        eventually("an answer or an error", async || {
            let lines = self.host.logs(&json!({"key": key}));
            let outcome = lines.iter().find_map(|line| match line["message"].as_str()? {
                "answered" => line["fields"]["answer"].as_str(),
                "reconcile failed" => line["error"].as_str(),
                _ => None,
            });
            outcome.map(String::from).ok_or(json!(lines))
        })
        .await
    }

    fn failure(&self, problem: &str) -> String {
        format!("the request to {} failed: {problem}", self.first.url())
    }
}

#[tokio::test]
async fn a_body_goes_out_whole_and_a_response_is_bounded_in_size_and_time() {
    let never_accepts = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}", never_accepts.local_addr().unwrap());
    let probe = Probe::start(&silent).await;
    assert_eq!(probe.send("/", json!({})).await, "200 0 bytes, key Some(\"hunter2\")");
    assert_eq!(probe.send("/", json!({"upload": 3_000_000})).await, "200 3000000 bytes, key Some(\"hunter2\")");
    assert_eq!(probe.send("/full", json!({})).await, format!("200 {}", "x".repeat(1000)));
    assert_eq!(
        probe.send("/over?token=hunter2", json!({})).await,
        probe.failure("the response is over 1000 bytes; ask for less, or raise `response_limit`")
    );
    let error = probe.send(&format!("/redirect?{silent}"), json!({"redirects": 1, "milliseconds": 500})).await;
    assert!(error.ends_with("failed: it took over 500ms; check the server, or allow more time"), "{error}");
}

#[tokio::test]
async fn a_redirect_is_a_new_request_that_needs_its_own_grant() {
    let (second, forbidden) = (Site::serve(answer).await, Site::serve(answer).await);
    let probe = Probe::start(&second.url()).await;
    let follow = async |path: &str| probe.send(path, json!({"redirects": 2, "upload": 4})).await;
    assert_eq!(probe.send("/redirect?/", json!({})).await, "307 moved");
    assert_eq!(follow("/redirect?/").await, "200 4 bytes, key Some(\"hunter2\")");
    assert_eq!(follow(&format!("/redirect?{}", second.url())).await, "200 4 bytes, key None");
    assert_eq!(follow("/loop").await, probe.failure("it redirects more than 2 times; check for a loop"));
    let error = follow(&format!("/redirect?{}/hunter2", forbidden.url())).await;
    assert!(error.starts_with(&format!("the request to {} failed: ", forbidden.url())), "{error}");
    assert!(error.contains("Manifest::network") && error.contains("--allow-network"), "{error}");
    assert!(!error.contains("hunter2") && forbidden.requests().is_empty(), "{error}");
}

#[test]
fn only_a_plugin_that_sends_requests_imports_wasi_http() {
    let imports_http = |name| {
        let decoded = wit_component::decode(&fs::read(component(name)).unwrap()).unwrap();
        decoded.resolve().packages.iter().any(|(_, package)| package.name.name == "http")
    };
    assert_eq!(["http-probe", "widget"].map(imports_http), [true, false]);
}
