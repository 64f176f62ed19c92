//! What a manifest must satisfy beyond its shape.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    ByteSize, Controller, GoDuration, Info, Limits, Manifest, Mapping, Metric, MetricKind, Read, Rule, Watch, Webhook,
    document,
};
use crate::model::{Kind, check_segment};

const VERSION: u32 = 1;
const MAX_CONTROLLERS: usize = 64;
const MAX_WEBHOOKS: usize = 64;
const MAX_WATCHES: usize = 512;
const MAX_DISCOVERY: usize = 1024;
const MAX_NOTES: usize = 256;
const MAX_WORKERS: usize = 64;
const MAX_RULES: usize = 1024;
const MAX_ADDRESSES: usize = 64;
const MAX_METRICS: usize = 64;
const MAX_LABELS: usize = 16;
const MAX_BUCKETS: usize = 64;
const SHORTEST_RESYNC: Duration = Duration::from_secs(1);
const LONGEST_DURATION: GoDuration = GoDuration(Duration::from_secs(365 * 24 * 3600));
/// This is all that a 32-bit guest can address.
const LARGEST_SIZE: ByteSize = ByteSize(4 << 30);

#[doc(hidden)]
impl Manifest {
    /// Parses and checks what `describe` returned.
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Versioned {
            manifest_version: u32,
        }

