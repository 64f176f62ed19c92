//! Takes a local plugin from one revision to the next, by the same rollout as under `serve`.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use kubegraft_api::interface::Info;
use kubegraft_informer::client::Recoveries;
use kubegraft_runtime::grants::Confinement;
use kubegraft_runtime::plugin::{
    ActivationRetries, Canary, Candidate, Cause, Host, Next, Plugin, Progress, Revision, Rollout, RolloutJournal,
    RolloutPlan,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::webhooks::{LocalServer, LocalWebhooks, is_same};

const ADVANCE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Upgrader {
    pub plugin: Plugin,
    host: Host,
    /// Without one, each revision gets all keys at once.
    plan: Option<RolloutPlan>,
    /// The last revision whose rollout is complete.
    good: Option<Revision>,
    current: Option<Upgrade>,
    /// The revisions that were rolled back, each with the reason.
    rolled_back: Vec<(Revision, String)>,
    failed: Arc<Notify>,
    /// It is None until a revision has a webhook to serve.
    webhooks: Option<LocalWebhooks>,
    /// How many rollouts have begun.
    rollouts: u32,
}

/// A rollout that has not ended.
struct Upgrade {
    new: Revision,
    rollout: Arc<Rollout>,
    step_began: Instant,
    /// Whether it is being taken back.
    is_ending: bool,
    was_held: bool,
}

impl Upgrader {
    pub fn new(host: Host, plugin: Plugin, plan: Option<RolloutPlan>) -> Self {
        Self {
            plugin,
            host,
            plan,
            good: None,
            current: None,
            rolled_back: Vec::new(),
            failed: Arc::default(),
            webhooks: None,
            rollouts: 0,
        }
    }

    /// The plugin's last writes go through its webhooks, so those stop after it.
    pub async fn stop(self, grace: Duration) {
        self.plugin.stop(grace).await;
        if let Some(webhooks) = self.webhooks {
            webhooks.unregister().await;
        }
    }

    /// Has the API server call the webhooks of a revision that is about to be deployed. It returns the revision's info,
    /// with the CRDs as they are to be installed.
    pub async fn register_webhooks(
        &mut self,
        server: &Arc<LocalServer>,
        confinement: &Confinement,
        revision: &Revision,
    ) -> Result<Info> {
        if self.webhooks.is_none() && revision.manifest().has_webhooks() {
            let mut webhooks = LocalWebhooks::new(&self.host, server, &self.plugin, confinement).await?;
            for running in self.good.iter().chain(self.current.iter().map(|upgrade| &upgrade.new)) {
                webhooks.load(running).await?;
            }
            self.webhooks = Some(webhooks);
        }
        let Some(webhooks) = &mut self.webhooks else { return Ok(revision.module().info().clone()) };
        webhooks.load(revision).await?;
        let info = webhooks.take_crds(revision).await?;
        self.route_webhooks();
        self.webhooks.as_mut().expect("they were just seen").register(revision).await.map(|()| info)
    }

    /// Has the webhooks' requests go where the keys do.
    fn route_webhooks(&mut self) {
        let upgrade = self.current.as_ref().filter(|upgrade| !upgrade.is_ending).zip(self.plugin.analysis());
        let (rollout, tolerated_failures) = (self.rollouts, self.plan.as_ref().map_or(0, |it| it.tolerated_failures));
        let canary = upgrade.map(|(upgrade, analysis)| {
            let share = analysis.progress().share;
            (&upgrade.new, move |revision| Canary { revision, share, rollout, tolerated_failures })
        });
        if let Some(webhooks) = &mut self.webhooks {
            webhooks.route(self.good.as_ref(), canary);
        }
    }

    /// Registers the webhooks of the revision that runs, after another has been rejected or rolled back.
    pub async fn follow_with_webhooks(&mut self) {
        self.route_webhooks();
        if let Some((running, webhooks)) = self.latest().cloned().zip(self.webhooks.as_mut())
            && let Err(error) = webhooks.register(&running).await
        {
            tracing::error!(error = format!("{error:#}"), "the webhooks of the revision that runs are not registered");
        }
    }

    /// The revision that was last deployed, and that still runs.
    pub fn latest(&self) -> Option<&Revision> {
        let is_running = |upgrade: &&Upgrade| !upgrade.is_ending && self.plugin.analysis().is_some();
        self.current.as_ref().filter(is_running).map(|upgrade| &upgrade.new).or(self.good.as_ref())
    }

    /// A rollback sticks to its module and config.
    pub fn check(&self, revision: &Revision) -> Result<()> {
        match self.rolled_back.iter().find(|(bad, _)| is_same(bad, revision)) {
            Some((_, reason)) => bail!("it has been rolled back, and a restart would run it on all keys: {reason}"),
            None => Ok(()),
        }
    }

    /// Returns once the revision has begun to get keys. It may be cancelled.
    pub async fn deploy(&mut self, revision: Revision) -> Result<()> {
        self.advance().await;
        if self.current.is_some() {
            // One that has all keys becomes the revision to compare with, unless there is reason to take it back.
            let is_revert = self.good.as_ref().is_some_and(|good| is_same(good, &revision));
            match !is_revert && self.plugin.analysis().is_some_and(|analysis| analysis.is_trusted()) {
                true => self.complete(),
                false => self.take_back().await,
            }
        }
        let Some((plan, good)) = self.plan.clone().zip(self.good.as_ref()) else {
            self.plugin.swap(revision.clone()).await?;
            self.good = Some(revision);
            self.route_webhooks();
            return Ok(());
        };
        if is_same(good, &revision) {
            return Ok(());
        }

        let mut candidate = Candidate::new(&self.host, self.plugin.name(), revision.clone())?;
        let mut recoveries = Recoveries::default();
        recoveries.follow(candidate.clients());
        let progress = Progress { share: plan.first_share(), ..Progress::default() };
        let rollout = Rollout::new(plan, RolloutJournal::default(), self.failed.clone());
        let step_began = Instant::now();
        self.rollouts += 1;
        self.current =
            Some(Upgrade { new: revision, rollout: rollout.clone(), step_began, is_ending: false, was_held: false });
        let mut retries = ActivationRetries::default();
        while let Err(error) = self.plugin.start_canary(&mut candidate, &rollout, progress.clone(), None).await {
            if error.cause == Cause::RolledBack {
                self.plugin.count_rollback();
                self.rolled_back.push((candidate.revision.clone(), error.message.clone()));
            }
            if error.is_permanent() {
                self.take_back().await;
                let fix = if error.cause == Cause::DeletesHeld {
                    "; to allow that, restart with --allow-deletes"
                } else {
                    ""
                };
                bail!("{error}{fix}");
            }
            retries.report(&error, self.plugin.running_digest().as_deref());
            retries.wait(&error, &mut recoveries).await;
        }
        self.current.iter_mut().for_each(|upgrade| upgrade.step_began = Instant::now());
        self.route_webhooks();
        Ok(())
    }

    /// Takes the rollout through its steps until `future` ends.
    pub async fn until<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            let Some(rollout) = self.current.as_ref().map(|upgrade| upgrade.rollout.clone()) else {
                return future.await;
            };
            let failed = self.failed.clone();
            let step = async {
                self.advance().await;
                tokio::select! {
                    () = sleep(ADVANCE_EVERY) => {}
                    () = rollout.progressed() => {}
                    () = failed.notified() => {}
                }
            };
            tokio::select! {
                biased;
                output = &mut future => return output,
                () = step => {}
            }
        }
    }

    async fn advance(&mut self) {
        while let Some((upgrade, plan)) = self.current.as_mut().zip(self.plan.as_ref()) {
            let Some(analysis) = self.plugin.analysis().filter(|_| !upgrade.is_ending) else {
                return self.take_back().await;
            };
            if let Some(failure) = self.webhooks.as_ref().and_then(|webhooks| webhooks.regression(self.rollouts)) {
                upgrade.rollout.set_plan(RolloutPlan { webhook_failure: Some(failure), ..plan.clone() });
            }
            let next = analysis.next(upgrade.step_began.elapsed() >= plan.interval);
            if let Some(reason) = analysis.rollback_reason() {
                let still_running = self.good.as_ref().map(|good| good.module().digest());
                tracing::error!(reason = "RolledBack", error = reason, still_running, "revision rejected");
                self.plugin.count_rollback();
                self.rolled_back.push((upgrade.new.clone(), reason.to_owned()));
                self.take_back().await;
                return self.follow_with_webhooks().await;
            }
            match next {
                Next::Wait(_) => {
                    let held = upgrade.rollout.hold_reason();
                    if let Some(reason) = held.filter(|_| !std::mem::replace(&mut upgrade.was_held, true)) {
                        let fix = "put the old files back, or restart to run the new ones on all keys";
                        tracing::warn!(reason, fix, "rollout is held");
                    }
                    return;
                }
                Next::Widen(share) => self.plugin.widen(&share),
                Next::TakeOver => self.plugin.take_over().await,
                Next::Complete => return self.complete(),
            }
            upgrade.step_began = Instant::now();
            self.route_webhooks();
        }
    }

    fn complete(&mut self) {
        self.plugin.end_analysis();
        self.good = self.current.take().map(|upgrade| upgrade.new);
        self.route_webhooks();
        tracing::info!("rollout is complete");
    }

    /// Gives all keys back to the good revision, and puts the objects back. If it is cancelled, it is called again.
    async fn take_back(&mut self) {
        let Some((upgrade, good)) = self.current.as_mut().zip(self.good.clone()) else { return };
        upgrade.is_ending = true;
        let rollout = upgrade.rollout.clone();
        // The restore's own writes go through the old revision's webhooks.
        self.route_webhooks();
        self.plugin.restore(&rollout);
        if self.plugin.analysis().is_some()
            && let Err(error) = self.plugin.swap(good).await
        {
            tracing::error!(error = format!("{error:#}"), "the old revision cannot run again");
            self.plugin.halt();
            self.plugin.restore(&rollout);
            self.good = None;
        }
        while !rollout.journal.report().done {
            rollout.progressed().await;
        }
        self.plugin.end_restore();
        self.current = None;
    }
}
