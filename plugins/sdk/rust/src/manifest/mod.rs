//! The manifest: what a plugin watches, what it may do, and which of its functions to call.

mod controller;
mod rule;
mod watch;

use std::{ops::RangeInclusive, time::Duration};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

pub use self::{
    controller::{Action, Controller},
    rule::{Rule, Verb},
    watch::{Filter, LabelMapping, Watch, WatchEvent},
};
use crate::{
    Context, Key, Kind, Metric, Resource, Result, bail,
    runtime::MetricDeclaration,
    webhook::{Admit, Conversion, Convert, Webhook},
};

/// Everything that a plugin watches and asks for. The host refuses whatever is not in it.
///
/// Each watch brings the rights `get`, `list` and `watch` on what it watches, and each cluster that
/// a watch or a rule names is requested from the operator. Handlers may borrow the config.
#[derive(Default)]
#[must_use]
pub struct Manifest<'a> {
    controllers: Vec<Controller<'a>>,
    webhooks: Vec<Box<dyn Admit + 'a>>,
    conversions: Vec<Box<dyn Convert + 'a>>,
    rules: Vec<Rule>,
    finalizers: Vec<Finalizer>,
    /// As JSON, so that a plugin carries no code for the capabilities that it does not request.
    capabilities: Map<String, Value>,
    limits: Limits,
    metrics: Vec<MetricDeclaration>,
    start: Option<Box<dyn Fn() -> Result<()> + 'a>>,
    reuse_instances: bool,
    managed_fields: bool,
}

