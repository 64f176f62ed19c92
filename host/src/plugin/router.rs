//! Passes the events in a plugin's mailbox to its `route` export.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    controller::{dispatch, error_text},
    running::Slot,
};
use crate::{
    capabilities::{Call, Purpose},
    interface::Mapping,
    queue::{Outcome, Turn},
    route::{Address, Mailbox},
    sandbox::Failure,
};

const WORKERS: usize = 4;
/// About an hour and a half of backoff. The object may be long gone, so its events can't stay forever.
const MAX_ATTEMPTS: u32 = 24;

pub(super) fn start(slot: Arc<Slot>, mailbox: Arc<Mailbox>) -> AbortOnDropHandle<()> {
    mailbox.queue.set_workers(WORKERS);
    dispatch(mailbox.queue.clone(), move |turn| {
        let (slot, mailbox) = (slot.clone(), mailbox.clone());
        let span =
            tracing::error_span!("route", plugin = slot.plugin, watch = &*turn.key.watch, object = %turn.key.object);
        let work = async move {
            let outcome = route(&slot, &mailbox, &turn).await;
            turn.finish(outcome, Vec::new());
        };
        work.instrument(span)
    })
}

/// Routes one object's events. One that fails is kept for later, and does not hold up the others.
async fn route(slot: &Slot, mailbox: &Mailbox, turn: &Turn<Address>) -> Outcome {
    let admitted = slot.admit().await;
    let events = mailbox.take(&turn.key);
    let Some((wired, _pass)) = admitted else { return Outcome::Done };
    let watch = &*turn.key.watch;
    // Events left by an earlier revision count only if this one has the watch, on the same objects.
    let route = wired.routes.iter().flatten().find(|route| {
        matches!(&route.mapping, Mapping::Router { name } if name == watch) && route.watch.topic() == turn.key.topic
    });
    let Some(route) = route else { return Outcome::Done };

    let mut failed = Vec::new();
    for event in events {
        let call = Call::new(wired.context.clone(), Purpose::Route);
        let (error, may_retry) = match wired.module.route(call, &wired.context.manifest.limits, watch, &event).await {
            Ok(Ok(keys)) => {
                keys.iter().for_each(|key| route.wake(key.namespace.as_deref(), &key.name, &event));
                continue;
            }
            Ok(Err(Failure::Retry(error))) => (error_text(&error), true),
            Ok(Err(Failure::Terminal(error))) => (error_text(&error), false),
            Err(fault) => (fault.to_string(), true),
        };
        let retry = may_retry && turn.failures + 1 < MAX_ATTEMPTS;
        tracing::error!(error, terminal = (!retry).then_some(true), "route failed");
        failed.extend(retry.then_some(event));
    }
    if failed.is_empty() {
        return Outcome::Done;
    }
    mailbox.put_back(&turn.key, failed);
    Outcome::Failed
}
