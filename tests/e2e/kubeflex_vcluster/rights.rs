//! The manifest's rules are enough for the API server too, which lets nobody grant a right they lack.

use std::path::PathBuf;

use kubegraft_tests::{component, kubegraft};

use super::*;

/// The kubeconfig of a user who has the manifest's cluster-wide rules and no others.
async fn user_with_the_manifests_rules(home: &Cluster) -> PathBuf {
    let output = kubegraft()
        .arg("inspect")
        .arg(component(PLUGIN))
        .args(["-o", "json", "--cache-dir"])
        .arg(workspace::target_dir().join("compile-cache"))
        .output();
    let described: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let rules = described["manifest"]["rules"].as_array().unwrap().iter().filter(|rule| rule["namespace"].is_null());
    let rules: Vec<_> = rules.collect();
    let mut verbs = rules.iter().flat_map(|rule| rule["verbs"].as_array().unwrap());
    assert!(!verbs.any(|verb| verb == "*" || verb == "escalate" || verb == "bind"));

    home.create(CLUSTER_ROLE.object(PLUGIN, json!({"rules": rules}))).await;
    let binding =
        json!({"roleRef": {"kind": "ClusterRole", "name": PLUGIN}, "subjects": [{"kind": "User", "name": PLUGIN}]});
    home.create(CLUSTER_ROLE_BINDING.object(PLUGIN, binding)).await;
    home.add_user(PLUGIN)
}

#[tokio::test]
async fn a_user_with_only_those_rules_can_install_hook_and_delete_in_both_modes() {
    let scene = openshift::scene().await;
    scene.usual_hook().await;
    let _host = scene.start_with(&user_with_the_manifests_rules(&scene.home).await, json!({})).await;
    let (routed, _) = openshift::routed_plane(&scene).await;
    openshift::admit_route(&routed).await;
    routed.installed().await;

    scene.configure(json!({})).await;
    // This shows that the plugin has seen the new settings.
    scene.home.wait_for(INGRESS, &routed.key(&routed.name), |_| true).await;
    let plane = scene.plane_up(json!({"postCreateHook": "h"})).await;
    plane.ready().await;
    scene.home.delete(PLANE, &plane.name).await;
    scene.home.wait_gone(PLANE, &plane.name).await;

    let requests = scene.home.requests_by(PLUGIN).await;
    assert!(requests.iter().any(|request| request.is("patch", "clusterroles")));
    assert_eq!(
        requests.iter().filter(|request| request.code == 403).map(ToString::to_string).collect::<Vec<_>>(),
        [""; 0]
    );
}
