//! Resource groups: a named store for each cluster's objects, and its recent history.
//!
//! A group is the keys of `state` under its prefix: `head`, `object/<plural>/<namespace>/<name>` and
//! `change/<version>`. Each write is one commit that expects the head and replaces it, so writes
//! have one order, and none lands in a group that was deleted meanwhile.

use std::collections::BTreeMap;

use kubegraft_sdk::state::raw::Entry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Address, Backend, Resource, Status, admission};

const MAX_OBJECTS_BYTES: usize = 8 << 20;
/// So that the history of 500 clusters takes half of the plugin's `state`.
const MAX_HISTORY_BYTES: usize = 128 << 10;
/// What `state` charges for an entry, besides its key and value.
const ENTRY_OVERHEAD: usize = 96;
const MAX_SCANS: usize = 3;
const STATE_IS_FULL: u16 = 507;

/// Makes an object's next state from its last, where `None` is absence.
type Edit<'a> = dyn Fn(Option<&Value>) -> Result<Option<Value>, Status> + 'a;
/// Stored objects, by their keys.
type Objects = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub struct Group<'a> {
    pub(super) backend: &'a dyn Backend,
    name: &'a str,
    is_dry_run: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Head {
    /// The resourceVersion of the last write.
    pub version: u64,
    /// Every change after this version is remembered.
    forgotten: u64,
    objects_bytes: usize,
    history_bytes: usize,
}

/// One write. A creation has no `old`, and a deletion no `new`.
#[derive(Deserialize, Serialize)]
pub(super) struct Change {
    pub plural: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

impl<'a> Group<'a> {
    pub fn new(backend: &'a dyn Backend, name: &'a str) -> Self {
        Self { backend, name, is_dry_run: false }
    }

    /// The same group, where writes are checked and not stored if `is_dry_run`.
    pub(super) fn dry_run(&self, is_dry_run: bool) -> Self {
        Self { is_dry_run: self.is_dry_run || is_dry_run, ..*self }
    }

    /// A name can come from an annotation. With its length in front, no name's prefix covers another's.
    pub fn prefix(&self) -> String {
        format!("group/{}:{}/", self.name.len(), self.name)
    }

    pub(super) fn head_key(&self) -> String {
        self.prefix() + "head"
    }

    pub fn exists(&self) -> bool {
        self.backend.get(&self.head_key()).is_some()
    }

    /// Adds the group, empty, unless it exists.
    pub fn add(&self) -> Result<(), Status> {
        // Starting from the time, a version that a client kept from before a restart is too old
        // rather than wrong.
        let version = self.backend.now().as_microsecond().unsigned_abs();
        let head = serde_json::to_vec(&Head { version, forgotten: version, objects_bytes: 0, history_bytes: 0 })?;
        self.commit(None, &[(self.head_key(), Some(head))]).map(drop)
    }

    /// The head, and its bytes as they are stored.
    pub(super) fn head(&self) -> Result<(Head, Vec<u8>), Status> {
        let missing = || Status::bad_request(format_args!("resourceGroup {} does not exist", self.name));
        let stored = self.backend.get(&self.head_key()).ok_or_else(missing)?;
        Ok((serde_json::from_slice(&stored)?, stored))
    }

