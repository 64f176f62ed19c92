//! A Route in place of the Ingress.

use super::*;

/// A scene whose settings say that the cluster is OpenShift.
async fn scene() -> Scene {
    let scene = Scene::new().await;
    scene.configure(json!({"isOpenShift": "true"})).await;
    scene
}

/// Creates a plane, and waits for its Route.
async fn routed_plane(scene: &Scene) -> (Plane, Value) {
    let plane = scene.plane(json!({})).await;
    let route = scene.home.wait_for(ROUTE, &plane.key(&plane.name), |_| true).await;
    (plane, route)
}

/// Gives the Route a host, as OpenShift would.
async fn admit_route(plane: &Plane) -> String {
    let host = format!("{}.apps.test", plane.name);
    plane.home.patch(ROUTE, &plane.key(&plane.name), json!({"spec": {"host": host}})).await;
    host
}

#[tokio::test]
async fn scenario_06_nothing_follows_the_route_until_it_has_a_host() {
    let scene = scene().await;
    let host = scene.start().await;
    let (plane, route) = routed_plane(&scene).await;
    let spec = json!({
        "to": {"kind": "Service", "name": "vcluster", "weight": 100},
        "port": {"targetPort": "https"},
        "tls": {"termination": "passthrough", "insecureEdgeTerminationPolicy": "None"},
        "wildcardPolicy": "None",
    });
    assert_eq!(route["spec"], spec);
    assert_eq!(route["metadata"]["annotations"], json!({"openshift.io/host.generated": "true"}));
    assert_eq!(route["metadata"]["ownerReferences"], json!([plane.reference().await]));

    host.wait_logs(json!({"message": "reconciled", "key": plane.name, "after": "3s"}), 2).await;
    assert_eq!(host.write_verbs(&scene.home).await, ["patch controlplanes", "create namespaces", "create routes"]);
    assert_eq!(plane.get().await["status"], Value::Null);
}

#[tokio::test]
async fn scenario_07_the_routes_host_is_the_address() {
    let scene = scene().await;
    let _host = scene.start().await;
    let (plane, _) = routed_plane(&scene).await;
    let external_host = admit_route(&plane).await;
    plane.installed().await;

    let containers = plane.containers().await;
    assert_eq!(containers[1]["args"], syncer_args(&external_host, 443));
    let without_a_user = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    assert_eq!(containers[0]["securityContext"], without_a_user);
    assert!(plane.child(ROLE, "vcluster").await["rules"].to_string().contains("endpoints/restricted"));
    assert_eq!(plane.job_container().await["env"][3], json!({"name": "EXTERNAL_URL", "value": external_host}));
    assert!(!plane.has(INGRESS, &plane.name).await);
}
