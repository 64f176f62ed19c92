//! Reaching a registry: logins, private CAs and plain HTTP.

use kubegraft_tests::{
    Kind, json,
    registry::{Login, Options, PASSWORD, Tls},
};

use super::stage::{
    Build::{Quiet, Shout},
    Stage,
};

const UNAVAILABLE: &str = "SourceUnavailable";

async fn store_password(stage: &Stage, password: &str) {
    let config = stage.registry.docker_config(password).to_string();
    let secret = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}});
    stage.site.cluster.apply(Kind::SECRET.object(&stage.site.key("login"), secret)).await;
}

#[tokio::test]
async fn a_pull_secret_may_come_late_and_rotate_and_is_never_shown() {
    const NEXT_PASSWORD: &str = "correct-horse";
    let stage = Stage::new(Options { login: Some(Login::Token), ..Options::default() }).await;
    stage.push(Quiet, "widget:1").await;
    stage.push(Shout, "widget:2").await;
    let host = stage.serve(&[]).await;
    stage.deploy("widget:1", json!({})).await;
    stage.is_refused(UNAVAILABLE, "wants credentials").await;

    stage.deploy("widget:1", json!({"pullSecret": "login"})).await;
    stage.is_refused("SecretUnavailable", r#"there is no Secret "login""#).await;
    store_password(&stage, PASSWORD).await;
    stage.is_current(Quiet).await;

    stage.registry.set_password(NEXT_PASSWORD);
    stage.deploy("widget:2", json!({"pullSecret": "login"})).await;
    let refused = stage.is_refused(UNAVAILABLE, "refused the credentials").await;
    stage.runs(Quiet).await;
    store_password(&stage, NEXT_PASSWORD).await;
    stage.is_current(Shout).await;

    let events = stage.site.cluster.list(Kind::EVENT, Some(&stage.site.namespace)).await;
    let shown = json!([refused, events, host.logs(&json!({}))]).to_string();
    for password in [PASSWORD, NEXT_PASSWORD] {
        let encoded = stage.registry.docker_config(password)["auths"][stage.registry.address()]["auth"].take();
        assert!(!shown.contains(password) && !shown.contains(encoded.as_str().unwrap()), "{shown}");
    }
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_given() {
    let stage = Stage::new(Options { tls: Some(Tls::Issued), ..Options::default() }).await;
    stage.push(Quiet, "widget:1").await;
    let _host = stage.serve(&[]).await;
    stage.deploy("widget:1", json!({"plainHTTP": false})).await;
    stage.is_refused(UNAVAILABLE, "spec.source.oci.caBundle").await;
    stage.deploy("widget:1", json!({"plainHTTP": false, "caBundle": "text"})).await;
    stage.is_refused("InvalidSpec", "not certificates in PEM").await;
    assert_eq!(stage.registry.requests(), [""; 0]);

    stage.deploy("widget:1", json!({"plainHTTP": false, "caBundle": stage.registry.ca_bundle()})).await;
    stage.is_current(Quiet).await;
}

#[tokio::test]
async fn plain_http_must_be_asked_for() {
    let stage = Stage::new(Options::default()).await;
    stage.push(Quiet, "widget:1").await;
    let _host = stage.serve(&[]).await;
    stage.deploy("widget:1", json!({"plainHTTP": null})).await;
    stage.is_refused(UNAVAILABLE, "spec.source.oci.plainHTTP").await;
    assert_eq!(stage.registry.requests(), [""; 0]);

    stage.deploy("widget:1", json!({"plainHTTP": true})).await;
    stage.is_current(Quiet).await;
}
