//! Takes a new revision through the steps of a rollout.
//!
//! `status.rollout` and the journal's Secret hold all that another leader needs to go on. The host never writes `spec`.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kubegraft_api::model::{Severity, clip};
use kubegraft_common::rate_limit::Backoff;
use kubegraft_runtime::plugin::{
    ActivationError, CallsPaused, Cause, Next, Plugin, Progress, Rollout, RolloutPlan, Share,
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Supervisor;
use crate::{
    journal_secret::JournalSecret,
    loader::{LoadedRevision, RevisionId},
    spec::{Mode, Spec},
    status::{MAX_MESSAGE_BYTES, Phase, RecordedRevision, RolloutStatus, Status, now},
};

const OLD_REVISION_RETRY: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(15) };

/// A rollout whose journal this leader holds.
pub(super) struct OpenRollout {
    number: u32,
    pub rollout: Arc<Rollout>,
    secret: Arc<JournalSecret>,
    _saving: AbortOnDropHandle<()>,
    /// When to try again to load the old revision, if that has failed.
    load_previous_at: Option<Instant>,
}

/// A call that is still in flight must not wait for what will never come.
impl Drop for OpenRollout {
    fn drop(&mut self) {
        self.rollout.journal.set_saved(false);
        self.rollout.do_without_baseline();
    }
}

/// The revision of a rollout that is not `status.active`.
pub(super) struct OtherRevision {
    pub loaded: LoadedRevision,
    pub record: RecordedRevision,
}

/// The rollout of the active revision, and how far its slow start has come unless that is over.
pub(super) type Observed = Option<(Arc<Rollout>, Option<Progress>)>;

/// Runs the active revision, which stays guarded while it is observed.
pub(super) async fn activate(
    plugin: &mut Plugin,
    loaded: &mut LoadedRevision,
    observed: Observed,
) -> Result<CallsPaused, ActivationError> {
    match observed {
        Some((rollout, progress)) => plugin.start_alone(&mut loaded.candidate, &rollout, progress).await,
        None => plugin.activate(&mut loaded.candidate).await,
    }
}

impl RolloutStatus {
    fn progress(&self) -> Progress {
        let share = Share { namespaces: self.namespaces.clone(), percent: self.percent };
        Progress { share, admitted: self.admitted.clone() }
    }

    fn set_progress(&mut self, Progress { share, admitted }: Progress) {
        (self.namespaces, self.percent, self.admitted) = (share.namespaces, share.percent, admitted);
    }

    fn begin_step(&mut self, phase: Phase) {
        (self.phase, self.step, self.since) = (phase, self.step + 1, now());
    }
}

impl Supervisor {
    /// If the desired revision already has keys, this records its new generation and returns true.
    pub(super) async fn keep_if_running(&mut self, id: RevisionId, desired: &RecordedRevision) -> bool {
        let status = self.status.current();
        if status.rollout_in(Phase::Canary).is_none() {
            let is_running = self.running.as_ref().is_some_and(|running| running.id == id);
            if is_running {
                self.status.update(|status| record_active(status, desired.clone()));
            }
            return is_running;
        }
        if self.other.as_ref().is_none_or(|canary| canary.loaded.id != id) {
            return false;
        }
        // If a Secret of the old revision has changed, both revisions are started again.
        if let Some(old) = &status.active
            && self.prepare_last_good(old).await.is_ok()
            && self.last_good.loaded.is_some()
        {
            return false;
        }
        self.other.iter_mut().for_each(|canary| canary.record = desired.clone());
        self.status.update(|status| status.rollout.iter_mut().for_each(|it| it.generation = desired.generation));
        true
    }

