//! Hands the new revision its keys, and compares how it does on them with the old.
//!
//! When the new one fails on a key, the old one makes the same call as a dry run. That tells a bad revision
//! from a bad object or a bad moment, and needs no memory that a change of leader would lose.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, OnceLock},
};

use kubegraft_api::model::{Key, Kind};
use kubegraft_informer::{
    queue::{KeyStatus, Priority},
    route::{ControllerQueue, Route},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Export, Rollout, RolloutPlan, Share,
    baseline::{BaselineResult, View},
    failures::FailureTracker,
    qualified,
    slow_start::{Controllers, SlowStart},
};
use crate::plugin::revision::{ActiveRevision, Failure};

/// How far the new revision has come. Another leader can go on from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub share: Share,
    /// How many keys of each kind it has been given. It is empty once it has been given all.
    pub admitted: BTreeMap<String, usize>,
}

/// What a rollout is to do now.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// It has a reason unless it waits only for the step's interval.
    Wait(Option<String>),
    Widen(Share),
    /// The new revision is to become the current one.
    TakeOver,
    Complete,
}

/// Whose turn it is with a key.
pub(in crate::plugin) enum Turn {
    New,
    Old(Option<OldCall>),
    /// The old revision's last call for the key has yet to end.
    NotYet,
}

/// Keeps the new revision from a key while the old one reconciles it from another queue.
pub(in crate::plugin) struct OldCall(Arc<Analysis>, (String, Key));

pub struct Analysis {
    pub(in crate::plugin) candidate: Arc<ActiveRevision>,
    pub(in crate::plugin) rollout: Arc<Rollout>,
    /// The primary kind of each of the candidate's controllers.
    kinds: Vec<String>,
    /// A single instance takes itself for the only one, so two run side by side only if the plan has steps.
    is_exclusive: bool,
    keys: Mutex<Keys>,
    failures: Mutex<FailureTracker>,
    rollback_reason: OnceLock<String>,
}

#[derive(Default)]
struct Keys {
    share: Share,
    /// By kind, so that successes with one kind vouch for no other. It is None once the candidate has all keys.
    slow_starts: Option<BTreeMap<String, SlowStart>>,
    is_current: bool,
    /// The keys whose calls were held after the candidate got all keys.
    held: Vec<(Key, Controllers)>,
    old_calls: Vec<(String, Key)>,
}

impl Analysis {
    /// With no `progress`, the candidate has all keys.
    pub(in crate::plugin) fn new(
        rollout: Arc<Rollout>,
        candidate: Arc<ActiveRevision>,
        progress: Option<Progress>,
        is_current: bool,
    ) -> Arc<Self> {
        let kinds: Vec<_> = candidate.routes.iter().map(|routes| qualified(routes[0].primary.kind())).collect();
        let slow_starts = progress.as_ref().map(|Progress { share, admitted }| {
            let start = |kind: &String| SlowStart::new(share.clone(), admitted.get(kind).copied().unwrap_or_default());
            kinds.iter().map(|kind| (kind.clone(), start(kind))).collect()
        });
        let share = progress.map_or_else(Share::all, |progress| progress.share);
        let is_exclusive = candidate.context.manifest.single_instance && rollout.plan.read().first_share().is_all();
        let keys = Keys { share, slow_starts, is_current, ..Keys::default() }.into();
        Arc::new(Self {
            candidate,
            rollout,
            kinds,
            is_exclusive,
            keys,
            failures: Mutex::default(),
            rollback_reason: OnceLock::new(),
        })
    }

    /// Lines up every key that a swap would queue, and queues the first batch. The candidate's routes must be open.
    pub(in crate::plugin) fn begin_slow_start(&self) {
        // The keys of routed objects are known only once this backlog has been through `route`.
        let _routed = self.candidate.routes.first().map(|routes| routes[0].router_queue.workqueue.requeue_all());
        for (position, routes) in self.candidate.routes.iter().enumerate() {
            let queue = &routes[0].queue.workqueue;
            let mut all: HashSet<_> = routes.iter().flat_map(|route| route.keys_to_resync()).collect();
            all.extend(queue.keys().into_iter().filter(|key| queue.status(key).0 != KeyStatus::Nothing));
            self.with_slow_start(position, |slow_start| {
                all.iter().for_each(|key| slow_start.offer(key, 1 << position))
            });
        }
        self.admit();
    }

