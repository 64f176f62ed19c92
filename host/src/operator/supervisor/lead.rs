//! What the leader does for one Plugin.

use std::{future::pending, time::Duration};

use tokio::time::sleep;

use super::{Lane, Supervisor, wait_until};
use crate::{
    capabilities::{Confinement, Severity},
    operator::{
        FinalizerSite, PluginObject, modules,
        publisher::Publisher,
        spec::Spec,
        status::{
            Active,
            ConditionType::{Ready, UpToDate},
            Resolved, Status,
        },
    },
    plugin::{Cause, Setback, version_of},
};

/// A hand-over that takes less leaves Ready as it is.
const UNNOTICED_GAP: Duration = Duration::from_secs(1);

impl Supervisor {
    /// Never ends.
    pub(super) async fn lead(&mut self, publisher: &Publisher) {
        let (mut objects, wake) = (self.object.clone(), self.wake.clone());
        loop {
            let object = self.begin();
            self.enforce(&object).await;
            tokio::select! {
                () = self.converge(&object, publisher) => {}
                () = wake.notified() => {}
                Ok(()) = async { objects.wait_for(|now| now.generation != object.generation).await.map(drop) } => {}
            }
        }
    }

    /// Stops what may no longer run, before anything slow is tried.
    async fn enforce(&mut self, object: &PluginObject) {
        if let Some(running) = &self.running {
            if let Some(revoked) = running.revoked() {
                tracing::warn!(reason = revoked.message, "the right to a watch has ended");
                self.running = None;
                self.plugin.halt();
            } else if object.spec.revokes(&running.spec) {
                tracing::info!("a grant was revoked");
                // It goes on holding its watches for whatever comes next.
                self.last_good.staged = self.running.take();
                self.plugin.halt();
            }
        }
        if object.spec.suspend {
            self.plugin.drain(self.site.settings.grace).await;
            (self.running, self.wanted, self.last_good) = Default::default();
        }
    }

    /// Tries until there is nothing left to try, and then waits for ever.
    async fn converge(&mut self, object: &PluginObject, publisher: &Publisher) {
        // What a standby kept warm goes first, since the spec may take long to fetch, or to fail.
        if self.running.is_none() && self.last_good.staged.is_some() {
            let report_gap = async {
                sleep(UNNOTICED_GAP).await;
                publisher.update(|status| status.set(Ready, object.generation, false, "Loading", ""));
                pending().await
            };
            tokio::select! {
                () = self.try_last_good(object, publisher) => {}
                () = report_gap => {}
            }
        }
        if !object.spec.suspend {
            publisher.update(|status| self.report_loading(object, status));
        }
        loop {
            if self.wanted.is_due() {
                self.try_wanted(object, publisher).await;
            }
            if self.wanted.setback.is_some() && self.last_good.is_due() {
                self.try_last_good(object, publisher).await;
            }
            publisher.update(|status| self.report(object, status));
            self.starting = None;
            wait_until([self.wanted.due, self.last_good.due].into_iter().flatten().min()).await;
        }
    }

    async fn try_wanted(&mut self, object: &PluginObject, publisher: &Publisher) {
        match self.run_wanted(object, publisher).await {
            Ok(active) => {
                (self.wanted, self.last_good) = Default::default();
                publisher.update(|status| status.active = Some(active));
            }
            Err(setback) => {
                let (reason, note) = (format!("{:?}", setback.cause), setback.message.clone());
                if self.wanted.failed(setback, self.plugin.running_digest().as_deref()) {
                    self.announce(Severity::Warning, &reason, &note);
                }
                // Falling back may take a while, and need not hold up the news.
                publisher.update(|status| self.report_outdated(object, status));
            }
        }
    }

