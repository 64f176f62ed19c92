//! Reads the API server's questions, and checks what a plugin answers.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use kubegraft_api::{
    interface::{Admission, Operation, WebhookKind, document},
    model::{Key, Kind, clip},
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::journal::{Blob, Redactor};

const MAX_TEXT_BYTES: usize = 4096;
const MAX_LISTED: usize = 100;

/// The parts of an AdmissionRequest that the host acts on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest<'a> {
    pub uid: String,
    pub kind: GroupVersionKind,
    pub resource: GroupVersionResource,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    pub operation: Operation,
    #[serde(default)]
    user_info: UserInfo,
    #[serde(default)]
    dry_run: bool,
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct GroupVersionKind {
    #[serde(default)]
    pub group: String,
    pub kind: String,
}

#[derive(Deserialize)]
pub struct GroupVersionResource {
    #[serde(default)]
    pub group: String,
    pub version: String,
    pub resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserInfo {
    username: String,
}

/// What names an object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::plugin) struct Identity<'a> {
    #[serde(borrow)]
    pub api_version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(default)]
    metadata: Names,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    name: String,
    generate_name: String,
    namespace: String,
    uid: String,
}

/// What the API server is to be told of a request.
pub struct Verdict {
    /// Its `object` has become the patch.
    pub admission: Admission,
    pub patch: json_patch::Patch,
}

impl AdmissionRequest<'_> {
    /// A Namespace is in no namespace, though its request says so. An object that is yet to get its name goes by its
    /// `generateName`.
    pub(super) fn key(&self) -> Key {
        let is_namespace = self.resource.group.is_empty() && self.resource.resource == "namespaces";
        let namespace = Some(self.namespace.as_str()).filter(|_| !is_namespace);
        let unnamed = self.object.filter(|_| self.name.is_empty());
        match unnamed.and_then(|object| Identity::parse(object.get().as_bytes()).ok()) {
            Some(identity) => Key::new(namespace, &identity.key().name),
            None => Key::new(namespace, &self.name),
        }
    }

    /// Who asks for what, for the history.
    pub(super) fn summary(&self) -> String {
        let part = if self.sub_resource.is_empty() { String::new() } else { format!(" of its {}", self.sub_resource) };
        let dry_run = if self.dry_run { ", as a dry run" } else { "" };
        clip(&format!("{}{part} by {}{dry_run}", self.operation, self.user_info.username), 400)
    }
}

impl<'a> Identity<'a> {
    /// An error quotes nothing of the object.
    pub fn parse(json: &'a [u8]) -> Result<Self> {
        let parsed = str::from_utf8(json).ok().and_then(|json| serde_json::from_str(json).ok());
        parsed.context("it is not JSON with an apiVersion and a kind")
    }

    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    pub fn key(&self) -> Key {
        let Names { name, generate_name, namespace, .. } = &self.metadata;
        Key::new(Some(namespace), if name.is_empty() { generate_name } else { name })
    }
}

impl Verdict {
    pub fn allow() -> Self {
        Self { admission: Admission::allow(), patch: json_patch::Patch::default() }
    }

    /// Reads what `admit` returned for this object.
    pub(in crate::plugin) fn parse(returned: &[u8], kind: WebhookKind, object: Option<&RawValue>) -> Result<Self> {
        let mut admission: Admission = document::from_secret_json(returned).context("its answer is invalid")?;
        ensure!(
            !admission.allowed || admission.causes.is_empty(),
            "its answer allows the request, and has field errors too"
        );
        let patch = match (admission.object.take().filter(|_| admission.allowed), kind, object) {
            (None, ..) => json_patch::Patch::default(),
            (_, WebhookKind::Validating, _) => bail!("a validating webhook cannot change the object"),
            (.., None) => bail!("the request has no object to change"),
            (Some(changed), _, Some(object)) => {
                let read = |json: &RawValue| serde_json::from_str::<Value>(json.get()).ok().filter(Value::is_object);
                let object = read(object).context("the object is nested too deeply to be patched")?;
                let changed = read(&changed).context("what it makes of the object is not an object")?;
                for member in ["apiVersion", "kind"] {
                    ensure!(changed[member] == object[member], "it changes the object's {member}");
                }
                json_patch::diff(&object, &changed)
            }
        };
        Ok(Self { admission, patch })
    }