    pub(super) fn get(&self, address: Address) -> Result<Option<Value>, Status> {
        Ok(self.backend.get(&self.object_key(address)).map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    /// The objects of a kind as they were at one version, and that version. Each is parsed as it is
    /// reached, since a tree takes many times the memory of its text.
    pub(super) fn list(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
    ) -> Result<(u64, impl Iterator<Item = Result<Value, Status>> + use<>), Status> {
        let scope = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let prefix = format!("{}object/{}/{scope}", self.prefix(), resource.plural);
        for _ in 0..MAX_SCANS {
            if let Some((version, found)) = self.snapshot(&prefix)? {
                return Ok((version, found.into_values().map(|json| Ok(serde_json::from_slice(&json)?))));
            }
        }
        Err(Status::new(429, "TooManyRequests", "the cluster is changing too fast to be listed; try again"))
    }

    /// Scans, and then replays the writes that the scan may have missed, unless one is forgotten.
    fn snapshot(&self, prefix: &str) -> Result<Option<(u64, Objects)>, Status> {
        let before = self.head()?.0.version;
        let mut found = Objects::from_iter(self.backend.scan(prefix));
        let after = self.head()?.0.version;
        for version in before + 1..=after {
            let Some(Change { old, new, .. }) = self.change(version)? else { return Ok(None) };
            let key = new.as_ref().or(old.as_ref()).and_then(Address::of).map(|address| self.object_key(address));
            match (key.filter(|key| key.starts_with(prefix)), &new) {
                (Some(key), Some(new)) => found.insert(key, serde_json::to_vec(new)?),
                (Some(key), None) => found.remove(&key),
                (None, _) => None,
            };
        }
        Ok(Some((after, found)))
    }

    /// The write that made `version`, unless it is forgotten.
    pub(super) fn change(&self, version: u64) -> Result<Option<Change>, Status> {
        Ok(self.backend.get(&self.change_key(version)).map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    /// Creates an object, unless one has its name.
    pub fn ensure(&self, object: &Value) -> Result<(), Status> {
        let address = Address::of(object).ok_or_else(|| Status::bad_request("the object's kind is not served"))?;
        let create = || admission::new_object(self.backend, address, object.clone());
        self.write(address, &|old| old.cloned().map_or_else(create, Ok).map(Some)).map(drop)
    }

    /// Deletes an object if it exists, whatever its finalizers.
    pub fn remove(&self, address: Address) -> Result<(), Status> {
        self.write(address, &|_| Ok(None)).map(drop)
    }

    /// Replaces an object with what `edit` makes of it, where `None` is absence. `edit` runs again
    /// if another write got there first. Returns the object as stored, or as it was last.
    pub(super) fn write(&self, address: Address, edit: &Edit) -> Result<Value, Status> {
        let key = self.object_key(address);
        loop {
            let (mut head, seen) = self.head()?;
            let stored = self.backend.get(&key);
            let old: Option<Value> = stored.as_deref().map(serde_json::from_slice).transpose()?;
            let mut new = edit(old.as_ref())?;
            if new == old || self.is_dry_run {
                return Ok(new.or(old).unwrap_or_default());
            }

            head.version += 1;
            if let Some(new) = &mut new {
                new["metadata"]["resourceVersion"] = json!(head.version.to_string());
            }
            let json = new.as_ref().map(serde_json::to_vec).transpose()?;
            head.objects_bytes += json.as_ref().map_or(0, Vec::len);
            head.objects_bytes -= stored.map_or(0, |stored| stored.len());
            if head.objects_bytes > MAX_OBJECTS_BYTES {
                return Err(Status::new(403, "Forbidden", "an in-memory cluster holds 8Mi of objects; delete some"));
            }

            let change = Change { plural: address.resource.plural.into(), old, new };
            let commit = |head: &Head, mut entries: Vec<Entry>| {
                entries.extend([(key.clone(), json.clone()), (self.head_key(), Some(serde_json::to_vec(head)?))]);
                self.commit(Some(seen.clone()), &entries)
            };
            let (remembered, history) = (head.forgotten + 1..head.version, self.remember(&mut head, &change)?);
            let is_committed = match commit(&head, history) {
                // History gives way to objects. Without any, a deletion shrinks `state`, and so succeeds.
                Err(status) if status.code == STATE_IS_FULL => commit(
                    &Head { forgotten: head.version, history_bytes: 0, ..head },
                    remembered.map(|version| (self.change_key(version), None)).collect(),
                ),
                outcome => outcome,
            };
            if is_committed? {
                return Ok(change.new.or(change.old).unwrap_or_default());
            }
        }
    }

    /// The entries that add a change to the history, and drop the oldest to make room.
    fn remember(&self, head: &mut Head, change: &Change) -> Result<Vec<Entry>, Status> {
        let cost = |key: &str, json: &[u8]| key.len() + json.len() + ENTRY_OVERHEAD;
        let (key, json) = (self.change_key(head.version), serde_json::to_vec(change)?);
        head.history_bytes += cost(&key, &json);
        let mut entries = vec![(key, Some(json))];
        while head.forgotten + 1 < head.version && head.history_bytes > MAX_HISTORY_BYTES {
            head.forgotten += 1;
            let key = self.change_key(head.forgotten);
            // It is absent only if another write has come first, and then the commit fails.
            let freed = self.backend.get(&key).map_or(0, |json| cost(&key, &json));
            head.history_bytes = head.history_bytes.saturating_sub(freed);
            entries.push((key, None));
        }
        Ok(entries)
    }

    fn commit(&self, head: Option<Vec<u8>>, entries: &[Entry]) -> Result<bool, Status> {
        let committed = self.backend.commit(&[(self.head_key(), head)], entries);
        committed.map_err(|error| Status::new(STATE_IS_FULL, "InsufficientStorage", error))
    }

    fn object_key(&self, Address { resource, namespace, name }: Address) -> String {
        format!("{}object/{}/{namespace}/{name}", self.prefix(), resource.plural)
    }

    fn change_key(&self, version: u64) -> String {
        format!("{}change/{version}", self.prefix())
    }
}

impl Head {
    /// Whether every change since `version` is known.
    pub fn remembers(&self, version: u64) -> bool {
        (self.forgotten..=self.version).contains(&version)
    }
}
