//! Calls a plugin: for a key, for an event that it routes, and for a request to one of its listeners.

mod controller;
mod demotion;
mod record;
mod requests;
pub(super) mod router;
mod span;

use std::{hash::Hash, sync::Arc};

use futures::FutureExt;
use kubegraft_informer::{
    client::{Outage, Recoveries},
    queue::{Outcome, Queue, WorkItem},
};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use self::demotion::Demotion;
pub(super) use self::{controller::Controller, record::Reconciled, requests::RequestHandler};

/// Runs `work` in a task of its own for each item that the queue gives, until the handle is dropped. `work` returns
/// the outage that its key waits for, if any, as [`finish`] does.
fn dispatch<K, F>(queue: Arc<Queue<K>>, work: impl Fn(WorkItem<K>) -> F + Send + 'static) -> AbortOnDropHandle<()>
where
    K: Clone + Hash + Ord + Send + Sync + 'static,
    F: Future<Output = Option<Outage>> + Send + 'static,
{
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut tasks = JoinSet::new();
        let demotion = Arc::<Demotion>::default();
        let mut recoveries = Recoveries::default();
        let (report, mut outages) = mpsc::unbounded_channel::<Outage>();
        loop {
            tokio::select! {
                item = queue.next() => {
                    let (demotion, report) = (demotion.clone(), report.clone());
                    let work = Box::pin(work(item).map(move |outage| {
                        if let Some(outage) = outage {
                            let _ = report.send(outage);
                        }
                    }));
                    tasks.spawn(async move { demotion.run(work).await });
                }
                Some(_) = tasks.join_next() => {}
                Some(outage) = outages.recv() => recoveries.add(outage),
                () = recoveries.wait() => queue.resume_after_outage(),
            }
        }
    }))
}

/// Ends a key's run. One that would back off because of an outage waits for the end of that instead, and the outage is
/// returned. The key waits before the dispatcher hears of it, so it is retried even if the outage has just ended.
fn finish<K: Clone + Hash + Ord>(
    item: WorkItem<K>,
    outcome: Outcome,
    write_ids: Vec<u64>,
    outage: Option<Outage>,
) -> Option<Outage> {
    let outage = outage.filter(|_| matches!(outcome, Outcome::Failed | Outcome::Requeue));
    item.finish(if outage.is_some() { Outcome::Outage } else { outcome }, write_ids);
    outage
}
