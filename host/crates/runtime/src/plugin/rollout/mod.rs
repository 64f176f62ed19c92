//! Keeps a new revision from doing harm until it has shown that it works.
//!
//! A [`Rollout`] lasts from the new revision's first call until it is complete, or until its changes have been put back.
//! Its `guard` has the old revision, which is the `baseline`, confirm each delete, and `record`s each other write in the
//! `journal`, from which a rollback can `restore` the objects. An [`Analysis`] lasts for as long as the new revision runs
//! without a restart. It hands that revision its keys by `slow_start`, tracks its `failures`, and says what is next.

mod analysis;
mod baseline;
mod edit;
mod failures;
mod guard;
mod journal;
mod plan;
mod record;
mod report;
mod restore;
mod slow_start;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kubegraft_api::model::{Key, Kind, Object, clip};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio_util::task::TaskTracker;

pub use self::{
    analysis::{Analysis, Next, Progress},
    journal::RolloutJournal,
    plan::{RolloutPlan, Share},
    report::{HeldDelete, RestoreReport},
};
pub(super) use self::{
    analysis::{OldCall, Turn},
    baseline::{Baseline, Export},
};
use self::{
    baseline::{BaselineResult, DryRunOutcome, View},
    guard::Guarded,
    journal::Writer,
};
use super::revision::{KeyHealth, object_version_of};
use crate::{
    call::{Call, Purpose, RevisionContext},
    journal::{Journal, MAX_NAME_BYTES},
};

/// Further deletes are held too, but not listed unless they are of another kind.
const MAX_LISTED: usize = 20;

pub struct Rollout {
    pub journal: Arc<RolloutJournal>,
    plan: RwLock<RolloutPlan>,
    /// It is None while the old revision is being loaded, and holds None if that has failed.
    baseline: watch::Sender<Option<Option<Arc<Baseline>>>>,
    /// The new revision's last context, with whose credentials its changes are put back.
    candidate: Mutex<Option<Arc<RevisionContext>>>,
    held: Mutex<BTreeSet<HeldDelete>>,
    has_start_failed: AtomicBool,
    calls: TaskTracker,
    /// Whether the new revision may still write. Each write holds the lock while it is under way.
    is_open: tokio::sync::RwLock<bool>,
    /// This is notified when the new revision must be rolled back.
    failed: Arc<Notify>,
    /// This is notified when there may be something to do, or to report.
    progressed: Notify,
}