        // The version is read first, so that a newer manifest is not blamed for its newer keys.
        let version = document::from_json::<Versioned>(json)?.manifest_version;
        ensure!(version == VERSION, "manifestVersion is {version} and this host reads {VERSION}; upgrade kubegraft");
        let manifest: Self = document::from_json(json)?;
        manifest.check()?;
        Ok(manifest)
    }

    /// Checks the webhooks against the plugin's CRDs, and gives their rules plurals in place of kinds.
    pub fn resolve_webhooks(&mut self, info: &Info) -> Result<()> {
        self.webhooks.iter_mut().flat_map(|webhook| &mut webhook.rules).for_each(|rule| rule.resolve_kinds(info));
        each("conversions", &self.conversions, |conversion| conversion.check(info))
    }

    /// Every watch of every controller.
    pub fn watches(&self) -> impl Iterator<Item = &Watch> {
        self.controllers.iter().flat_map(Controller::all_watches).filter(|watch| !watch.is_none())
    }

    /// The names of the watches that the `route` export maps.
    pub fn routed_watches(&self) -> impl Iterator<Item = &str> {
        self.watches().filter_map(|watch| match &watch.map {
            Some(Mapping::Router { name }) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.controllers.is_empty() || self.has_webhooks(),
            "controllers is empty; declare at least one, or a webhook"
        );
        at_most("webhooks", self.webhooks.len() + self.conversions.len(), MAX_WEBHOOKS)?;
        at_most("controllers", self.controllers.len(), MAX_CONTROLLERS)?;
        at_most("watches", self.watches().count(), MAX_WATCHES)?;
        at_most("discovery documents and reads", self.discovery.len() + self.reads.len(), MAX_DISCOVERY)?;
        self.reads.values().try_for_each(Read::check).context("reads")?;
        let check_lease = |name: &String| check_segment("name of a Lease", name).map_err(|problem| anyhow!(problem));
        self.waits_for_lease.iter().try_for_each(check_lease)?;
        at_most("notes", self.notes.len(), MAX_NOTES)?;
        at_most("rules", self.rules.len(), MAX_RULES)?;
        at_most("origins", self.capabilities.network.len(), MAX_ADDRESSES)?;
        at_most("chart repositories", self.capabilities.charts.len(), MAX_ADDRESSES)?;
        at_most("metrics", self.metrics.len(), MAX_METRICS)?;
        distinct_names("controller", self.controllers.iter().map(|controller| controller.name.as_str()))?;
        distinct_names("cluster", self.capabilities.clusters.iter().map(String::as_str))?;
        distinct_names("webhook", self.webhooks.iter().map(|webhook| webhook.name.as_str()))?;
        distinct_names("router", self.routed_watches())?;
        distinct_names("metric", self.metrics.iter().map(|metric| metric.name.as_str()))?;

        each("controllers", &self.controllers, |controller| self.check_controller(controller))?;
        each("webhooks", &self.webhooks, Webhook::check)?;
        each("rules", &self.rules, |rule| self.check_rule(rule))?;
        each("finalizers", &self.finalizers, |finalizer| {
            self.check_cluster(finalizer.cluster.as_deref())?;
            Kind::new(&finalizer.api_version, &finalizer.kind).check().map_err(|problem| anyhow!(problem))
        })?;
        each("metrics", &self.metrics, check_metric)?;
        if let Some(listen) = &self.capabilities.listen {
            listen.ports.check().map_err(|problem| anyhow!("capabilities.listen: {problem}"))?;
        }
        self.limits.check().context("limits")
    }

    fn check_controller(&self, controller: &Controller) -> Result<()> {
        ensure!((1..=MAX_WORKERS).contains(&controller.workers), "workers must be from 1 to {MAX_WORKERS}");
        ensure!(
            controller.resync.is_none_or(|period| period.0 >= SHORTEST_RESYNC && period <= LONGEST_DURATION),
            "resync must be from {} to {LONGEST_DURATION}",
            GoDuration(SHORTEST_RESYNC)
        );
        match controller.primary.is_none() {
            true => ensure!(controller.any_key, "it has no `primary`; give it one, or set `anyKey`"),
            false => self.check_watch(controller, &controller.primary).context("primary")?,
        }
        each("watches", &controller.watches, |watch| self.check_watch(controller, watch))
    }

    pub fn check_watch(&self, controller: &Controller, watch: &Watch) -> Result<()> {
        self.check_cluster(watch.cluster.as_deref())?;
        watch.kind().check().map_err(|problem| anyhow!(problem))?;
        check_namespace(watch.namespace.as_deref())?;
        if matches!(watch.map, Some(Mapping::Owner { .. })) {
            ensure!(!controller.primary.is_none(), "with no `primary` there is no kind of owner; map with a router");
            ensure!(
                watch.cluster == controller.primary.cluster,
                "an owner reference cannot point into another cluster; map by label instead"
            );
        }
        Ok(())
    }

    fn check_rule(&self, rule: &Rule) -> Result<()> {
        self.check_cluster(rule.cluster.as_deref())?;
        check_namespace(rule.namespace.as_deref())?;
        ensure!(!rule.api_groups.is_empty(), "apiGroups is empty; the core group is \"\"");
        ensure!(!rule.resources.is_empty() || !rule.kinds.is_empty(), "give `resources` or `kinds`");
        ensure!(!rule.verbs.is_empty(), "verbs is empty");
        groups_and_resources(&rule.api_groups, &rule.resources)
    }

    fn check_cluster(&self, cluster: Option<&str>) -> Result<()> {
        let requested: Vec<&str> = self.capabilities.clusters.iter().map(String::as_str).collect();
        match cluster.filter(|name| !requested.contains(name)) {
            None => Ok(()),
            Some(name) if requested.is_empty() => {
                bail!("cluster {name:?} is not requested; add it to capabilities.clusters")
            }
            Some(name) => {
                bail!("cluster {name:?} is not in capabilities.clusters{}", document::suggest(name, &requested))
            }
        }
    }
}

/// Refuses a name that would match nothing, and show only at run time.
pub(super) fn groups_and_resources(groups: &[String], resources: &[String]) -> Result<()> {
    for group in groups {
        let meant = group.split('/').next().filter(|name| !["core", "v1"].contains(name)).unwrap_or("");
        ensure!(meant == group, "apiGroups: {group:?} is no group: did you mean {meant:?}?");
    }
    if let Some(kind) = resources.iter().find(|name| name.starts_with(|c: char| c.is_ascii_uppercase())) {
        bail!("resources: {kind:?} is a kind; give its lower-case plural, or move it to `kinds`");
    }
    Ok(())
}

