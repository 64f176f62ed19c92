//! A release's life, from `helm install` to `helm uninstall`.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use http::Method;
use kubegraft_tests::{
    ChartRepo, Cluster, Kind, Value, WIDGET, eventually, json, read_yaml, samples,
    webhooks::{GADGET_V1, check_gadgets},
    workspace,
};
use tokio::net::{TcpListener, TcpStream};

use super::{
    is_true,
    isolation::Inside,
    machine::{self, Node},
    release::{NAMESPACE, Release},
};

const PLANE: Kind = Kind::new("tenancy.kflex.kubestellar.org/v1alpha1", "ControlPlane");
/// Enough to keep a leader busy for seconds.
const BACKLOG: usize = 300;

pub async fn play(inside: &Inside) {
    let start = Instant::now();
    let done = |step: &str| eprintln!("node: {:>4} s  {step}", start.elapsed().as_secs());

    let node = Node::start(inside).await.unwrap();
    let dockerfile = workspace::root().join("deploy/Dockerfile");
    node.build_image("localhost/kubegraft:e2e", &dockerfile, &inside.files.join("build")).await.unwrap();
    done("the node is up, and has the image");

    let release = Release { cluster: &node.cluster, files: &inside.files };
    let repo = ChartRepo::serve(&[workspace::root().join("tests/charts/vcluster")]).await;
    let config = json!({"chartRepo": expose_to_pods(&repo).await, "jobImage": "localhost/absent:0"});
    let mut values = json!({
        "image": {"repository": "localhost/kubegraft", "tag": "e2e", "pullPolicy": "Never"},
        "podSecurityContext": {"fsGroup": 2000},
        "plugins": {"kubeflex-vcluster": {"enabled": true, "config": config}},
    });
    install(&release, &values).await;
    done("the chart is installed");
    a_bundled_plugin_runs_helm(&release).await;
    done("a bundled plugin ran helm in its pod");
    a_plugin_is_added_and_upgraded_in_place(&release).await;
    done("a plugin was added and upgraded, and no pod restarted");
    work_survives_a_killed_leader(&release, &node).await;
    done("the leader was killed, and every object converged");
    webhooks_need_no_further_step(&release).await;
    done("the API server calls a plugin's webhooks");
    values["logLevel"] = json!("debug");
    let created = while_gadgets_are_created(release.cluster, a_rollout_hands_over(&release, &values)).await;
    done(&format!("new pods took over, and none of {created} Gadgets met a failed webhook"));
    release.kubectl(&["delete", "--namespace", NAMESPACE, "plugin", "gadget", "--timeout=90s"]).await;
    release.kubectl(&["delete", "gadgets", "--all", "--all-namespaces", "--wait=false"]).await;
    done("the plugin was removed, and its objects could still be deleted");
    the_other_bundled_plugins_start_in_place(&release, values).await;
    done("all four bundled plugins run, and no pod restarted");
    uninstalling_keeps_the_users_objects(&release).await;
    done("the chart is uninstalled");
}

async fn install(release: &Release<'_>, values: &Value) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    release.cluster.create(Kind::NAMESPACE.object(NAMESPACE, json!({"metadata": {"labels": labels}}))).await;
    release.deploy(values).await;

    // The API server's proxy passes on no token, so the Service must lead to a refusal.
    let path = format!("/api/v1/namespaces/{NAMESPACE}/services/https:kubegraft-metrics:metrics/proxy/metrics");
    let refusal = release.cluster.request(Method::GET, &path, "text/plain", None).await.unwrap_err().to_string();
    assert!(refusal.contains("send a bearer token"), "{refusal}");
}

