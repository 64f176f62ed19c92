//! An object as the host holds it: JSON bytes, and the few facts that it routes by.

use std::{collections::BTreeMap, fmt, ops::Range};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Key, Kind, fingerprint,
    outline::{Malformed, Members, Outline, Text},
};

/// Annotations that are longer than this in all are dropped with the body, as `kubectl apply` keeps a copy of it there.
const MAX_KEPT_ANNOTATIONS: usize = 1024;

/// One version of one object.
#[derive(Clone)]
pub struct Object {
    pub key: Key,
    pub uid: Box<str>,
    /// The resourceVersion. Kubernetes orders them as integers within a resource; an aggregated
    /// API that uses something else gets none, and is never taken to be up to date.
    pub version: Option<u64>,
    pub generation: i64,
    pub owners: Box<[Owner]>,
    /// It has a `deletionTimestamp`.
    pub is_terminating: bool,
    /// It is being deleted, and has no finalizer or grace period left.
    pub is_finalized: bool,
    labels: Box<[(Box<str>, Box<str>)]>,
    /// `apiVersion`, `kind` and `metadata` come first, and end at `metadata_end`.
    json: Box<[u8]>,
    metadata_end: usize,
    annotations: Range<usize>,
    /// They are apart from `json`, since only a plugin that asks for them is shown them.
    managed_fields: Option<Box<RawValue>>,
    dropped: Option<Box<Dropped>>,
}

/// What is still known of the JSON of an object whose body has been dropped.
#[derive(Clone)]
struct Dropped {
    size: usize,
    fingerprint: u64,
    /// The fingerprint of the annotations, if their values have been dropped too.
    annotations: Option<u64>,
    had_managed_fields: bool,
}

/// An owner reference.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    api_version: Box<str>,
    kind: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    #[serde(default)]
    pub controller: bool,
}

impl Owner {
    /// A reference to any version of a kind refers to its objects.
    pub fn is(&self, kind: &Kind) -> bool {
        *self.kind == kind.kind && self.api_version.split_once('/').map_or("", |(group, _)| group) == kind.group()
    }
}

impl Object {
    pub fn parse(kind: &Kind, json: &[u8]) -> Result<Self, Malformed> {
        Self::parse_keeping(kind, json, false)
    }

    pub fn parse_keeping(kind: &Kind, json: &[u8], managed_fields: bool) -> Result<Self, Malformed> {
        Self::from_outline(kind, &serde_json::from_slice(json).map_err(|_| Malformed("the object"))?, managed_fields)
    }