fn check_namespace(namespace: Option<&str>) -> Result<()> {
    namespace.map_or(Ok(()), |namespace| check_segment("namespace", namespace).map_err(|problem| anyhow!(problem)))
}

fn check_metric(metric: &Metric) -> Result<()> {
    for name in metric.labels.iter().chain([&metric.name]) {
        ensure!(
            name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.contains(['-', '.']),
            "{name:?} is no name for Prometheus; start with a letter, and use `_` between words"
        );
    }
    for suffix in ["_total", "_sum", "_count", "_bucket"] {
        ensure!(
            !metric.name.ends_with(suffix),
            "Prometheus adds `{suffix}` where it belongs; leave it out of the name"
        );
    }
    distinct_names("label", metric.labels.iter().map(String::as_str))?;
    ensure!(
        !metric.labels.iter().any(|label| label == "plugin" || label == "le"),
        "the host sets the labels `plugin` and `le`"
    );
    at_most("labels", metric.labels.len(), MAX_LABELS)?;
    at_most("buckets", metric.buckets.len(), MAX_BUCKETS)?;
    ensure!(metric.kind == MetricKind::Histogram || metric.buckets.is_empty(), "only a histogram has buckets");
    ensure!(metric.buckets.is_sorted_by(|a, b| a < b), "buckets must ascend");
    Ok(())
}

impl Limits {
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        for (name, size) in [("memory", self.memory), ("state", self.state)] {
            ensure!(size <= LARGEST_SIZE, "{name} must be at most {LARGEST_SIZE}");
        }
        for (name, duration) in [("cpuTime", self.cpu_time), ("timeout", self.timeout)] {
            ensure!(
                !duration.0.is_zero() && duration <= LONGEST_DURATION,
                "{name} must be above zero and at most {LONGEST_DURATION}"
            );
        }
        Ok(())
    }
}

fn each<T>(field: &str, items: &[T], check: impl Fn(&T) -> Result<()>) -> Result<()> {
    items.iter().enumerate().try_for_each(|(index, item)| check(item).with_context(|| format!("{field}[{index}]")))
}

fn at_most(what: &str, count: usize, limit: usize) -> Result<()> {
    ensure!(count <= limit, "there are {count} {what}, and the limit is {limit}");
    Ok(())
}