    /// Whether it has any text of the plugin's.
    pub(super) fn has_text(&self) -> bool {
        !self.admission.allowed || !self.admission.warnings.is_empty()
    }

    /// The text goes to the client and to the API server's log.
    pub(in crate::plugin) fn redact(&mut self, redactor: &mut Redactor) {
        let Admission { message, causes, warnings, .. } = &mut self.admission;
        causes.truncate(MAX_LISTED);
        warnings.truncate(MAX_LISTED);
        let of_causes = causes.iter_mut().flat_map(|cause| [&mut cause.field, &mut cause.message, &mut cause.reason]);
        for text in of_causes.chain(warnings).chain([message]) {
            *text = clip(&redactor.redacted(text), MAX_TEXT_BYTES);
        }
    }

    /// Names the fields that the patch changes, without their values.
    pub(super) fn changes(&self) -> String {
        let line = |operation: &json_patch::PatchOperation| match operation {
            json_patch::PatchOperation::Remove(_) => format!("removed {}\n", operation.path()),
            _ => format!("set {}\n", operation.path()),
        };
        clip(&self.patch.iter().map(line).collect::<String>(), MAX_TEXT_BYTES)
    }
}

/// Makes the API server's own checks of what `convert` returned, so that a failure counts as the plugin's.
pub(in crate::plugin) fn check_converted(objects: &[Blob], converted: &[Blob], api_version: &str) -> Result<()> {
    ensure!(converted.len() == objects.len(), "it returned {} objects for {}", converted.len(), objects.len());
    for (object, converted) in objects.iter().zip(converted) {
        let before = Identity::parse(object)?;
        let after = Identity::parse(converted).with_context(|| format!("what it makes of {}", before.key()))?;
        ensure!(after.api_version == api_version, "it did not give {} the apiVersion {api_version}", before.key());
        ensure!(
            (&after.kind, &after.metadata) == (&before.kind, &before.metadata),
            "it changed the kind, name, namespace or uid of {}",
            before.key()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{json, value::to_raw_value};

    use super::*;

    fn verdict(answer: Value, kind: WebhookKind) -> Result<Verdict> {
        let object = json!({"apiVersion": "a/v1", "kind": "A", "spec": {"big": u64::MAX, "a/b": 1}});
        Verdict::parse(answer.to_string().as_bytes(), kind, Some(&to_raw_value(&object).unwrap()))
    }

    #[test]
    fn a_changed_object_becomes_the_least_patch() {
        let object = json!({"apiVersion": "a/v1", "kind": "A", "spec": {"big": u64::MAX, "port": 80}});
        let verdict = verdict(json!({"allowed": true, "object": object}), WebhookKind::Mutating).unwrap();
        let expected =
            json!([{"op": "add", "path": "/spec/port", "value": 80}, {"op": "remove", "path": "/spec/a~1b"}]);
        assert_eq!(json!(verdict.patch), expected);
        assert_eq!(verdict.changes(), "set /spec/port\nremoved /spec/a~1b\n");
    }

    #[test]
    fn an_answer_that_is_unclear_is_a_failure() {
        let object = json!({"apiVersion": "a/v2", "kind": "A"});
        for (answer, kind, problem) in [
            (json!({}), WebhookKind::Mutating, "missing field `allowed`"),
            (json!({"allowed": true, "object": object}), WebhookKind::Validating, "cannot change the object"),
            (json!({"allowed": true, "object": object}), WebhookKind::Mutating, "changes the object's apiVersion"),
            (json!({"allowed": true, "object": 1}), WebhookKind::Mutating, "is not an object"),
            (json!({"allowed": true, "causes": [{"field": "a", "message": "b"}]}), WebhookKind::Mutating, "too"),
        ] {
            let error = format!("{:#}", verdict(answer, kind).err().unwrap());
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn a_conversion_keeps_each_objects_identity() {
        let object = |version: &str, name: &str| {
            Blob::from(&json!({"apiVersion": version, "kind": "A", "metadata": {"name": name}}))
        };
        let check = |converted: &[Blob]| check_converted(&[object("a/v1", "x")], converted, "a/v2");
        assert!(check(&[object("a/v2", "x")]).is_ok());
        for converted in [vec![], vec![object("a/v1", "x")], vec![object("a/v2", "y")], vec![b"{".to_vec().into()]] {
            assert!(check(&converted).is_err());
        }
    }
}
