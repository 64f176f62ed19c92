//! The work queue. Like client-go's, it holds a key once, never gives it to two workers at a time, and retries with a
//! backoff. Like controller-runtime's priority queue, it puts changes before the backlog of listed objects.

mod schedule;

use std::{hash::Hash, sync::Arc, time::Duration};

use kubegraft_telemetry::{QueueMetrics, Run, Running};
use parking_lot::Mutex;
use schedule::Schedule;
pub use schedule::{KeyStatus, MAX_WRITE_IDS, Outcome, Priority};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// Keys that need work. One task takes them with [`Self::next`].
pub struct Queue<K> {
    schedule: Mutex<Schedule<K>>,
    changed: Notify,
    running: Running,
}

impl<K: Clone + Hash + Ord> Queue<K> {
    /// Hands out nothing until [`Self::set_workers`] is called.
    pub fn new(metrics: QueueMetrics) -> Arc<Self> {
        let running = metrics.running.clone();
        Arc::new(Self { schedule: Mutex::new(Schedule::new(metrics)), changed: Notify::new(), running })
    }

    /// Sets how many keys may be worked on at once.
    pub fn set_workers(&self, workers: usize) {
        self.with_schedule(|schedule, _| schedule.workers = workers);
    }

    /// Adds a key, like client-go's `Add`. `write_id` identifies the write that caused it, so that a failed
    /// reconcile's own write does not cut its backoff short.
    pub fn wake(&self, key: &K, priority: Priority, write_id: Option<u64>) {
        self.with_schedule(|schedule, now| schedule.wake(key, priority, write_id, now));
    }

    /// Adds a key later, like client-go's `AddAfter`. Of two delays, the shorter stands.
    pub fn wake_after(&self, key: &K, delay: Duration) {
        self.with_schedule(|schedule, now| schedule.wake_after(key, delay, now));
    }

    /// How many keys it remembers, in any state.
    #[expect(clippy::len_without_is_empty, reason = "nothing asks whether it is empty")]
    pub fn len(&self) -> usize {
        let schedule = self.schedule.lock();
        schedule.entries.len() + schedule.added_after.len()
    }

    /// Every key that it remembers.
    pub fn keys(&self) -> Vec<K> {
        self.schedule.lock().entries.keys().cloned().collect()
    }

    /// Whether some key has yet to finish its first run since the last [`Self::requeue_all`].
    pub fn has_backlog(&self) -> bool {
        self.schedule.lock().has_backlog()
    }

    /// What is next for a key, and how often in a row it has failed or asked to be requeued.
    pub fn status(&self, key: &K) -> (KeyStatus, u32) {
        self.schedule.lock().status(key, Instant::now())
    }

    /// Resets a key's backoff, as when a new object takes the name of one that failed.
    pub fn forget(&self, key: &K) {
        self.with_schedule(|schedule, _| schedule.forget(key));
    }

    /// Resets every backoff, and queues the waiting keys at low priority. No such key runs until the hold is dropped,
    /// so that the caller can add to the backlog without any running twice.
    pub fn requeue_all(self: &Arc<Self>) -> BacklogHold<K> {
        self.with_schedule(|schedule, now| {
            schedule.backlog_holds += 1;
            schedule.requeue_all(now);
        });
        BacklogHold(self.clone())
    }

    /// Queues the keys whose last run ended with [`Outcome::Outage`].
    pub fn resume_after_outage(&self) {
        self.with_schedule(|schedule, now| schedule.resume_after_outage(now));
    }

    /// Waits for a free worker and a key to give it, like client-go's `Get`.
    pub async fn next(self: &Arc<Self>) -> WorkItem<K> {
        loop {
            let now = Instant::now();
            let popped = self.schedule.lock().pop(now);
            match popped {
                Ok(key) => return WorkItem { queue: self.clone(), key, result: None, _run: self.running.begin(now) },
                Err(Some(due)) => drop(timeout_at(due, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    fn with_schedule(&self, update: impl FnOnce(&mut Schedule<K>, Instant)) {
        update(&mut self.schedule.lock(), Instant::now());
        self.changed.notify_one();
    }
}

/// Keeps low-priority keys waiting until it is dropped.
pub struct BacklogHold<K: Clone + Hash + Ord>(Arc<Queue<K>>);

impl<K: Clone + Hash + Ord> Drop for BacklogHold<K> {
    fn drop(&mut self) {
        self.0.with_schedule(|schedule, _| schedule.release_backlog());
    }
}

/// A key that a worker has taken. Dropping it is client-go's `Done`, and counts as a failure without [`Self::finish`].
pub struct WorkItem<K: Clone + Hash + Ord> {
    queue: Arc<Queue<K>>,
    pub key: K,
    result: Option<(Outcome, Vec<u64>)>,
    _run: Run,
}

impl<K: Clone + Hash + Ord> WorkItem<K> {
    /// Whether the key was queued because its backoff or its `RequeueAfter` ran out.
    pub fn is_requeue(&self) -> bool {
        self.queue.schedule.lock().is_requeue(&self.key)
    }

    /// Makes the key's retry go before the backlog, even if the key came from there.
    pub fn raise_priority(&self) {
        self.queue.schedule.lock().raise_priority(&self.key);
    }

    /// `write_ids` identifies the writes that the run made.
    pub fn finish(mut self, outcome: Outcome, write_ids: Vec<u64>) {
        self.result = Some((outcome, write_ids));
    }
}

impl<K: Clone + Hash + Ord> Drop for WorkItem<K> {
    fn drop(&mut self) {
        let (outcome, write_ids) = self.result.take().unwrap_or((Outcome::Failed, Vec::new()));
        self.queue.with_schedule(|schedule, now| schedule.finish(&self.key, outcome, write_ids, now));
    }
}

#[cfg(test)]
mod tests;
