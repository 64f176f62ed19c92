//! An API server in memory: which objects exist, and what each verb does to them.

mod admission;
mod apply;
mod kinds;
mod schema;
mod selector;

use std::{collections::BTreeMap, rc::Rc};

use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) use self::selector::Selector;
use self::{apply::Managers, kinds::Served};
use super::imports::unsupported;
use crate::{ApiError, Key, Kind, host::PatchType};

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub(super) struct Server {
    pub now: Timestamp,
    kinds: Vec<Rc<Served>>,
    /// By group and kind, since all versions share their objects.
    objects: BTreeMap<(String, String, Key), Entry>,
    revision: u64,
}

#[derive(Clone, Default)]
struct Entry {
    object: Value,
    managers: Managers,
}

/// What a request is about.
#[derive(Clone)]
pub(super) struct Target {
    pub served: Rc<Served>,
    pub key: Key,
    pub subresource: Option<String>,
}

impl Target {
    /// As RBAC spells it.
    pub fn resource(&self) -> String {
        let plural = &self.served.plural;
        self.subresource.as_ref().map_or_else(|| plural.clone(), |part| format!("{plural}/{part}"))
    }

    fn id(&self) -> (String, String, Key) {
        (self.served.kind.group().into(), self.served.kind.name().into(), self.key.clone())
    }

    fn refusal(&self, code: u16, reason: &str, problem: &str) -> ApiError {
        ApiError::new(code, reason, format!("{} \"{}\" {problem}", self.served.plural, self.key.name))
    }
}

impl Server {
    pub fn new() -> Self {
        let kinds = kinds::built_in().into_iter().map(Rc::new).collect();
        Self { now: Timestamp::UNIX_EPOCH, kinds, objects: BTreeMap::new(), revision: 0 }
    }

    pub fn served(&self, kind: &Kind) -> Result<Rc<Served>> {
        self.kinds.iter().rfind(|served| served.kind == *kind).cloned().ok_or_else(|| {
            let (version, name) = (kind.api_version(), kind.name());
            ApiError::new(
                404,
                "KindNotServed",
                format!("the cluster does not serve {name:?} in {version:?}; give it the CRD"),
            )
        })
    }

    /// As [`Self::target`], where no namespace means all.
    pub fn collection(&self, kind: &Kind, mut key: Key) -> Result<Target> {
        let served = self.served(kind)?;
        key.namespace = key.namespace.filter(|_| served.namespaced);
        Ok(Target { served, key, subresource: None })
    }

    pub fn target(&self, kind: &Kind, key: &Key) -> Result<Target> {
        let target = self.collection(kind, key.clone())?;
        if target.served.namespaced && key.namespace.is_none() {
            return Err(ApiError::new(400, "BadRequest", format!("{} is namespaced; give a namespace", kind.name())));
        }
        Ok(target)
    }

    pub fn get(&self, target: &Target) -> Option<Value> {
        self.entry(target).ok().map(|entry| entry.object)
    }

    pub fn list(&self, kind: &Kind) -> Vec<Value> {
        let of_kind = self.objects.iter().filter(|((group, name, _), _)| group == kind.group() && name == kind.name());
        of_kind.map(|(_, entry)| in_version(entry.object.clone(), kind)).collect()
    }

    /// Stores an object as if it had always been there. No manager owns its fields.
    pub fn seed(&mut self, mut object: Value) -> Result<()> {
        let target = self.target(&kind_of(&object), &key_of(&object))?;
        if target.key.name.is_empty() {
            return Err(target.refusal(422, "Invalid", "is invalid: metadata.name is required"));
        }
        let given = object["metadata"].clone();
        self.stamp_new(&target, &mut object);
        json_patch::merge(&mut object["metadata"], &given);
        admission::normalize(&target, &mut object);
        self.kinds.extend(kinds::defined_by(&object).into_iter().map(Rc::new));
        self.store(&target, Entry { object, managers: Managers::default() });
        Ok(())
    }

    /// Updates an object and its status at once.
    pub fn overwrite(&mut self, mut object: Value, manager: &str) -> Result<()> {
        let target = self.target(&kind_of(&object), &key_of(&object))?;
        if target.served.has_status {
            let status = Target { subresource: Some("status".into()), ..target.clone() };
            let updated = self.update(&status, object.clone(), manager)?;
            object["metadata"]["resourceVersion"] = updated["metadata"]["resourceVersion"].clone();
        }
        self.update(&target, object, manager).map(drop)
    }

    pub fn create(&mut self, target: &Target, object: Value, manager: &str) -> Result<Value> {
        self.insert(target, object, |managers, new| managers.note_update(manager, &Value::Null, new))
    }

    pub fn update(&mut self, target: &Target, object: Value, manager: &str) -> Result<Value> {
        let entry = self.entry(target)?;
        admission::check_preconditions(target, &entry.object, &object["metadata"])?;
        if target.served.is_custom() && object["metadata"]["resourceVersion"].is_null() {
            return Err(target.refusal(422, "Invalid", "is invalid: an update must give metadata.resourceVersion"));
        }
        self.replace(target, entry, object, Some(manager))
    }

