//! What the leader does for one Plugin in each [`State`].

use std::{future::pending, time::Duration};

use kubegraft_api::model::Severity;
use kubegraft_runtime::plugin::{ActivationError, CallsPaused, Cause};
use tokio::time::{sleep, timeout};

use super::{
    Supervisor,
    rollout::activate,
    state::{RevisionAttempt, State, wait_until},
};
use crate::{
    FinalizerScope, inline_config, modules,
    spec::{Mode, Spec},
    status::{ConditionType::Ready, Phase, RecordedRevision, Resolved},
    webhooks::REGISTERED_WITHIN,
};

/// A failover that takes less time than this leaves the Ready condition as it is.
const READY_GRACE: Duration = Duration::from_secs(1);

impl Supervisor {
    /// Runs the state machine, and starts it over whenever the spec or an input changes. It never returns.
    pub(super) async fn lead(&mut self) {
        let mut updates = self.updates.clone();
        let wake = self.wake.clone();
        loop {
            let object = self.start_over();
            self.enforce().await;
            let converge = async {
                let mut state = State::Resuming;
                loop {
                    state = self.step(state).await;
                }
            };
            tokio::select! {
                () = converge => {}
                () = wake.notified() => {}
                Ok(()) = async { updates.wait_for(|now| !now.has_spec_of(&object)).await.map(drop) } => {}
            }
        }
    }

    /// Does the work of one state, and returns the next state. The work may be cancelled at any await.
    async fn step(&mut self, state: State) -> State {
        match state {
            State::Resuming => self.resume().await,
            State::RedactingStatus => self.redact_status().await,
            State::Activating => self.try_desired().await,
            State::FallingBack => self.try_last_good().await,
            State::KeepingModules => self.keep_modules().await,
            State::Advancing => self.advance().await,
            State::Reporting => {
                // The active revision may just have been replaced, after which more of its config can be redacted.
                self.redact_status().await;
                self.status.update(|status| self.report(status));
                self.starting = None;
            }
            State::LoadingPrevious => self.load_previous().await,
            State::Waiting(due) => {
                let rollout = &self.rollout;
                let progressed = async {
                    match rollout {
                        Some(open) => open.rollout.progressed().await,
                        None => pending().await,
                    }
                };
                tokio::select! {
                    () = wait_until(due.into_iter().chain(self.kept.retry_at).min()) => {}
                    () = progressed => {}
                    () = self.recoveries.wait() => {
                        self.desired.retry_now();
                        self.last_good.retry_now();
                        self.kept.retry_at = None;
                    }
                }
            }
        }
        state.next(&self.desired, &self.last_good, self.rollout.is_some() || self.status.current().is_restoring())
    }

    /// Stops what may no longer run. This comes before anything slow, and a new spec does not interrupt it.
    async fn enforce(&mut self) {
        if let Some(running) = &self.running {
            if let Some(revoked) = running.revoked() {
                tracing::warn!(reason = ?revoked.cause, error = revoked.message, "the right to a watch has ended");
                self.stop_running();
            } else if self.object.spec.revokes(&running.spec) {
                tracing::info!("a grant was revoked");
                self.stop_running();
            }
        }
        self.enforce_rollout().await;
        if self.object.spec.suspend {
            self.plugin.drain(self.context.settings.grace).await;
            self.drop_revisions();
        }
    }

    /// Stops the active revision. It stays loaded, because its Secrets may not be there to load it again.
    pub(super) fn stop_running(&mut self) {
        self.last_good.loaded = self.running.take();
        self.plugin.halt();
    }

    /// A revision that is already loaded runs first, because the spec may take long to fetch, or to fail.
    /// That is skipped during a canary, because the old revision would get the canary's keys for a moment.
    async fn resume(&mut self) {
        let has_canary = self.status.current().rollout_in(Phase::Canary).is_some();
        if self.running.is_none() && self.last_good.loaded.is_some() && !has_canary {
            let status = self.status.clone();
            let generation = self.object.generation;
            let report_delay = async {
                sleep(READY_GRACE).await;
                status.update(|status| status.set(Ready, generation, false, "Loading", ""));
                pending().await
            };
            tokio::select! {
                () = self.try_last_good() => {}
                () = report_delay => {}
            }
        }
        if !self.object.spec.suspend {
            self.status.update(|status| self.report_loading(status));
        }
    }