    /// Gives keys to the desired revision, which must be loaded. It gets them all at once only if it has the module and
    /// config of the active one, if there is no active one, or if either changes nothing.
    pub(super) async fn activate_desired(&mut self, desired: RecordedRevision) -> Result<(), ActivationError> {
        // A dry run has shown nothing of what the revision does to objects, so the last live one is its baseline.
        let last_live = self.status.current().last_live().filter(|live| !live.has_logic_of(&desired));
        if let Some(live) = last_live.filter(|_| desired.spec.mode == Mode::Live) {
            self.stop_unless_in(Mode::Live);
            self.status.update(|status| status.active = Some(live));
        }
        let active = self.status.current().active;
        let is_same = active.as_ref().is_some_and(|active| active.has_logic_of(&desired));
        if !is_same && self.status.current().rollout_in(Phase::Observing).is_some() {
            self.complete("a later revision has replaced it");
        }
        self.stop_unless_in(desired.spec.mode);
        let is_live = |revision: &RecordedRevision| revision.spec.mode == Mode::Live;
        if let Some(old) = active.filter(|old| !is_same && is_live(old) && is_live(&desired)) {
            return self.roll_out(old, desired).await;
        }
        let was_running = self.running.is_some();
        let observed = self.observed().await?;
        activate(&mut self.plugin, self.desired.loaded.as_mut().expect("it has been loaded"), observed).await?;
        (self.running, self.other) = (self.desired.loaded.take(), None);
        self.record_swap(&desired, was_running);
        self.status.update(|status| record_active(status, desired));
        Ok(())
    }

    /// Begins a rollout, or goes on with the canary in the status.
    async fn roll_out(&mut self, old: RecordedRevision, desired: RecordedRevision) -> Result<(), ActivationError> {
        let mut paused = self.run_old_beside_canary().await?;
        if self.status.current().is_restoring() {
            paused = None;
            self.finish_restore().await?;
        }
        let has_begun = self.status.current().rollout_in(Phase::Canary).is_some();
        let first = Progress {
            share: self.object.spec.rollout.plan().unwrap_or_default().first_share(),
            ..Progress::default()
        };
        self.status.update(|status| {
            let number = status.next_number();
            let RecordedRevision { digest, version, generation, .. } = desired.clone();
            let rollout = status.rollout.take().filter(|_| has_begun).unwrap_or_else(|| {
                let (phase, config_hash, since) = (Phase::Canary, desired.config_hash(), now());
                let mut new =
                    RolloutStatus { number, phase, digest, config_hash, version, since, ..RolloutStatus::default() };
                new.set_progress(first);
                new
            });
            status.rollout = Some(RolloutStatus { generation, ..rollout });
            self.report_not_yet(status, "RollingOut", &format!("version {} is starting", desired.version));
        });
        let rollout = self.open_rollout().await?.expect("one is in progress");
        let progress = self.status.current().rollout.map(|it| it.progress()).unwrap_or_default();

        if self.running.is_some() {
            let (share, loaded) = (progress.share.clone(), self.desired.loaded.as_mut().expect("it has been loaded"));
            self.plugin.start_canary(&mut loaded.candidate, &rollout, progress, paused).await?;
            if !has_begun {
                self.record_step(&desired, &share);
            }
            self.other = self.desired.loaded.take().map(|loaded| OtherRevision { loaded, record: desired });
            return Ok(());
        }
        // With no old revision for the other keys, steps would leave them unserved.
        let progress = Progress { share: Share::all(), ..progress };
        let _ = self.load_baseline(&rollout, old).await;
        let loaded = self.desired.loaded.as_mut().expect("it has been loaded");
        self.plugin.start_alone(&mut loaded.candidate, &rollout, Some(progress)).await?;
        self.running = self.desired.loaded.take();
        self.record_takeover(desired, false);
        Ok(())
    }

