//! Decides which key runs when. Time is an argument, so every decision can be tested exactly.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    time::Duration,
};

use kubegraft_common::rate_limit::{Backoff, Rate, TokenBucket};
use kubegraft_telemetry::QueueMetrics;
use tokio::time::Instant;

/// This is controller-runtime's default.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(5), longest: Duration::from_secs(1000) };
/// This limits each key, because a reconcile may succeed and keep waking itself.
const RUN_RATE: Rate = Rate { burst: 50, interval: Duration::from_millis(100) };
/// The backlog gets one run in this many, so that steady changes cannot starve it.
const BACKLOG_SHARE: u64 = 10;
/// This limits the backlog while changes keep coming. One that needs no write would otherwise take every core.
const BACKLOG_RATE: Rate = Rate { burst: 10, interval: Duration::from_millis(1) };
const BACKLOG_LIMITED_FOR: Duration = Duration::from_secs(1);
/// How many write ids a key remembers. Events for further writes look like someone else's, and cause at most an early
/// retry.
pub const MAX_WRITE_IDS: usize = 256;
/// The end of an outage retries the keys that met it, so this only guards against a probe that is wrong.
const RETRY_IN_OUTAGE: Duration = Duration::from_secs(60);
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Priority {
    /// The key is part of the backlog: its object was listed at the start, after a swap or by a resync.
    Low,
    /// An object has just changed.
    High,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    Done,
    Requeue,
    RequeueAfter(Duration),
    Failed,
    Terminal,
    /// It failed because an API server is down. That does not add to its backoff.
    Outage,
}

/// What is next for a key.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum KeyStatus {
    Nothing,
    FailedTerminally,
    In(Duration),
    Queued,
    Running,
}

pub(super) struct Schedule<K> {
    pub workers: usize,
    /// While there are any, low-priority keys are not handed out.
    pub backlog_holds: usize,
    pub entries: HashMap<K, Entry>,
    /// The ready keys of each priority, in order of arrival.
    ready: [BTreeMap<u64, K>; 2],
    timers: BTreeSet<(Instant, K)>,
    /// The keys that are to be added later, whatever becomes of them meanwhile, and the same by their times.
    pub added_after: HashMap<K, Instant>,
    additions: BTreeSet<(Instant, K)>,
    arrivals: u64,
    /// The last arrival of the latest backlog, and how many of its keys are running.
    backlog_end: u64,
    backlog_running: usize,
    /// Until when [`BACKLOG_RATE`] applies, and how much of it has been used.
    backlog_limit: Option<(Instant, TokenBucket)>,
    runs: u64,
    running: usize,
    metrics: QueueMetrics,
}

pub(super) struct Entry {
    state: State,
    priority: Priority,
    failures: u32,
    /// What the failed runs wrote. The events for these writes must not cut the backoff short.
    own_write_ids: Vec<u64>,
    bucket: TokenBucket,
    /// Whether its last run ended with [`Outcome::Outage`].
    met_outage: bool,
    is_backlog: bool,
    /// Whether its run is one that its last run asked for, or a retry.
    is_requeue: bool,
}

enum State {
    /// The key needs no run. It is remembered until its token bucket has refilled.
    Idle(Instant),
    /// The key failed with a terminal error, and waits for a change.
    Terminal,
    /// The key waits for its backoff, or for the delay that its last run asked for.
    Delayed(Instant),
    /// The key was added, but has exceeded [`RUN_RATE`].
    Throttled(Instant),
    Ready {
        arrival: u64,
        since: Instant,
    },
    Running(Option<Dirty>),
}

/// Records that a key was added while it ran, like client-go's dirty set. Whether the run's own writes caused that is
/// known only when it ends.
struct Dirty {
    priority: Priority,
    /// The writes that added it, or `None` if anything else did.
    write_ids: Option<Vec<u64>>,
}

