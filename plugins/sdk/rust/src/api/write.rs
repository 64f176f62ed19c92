//! Writes that follow from a read. Each skips a write that would change nothing, and none can reach
//! a later object of the same name.

use serde_json::Value;

use super::{
    Api, DeleteParams, Endpoint, ListParams, Stored,
    apply::fold_string_data,
    dropped::Droppable,
    params::Preconditions,
    stored::{Defaults, Edit, Extent, with_status_of},
};
use crate::{
    ErrorExt, Key, Object, Resource, Result, ResultExt, ensure,
    host::PatchType,
    json::{self, Lacking, merge_patch},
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
    /// removing a whole map or adding [a default](Stored), is a [conflict](crate::ErrorExt::is_conflict) if
    /// the object has changed since it was read. If the kind has a status subresource, edits to `status` wait for
    /// [`patch_status`](Self::patch_status).
    pub fn patch(&self, object: &mut Stored<K>) -> Result<Change> {
        self.write(object, Method::Patch, Part::Object, Defaults::Send)
    }

    /// Sends the edits to `status` as a JSON merge patch; other edits wait. Needs `patch` on the
    /// subresource. It is a conflict if the object has changed since it was read.
    pub fn patch_status(&self, object: &mut Stored<K>) -> Result<Change> {
        self.write(object, Method::Patch, Part::Status, Defaults::Send)
    }

    /// Replaces the object, if it was edited. Needs `update`. It is a conflict if the object has
    /// changed since it was read. If the kind has a status subresource, edits to `status` wait.
    pub fn update(&self, object: &mut Stored<K>) -> Result<Change> {
        self.write(object, Method::Put, Part::Object, Defaults::Send)
    }

    /// Replaces `status`, if it was edited; other edits wait. Needs `update` on the subresource. It
    /// is a conflict if the object has changed since it was read.
    pub fn update_status(&self, object: &mut Stored<K>) -> Result<Change> {
        self.write(object, Method::Put, Part::Status, Defaults::Send)
    }

    /// Has `edit` bring an object to its desired state, and creates or updates it as needed. Needs
    /// `get`, `create` and `update`.
    ///
    /// `edit` gets the stored object, or a [new](Object::is_new) one with only a name. It should set
    /// just the fields that it cares about: overwriting what the server defaults costs a write on
    /// every pass. Edits to `status` wait as in [`update`](Self::update).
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
        let blank = self.body(&object)?;
        edit(&mut object)?;
        let mut created = self.create(&object)?;
        let with_status = with_status_of(&blank, &self.body(&object)?);
        let mut waiting: Value = serde_json::from_slice(created.json())?;
        if with_status != blank && self.endpoint.has_status_subresource()? {
            json::graft(&mut waiting, &blank, &with_status);
        }
        // Even with no such edit, this lets the status's defaults count as set.
        *created = json::decode(&serde_json::to_vec(&waiting)?)?;
        Ok((created, Change::Created))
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

    /// Deletes each object that a live list finds, as [`delete`](Self::delete) does, and stops at the first
    /// error. Needs `list` and `delete`. Without a namespace, it deletes in all.
    pub fn delete_all_of(&self, which: &ListParams, how: &DeleteParams) -> Result<()> {
        for object in self.clone().live().metadata_only().iter(which) {
            let object = object?;
            self.delete_key(&object.key(), &how.clone().if_uid(object.meta().uid.clone().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn delete_guarded(&self, object: &impl Object, resource_version: Option<String>) -> Result<bool> {
        let preconditions = Some(Preconditions { uid: object.meta().uid.clone(), resource_version });
        self.delete_key(&object.key(), &DeleteParams { preconditions, ..DeleteParams::default() })
    }

    /// Adds a finalizer unless the object has it, and [patches](Self::patch) the object, except that
    /// defaults which it lacks wait for another write. Call it before the work that the finalizer undoes.
    pub fn ensure_finalizer(&self, object: &mut Stored<K>, name: &str) -> Result<Change> {
        object.add_finalizer(name);
        self.write(object, Method::Patch, Part::Object, Defaults::Skip)
    }

    /// Removes a finalizer, and patches as [`ensure_finalizer`](Self::ensure_finalizer) does. An object
    /// that is already gone is a success.
    pub fn release_finalizer(&self, object: &mut Stored<K>, name: &str) -> Result<Change> {
        object.remove_finalizer(name);
        let written = self.write(object, Method::Patch, Part::Object, Defaults::Skip);
        Ok(written.ignore_not_found()?.unwrap_or(Change::Unchanged))
    }

    pub(super) fn body(&self, object: &K) -> Result<Value> {
        let mut body = serde_json::from_slice(&serde_json::to_vec(object)?)?;
        self.endpoint.stamp(&mut body);
        Ok(body)
    }

    fn write(&self, object: &mut Stored<K>, method: Method, part: Part, defaults: Defaults) -> Result<Change> {
        let defaults = object.defaults(defaults);
        let is_whole = method == Method::Put || part == Part::Object && defaults == Defaults::Send;
        let extent = if is_whole { Extent::Whole } else { Extent::Edited };
        let Some(edit) = object.edit(extent, defaults)? else { return Ok(Change::Unchanged) };
        let Some(Written { reply, with_waiting_edits }) = send(&self.endpoint, edit, method, part)? else {
            return Ok(Change::Unchanged);
        };
        object.refresh(self.decode(reply)?, with_waiting_edits.as_deref())?;
        Ok(Change::Updated)
    }
}

struct Written {
    reply: Vec<u8>,
    /// The reply, plus the edits to the part that was not sent.
    with_waiting_edits: Option<Vec<u8>>,
}

/// Sends the edits to one part of an object. None if there are none, or if the server drops them all.
fn send(endpoint: &Endpoint, edit: Edit, method: Method, part: Part) -> Result<Option<Written>> {
    let Edit { old, mut new, mut filled } = edit;
    fold_string_data(&endpoint.kind, &mut new);
    fold_string_data(&endpoint.kind, &mut filled);
    // `body` is what is sent, and `edited` is that without its defaults.
    let (edited, body, subresource) = match part {
        Part::Status if old["status"] == filled["status"] => return Ok(None),
        Part::Status => (with_status_of(&old, &new), with_status_of(&old, &filled), Some("status")),
        Part::Object if old["status"] != filled["status"] && endpoint.has_status_subresource()? => {
            (with_status_of(&new, &old), with_status_of(&filled, &old), None)
        }
        Part::Object => (new.clone(), filled, None),
    };
    let patch = merge_patch::diff(&old, &body);
    // Only an update can store a null.
    if body == old || method == Method::Patch && patch.is_empty() {
        return Ok(None);
    }
    let removes_nothing = |_: &Droppable| Lacking::between(&body, &old).paths.is_empty();
    let droppable = Droppable::new(&endpoint.kind, &old, &body).filter(removes_nothing);
    if droppable.as_ref().is_some_and(Droppable::was_dropped) {
        return Ok(None);
    }

    let defaults = Lacking::between(&edited, &body).paths;
    let reply = match method {
        Method::Put => {
            ensure!(!endpoint.metadata_only, "updating with only metadata would erase the rest; use `patch`");
            endpoint.update(&guarded(body.clone(), &old, true), subresource)
        }
        Method::Patch => {
            // A custom resource's status endpoint ignores the UID in a patch, so only the version
            // keeps that from a successor. A list in the edits that wait needs the lock too: they
            // will be sent against this reply's version. So does a default, which must not undo
            // what another writer has set meanwhile.
            let lock = part == Part::Status
                || !defaults.is_empty()
                || merge_patch::replaces_collection(&merge_patch::diff(&old, &new).into(), &old);
            endpoint.patch(&Key::of_json(&old), PatchType::Merge, &guarded(patch.into(), &old, lock), subresource)
        }
    };
    let reply = reply.map_err(|error| {
        if !error.is_invalid() || defaults.is_empty() {
            return error;
        }
        let paths = defaults.join(", ");
        error.context(format!("the write added the defaults of {paths}, so make those that are optional an `Option`"))
    })?;
    if let Some(droppable) = droppable
        && droppable.record(&endpoint.kind, &serde_json::from_slice(&reply)?, &body)
    {
        return Ok(None);
    }
    let mut with_waiting_edits = None;
    if edited != new {
        let mut waiting = serde_json::from_slice(&reply)?;
        json::graft(&mut waiting, &edited, &new);
        with_waiting_edits = Some(serde_json::to_vec(&waiting)?);
    }
    Ok(Some(Written { reply, with_waiting_edits }))
}

/// Ties a write to the object that was read and, with `lock`, to that version of it.
fn guarded(mut body: Value, read: &Value, lock: bool) -> Value {
    body["metadata"]["uid"] = read["metadata"]["uid"].clone();
    if lock {
        body["metadata"]["resourceVersion"] = read["metadata"]["resourceVersion"].clone();
    }
    body
}