    /// Runs the old revision, with the current Secrets and grants, for the keys that a canary does not get.
    /// If this returns Ok and nothing runs, the new revision is to run alone.
    async fn run_old_beside_canary(&mut self) -> Result<CallsPaused, ActivationError> {
        let error = match self.run_last_good().await {
            Err(error) if self.running.is_none() => error,
            ended => return Ok(ended.unwrap_or_default()),
        };
        let canary = self.status.current().rollout_in(Phase::Canary).cloned();
        let plan = self.plan(canary.as_ref().map_or(0, |canary| canary.number));
        let has_steps = !plan.first_share().is_all() && !plan.is_forced;
        if error.cause == Cause::ClusterUnavailable || (has_steps && (canary.is_some() || error.is_outage())) {
            let fix = if has_steps { ". With no steps in spec.rollout, the new one would run alone" } else { "" };
            let message = format!("the old revision cannot run for the other keys: {error}{fix}");
            return Err(ActivationError::transient(error.cause, OLD_REVISION_RETRY, message));
        }
        tracing::warn!(reason = ?error.cause, error = error.message, "the old revision cannot run, so the new one runs alone");
        Ok(None)
    }

    /// Takes up the rollout in the status, if it is in progress or has objects to restore.
    pub(super) async fn open_rollout(&mut self) -> Result<Option<Arc<Rollout>>, ActivationError> {
        let status = self.status.current();
        let is_restoring = status.is_restoring();
        let wanted = status.rollout_in_progress().or(status.rollout.as_ref().filter(|_| is_restoring));
        let Some(wanted) = wanted else { return Ok(None) };
        if self.rollout.as_ref().is_none_or(|open| open.number != wanted.number) {
            let secret = Arc::new(self.journal_secret(wanted.number));
            let journal = secret.load().await.map_err(|error| {
                ActivationError::retry_soon(
                    Cause::ClusterUnavailable,
                    format_args!("cannot read the rollout's journal: {error}"),
                )
            })?;
            journal.set_saved(true);
            let rollout = Rollout::new(self.plan(wanted.number), journal, self.wake.clone());
            rollout.hold(wanted.held_deletes.clone());
            let (saver, journal) = (secret.clone(), rollout.journal.clone());
            let saving = tokio::spawn(async move { saver.keep_saved(journal).await }.in_current_span());
            let _saving = AbortOnDropHandle::new(saving);
            self.rollout =
                Some(OpenRollout { number: wanted.number, rollout, secret, _saving, load_previous_at: None });
        }
        let rollout = self.rollout.as_ref().map(|open| open.rollout.clone());
        rollout.iter().filter(|_| is_restoring).for_each(|rollout| self.plugin.restore(rollout));
        Ok(rollout)
    }

    /// Drops the rollout's journal.
    pub(super) fn close_rollout(&mut self) {
        self.plugin.end_restore();
        // Its copies of modules are swept at once.
        self.kept.retry_at = Some(Instant::now());
        if let Some(secret) = self.rollout.take().map(|open| open.secret.clone()) {
            tokio::spawn(async move { secret.delete().await });
        }
    }

    pub(super) fn journal_secret(&self, number: u32) -> JournalSecret {
        JournalSecret::new(self.context.clone(), self.object.clone(), number)
    }

    /// This must come before the active revision runs, so that it is guarded, or keeps off what is being restored.
    pub(super) async fn observed(&mut self) -> Result<Observed, ActivationError> {
        let rollout = self.open_rollout().await?;
        let progress = self.status.current().rollout_in(Phase::Observing).map(RolloutStatus::progress);
        Ok(rollout.zip(progress.map(|progress| Some(progress).filter(|it| !it.admitted.is_empty()))))
    }

    /// The spec's plan, with what `kubegraft rollout` has asked for.
    fn plan(&self, number: u32) -> RolloutPlan {
        let control = self.object.control.for_rollout(number);
        let mut plan = self.object.spec.rollout.plan().unwrap_or_default();
        plan.allowed_deletes.extend(control.approved);
        RolloutPlan {
            is_paused: control.paused,
            is_forced: control.full,
            webhook_failure: control.webhook_failure,
            ..plan
        }
    }

    pub(super) fn update_plan(&self) {
        self.rollout.iter().for_each(|open| open.rollout.set_plan(self.plan(open.number)));
    }

