//! Passes the events in a plugin's mailbox to its `route` export.

use std::{sync::Arc, time::Duration};

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    controller::{dispatch, error_text},
    running::Slot,
};
use crate::{
    capabilities::{Call, Purpose},
    interface::Mapping,
    model::{Event, Key},
    queue::Outcome,
    route::{Address, Mailbox, Route},
    sandbox::Failure,
};

const WORKERS: usize = 4;
/// The object may be long gone, so an event that keeps failing can't stay for ever.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3600);
/// Past this many queued keys, a router can wake only those of objects that exist.
const MAX_QUEUED_KEYS: usize = 100_000;

pub(super) fn start(slot: Arc<Slot>, mailbox: Arc<Mailbox>) -> AbortOnDropHandle<()> {
    mailbox.queue.set_workers(WORKERS);
    dispatch(mailbox.queue.clone(), move |turn| {
        let (slot, mailbox) = (slot.clone(), mailbox.clone());
        let span =
            tracing::error_span!("route", plugin = slot.plugin, watch = &*turn.key.watch, object = %turn.key.object);
        let work = async move {
            let outcome = route(&slot, &mailbox, &turn.key).await;
            turn.finish(outcome, Vec::new());
        };
        work.instrument(span)
    })
}

/// Routes one object's events. One that fails is kept for later, and does not hold up the others.
async fn route(slot: &Slot, mailbox: &Mailbox, address: &Address) -> Outcome {
    let admitted = slot.admit().await;
    let events = mailbox.take(address);
    let Some((wired, _pass)) = admitted else { return Outcome::Done };
    let watch = &*address.watch;
    // Events left by an earlier revision count only if this one has the watch, on the same objects.
    let route = wired.routes.iter().flatten().find(|route| {
        matches!(&route.mapping, Mapping::Router { name } if name == watch) && route.watch.topic() == address.topic
    });
    let Some(route) = route else { return Outcome::Done };

    let mut failed = Vec::new();
    for posted in events {
        let event = &posted.event;
        let call = Call::new(wired.context.clone(), Purpose::Route);
        let (error, may_retry) = match wired.module.route(call, &wired.context.manifest.limits, watch, event).await {
            Ok(Ok(keys)) => {
                wake(route, &keys, event).await;
                continue;
            }
            Ok(Err(Failure::Retry(error))) => (error_text(&error), true),
            Ok(Err(Failure::Terminal(error))) => (error_text(&error), false),
            Err(fault) => (fault.to_string(), true),
        };
        let retry = may_retry && posted.at.elapsed() < GIVE_UP_AFTER;
        tracing::error!(error, terminal = (!retry).then_some(true), "route failed");
        wired.troubles.failed(&address.watch, &address.object, &error, false);
        failed.extend(retry.then_some(posted));
    }
    if failed.is_empty() {
        wired.troubles.succeeded(&address.watch, &address.object);
        return Outcome::Done;
    }
    mailbox.put_back(address, failed);
    Outcome::Failed
}

async fn wake(route: &Route, keys: &[Key], event: &Event) {
    let mut dropped = 0_u64;
    for key in keys {
        if route.inbox.queue.len() < MAX_QUEUED_KEYS || route.primary.find(key).is_some() {
            route.wake(key.namespace.as_deref(), &key.name, event);
        } else {
            dropped += 1;
        }
        tokio::task::consume_budget().await;
    }
    if dropped > 0 {
        tracing::warn!(
            dropped,
            "the queue holds {MAX_QUEUED_KEYS} keys, so routed keys that name no object are dropped"
        );
    }
}