impl<K: Clone + Hash + Ord> Schedule<K> {
    pub fn new(metrics: QueueMetrics) -> Self {
        Self {
            workers: 0,
            backlog_holds: 0,
            entries: HashMap::new(),
            ready: Default::default(),
            timers: BTreeSet::new(),
            added_after: HashMap::new(),
            additions: BTreeSet::new(),
            arrivals: 0,
            backlog_end: 0,
            backlog_running: 0,
            backlog_limit: None,
            runs: 0,
            running: 0,
            metrics,
        }
    }

    pub fn wake(&mut self, key: &K, priority: Priority, write_id: Option<u64>, now: Instant) {
        let Some(entry) = self.entries.get_mut(key) else {
            let entry = Entry {
                state: State::Terminal,
                priority,
                failures: 0,
                own_write_ids: Vec::new(),
                bucket: TokenBucket(now),
                met_outage: false,
                is_backlog: false,
                is_requeue: false,
            };
            self.entries.insert(key.clone(), entry);
            return self.make_ready(key, priority, now);
        };
        let is_own = write_id.is_some_and(|write_id| entry.own_write_ids.contains(&write_id));
        match &mut entry.state {
            State::Running(dirty) => {
                let dirty = dirty.get_or_insert(Dirty { priority, write_ids: Some(Vec::new()) });
                dirty.priority = dirty.priority.max(priority);
                match (&mut dirty.write_ids, write_id) {
                    (Some(write_ids), Some(write_id)) if write_ids.len() < MAX_WRITE_IDS => write_ids.push(write_id),
                    _ => dirty.write_ids = None,
                }
            }
            State::Delayed(_) if is_own => {}
            State::Terminal if is_own => {
                let due = now + entry.backoff();
                self.transition(key, State::Delayed(due), priority);
            }
            State::Ready { .. } | State::Throttled(_) if priority <= entry.priority => {}
            &mut State::Ready { arrival, since } => self.transition(key, State::Ready { arrival, since }, priority),
            _ => self.make_ready(key, priority, now),
        }
    }

    pub fn wake_after(&mut self, key: &K, delay: Duration, now: Instant) {
        let due = now + delay.min(LONGEST_DELAY);
        let earliest = self.added_after.entry(key.clone()).or_insert(due);
        self.additions.remove(&(*earliest, key.clone()));
        *earliest = due.min(*earliest);
        self.additions.insert((*earliest, key.clone()));
    }

    /// The caller is running `key`.
    pub fn raise_priority(&mut self, key: &K) {
        self.entry(key).priority = Priority::High;
    }

