//! The scenario that a guest in any language must pass. `tests/conformance/README.md` describes the guest.

mod calls;
mod objects;
mod queries;
mod stored;

use std::{path::Path, time::Duration};

use serde_json::{Value, json};

use crate::{Cluster, Host, HostBuilder, Kind, Request, eventually_within, read_yaml, workspace};

const PLUGIN: &str = "conformance";
/// What the guests reconcile.
pub const TRIAL: Kind = Kind::new("conformance.kubegraft.io/v1", "Trial");
const GREETING: &str = "grüß dich 👋";
/// What an encoder has to escape, and characters of every length in UTF-8 and UTF-16.
const TEXT: &str = "naïve 世界 🦀 \"quoted\" \\ <a&b> %s {0} \u{2028}end";

/// Runs the scenario on a component, and panics at the first thing that is wrong.
pub async fn run(component: &Path) {
    let cluster = Cluster::home().await;
    install_crds(&cluster).await;
    let guest = Guest::start(&cluster, component, json!({})).await;
    guest.values_survive().await;
    guest.reads_come_from_the_cache_unless_live().await;
    guest.every_write_reaches_the_server().await;
    guest.what_was_set_is_stored().await;
    guest.what_the_server_drops_is_sent_once().await;
    guest.an_index_checks_only_what_may_match().await;
    guest.deleting_all_deletes_each_by_its_uid().await;
    guest.discovery_tells_what_is_served().await;
    guest.managed_fields_come_only_if_asked_for(false).await;
    guest.refusals_are_native_errors().await;
    guest.failures_and_requeues_decide_the_next_call().await;
    guest.state_is_kept().await;
    guest.reports_reach_the_host().await;
    guest.a_router_gets_every_cause().await;
    guest.a_controller_without_a_primary_takes_any_key().await;
    guest.each_call_has_a_fresh_instance().await;
    guest.a_crash_is_explained().await;
    drop(guest);

    let reusing = Guest::start(&cluster, component, json!({"reuse": true, "managedFields": true})).await;
    reusing.an_instance_is_used_again().await;
    reusing.every_write_reaches_the_server().await;
    reusing.an_index_checks_only_what_may_match().await;
    reusing.managed_fields_come_only_if_asked_for(true).await;
    reusing.refusals_are_native_errors().await;
    reusing.a_crash_is_explained().await;
    reusing.values_survive().await;
    drop(reusing);

    let refusing = host(&cluster, component, json!({"namespace": "default", "greeting": ""})).spawn();
    refusing.wait_mention("greeting is empty").await;
}

/// Has a component walk a list of about twice its memory, from the cache and then live.
pub async fn walk(component: &Path) {
    const OBJECTS: usize = 300;
    const BYTES: usize = 400_000;
    // Other tests' hosts would cache these objects, and an audit log would copy them.
    let cluster = Cluster::unaudited().await.expect("a control plane starts");
    install_crds(&cluster).await;
    let namespace = cluster.namespace(PLUGIN).await;
    let fields = json!({"data": {"value": "x".repeat(BYTES)}});
    for index in 0..OBJECTS {
        cluster.create(Kind::CONFIG_MAP.object(&format!("{namespace}/map-{index}"), fields.clone())).await;
    }
    let host = host(&cluster, component, json!({"namespace": namespace, "greeting": GREETING})).start().await;
    let guest = Guest { cluster: &cluster, namespace, host };
    for action in ["walk", "walk-live"] {
        let key = guest.ask(action).await;
        // A debug host parses hundreds of megabytes for this.
        let has_passed = async || (guest.host.passes(&key) > 0).then_some(()).ok_or("no pass");
        eventually_within(Duration::from_secs(300), action, has_passed).await;
        assert_eq!(guest.host.logs(&json!({"message": "reconcile failed"})), Vec::<Value>::new(), "{action}");
        assert_eq!(guest.result(&key).await, json!({"bytes": 2 * OBJECTS * BYTES}), "{action}");
    }
}

/// Installs the kinds that the guests use.
pub async fn install_crds(cluster: &Cluster) {
    for crd in read_yaml(workspace::root().join("tests/conformance/crd.yaml")) {
        cluster.install_crd(crd).await;
    }
}

fn host(cluster: &Cluster, component: &Path, config: Value) -> HostBuilder {
    Host::on(cluster).module(PLUGIN, component).config(PLUGIN, config)
}

/// A running guest, in a namespace of its own.
struct Guest<'a> {
    cluster: &'a Cluster,
    namespace: String,
    host: Host,
}

impl<'a> Guest<'a> {
    async fn start(cluster: &'a Cluster, component: &Path, mut config: Value) -> Self {
        let namespace = cluster.namespace(PLUGIN).await;
        cluster.create(labelled(Kind::SECRET, &format!("{namespace}/earlier"), "earlier")).await;
        config["namespace"] = namespace.as_str().into();
        config["greeting"] = GREETING.into();
        Self { host: host(cluster, component, config).start().await, cluster, namespace }
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    /// Creates a Trial that is named after its action, and returns its key.
    async fn ask(&self, action: &str) -> String {
        self.ask_as(action, json!({"action": action, "text": TEXT})).await
    }

    async fn ask_as(&self, name: &str, spec: Value) -> String {
        let key = self.key(name);
        self.cluster.create(TRIAL.object(&key, json!({"spec": spec}))).await;
        key
    }

    async fn result(&self, key: &str) -> Value {
        let mut trial = self.cluster.wait_for(TRIAL, key, |trial| trial["status"]["result"].is_object()).await;
        trial["status"]["result"].take()
    }

    /// The result of an action, and the requests for ConfigMaps and Trials that it took.
    async fn observe(&self, action: &str) -> (Value, Vec<Request>) {
        self.host.wait_idle().await;
        let earlier = self.host.requests(self.cluster).await.len();
        let result = self.result(&self.ask(action).await).await;
        let mut requests = self.host.requests(self.cluster).await.split_off(earlier);
        requests.retain(|request| request.verb != "watch" && ["configmaps", "trials"].contains(&&*request.resource));
        (result, requests)
    }
}

fn labelled(kind: Kind, key: &str, trial: &str) -> Value {
    kind.object(key, json!({"metadata": {"labels": {"trial": trial}}}))
}
