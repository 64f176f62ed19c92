//! The workload clusters, as the real kubectl sees them.

use kubegraft_tests::{
    eventually,
    inmemory::{Authority, Kubectl, Role, VERSION},
};

use super::{
    world::{World, is_open},
    *,
};

const NODE: Kind = Kind::new("v1", "Node");
const WATCH_NODES: &str = "get nodes --watch --output-watch-events --no-headers";

/// The first `count` columns of each line.
fn columns(lines: &[String], count: usize) -> Vec<String> {
    lines.iter().map(|line| line.split_whitespace().take(count).collect::<Vec<_>>().join(" ")).collect()
}

async fn assert_fails(kubectl: &Kubectl, arguments: &str, expected: &str) {
    let error = kubectl.try_run(arguments).await.expect_err(arguments);
    assert!(error.contains(expected), "kubectl {arguments}: {error}");
}

#[tokio::test]
async fn it_lists_the_nodes_and_applies_reads_and_deletes_a_config_map() {
    let world = World::new().await;
    let _host = world.start().await;
    let (workload, kubectl) = world.running_cluster("a").await;
    workload.boot("a-worker", Role::Worker).await;
    let nodes: Vec<String> = kubectl.run("get nodes").await.lines().map(String::from).collect();
    assert_eq!(columns(&nodes, 3), ["NAME STATUS ROLES", "a-cp Ready control-plane", "a-worker Ready <none>"]);
    assert!(kubectl.run("version").await.contains(&format!("Server Version: {VERSION}")));
    assert_eq!(kubectl.run("get --raw /readyz").await, "ok");

    for (data, outcome) in
        [(json!({"a": "1", "b": "2"}), "created"), (json!({"b": "3"}), "configured"), (json!({"b": "3"}), "unchanged")]
    {
        kubectl.write("map.json", &Kind::CONFIG_MAP.object("settings", json!({"data": data})));
        assert_eq!(kubectl.run("apply -f map.json").await, format!("configmap/settings {outcome}"));
        assert_eq!(kubectl.run("get cm settings -o jsonpath={.data}").await, data.to_string());
    }
    assert!(kubectl.run("describe cm settings").await.contains("Events:  <none>"));
    kubectl.run("delete -f map.json").await;
    assert_fails(&kubectl, "get cm settings", "(NotFound): configmaps \"settings\" not found").await;

    let stranger = Kubectl::new(workload.port().await, &Authority::generate()).await;
    assert_fails(&stranger, "get --raw /readyz", "certificate signed by unknown authority").await;
}

