//! Keeps the revisions that a Plugin's status names loaded, and has its webhooks use them.

use std::{future::pending, sync::Arc, time::Duration};

use kubegraft_runtime::plugin::{ActivationError, Canary, Cause, Routing, Share, WebhookRevision, Webhooks};
use kubegraft_telemetry::PluginLog;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Updates, until};
use crate::{
    PluginObject,
    inputs::Inputs,
    loader::{Loader, RevisionId},
    modules,
    serve::OperatorContext,
    spec::{Mode, Spec},
    status::{Phase, RecordedRevision},
};

/// A replica that can answer as the running revision is ready after this long, even if the spec's is still loading.
const SPEC_LOADED_WITHIN: Duration = Duration::from_secs(30);

/// The revisions that a Plugin calls for. Each is a spec, and the module's digest if it has run.
#[derive(PartialEq)]
struct Plan {
    stable: Option<(Spec, String)>,
    canary: Option<((Spec, String), Share, u32)>,
    converter: Option<(Spec, String)>,
    /// It is None until the leader has resolved its tag, or if this host cannot read it.
    spec: Option<Spec>,
    generation: i64,
    is_ready: bool,
}

#[derive(Clone)]
pub(super) struct Loaded {
    id: RevisionId,
    pub spec: Spec,
    pub revision: Arc<WebhookRevision>,
}

/// The last generation whose revisions answer here.
#[derive(Clone, Default)]
pub(super) struct Routed {
    pub generation: i64,
    /// Those that the Plugin's spec or status names. The most proven is first.
    pub revisions: Vec<Loaded>,
}

pub(super) struct Revisions<'a> {
    context: &'a OperatorContext,
    webhooks: &'a Webhooks,
    log: &'a PluginLog,
    updates: &'a Updates,
    loader: Loader,
    wake: Arc<Notify>,
    stable: Option<Loaded>,
    canary: Option<Loaded>,
    /// The one in the spec, whether or not it runs.
    latest: Option<Loaded>,
    converter: Option<Loaded>,
    answering: Option<TaskTrackerToken>,
}

impl Plan {
    fn of(plugin: &PluginObject) -> Self {
        let (status, generation) = (&plugin.status, plugin.generation);
        let mut spec = Some(plugin.spec.clone()).filter(|_| plugin.problem.is_none());
        if let Some(oci) = spec.as_mut().and_then(|spec| spec.source.oci.as_mut())
            && modules::reference(oci).is_ok_and(|reference| reference.digest().is_none())
        {
            match status.resolved.as_ref().filter(|resolved| resolved.generation == generation) {
                Some(resolved) => oci.reference.clone_from(&resolved.reference),
                None => spec = None,
            }
        }
        let recorded = |it: &RecordedRevision| (it.spec.with_grants_of(&plugin.spec), it.digest.clone());
        let active = status.active.as_ref().map(recorded);
        let (stable, canary) = match status.rollout_in_progress() {
            Some(rollout) if rollout.phase == Phase::Observing => {
                (rollout.previous.as_ref().map(recorded), active.map(|new| (new, Share::all(), rollout.number)))
            }
            Some(rollout) if rollout.generation == generation => {
                let share = Share { namespaces: rollout.namespaces.clone(), percent: rollout.percent };
                (active, spec.clone().map(|spec| ((spec, rollout.digest.clone()), share, rollout.number)))
            }
            _ => (active, None),
        };
        let converter = plugin.converter.as_ref().map(|converter| converter.to_load(&plugin.spec));
        let converter = converter.filter(|converter| stable.as_ref() != Some(converter));
        Self { stable, canary, converter, spec, generation, is_ready: status.is_ready() }
    }
}

impl<'a> Revisions<'a> {
    pub fn new(
        context: &'a Arc<OperatorContext>,
        webhooks: &'a Webhooks,
        log: &'a Arc<PluginLog>,
        updates: &'a Updates,
        answering: Option<TaskTrackerToken>,
    ) -> Self {
        let wake = Arc::new(Notify::new());
        let (plugin, inputs) = (updates.borrow().clone(), Inputs::new(context.clone(), wake.clone()));
        let loader = Loader::new(context.clone(), &plugin.name, &plugin.uid, log.clone(), inputs);
        let (stable, canary, latest, converter) = (None, None, None, None);
        Self { context, webhooks, log, updates, loader, wake, stable, canary, latest, converter, answering }
    }

    /// Sends `routed` each generation whose revisions answer. It never returns.
    pub async fn follow(&mut self, routed: &watch::Sender<Routed>) {
        let (updates, wake) = (self.updates, self.wake.clone());
        loop {
            let plugin = updates.borrow().clone();
            let plan = Plan::of(&plugin);
            self.loader.inputs.forget();
            self.drop_revoked(&plugin, &plan);
            let converge = async {
                for failures in 0.. {
                    let began = Instant::now();
                    let Err(error) = self.converge(&plugin, &plan, routed).await else { break };
                    tracing::debug!(reason = ?error.cause, error = error.message, "cannot load a revision's webhooks");
                    let Some(delay) = error.retry_delay(failures) else { break };
                    sleep(delay.max(began.elapsed())).await;
                }
                pending().await
            };
            tokio::select! {
                () = converge => {}
                () = wake.notified() => {}
                _ = until(updates, |now| Plan::of(now) != plan) => {}
            }
        }
    }

