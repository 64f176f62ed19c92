//! Passes the API server's admission and conversion requests to a plugin.
//!
//! Webhooks run on every replica, and reconciles only on the leader. So they have revisions of their own, and take no
//! part in the limit on a plugin's calls or in the pause of a swap.

pub(super) mod answer;
mod call;
mod canary;
mod revision;

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use kubegraft_api::model::{Key, Kind};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout_at},
};

use self::{
    answer::Identity,
    call::{Answer, Question, history_name},
    canary::Regressions,
    revision::Interest,
};
pub use self::{
    answer::{AdmissionRequest, Verdict},
    canary::{Canary, Regression},
    revision::WebhookRevision,
};
use super::{Explanation, Host, PluginState};
use crate::journal::{Blob, Review};

/// A guest holds several copies of what it converts, so one call gets this part of its memory.
const BATCHES_PER_MEMORY: u64 = 128;
/// A new CRD is applied a moment before the Plugin that can read it.
const PLUGIN_FOLLOWS_WITHIN: Duration = Duration::from_secs(1);
/// For this long, a failure shows in the Plugin's status.
const FAILURE_LASTS: Duration = Duration::from_secs(60);

/// The revisions that answer.
#[derive(Clone, Default)]
pub struct Routing {
    /// It gets all that the canary does not, and stands in for that.
    pub stable: Option<Arc<WebhookRevision>>,
    pub canary: Option<Canary>,
    /// A revision that does not run. It gets what only it can read, as the cluster may already have its CRDs.
    pub other: Option<Arc<WebhookRevision>>,
    /// An earlier revision. It gets the conversions that a CRD still calls for, and that no other can make.
    pub converter: Option<Arc<WebhookRevision>>,
    /// Whether a revision is being loaded, for which a request that none of these can read should wait.
    pub is_loading: bool,
    /// Whether each request is allowed as it is, whatever the plugin says of it.
    pub is_dry_run: bool,
}

/// One plugin's webhooks.
pub struct Webhooks {
    host: Host,
    state: Arc<PluginState>,
    /// It is None while a revision is being loaded, and an error says why none can be.
    routing: watch::Sender<Option<Result<Arc<Routing>, String>>>,
    slots: Semaphore,
    regressions: Mutex<Regressions>,
    regression: watch::Sender<Option<Regression>>,
    problem: Mutex<Option<(&'static str, String)>>,
    last_failure: Mutex<Option<(Instant, String)>>,
}

impl Routing {
    /// The canary comes first for the objects in its share.
    fn revisions(&self, key: &Key) -> impl Iterator<Item = &Arc<WebhookRevision>> + Clone {
        let canary = self.canary.as_ref().map(|canary| (&canary.revision, canary.share.covers(key)));
        let [first, later] = [true, false].map(|covers| canary.filter(|it| it.1 == covers).map(|it| it.0));
        [first, self.stable.as_ref(), later, self.other.as_ref(), self.converter.as_ref()].into_iter().flatten()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<WebhookRevision>> {
        self.stable.iter().chain(self.canary.iter().map(|canary| &canary.revision)).chain(&self.other)
    }
}

impl Webhooks {
    /// A plugin has them once, for as long as the result is kept. Requests wait until they are given a routing.
    pub fn new(host: &Host, state: &Arc<PluginState>) -> Arc<Self> {
        let webhooks = Arc::new(Self {
            host: host.clone(),
            state: state.clone(),
            routing: watch::Sender::default(),
            slots: Semaphore::new(host.sandbox().webhook_slots_per_plugin() as usize),
            regressions: Mutex::default(),
            regression: watch::Sender::default(),
            problem: Mutex::default(),
            last_failure: Mutex::default(),
        });
        *state.webhooks.lock() = Arc::downgrade(&webhooks);
        webhooks
    }

    pub fn plugin(&self) -> &str {
        &self.state.plugin
    }

    /// Requests in flight finish on the revisions that they have.
    pub fn route(&self, routing: Option<Result<Routing, String>>) {
        self.routing.send_replace(routing.map(|routing| routing.map(Arc::new)));
    }

    pub fn routing(&self) -> Option<Arc<Routing>> {
        self.routing.borrow().clone()?.ok()
    }

    /// Ends when there is another routing.
    pub fn until_rerouted(&self) -> impl Future<Output = ()> + use<> {
        let mut routing = self.routing.subscribe();
        async move { drop(routing.changed().await) }
    }

    /// The last rollout that these requests speak against.
    pub fn regression(&self) -> watch::Receiver<Option<Regression>> {
        self.regression.subscribe()
    }

