//! For each operator: reject a bad object, create, edit, break a child and delete.

use std::{fs, path::Path};

use kubegraft_tests::{
    Kind, Value, json,
    operators::{MEMCACHED, NAMESPACE, Operator, download},
    read_yaml_dir,
};

use super::comparison::Comparison;

pub const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment");
pub const BUNDLE: Kind = Kind::new("trust.cert-manager.io/v1alpha1", "Bundle");

fn namespace(name: &str) -> Value {
    Kind::NAMESPACE.object(name, json!({}))
}

fn pod() -> Value {
    json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}})
}

#[tokio::test]
async fn kubebuilder() {
    let both = Comparison::start(&Operator::memcached(), &[MEMCACHED, DEPLOYMENT]).await;

    both.refuses(MEMCACHED.object("play/bad", json!({"spec": {"size": 1}})), "that name is bad").await;
    both.create(MEMCACHED.object("play/a", json!({"spec": {"size": 1}}))).await;
    both.agree_on(DEPLOYMENT, "play/a", json!({"spec": {"replicas": 1}})).await;
    both.patch(MEMCACHED, "play/a", json!({"spec": {"size": 2}})).await;
    both.agree_on(DEPLOYMENT, "play/a", json!({"spec": {"replicas": 2}})).await;
    both.delete(DEPLOYMENT, "play/a").await;
    both.agree_on(DEPLOYMENT, "play/a", json!({"spec": {"replicas": 2}})).await;
    both.delete(MEMCACHED, "play/a").await;
    both.agree_on(MEMCACHED, "play/a", Value::Null).await;
    both.end().await;
}

pub fn ipam_provider() -> Operator {
    let native_args = |port, certs: &Path| {
        let off = "--metrics-bind-address=0 --health-probe-bind-address=0";
        format!("{off} --webhook-port={port} --webhook-cert-dir={}", certs.display())
    };
    let source = download("sigs.k8s.io/cluster-api-ipam-provider-in-cluster@v1.0.3");
    let mut operator = Operator::of_kubebuilder(source, ".", native_args);
    operator.prerequisites = read_yaml_dir(operator.source.join("config/crd/test"));
    operator
}

