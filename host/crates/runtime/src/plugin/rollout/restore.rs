//! Puts back what a revision has changed, once it has been rolled back.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use kubegraft_api::{Error, interface::Propagation, model::Key};
use kubegraft_informer::client::PatchType;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Rollout,
    baseline::{BaselineResult, Export, View},
    edit::merge_patch,
    journal::{KeyRecord, ObjectRecord},
};
use crate::{
    call::RevisionContext,
    capabilities::{
        HostRequest,
        kube::{KINDS_WITH_DATA, KubeRequest, ObjectId, StoredObject},
    },
    journal::carry,
    plugin::ActivationError,
};

/// How long the revision's calls in flight may go on writing. One that is cut off may leave its work half done.
const CALLS_END_WITHIN: Duration = Duration::from_secs(5);
/// A cluster that stays down must not keep the keys from the old revision for ever.
const RETRY_FOR: Duration = Duration::from_secs(300);
const MAX_CONFLICTS: u32 = 10;
const AT_ONCE: usize = 4;

/// What the old revision would do for a key, had the new one not run.
struct Wanted {
    writes: Vec<KubeRequest>,
    /// Whether that is known to be all, and to follow from nothing that has happened during the rollout.
    is_settled: bool,
}

impl Wanted {
    /// The fields that it would write in this object, if it would write it at all.
    fn fields_of(&self, id: &ObjectId) -> Option<Value> {
        let mut fields = None;
        for request in &self.writes {
            let Some(((kind, key), cluster)) = request.target().zip(request.writes_to()) else { continue };
            let is_named =
                key.name == id.key.name || key.name.strip_suffix('*').is_some_and(|it| id.key.name.starts_with(it));
            let is_same =
                kind.is(&id.kind) && is_named && (id.key.namespace.is_none() || key.namespace == id.key.namespace);
            if is_same && ObjectId::new(cluster, kind, key).is_some_and(|it| it.cluster == id.cluster) {
                let is_document = !matches!(request, KubeRequest::Patch { how: PatchType::Json, .. });
                let body = request.as_write().and_then(|(_, _, body)| serde_json::from_slice(body?).ok());
                carry(
                    &Value::Null,
                    &body.filter(|_| is_document).unwrap_or(json!({})),
                    fields.get_or_insert(json!({})),
                );
            }
        }
        fields
    }
}

impl Rollout {
    /// Writes with the credentials of `context`. It may be cancelled, and called again.
    pub(in crate::plugin) async fn restore(&self, context: &Arc<RevisionContext>) {
        self.calls.close();
        let _ = timeout(CALLS_END_WITHIN, self.calls.wait()).await;
        *self.is_open.write().await = false;

        let restore =
            Restore { rollout: self, context, deadline: Instant::now() + RETRY_FOR, has_failed: false.into() };
        // What it has created goes last, or the garbage collector would take objects whose owner is yet to be put back.
        let reverted =
            stream::iter(self.journal.by_key()).map(|(key, record, objects)| restore.revert(key, record, objects));
        let created: Vec<_> = reverted.buffer_unordered(AT_ONCE).filter_map(ready).collect().await;
        stream::iter(created).for_each_concurrent(AT_ONCE, |created| restore.delete(created)).await;
        self.journal.end_restore();
        self.progressed.notify_one();
        let report = self.journal.report();
        tracing::info!(restored = report.restored, failed = report.failed, "objects are restored");
        report.failures.iter().for_each(|failure| tracing::warn!(failure, "a change was not put back"));
    }
}

/// One pass over a journal.
struct Restore<'a> {
    rollout: &'a Rollout,
    context: &'a Arc<RevisionContext>,
    deadline: Instant,
    /// Whether some change has not been put back.
    has_failed: AtomicBool,
}

/// The objects that a key's reconciles have created, and that the old revision would not have.
struct Created(Option<Key>, Vec<(ObjectId, ObjectRecord)>);

/// Whether there was anything to put back, or why that was not done.
type Outcome = Result<bool, String>;