    pub fn progress(&self) -> Progress {
        let keys = self.keys.lock();
        let admitted = keys.slow_starts.iter().flatten().map(|(kind, it)| (kind.clone(), it.admitted())).collect();
        Progress { share: keys.share.clone(), admitted }
    }

    /// Whether the candidate is the current revision, so that the old one does not run.
    pub fn is_current(&self) -> bool {
        self.keys.lock().is_current
    }

    /// Whether the old revision is stopped, so that a key waits until the candidate may have it.
    pub(in crate::plugin) fn runs_alone(&self) -> bool {
        self.is_current() || self.is_exclusive
    }

    /// Why the new revision must be rolled back, if it must.
    pub fn rollback_reason(&self) -> Option<&str> {
        self.rollback_reason.get().map(String::as_str)
    }

    /// Why the new revision gets no more keys, if it fails and is not to be rolled back.
    pub fn failure_reason(&self) -> Option<String> {
        if let Some(failure) = &self.rollout.plan.read().webhook_failure {
            return Some(failure.clone());
        }
        let tolerance = self.rollout.plan.read().tolerated_failures;
        let failures = self.failures.lock();
        let titles = || match (self.candidate.module.title(), self.rollout.baseline().map(|old| old.module.title())) {
            (new, Some(old)) if new != old => (new, old),
            _ => ("the new config".to_owned(), "the old one".to_owned()),
        };
        let regressed = failures.regressed(tolerance).map(|(keys, error)| {
            let (new, old) = titles();
            format!("{new} fails on {keys}, where {old} does not: {error}")
        });
        regressed.or_else(|| failures.unexplained(self.reconciled()))
    }

    /// How many keys the new revision has got right.
    pub fn reconciled(&self) -> usize {
        self.candidate.health.successes()
    }

    /// Decides what is next, and gives the new revision whatever keys have been waiting for a change of plan.
    pub fn next(&self, is_interval_over: bool) -> Next {
        let plan = self.rollout.plan.read().clone();
        self.fail_if_regressed(&plan);
        if plan.is_forced {
            self.admit_all();
        }
        self.admit();
        let Progress { share, admitted } = self.progress();
        let is_current = self.is_current();
        if let Some(reason) = self.rollback_reason() {
            return Next::Wait(Some(reason.to_owned()));
        }
        if plan.is_forced && !is_current {
            return Next::TakeOver;
        }
        let reason = self.rollout.hold_reason().or_else(|| plan.is_paused.then(|| "it is paused".to_owned()));
        if let Some(reason) = reason.or_else(|| self.pending_reason().filter(|_| !plan.is_forced)) {
            return Next::Wait(Some(reason));
        }
        if is_current && !admitted.is_empty() {
            self.admit_all();
        }
        match (is_current, share.is_all(), is_interval_over) {
            (false, true, _) => Next::TakeOver,
            (_, _, false) => Next::Wait(None),
            (false, false, true) => Next::Widen(plan.share_after(&share)),
            (true, _, true) => Next::Complete,
        }
    }

    /// Whether the new revision has all keys, and nothing speaks against comparing the next one with it.
    pub fn is_trusted(&self) -> bool {
        let has_all_keys = self.is_current() && self.progress().admitted.is_empty();
        let is_stopped = self.rollback_reason().is_some() || self.rollout.hold_reason().is_some();
        has_all_keys && !is_stopped && self.doubt().is_none()
    }

    /// Why the present share has not shown yet whether the new revision is good.
    fn pending_reason(&self) -> Option<String> {
        if let Some(error) = self.candidate.health.watch_error() {
            return Some(format!("a watch is failing: {error}"));
        }
        if let Some(reason) = self.doubt() {
            return Some(reason);
        }
        // In this order, no key can slip from `route` to slow start unseen.
        let has_backlog =
            self.candidate.routes.iter().any(|routes| {
                routes[0].router_queue.workqueue.has_backlog() || routes[0].queue.workqueue.has_backlog()
            });
        let is_starting = self.keys.lock().slow_starts.iter().flatten().any(|(_, slow_start)| !slow_start.is_done());
        if is_starting || has_backlog {
            return Some("not every key has been reconciled yet".to_owned());
        }
        self.failures
            .lock()
            .any()
            .filter(|_| self.reconciled() == 0)
            .map(|it| format!("nothing has succeeded yet: {it}"))
    }

    /// Describes a failure that is, or may yet turn out to be, the new revision's fault.
    fn doubt(&self) -> Option<String> {
        let tolerance = self.rollout.plan.read().tolerated_failures;
        self.failure_reason().or_else(|| self.failures.lock().undecided(tolerance, Instant::now()))
    }