    pub fn patch(&mut self, target: &Target, how: PatchType, patch: Value, manager: &str) -> Result<Value> {
        if how == PatchType::Strategic && target.served.is_custom() {
            return Err(target.refusal(
                415,
                "UnsupportedMediaType",
                "is a custom resource, and takes no strategic patch",
            ));
        }
        let entry = self.entry(target)?;
        let mut object = entry.object.clone();
        match how {
            PatchType::Json => {
                let steps: json_patch::Patch = serde_json::from_value(patch)
                    .map_err(|error| target.refusal(400, "BadRequest", &format!("got no JSON patch: {error}")))?;
                json_patch::patch(&mut object, &steps)
                    .map_err(|error| target.refusal(422, "Invalid", &format!("does not fit the patch: {error}")))?;
            }
            PatchType::Strategic if needs_strategy(&patch) => unsupported("a strategic patch of a list"),
            _ => json_patch::merge(&mut object, &patch),
        }
        self.replace(target, entry, object, Some(manager))
    }

    pub fn delete(&mut self, target: &Target, preconditions: &Value) -> Result<Value> {
        let mut entry = self.entry(target)?;
        admission::check_preconditions(target, &entry.object, preconditions)?;
        let metadata = &mut entry.object["metadata"];
        if !metadata["deletionTimestamp"].is_null() {
            return Ok(entry.object);
        }
        metadata["deletionTimestamp"] = self.timestamp();
        metadata["deletionGracePeriodSeconds"] = 0.into();
        admission::advance_generation(metadata);
        Ok(self.store_or_release(target, entry))
    }

    fn entry(&self, target: &Target) -> Result<Entry> {
        let entry =
            self.objects.get(&target.id()).cloned().ok_or_else(|| target.refusal(404, "NotFound", "not found"))?;
        Ok(Entry { object: in_version(entry.object, &target.served.kind), ..entry })
    }

    fn insert(
        &mut self,
        target: &Target,
        mut object: Value,
        note: impl FnOnce(&mut Managers, &Value),
    ) -> Result<Value> {
        let mut target = target.clone();
        if let Some(prefix) = object["metadata"]["generateName"].as_str().filter(|_| target.key.name.is_empty()) {
            target.key.name = format!("{prefix}{:05}", self.revision);
        }
        let namespace = Key::cluster_scoped(target.key.namespace.clone().unwrap_or_default());
        let namespace = self.get(&self.target(&Kind::new("v1", "Namespace"), &namespace)?);
        admission::admit_new(&target, &mut object, &namespace.unwrap_or_default())?;
        if self.objects.contains_key(&target.id()) {
            return Err(target.refusal(409, "AlreadyExists", "already exists"));
        }
        self.stamp_new(&target, &mut object);
        admission::normalize(&target, &mut object);
        let mut managers = Managers::default();
        note(&mut managers, &object);
        Ok(self.store(&target, Entry { object, managers }))
    }

    /// `manager` comes to own what changes. An apply keeps its own account, and gives none.
    fn replace(&mut self, target: &Target, mut entry: Entry, sent: Value, manager: Option<&str>) -> Result<Value> {
        let object = admission::admit_change(target, &entry.object, sent)?;
        if object == entry.object {
            self.objects.insert(target.id(), entry);
            return Ok(object);
        }
        if let Some(manager) = manager {
            entry.managers.note_update(manager, &entry.object, &object);
        }
        Ok(self.store_or_release(target, Entry { object, ..entry }))
    }

    fn store_or_release(&mut self, target: &Target, entry: Entry) -> Value {
        let metadata = &entry.object["metadata"];
        if metadata["deletionTimestamp"].is_null() || !metadata["finalizers"].is_null() {
            return self.store(target, entry);
        }
        self.objects.remove(&target.id());
        entry.object
    }

    fn store(&mut self, target: &Target, mut entry: Entry) -> Value {
        self.revision += 1;
        entry.object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        self.objects.insert(target.id(), entry.clone());
        entry.object
    }

    fn stamp_new(&self, target: &Target, object: &mut Value) {
        let generation = target.served.has_generation.then_some(1);
        let stamp = json!({
            "name": target.key.name,
            "namespace": target.key.namespace,
            "uid": format!("00000000-0000-0000-0000-{:012}", self.revision + 1),
            "creationTimestamp": self.timestamp(),
            "generation": generation,
            "deletionTimestamp": null,
        });
        json_patch::merge(&mut object["metadata"], &stamp);
    }

    fn timestamp(&self) -> Value {
        format!("{:.0}", self.now).into()
    }
}

pub(super) fn kind_of(object: &Value) -> Kind {
    let text = |field: &str| object[field].as_str().unwrap_or_default().to_owned();
    Kind::new(text("apiVersion"), text("kind"))
}

pub(super) fn key_of(object: &Value) -> Key {
    let text = |field: &str| object["metadata"][field].as_str().filter(|text| !text.is_empty()).map(String::from);
    Key { namespace: text("namespace"), name: text("name").unwrap_or_default() }
}

fn in_version(mut object: Value, kind: &Kind) -> Value {
    object["apiVersion"] = kind.api_version().into();
    object
}

/// Whether a strategic patch could differ from a merge patch, in ways that only Go's types record.
fn needs_strategy(patch: &Value) -> bool {
    let mut fields = patch.as_object().into_iter().flatten();
    patch.is_array() || fields.any(|(key, value)| key.starts_with('$') || needs_strategy(value))
}