impl<'a> Manifest<'a> {
    /// A manifest that asks for nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: Controller<'a>) -> Self {
        self.controllers.push(controller);
        self
    }

    /// Adds an admission [webhook](crate::webhook). It brings no right.
    pub fn webhook(mut self, webhook: Webhook<'a>) -> Self {
        self.webhooks.push(Box::new(webhook));
        self
    }

    /// Makes the plugin the conversion webhook of a kind.
    pub fn conversion<H: Resource + k8s_openapi::Resource + Default + 'a>(
        mut self,
        conversion: Conversion<'a, H>,
    ) -> Self {
        self.conversions.push(Box::new(conversion));
        self
    }

    /// Asks for a right.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    /// Asks for several rights.
    pub fn rules(mut self, rules: impl IntoIterator<Item = Rule>) -> Self {
        self.rules.extend(rules);
        self
    }

    /// Declares a finalizer that the plugin adds, so that an operator can find it after removing the
    /// plugin. It brings no right.
    pub fn finalizer(mut self, name: &'static str, kind: Kind) -> Self {
        self.finalizers.push(Finalizer { name, cluster: None, kind });
        self
    }

    /// Declares a finalizer that the plugin adds in another cluster.
    pub fn finalizer_in(mut self, cluster: impl Into<String>, name: &'static str, kind: Kind) -> Self {
        self.finalizers.push(Finalizer { name, cluster: Some(cluster.into()), kind });
        self
    }

    /// Requests HTTP to an origin, such as `https://api.example.com` or `https://*.example.com`.
    pub fn network(self, origin: impl Into<String>) -> Self {
        self.request("network", origin.into())
    }

    /// Requests [`Client::connect`](crate::Client::connect).
    pub fn connects(mut self) -> Self {
        self.capabilities.insert("connect".into(), true.into());
        self
    }

    /// Requests the charts of a repository. Helm acts within the rules, so they must cover the
    /// chart's objects, and Secrets in the release's namespace.
    pub fn charts(self, repo: impl Into<String>) -> Self {
        self.request("charts", repo.into())
    }

    /// Requests [listeners](crate::listen) on these ports, of which the operator must grant some.
    pub fn listens(self, ports: RangeInclusive<u16>) -> Self {
        self.request_ports(ports, false)
    }

    /// As [`listens`](Self::listens), for a plugin that also runs without the grant.
    pub fn listens_if_granted(self, ports: RangeInclusive<u16>) -> Self {
        self.request_ports(ports, true)
    }

    fn request_ports(mut self, ports: RangeInclusive<u16>, optional: bool) -> Self {
        let listen = json!({"ports": {"min": ports.start(), "max": ports.end()}, "optional": optional});
        self.capabilities.insert("listen".into(), listen);
        self
    }

    fn request(mut self, capability: &str, address: String) -> Self {
        if let Value::Array(addresses) = self.capabilities.entry(capability).or_insert(json!([])) {
            addresses.push(address.into());
        }
        self
    }

    /// Declares a metric.
    pub fn metric<const LABELS: usize>(mut self, metric: Metric<LABELS>) -> Self {
        self.metrics.push(metric.declaration());
        self
    }

    /// Runs `start` alone, once the watches have synced and before the first reconcile, and again
    /// after each swap. An error repeats it, and a terminal one rejects this version of the plugin.
    pub fn on_start(mut self, start: impl Fn() -> Result<()> + 'a) -> Self {
        self.start = Some(Box::new(start));
        self
    }

    /// Lets the host use an instance for more than one call. A `static` may then outlive a call, and
    /// so may a leak or what another key left in memory. Keep no [`Api`](crate::Api) or
    /// [`Client`](crate::Client) in one. Default: false.
    pub fn reuse_instances(mut self, reuse: bool) -> Self {
        self.reuse_instances = reuse;
        self
    }

    /// Keeps `metadata.managed_fields` in the objects that the plugin reads, and so in the host's cache.
    /// Default: false.
    pub fn managed_fields(mut self, keep: bool) -> Self {
        self.managed_fields = keep;
        self
    }

    /// The memory that one call needs, in bytes. Default: 64 MiB.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.limits.memory = Some(bytes.to_string());
        self
    }

    /// The size that [`state`](crate::state) may reach, in bytes. Default: 16 MiB.
    pub fn state_limit(mut self, bytes: u64) -> Self {
        self.limits.state = Some(bytes.to_string());
        self
    }

    /// The processor time that one call needs. Default: 10 s.
    pub fn cpu_time_limit(mut self, time: Duration) -> Self {
        self.limits.cpu_time = Some(Span(time));
        self
    }

    /// The wall time that one call needs. Default: 120 s.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.limits.timeout = Some(Span(time));
        self
    }

    fn watches(&self) -> impl Iterator<Item = &Watch<'a>> {
        self.controllers.iter().flat_map(Controller::all_watches)
    }

    pub(crate) fn reconcile(&self, name: &str, key: &Key) -> Result<Action> {
        let controller = self.controllers.iter().find(|controller| controller.name == name);
        (controller.with_context(|| format!("the manifest has no controller {name:?}"))?.reconcile)(key)
    }

    pub(crate) fn route(&self, name: &str, event: WatchEvent<Vec<u8>>) -> Result<Vec<Key>> {
        let router = self.watches().find_map(|watch| watch.router(name));
        router.with_context(|| format!("the manifest has no router {name:?}"))?(event)
    }

    pub(crate) fn admit(&self, name: &str, request: &[u8]) -> Result<Vec<u8>> {
        let Some(webhook) = self.webhooks.iter().find(|webhook| webhook.name() == name) else {
            bail!("the manifest has no webhook {name:?}")
        };
        webhook.admit(request)
    }

    pub(crate) fn convert(&self, objects: &[Vec<u8>], api_version: &str) -> Result<Vec<Vec<u8>>> {
        for conversion in &self.conversions {
            if let Some(converted) = conversion.convert(objects, api_version)? {
                return Ok(converted);
            }
        }
        bail!("the manifest has no conversion of this kind")
    }

    pub(crate) fn start(&self) -> Result<()> {
        self.start.as_ref().map_or(Ok(()), |start| start())
    }

    pub(crate) fn to_json(&self) -> Result<Vec<u8>> {
        if let Some(idle) = self.controllers.iter().find(|controller| !controller.gets_keys()) {
            bail!("the controller `{}` would get no keys; give it a primary, or a watch with a mapping", idle.name);
        }
        let rules = rule::merge(self.watches().map(Watch::rule).chain(self.rules.iter().cloned()));
        let mut clusters = Vec::new();
        for cluster in rules.iter().filter_map(|rule| rule.cluster.as_deref()) {
            if !clusters.contains(&cluster) {
                clusters.push(cluster);
            }
        }
        let (mut webhooks, mut conversions) = (Vec::new(), Vec::new());
        for webhook in &self.webhooks {
            webhooks.push(webhook.declaration());
        }
        for conversion in &self.conversions {
            conversions.push(conversion.declaration()?);
        }
        Ok(serde_json::to_vec(&Document {
            manifest_version: 1,
            controllers: &self.controllers,
            webhooks,
            conversions,
            rules: &rules,
            finalizers: &self.finalizers,
            capabilities: Capabilities { clusters, others: &self.capabilities },
            limits: &self.limits,
            metrics: &self.metrics,
            start: self.start.is_some(),
            reuse_instances: self.reuse_instances,
            managed_fields: self.managed_fields,
        })?)
    }
}