/// helm needs files of its own, in a pod whose root is read-only.
async fn a_bundled_plugin_runs_helm(release: &Release<'_>) {
    release.plugin("kubeflex-vcluster", |plugin| is_true(plugin, "Ready")).await;
    let cluster = release.cluster;
    let settings = json!({"data": {"domain": "example.test", "externalPort": "9443", "isOpenShift": "false"}});
    cluster.create(Kind::NAMESPACE.object("kubeflex-system", json!({}))).await;
    cluster.create(Kind::CONFIG_MAP.object("kubeflex-system/kubeflex-config", settings)).await;
    cluster.create(PLANE.object("tenant", json!({"spec": {"type": "vcluster"}}))).await;
    cluster.wait_for(PLANE, "tenant", |plane| is_true(plane, "Synced")).await;
    let record = cluster.get(Kind::SECRET, "tenant-system/sh.helm.release.v1.vcluster.v1").await;
    assert_eq!(record["metadata"]["labels"]["status"], "deployed");
}

async fn a_plugin_is_added_and_upgraded_in_place(release: &Release<'_>) {
    let replicas = release.replicas().await;
    release.apply("widget.wasm").await;
    let first = release.plugin("widget", |plugin| is_true(plugin, "Ready")).await;
    create_widget(release.cluster, "default/early").await;
    release.cluster.wait_for(Kind::CONFIG_MAP, "default/early", |map| map["data"]["word"] == "quiet").await;

    release.apply("shout.wasm").await;
    let digest = |plugin: &Value| plugin["status"]["active"]["digest"].clone();
    release.plugin("widget", |plugin| is_true(plugin, "UpToDate") && digest(plugin) != digest(&first)).await;
    release.cluster.wait_for(Kind::CONFIG_MAP, "default/early", is_shouted).await;
    assert_eq!(release.replicas().await, replicas);
    assert!(replicas.iter().all(|replica| replica.restarts == 0), "{replicas:?}");
}

async fn work_survives_a_killed_leader(release: &Release<'_>, node: &Node) {
    let cluster = release.cluster;
    let (replicas, leader) = (release.replicas().await, release.leader().await);
    let victim = replicas.iter().find(|replica| replica.has(&leader)).expect("one of the pods leads");
    let standby = replicas.iter().find(|replica| *replica != victim).unwrap();
    release.wait_on_standby(standby, "widget").await;

    // The work piles up first, or a fast leader would keep pace with its creation.
    release.suspend_widget(true).await;
    release.plugin("widget", |plugin| !is_true(plugin, "Ready")).await;
    let namespace = cluster.namespace("backlog").await;
    let keys: Vec<_> = (0..BACKLOG).map(|index| format!("{namespace}/w{index}")).collect();
    stream::iter(&keys).for_each_concurrent(8, |key| create_widget(cluster, key)).await;
    let shouted =
        async || cluster.list(Kind::CONFIG_MAP, Some(&namespace)).await.into_iter().filter(is_shouted).count();
    release.suspend_widget(false).await;
    eventually("the leader to begin", async || if shouted().await > 0 { Ok(()) } else { Err("no ConfigMap") }).await;
    node.kill(&victim.container).await.unwrap();
    assert!(shouted().await < BACKLOG, "the leader had finished before it was killed");
    // This happens while nobody leads, and needs a finalizer taken off.
    cluster.delete(WIDGET, "default/early").await;

    for key in &keys {
        cluster.wait_for(WIDGET, key, |widget| is_true(widget, "Ready")).await;
    }
    cluster.wait_gone(WIDGET, "default/early").await;
    assert_eq!(shouted().await, BACKLOG);
    cluster.wait_gone(Kind::CONFIG_MAP, "default/early").await;

    let successor = release.leader().await;
    assert_ne!(successor, leader);
    release.plugin("widget", |plugin| plugin["status"]["host"] == successor).await;
    // The kubelet restarts the victim, and nothing else restarts.
    eventually("the victim to be back", async || {
        let now = release.replicas().await;
        let is_expected = now.iter().all(|replica| replica.restarts == u64::from(replica.pod == victim.pod));
        if is_expected { Ok(()) } else { Err(format!("{now:?}")) }
    })
    .await;
}

async fn webhooks_need_no_further_step(release: &Release<'_>) {
    release.apply("gadget.wasm").await;
    release.plugin("gadget", |plugin| is_true(plugin, "Ready")).await;
    check_gadgets(release.cluster).await;
}

