//! A registry that lies, overruns or fails. Stalls are unit tests, which have a clock that jumps.

use http::{Response, StatusCode};
use kubegraft_tests::{
    Value, json,
    registry::{Login, Options},
};

use super::{PLAIN, User, assert_fails, stocked, widget_digest};

#[tokio::test]
async fn tampered_bytes_are_refused() {
    let ((registry, reference), user) = (stocked(Options::default()).await, User::new());
    for (digest, what) in [(widget_digest(), "the module"), (registry.digest("team/widget:1").await, "the manifest")] {
        registry.tamper_with(&digest);
        assert_fails(user.inspect(&reference, &[PLAIN]).await, &[&format!("{what} does not match its digest")]);
    }
}

#[tokio::test]
async fn the_digest_that_a_registry_claims_is_ignored() {
    let ((registry, reference), user) = (stocked(Options::default()).await, User::new());
    let (pinned, claimed) = (format!("{reference}@{}", registry.digest("team/widget:1").await), widget_digest());
    registry
        .set_fault(move |_, reply| drop(reply.headers_mut().insert("docker-content-digest", claimed.parse().unwrap())));
    assert_eq!(user.inspect(&reference, &[PLAIN]).await.unwrap(), pinned);
    assert_eq!(user.push(&reference, &[PLAIN]).await.unwrap().trim(), pinned);
}

#[tokio::test]
async fn every_reply_has_a_cap_whether_or_not_it_states_its_length() {
    let (registry, reference) = stocked(Options { login: Some(Login::TokenToPush), ..Options::default() }).await;
    for (path, cause) in
        [("/token", "64Ki for a token"), ("/manifests/", "4Mi for the manifest"), ("/blobs/", "for the module")]
    {
        for is_chunked in [false, true] {
            registry.set_fault(move |request, reply| {
                if request.uri().path().contains(path) && reply.status() == StatusCode::OK {
                    reply.body_mut().extend(vec![b' '; 4 << 20]);
                    reply
                        .headers_mut()
                        .extend(is_chunked.then(|| (http::header::TRANSFER_ENCODING, "chunked".parse().unwrap())));
                }
            });
            assert_fails(User::new().inspect(&reference, &[PLAIN]).await, &["sent more than", cause]);
        }
    }
}

#[tokio::test]
async fn a_bad_layer_is_refused_without_being_asked_for() {
    let ((registry, reference), user) = (stocked(Options::default()).await, User::new());
    let manifest = registry.manifest("team/widget:1").await;
    let layer = &manifest["layers"][0];
    for (pointer, value, cause) in [
        ("/layers/0/size", json!((256 << 20) + 1), "over the limit of 256Mi"),
        ("/layers/0/size", json!(-1), "no size"),
        ("/layers/0/digest", json!("../tags/list"), "no SHA-256 digest"),
        ("/layers", json!([layer, layer]), "several layers"),
        ("", Value::from("<html>"), "no OCI manifest"),
    ] {
        let mut edited = manifest.clone();
        *edited.pointer_mut(pointer).unwrap() = value;
        registry.set_fault(move |_, reply| *reply = Response::new(edited.to_string().into_bytes()));
        assert_fails(user.inspect(&reference, &[PLAIN]).await, &[cause]);
    }
    assert!(registry.requests().iter().all(|request| request.contains("/manifests/")), "{:?}", registry.requests());
}

#[tokio::test]
async fn a_failing_registry_is_reported() {
    let ((registry, reference), user) = (stocked(Options::default()).await, User::new());
    for (status, cause) in [
        (429, "429 Too Many Requests, SOME_CODE; try again later"),
        (503, "503 Service Unavailable, SOME_CODE; try again later"),
        (307, "redirects more than 5 times"),
    ] {
        registry.set_fault(move |request, reply| {
            let head = Response::builder().status(status).header("location", request.uri().path());
            *reply = head.body(json!({"errors": [{"code": "SOME_CODE"}]}).to_string().into_bytes()).unwrap();
        });
        assert_fails(user.inspect(&reference, &[PLAIN]).await, &[&reference, cause]);
        assert_fails(user.push(&reference, &[PLAIN]).await, &[&reference, cause]);
    }
    registry.set_down(true);
    assert_fails(user.inspect(&reference, &[PLAIN]).await, &[&format!("cannot reach {}", registry.address())]);
}
