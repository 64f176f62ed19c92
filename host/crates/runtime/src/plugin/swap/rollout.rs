//! A swap in steps, which can be taken back.

use std::sync::{Arc, atomic::Ordering};

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{CallsPaused, Plugin, StartedRevision, candidate::Candidate};
use crate::plugin::{
    revision::{ActivationError, ActiveRevision, RevisionTasks},
    rollout::{Analysis, Baseline, Progress, Rollout, Share},
    work::Controller,
};

/// A revision that runs beside the current one. The two share the queues that they have in common.
pub(super) struct Canary {
    pub controllers: Vec<Arc<Controller>>,
    running: RevisionTasks,
}

#[doc(hidden)]
impl Plugin {
    /// The analysis of the revision that is being rolled out, if that runs.
    pub fn analysis(&self) -> Option<Arc<Analysis>> {
        self.state.analysis.read().clone()
    }

    /// Like [`Self::activate`], but the current revision keeps each key until slow start gives it to the candidate.
    pub async fn start_canary(
        &mut self,
        candidate: &mut Candidate,
        rollout: &Arc<Rollout>,
        progress: Progress,
        paused: CallsPaused,
    ) -> Result<(), ActivationError> {
        let old = self.state.current.read().clone().expect("a canary starts beside a running revision");
        rollout.set_baseline(baseline_of(&old));
        let started = self.start_revision(candidate, paused, Some(rollout)).await?;
        let StartedRevision { revision, controllers, paused: _paused } = started;
        let share = progress.share.clone();
        let analysis = Analysis::new(rollout.clone(), revision.clone(), Some(progress), false);
        self.state.analysis.write().replace(analysis.clone());
        for (controller, declared) in controllers.iter().zip(&revision.context.manifest.controllers) {
            let position = self.controllers.iter().position(|current| Arc::ptr_eq(current, controller));
            let before = position.map(|at| old.context.manifest.controllers[at].workers);
            // Either revision may depend on running no more keys at once than it asked for.
            controller.queue.workqueue.set_workers(before.map_or(declared.workers, |it| it.min(declared.workers)));
        }
        self.state.publish_selection();
        self.running.iter_mut().filter(|_| analysis.runs_alone()).for_each(RevisionTasks::stop);
        self.canary = Some(Canary { controllers, running: revision.listen() });
        log_share(&revision, &share);
        analysis.begin_slow_start();
        Ok(())
    }

    /// Like [`Self::activate`], for a revision that is being rolled out while the old one does not run. With `progress`,
    /// a key waits until slow start admits it. Without, the revision has had all keys before.
    pub async fn start_alone(
        &mut self,
        candidate: &mut Candidate,
        rollout: &Arc<Rollout>,
        progress: Option<Progress>,
    ) -> Result<CallsPaused, ActivationError> {
        let is_starting = progress.is_some();
        // The old revision is loaded later, and a `start` that has passed before need not wait for it.
        let guard = Some(rollout).filter(|rollout| is_starting && rollout.knows_baseline());
        let StartedRevision { revision, controllers, paused } = self.start_revision(candidate, None, guard).await?;
        let analysis = Analysis::new(rollout.clone(), revision.clone(), progress, true);
        let run = if is_starting { ActiveRevision::listen } else { ActiveRevision::run };
        self.switch_to(revision, controllers, Some(analysis.clone()), run);
        if is_starting {
            analysis.begin_slow_start();
        }
        Ok(paused)
    }

    /// Gives a rollout an old revision that does not run, to compare the new one with.
    pub fn set_baseline(&self, rollout: &Rollout, old: &Candidate) {
        let context = old.context(self.name(), self.resources.clone());
        rollout.set_baseline(Baseline { module: old.revision.module.clone(), context, health: Arc::default() });
    }

    /// Lets slow start give the canary more of the keys.
    pub fn widen(&mut self, share: &Share) {
        if let Some(analysis) = self.analysis() {
            log_share(&analysis.candidate, share);
            analysis.widen(share.clone());
        }
    }

    /// Makes the canary the current revision. Its analysis goes on.
    pub async fn take_over(&mut self) {
        let Some((analysis, canary)) = self.analysis().zip(self.canary.as_ref()) else { return };
        let _paused = match self.keeps_all_controllers(&canary.controllers) {
            true => None,
            false => Some(self.state.limiter.pause_when_quiet().await),
        };
        let Canary { controllers, running } = self.canary.take().expect("it was just seen");
        analysis.take_over();
        self.switch_to(analysis.candidate.clone(), controllers, Some(analysis), |_| running);
    }

    /// Ends any analysis, and stops any canary.
    pub fn end_analysis(&mut self) {
        let ended = self.state.analysis.write().take();
        ended.iter().filter(|analysis| analysis.is_current()).for_each(|analysis| analysis.admit_all());
        self.canary = None;
        self.state.publish_selection();
        self.set_workers();
    }

    pub fn count_rollback(&self) {
        self.state.rollbacks.fetch_add(1, Ordering::Relaxed);
    }

    /// Begins to put back what a rollout has changed. The keys that it wrote for wait until theirs has been. The caller
    /// then activates the old revision.
    pub fn restore(&mut self, rollout: &Arc<Rollout>) {
        self.analysis().iter().for_each(|analysis| analysis.stop());
        if self.state.restoring.write().replace(rollout.clone()).is_none_or(|other| !Arc::ptr_eq(&other, rollout)) {
            self.restore = None;
        }
        self.resume_restore();
    }

    /// Whether a restore has begun, and has not been forgotten.
    pub fn is_restoring(&self) -> bool {
        self.restore.is_some()
    }

    /// Forgets the restore, whether or not it has ended.
    pub fn end_restore(&mut self) {
        self.state.restoring.write().take();
        self.restore = None;
    }

    /// After a change of leader, a restore needs a revision that runs for its credentials.
    pub(super) fn resume_restore(&mut self) {
        let Some(rollout) = self.state.restoring.read().clone().filter(|_| self.restore.is_none()) else { return };
        let current = self.state.current.read().clone().filter(|_| self.analysis().is_none());
        match &current {
            Some(old) if !rollout.has_baseline() => rollout.set_baseline(baseline_of(old)),
            _ => rollout.do_without_baseline(),
        }
        match rollout.candidate().or(current.map(|old| old.context.clone())) {
            Some(context) => {
                let restore = async move { rollout.restore(&context).await };
                self.restore = Some(AbortOnDropHandle::new(tokio::spawn(restore.instrument(self.span()))));
            }
            None if rollout.journal.is_empty() => rollout.journal.end_restore(),
            None => {}
        }
    }
}

fn baseline_of(old: &ActiveRevision) -> Baseline {
    Baseline { module: old.module.clone(), context: old.context.clone(), health: old.health.clone() }
}

fn log_share(ActiveRevision { module, .. }: &ActiveRevision, Share { namespaces, percent }: &Share) {
    let namespaces = Some(namespaces.join(",")).filter(|names| !names.is_empty());
    tracing::info!(digest = module.digest(), version = module.version(), percent, namespaces, "canary runs");
}