    /// This reads Secrets, so it is done only once for each active revision.
    async fn redact_status(&mut self) {
        let active = self.status.current().active.map(|active| active.generation);
        let Self { object, loader, status, plugin, .. } = &*self;
        if self.redacted_for != active
            && inline_config::replace_with_secret_refs(&object.spec, &loader.inputs, status, plugin.log()).await
        {
            self.redacted_for = active;
        }
    }

    async fn try_desired(&mut self) {
        let Err(error) = self.run_desired().await else {
            self.desired = RevisionAttempt::default();
            self.last_good = RevisionAttempt::default();
            return;
        };
        self.end_canary_after(&error).await;
        if self.desired.failed(error.clone(), self.plugin.running_digest().as_deref()) {
            self.record_event(Severity::Warning, &format!("{:?}", error.cause), &error.message);
        }
        // The error is reported now, because falling back may take a while.
        self.status.update(|status| self.report_outdated(status));
    }

    async fn run_desired(&mut self) -> Result<(), ActivationError> {
        let load = async {
            if let Some(problem) = &self.object.problem {
                return Err(ActivationError::permanent(Cause::InvalidSpec, problem));
            }
            let spec = self.pinned_spec().await?;
            self.loader.load(&spec, None).await
        };
        let new = load.await.inspect_err(|_| self.desired.loaded = None)?;
        self.recoveries.follow(new.candidate.clients());
        let module = new.candidate.revision.module();
        let mut desired = RecordedRevision {
            digest: module.digest().to_owned(),
            version: module.version(),
            generation: self.object.generation,
            spec: new.spec.clone(),
        };
        self.status.current().active.iter().for_each(|active| desired.keep_roles_of(active));
        self.abort_if_replaced_by(&desired).await;
        self.refuse_if_rolled_back(&desired)?;
        if self.keep_if_running(new.id, &desired).await {
            return Ok(());
        }

        let _replaced = self.desired.replace(new);
        let loaded = self.desired.loaded.as_mut().expect("it was just loaded");
        if loaded.candidate.revision.manifest().has_webhooks() {
            // Its own writes go through them, and so do those of whoever waits for the Plugin to be ready.
            let generation = self.object.generation;
            let _ = timeout(REGISTERED_WITHIN, self.registered.wait_for(|known| *known >= generation)).await;
        }
        loaded.prepare(&self.wake).await?;
        let scopes = FinalizerScope::all_of(&loaded.candidate, &loaded.spec).await?;
        if loaded.spec.mode == Mode::Live {
            self.status.update(|status| status.add_finalizers(scopes));
        }
        self.activate_desired(desired).await
    }

    /// Returns the spec, with a tag replaced by the digest that it had when this generation was first seen.
    async fn pinned_spec(&self) -> Result<Spec, ActivationError> {
        let mut spec = self.object.spec.clone();
        let generation = self.object.generation;
        let mut resolved = None;
        if let Some(oci) = &mut spec.source.oci
            && let tagged = modules::reference(oci)?
            && tagged.digest().is_none()
        {
            let is_current =
                |it: &Resolved| it.generation == generation && it.reference.starts_with(&format!("{tagged}@"));
            oci.reference = match self.status.current().resolved.filter(is_current) {
                Some(earlier) => earlier.reference,
                None => modules::resolve(oci, &self.loader.inputs).await?,
            };
            resolved = Some(Resolved { generation, reference: oci.reference.clone() });
        }
        self.status.update(|status| status.resolved = resolved);
        Ok(spec)
    }

    async fn try_last_good(&mut self) {
        let error = self.run_last_good().await.err();
        let running_digest = self.plugin.running_digest();
        self.last_good.record_fallback_result(error, &self.desired, self.running.is_some(), running_digest.as_deref());
    }

    pub(super) async fn run_last_good(&mut self) -> Result<CallsPaused, ActivationError> {
        let Some(active) = self.status.current().active else { return Ok(None) };
        self.prepare_last_good(&active).await?;
        let Some(mode) = self.last_good.loaded.as_ref().map(|loaded| loaded.spec.mode) else { return Ok(None) };
        self.stop_unless_in(mode);
        let observed = self.observed().await?;
        let loaded = self.last_good.loaded.as_mut().expect("it was just seen");
        let paused = activate(&mut self.plugin, loaded, observed).await?;
        self.running = self.last_good.loaded.take();
        self.other = None;
        Ok(paused)
    }

    /// A revision cannot go on running while one in another mode starts, because the two share no `state`.
    pub(super) fn stop_unless_in(&mut self, mode: Mode) {
        if self.running.take_if(|running| running.spec.mode != mode).is_some() {
            self.other = None;
            self.plugin.halt();
        }
    }
}