    async fn run_wanted(&mut self, object: &PluginObject, publisher: &Publisher) -> Result<Active, Setback> {
        let load = async {
            if let Some(problem) = &object.problem {
                return Err(Setback::lasting(Cause::InvalidSpec, problem));
            }
            let spec = self.pinned(object, publisher).await?;
            Ok((self.loader.load(&spec, None).await?, spec))
        };
        let ((id, revision), spec) = load.await.inspect_err(|_| self.wanted.staged = None)?;
        let (digest, version) = (revision.module().digest().to_owned(), version_of(revision.module()));
        let active = Active { digest, version, generation: object.generation, spec: spec.clone() };
        if self.running.as_ref().is_some_and(|running| running.id == id) {
            return Ok(active);
        }

        let _replaced = self.wanted.stage(&self.site.host, id, spec, revision)?;
        let staged = self.wanted.staged.as_mut().expect("it was just staged");
        staged.prepare(&self.wake).await?;
        let sites = FinalizerSite::all_of(&staged.candidate, &Confinement(staged.spec.namespaces.clone())).await;
        publisher.update(|status| status.add_finalizers(sites));
        self.plugin.activate(&mut staged.candidate).await?;
        let reason = if self.running.is_some() { "Swapped" } else { "Started" };
        self.running = self.wanted.staged.take();
        self.announce(Severity::Normal, reason, &format!("version {} runs: {}", active.version, active.digest));
        Ok(active)
    }

    /// The spec, with a tag replaced by what it meant when this generation was first seen.
    async fn pinned(&self, object: &PluginObject, publisher: &Publisher) -> Result<Spec, Setback> {
        let (mut spec, generation) = (object.spec.clone(), object.generation);
        let mut resolved = None;
        if let Some(oci) = &mut spec.source.oci
            && let tagged = modules::reference(oci)?
            && tagged.digest().is_none()
        {
            let is_current =
                |it: &Resolved| it.generation == generation && it.reference.starts_with(&format!("{tagged}@"));
            oci.reference = match publisher.current().resolved.filter(is_current) {
                Some(earlier) => earlier.reference,
                None => modules::resolve(oci, &self.loader.inputs).await?,
            };
            resolved = Some(Resolved { generation, reference: oci.reference.clone() });
        }
        publisher.update(|status| status.resolved = resolved);
        Ok(spec)
    }

    async fn try_last_good(&mut self, object: &PluginObject, publisher: &Publisher) {
        let run = async {
            let Some(active) = publisher.current().active else { return Ok(()) };
            self.prepare_last_good(&active, object).await?;
            if let Some(staged) = &mut self.last_good.staged {
                self.plugin.activate(&mut staged.candidate).await?;
                self.running = self.last_good.staged.take();
            }
            Ok::<_, Setback>(())
        };
        match run.await {
            // What holds up the spec's revision too is retried, and reported, for that one.
            Err(setback) if self.wanted.setback.as_ref().is_none_or(|other| other.message != setback.message) => {
                let _span = tracing::error_span!("fallback", revision = "last good").entered();
                self.last_good.failed(setback, self.plugin.running_digest().as_deref());
            }
            _ => {
                self.last_good = Lane::default();
                self.last_good.due = self.wanted.due.filter(|_| self.running.is_none());
            }
        }
    }

    fn report_loading(&self, object: &PluginObject, status: &mut Status) {
        if self.running.is_none() && status.condition(Ready).is_none_or(|ready| ready.is_true()) {
            status.set(Ready, object.generation, false, "Loading", "");
        }
        if status.observed_generation != object.generation {
            status.set(UpToDate, object.generation, false, "Loading", "");
        }
    }

    fn report_outdated(&self, object: &PluginObject, status: &mut Status) {
        if let Some(Setback { cause, message, .. }) = &self.wanted.setback {
            status.set(UpToDate, object.generation, false, &format!("{cause:?}"), &self.plugin.log().redact(message));
        }
    }

    fn report(&self, object: &PluginObject, status: &mut Status) {
        let generation = object.generation;
        status.observed_generation = generation;
        if object.spec.suspend {
            return [Ready, UpToDate].into_iter().for_each(|kind| {
                status.set(kind, generation, false, "Suspended", "spec.suspend is set");
            });
        }
        if self.wanted.setback.is_none() {
            status.set(UpToDate, generation, true, "Current", "");
        }
        self.report_outdated(object, status);
        match (&self.running, &self.wanted.setback) {
            (None, Some(Setback { cause, message, .. })) => {
                let fallback = self.last_good.setback.as_ref();
                let fallback = fallback.map(|other| format!(". The last good revision cannot run either: {other}"));
                let message = format!("{message}{}", fallback.unwrap_or_default());
                status.set(Ready, generation, false, &format!("{cause:?}"), &self.plugin.log().redact(&message));
            }
            (_, Some(_)) => status.set(Ready, generation, true, "Running", "the last good revision runs"),
            (_, None) => status.set(Ready, generation, true, "Running", ""),
        }
    }
}
