//! Passes the events in a plugin's mailbox to its `route` export.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::dispatch::dispatch;
use crate::{
    capabilities::{Call, Purpose},
    journal::Ending,
    model::{Event, Key},
    plugin::{
        Slot,
        revision::{Failure, Wired},
        trial::{Trial, Work},
    },
    queue::Outcome,
    route::{Address, Mailbox, Posted, Route},
    sandbox::ending_of,
};

const WORKERS: usize = 4;
/// The object may be long gone, so an event that keeps failing can't stay for ever.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3600);
/// Past this many queued keys, a router can wake only those of objects that exist.
const MAX_QUEUED_KEYS: usize = 100_000;

pub(in crate::plugin) fn start(slot: Arc<Slot>, mailbox: Arc<Mailbox>) -> AbortOnDropHandle<()> {
    mailbox.queue.set_workers(WORKERS);
    dispatch(mailbox.queue.clone(), move |turn| {
        let (slot, mailbox) = (slot.clone(), mailbox.clone());
        let span =
            tracing::error_span!("route", plugin = slot.plugin, watch = &*turn.key.watch, key = %turn.key.object);
        let work = async move {
            let outcome = route(&slot, &mailbox, &turn.key).await;
            turn.finish(outcome, Vec::new());
        };
        work.instrument(span)
    })
}

/// Routes one object's events. One that fails is kept for later, and does not hold up the others.
async fn route(slot: &Slot, mailbox: &Mailbox, address: &Address) -> Outcome {
    let admitted = slot.admit(None).await;
    let events = mailbox.take(address);
    let Some(_pass) = admitted else { return Outcome::Done };
    let mut needs_retry = vec![false; events.len()];
    // Only `route` knows whose keys an event wakes, so beside a canary each revision posts it and sees it.
    let revisions = slot.revisions();
    for wired in &revisions {
        let is_anothers = |id| id != wired.id && revisions.iter().any(|other| other.id == id);
        // Events left by an earlier revision count only if this one has the watch, on the same objects.
        let Some(route) = wired.routed(&address.watch).find(|route| route.watch.topic() == address.topic) else {
            continue;
        };
        let (trial, mut is_settled) = (slot.trial_of(wired), true);
        let is_own = |posted: &Posted| !posted.revision.is_some_and(is_anothers);
        if !events.iter().any(is_own) {
            continue;
        }
        for (posted, needs_retry) in events.iter().zip(&mut needs_retry) {
            if !is_own(posted) {
                continue;
            }
            let retry = route_one(slot, wired, trial.as_deref(), route, address, posted).await;
            (*needs_retry, is_settled) = (*needs_retry || retry, is_settled && !retry);
        }
        if is_settled {
            wired.troubles.succeeded(&address.watch, &address.object, None);
            trial.iter().for_each(|trial| trial.succeeded(&address.watch, &address.object));
        }
    }
    let failed: Vec<_> = events.into_iter().zip(needs_retry).filter_map(|(it, retry)| retry.then_some(it)).collect();
    if failed.is_empty() {
        return Outcome::Done;
    }
    mailbox.put_back(address, failed);
    Outcome::Failed
}

/// Returns whether to try again.
async fn route_one(
    slot: &Slot,
    wired: &Wired,
    trial: Option<&Trial>,
    route: &Route,
    address: &Address,
    posted: &Posted,
) -> bool {
    let (Address { watch, object, .. }, event) = (address, &posted.event);
    let call = Call::new(wired.context.clone(), Purpose::Route);
    let (returned, call) = wired.module.route(call, &wired.context.manifest.limits, watch, event).await;
    if let Ok(Ok(keys)) = &returned {
        wake(route, keys, event).await;
        return false;
    }
    let ending = ending_of(&returned);
    let (mut may_retry, is_grave) = (!matches!(ending, Ending::Terminal(_)), !matches!(ending, Ending::Failed(_)));
    let record = call.finish(false).record;
    let error = slot.redactor(wired, &record.steps).told(ending.error().or(ending.stop()).unwrap_or_default());
    let failure = Failure { error: &error, is_grave, met_outage: record.met_outage() };
    // A lost wake is no reason to call the plugin degraded, unless it keeps happening.
    wired.troubles.failed(watch, object, Failure { is_grave: false, ..failure });
    if let Some(trial) = trial {
        may_retry |= trial.failed(Work::Route(event), watch, object, failure).await;
    }
    let retry = may_retry && posted.at.elapsed() < GIVE_UP_AFTER;
    tracing::error!(error, terminal = (!retry).then_some(true), "route failed");
    retry
}

async fn wake(route: &Route, keys: &[Key], event: &Event) {
    let (mut dropped, mut seen) = (0_u64, HashSet::new());
    for key in keys {
        tokio::task::consume_budget().await;
        let Some(key) = route.routed_key(key, &mut seen) else { continue };
        if route.inbox.queue.len() < MAX_QUEUED_KEYS || route.primary.find(&key).is_some() {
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