    /// Requests wait until such a revision has been loaded again, with the grants that are left.
    fn drop_revoked(&mut self, plugin: &PluginObject, plan: &Plan) {
        let spec = &plugin.spec;
        let is_revoked = |loaded: &mut Loaded| {
            spec.revokes(&loaded.spec) || spec.grants.webhooks.lacks(&loaded.spec.grants.webhooks).is_some()
        };
        let dropped = [&mut self.stable, &mut self.canary, &mut self.latest].map(|it| it.take_if(is_revoked));
        let lacks_converter = self.converter.take_if(|loaded| spec.revokes(&loaded.spec)).is_some();
        if lacks_converter
            || dropped[..2].iter().any(Option::is_some)
            || (dropped[2].is_some() && plan.stable.is_none())
        {
            self.webhooks.route(None);
        } else if dropped[2].is_some() {
            self.route(plugin, plan, true);
        }
    }

    /// Loads what runs, and then what the spec asks for, which may take long. Each answers as soon as it can.
    async fn converge(
        &mut self,
        plugin: &PluginObject,
        plan: &Plan,
        routed: &watch::Sender<Routed>,
    ) -> Result<(), ActivationError> {
        let stable = self.load_recorded(plan.stable.as_ref()).await;
        let canary = self.load_recorded(plan.canary.as_ref().map(|(revision, ..)| revision)).await;
        let converter = self.load_recorded(plan.converter.as_ref()).await;
        let mut problem = [&stable, &canary, &converter].into_iter().find_map(|loaded| loaded.as_ref().err().cloned());
        let (stable, canary) = (stable.unwrap_or_default(), canary.unwrap_or_default());
        self.converter = converter.unwrap_or_default();
        if stable.is_some() || canary.is_some() {
            (self.stable, self.canary) = (stable, canary);
            self.route(plugin, plan, true);
        }

        if let Some(spec) = &plan.spec {
            let mut loaded = None;
            if self.answering.is_some() && self.webhooks.routing().is_some() {
                has_certificate(self.context).await;
                loaded = timeout(SPEC_LOADED_WITHIN, self.load(spec, None)).await.ok();
                self.answering.take_if(|_| loaded.is_none());
            }
            let loaded = match loaded {
                Some(loaded) => loaded,
                None => self.load(spec, None).await,
            };
            match loaded {
                Ok(loaded) => self.latest = Some(loaded),
                // The last one stays, as the cluster may have its CRDs.
                Err(error) => problem = problem.or(Some(error)),
            }
        }
        if self.route(plugin, plan, false) {
            has_certificate(self.context).await;
            self.answering = None;
            let revisions = [&self.stable, &self.canary, &self.latest].into_iter().flatten().cloned().collect();
            routed.send_replace(Routed { generation: plan.generation, revisions });
        } else if let Some(error) = &problem {
            self.webhooks.route(Some(Err(self.log.redact(&error.message).into_owned())));
            // A replica that cannot do what another does must not take that one's place.
            self.answering.take_if(|_| !plan.is_ready);
        }
        problem.map_or(Ok(()), Err)
    }

    /// Returns whether any revision answers. The spec's does so by itself only if no other can.
    fn route(&self, plugin: &PluginObject, plan: &Plan, is_loading: bool) -> bool {
        let may_run_alone = self.canary.is_none() && plugin.status.rollout_in(Phase::RolledBack).is_none();
        let stable = self.stable.as_ref().or(self.latest.as_ref().filter(|_| may_run_alone));
        let Some(newest) = self.canary.as_ref().or(stable) else { return false };
        let canary = self.canary.as_ref().zip(plan.canary.as_ref()).map(|(loaded, (_, share, rollout))| Canary {
            revision: loaded.revision.clone(),
            share: share.clone(),
            rollout: *rollout,
            tolerated_failures: plugin.spec.rollout.tolerated_failures,
        });
        let other = self.latest.as_ref().filter(|latest| latest.id != newest.id);
        self.webhooks.route(Some(Ok(Routing {
            stable: stable.or(canary.is_none().then_some(newest)).map(|loaded| loaded.revision.clone()),
            canary,
            other: other.map(|loaded| loaded.revision.clone()),
            converter: self.converter.as_ref().map(|loaded| loaded.revision.clone()),
            is_loading,
            is_dry_run: newest.spec.mode == Mode::DryRun,
        })));
        true
    }

    async fn load_recorded(&mut self, revision: Option<&(Spec, String)>) -> Result<Option<Loaded>, ActivationError> {
        let Some((spec, digest)) = revision else { return Ok(None) };
        let error = match self.load(spec, Some(digest)).await {
            Ok(loaded) => return Ok(Some(loaded)),
            Err(error) => error,
        };
        // One that is loaded stays usable when its source or one of its Secrets goes.
        let is_same = |it: &&Loaded| it.revision.module().digest() == digest && it.spec.with_grants_of(spec) == *spec;
        self.all().find(is_same).cloned().map(Some).ok_or(error)
    }

    async fn load(&mut self, spec: &Spec, digest: Option<&str>) -> Result<Loaded, ActivationError> {
        let loaded = match self.loader.load(spec, digest).await {
            // It may have lost a grant that only its controllers need, and a dry run needs none.
            Err(error) if error.cause == Cause::NotGranted && digest.is_some() => {
                self.loader.load(&Spec { mode: Mode::DryRun, ..spec.clone() }, digest).await?
            }
            loaded => loaded?,
        };
        let known = self.all().find(|known| known.id == loaded.id).map(|known| known.revision.clone());
        let revision = match known {
            Some(revision) => revision,
            None => WebhookRevision::start(self.webhooks, loaded.candidate).await?,
        };
        Ok(Loaded { id: loaded.id, spec: spec.clone(), revision })
    }

    fn all(&self) -> impl Iterator<Item = &Loaded> {
        [&self.stable, &self.canary, &self.latest, &self.converter].into_iter().flatten()
    }
}

async fn has_certificate(context: &OperatorContext) {
    let _ = context.webhooks.trust.subscribe().wait_for(|trust| matches!(trust, Some(Ok(_)))).await;
}
