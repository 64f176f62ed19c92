//! What a copy holds, and how it is told from every other object.

use std::collections::BTreeMap;

use kubegraft_sdk::prelude::*;

use crate::{config::Config, pattern};

/// The label of every copy. Its source has the same name, in this namespace.
pub const SOURCE_NAMESPACE: &str = "replicator.kubegraft.io/source-namespace";
/// The copy's own key. An object that someone made from a copy has the label, but not its own key here.
const PLACED_AT: &str = "replicator.kubegraft.io/placed-at";

/// The fields of a Secret or a ConfigMap.
const CONTENT: [&str; 4] = ["type", "data", "binaryData", "immutable"];
/// No config copies these. The last is a record of the source, with its data.
const PRIVATE_KEYS: [&str; 2] = ["replicator.kubegraft.io/*", "kubectl.kubernetes.io/last-applied-configuration"];
/// Secrets that Kubernetes or Helm would act on, or delete, in another namespace.
const BOUND_TYPES: [&str; 3] =
    ["kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token", "helm.sh/release.v1"];

/// The key of the object's source, if it is a copy that this plugin made.
pub fn source_of(object: &impl Object) -> Option<Key> {
    let namespace = object.label(SOURCE_NAMESPACE).filter(|namespace| !namespace.is_empty())?;
    (object.annotation(PLACED_AT)? == object.key().to_string()).then(|| Key::namespaced(namespace, object.name()))
}

/// Why an object cannot be a source, if it cannot.
pub fn objection_to(source: &DynamicObject) -> Option<String> {
    if let Some(original) = source_of(source) {
        return Some(format!("this is a copy, and is not copied on; annotate {original} instead"));
    }
    let type_ = source.fields.get("type")?.as_str().filter(|type_| BOUND_TYPES.contains(type_))?;
    Some(format!("a Secret of the type {type_} belongs to its namespace, and is not copied"))
}

pub fn new(source: &DynamicObject, namespace: &str, config: &Config) -> DynamicObject {
    let key = Key::namespaced(namespace, source.name());
    let mut copy = DynamicObject::new(&source.kind(), &key);
    copy.set_label(SOURCE_NAMESPACE, source.namespace().unwrap_or_default());
    copy.set_annotation(PLACED_AT, key.to_string());
    refresh(&mut copy, source, config);
    copy
}

/// Gives a copy its source's content. Labels and annotations that the config does not name stay.
pub fn refresh(copy: &mut DynamicObject, source: &DynamicObject, config: &Config) {
    for field in CONTENT {
        match source.fields.get(field) {
            Some(value) => copy.fields.insert(field.into(), value.clone()),
            None => copy.fields.remove(field),
        };
    }
    mirror(&mut copy.metadata.labels, &source.metadata.labels, &config.copy_labels);
    mirror(&mut copy.metadata.annotations, &source.metadata.annotations, &config.copy_annotations);
}

/// Whether the API server would refuse to [`refresh`] the copy, which must then be made anew.
pub fn is_frozen_apart(copy: &DynamicObject, source: &DynamicObject) -> bool {
    let differs = |field: &str| copy.fields.get(field) != source.fields.get(field);
    let is_immutable = copy.fields.get("immutable").is_some_and(|flag| flag == true);
    differs("type") || (is_immutable && CONTENT.into_iter().any(differs))
}

type Entries = Option<BTreeMap<String, String>>;

fn mirror(to: &mut Entries, from: &Entries, patterns: &[String]) {
    let is_copied = |key: &str| pattern::any_matches(patterns, key) && !pattern::any_matches(&PRIVATE_KEYS, key);
    let to = to.get_or_insert_default();
    to.retain(|key, _| !is_copied(key));
    to.extend(from.iter().flatten().filter(|(key, _)| is_copied(key)).map(|(key, value)| (key.clone(), value.clone())));
}
