//! What becomes of the copy when the original is deleted.

use kubegraft_tests::{Fault, Match, Proxy, json};

use super::*;

/// Deletes the original, with these finalizers on it.
async fn delete_original(scene: &Scene, finalizers: &[&str]) {
    scene.home.patch(ORIGINAL, &scene.original, json!({"metadata": {"finalizers": finalizers}})).await;
    scene.home.delete(ORIGINAL, &scene.original).await;
}

/// Expects the original to wait for a copy that has a finalizer, and then to go.
async fn expect_one_delete_and_a_wait(scene: &Scene, host: &Host) {
    let Scene { home, service, original, copy, .. } = scene;
    service.wait_for(COPY, copy, |copy| copy["metadata"]["deletionTimestamp"].is_string()).await;
    host.wait_passes(original, host.passes(original) + 2).await;
    assert_eq!(scene.finalizers().await, json!([FINALIZER]));

    service.patch(COPY, copy, json!({"metadata": {"finalizers": null}})).await;
    home.wait_gone(ORIGINAL, original).await;
    assert_eq!(host.writes(service).await.iter().filter(|write| write.verb == "delete").count(), 1);
}

/// Expects the original to go without a write to the copy.
async fn expect_the_copy_to_stay(scene: &Scene, labels: Value) {
    let copy = scene.create_copy(json!({"labels": labels})).await;
    delete_original(scene, &["example.com/z", FINALIZER, "example.com/a"]).await;
    let host = scene.start().await;
    let others = json!(["example.com/z", "example.com/a"]);
    scene.home.wait_for(ORIGINAL, &scene.original, |original| original["metadata"]["finalizers"] == others).await;
    assert_eq!(host.write_verbs(&scene.service).await, NO_WRITES);
    assert_eq!(scene.service.get(COPY, &scene.copy).await, copy);
}

#[tokio::test]
async fn scenario_11_the_original_outlasts_its_copy() {
    let scene = &Scene::new().await;
    scene.create_copy(json!({"finalizers": ["couchdb.io/backup"]})).await;
    let host = scene.start().await;
    scene.wait_copied().await;
    scene.home.delete(ORIGINAL, &scene.original).await;
    expect_one_delete_and_a_wait(scene, &host).await;
}

#[tokio::test]
async fn scenario_12_without_an_assignment_the_copy_stays() {
    let scene = &Scene::new().await;
    scene.home.delete(ASSIGNMENT, &scene.assignment).await;
    expect_the_copy_to_stay(scene, owner_labels(&scene.tenant_namespace, "test-1", OWNER_TYPE)).await;
}

#[tokio::test]
async fn without_an_assigned_namespace_the_copy_stays() {
    let scene = &Scene::new().await;
    scene.set_assignment(json!({"serviceClusterNamespace": null})).await;
    expect_the_copy_to_stay(scene, json!({})).await;
}

#[tokio::test]
async fn a_copy_with_another_owner_stays() {
    expect_the_copy_to_stay(&Scene::new().await, json!({"owner.kubecarrier.io/name": "sepp"})).await;
}

#[tokio::test]
async fn an_unlabelled_copy_is_awaited_even_under_an_unready_assignment() {
    let scene = &Scene::new().await;
    scene.set_assignment(json!({"conditions": ready_conditions("False")})).await;
    scene.create_copy(json!({"finalizers": ["couchdb.io/backup"]})).await;
    delete_original(scene, &[FINALIZER]).await;
    expect_one_delete_and_a_wait(scene, &scene.start().await).await;
}

#[tokio::test]
async fn a_copy_that_goes_just_before_the_delete_is_no_error() {
    let scene = &Scene::new().await;
    scene.create_copy(json!({})).await;
    delete_original(scene, &[FINALIZER]).await;
    let (proxy, deletes) = (Proxy::to(&scene.service).await, Match::new("delete", "couchdbs"));
    let stall = proxy.inject(deletes.clone(), 1, Fault::Stall);
    let host = scene.start_with(&proxy).await;
    stall.wait_hits(1).await;
    scene.service.delete(COPY, &scene.copy).await;
    drop(stall);
    scene.home.wait_gone(ORIGINAL, &scene.original).await;
    assert_eq!(proxy.requests(&deletes)[0].code, 404);
    assert_eq!(host.logs(&json!({"message": "reconcile failed"})).len(), 0);
}