fn distinct_names<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        ensure!(
            (1..=63).contains(&name.len())
                && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_' | '.')),
            "{name:?} is not a valid {what} name; use up to 63 lower-case letters, digits, `-`, `_` and `.`"
        );
        ensure!(seen.insert(name), "the {what} name {name:?} is used twice; rename one");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The error for a valid manifest in which `pointer`'s last member is set to `value`.
    fn problem(pointer: &str, value: Value) -> String {
        let primary = json!({"apiVersion": "v1", "kind": "ConfigMap"});
        let mut manifest = json!({"manifestVersion": 1, "controllers": [{"name": "a", "primary": primary}]});
        Manifest::parse(manifest.to_string().as_bytes()).unwrap();
        let (parent, member) = pointer.rsplit_once('/').unwrap();
        manifest.pointer_mut(parent).unwrap()[member] = value;
        format!("{:#}", Manifest::parse(manifest.to_string().as_bytes()).unwrap_err())
    }

    #[test]
    fn a_wrong_manifest_names_the_field_and_the_fix() {
        assert_eq!(
            problem("/controllers/0/primary/lableSelector", json!("a")),
            "controllers[0].primary.lableSelector: unknown field `lableSelector`: did you mean `labelSelector`?"
        );
        assert_eq!(
            problem("/controllers/0/primary/cluster", json!("edge")),
            "controllers[0]: primary: cluster \"edge\" is not requested; add it to capabilities.clusters"
        );
        assert_eq!(
            problem("/manifestVersion", json!(2)),
            "manifestVersion is 2 and this host reads 1; upgrade kubegraft"
        );
        assert_eq!(problem("/controllers/0/workers", json!(0)), "controllers[0]: workers must be from 1 to 64");
        assert_eq!(
            problem("/capabilities", json!({"listen": {"ports": {"min": 2, "max": 1}}})),
            "capabilities.listen: the ports 2-1 are backwards; put the lower first"
        );
        assert_eq!(problem("/limits", json!({"memory": "5Gi"})), "limits: memory must be at most 4Gi");
        assert_eq!(
            problem("/metrics", json!([{"name": "a", "type": "gauge", "help": "", "labels": ["plugin"]}])),
            "metrics[0]: the host sets the labels `plugin` and `le`"
        );
    }

    #[test]
    fn a_wrong_name_or_value_gets_the_nearest_valid_one() {
        let rules = |group, resource, verb| json!([{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]);
        let map = "/controllers/0/primary/map";
        let filters = "/controllers/0/primary/filters";
        for (pointer, value, place, meant) in [
            ("/rules", rules("", "pods", "craete"), "rules[0].verbs[0]: unknown value `craete`", "`create`"),
            ("/rules", rules("", "pods", "GET"), "rules[0].verbs[0]: unknown value `GET`", "`get`"),
            ("/rules", rules("apps/v1", "deployments", "get"), "rules[0]: apiGroups: \"apps/v1\"", "\"apps\""),
            ("/rules", rules("core", "pods", "get"), "rules[0]: apiGroups: \"core\"", "\"\""),
            ("/controllers/0/resyncPeriod", json!("1m"), "controllers[0].resyncPeriod: unknown field", "`resync`"),
            ("/controllers/0/primary/labels", json!("a"), "controllers[0].primary.labels: unknown", "`labelSelector`"),
            ("/limits", json!({"cpu_time": "1s"}), "limits.cpu_time: unknown field", "`cpuTime`"),
            (map, json!({"type": "owners"}), "controllers[0].primary.map.type: unknown value", "`owner`"),
            (map, json!({"type": "router", "nmae": "a"}), "controllers[0].primary.map: unknown field `nmae`", "`name`"),
            (
                filters,
                json!([{"type": "generation"}]),
                "controllers[0].primary.filters[0].type:",
                "`generationChanged`",
            ),
            ("/metrics", json!([{"name": "a", "type": "guage", "help": ""}]), "metrics[0].type:", "`gauge`"),
        ] {
            let problem = problem(pointer, value);
            assert!(problem.starts_with(place) && problem.ends_with(&format!("did you mean {meant}?")), "{problem}");
        }
        assert!(problem("/rules", rules("", "pods", "everything")).contains("use one of `get`, `list`, "));
        assert!(problem("/rules", rules("", "Pod", "get")).starts_with("rules[0]: resources: \"Pod\" is a kind;"));
    }

    #[test]
    fn a_misspelt_cluster_gets_the_requested_one() {
        let primary = json!({"apiVersion": "v1", "kind": "Pod", "cluster": "egde"});
        let controllers = json!([{"name": "a", "primary": primary}]);
        let manifest =
            json!({"manifestVersion": 1, "controllers": controllers, "capabilities": {"clusters": ["edge"]}});
        let problem = format!("{:#}", Manifest::parse(manifest.to_string().as_bytes()).unwrap_err());
        assert!(problem.ends_with("is not in capabilities.clusters: did you mean `edge`?"), "{problem}");
    }

    #[test]
    fn a_wrong_type_is_explained_in_the_terms_of_json() {
        for (pointer, value, expected) in [
            ("/rules", json!(null), "a list"),
            ("/controllers/0/primary", json!("Pod"), "an object"),
            ("/controllers/0/primary/map", json!("owner"), "an object"),
            ("/controllers/0/workers", json!(-1), "a whole number that is not negative"),
        ] {
            let problem = problem(pointer, value);
            assert!(problem.ends_with(&format!(", expected {expected}")), "{problem}");
        }
    }

    #[test]
    fn an_unknown_key_is_an_error_even_in_a_variant_that_has_none() {
        let problem = problem("/controllers/0/primary/filters", json!([{"type": "generationChanged", "key": "a"}]));
        assert!(problem.contains("unknown field `key`"), "{problem}");
    }
}
