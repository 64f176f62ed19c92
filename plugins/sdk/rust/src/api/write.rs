//! Writes that follow from a read. Each skips a write that would change nothing, and none can reach
//! a later object of the same name.

use serde_json::Value;

use super::{
    Api, DeleteParams, Endpoint, Stored,
    apply::fold_string_data,
    params::Preconditions,
    stored::{Edit, Extent},
};
use crate::{
    Key, Object, Resource, Result, ResultExt, ensure,
    host::PatchType,
    json::{self, merge_patch},
};

/// What a write did.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Change {
    /// There was nothing to write.
    Unchanged,
    /// The object is new.
    Created,
    /// The object was written to.
    Updated,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Patch,
    Put,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Object,
    Status,
}

impl<K: Resource> Api<K> {
    /// Creates an object.
    pub fn create(&self, object: &K) -> Result<Stored<K>> {
        self.decode(self.endpoint.create(&self.body(object)?, None)?)
    }

    /// Sends the object's edits as a JSON merge patch. Needs `patch`.
    ///
    /// Other writers' changes stand. A merge patch replaces a list whole, so an edit to one, like
    /// removing a whole map, is a [conflict](crate::ErrorExt::is_conflict) if the object has changed since it was
    /// read. If the kind has a status subresource, edits to `status` wait for [`patch_status`](Self::patch_status).
    pub fn patch(&self, object: &mut Stored<K>) -> Result<Change> {
        self.write(object, Method::Patch, Part::Object)
    }

    /// Sends the edits to `status` as a JSON merge patch; other edits wait. Needs `patch` on the
    /// subresource. It is a conflict if the object has changed since it was read.
    pub fn patch_status(&self, object: &mut Stored<K>) -> Result<Change> {
        self.write(object, Method::Patch, Part::Status)
    }

    /// Replaces the object, if it was edited. Needs `update`. It is a conflict if the object has
    /// changed since it was read. If the kind has a status subresource, edits to `status` wait.
    pub fn update(&self, object: &mut Stored<K>) -> Result<Change> {
        self.write(object, Method::Put, Part::Object)
    }

    /// Replaces `status`, if it was edited; other edits wait. Needs `update` on the subresource. It
    /// is a conflict if the object has changed since it was read.
    pub fn update_status(&self, object: &mut Stored<K>) -> Result<Change> {
        self.write(object, Method::Put, Part::Status)
    }

    /// Has `edit` bring an object to its desired state, and creates or updates it as needed. Needs
    /// `get`, `create` and `update`.
    ///
    /// `edit` gets the stored object, or a [new](Object::is_new) one with only a name. It should set
    /// just the fields that it cares about: overwriting what the server defaults, or setting an
    /// empty map that the server drops, costs a write on every pass.
    pub fn create_or_update(&self, key: &Key, edit: impl FnOnce(&mut K) -> Result<()>) -> Result<(Stored<K>, Change)>
    where
        K: Default,
    {
        let edit = |object: &mut K| {
            let before = object.key();
            edit(object)?;
            ensure!(object.key() == before, "the edit renamed {before}; leave its name and namespace as they are");
            Ok(())
        };
        if let Some(mut object) = self.get_opt(key)? {
            edit(&mut object)?;
            let change = self.update(&mut object)?;
            return Ok((object, change));
        }
        let mut object = K::default();
        object.meta_mut().namespace.clone_from(&key.namespace);
        object.meta_mut().name = Some(key.name.clone());
        edit(&mut object)?;
        Ok((self.create(&object)?, Change::Created))
    }

    /// Deletes this very object, and says whether it was still there. Finalizers may keep it a while.
    pub fn delete(&self, object: &impl Object) -> Result<bool> {
        self.delete_guarded(object, None)
    }

    /// As [`delete`](Self::delete), but a [conflict](crate::ErrorExt::is_conflict) if the object has
    /// changed since it was read. Use it when the reason to delete lies in the object, such as a label.
    pub fn delete_if_unchanged(&self, object: &impl Object) -> Result<bool> {
        self.delete_guarded(object, object.meta().resource_version.clone())
    }

    fn delete_guarded(&self, object: &impl Object, resource_version: Option<String>) -> Result<bool> {
        let preconditions = Some(Preconditions { uid: object.meta().uid.clone(), resource_version });
        self.delete_key(&object.key(), &DeleteParams { preconditions, ..DeleteParams::default() })
    }