#[tokio::test]
async fn ipam() {
    const POOL: Kind = Kind::new("ipam.cluster.x-k8s.io/v1alpha2", "InClusterIPPool");
    const OLD_POOL: Kind = Kind::new("ipam.cluster.x-k8s.io/v1alpha1", "InClusterIPPool");
    const CLAIM: Kind = Kind::new("ipam.cluster.x-k8s.io/v1beta1", "IPAddressClaim");
    const ADDRESS: Kind = Kind::new("ipam.cluster.x-k8s.io/v1beta1", "IPAddress");
    let both = Comparison::start(&ipam_provider(), &[POOL, OLD_POOL, CLAIM, ADDRESS]).await;

    let pool = |name, addresses| {
        POOL.object(name, json!({"spec": {"addresses": [addresses], "prefix": 24, "gateway": "10.0.0.1"}}))
    };
    both.refuses(pool("play/bad", "nonsense"), "spec.addresses").await;
    both.create(pool("play/pool", "10.0.0.10-10.0.0.11")).await;
    let of_pool =
        json!({"spec": {"poolRef": {"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "pool"}}});
    for (key, address) in [("play/a", "10.0.0.10"), ("play/b", "10.0.0.11")] {
        both.create(CLAIM.object(key, of_pool.clone())).await;
        both.agree_on(ADDRESS, key, json!({"spec": {"address": address}})).await;
    }
    both.patch(POOL, "play/pool", json!({"spec": {"addresses": ["10.0.0.10-10.0.0.20"]}})).await;
    both.agree_on(OLD_POOL, "play/pool", json!({"status": {"ipAddresses": {"total": 11, "used": 2}}})).await;
    both.patch(ADDRESS, "play/b", json!({"metadata": {"finalizers": null}})).await;
    both.agree_on(ADDRESS, "play/b", json!({"metadata": {"finalizers": ["ipam.cluster.x-k8s.io/ProtectAddress"]}}))
        .await;
    both.delete(CLAIM, "play/a").await;
    both.agree_on(ADDRESS, "play/a", Value::Null).await;
    both.agree_on(POOL, "play/pool", json!({"status": {"ipAddresses": {"used": 1}}})).await;
    both.end().await;
}

#[tokio::test]
async fn kube_green() {
    const SLEEP_INFO: Kind = Kind::new("kube-green.com/v1alpha1", "SleepInfo");
    let native_args = |port, certs: &Path| {
        let own = "--sleep-delta=600 --health-probe-bind-address=0 --webhook-host=127.0.0.1";
        format!("{own} --webhook-server-port={port} --webhook-cert-path={}", certs.display())
    };
    let mut operator =
        Operator::of_kubebuilder(download("github.com/kube-green/kube-green@v0.7.1"), "./cmd", native_args);
    operator.config = json!({"args": ["--sleep-delta=600"]});
    let both = Comparison::start(&operator, &[SLEEP_INFO, DEPLOYMENT, Kind::SECRET]).await;

    both.refuses(SLEEP_INFO.object("play/bad", json!({"spec": {"weekdays": "*", "sleepAt": "never"}})), "denied").await;
    let spec = json!({"replicas": 3, "selector": {"matchLabels": {"app": "a"}}, "template": pod()});
    both.create(DEPLOYMENT.object("play/a", json!({"spec": spec}))).await;
    let in_india = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(330);
    let spec = json!({"weekdays": "*", "sleepAt": in_india.strftime("%H:%M").to_string(), "timeZone": "Asia/Kolkata"});
    both.create(SLEEP_INFO.object("play/now", json!({"spec": spec}))).await;
    both.agree_on(DEPLOYMENT, "play/a", json!({"spec": {"replicas": 0}})).await;
    both.agree_on(Kind::SECRET, "play/sleepinfo-now", json!({})).await;
    // Without its Secret it has never slept, which it finds at the next edit.
    both.delete(Kind::SECRET, "play/sleepinfo-now").await;
    both.patch(DEPLOYMENT, "play/a", json!({"spec": {"replicas": 2}})).await;
    both.patch(SLEEP_INFO, "play/now", json!({"spec": {"suspendCronJobs": true}})).await;
    both.agree_on(DEPLOYMENT, "play/a", json!({"spec": {"replicas": 0}})).await;
    both.delete(SLEEP_INFO, "play/now").await;
    both.agree_on(SLEEP_INFO, "play/now", Value::Null).await;
    both.end().await;
}

pub fn jobset_controller() -> Operator {
    let native_args = |port, certs: &Path| {
        let config = json!({
            "apiVersion": "config.jobset.x-k8s.io/v1alpha1",
            "kind": "Configuration",
            "webhook": {"host": "127.0.0.1", "port": port, "certDir": certs},
            "metrics": {"bindAddress": "0"},
            "internalCertManagement": {"enable": false},
        });
        fs::write(certs.join("config.json"), config.to_string()).unwrap();
        let off = "--metrics-bind-address=0 --health-probe-bind-address=0 --leader-elect=false";
        format!("{off} --config={}/config.json", certs.display())
    };
    let mut operator = Operator::of_kubebuilder(download("sigs.k8s.io/jobset@v0.12.0"), ".", native_args);
    operator.prerequisites.push(namespace("jobset-system"));
    operator
}

#[tokio::test]
async fn jobset() {
    const JOB_SET: Kind = Kind::new("jobset.x-k8s.io/v1alpha2", "JobSet");
    const JOB: Kind = Kind::new("batch/v1", "Job");
    const POD: Kind = Kind::new("v1", "Pod");
    let both = Comparison::start(&jobset_controller(), &[JOB_SET, JOB, Kind::new("v1", "Service")]).await;

    let set = |key, name| {
        let job = json!({"name": name, "replicas": 3, "template": {"spec": {"template": pod()}}});
        JOB_SET.object(key, json!({"spec": {"replicatedJobs": [job]}}))
    };
    both.refuses(set("play/bad", "x".repeat(60)), "too long").await;
    let mut follower = pod();
    follower["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"] = "a".into();
    follower["metadata"]["annotations"] = json!({
        "jobset.sigs.k8s.io/jobset-name": "a",
        "alpha.jobset.sigs.k8s.io/exclusive-topology": "zone",
        "batch.kubernetes.io/job-completion-index": "1",
    });
    both.refuses(POD.object("play/follower", follower), "denied the request").await;
    both.create(set("play/a", "w".to_owned())).await;
    both.agree_on(JOB, "play/a-w-2", json!({"spec": {"suspend": false}})).await;
    both.patch(JOB_SET, "play/a", json!({"spec": {"suspend": true}})).await;
    both.agree_on(JOB, "play/a-w-2", json!({"spec": {"suspend": true}})).await;
    both.delete(Kind::new("v1", "Service"), "play/a").await;
    both.agree_on(Kind::new("v1", "Service"), "play/a", json!({})).await;
    both.delete(JOB_SET, "play/a").await;
    both.agree_on(JOB_SET, "play/a", Value::Null).await;
    both.end().await;
}

pub fn trust_manager_at(version: &str) -> Operator {
    let native_args = |port, certs: &Path| {
        let own = "--leader-elect=false --metrics-port=0 --readiness-probe-port=0 --webhook-host=127.0.0.1";
        format!("{own} --webhook-port={port} --webhook-certificate-dir={}", certs.display())
    };
    Operator {
        yaml: "deploy/charts/trust-manager",
        program: "trust-manager",
        // Its chart's arguments name a package of CAs, which an init container brings.
        config: json!({"args": []}),
        prerequisites: vec![namespace("cert-manager")],
        ..Operator::of_kubebuilder(
            download(&format!("github.com/cert-manager/trust-manager@{version}")),
            "./cmd/trust-manager",
            native_args,
        )
    }
}

pub fn certificate() -> String {
    rcgen::generate_simple_self_signed(["ca.example".to_owned()]).unwrap().cert.pem()
}

pub fn bundle(name: &str, sources: Value) -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}});
    let target = json!({"configMap": {"key": "ca.pem"}, "namespaceSelector": selector});
    BUNDLE.object(name, json!({"spec": {"sources": sources, "target": target}}))
}

