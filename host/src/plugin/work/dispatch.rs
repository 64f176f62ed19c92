//! Turns a queue into running tasks.

use std::{hash::Hash, sync::Arc};

use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::demotion::Demotion;
use crate::queue::{Queue, Turn};

/// Runs `work` in a task of its own for each turn that the queue gives, until the handle is dropped.
pub(super) fn dispatch<K, F>(
    queue: Arc<Queue<K>>,
    work: impl Fn(Turn<K>) -> F + Send + 'static,
) -> AbortOnDropHandle<()>
where
    K: Clone + Hash + Ord + Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    AbortOnDropHandle::new(tokio::spawn(async move {
        let (mut turns, demotion) = (JoinSet::new(), Arc::<Demotion>::default());
        loop {
            tokio::select! {
                turn = queue.next() => {
                    let (demotion, work) = (demotion.clone(), Box::pin(work(turn)));
                    turns.spawn(async move { demotion.run(work).await });
                }
                Some(_) = turns.join_next() => {}
            }
        }
    }))
}
