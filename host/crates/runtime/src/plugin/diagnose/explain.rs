//! Says what each plugin has done about one object, or why it has done nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use kubegraft_api::{
    interface::{self, GoDuration, Mapping},
    model::{Key, Kind, Object},
};
use kubegraft_informer::{cache::SyncState, queue::KeyStatus, route::Route};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::plugin::{Host, PluginState, history::Entry, revision::ActiveRevision};

const MAX_KEYS_NAMED: usize = 10;

/// An Inquiry's `spec`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Question {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    /// The object's, if whoever asks could read it. A watch's selector may hide it from the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<String>,
    pub with_trace: bool,
}

/// What one controller has to do with the object. For a webhook, the `reconciles` are its calls.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Explanation {
    pub controller: String,
    /// What keeps the object out, and whatever else bears on it.
    pub notes: Vec<String>,
    pub reconciles: Vec<Entry>,
    /// None if the object is not one of the controller's own.
    pub next: Option<String>,
    /// The latest of a failure, or else the latest. Gzipped, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
}

impl Host {
    /// By plugin, for all that were asked about.
    #[doc(hidden)]
    pub fn explain(&self, question: &Question) -> BTreeMap<String, Vec<Explanation>> {
        self.ask(question, |state| Some(state.explain(question)))
    }

    /// The same for the webhooks, of which each replica knows only its own calls.
    #[doc(hidden)]
    pub fn explain_webhooks(&self, question: &Question) -> BTreeMap<String, Vec<Explanation>> {
        let kind = Kind::new(&question.api_version, &question.kind);
        let key = Key::new(question.namespace.as_deref(), &question.name);
        self.ask(question, |state| Some(state.webhooks.lock().upgrade()?.explain(&kind, &key, question.with_trace)))
    }
}

impl PluginState {
    fn explain(&self, question: &Question) -> Vec<Explanation> {
        let kind = Kind::new(&question.api_version, &question.kind);
        let key = Key::new(question.namespace.as_deref(), &question.name);
        let Some(revision) = self.revision_for(&kind, &key) else { return Vec::new() };
        let mut explanations = Vec::new();
        for (routes, declared) in revision.routes.iter().zip(&revision.context.manifest.controllers) {
            let mut explanation = Explanation { controller: declared.name.clone(), ..Explanation::default() };
            let history = || self.records.history.of(&self.plugin, &(declared.name.as_str().into(), key.clone()));
            let is_primary = declared.primary.kind().is(&kind);
            // With no primary, a key is taken to be that of a watched object with the same name.
            let is_watched = declared.primary.is_none() && declared.watches.iter().any(|watch| watch.kind().is(&kind));
            if is_primary || (is_watched && !history().is_empty()) {
                if is_primary {
                    explanation.notes = reasons_against(&revision, &declared.primary, routes, &key, question);
                }
                explanation.notes.extend(self.rollout_notes(routes[0].primary.kind(), &key));
                explanation.reconciles = history();
                let traced = explanation.reconciles.iter().filter(|entry| question.with_trace && entry.trace.is_some());
                let traced = traced.max_by_key(|entry| entry.result.gravity());
                explanation.trace = traced.and_then(|entry| entry.trace.as_ref()).map(|it| BASE64_STANDARD.encode(it));
                explanation.next = Some(next(routes[0].queue.workqueue.status(&key)));
            }
            let others = routes.iter().filter(|route| !route.is_primary && route.watch.scope().kind.is(&kind));
            explanation.notes.extend(others.filter_map(|route| Some(wakes(route, &route.watch.peek(&key)?))));
            if explanation.next.is_some() || !explanation.notes.is_empty() {
                explanations.push(explanation);
            }
        }
        explanations
    }

    fn rollout_notes(&self, kind: &Kind, key: &Key) -> Vec<String> {
        let mut notes = Vec::new();
        if self.restoring.read().as_ref().is_some_and(|rollout| rollout.is_restoring(key)) {
            notes.push("it waits until what the rolled-back revision changed has been put back".to_owned());
        }
        let Some(analysis) = self.analysis.read().clone() else { return notes };
        let share = analysis.progress().share;
        match (analysis.has_key(kind, key), analysis.is_current()) {
            (true, false) if share.percent > 0 => {
                notes.push(format!("it is among the {}% that the canary reconciles", share.percent));
            }
            (true, false) => notes.push(format!("it is among {share}, which the canary reconciles")),
            (false, true) => notes.push("it waits until slow start gives it to the new revision".to_owned()),
            (true, true) | (false, false) => {}
        }
        let held = analysis.rollout.held_deletes().into_iter().filter(|delete| delete.key == key.to_string());
        notes.extend(held.map(|delete| format!("the new revision wants to delete {delete} for it, which is held")));
        notes
    }
}

