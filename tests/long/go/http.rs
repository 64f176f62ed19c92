//! `net/http` through the SDK's `wasihttp`.

use http::Response;
use kubegraft_tests::{Host, Site, Value, json};
use tokio::net::{TcpListener, TcpSocket};

use super::probe::Probe;

/// Repeats a request's body, and says in headers what else it saw.
async fn echo() -> Site {
    Site::serve(|request| {
        let mut response =
            Response::builder().status(202).header("x-saw", format!("{} {}", request.method(), request.uri()));
        for tag in request.headers().get_all("x-tag") {
            response = response.header("x-saw", tag);
        }
        response.body(request.body().to_vec()).unwrap()
    })
    .await
}

async fn start(origins: &[String]) -> (Probe, Host) {
    let probe = Probe::new().await;
    let grants = origins.iter().flat_map(|origin| ["--allow-network", origin]);
    let host = probe.host(json!({"origins": origins})).args(grants).start().await;
    (probe, host)
}

fn echoed(request: &str) -> Value {
    json!({"status": 202, "saw": [request, "a", "b"], "echoed": true})
}

#[tokio::test]
async fn methods_headers_bodies_and_redirects_arrive() {
    let site = echo().await;
    let moved = Site::redirecting_to(site.url()).await;
    let (probe, host) = start(&[site.url(), moved.url()]).await;
    let fetch = async |order: Value| probe.run(&host, "fetch", &order.to_string()).await;

    assert_eq!(fetch(json!({"url": format!("{}/a%20b?c=d", moved.url())})).await, echoed("GET /a%20b?c=d"));
    assert_eq!(fetch(json!({"url": site.url(), "method": "POST", "digits": 300_000})).await, echoed("POST /"));
    assert_eq!(fetch(json!({"url": site.url(), "method": "PURGE", "timeout": "1m"})).await, echoed("PURGE /"));
    // More than a call may have open, so a handle that is left behind shows.
    assert_eq!(fetch(json!({"url": site.url(), "method": "PUT", "digits": 1, "repeats": 1100})).await, echoed("PUT /"));
    assert_eq!(site.requests().len(), 3 + 1101);
}

#[tokio::test]
async fn a_failure_is_an_error_that_names_its_cause() {
    let (site, unlisted) = (echo().await, echo().await);
    let (silent, closed) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpSocket::new_v4().unwrap());
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let [silent_url, closed_url] =
        [silent.local_addr(), closed.local_addr()].map(|at| format!("http://{}", at.unwrap()));
    let (probe, host) = start(&[site.url(), silent_url.clone(), closed_url.clone()]).await;

    for (order, cause) in [
        (json!({"url": unlisted.url(), "method": "PUT", "digits": 1}), "list the origin in the manifest's"),
        (json!({"url": closed_url, "method": "PUT", "digits": 1, "repeats": 20}), "connection-refused"),
        (json!({"url": site.url(), "method": "PUT", "digits": 10, "maxResponseBytes": 99}), "over 99 bytes"),
        (json!({"url": silent_url, "timeout": "50ms", "repeats": 20}), "deadline exceeded"),
        (json!({"url": silent_url, "timeout": "500ms", "method": "PUT", "digits": 1_000_000}), "deadline exceeded"),
    ] {
        let result = probe.run(&host, "fetch", &order.to_string()).await;
        assert!(result["error"].as_str().is_some_and(|error| error.contains(cause)), "{order} gave {result}");
    }
    assert_eq!(unlisted.requests(), [""; 0]);
}