    /// Takes every step that is due, and reports how far the rollout has come.
    pub(super) async fn advance(&mut self) {
        self.follow_restore().await;
        while let Some(status) = self.status.current().rollout_in_progress().cloned() {
            let analysis = self.plugin.analysis();
            let next = analysis.as_ref().map(|analysis| analysis.next(self.is_interval_over(&status)));
            self.status.update(|status| {
                let Some(rollout) = &mut status.rollout else { return };
                rollout.paused = self.object.control.for_rollout(rollout.number).paused;
                self.rollout.iter().for_each(|open| rollout.held_deletes = open.rollout.held_deletes());
                if let Some(analysis) = &analysis {
                    rollout.set_progress(analysis.progress());
                    rollout.reconciled = analysis.reconciled();
                }
                if let Some(Next::Wait(reason)) = &next {
                    let lacks_old = self.rollout.as_ref().is_some_and(|open| open.load_previous_at.is_some());
                    match reason {
                        None if lacks_old => {}
                        reason => rollout.message = self.status_message(reason.as_deref().unwrap_or_default()),
                    }
                }
                self.report(status);
            });
            match next {
                None | Some(Next::Wait(_)) => break,
                Some(Next::Widen(share)) => {
                    self.plugin.widen(&share);
                    self.status.update(|status| status.rollout.iter_mut().for_each(|it| it.begin_step(Phase::Canary)));
                    self.other.iter().for_each(|canary| self.record_step(&canary.record, &share));
                }
                Some(Next::TakeOver) => {
                    self.plugin.take_over().await;
                    let Some((other, running)) = self.other.as_mut().zip(self.running.as_mut()) else { break };
                    std::mem::swap(running, &mut other.loaded);
                    let desired =
                        std::mem::replace(&mut other.record, self.status.current().active.unwrap_or_default());
                    self.record_takeover(desired, true);
                }
                Some(Next::Complete) => self.complete(if self.other.is_some() { "" } else { &status.message }),
            }
        }
    }

    /// This uses the wall clock, because an earlier leader may have begun the step. The status rounds that time down to
    /// a second, so a second is added to keep from cutting the step short.
    fn is_interval_over(&self, rollout: &RolloutStatus) -> bool {
        let interval = self.plan(rollout.number).interval;
        let since = rollout.since.parse::<Timestamp>().ok();
        let elapsed: Option<Duration> = since.and_then(|since| Timestamp::now().duration_since(since).try_into().ok());
        self.object.control.for_rollout(rollout.number).promoted == Some(rollout.step)
            || interval.is_zero()
            || elapsed.is_some_and(|elapsed| elapsed >= interval + Duration::from_secs(1))
    }

    fn record_step(&self, new: &RecordedRevision, share: &Share) {
        if !share.is_all() {
            let note = format!("version {} has {share}: {}", new.version, new.digest);
            self.record_event(Severity::Normal, "RollingOut", &note);
        }
    }

    fn record_swap(&self, new: &RecordedRevision, was_running: bool) {
        let reason = if was_running { "Swapped" } else { "Started" };
        self.record_event(Severity::Normal, reason, &format!("version {} runs: {}", new.version, new.digest));
    }

    /// Records that the new revision is the active one.
    fn record_takeover(&self, new: RecordedRevision, was_running: bool) {
        self.record_swap(&new, was_running);
        let progress = self.plugin.analysis().map(|analysis| analysis.progress()).unwrap_or_default();
        self.status.update(|status| {
            let previous = status.active.replace(new);
            if let Some(rollout) = &mut status.rollout {
                rollout.begin_step(Phase::Observing);
                rollout.set_progress(progress);
                rollout.previous = previous;
                rollout.message.clear();
            }
        });
    }

    /// Ends the rollout, after which there is no rollback.
    fn complete(&mut self, message: &str) {
        self.plugin.end_analysis();
        self.other = None;
        self.close_rollout();
        self.status.update(|status| {
            let Some((rollout, active)) = status.rollout.as_mut().zip(status.active.clone()) else { return };
            rollout.end(Phase::Complete, message.to_owned());
            let number = rollout.number;
            status.record_complete(&active, Some(number));
        });
        tracing::info!("rollout is complete");
    }

