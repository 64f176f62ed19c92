//! Follows one Plugin object for as long as it exists.
//!
//! The leader runs the revision in the spec. If that fails, it runs the last good revision, which it has recorded in
//! the status. During a rollout it keeps both loaded. A standby runs nothing, but it keeps the recorded revision
//! compiled and its watches synced, so that it can take over quickly.
//!
//! This file chooses between those two roles. `state` has the leader's states and the transitions between them, and
//! the other files have the work that is done in each state.

mod conditions;
mod keep;
mod leader;
mod rollback;
mod rollout;
mod state;

use std::{future::pending, sync::Arc, time::Duration};

use kubegraft_api::model::Severity;
use kubegraft_informer::client::Recoveries;
use kubegraft_runtime::{
    capabilities::events::{EventRecorder, Report},
    plugin::{ActivationError, Plugin},
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use self::{
    keep::KeptModules,
    rollout::{OpenRollout, OtherRevision},
    state::{RevisionAttempt, wait_until},
};
use super::{
    PluginObject,
    claim::{Acquired, Claimant},
    inputs::Inputs,
    loader::{LoadedRevision, Loader},
    publisher::{DesiredStatus, Publisher},
    release,
    removal::{self, Removal},
    serve::OperatorContext,
    status::{RecordedRevision, Status},
};

const FLUSH_EVENTS_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Supervisor {
    context: Arc<OperatorContext>,
    plugin: Plugin,
    /// The latest Plugin object. The channel closes when the object is gone.
    updates: watch::Receiver<Arc<PluginObject>>,
    /// The Plugin object as it was when the supervisor last started over. Its `status` is a stale snapshot, so the
    /// leader reads and changes the `status` below.
    object: Arc<PluginObject>,
    /// The current status. Only the leader uses this, and each claim replaces it.
    status: DesiredStatus,
    /// This is notified when something that a revision depends on changes.
    wake: Arc<Notify>,
    /// The ends of the outages of the home cluster, and of the clusters that a revision has been granted.
    recoveries: Recoveries,
    loader: Loader,
    recorder: EventRecorder,
    /// The revision that `status.active` describes.
    running: Option<LoadedRevision>,
    /// The other revision of a rollout: the new one in the phase Canary, and the old one in Observing.
    other: Option<OtherRevision>,
    /// The rollout that `status.rollout` describes, while it is in progress or is being restored.
    rollout: Option<OpenRollout>,
    kept: KeptModules,
    /// The attempts to run the revision in the spec.
    desired: RevisionAttempt,
    last_good: RevisionAttempt,
    /// The generation of the last active revision whose config has been compared with the spec's Secrets.
    redacted_for: Option<i64>,
    /// The host is not ready until this is dropped, which happens when the first attempts have ended.
    starting: Option<TaskTrackerToken>,
    /// Nor is it until this is dropped, which happens once ending another replica would not stop the plugin.
    behind: Option<TaskTrackerToken>,
    /// The last generation whose webhooks the API server can call.
    registered: watch::Receiver<i64>,
}

impl Supervisor {
    pub fn new(
        context: Arc<OperatorContext>,
        plugin: Plugin,
        updates: watch::Receiver<Arc<PluginObject>>,
        registered: watch::Receiver<i64>,
    ) -> Self {
        let wake = Arc::new(Notify::new());
        let object = updates.borrow().clone();
        let inputs = Inputs::new(context.clone(), wake.clone());
        let mut recoveries = Recoveries::default();
        recoveries.follow([context.host.home()]);
        Self {
            recoveries,
            loader: Loader::new(context.clone(), plugin.name(), &object.uid, plugin.log().clone(), inputs),
            recorder: plugin.span().in_scope(|| EventRecorder::start("host", plugin.log().clone())),
            starting: Some(context.starting.token()),
            behind: Some(context.behind.token()),
            context,
            plugin,
            updates,
            object,
            status: DesiredStatus::default(),
            wake,
            running: None,
            other: None,
            rollout: None,
            kept: KeptModules::default(),
            desired: RevisionAttempt::default(),
            last_good: RevisionAttempt::default(),
            redacted_for: None,
            registered,
        }
    }

    /// Runs until the object is gone, or until the host has been told to stop and the plugin has drained.
    pub async fn run(mut self) {
        let context = self.context.clone();
        let mut updates = self.updates.clone();
        let mut terms = context.term.clone();
        let mut claimant = Claimant::new(context.clone(), updates.clone());
        let (latest, removed) = (updates.clone(), Notify::new());
        loop {
            let term = *terms.borrow_and_update();
            // An uninstall stops the host as it deletes the Plugin, and no later host would finish that.
            let stopped = async {
                context.stop.cancelled().await;
                let object = latest.borrow().clone();
                let uninstall = async {
                    if removal::is_uninstalling(&context, &object).await {
                        removed.notified().await;
                    }
                };
                if term.is_some() {
                    let _ = timeout(context.settings.grace, uninstall).await;
                }
            };
            tokio::select! {
                biased;
                () = stopped => return self.plugin.drain(context.settings.grace).await,
                _ = async { updates.wait_for(|_| false).await.is_err() } => return self.remove(claimant, term.is_some()),
                Ok(()) = async { terms.wait_for(|now| *now != term).await.map(drop) } => {}
                () = self.lead_or_stand_by(&mut claimant, term.is_some(), &removed) => {}
            }
            if term.is_some() {
                // The plugin's `state` is kept, because only the next claim shows whether it has gone stale.
                self.plugin.halt();
                let loaded = self.running.take().or(self.last_good.loaded.take());
                self.drop_revisions();
                self.plugin.end_restore();
                self.rollout = None;
                self.last_good.loaded = loaded;
            }
        }
    }

    /// Returns only if another host takes the Plugin over. `removed` is notified once the Plugin's deletion is complete.
    async fn lead_or_stand_by(&mut self, claimant: &mut Claimant, is_leader: bool, removed: &Notify) {
        if !is_leader {
            return self.stand_by().await;
        }
        let Acquired { written, follows_another } = match claimant.try_acquire().await {
            Some(acquired) => acquired,
            None => tokio::select! {
                acquired = claimant.acquire() => acquired,
                () = self.stand_by() => return,
            },
        };
        // This `state` lacks the other replica's changes, so it would bring back what has been deleted since.
        if follows_another {
            self.plugin.reset();
        }
        self.status = DesiredStatus::new(written.status.clone());
        self.status.update(Status::begin_history);
        self.behind = None;
        self.kept = KeptModules::default();
        let publisher = Publisher::new(self.context.clone(), self.updates.clone(), self.status.clone());
        let state = self.plugin.state().clone();
        let log = self.plugin.log().clone();
        let removal =
            Removal::new(self.context.clone(), self.updates.clone(), self.status.clone(), state.clone(), log.clone());
        let lead_until_deleted = async {
            tokio::select! {
                biased;
                () = removal.until_due() => {}
                () = self.lead() => {}
            }
            self.starting = None;
            self.plugin.drain(self.context.settings.grace).await;
            self.drop_revisions();
            removal.finish().await;
            removed.notify_one();
            // Someone else's finalizer may keep the Plugin.
            pending().await
        };
        tokio::select! {
            biased;
            () = lead_until_deleted => {}
            () = publisher.run(written, &state, &log) => {}
        }
    }

    /// Keeps the revisions that the status records ready to run. It never returns.
    async fn stand_by(&mut self) {
        let mut updates = self.updates.clone();
        let wake = self.wake.clone();
        loop {
            let object = self.start_over();
            let is_behind = self.behind.is_some();
            let prepare = async {
                if let Some(active) = object.status.active.as_ref().filter(|_| !object.spec.suspend) {
                    while let Err(error) = self.prepare_last_good(active).await {
                        self.starting = None;
                        if !object.status.is_ready() || (error.is_permanent() && self.has_replacement().await) {
                            self.behind = None;
                        }
                        self.last_good.failed(error, None);
                        tokio::select! {
                            () = wait_until(self.last_good.due) => {}
                            () = self.recoveries.wait() => self.last_good.retry_now(),
                        }
                    }
                    tracing::info!(digest = active.digest, generation = active.generation, "plugin is on standby");
                    (self.starting, self.behind) = (None, None);
                    self.precompile_for_rollout().await;
                } else {
                    self.last_good = RevisionAttempt::default();
                }
                (self.starting, self.behind) = (None, None);
                pending().await
            };
            let differs = |now: &Arc<PluginObject>| {
                let digest = |it: &PluginObject| it.status.rollout.as_ref().map(|rollout| rollout.digest.clone());
                !now.has_spec_of(&object)
                    || now.status.active != object.status.active
                    || digest(now) != digest(&object)
                    || (is_behind && now.status.is_ready() != object.status.is_ready())
            };
            tokio::select! {
                () = prepare => {}
                () = wake.notified() => {}
                Ok(()) = async { updates.wait_for(differs).await.map(drop) } => {}
            }
        }
    }

    /// Whether this replica's image brings a module that can run in place of the recorded one.
    async fn has_replacement(&mut self) -> bool {
        self.object.spec.source.file.is_some() && self.loader.load(&self.object.spec, None).await.is_ok()
    }

    /// Takes the latest object, and makes both revisions due for an attempt.
    fn start_over(&mut self) -> Arc<PluginObject> {
        self.object = self.updates.borrow().clone();
        self.plugin.log().set_level(self.object.spec.log_level.as_ref().and_then(|level| level.parse().ok()));
        *self.plugin.state().trace_policy.lock() = self.object.spec.record.trace_policy();
        self.loader.inputs.forget();
        self.desired.due = Some(Instant::now());
        self.last_good.due = Some(Instant::now());
        self.redacted_for = None;
        self.object.clone()
    }

    fn drop_revisions(&mut self) {
        self.running = None;
        self.other = None;
        self.desired = RevisionAttempt::default();
        self.last_good = RevisionAttempt::default();
    }

    /// Loads the recorded revision with the current grants, and syncs its watches. It keeps nothing if that revision
    /// runs already, or is the same as the desired one, which is failing.
    async fn prepare_last_good(&mut self, active: &RecordedRevision) -> Result<(), ActivationError> {
        let spec = active.spec.with_grants_of(&self.object.spec);
        let new = match self.loader.load(&spec, Some(&active.digest)).await {
            Ok(new) => new,
            // A copy that is already loaded stays usable when one of its Secrets goes bad.
            Err(error) => {
                self.last_good.loaded.take_if(|loaded| !loaded.satisfies(&active.digest, &spec));
                return self.last_good.loaded.as_mut().ok_or(error)?.prepare(&self.wake).await;
            }
        };
        self.recoveries.follow(new.candidate.clients());
        if self.running.iter().chain(&self.desired.loaded).any(|other| other.id == new.id) {
            self.last_good.loaded = None;
            return Ok(());
        }
        let _replaced = self.last_good.replace(new);
        self.last_good.loaded.as_mut().expect("it was just loaded").prepare(&self.wake).await
    }

    fn record_event(&self, severity: Severity, reason: &str, note: &str) {
        let regarding = &self.updates.borrow().head.clone();
        self.recorder.record(self.context.host.home(), Report { regarding, severity, reason, note });
    }

    /// Stops the plugin without draining it, because it may have moved to another host that is waiting to start it.
    fn remove(mut self, claimant: Claimant, is_leader: bool) {
        self.plugin.halt();
        tracing::info!("plugin removed");
        claimant.set_claimed_elsewhere(false);
        let object = self.updates.borrow().clone();
        let Self { context, recorder, .. } = self;
        let clean_up = async move {
            let has_moved = claimant.release().await;
            if is_leader && !has_moved && removal::after_deletion(&context, &object).await {
                for command in release::commands(&context.settings.namespace, &object) {
                    let note =
                        format!("objects may still carry its finalizers; unless it runs elsewhere, run: {command}");
                    tracing::warn!("{note}");
                    let regarding = &object.head;
                    let report =
                        Report { regarding, severity: Severity::Warning, reason: "FinalizersRemain", note: &note };
                    recorder.record(context.host.home(), report);
                }
            }
            timeout(FLUSH_EVENTS_WITHIN, recorder.flush()).await
        };
        tokio::spawn(clean_up.in_current_span());
    }
}
