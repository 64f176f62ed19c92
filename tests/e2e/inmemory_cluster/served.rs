//! As a Plugin, with exactly the rights that `kubegraft manifests` prints.

use kubegraft_tests::{Installation, component};

use super::*;

#[tokio::test]
async fn a_cluster_comes_and_goes_as_the_plugins_account() {
    let scene = Scene::new().await;
    let site = Installation::new(&scene.home).await;
    site.apply(site.manifests(component("inmemory-cluster"), "inmemory", &json!({"host": HOST}), &[])).await;
    let _host = site.host().start().await;
    scene.add(1).await;
    scene.remove(1).await;
    assert!(site.assert_writes_are_by("inmemory").await.iter().any(|write| write.subresource == "status"));
}