    pub(in crate::plugin) fn widen(&self, share: Share) {
        let mut keys = self.keys.lock();
        keys.slow_starts.iter_mut().flatten().for_each(|(_, slow_start)| slow_start.widen(share.clone()));
        keys.share = share;
        drop(keys);
        self.admit();
    }

    pub(in crate::plugin) fn take_over(&self) {
        self.keys.lock().is_current = true;
        self.admit_all();
    }

    /// Ends slow start.
    pub(in crate::plugin) fn admit_all(&self) {
        let mut keys = self.keys.lock();
        keys.share.percent = 100;
        let rest: Vec<_> =
            keys.slow_starts.take().into_iter().flatten().flat_map(|(_, mut it)| it.admit_all()).collect();
        drop(keys);
        self.queue(rest);
    }

    fn admit(&self) {
        self.queue(self.next_batch());
    }

    /// Admits the keys that are due, and returns them to be queued.
    fn next_batch(&self) -> Vec<(Key, Controllers)> {
        let is_held = self.rollout.hold_reason().is_some();
        let may_grow = || {
            !is_held
                && !self.rollout.plan.read().is_paused
                && self.rollback_reason().is_none()
                && self.doubt().is_none()
        };
        let mut keys = self.keys.lock();
        let mut admitted = if is_held { Vec::new() } else { std::mem::take(&mut keys.held) };
        for slow_start in keys.slow_starts.iter_mut().flat_map(BTreeMap::values_mut) {
            if !is_held {
                slow_start.release_held();
            }
            admitted.extend(slow_start.admit(may_grow));
        }
        admitted
    }

    /// Queues keys as a swap does: behind the changes, and with their backoff reset.
    fn queue(&self, keys: Vec<(Key, Controllers)>) {
        for (key, controllers) in keys {
            let routes = self.candidate.routes.iter().enumerate();
            for (_, routes) in routes.filter(|(position, _)| controllers & (1 << position) != 0) {
                routes[0].queue.workqueue.forget(&key);
                routes[0].queue.workqueue.wake(&key, Priority::Low, None);
            }
        }
    }

    /// Whether the candidate has been given this key.
    pub(in crate::plugin) fn has_key(&self, kind: &Kind, key: &Key) -> bool {
        has_key(&self.keys.lock(), &qualified(kind), key)
    }

    /// Decides whose turn it is with a key that has left the queue of `route`, which is of either revision.
    pub(in crate::plugin) fn turn(self: &Arc<Self>, route: &Route, key: &Key) -> Turn {
        let id = (qualified(route.primary.kind()), key.clone());
        let position = self.position_of(&route.queue);
        let mut keys = self.keys.lock();
        if has_key(&keys, &id.0, key) {
            return if keys.old_calls.contains(&id) { Turn::NotYet } else { Turn::New };
        }
        let Some(position) = position else {
            keys.old_calls.push(id.clone());
            return Turn::Old(Some(OldCall(self.clone(), id)));
        };
        drop(keys);
        self.with_slow_start(position, |slow_start| slow_start.offer(key, 1 << position));
        let mut admitted = self.next_batch();
        // The key need not be queued for the worker that has it.
        let own = admitted.iter_mut().find(|(other, _)| other == key).map(|(_, all)| *all &= !(1 << position));
        self.queue(admitted);
        if own.is_some() { Turn::New } else { Turn::Old(None) }
    }

    /// Notes that the candidate has dealt with a key. `has_object` is false if that shows nothing of its logic.
    pub(in crate::plugin) fn succeeded(&self, name: &Arc<str>, key: &Key, has_object: bool) {
        self.failures.lock().forget(name, key);
        self.reconciled_by(name, key, has_object);
    }

    /// Lines up a key that the candidate's `route` has returned, before any worker has taken it.
    pub(in crate::plugin) fn offer(&self, route: &Route, key: &Key) {
        if let Some(position) = self.position_of(&route.queue) {
            self.with_slow_start(position, |slow_start| slow_start.offer(key, 1 << position));
        }
    }

    /// Notes that the candidate has routed all events of an object.
    pub(in crate::plugin) fn routed(&self, watch: &Arc<str>, object: &Key) {
        self.failures.lock().forget(watch, object);
    }