/// What `describe` returns.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    manifest_version: u32,
    controllers: &'a [Controller<'a>],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    webhooks: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conversions: Vec<Value>,
    rules: &'a [Rule],
    finalizers: &'a [Finalizer],
    capabilities: Capabilities<'a>,
    limits: &'a Limits,
    metrics: &'a [MetricDeclaration],
    start: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    reuse_instances: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    managed_fields: bool,
}

#[derive(Serialize)]
struct Capabilities<'a> {
    clusters: Vec<&'a str>,
    #[serde(flatten)]
    others: &'a Map<String, Value>,
}

#[derive(Serialize)]
struct Finalizer {
    name: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_time: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Span>,
}

/// A length of time, written as the host reads one.
pub(crate) struct Span(pub Duration);

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}ms", self.0.as_millis()))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};

    use super::*;
    use crate::Object;

    fn deployments(name: &str, action: Action) -> Controller<'static> {
        Controller::new(name, Watch::of::<Deployment>(), move |_| Ok(action))
    }

    fn document(manifest: Manifest) -> Value {
        serde_json::from_slice(&manifest.to_json().unwrap()).unwrap()
    }

    #[test]
    fn a_watch_brings_its_rights_and_its_cluster() {
        let remote = Watch::kind(Kind::new("example.com/v1", "Thing")).cluster("edge").namespace("a");
        let manifest = Manifest::new().controller(deployments("a", Action::Done).watch(remote));
        let document = document(manifest.rule(Rule::of::<Deployment>([Verb::Patch, Verb::Get])));
        let rules = json!([
            {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get", "list", "watch", "patch"]},
            {"cluster": "edge", "namespace": "a", "apiGroups": ["example.com"], "kinds": ["Thing"],
             "verbs": ["get", "list", "watch"]},
        ]);
        assert_eq!(document["rules"], rules);
        assert_eq!(document["capabilities"], json!({"clusters": ["edge"]}));
    }

    #[test]
    fn start_is_asked_for_only_with_a_handler() {
        assert_eq!(document(Manifest::new())["start"], false);
        assert_eq!(document(Manifest::new().on_start(|| Ok(())))["start"], true);
    }

    #[test]
    fn a_plugin_without_webhooks_has_none_of_their_keys() {
        let document = document(Manifest::new());
        assert_eq!((document.get("webhooks"), document.get("conversions")), (None, None));
    }

    #[test]
    fn any_key_and_managed_fields_are_named_only_if_used() {
        let plain = document(Manifest::new().controller(deployments("a", Action::Done)));
        assert_eq!((plain.get("managedFields"), plain["controllers"][0].get("anyKey")), (None, None));

        let controller = Controller::without_primary("a", |_| Ok(Action::Done)).watch(Watch::of::<Pod>().map_to_self());
        let document = document(Manifest::new().controller(controller).managed_fields(true));
        let controller = &document["controllers"][0];
        assert_eq!((controller.get("primary"), &controller["anyKey"]), (None, &json!(true)));
        assert_eq!((&document["managedFields"], &document["rules"][0]["resources"]), (&json!(true), &json!(["pods"])));
    }

    #[test]
    fn a_controller_that_nothing_wakes_is_refused() {
        let controller = Controller::without_primary("a", |_| Ok(Action::Done)).watch(Watch::of::<Pod>());
        let error = Manifest::new().controller(controller).to_json().unwrap_err();
        assert!(error.to_string().contains("`a` would get no keys"), "{error}");
    }

    #[test]
    fn calls_find_their_handler_by_name() {
        let pods = Watch::of::<Pod>().route("pods", |event: WatchEvent<Pod>| Ok(vec![event.object().key()]));
        let manifest = Manifest::new()
            .controller(deployments("a", Action::Done))
            .controller(deployments("b", Action::Requeue).watch(pods));
        let key = Key::namespaced("n", "p");
        assert_eq!(manifest.reconcile("b", &key).unwrap(), Action::Requeue);
        assert_eq!(manifest.reconcile("c", &key).unwrap_err().to_string(), "the manifest has no controller \"c\"");
        let pod = br#"{"metadata": {"namespace": "n", "name": "p"}}"#.to_vec();
        assert_eq!(manifest.route("pods", WatchEvent::Deleted(pod)).unwrap(), [key]);
    }
}
