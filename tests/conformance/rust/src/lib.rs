//! The guest that `../README.md` describes.

mod actions;
mod queries;
mod store;

use std::time::Duration;

use kubegraft_sdk::{
    Metric,
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
    serde_json::Value,
    state,
};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, schemars::JsonSchema)]
struct Config {
    namespace: String,
    greeting: String,
    #[serde(default)]
    reuse: bool,
    #[serde(default, rename = "managedFields")]
    managed_fields: bool,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Trial {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

custom_resource!(Trial, group = "conformance.kubegraft.io", version = "v1", plural = "trials", scope = Namespaced);

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Spec {
    action: String,
    text: String,
    number: i64,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Status {
    phase: Option<String>,
    result: Value,
}

const REPORTS: Metric<1> = Metric::counter("reports", "Reports made.", ["trial"]);

plugin!(describe);

fn describe(config: &Config) -> Result<Manifest<'_>> {
    ensure!(!config.greeting.is_empty(), "greeting is empty");
    let namespace = config.namespace.as_str();
    let trials = Watch::of::<Trial>().namespace(namespace).filter(Filter::GenerationChanged);
    let controller = Controller::new("trial", trials, |key| actions::reconcile(key, config))
        .watch(Watch::of::<ConfigMap>().namespace(namespace).untracked())
        .watch(Watch::of::<Secret>().namespace(namespace).route("secrets", route));
    let loose = Controller::without_primary("loose", log_key)
        .watch(Watch::of::<Secret>().namespace(namespace).route("loose", route_loosely));
    let rules = [
        Rule::of::<Trial>([Verb::Update, Verb::Patch]).subresource("status"),
        Rule::of::<ConfigMap>([Verb::Create, Verb::Update, Verb::Patch, Verb::Delete]),
        Rule::of::<store::Sample>([Verb::Get, Verb::Create, Verb::Update, Verb::Patch]),
        Rule::of::<store::Sample>([Verb::Update, Verb::Patch]).subresource("status"),
        Rule::events(),
    ];
    Ok(Manifest::new()
        .controller(controller)
        .controller(loose)
        .rules(rules.map(|rule| rule.namespace(namespace)))
        .metric(REPORTS)
        .cpu_time_limit(Duration::from_secs(100))
        .reuse_instances(config.reuse)
        .managed_fields(config.managed_fields)
        .on_start(|| state::set("started", &config.greeting)))
}

fn route(event: WatchEvent<Secret>) -> Result<Vec<Key>> {
    let cause = match event {
        WatchEvent::Listed(_) => "listed",
        WatchEvent::Added(_) => "added",
        WatchEvent::Changed { .. } => "changed",
        WatchEvent::Deleted(_) => "deleted",
    };
    let key = |secret: &Secret| Some(secret.key().sibling(format!("{}-{cause}", secret.label("trial")?)));
    Ok(event.objects().filter_map(key).collect())
}

fn route_loosely(event: WatchEvent<Secret>) -> Result<Vec<Key>> {
    Ok(event.objects().filter_map(|secret| secret.annotation("loose")).map(Key::cluster_scoped).collect())
}

fn log_key(key: &Key) -> Result<Action> {
    log::info("keyed", &[("name", &key.name)]);
    Ok(Action::Done)
}