    pub fn forget(&mut self, key: &K) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.forget();
        }
    }

    pub fn requeue_all(&mut self, now: Instant) {
        self.entries.values_mut().for_each(Entry::forget);
        let needs_run = |entry: &Entry| !matches!(entry.state, State::Idle(_));
        let keys: Vec<K> =
            self.entries.iter().filter(|(_, entry)| needs_run(entry)).map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.wake(&key, Priority::Low, None, now);
        }
    }

    pub fn resume_after_outage(&mut self, now: Instant) {
        let waiting = self.timers.iter().map(|(_, key)| key).filter(|key| self.entries[*key].met_outage);
        for key in waiting.cloned().collect::<Vec<_>>() {
            let entry = self.entry(&key);
            entry.is_requeue |= matches!(entry.state, State::Delayed(_));
            let priority = entry.priority;
            self.make_ready(&key, priority, now);
        }
    }

    pub fn release_backlog(&mut self) {
        self.backlog_holds -= 1;
        self.backlog_end = self.arrivals;
    }

    /// Whether a key that was ready when the last backlog was released has yet to end its run.
    pub fn has_backlog(&self) -> bool {
        let is_waiting = |ready: &BTreeMap<u64, K>| ready.keys().next().is_some_and(|first| *first <= self.backlog_end);
        self.backlog_holds > 0 || self.backlog_running > 0 || self.ready.iter().any(is_waiting)
    }

    pub fn is_requeue(&self, key: &K) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.is_requeue)
    }

    pub fn status(&self, key: &K, now: Instant) -> (KeyStatus, u32) {
        let Some(entry) = self.entries.get(key) else { return (KeyStatus::Nothing, 0) };
        let status = match entry.state {
            State::Idle(_) => KeyStatus::Nothing,
            State::Terminal => KeyStatus::FailedTerminally,
            State::Delayed(due) | State::Throttled(due) => KeyStatus::In(due.saturating_duration_since(now)),
            State::Ready { .. } => KeyStatus::Queued,
            State::Running(_) => KeyStatus::Running,
        };
        (status, entry.failures)
    }

    /// Returns the next key, or else the time at which one may be ready.
    pub fn pop(&mut self, now: Instant) -> Result<K, Option<Instant>> {
        self.run_timers(now);
        let key = self.choose(now)?;
        let entry = self.entry(&key);
        entry.bucket.spend(RUN_RATE, now);
        let Entry { priority, is_requeue, .. } = *entry;
        if let State::Ready { since, arrival } = entry.state {
            self.metrics.waited.observe((now - since).as_secs_f64());
            let is_backlog = arrival <= self.backlog_end || self.backlog_holds > 0;
            self.backlog_running += usize::from(is_backlog);
            self.entry(&key).is_backlog = is_backlog;
        }
        self.update_backlog_limit(priority, is_requeue, now);
        self.transition(&key, State::Running(None), priority);
        self.runs += 1;
        self.running += 1;
        Ok(key)
    }

    fn run_timers(&mut self, now: Instant) {
        while let Some((_, key)) = self.additions.first().filter(|(due, _)| *due <= now).cloned() {
            self.additions.pop_first();
            self.added_after.remove(&key);
            self.wake(&key, Priority::High, None, now);
        }
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            let entry = self.entry(&key);
            if matches!(entry.state, State::Idle(_)) {
                self.timers.pop_first();
                self.entries.remove(&key);
                // The map would otherwise keep the capacity of its largest backlog.
                if self.entries.capacity() > 8 * self.entries.len().max(64) {
                    self.entries.shrink_to_fit();
                }
            } else {
                entry.is_requeue |= matches!(entry.state, State::Delayed(_));
                let priority = entry.priority;
                self.make_ready(&key, priority, now);
            }
        }
    }

    fn choose(&self, now: Instant) -> Result<K, Option<Instant>> {
        let next_timer = self.timers.first().into_iter().chain(self.additions.first()).map(|(due, _)| *due).min();
        if self.running >= self.workers {
            return Err(next_timer);
        }
        let [low, high] = self.ready.each_ref().map(|keys| keys.values().next());
        let low = low.filter(|_| self.backlog_holds == 0);
        let allowed_at = self.backlog_limit.map(|(_, bucket)| bucket.next(BACKLOG_RATE, now));
        let held_until = allowed_at.filter(|at| low.is_some() && *at > now);
        let low = low.filter(|_| held_until.is_none());
        let (first, second) = if (self.runs + 1).is_multiple_of(BACKLOG_SHARE) { (low, high) } else { (high, low) };
        first.or(second).cloned().ok_or_else(|| next_timer.into_iter().chain(held_until).min())
    }

    fn update_backlog_limit(&mut self, priority: Priority, is_requeue: bool, now: Instant) {
        self.backlog_limit.take_if(|(until, _)| *until <= now);
        match priority {
            // A retry or a requeue is not a change, so it does not slow the backlog.
            Priority::High if is_requeue => {}
            Priority::High => self.backlog_limit.get_or_insert((now, TokenBucket(now))).0 = now + BACKLOG_LIMITED_FOR,
            Priority::Low => self.backlog_limit.iter_mut().for_each(|(_, bucket)| bucket.spend(BACKLOG_RATE, now)),
        }
    }

    pub fn finish(&mut self, key: &K, outcome: Outcome, write_ids: Vec<u64>, now: Instant) {
        self.running -= 1;
        self.backlog_running -= usize::from(self.entries[key].is_backlog);
        let entry = self.entry(key);
        entry.met_outage = outcome == Outcome::Outage;
        entry.is_backlog = false;
        entry.is_requeue = false;
        let State::Running(dirty) = std::mem::replace(&mut entry.state, State::Terminal) else {
            unreachable!("only a running key is finished")
        };
        match outcome {
            Outcome::Done | Outcome::RequeueAfter(_) => entry.forget(),
            Outcome::Requeue => entry.own_write_ids.clear(),
            Outcome::Failed | Outcome::Terminal | Outcome::Outage => {
                entry.own_write_ids.extend(write_ids);
                entry.own_write_ids.drain(..entry.own_write_ids.len().saturating_sub(MAX_WRITE_IDS));
            }
        }
        if matches!(outcome, Outcome::Requeue | Outcome::Failed | Outcome::Terminal) {
            entry.failures = entry.failures.saturating_add(1);
        }

        let priority = entry.priority;
        let is_own = |write_ids: &Vec<u64>| write_ids.iter().all(|write_id| entry.own_write_ids.contains(write_id));
        let state = match (outcome, dirty) {
            (_, Some(dirty)) if !dirty.write_ids.as_ref().is_some_and(is_own) => {
                return self.make_ready(key, dirty.priority, now);
            }
            (Outcome::Done, _) => State::Idle(entry.bucket.0),
            (Outcome::RequeueAfter(delay), _) => State::Delayed(now + delay.min(LONGEST_DELAY)),
            (Outcome::Outage, _) => State::Delayed(now + entry.backoff().max(RETRY_IN_OUTAGE)),
            (Outcome::Terminal, None) => State::Terminal,
            // A no-op write returns the current resourceVersion, which may be someone else's edit, so that edit's event
            // looks like our own. Retry after the backoff, even after a terminal error, so that it is not lost.
            (Outcome::Requeue | Outcome::Failed | Outcome::Terminal, _) => State::Delayed(now + entry.backoff()),
        };
        if matches!(state, State::Delayed(_)) {
            self.metrics.retries.inc();
        }
        self.transition(key, state, priority);
    }

    /// Makes a key ready, as soon as its rate allows.
    fn make_ready(&mut self, key: &K, priority: Priority, now: Instant) {
        let allowed = self.entry(key).bucket.next(RUN_RATE, now);
        if allowed > now {
            return self.transition(key, State::Throttled(allowed), priority);
        }
        self.arrivals += 1;
        self.metrics.adds.inc();
        self.transition(key, State::Ready { arrival: self.arrivals, since: now }, priority);
    }

    /// Changes a key's state. This is the one place that keeps `ready` and `timers` in step with the entries.
    fn transition(&mut self, key: &K, state: State, priority: Priority) {
        let entry = self.entries.get_mut(key).expect("a scheduled key has an entry");
        match entry.state {
            State::Idle(due) | State::Delayed(due) | State::Throttled(due) => {
                self.timers.remove(&(due, key.clone()));
            }
            State::Ready { arrival, .. } => drop(self.ready[entry.priority as usize].remove(&arrival)),
            State::Terminal | State::Running(_) => {}
        }
        match state {
            State::Idle(due) | State::Delayed(due) | State::Throttled(due) => {
                self.timers.insert((due, key.clone()));
            }
            State::Ready { arrival, .. } => drop(self.ready[priority as usize].insert(arrival, key.clone())),
            State::Terminal | State::Running(_) => {}
        }
        entry.state = state;
        entry.priority = priority;
        for (depth, ready) in self.metrics.depth.iter().zip(&self.ready) {
            depth.set(ready.len() as i64);
        }
    }

    fn entry(&mut self, key: &K) -> &mut Entry {
        self.entries.get_mut(key).expect("a scheduled key has an entry")
    }
}

impl Entry {
    fn forget(&mut self) {
        self.failures = 0;
        self.own_write_ids = Vec::new();
    }

    fn backoff(&self) -> Duration {
        BACKOFF.delay(self.failures.saturating_sub(1))
    }
}