    /// Notes that a call was ended at a delete. While the old revision runs, that gets the key back.
    pub(in crate::plugin) fn held(&self, name: &Arc<str>, key: &Key) {
        let Some(position) = self.position_named(name) else { return };
        self.failures.lock().forget(name, key);
        if self.with_slow_start(position, |slow_start| slow_start.hold(key, 1 << position)).is_some() {
            return self.queue(vec![(key.clone(), 1 << position)]);
        }
        let held = &mut self.keys.lock().held;
        if !held.contains(&(key.clone(), 1 << position)) {
            held.push((key.clone(), 1 << position));
        }
    }

    /// Returns whether the key must run again, even after a terminal failure, to find out whose fault it is.
    /// `version` is the `object_version_of` the key's object, if there is one.
    pub(in crate::plugin) async fn failed(&self, export: &Export, version: Option<u64>, failure: Failure<'_>) -> bool {
        let (name, key) = match export {
            Export::Reconcile { controller, key } => (controller, key),
            Export::Route { watch, event } => (watch, &event.latest().key),
            Export::Start | Export::Request => return false,
        };
        let context = &self.candidate.context;
        let before = self.rollout.health_before(context, name, key, version);
        if self.failures.lock().record_failure(name, key, failure, before, Instant::now()) {
            let result = self.try_old(export).await;
            self.failures.lock().record_baseline(name, key, failure, (result, before), Instant::now());
            let plan = self.rollout.plan.read().clone();
            self.fail_if_regressed(&plan);
        }
        if matches!(export, Export::Reconcile { .. }) {
            self.reconciled_by(name, key, false);
        }
        self.failures.lock().is_undecided(name, key)
    }

    /// How the old revision does in the place of a call that has failed.
    async fn try_old(&self, export: &Export) -> BaselineResult {
        let Self { rollout, candidate, .. } = self;
        let old = rollout.dry_run_old(&candidate.context, export, View::Before(rollout.journal.clone())).await;
        if old.result != BaselineResult::Succeeds || !old.repeats_new {
            return old.result;
        }
        // A plugin may work in stages. The old revision has only caught up with one, and the failure may be in the next.
        match rollout.dry_run_old(&candidate.context, export, View::Shared(Vec::new())).await.result {
            BaselineResult::Fails => BaselineResult::Unclear,
            result => result,
        }
    }

    /// Begins no more calls of the candidate.
    pub(in crate::plugin) fn stop(&self) {
        let _ = self.rollback_reason.set("it has been called off".to_owned());
    }

    fn fail_if_regressed(&self, plan: &RolloutPlan) {
        let has_regressed =
            plan.webhook_failure.is_some() || self.failures.lock().regressed(plan.tolerated_failures).is_some();
        if plan.rolls_back
            && has_regressed
            && self.failure_reason().is_some_and(|reason| self.rollback_reason.set(reason).is_ok())
        {
            self.rollout.failed.notify_one();
        }
    }

    fn reconciled_by(&self, name: &str, key: &Key, is_success: bool) {
        let Some(position) = self.position_named(name) else { return };
        let note = |slow_start: &mut SlowStart| {
            let was_done = slow_start.is_done();
            slow_start.reconciled(key, 1 << position, is_success);
            !was_done && slow_start.is_done()
        };
        let Some(has_just_ended) = self.with_slow_start(position, note) else { return };
        self.admit();
        if has_just_ended {
            self.rollout.progressed.notify_one();
        }
    }

    fn with_slow_start<T>(&self, position: usize, change: impl FnOnce(&mut SlowStart) -> T) -> Option<T> {
        self.keys.lock().slow_starts.as_mut()?.get_mut(&self.kinds[position]).map(change)
    }

    fn position_of(&self, queue: &Arc<ControllerQueue>) -> Option<usize> {
        self.candidate.routes.iter().position(|routes| Arc::ptr_eq(&routes[0].queue, queue))
    }

    fn position_named(&self, controller: &str) -> Option<usize> {
        self.candidate.context.manifest.controllers.iter().position(|it| it.name == controller)
    }
}

fn has_key(keys: &Keys, kind: &str, key: &Key) -> bool {
    keys.slow_starts.as_ref().is_none_or(|all| all.get(kind).is_some_and(|slow_start| slow_start.is_admitted(key)))
}

impl Drop for OldCall {
    fn drop(&mut self) {
        let calls = &mut self.0.keys.lock().old_calls;
        if let Some(position) = calls.iter().position(|id| *id == self.1) {
            calls.swap_remove(position);
        }
    }
}
