//! Docker's credentials, and who gets to see them.

use std::sync::Arc;

use http::Response;
use kubegraft_tests::{
    Site, component, json,
    registry::{Login, Options, PASSWORD, Registry, USER},
};
use parking_lot::Mutex;

use super::{PLAIN, User, assert_fails, stocked};

async fn guarded(login: Login) -> (Registry, String) {
    stocked(Options { login: Some(login), ..Options::default() }).await
}

#[tokio::test]
async fn a_password_works_by_itself_or_for_a_token_and_is_never_shown() {
    for login in [Login::Basic, Login::Token] {
        let (registry, reference) = guarded(login).await;
        let fix = ["docker login", "spec.source.oci.pullSecret"];
        assert_fails(User::new().inspect(&reference, &[PLAIN]).await, &["wants credentials", fix[0], fix[1]]);

        let config = registry.docker_config(PASSWORD);
        let user = User::with_config(&config);
        let pinned = user.push(&registry.reference("new:1"), &[PLAIN]).await.unwrap();
        user.inspect(pinned.trim(), &[PLAIN]).await.unwrap();
        let tokens = registry.requests().iter().filter(|request| *request == "GET /token").count();
        assert_eq!(tokens, if login == Login::Token { 3 } else { 0 }, "one for each command");

        registry.set_password("changed");
        let error = assert_fails(user.push(&reference, &[PLAIN]).await, &["refused the credentials", fix[0]]);
        let encoded = config["auths"][registry.address()]["auth"].as_str().unwrap();
        assert!(!error.contains(PASSWORD) && !error.contains(encoded), "{error}");
    }
}

#[tokio::test]
async fn a_public_repository_is_pulled_with_an_anonymous_token() {
    let (registry, reference) = guarded(Login::TokenToPush).await;
    let user = User::with_config(&json!({"auths": {"127.0.0.1:1": {"username": "other", "password": "registry"}}}));
    user.inspect(&reference, &[PLAIN]).await.unwrap();
    assert_fails(user.push(&reference, &[PLAIN]).await, &[registry.address(), "wants credentials"]);
}

#[tokio::test]
async fn an_identity_token_is_exchanged() {
    let (registry, reference) = guarded(Login::Token).await;
    let user = User::with_config(&json!({"auths": {registry.address(): {"identitytoken": PASSWORD}}}));
    user.push(&reference, &[PLAIN]).await.unwrap();
    registry.set_password("changed");
    assert_fails(user.inspect(&reference, &[PLAIN]).await, &["refused the credentials"]);
}

#[tokio::test]
async fn a_credential_helper_is_asked() {
    let (registry, reference) = guarded(Login::TokenToPush).await;
    let user = User::with_config(&json!({"auths": {registry.address(): {}}, "credsStore": "test"}));
    assert_fails(user.push(&reference, &[PLAIN]).await, &["config.json", "helper is missing"]);

    let helper = |script: &str| user.write("docker-credential-test", &format!("#!/bin/sh\nread server\n{script}\n"));
    let login = json!({"Username": USER, "Secret": PASSWORD});
    helper(&format!(r#"[ "$1 $server" = "get {}" ] && echo '{login}'"#, registry.address()));
    user.push(&reference, &[PLAIN]).await.unwrap();

    helper("echo credentials not found in native keychain; exit 1");
    user.inspect(&reference, &[PLAIN]).await.unwrap();

    helper(&format!("echo '{login}'; exit 1"));
    let error = assert_fails(user.push(&reference, &[PLAIN]).await, &["helper failed", "docker-credential-test get"]);
    assert!(!error.contains(PASSWORD), "{error}");

    user.write("config.json", "{");
    assert_fails(user.push(&reference, &[PLAIN]).await, &["config.json", "damaged"]);
}

#[tokio::test]
async fn storage_that_the_registry_redirects_to_is_shown_no_credentials() {
    let (registry, reference) = guarded(Login::Basic).await;
    let (module, shown) = (std::fs::read(component("widget")).unwrap(), Arc::new(Mutex::new(Vec::new())));
    let seen = shown.clone();
    let storage = Site::serve(move |request| {
        seen.lock().push(request.headers().contains_key("authorization"));
        let challenge = format!(r#"Bearer realm="http://{}/token""#, request.headers()["host"].to_str().unwrap());
        let head = match request.uri().path() {
            "/moved" => Response::builder().status(302).header("location", "/module"),
            "/locked" => Response::builder().status(401).header("www-authenticate", &challenge),
            _ => Response::builder(),
        };
        head.body(module.clone()).unwrap()
    });
    let (storage, user) = (storage.await, User::with_config(&registry.docker_config(PASSWORD)));
    let redirect_to = |path| {
        let location = format!("{}{path}?signature=secret", storage.url());
        registry.set_fault(move |request, reply| {
            if request.uri().path().contains("/blobs/") {
                *reply = Response::builder().status(307).header("location", &location).body(Vec::new()).unwrap();
            }
        });
    };
    redirect_to("/moved");
    user.inspect(&reference, &[PLAIN]).await.unwrap();
    redirect_to("/locked");
    let error = assert_fails(user.inspect(&reference, &[PLAIN]).await, &["401"]);
    assert!(!error.contains("secret"), "{error}");
    assert_eq!(*shown.lock(), [false; 3]);
}
