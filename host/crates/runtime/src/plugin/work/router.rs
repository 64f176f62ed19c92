//! Passes the events in a plugin's router queue to its `route` export.

use std::{collections::HashSet, sync::Arc};

use kubegraft_api::{
    Error,
    model::{Event, Key},
};
use kubegraft_informer::{
    client::Outage,
    queue::Outcome,
    route::{QueuedEvent, Route, RouterKey, RouterQueue},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{dispatch, finish};
use crate::{
    call::{Call, Finished, Purpose},
    journal::{CallResult, Journal},
    plugin::{
        PluginState,
        revision::{ActiveRevision, Failure},
        rollout::{Analysis, Export},
    },
};

const WORKERS: usize = 4;
/// Past this many queued keys, a router can wake only those of objects that exist.
pub(in crate::plugin) const MAX_QUEUED_KEYS: usize = 100_000;

pub(in crate::plugin) fn start(state: Arc<PluginState>, router_queue: Arc<RouterQueue>) -> AbortOnDropHandle<()> {
    router_queue.workqueue.set_workers(WORKERS);
    dispatch(router_queue.workqueue.clone(), move |item| {
        let state = state.clone();
        let router_queue = router_queue.clone();
        let span =
            tracing::error_span!("route", plugin = &*state.plugin, watch = &*item.key.watch, key = %item.key.object);
        let work = async move {
            let mut outage = None;
            let outcome = route(&state, &router_queue, &item.key, &mut outage).await;
            finish(item, outcome, Vec::new(), outage)
        };
        work.instrument(span)
    })
}

/// Routes one object's events. One that fails is kept for later, and does not hold up the others. `outage` is
/// set if one failed because of that.
async fn route(
    state: &PluginState,
    router_queue: &RouterQueue,
    router_key: &RouterKey,
    outage: &mut Option<Outage>,
) -> Outcome {
    let admitted = state.admit_current().await;
    let events = router_queue.take(router_key);
    let Some(_admitted) = admitted else { return Outcome::Done };
    let mut needs_retry = vec![false; events.len()];
    // Only `route` knows whose keys an event wakes, so beside a canary each revision queues it and is given it.
    let revisions = state.revisions();
    for revision in &revisions {
        let is_for_other_revision = |id| id != revision.id && revisions.iter().any(|other| other.id == id);
        // Events left by an earlier revision count only if this one has the watch, on the same objects.
        let Some(route) =
            &revision.routed(&router_key.watch).filter(|route| route.watch.kind_id() == router_key.kind_id)
        else {
            continue;
        };
        let analysis = state.analysis_of(revision);
        let mut is_settled = true;
        let is_own = |queued: &QueuedEvent| !queued.revision.is_some_and(is_for_other_revision);
        if !events.iter().any(is_own) {
            continue;
        }
        for (queued, needs_retry) in events.iter().zip(&mut needs_retry) {
            if !is_own(queued) {
                continue;
            }
            let retry = route_one(state, revision, analysis.as_deref(), route, router_key, &queued.event, outage).await;
            *needs_retry = *needs_retry || retry;
            is_settled = is_settled && !retry;
        }
        if is_settled {
            revision.health.succeeded(&router_key.watch, &router_key.object, None);
            analysis.iter().for_each(|analysis| analysis.routed(&router_key.watch, &router_key.object));
        }
    }
    let failed: Vec<_> = events.into_iter().zip(needs_retry).filter_map(|(it, retry)| retry.then_some(it)).collect();
    if failed.is_empty() {
        return Outcome::Done;
    }
    router_queue.put_back(router_key, failed);
    Outcome::Failed
}

/// Returns whether to try again.
async fn route_one(
    state: &PluginState,
    revision: &ActiveRevision,
    analysis: Option<&Analysis>,
    route: &Route,
    router_key: &RouterKey,
    event: &Event,
    outage: &mut Option<Outage>,
) -> bool {
    let RouterKey { watch, object, .. } = router_key;
    let event = match event_to_show(revision, route, event).await {
        Ok(Some(event)) => event,
        Ok(None) => return false,
        Err(error) => {
            match route.watch.client().outage().await {
                Some(met) => {
                    *outage = Some(met);
                    tracing::debug!(%error, outage = true, "cannot read an event's objects");
                }
                None => tracing::warn!(%error, "cannot read an event's objects"),
            }
            let failure = Failure { error: &error.message, is_severe: false, met_outage: error.is_inconclusive() };
            revision.health.failed(watch, object, failure);
            return true;
        }
    };
    let event = &event;
    let export = || Export::Route { watch: watch.clone(), event: event.clone() };
    // Only a single instance can write here.
    let call = match analysis.filter(|_| revision.context.manifest.single_instance) {
        Some(analysis) => analysis.rollout.call(&revision.context, export(), None, Journal::default()),
        None => Call::new(&revision.context, Purpose::Route, Journal::default()),
    };
    let failed_requests = call.failed_requests();
    let Finished { returned, record, .. } = call.route(&revision.module, watch, event).await;
    if let Ok(Ok(keys)) = &returned {
        wake(route, keys, event, analysis).await;
        return false;
    }
    let result = CallResult::of(&returned);
    let mut may_retry = !matches!(result, CallResult::Terminal(_));
    let met = if may_retry { failed_requests.outage().await } else { None };
    let is_severe = !matches!(result, CallResult::Failed(_));
    let error = state.redactor(revision, &record.steps).redacted(result.error().or(result.stop()).unwrap_or_default());
    let failure = Failure { error: &error, is_severe, met_outage: record.met_outage() || met.is_some() };
    // A lost wake is no reason to call the plugin degraded, unless it keeps happening.
    revision.health.failed(watch, object, Failure { is_severe: false, ..failure });
    if let Some(analysis) = analysis {
        may_retry |= analysis.failed(&export(), None, failure).await;
    }
    if met.is_some() {
        *outage = met;
        tracing::debug!(error, outage = true, "route failed");
    } else {
        tracing::error!(error, terminal = (!may_retry).then_some(true), "route failed");
    }
    may_retry
}

/// Returns None if the plugin no longer has the object's namespace, or there is nothing left to route.
async fn event_to_show(revision: &ActiveRevision, route: &Route, event: &Event) -> Result<Option<Event>, Error> {
    match revision.context.may_see(&route.watch, event.latest().key.namespace.as_deref()).await? {
        true => route.with_bodies(event).await,
        false => Ok(None),
    }
}

async fn wake(route: &Route, keys: &[Key], event: &Event, analysis: Option<&Analysis>) {
    let mut dropped = 0_u64;
    let mut seen = HashSet::new();
    for key in keys {
        tokio::task::consume_budget().await;
        let Some(key) = route.routed_key(key, &mut seen) else { continue };
        if route.queue.workqueue.len() < MAX_QUEUED_KEYS || route.primary.find(&key).is_some() {
            analysis.iter().for_each(|analysis| analysis.offer(route, &key));
            route.wake(&key, event);
        } else {
            dropped += 1;
        }
    }
    if dropped > 0 {
        tracing::warn!(
            dropped,
            "the queue holds {MAX_QUEUED_KEYS} keys, so routed keys that name no object are dropped"
        );
    }
}