#[tokio::test]
async fn every_kind_that_is_discovered_takes_every_verb() {
    let world = World::new().await;
    let _host = world.start().await;
    let (_, kubectl) = world.running_cluster("a").await;
    let discovered = kubectl.run("api-resources --no-headers").await;
    let object = |line: &str| {
        let [.., api_version, _, kind] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{line}") };
        Kind::new(api_version, kind).object("x", json!({}))
    };
    let objects: Vec<Value> = discovered.lines().map(object).collect();
    assert_eq!(objects.len(), 14);
    kubectl.write("all.json", &json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    for (arguments, outcome) in [
        ("create -f all.json", "/x created"),
        ("replace -f all.json", "/x replaced"),
        ("label -f all.json a=b", "/x labeled"),
        ("get -f all.json -o name", "/x"),
        ("delete -f all.json", "\"x\" deleted"),
    ] {
        assert_eq!(kubectl.run(arguments).await.matches(outcome).count(), 14, "{arguments}");
    }
}

#[tokio::test]
async fn what_kubectl_sends_as_protobuf_is_read_or_clearly_refused() {
    let world = World::new().await;
    let _host = world.start().await;
    let (_, kubectl) = world.running_cluster("a").await;
    let version: Value = kubectl.run("version -o json").await.parse().unwrap();
    assert!(version["clientVersion"]["minor"].as_str() >= Some("32"), "this needs kubectl 1.32 or later: {version}");
    for (creation, object, field, expected) in [
        ("namespace n", "namespace n", "metadata.name", "n"),
        ("configmap c --from-literal=k=v", "configmap c", "data.k", "v"),
        ("secret generic s --from-literal=k=v", "secret s", "data.k", "dg=="),
        ("role r --verb=get --resource=pods", "role r", "rules[0].resources[0]", "pods"),
        ("clusterrolebinding b --clusterrole=r --user=u", "clusterrolebinding b", "subjects[0].name", "u"),
    ] {
        kubectl.run(&format!("create {creation}")).await;
        assert_eq!(kubectl.run(&format!("get {object} -o jsonpath={{.{field}}}")).await, expected);
    }
    assert_fails(&kubectl, "create configmap c", "already exists").await;

    assert_fails(&kubectl, "create deployment d --image=i", "cannot read a Deployment as protobuf; send JSON").await;
    let advised = kubectl.run("create deployment d --image=i --dry-run=client -o json").await;
    kubectl.write("d.json", &advised.parse().unwrap());
    kubectl.run("create -f d.json").await;
    kubectl.run("set image deployment/d i=j").await;
    assert_eq!(kubectl.run("get deployment d -o jsonpath={.spec.template.spec.containers[*].image}").await, "j");
    assert_fails(&kubectl, "apply --server-side -f d.json", "it has no server-side apply").await;
}

#[tokio::test]
async fn scenario_13_a_watch_sees_a_node_created_patched_and_deleted() {
    let world = World::new().await;
    let _host = world.start().await;
    let (_, kubectl) = world.running_cluster("a").await;
    let watch = kubectl.spawn(WATCH_NODES);
    watch.wait_lines(1).await;
    kubectl.write("foo.json", &NODE.object("foo", json!({})));
    for arguments in ["create -f foo.json", r#"patch node foo -p {"spec":{"unschedulable":true}}"#, "delete node foo"] {
        kubectl.run(arguments).await;
    }
    assert_eq!(columns(&watch.wait_lines(4).await, 2), ["ADDED a-cp", "ADDED foo", "MODIFIED foo", "DELETED foo"]);
}

#[tokio::test]
async fn scenario_14_pods_are_listed_by_their_node() {
    let world = World::new().await;
    let _host = world.start().await;
    let (_, kubectl) = world.running_cluster("a").await;
    for (name, node) in [("here", "foo"), ("there", "bar")] {
        kubectl.write("pod.json", &Kind::new("v1", "Pod").object(name, json!({"spec": {"nodeName": node}})));
        kubectl.run("create -f pod.json").await;
    }
    assert_eq!(kubectl.names("pods -A --field-selector spec.nodeName=foo").await, ["here"]);
    assert_eq!(kubectl.names("pods -A -l component=etcd").await, ["etcd-a-cp"]);
}

#[tokio::test]
async fn two_clusters_never_see_each_others_objects() {
    let world = World::new().await;
    let _host = world.start().await;
    // One name begins with the other, as the keys in `state` then might.
    let ((first, a), (_, b)) = (world.running_cluster("a").await, world.running_cluster("aa").await);
    b.run("create configmap marker").await;
    let watch = b.spawn("get configmaps --watch -o name");
    watch.wait_lines(1).await;
    a.run("create configmap both --from-literal=in=a").await;
    a.run("create configmap only-a").await;
    b.run("create configmap both --from-literal=in=b").await;
    b.run("create configmap only-b").await;

    assert_eq!((a.names("nodes").await, b.names("nodes").await), (vec!["a-cp".to_owned()], vec!["aa-cp".to_owned()]));
    assert_eq!(a.names("configmaps").await, ["both", "only-a"]);
    assert_eq!(a.run("get cm both -o jsonpath={.data.in}").await, "a");
    assert_eq!(watch.wait_lines(3).await, ["configmap/marker", "configmap/both", "configmap/only-b"]);
    let crossed = format!("--server=https://{HOST}:{} get --raw /readyz", first.port().await);
    assert_fails(&b, &crossed, "certificate signed by unknown authority").await;

    world.remove(INFRASTRUCTURE, "a").await;
    assert_eq!(b.names("configmaps").await, ["both", "marker", "only-b"]);
}

#[tokio::test]
async fn a_watch_outlasts_a_swap_and_ends_with_its_cluster() {
    let world = World::new().await;
    let host = world.start().await;
    let (workload, kubectl) = world.running_cluster("a").await;
    let port = workload.port().await;
    let watch = kubectl.spawn(WATCH_NODES);
    // kubectl prints its list before it watches, so only an event shows that it is connected.
    watch.wait_lines(1).await;
    workload.boot("before", Role::Worker).await;
    watch.wait_lines(2).await;

    let answered = json!({"message": "answered"});
    let requests = host.logs(&answered).len();
    swap(&host).await;
    workload.boot("after", Role::Worker).await;
    assert_eq!(columns(&watch.wait_lines(3).await, 2), ["ADDED a-cp", "ADDED before", "ADDED after"]);
    assert!(requests > 0 && host.logs(&answered).len() == requests, "kubectl had to ask again");

    assert!(is_open(port) && !watch.has_ended());
    world.remove(INFRASTRUCTURE, "a").await;
    assert!(!is_open(port));
    eventually("kubectl to end", async || watch.has_ended().then_some(()).ok_or("it runs")).await;
}

#[tokio::test]
async fn a_restart_brings_back_the_endpoint_and_the_machines_objects() {
    let world = World::new().await;
    let first = world.start().await;
    let (workload, kubectl) = world.running_cluster("a").await;
    let worker = workload.boot("a-worker", Role::Worker).await;
    kubectl.run("create configmap mine").await;
    let everything = "get nodes,pods,configmaps,daemonsets,deployments,clusterroles -n kube-system -o name";
    let before = kubectl.run(everything).await;
    // A machine that has started does not wait again.
    let slow = json!({"spec": {"behaviour": {"node": {"provisioning": {"startupDuration": "24h"}}}}});
    world.scene.home.patch(VM, &worker, slow).await;
    drop(first);

    let second = world.start().await;
    let probe =
        async || kubectl.try_run(everything).await.and_then(|now| if now == before { Ok(()) } else { Err(now) });
    eventually("the same objects", probe).await;
    assert_eq!(kubectl.names("configmaps").await, [""; 0]);
    second.wait_idle().await;
    assert_eq!(second.write_verbs(&world.scene.home).await, NO_WRITES);
}
