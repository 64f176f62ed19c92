//! Requests that no API server would send.

use kubegraft_tests::{json, webhooks::admission_review};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{MAP, Scene, Service};

#[tokio::test]
async fn a_request_that_is_oversized_malformed_or_a_strangers_is_refused_and_harms_nothing() {
    let scene = Scene::shared().await;
    let host = scene.start_probe(&scene.probe_config(json!({})), &[]).await;
    let (ca, path) = scene.registration("probe").await;
    let review = admission_review(&MAP.object(&scene.key("a"), json!({})), "configmaps");
    let post = async |path: &str, body: String| scene.connect(&ca).await.unwrap().post(path, body).await.unwrap();
    assert_eq!(post(&path, review.to_string()).await.json()["response"]["allowed"], true);

    let (tokenless, token) = path.rsplit_once('/').unwrap();
    for path in ["/", tokenless, &format!("{tokenless}/{}", "0".repeat(64)), &format!("/admit/other/check/{token}")] {
        assert_eq!(post(path, review.to_string()).await.code, 403, "{path}");
    }
    let mut older = review.clone();
    older["apiVersion"] = "admission.k8s.io/v1beta1".into();
    let mut empty = review.clone();
    empty["request"] = json!({});
    let whole = review.to_string();
    for body in
        ["", "[]", "\u{0}", &whole[..whole.len() / 2], &"[".repeat(100_000), &older.to_string(), &empty.to_string()]
    {
        assert_eq!(post(&path, body.to_owned()).await.code, 400, "{body:.40}");
    }
    for (head, code) in
        [(http::Request::get(&path), 405), (http::Request::post(&path).header("content-type", "text/plain"), 415)]
    {
        assert_eq!(scene.connect(&ca).await.unwrap().send(head, "{").await.unwrap().code, code);
    }
    assert_eq!(scene.connect(&ca).await.unwrap().announce(&path, 8 << 20).await.unwrap().code, 413);

    let address = Service::address_of(&host).await;
    let mut plain = TcpStream::connect(address).await.unwrap();
    plain.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    let _ = plain.read_to_end(&mut Vec::new()).await;
    // These are more than the server keeps open.
    let mut idle = Vec::new();
    for _ in 0..600 {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(post(&path, review.to_string()).await.code, 200);

    assert_eq!(host.logs(&json!({"message": "webhook answered"})).len(), 2);
    assert_eq!(scene.tag_of("a").await, "first");
    scene.site.wait_reason("probe", "Degraded", "NoFailures").await;
}

#[tokio::test]
async fn the_largest_object_passes_whole() {
    let scene = Scene::shared().await;
    let _host = scene.start_probe(&scene.probe_config(json!({})), &[]).await;
    let data = json!({"a": "é".repeat(500_000)});
    let created = scene.cluster().create(MAP.object(&scene.key("large"), json!({"data": data}))).await;
    assert!(created["metadata"]["annotations"]["tag"] == "first" && created["data"] == data);
}