/// What stands between the object and the controller whose primary watch is of its kind.
fn reasons_against(
    revision: &ActiveRevision,
    spec: &interface::Watch,
    routes: &[Arc<Route>],
    key: &Key,
    question: &Question,
) -> Vec<String> {
    let mut notes = Vec::from_iter(spec.cluster.as_ref().map(|name| format!("it watches these in the cluster {name}")));
    let namespace = key.namespace.as_deref();
    let route = &routes[0];
    if let Some(namespace) = namespace.filter(|_| !route.watch.covers_namespace(namespace)) {
        let confinement = &revision.context.grants.confinement;
        let refusal = revision.context.tenants.as_ref().and_then(|tenants| tenants.refusal_in(namespace));
        notes.push(match (spec.namespace.as_ref().filter(|own| *own != namespace), refusal, &confinement.names) {
            (Some(own), ..) => format!("its manifest watches only the namespace {own}"),
            (_, Some(refusal), _) => refusal,
            (.., Some(names)) if !names.contains(namespace) => {
                format!("spec.namespaces confines it to {}", Vec::from_iter(names.iter().cloned()).join(", "))
            }
            _ => format!("the namespace {namespace} does not match spec.namespaceSelector"),
        });
        return notes;
    }
    if let SyncState::Failing(error) = &*route.watch.sync_state().borrow() {
        notes.push(format!("its watch is failing: {error}"));
    }
    let labels = &spec.label_selector;
    let fields = &spec.field_selector;
    let with_labels = question.labels.as_ref().and_then(|labels| {
        Object::parse(&spec.kind(), json!({"metadata": {"labels": labels}}).to_string().as_bytes()).ok()
    });
    notes.extend(match route.watch.peek(key) {
        Some(object) => route.rejecting_filter(&object).map(|it| format!("the filter {} keeps it out", json!(it))),
        None if !labels.is_empty() && with_labels.as_ref().is_some_and(|object| !labels.matches(object)) => {
            Some(format!("its labels do not match the watch's selector {labels}"))
        }
        None if !labels.is_empty() && with_labels.is_none() => {
            Some(format!("it does not exist, or its labels do not match the watch's selector {labels}"))
        }
        None if !fields.is_empty() => Some(format!("it is not among the objects with the fields {fields}")),
        None => Some("the watch shows no such object".to_owned()),
    });
    let mut terminating = revision.terminating.iter().filter(|it| Arc::ptr_eq(&it.primary, route));
    if let Some(object) = terminating.find_map(|it| it.watch.peek(key)).filter(|_| route.watch.peek(key).is_none()) {
        notes.extend(route.primary.finalizers_on(&object).iter().map(|name| {
            format!("it is being deleted, and is reconciled if this plugin gave it the finalizer {name} and no other selects it")
        }));
    }
    let update_filters = route.filters.iter().filter(|it| it.drops_updates());
    notes.extend(update_filters.map(|it| format!("only updates that pass {} wake it", json!(it))));
    notes
}

/// For an object that a controller watches beside its own.
fn wakes(route: &Route, object: &Arc<Object>) -> String {
    if let Some(filter) = route.rejecting_filter(object) {
        return format!("it watches this object, but the filter {} keeps it from waking anything", json!(filter));
    }
    let keys: Vec<_> = route.keys_of(object).iter().take(MAX_KEYS_NAMED).map(Key::to_string).collect();
    match &route.mapping {
        Mapping::Router { .. } if keys.is_empty() => "a change to this object goes to the plugin's `route`".to_owned(),
        _ if keys.is_empty() => "it watches this object, and a change to it wakes nothing".to_owned(),
        _ => format!("a change to this object wakes {} {}", route.primary.kind().kind, keys.join(", ")),
    }
}

fn next((status, failures): (KeyStatus, u32)) -> String {
    match status {
        KeyStatus::Nothing => "nothing, until something changes".to_owned(),
        KeyStatus::FailedTerminally => "no retry, until something changes".to_owned(),
        KeyStatus::In(delay) => {
            let delay = GoDuration(Duration::from_secs(delay.as_secs() + 1));
            let what = if failures == 0 { "a reconcile".to_owned() } else { format!("retry {failures}") };
            format!("{what} within {delay}")
        }
        KeyStatus::Queued => "it waits for a worker".to_owned(),
        KeyStatus::Running => "it is being reconciled now".to_owned(),
    }
}