    /// Keeps everything but `managedFields` byte for byte, so depth and number size don't matter.
    /// `apiVersion` and `kind` are set from `kind`, because list items lack them and metadata-only
    /// replies give others.
    pub(crate) fn from_outline(kind: &Kind, outline: &Outline, with_managed_fields: bool) -> Result<Self, Malformed> {
        let top = &outline.members;
        let metadata = outline.metadata()?;
        let kept_metadata = || metadata.iter().filter(|(name, _)| *name != "managedFields");
        let rest = || top.iter().filter(|(name, _)| !matches!(*name, "apiVersion" | "kind"));
        let head = [r#"{"apiVersion":""#, &kind.api_version, r#"","kind":""#, &kind.kind, r#"","metadata":{"#];

        // The size is computed first, because shrinking would leave a gap in memory beside every cached object.
        let members =
            kept_metadata().chain(rest()).map(|(name, value)| name.len() + value.get().len() + r#""":,"#.len());
        let mut out = Vec::with_capacity(head.map(str::len).into_iter().chain(members).sum::<usize>() + "}}".len());
        // A checked kind needs no escaping.
        for part in head {
            out.extend_from_slice(part.as_bytes());
        }
        let mut annotations = 0..0;
        for (name, value) in kept_metadata() {
            push_member(&mut out, name, value);
            if name == "annotations" {
                annotations = out.len() - value.get().len()..out.len();
            }
        }
        out.push(b'}');
        let metadata_end = out.len();
        for (name, value) in rest() {
            push_member(&mut out, name, value);
        }
        out.push(b'}');

        let text = |name| Ok::<_, Malformed>(metadata.get::<Text>(name)?.map(|text| text.0).unwrap_or_default());
        let is_namespace = kind.api_version == "v1" && kind.kind == "Namespace";
        let has_any_finalizer = || {
            let spec = if is_namespace { top.get::<Members>("spec")? } else { None };
            Ok::<_, Malformed>(has_finalizers(metadata)? || spec.as_ref().map_or(Ok(false), has_finalizers)?)
        };
        let is_terminating = !text("deletionTimestamp")?.is_empty();
        Ok(Self {
            key: Key::new(Some(&text("namespace")?), &text("name")?),
            uid: text("uid")?.into(),
            version: text("resourceVersion")?.parse().ok(),
            generation: metadata.get("generation")?.unwrap_or(0),
            owners: metadata.get("ownerReferences")?.unwrap_or_default(),
            is_terminating,
            is_finalized: is_terminating
                && !has_any_finalizer()?
                && metadata.get::<i64>("deletionGracePeriodSeconds")?.unwrap_or(0) == 0,
            labels: metadata.get::<BTreeMap<_, _>>("labels")?.into_iter().flatten().collect(),
            json: out.into(),
            metadata_end,
            annotations,
            managed_fields: if with_managed_fields { metadata.get("managedFields")? } else { None },
            dropped: None,
        })
    }

    /// The object's JSON, or only its `apiVersion`, `kind` and `metadata`.
    pub fn to_json(&self, metadata_only: bool) -> Vec<u8> {
        if metadata_only { [&self.json[..self.metadata_end], b"}"].concat() } else { self.json.to_vec() }
    }

    /// The same, with any `managedFields` that have been kept.
    pub fn to_plugins_json(&self, metadata_only: bool) -> Vec<u8> {
        let Some(fields) = &self.managed_fields else { return self.to_json(metadata_only) };
        let (head, rest) = self.json.split_at(self.metadata_end - "}".len());
        let name = if head.ends_with(b"{") { r#""managedFields":"# } else { r#","managedFields":"# };
        [head, name.as_bytes(), fields.get().as_bytes(), if metadata_only { b"}}" } else { rest }].concat()
    }

    /// The same object, with only its `apiVersion`, `kind` and `metadata`.
    pub fn to_metadata(&self) -> Self {
        Self { json: self.to_json(true).into(), ..self.clone() }
    }

    /// The same object with only what it is routed by, or None if that is all that it has.
    pub fn without_body(&self) -> Option<Self> {
        let has_long_annotations = self.annotations.len() > MAX_KEPT_ANNOTATIONS;
        if !self.is_whole() || (!has_long_annotations && self.json.len() == self.metadata_end + "}".len()) {
            return None;
        }
        let mut json = self.to_json(true);
        let mut annotations = self.annotations.clone();
        if has_long_annotations {
            let members = serde_json::from_slice::<Members>(self.annotations_json()).ok()?;
            let names = serde_json::to_vec(&BTreeMap::from_iter(members.iter().map(|(name, _)| (name, "")))).ok()?;
            annotations.end = annotations.start + names.len();
            json = [&json[..annotations.start], &names, &json[self.annotations.end..]].concat();
        }
        let dropped = Dropped {
            size: self.size(),
            had_managed_fields: self.managed_fields.is_some(),
            fingerprint: fingerprint(&self.json),
            annotations: has_long_annotations.then(|| fingerprint(self.annotations_json())),
        };
        Some(Self {
            key: self.key.clone(),
            uid: self.uid.clone(),
            owners: self.owners.clone(),
            labels: self.labels.clone(),
            metadata_end: json.len() - "}".len(),
            json: json.into(),
            annotations,
            managed_fields: None,
            dropped: Some(dropped.into()),
            ..*self
        })
    }

    /// It is false for the result of [`Self::without_body`].
    pub fn is_whole(&self) -> bool {
        self.dropped.is_none()
    }

    /// Whether [`Self::to_json`] returns what the API server has.
    pub fn has_json(&self, metadata_only: bool) -> bool {
        self.dropped
            .as_ref()
            .is_none_or(|dropped| metadata_only && dropped.annotations.is_none() && !dropped.had_managed_fields)
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.json.len() + self.managed_fields.as_ref().map_or(0, |fields| fields.get().len())
    }

    /// The length of its JSON before anything was dropped.
    pub fn whole_size(&self) -> usize {
        self.dropped.as_ref().map_or(self.size(), |dropped| dropped.size)
    }

    pub fn finalizers(&self) -> Vec<String> {
        let outline = serde_json::from_slice::<Outline>(&self.json).unwrap_or_default();
        outline.metadata().and_then(|metadata| metadata.get("finalizers")).ok().flatten().unwrap_or_default()
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        let outline = serde_json::from_slice::<Outline>(&self.json).ok()?;
        outline.metadata().and_then(|metadata| metadata.get::<String>("creationTimestamp")).ok()??.parse().ok()
    }

    /// Returns the labels in key order.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|(candidate, _)| *candidate == key).map(|(_, value)| value)
    }

    pub fn has_annotation(&self, key: &str) -> bool {
        serde_json::from_slice::<Members>(self.annotations_json())
            .is_ok_and(|annotations| annotations.iter().any(|(name, _)| name == key))
    }

    pub fn annotations_json(&self) -> &[u8] {
        &self.json[self.annotations.clone()]
    }

    /// The API server writes keys in order, so equal annotations are equal bytes.
    pub fn has_annotations_of(&self, other: &Self) -> bool {
        let dropped = |object: &Self| object.dropped.as_ref().and_then(|dropped| dropped.annotations);
        let summary = |object: &Self| dropped(object).unwrap_or_else(|| fingerprint(object.annotations_json()));
        match dropped(self).or(dropped(other)) {
            None => self.annotations_json() == other.annotations_json(),
            Some(_) => summary(self) == summary(other),
        }
    }

    /// Whether nothing has happened to the object between the two. Equal resourceVersions do not show
    /// that, because an etcd that was restored from a backup gives them out again.
    pub fn is_same_version(&self, other: &Self) -> bool {
        let summary =
            |object: &Self| object.dropped.as_ref().map_or_else(|| fingerprint(&object.json), |it| it.fingerprint);
        match self.is_whole() && other.is_whole() {
            true => self.json == other.json,
            false => self.version == other.version && summary(self) == summary(other),
        }
    }

    /// Identifies the write that made this version, both in its reply and in its watch event.
    pub fn write_id(&self) -> u64 {
        fingerprint((&self.uid, self.version))
    }

    /// Identifies the removal of the object with this UID.
    pub fn removal_id(uid: &str) -> u64 {
        fingerprint(uid)
    }

    /// A ConfigMap with this metadata, for the tests of this crate and of those above it.
    pub fn with_metadata(metadata: serde_json::Value) -> std::sync::Arc<Self> {
        let json = serde_json::json!({"metadata": metadata}).to_string();
        Self::parse(&Kind::new("v1", "ConfigMap"), json.as_bytes()).expect("the metadata is well-formed").into()
    }
}

/// It shows no content, because the object may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{:?}", self.key, self.version)
    }
}

