//! Private CAs, and plain HTTP.

use kubegraft_tests::{
    Site,
    registry::{Login, Options, PASSWORD, Registry, Tls},
};

use super::{PLAIN, User, assert_fails, stocked};

async fn with(tls: Tls, login: Option<Login>) -> (Registry, String, String) {
    let registry = Registry::start(Options { tls: Some(tls), login, ..Options::default() }).await;
    let (reference, flag) = (registry.reference("widget:1"), format!("--ca-file={}", registry.ca_file().display()));
    (registry, reference, flag)
}

#[tokio::test]
async fn plain_http_is_never_fallen_back_on() {
    let ((registry, reference), user) = (stocked(Options::default()).await, User::new());
    assert_fails(user.inspect(&reference, &[]).await, &["pass --plain-http", "spec.source.oci.plainHTTP"]);
    assert_fails(user.push(&reference, &[]).await, &["pass --plain-http"]);
    assert_eq!(registry.requests(), [""; 0]);
}

#[tokio::test]
async fn a_private_certificate_is_trusted_only_when_given() {
    let user = User::new();
    for tls in [Tls::Issued, Tls::SelfSigned] {
        let ((registry, reference, ours), (_other, _, theirs)) = (with(tls, None).await, with(tls, None).await);
        for flags in [&[][..], &[&*theirs]] {
            assert_fails(user.push(&reference, flags).await, &["certificate", "--ca-file", "spec.source.oci.caBundle"]);
        }
        assert_eq!(registry.requests(), [""; 0]);
        let pinned = user.push(&reference, &[&ours]).await.unwrap();
        assert_eq!(user.inspect(&reference, &[&ours]).await.unwrap(), pinned.trim());
    }
}

#[tokio::test]
async fn a_given_certificate_must_still_be_valid() {
    let user = User::new();
    for (tls, cause) in [(Tls::Expired, "Expired"), (Tls::Misnamed, "not valid for name")] {
        let (_registry, reference, flag) = with(tls, None).await;
        assert_fails(user.inspect(&reference, &[&flag]).await, &[cause]);
    }
}

#[tokio::test]
async fn a_bad_ca_file_is_named() {
    let ((_registry, reference, _), user) = (with(Tls::Issued, None).await, User::new());
    assert_fails(user.inspect(&reference, &["--ca-file=ca.pem"]).await, &["--ca-file ca.pem", "no such file"]);
    for contents in ["", "text", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"] {
        user.write("ca.pem", contents);
        assert_fails(user.inspect(&reference, &["--ca-file=ca.pem"]).await, &["not certificates in PEM"]);
    }
    assert_fails(user.inspect(&reference, &[PLAIN]).await, &["cannot reach"]);
}

#[tokio::test]
async fn a_registry_with_tls_cannot_send_its_client_to_plain_http() {
    let (registry, reference, flag) = with(Tls::Issued, Some(Login::Token)).await;
    let (user, plain) =
        (User::with_config(&registry.docker_config(PASSWORD)), Site::serve(|_| Default::default()).await);
    for (status, header, text) in
        [(307, "location", plain.url()), (401, "www-authenticate", format!(r#"Bearer realm="{}""#, plain.url()))]
    {
        registry.set_fault(move |_, reply| {
            *reply = http::Response::builder().status(status).header(header, &text).body(Vec::new()).unwrap();
        });
        assert_fails(user.inspect(&reference, &[&flag]).await, &["without TLS"]);
    }
    assert_eq!(plain.requests(), [""; 0]);
}