    /// Says what is wrong with how they are registered, as a condition's reason and message. It returns whether that is a change.
    pub fn set_problem(&self, problem: Option<(&'static str, String)>) -> bool {
        std::mem::replace(&mut *self.problem.lock(), problem.clone()) != problem
    }

    /// Decides on `request`, which was read from `json`. An error names the plugin, and holds no secret.
    pub async fn admit(
        &self,
        webhook: &str,
        request: &AdmissionRequest<'_>,
        json: Blob,
        deadline: Instant,
    ) -> Result<Verdict, String> {
        let key = request.key();
        let can_read = |routing: &Routing| {
            let mut interests = routing.revisions(&key).map(|revision| revision.interest(webhook, request));
            !matches!(interests.next(), Some(Interest::OtherVersion))
                || interests.any(|interest| matches!(interest, Interest::Reads(_)))
        };
        let routing = self.routing_by(deadline, can_read).await?;
        if let Some(revision) = routing.revisions(&key).next() {
            revision.wait_for_namespace(key.namespace.as_deref()).await;
        }
        let mut interests = routing.revisions(&key).map(|revision| (revision, revision.interest(webhook, request)));
        let reads = |(revision, interest)| match interest {
            Interest::Reads(declared) => Some((revision, declared)),
            Interest::OtherVersion | Interest::None => None,
        };
        let (revision, declared) = match interests.next() {
            None | Some((_, Interest::None)) => return Ok(Verdict::allow()),
            Some(first) => reads(first).or_else(|| interests.find_map(reads)).ok_or_else(|| {
                let version = &request.resource.version;
                self.failed(&format!("its webhook {webhook} cannot read {version}; apply the manifests of what runs"))
            })?,
        };
        let question = Question {
            review: Review::Admit { webhook: webhook.to_owned(), request: json },
            admission: Some((declared.kind, request.object)),
            kind: (&request.kind.group, &request.kind.kind),
            key: key.clone(),
            summary: request.summary(),
            deadline,
        };
        let can_stand_in = |old: &WebhookRevision| matches!(old.interest(webhook, request), Interest::Reads(other) if other.kind == declared.kind);
        let answer = self.ask(&routing, revision, can_stand_in, &question).await;
        match routing.is_dry_run {
            true => Ok(Verdict::allow()),
            false => answer.map(|answer| answer.verdict.expect("an admission has a verdict")),
        }
    }

    /// Returns the objects in `api_version`, in their order. An error names the plugin, and holds no secret.
    pub async fn convert(
        &self,
        mut objects: Vec<Blob>,
        api_version: &str,
        deadline: Instant,
    ) -> Result<Vec<Blob>, String> {
        let identify = |(position, object): (usize, &Blob)| {
            let identity = Identity::parse(object).map_err(|error| format!("object {position}: {error}"))?;
            Ok((identity.kind(), identity.key()))
        };
        let identities: Vec<_> = objects.iter().enumerate().map(identify).collect::<Result<_, String>>()?;
        let can_convert = |routing: &Routing| {
            let mut others = identities.iter().filter(|(kind, _)| kind.api_version != api_version);
            others.all(|(kind, key)| routing.revisions(key).any(|revision| revision.converts(kind, api_version)))
        };
        let routing = self.routing_by(deadline, can_convert).await?;
        // The positions of the objects, by the revision that gets them and by their kind.
        let mut groups = HashMap::<(usize, Kind), (&Arc<WebhookRevision>, Vec<(usize, Key)>)>::new();
        for (position, (kind, key)) in identities.into_iter().enumerate() {
            if kind.api_version != api_version {
                let revision = routing.revisions(&key).find(|revision| revision.converts(&kind, api_version));
                let revision =
                    revision.ok_or_else(|| self.failed(&format!("it does not convert {kind} to {api_version}")))?;
                let group = groups.entry((Arc::as_ptr(revision).addr(), kind)).or_insert((revision, Vec::new()));
                group.1.push((position, key));
            }
        }
        for ((_, kind), (revision, members)) in &groups {
            let mut rest = members.as_slice();
            while !rest.is_empty() {
                let mut room = (revision.manifest().limits.memory.0 / BATCHES_PER_MEMORY) as usize;
                let fits = |(position, _): &&(usize, Key)| {
                    room.checked_sub(objects[*position].len()).map(|left| room = left).is_some()
                };
                let batch;
                (batch, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
                let asked = batch.iter().map(|(position, _)| objects[*position].clone()).collect();
                let question = Question {
                    review: Review::Convert { api_version: api_version.to_owned(), objects: asked },
                    admission: None,
                    kind: Question::kind_of(kind),
                    key: batch[0].1.clone(),
                    summary: format!("converting it and {} more from {kind} to {api_version}", batch.len() - 1)
                        .replace(" and 0 more", ""),
                    deadline,
                };
                let answer = self.ask(&routing, revision, |old| old.converts(kind, api_version), &question).await?;
                batch.iter().zip(answer.converted).for_each(|((position, _), object)| objects[*position] = object);
            }
        }
        Ok(objects)
    }

    async fn ask(
        &self,
        routing: &Routing,
        revision: &Arc<WebhookRevision>,
        can_stand_in: impl Fn(&WebhookRevision) -> bool,
        question: &Question<'_>,
    ) -> Result<Answer, String> {
        let request = revision.metrics[question.webhook()].begin();
        let answered = match routing.canary.as_ref().filter(|canary| Arc::ptr_eq(&canary.revision, revision)) {
            Some(canary) => {
                let old = routing.stable.as_deref().filter(|old| can_stand_in(old));
                Box::pin(self.call_canary(canary, old, question)).await
            }
            None => self.call(revision, question).await,
        };
        request.end(answered.is_ok());
        answered.map_err(|failure| self.failed(&failure.error))
    }

    /// Waits for a routing that `can_answer`, for as long as there is reason to expect one.
    async fn routing_by(
        &self,
        deadline: Instant,
        can_answer: impl Fn(&Routing) -> bool,
    ) -> Result<Arc<Routing>, String> {
        let mut routing = self.routing.subscribe();
        let is_fit = |known: &Option<Result<Arc<Routing>, String>>| {
            known.as_ref().is_some_and(|known| known.as_deref().ok().is_none_or(&can_answer))
        };
        let soon = deadline.min(Instant::now() + PLUGIN_FOLLOWS_WITHIN);
        if let Ok(Ok(Some(Ok(routing)))) =
            timeout_at(soon, routing.wait_for(is_fit)).await.map(|it| it.map(|it| it.clone()))
        {
            return Ok(routing);
        }
        let is_final = |known: &Option<Result<Arc<Routing>, String>>| {
            is_fit(known) || matches!(known, Some(Ok(routing)) if !routing.is_loading)
        };
        let known = timeout_at(deadline, routing.wait_for(is_final)).await;
        match known.ok().and_then(|known| known.ok()?.clone()) {
            Some(Ok(routing)) => Ok(routing),
            Some(Err(error)) => Err(format!("the kubegraft plugin {} cannot run: {error}", self.plugin())),
            None => Err(format!("the kubegraft plugin {} is still loading", self.plugin())),
        }
    }

    fn failed(&self, error: &str) -> String {
        *self.last_failure.lock() = Some((Instant::now(), error.to_owned()));
        format!("the kubegraft plugin {} failed: {error}", self.plugin())
    }

    /// What is going wrong, as a condition's reason and message.
    pub(super) fn degradation(&self) -> Option<(&'static str, String)> {
        let failure = self.last_failure.lock().clone().filter(|(at, _)| at.elapsed() < FAILURE_LASTS);
        let failure = failure.map(|(_, error)| ("WebhookFailing", format!("a webhook has failed: {error}")));
        self.problem.lock().clone().or(failure)
    }

    /// The calls about one object that are in this replica's history.
    pub(super) fn explain(&self, kind: &Kind, key: &Key, with_trace: bool) -> Vec<Explanation> {
        let Some(routing) = self.routing() else { return Vec::new() };
        let mut names = Vec::from_iter(routing.all().flat_map(|revision| revision.metrics.keys()));
        names.sort();
        names.dedup();
        let explain = |name: &String| {
            let history_key = (history_name(name, Question::kind_of(kind)), key.clone());
            let reconciles = self.state.records.history.of(&self.state.plugin, &history_key);
            let traced = reconciles.iter().filter(|entry| with_trace && entry.trace.is_some());
            let traced = traced.max_by_key(|entry| entry.result.gravity());
            let dry_run = "the Plugin is in DryRun mode, so each request was allowed as it came";
            Some(Explanation {
                controller: if name.is_empty() { "conversion".to_owned() } else { name.clone() },
                notes: Vec::from_iter((routing.is_dry_run && !name.is_empty()).then(|| dry_run.to_owned())),
                trace: traced.and_then(|entry| entry.trace.as_ref()).map(|trace| BASE64_STANDARD.encode(trace)),
                reconciles: Some(reconciles).filter(|reconciles| !reconciles.is_empty())?,
                next: None,
            })
        };
        names.into_iter().filter_map(explain).collect()
    }
}