#[tokio::test]
async fn trust_manager() {
    const MAP: Kind = Kind::CONFIG_MAP;
    let both = Comparison::start(&trust_manager_at("v0.24.0"), &[BUNDLE, MAP]).await;
    let [first, second] = [certificate(), certificate()];
    let holds = |pem: &str| json!({"data": {"ca.pem": pem.trim_end()}});

    both.refuses(bundle("bad", json!([{"configMap": {"name": "bad", "key": "ca.pem"}}])), "same source as target")
        .await;
    both.create(MAP.object("cert-manager/source", json!({"data": {"pem": first}}))).await;
    both.create(bundle("a", json!([{"configMap": {"name": "source", "key": "pem"}}]))).await;
    both.agree_on(MAP, "play/a", holds(&first)).await;
    both.patch(MAP, "cert-manager/source", json!({"data": {"pem": second}})).await;
    both.agree_on(MAP, "play/a", holds(&second)).await;
    both.patch(MAP, "play/a", json!({"data": {"ca.pem": "broken"}})).await;
    both.agree_on(MAP, "play/a", holds(&second)).await;

    // It goes by `managedFields` to tell that a target needs no write.
    let patches = async || {
        both.served.site.requests().await.iter().filter(|it| it.verb == "patch" && it.resource == "configmaps").count()
    };
    let before = patches().await;
    both.create(bundle("b", json!([{"inLine": first}]))).await;
    both.patch(BUNDLE, "a", json!({"metadata": {"annotations": {"again": "yes"}}})).await;
    both.create(bundle("c", json!([{"inLine": first}]))).await;
    both.agree_on(MAP, "play/c", holds(&first)).await;
    assert_eq!(patches().await - before, 2);
    both.delete(BUNDLE, "a").await;
    both.agree_on(BUNDLE, "a", Value::Null).await;
    both.end().await;
}
