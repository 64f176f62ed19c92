//! The InMemoryMachine controller.

use std::net::TcpListener;

use kubegraft_tests::{
    Installation,
    inmemory::{Authority, Kubectl, Role, Workload, has_condition, wait_condition},
    read_yaml, workspace,
};

use super::{
    world::{World, is_open},
    *,
};

fn unmet(condition: &str, reason: &str) -> Value {
    json!({"type": condition, "status": "False", "reason": reason})
}

fn met(condition: &str) -> Value {
    json!({"type": condition, "status": "True"})
}

fn taking(stage: &str, duration: &str) -> Value {
    json!({"behaviour": {stage: {"provisioning": {"startupDuration": duration}}}})
}

/// That of `Ready`, which comes first.
fn message(vm: &Value) -> &str {
    vm["status"]["conditions"][0]["message"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn a_control_plane_machine_starts_the_api_server_and_the_last_one_stops_it() {
    let world = World::new().await;
    let (home, host) = (&world.scene.home, world.start().await);
    let (workload, kubectl) = world.cluster("a").await;
    let port = workload.port().await;
    workload.boot("worker", Role::Worker).await;
    assert!(!is_open(port));

    let key = workload.boot("one", Role::ControlPlane).await;
    let vm = home.get(VM, &key).await;
    assert_eq!((&vm["spec"], &vm["status"]["ready"]), (&json!({"providerID": "in-memory://one"}), &json!(true)));
    assert_eq!(vm["metadata"]["finalizers"], json!(["inmemorymachine.infrastructure.cluster.x-k8s.io"]));
    for stage in ["VMProvisioned", "NodeProvisioned", "EtcdProvisioned", "APIServerProvisioned"] {
        assert!(has_condition(&vm, &met(stage)), "{stage}");
    }
    assert_eq!(kubectl.run("get node one -o jsonpath={.spec.providerID}").await, "in-memory://one");
    let writes = host.writes(home).await.len();
    host.reconcile_again(home, VM, &key).await;
    assert_eq!(host.writes(home).await.len(), writes, "a pass with nothing to do wrote");

    workload.boot("two", Role::ControlPlane).await;
    world.remove(VM, "one").await;
    assert_eq!(kubectl.names("nodes").await, ["two", "worker"]);
    let pods = ["etcd-two", "kube-apiserver-two", "kube-controller-manager-two", "kube-scheduler-two"];
    assert_eq!(kubectl.names("pods -A").await, pods);
    world.remove(VM, "two").await;
    assert!(!is_open(port));

    workload.boot("three", Role::ControlPlane).await;
    assert_eq!(kubectl.names("nodes").await, ["three", "worker"]);
}

#[tokio::test]
async fn a_machine_waits_for_its_cluster_and_its_bootstrap_data() {
    let world = World::new().await;
    let (home, _host) = (&world.scene.home, world.start().await);
    let workload = Workload::create(home, &world.scene.key("a")).await;
    home.patch_status(CLUSTER, &workload.key, json!({"infrastructureReady": false})).await;
    let key = workload.add_machine_with("m", Role::Worker, json!({}), json!({})).await;
    let vm = wait_condition(home, &key, unmet("Ready", "WaitingForClusterInfrastructure")).await;
    assert_eq!((message(&vm), &vm["spec"], &vm["status"]["ready"]), ("0 of 2 completed", &json!({}), &json!(false)));

    home.patch_status(CLUSTER, &workload.key, json!({"infrastructureReady": true})).await;
    wait_condition(home, &key, unmet("VMProvisioned", "WaitingControlPlaneInitialized")).await;
    let initialized =
        json!({"type": "ControlPlaneInitialized", "status": "True", "lastTransitionTime": "2024-01-01T00:00:00Z"});
    home.patch_status(CLUSTER, &workload.key, json!({"conditions": [initialized]})).await;
    wait_condition(home, &key, unmet("VMProvisioned", "WaitingForBootstrapData")).await;
    home.patch(MACHINE, &key, json!({"spec": {"bootstrap": {"dataSecretName": "unread"}}})).await;
    wait_condition(home, &key, met("Ready")).await;
}

#[tokio::test]
async fn each_stage_takes_its_time_and_a_malformed_one_is_reported() {
    let world = World::new().await;
    let (home, _host) = (&world.scene.home, world.start().await);
    let (workload, kubectl) = world.cluster("a").await;
    let bootstrap = json!({"dataSecretName": "unread"});
    let key = workload.add_machine_with("m", Role::ControlPlane, bootstrap, taking("vm", "soon")).await;
    let vm = wait_condition(home, &key, unmet("Ready", "InvalidBehaviour")).await;
    assert_eq!(message(&vm), "spec.behaviour.vm.provisioning.startupDuration must be a duration, such as 1m30s");

    for stage in ["apiServer", "etcd", "node", "vm"] {
        home.patch(VM, &key, json!({"spec": taking(stage, "24h")})).await;
    }
    for (stage, condition) in [
        ("vm", "VMProvisioned"),
        ("node", "NodeProvisioned"),
        ("apiServer", "APIServerProvisioned"),
        ("etcd", "EtcdProvisioned"),
    ] {
        let vm = wait_condition(home, &key, unmet(condition, "WaitingForStartupTimeout")).await;
        assert_eq!(vm["status"]["ready"] == true, stage != "vm");
        assert_eq!(is_open(workload.port().await), stage == "etcd");
        home.patch(VM, &key, json!({"spec": taking(stage, "500ms")})).await;
        wait_condition(home, &key, met(condition)).await;
    }
    wait_condition(home, &key, met("Ready")).await;
    assert_eq!(kubectl.names("pods -A").await.len(), 4);
}

#[tokio::test]
async fn a_port_in_use_shows_in_the_status_until_it_is_free() {
    let world = World::new().await;
    let (home, _host) = (&world.scene.home, world.start().await);
    let (workload, kubectl) = world.cluster("a").await;
    let port = workload.port().await;
    let holder = TcpListener::bind((HOST, port)).unwrap();
    let key = workload.add_machine("m", Role::ControlPlane).await;
    let vm = wait_condition(home, &key, unmet("APIServerProvisioned", "PortInUse")).await;
    assert!(message(&vm).starts_with(&format!("{HOST}:{port} is in use")), "{vm}");

    drop(holder);
    wait_condition(home, &key, met("Ready")).await;
    assert_eq!(kubectl.names("nodes").await, ["m"]);
}

#[tokio::test]
async fn a_missing_or_unusable_ca_shows_in_the_status() {
    let world = World::new().await;
    let (home, host) = (&world.scene.home, world.start().await);
    let workload = Workload::create(home, &world.scene.key("a")).await;
    let key = workload.add_machine("m", Role::ControlPlane).await;
    let vm = wait_condition(home, &key, unmet("APIServerProvisioned", "CertificateUnavailable")).await;
    assert!(message(&vm).contains(&format!("there is no Secret {}-ca", workload.key)), "{vm}");

    let authority = Authority::generate();
    let mismatched = Authority { certificate: authority.certificate.clone(), key: Authority::generate().key };
    let first = home.apply(mismatched.secret(&workload.key)).await;
    home.wait_for(VM, &key, |vm| message(vm).ends_with("tls.key is not the key of tls.crt")).await;
    let second = home.apply(authority.secret(&workload.key)).await;
    wait_condition(home, &key, met("Ready")).await;
    assert_eq!(Kubectl::new(workload.port().await, &authority).await.names("nodes").await, ["m"]);

    let log = Value::from(host.logs(&json!({}))).to_string();
    let [first, second] = [&first, &second].map(|secret| secret["data"]["tls.key"].as_str().unwrap());
    // Each key as PEM, and in base64 as its Secret has it.
    for piece in [&mismatched.key, &authority.key, first, second].iter().flat_map(|key| key.lines()) {
        assert!(!log.contains(&piece[..piece.len().min(64)]) || piece.len() < 16, "the log has {piece}");
    }
}

#[tokio::test]
async fn without_a_grant_only_the_api_server_is_missing() {
    let world = World::new().await;
    let (home, _host) = (&world.scene.home, world.ungranted().start().await);
    let (workload, _) = world.cluster("a").await;
    let key = workload.add_machine("m", Role::ControlPlane).await;
    let vm = wait_condition(home, &key, unmet("APIServerProvisioned", "NotGranted")).await;
    assert!(message(&vm).contains("pass --allow-listen") && vm["status"]["ready"] == true, "{vm}");
    assert!(!is_open(workload.port().await));
    world.remove(VM, "m").await;
    world.remove(INFRASTRUCTURE, "a").await;
}

#[tokio::test]
async fn clusters_are_served_without_the_machine_crds_and_machines_once_they_come() {
    let home = Cluster::dedicated().await;
    for file in ["plugins/inmemory-cluster/crds/inmemoryclusters.yaml", "tests/crds/inmemory-cluster/clusters.yaml"] {
        home.install_crd(read_yaml(workspace::root().join(file)).remove(0)).await;
    }
    let _host = start_with(&home, json!({})).await;
    let workload = Workload::create(&home, "default/a").await;
    assert_eq!(workload.port().await, 20000);

    home.install_crds("inmemory-cluster").await;
    workload.boot("m", Role::Worker).await;
}

#[tokio::test]
async fn pausing_holds_a_deletion_and_a_missing_owner_does_not() {
    let world = World::new().await;
    let (home, host) = (&world.scene.home, world.start().await);
    let (workload, kubectl) = world.running_cluster("a").await;
    let key = workload.boot("held", Role::Worker).await;
    home.patch(CLUSTER, &workload.key, json!({"spec": {"paused": true}})).await;
    host.reconcile_again(home, VM, &key).await;
    let passes = host.passes(&key);
    home.delete(VM, &key).await;
    host.wait_passes(&key, passes + 1).await;
    assert_eq!(kubectl.names("nodes").await, ["a-cp", "held"]);
    home.patch(CLUSTER, &workload.key, json!({"spec": {"paused": false}})).await;
    home.wait_gone(VM, &key).await;

    let orphan = workload.boot("orphan", Role::Worker).await;
    // The garbage collector then deletes the InMemoryMachine.
    world.remove(MACHINE, "orphan").await;
    home.wait_gone(VM, &orphan).await;
    assert_eq!(kubectl.names("nodes").await, ["a-cp"]);
}

#[tokio::test]
async fn it_serves_with_only_the_rights_that_manifests_prints() {
    let world = World::new().await;
    let site = Installation::new(&world.scene.home).await;
    site.apply(site.manifests(component("inmemory-cluster"), "inmemory", &world.config(), &[])).await;
    let _host = site.host().start().await;
    let (workload, kubectl) = world.running_cluster("a").await;
    assert_eq!(kubectl.names("nodes").await, ["a-cp"]);

    let port = workload.port().await;
    site.edit("inmemory", json!({"grants": {"listen": null}})).await;
    wait_condition(&world.scene.home, &world.scene.key("a-cp"), unmet("Ready", "NotGranted")).await;
    assert!(!is_open(port));
    world.remove(VM, "a-cp").await;
    world.remove(INFRASTRUCTURE, "a").await;
    site.assert_writes_are_by("inmemory").await;
}