impl Restore<'_> {
    /// Puts back the fields that one key has changed.
    async fn revert(&self, key: Option<Key>, record: KeyRecord, objects: Vec<ObjectId>) -> Option<Created> {
        let journal = &self.rollout.journal;
        let wanted = self.wanted(key.as_ref(), &record).await;
        let mut created = Vec::new();
        for (id, object) in objects.into_iter().filter_map(|id| journal.record_of(&id).map(|record| (id, record))) {
            let fields = wanted.fields_of(&id);
            let kept = match &record.outside_effect {
                // Its status or a Secret may be the only record of what was made outside.
                Some(effect) => Some(format!("it may record this, which cannot be taken back: {effect}")),
                None if !object.is_created => None,
                None if fields.is_some() => {
                    Some("it stays, because the old revision would have made it too".to_owned())
                }
                None if !wanted.is_settled => {
                    Some("it stays, because the old revision may have made it too".to_owned())
                }
                None if KINDS_WITH_DATA.contains(&&*id.kind.kind) => {
                    Some("it stays, because it may hold data".to_owned())
                }
                None => {
                    created.push((id, object));
                    continue;
                }
            };
            let outcome = self.with_current(&id, &object, |stored, current| async {
                match &kept {
                    Some(reason) => Ok(Err(reason.clone())),
                    None => revert_fields(stored, current, &object, fields.as_ref(), wanted.is_settled).await,
                }
            });
            let outcome = outcome.await;
            self.has_failed.fetch_or(outcome.is_err() && !object.is_created, Relaxed);
            self.finish(&id, outcome);
        }
        if created.is_empty() {
            journal.forget_key(&key);
        }
        (!created.is_empty()).then_some(Created(key, created))
    }

    async fn delete(&self, Created(key, objects): Created) {
        // An object that was not put back may still name one of these as its owner.
        let propagation = if self.has_failed.load(Relaxed) { Propagation::Orphan } else { Propagation::Background };
        for (id, record) in &objects {
            let delete = |stored, current| delete_unless_changed(stored, current, &record.manager, propagation);
            self.finish(id, self.with_current(id, record, delete).await);
        }
        self.rollout.journal.forget_key(&key);
    }

    fn finish(&self, id: &ObjectId, outcome: Outcome) {
        self.rollout.journal.forget_object(id, outcome == Ok(true));
        outcome.err().iter().for_each(|reason| self.rollout.journal.record_failure(&format!("{id}: {reason}")));
    }

    async fn wanted(&self, key: Option<&Key>, record: &KeyRecord) -> Wanted {
        let reconcile = |name: &str, key: &Key| Export::Reconcile { controller: name.into(), key: key.clone() };
        let exports: Vec<_> = match key {
            Some(key) => record.controllers.iter().map(|controller| reconcile(controller, key)).collect(),
            None => vec![if record.is_settled { Export::Start } else { Export::Request }],
        };
        let mut wanted = Wanted { writes: Vec::new(), is_settled: record.outside_effect.is_none() };
        for export in exports.iter().filter(|_| record.outside_effect.is_none()) {
            let old = self.rollout.dry_run_old(self.context, export, View::Before(self.rollout.journal.clone())).await;
            let has_no_work = old.writes.is_empty() || (record.is_settled && !old.repeats_new);
            wanted.is_settled &= old.result == BaselineResult::Succeeds && has_no_work && self.has_object(export).await;
            let of_objects = |write| if let HostRequest::Kube(write) = write { Some(write) } else { None };
            wanted.writes.extend(old.writes.into_iter().filter_map(of_objects));
        }
        wanted
    }

    /// For a key whose object is going or gone, doing nothing does not show what the old revision would have made.
    async fn has_object(&self, export: &Export) -> bool {
        let Export::Reconcile { controller, key } = export else { return true };
        let Some(own) = self.context.manifest.controllers.iter().find(|it| *it.name == **controller) else {
            return false;
        };
        if own.primary.is_none() {
            return true;
        }
        let id = ObjectId { cluster: own.primary.cluster.clone(), kind: own.primary.kind(), key: key.clone() };
        let found = async { StoredObject::open(self.context, &id).await?.get().await };
        found.await.is_ok_and(|object| object.is_some_and(|object| !is_terminating(&object)))
    }

    /// Calls `attempt` with the object as it is now, if it is still there, and again if that may help.
    async fn with_current<F: Future<Output = Result<Outcome, Error>>>(
        &self,
        id: &ObjectId,
        record: &ObjectRecord,
        attempt: impl Fn(StoredObject, Value) -> F,
    ) -> Outcome {
        let mut failures = 0;
        loop {
            let once = async {
                let stored = StoredObject::open(self.context, id).await?;
                let current = match stored.get_live().await {
                    Err(error) if error.code == 403 => stored.get().await?,
                    current => current?,
                };
                match current.filter(|current| record.is_about(current)) {
                    Some(current) => attempt(stored, current).await,
                    None => Ok(Ok(false)),
                }
            };
            let is_outage = |error: &Error| error.is_inconclusive() || matches!(error.code, 401 | 429 | 503);
            match once.await {
                Ok(outcome) => return outcome,
                Err(error) if error.is_not_found() || error.is_not_served() => return Ok(false),
                Err(error) if error.code == 409 && failures < MAX_CONFLICTS => {}
                Err(error) if is_outage(&error) && Instant::now() < self.deadline => {}
                // Any other message may quote the object.
                Err(error) if error.code == 403 && id.kind.kind != "Secret" => return Err(error.message),
                Err(error) => return Err(format!("the API server answered {} {}", error.code, error.reason)),
            }
            sleep(ActivationError::SOON.delay(failures)).await;
            failures += 1;
        }
    }
}

fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

async fn revert_fields(
    stored: StoredObject,
    current: Value,
    record: &ObjectRecord,
    wanted: Option<&Value>,
    is_settled: bool,
) -> Result<Outcome, Error> {
    let mut restored = current.clone();
    let conflicts = record.revert(&mut restored, wanted);
    // The first status of an object that is new has no earlier one to go back to.
    if restored.get("status").is_none() && !is_settled && current.get("status").is_some() {
        restored["status"] = current["status"].clone();
    }
    // Removing a finalizer now would skip a clean-up, and none can be added.
    if is_terminating(&current) && restored["metadata"]["finalizers"] != current["metadata"]["finalizers"] {
        restored["metadata"]["finalizers"] = current["metadata"]["finalizers"].clone();
    }
    let has_changed = restored != current;
    write(&stored, current, restored, record.is_applied.then_some(&record.manager)).await?;
    Ok(if conflicts.is_empty() {
        Ok(has_changed)
    } else {
        Err(format!("someone else has changed {}", conflicts.join(", ")))
    })
}

/// An object that someone else has written to may be in use. A controller's status does not count.
async fn delete_unless_changed(
    stored: StoredObject,
    current: Value,
    manager: &str,
    propagation: Propagation,
) -> Result<Outcome, Error> {
    let managers = stored.managed_fields().await?;
    match managers.iter().find(|entry| entry["subresource"].is_null() && entry["manager"] != manager) {
        _ if is_terminating(&current) => Ok(Ok(false)),
        Some(other) => Ok(Err(format!("it stays, because {} has changed it", other["manager"]))),
        None => stored.delete(&current, propagation).await.map(|()| Ok(true)),
    }
}

/// A status may need a write of its own.
async fn write(
    object: &StoredObject,
    mut current: Value,
    restored: Value,
    applied_by: Option<&str>,
) -> Result<(), Error> {
    let mut without_status = restored.clone();
    if object.has_status_subresource()
        && let Some(members) = without_status.as_object_mut()
    {
        members.remove("status");
        members.extend(current.get("status").map(|status| ("status".to_owned(), status.clone())));
    }
    let mut version = current["metadata"]["resourceVersion"].clone();
    for (subresource, next) in [(None, without_status), (Some("status"), restored)] {
        if next != current {
            let [mut patch, mut whole] = [merge_patch(&current, &next), next.clone()];
            for body in [&mut patch, &mut whole] {
                body["metadata"]["resourceVersion"] = version.clone();
            }
            version = object.write(subresource, &patch, &whole, applied_by).await?;
            current = next;
        }
    }
    Ok(())
}