    /// Loads the revision that a rollback would return to, if the phase is Observing and it is not loaded.
    pub(super) async fn load_previous(&mut self) {
        let previous = self.status.current().rollout_in(Phase::Observing).and_then(|it| it.previous.clone());
        let is_due = |open: &&OpenRollout| open.load_previous_at.is_none_or(|at| at <= Instant::now());
        let rollout = self.rollout.as_ref().filter(is_due).map(|open| open.rollout.clone());
        let Some((previous, rollout)) =
            previous.zip(rollout).filter(|_| self.other.is_none() && self.running.is_some())
        else {
            return;
        };
        let error = self.load_baseline(&rollout, previous).await.err();
        let retry_at = error.as_ref().map(|_| Instant::now() + OLD_REVISION_RETRY.longest);
        self.rollout.iter_mut().for_each(|open| open.load_previous_at = retry_at);
        if let Some(error) = error {
            let message =
                self.status_message(&format!("it cannot be rolled back, as the old revision cannot run: {error}"));
            self.status.update(|status| status.rollout.iter_mut().for_each(|it| it.message.clone_from(&message)));
        }
    }

    /// An old revision that has lost a grant can still be asked what it would do, since a dry run needs none.
    async fn load_baseline(&mut self, rollout: &Rollout, record: RecordedRevision) -> Result<(), ActivationError> {
        let spec = record.spec.with_grants_of(&self.object.spec);
        let load = async {
            let mut loaded = match self.loader.load(&spec, Some(&record.digest)).await {
                Err(error) if error.cause == Cause::NotGranted => {
                    self.loader.load(&Spec { mode: Mode::DryRun, ..spec }, Some(&record.digest)).await?
                }
                loaded => loaded?,
            };
            loaded.prepare(&self.wake).await.map(|()| loaded)
        };
        let loaded = load.await.inspect_err(|_| rollout.do_without_baseline())?;
        self.plugin.set_baseline(rollout, &loaded.candidate);
        self.other = Some(OtherRevision { loaded, record });
        Ok(())
    }

    /// Has a standby compile the second revision of a rollout, so that it can take that over quickly too.
    pub(super) async fn precompile_for_rollout(&mut self) {
        let status = &self.object.status;
        let (mut spec, digest) = match &status.rollout {
            Some(RolloutStatus { previous: Some(previous), .. }) => (previous.spec.clone(), &previous.digest),
            Some(RolloutStatus { phase: Phase::Canary, digest, .. }) => (self.object.spec.clone(), digest),
            _ => return,
        };
        let resolved = status.resolved.as_ref().filter(|_| status.rollout_in(Phase::Canary).is_some());
        if let Some((oci, resolved)) = spec.source.oci.as_mut().zip(resolved) {
            oci.reference.clone_from(&resolved.reference);
        }
        match self.loader.precompile(&spec, digest).await {
            Ok(()) => tracing::info!(digest, "rollout is on standby"),
            Err(error) => {
                tracing::debug!(reason = ?error.cause, error = error.message, "cannot prepare for the rollout");
            }
        }
    }

    pub(super) fn status_message(&self, message: &str) -> String {
        clip(&self.plugin.log().redact(message), MAX_MESSAGE_BYTES)
    }
}

/// A complete rollout stays in the status for as long as it is the one that brought in the active module and config.
fn record_active(status: &mut Status, active: RecordedRevision) {
    let is_same = status.active.as_ref().is_some_and(|before| before.has_logic_of(&active));
    if status.rollout_in(Phase::Observing).is_none() && active.spec.mode == Mode::Live {
        status.record_complete(&active, None);
    }
    status.rollout.take_if(|rollout| !is_same && rollout.phase == Phase::Complete);
    let brought_it_in = status.rollout.iter_mut().filter(|it| matches!(it.phase, Phase::Observing | Phase::Complete));
    brought_it_in.for_each(|rollout| rollout.generation = active.generation);
    status.active = Some(active);
}