    /// Adds a finalizer and [patches](Self::patch) the object, unless it has it. Call it before the
    /// work that the finalizer undoes.
    pub fn ensure_finalizer(&self, object: &mut Stored<K>, name: &str) -> Result<Change> {
        object.add_finalizer(name);
        self.patch(object)
    }

    /// Removes a finalizer and [patches](Self::patch) the object, if it has it. An object that is
    /// already gone is a success.
    pub fn release_finalizer(&self, object: &mut Stored<K>, name: &str) -> Result<Change> {
        object.remove_finalizer(name);
        Ok(self.patch(object).ignore_not_found()?.unwrap_or(Change::Unchanged))
    }

    pub(super) fn body(&self, object: &K) -> Result<Value> {
        let mut body = serde_json::from_slice(&serde_json::to_vec(object)?)?;
        self.endpoint.stamp(&mut body);
        Ok(body)
    }

    fn write(&self, object: &mut Stored<K>, method: Method, part: Part) -> Result<Change> {
        let extent = if method == Method::Put { Extent::Whole } else { Extent::Edited };
        let Some(edit) = object.edit(extent)? else { return Ok(Change::Unchanged) };
        let Some(Written { reply, with_waiting_edits }) = send(&self.endpoint, edit, method, part)? else {
            return Ok(Change::Unchanged);
        };
        *object = self.decode(reply)?;
        if let Some(edited) = with_waiting_edits {
            **object = json::decode(&edited)?;
        }
        Ok(Change::Updated)
    }
}

struct Written {
    reply: Vec<u8>,
    /// The reply, plus the edits to the part that was not sent.
    with_waiting_edits: Option<Vec<u8>>,
}

/// Sends the edits to one part of an object, if there are any.
fn send(endpoint: &Endpoint, edit: Edit, method: Method, part: Part) -> Result<Option<Written>> {
    let Edit { old, mut new } = edit;
    fold_string_data(&endpoint.kind, &mut new);
    let (body, subresource) = match part {
        Part::Status => (with_status_of(&old, &new), Some("status")),
        Part::Object if old["status"] != new["status"] && endpoint.has_status_subresource()? => {
            (with_status_of(&new, &old), None)
        }
        Part::Object => (new.clone(), None),
    };
    let reply = match method {
        Method::Put if body == old => return Ok(None),
        Method::Put => {
            ensure!(!endpoint.metadata_only, "updating with only metadata would erase the rest; use `patch`");
            endpoint.update(&guarded(body.clone(), &old, true), subresource)?
        }
        Method::Patch => {
            let patch = merge_patch::diff(&old, &body);
            if patch.is_empty() {
                return Ok(None);
            }
            // A custom resource's status endpoint ignores the UID in a patch, so only the version
            // keeps that from a successor. A list in the edits that wait needs the lock too: they
            // will be sent against this reply's version.
            let lock =
                part == Part::Status || merge_patch::replaces_collection(&merge_patch::diff(&old, &new).into(), &old);
            endpoint.patch(&key_of(&old), PatchType::Merge, &guarded(patch.into(), &old, lock), subresource)?
        }
    };
    let mut with_waiting_edits = None;
    if body != new {
        let mut edited = serde_json::from_slice(&reply)?;
        json::graft(&mut edited, &body, &new);
        with_waiting_edits = Some(serde_json::to_vec(&edited)?);
    }
    Ok(Some(Written { reply, with_waiting_edits }))
}

fn with_status_of(object: &Value, source: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.remove("status");
    fields.extend(source.get("status").map(|status| ("status".into(), status.clone())));
    fields.into()
}

/// Ties a write to the object that was read and, with `lock`, to that version of it.
fn guarded(mut body: Value, read: &Value, lock: bool) -> Value {
    body["metadata"]["uid"] = read["metadata"]["uid"].clone();
    if lock {
        body["metadata"]["resourceVersion"] = read["metadata"]["resourceVersion"].clone();
    }
    body
}

fn key_of(object: &Value) -> Key {
    let part = |name: &str| object["metadata"][name].as_str().map(String::from);
    Key { namespace: part("namespace"), name: part("name").unwrap_or_default() }
}