impl Rollout {
    /// `failed` is notified when the analysis calls for a rollback.
    pub fn new(plan: RolloutPlan, journal: RolloutJournal, failed: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self {
            journal: Arc::new(journal),
            plan: plan.into(),
            baseline: watch::Sender::new(None),
            candidate: Mutex::default(),
            held: Mutex::default(),
            has_start_failed: false.into(),
            calls: TaskTracker::new(),
            is_open: true.into(),
            failed,
            progressed: Notify::new(),
        })
    }

    /// The deletes that the new plan allows are no longer held.
    pub fn set_plan(&self, plan: RolloutPlan) {
        *self.plan.write() = plan;
        self.held.lock().retain(|delete| !self.allows(delete));
    }

    /// Ends when a step may be over, a delete has been held, or the restore has ended.
    pub async fn progressed(&self) {
        self.progressed.notified().await;
    }

    pub fn held_deletes(&self) -> Vec<HeldDelete> {
        self.held.lock().iter().cloned().collect()
    }

    /// Holds the rollout until these deletes are allowed.
    pub fn hold(&self, deletes: Vec<HeldDelete>) {
        let mut held = self.held.lock();
        for mut delete in deletes.into_iter().filter(|delete| !self.allows(delete)) {
            [&mut delete.object, &mut delete.key].into_iter().for_each(|name| *name = clip(name, MAX_NAME_BYTES));
            let is_listed = held.len() < MAX_LISTED || held.iter().all(|other| other.kind != delete.kind);
            if is_listed && held.insert(delete.clone()) {
                let HeldDelete { kind, object, .. } = delete;
                tracing::warn!(kind, object, "a delete is held, because the old revision would not make it");
            }
        }
        self.progressed.notify_one();
    }

    /// The old revision has come to agree with a delete.
    fn release(&self, delete: &HeldDelete) {
        self.held.lock().remove(delete);
    }

    /// Notes that the new revision's `start` has crashed or given up, and returns whether that calls for a rollback.
    /// One that has written nothing may as well be tried again.
    pub(super) fn start_failed(&self, is_terminal: bool) -> bool {
        let has_failed_before = self.has_start_failed.swap(true, Relaxed);
        (is_terminal || has_failed_before) && !self.journal.is_empty() && self.plan.read().rolls_back
    }

    /// Says why the rollout is held, if it is.
    pub fn hold_reason(&self) -> Option<String> {
        let held = self.held.lock();
        let more = if held.len() > 1 { " and more" } else { "" };
        Some(format!("it wants to delete {}{more}, which the old revision would not", held.first()?))
    }

    /// Says that the old revision cannot be loaded for now, so that no call waits for it.
    pub fn do_without_baseline(&self) {
        self.baseline.send_modify(|baseline| _ = baseline.get_or_insert(None));
    }

    /// Lets go of an old revision that may no longer run. Calls that need one wait until it has been loaded again.
    pub fn drop_baseline(&self) {
        self.baseline.send_replace(None);
    }

    pub(super) fn has_baseline(&self) -> bool {
        self.baseline().is_some()
    }

    /// Whether the old revision has been loaded, or is known to be missing.
    pub(super) fn knows_baseline(&self) -> bool {
        self.baseline.borrow().is_some()
    }

    pub(super) fn set_baseline(&self, baseline: Baseline) {
        // What was held for want of a second opinion can now get one.
        if matches!(self.baseline.send_replace(Some(Some(Arc::new(baseline)))), Some(None)) {
            self.held.lock().clear();
        }
    }

    pub(super) fn candidate(&self) -> Option<Arc<RevisionContext>> {
        self.candidate.lock().clone()
    }

    /// Whether what this key's reconciles have changed has yet to be put back.
    pub(super) fn is_restoring(&self, key: &Key) -> bool {
        self.journal.has_key(key)
    }

    /// Makes a live call of the new revision. `object` is that of a reconcile's key, if it has one.
    pub(super) fn call(
        self: &Arc<Self>,
        context: &Arc<RevisionContext>,
        export: Export,
        object: Option<&Object>,
        journal: Journal,
    ) -> Call {
        *self.candidate.lock() = Some(context.clone());
        let (purpose, writer) = match &export {
            Export::Start => (Purpose::Start, Writer { is_settled: true, ..Writer::default() }),
            Export::Reconcile { controller, key } => {
                let health = self.health_before(context, controller, key, object.map(object_version_of));
                let controller = Some(controller.to_string());
                (
                    Purpose::Reconcile,
                    Writer { key: Some(key.clone()), controller, is_settled: health == KeyHealth::Succeeded },
                )
            }
            Export::Route { .. } => (Purpose::Route, Writer::default()),
            Export::Request => (Purpose::Request, Writer::default()),
        };
        let has_primary =
            |name: &str| context.manifest.controllers.iter().any(|it| it.name == name && !it.primary.is_none());
        let is_gone = || writer.controller.as_deref().is_some_and(has_primary);
        let is_finalizing = object.map_or_else(is_gone, |object| object.is_terminating);
        Call::with_backend(context, purpose, journal, |context| Guarded {
            rollout: self.clone(),
            context,
            export,
            is_finalizing,
            writer,
            opinion: Mutex::default(),
            _in_flight: self.calls.token(),
        })
    }

    /// How the old revision has done on a key. `name` is that of one of the `new` revision's controllers or watches.
    fn health_before(&self, new: &RevisionContext, name: &Arc<str>, key: &Key, version: Option<u64>) -> KeyHealth {
        let Some(baseline) = self.baseline() else { return KeyHealth::Unknown };
        baseline.health.of_key(baseline.peer_of(new, name).as_ref().unwrap_or(name), key, version)
    }

    fn baseline(&self) -> Option<Arc<Baseline>> {
        self.baseline.borrow().clone().flatten()
    }

    async fn dry_run_old(&self, new: &RevisionContext, export: &Export, view: View) -> DryRunOutcome {
        let _ = self.baseline.subscribe().wait_for(Option::is_some).await;
        match self.baseline() {
            Some(baseline) => baseline.dry_run(new, export, view).await,
            None => DryRunOutcome::of(BaselineResult::Stopped),
        }
    }

    fn allows(&self, delete: &HeldDelete) -> bool {
        self.plan.read().allowed_deletes.iter().any(|allowed| delete.is_allowed_by(allowed))
    }
}

/// A kind with its group and without its version, as kubectl takes it.
fn qualified(kind: &Kind) -> String {
    if kind.group().is_empty() { kind.kind.clone() } else { format!("{}.{}", kind.kind, kind.group()) }
}