/// Returns how many were created and read through conversion. The harness panics at any request that fails.
async fn while_gadgets_are_created(cluster: &Cluster, change: impl Future<Output = ()>) -> usize {
    let mut created = 0;
    let create = async {
        let mut pace = tokio::time::interval(Duration::from_millis(100));
        loop {
            pace.tick().await;
            let key = format!("default/g{created}");
            cluster.create(GADGET_V1.object(&key, json!({"spec": {"endpoint": "a"}}))).await;
            assert_eq!(cluster.get(GADGET_V1, &key).await["spec"]["endpoint"], "a:8080");
            created += 1;
        }
    };
    tokio::select! {
        () = change => {}
        () = create => {}
    }
    created
}

async fn a_rollout_hands_over(release: &Release<'_>, values: &Value) {
    let old = release.replicas().await;
    release.deploy(values).await;
    let new = release.replicas().await;
    assert!(new.iter().all(|replica| old.iter().all(|it| it.pod != replica.pod)), "{old:?} became {new:?}");

    create_widget(release.cluster, "default/late").await;
    release.cluster.wait_for(Kind::CONFIG_MAP, "default/late", is_shouted).await;
    let leader = release.leader().await;
    assert!(new.iter().any(|replica| replica.has(&leader)), "{leader} is none of {new:?}");
}

async fn the_other_bundled_plugins_start_in_place(release: &Release<'_>, mut values: Value) {
    let replicas = release.replicas().await;
    for name in ["catapult", "inmemory-cluster", "virtualcluster"] {
        values["plugins"][name] = json!({"enabled": true, "config": samples::config(name)});
    }
    provide_what_the_plugins_need(release, &values["plugins"]["catapult"]["config"]).await;
    release.deploy(&values).await;
    for name in values["plugins"].as_object().unwrap().keys() {
        release.plugin(name, |plugin| is_true(plugin, "Ready") && is_true(plugin, "UpToDate")).await;
    }
    assert_eq!(release.replicas().await, replicas);
}

/// Other projects' CRDs, and a second cluster for catapult, which this one doubles as.
async fn provide_what_the_plugins_need(release: &Release<'_>, catapult: &Value) {
    let cluster = release.cluster;
    for crds in ["catapult/samples/home", "catapult/samples/service", "inmemory-cluster/samples"] {
        for crd in read_yaml(workspace::root().join("plugins").join(crds).join("crds.yaml")) {
            cluster.install_crd(crd).await;
        }
    }
    cluster.create(Kind::NAMESPACE.object(catapult["providerNamespace"].as_str().unwrap(), json!({}))).await;
    let kubeconfig = fs::read_to_string(cluster.add_admin("catapult")).unwrap();
    let data = json!({"kubeconfig": kubeconfig.replace(&cluster.url(), "https://10.96.0.1")});
    cluster.create(Kind::SECRET.object(&format!("{NAMESPACE}/catapult-service"), json!({"stringData": data}))).await;
}

async fn uninstalling_keeps_the_users_objects(release: &Release<'_>) {
    release.helm(&["uninstall", "kubegraft", "--wait"]).await;
    for crd in ["plugins.kubegraft.io", "controlplanes.tenancy.kflex.kubestellar.org"] {
        assert!(release.cluster.get(Kind::CRD, crd).await["metadata"]["deletionTimestamp"].is_null(), "{crd}");
    }
    assert!(release.cluster.get(PLANE, "tenant").await["metadata"]["deletionTimestamp"].is_null());
}

async fn create_widget(cluster: &Cluster, key: &str) {
    cluster.create(WIDGET.object(key, json!({"spec": {"data": {"word": "quiet"}}}))).await;
}

fn is_shouted(map: &Value) -> bool {
    map["data"]["word"] == "QUIET"
}

/// The repository listens on loopback, and a pod has its own.
async fn expose_to_pods(repo: &ChartRepo) -> String {
    let listener = TcpListener::bind((machine::ADDRESS, 0)).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let origin = repo.url().replace("http://", "");
    tokio::spawn(async move {
        while let Ok((mut pod, _)) = listener.accept().await {
            let mut repo = TcpStream::connect(&origin).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut pod, &mut repo).await });
        }
    });
    url
}