fn has_finalizers(members: &Members) -> Result<bool, Malformed> {
    Ok(members.get::<Vec<serde::de::IgnoredAny>>("finalizers")?.is_some_and(|all| !all.is_empty()))
}

fn push_member(out: &mut Vec<u8>, name: &str, value: &RawValue) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    serde_json::to_writer(&mut *out, name).expect("a string serializes into memory");
    out.push(b':');
    out.extend_from_slice(value.get().as_bytes());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn parse(json: &str) -> Result<Object, Malformed> {
        Object::parse(&Kind::new("v1", "ConfigMap"), json.as_bytes())
    }

    #[test]
    fn deep_nesting_and_big_numbers_survive() {
        let spec = format!("{}9007199254740993123456789{}", "[".repeat(200), "]".repeat(200));
        let object = parse(&format!(r#"{{"spec":{spec},"metadata":{{"name":"a"}}}}"#)).unwrap();
        let expected = format!(r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"a"}},"spec":{spec}}}"#);
        assert_eq!(object.to_json(false), expected.as_bytes());
    }

    #[test]
    fn an_object_without_its_body_can_still_be_compared_and_filtered() {
        let object = |note: &str, data: &str| {
            let metadata = json!({"name": "a", "annotations": {"note": note}, "finalizers": ["f"]});
            parse(&json!({"metadata": metadata, "data": data}).to_string()).unwrap()
        };
        for (note, keeps_metadata) in [("short".to_owned(), true), ("long".repeat(1000), false)] {
            let whole = object(&note, "one");
            let rest = whole.without_body().unwrap();
            assert!(rest.size() < 200 && rest.whole_size() == whole.size() && rest.without_body().is_none());
            assert_eq!([rest.has_json(false), rest.has_json(true)], [false, keeps_metadata]);
            assert!(rest.has_annotation("note") && rest.finalizers() == ["f"]);
            assert!(rest.is_same_version(&whole) && !rest.is_same_version(&object(&note, "two")));
            assert!(rest.has_annotations_of(&object(&note, "two")));
            assert!(!rest.has_annotations_of(&object(&format!("{note}!"), "one")));
        }
        assert!(Object::with_metadata(json!({"name": "a"})).without_body().is_none());
    }

    #[test]
    fn an_error_quotes_nothing() {
        let error = parse(r#"{"metadata":{"name":"a","generation":"hunter2"}}"#).unwrap_err();
        assert_eq!(error.to_string(), "generation is malformed");
    }

    #[test]
    fn an_object_departs_once_nothing_holds_it() {
        let departs = |metadata| Object::with_metadata(metadata).is_finalized;
        assert!(departs(json!({"deletionTimestamp": "t", "deletionGracePeriodSeconds": 0})));
        assert!(!departs(json!({"deletionTimestamp": "t", "finalizers": ["a"]})));
        assert!(!departs(json!({"deletionTimestamp": "t", "deletionGracePeriodSeconds": 30})));
        assert!(!departs(json!({"deletionTimestamp": null})));
        let terminating = br#"{"metadata": {"deletionTimestamp": "t"}, "spec": {"finalizers": ["kubernetes"]}}"#;
        assert!(!Object::parse(&Kind::new("v1", "Namespace"), terminating).unwrap().is_finalized);
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(128))]

        #[test]
        fn only_managed_fields_and_the_type_change(
            rest in prop::collection::btree_map("x.{0,4}", ".{0,8}", 0..4),
            annotations in prop::collection::btree_map(".{0,4}", ".{0,8}", 0..4),
            name in ".{1,8}",
        ) {
            let metadata = json!({"name": name, "annotations": annotations, "labels": annotations});
            let mut expected = json!(rest);
            expected["metadata"] = metadata.clone();
            let mut given = expected.clone();
            given["metadata"]["managedFields"] = json!([{"manager": "a"}]);
            given["kind"] = json!("PartialObjectMetadata");
            expected["apiVersion"] = json!("v1");
            expected["kind"] = json!("ConfigMap");

            let object = parse(&serde_json::to_string_pretty(&given).unwrap()).unwrap();
            let read = |metadata_only| serde_json::from_slice::<Value>(&object.to_json(metadata_only)).unwrap();
            prop_assert_eq!(read(false), expected);
            prop_assert_eq!(read(true), json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
            prop_assert_eq!(&*object.key.name, name);
            prop_assert!(!object.has_annotation("absent"));
            for (key, value) in &annotations {
                prop_assert!(object.has_annotation(key));
                prop_assert_eq!(object.label(key), Some(value.as_str()));
            }
        }
    }
}
