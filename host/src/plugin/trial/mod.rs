//! Judges a new revision against the one before it.
//!
//! When the new one fails on a key, the old one rehearses the same call. That tells a bad revision
//! from a bad object or a bad moment, and needs no memory that a change of leader would lose.

mod docket;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::{sync::Notify, time::Instant};

use self::docket::{Docket, Testimony};
use super::revision::{Failure, Troubles, Wired};
use crate::{
    capabilities::{Call, Context, Purpose},
    model::{Event, Key},
    sandbox::{Fault, Module, Returned},
};

/// The old revision, as far as it takes to rehearse a call.
pub(in crate::plugin) struct Baseline {
    pub module: Module,
    pub context: Arc<Context>,
    /// What it did for real in this process.
    pub troubles: Arc<Troubles>,
}

/// The call that failed.
#[derive(Clone, Copy)]
pub(in crate::plugin) enum Work<'a> {
    /// With the edition of the key's object, if it has one.
    Reconcile(Option<u64>),
    Route(&'a Event),
}

pub(crate) struct Trial {
    pub(in crate::plugin) candidate: Arc<Wired>,
    baseline: Baseline,
    percent: AtomicU8,
    tolerance: AtomicUsize,
    docket: Mutex<Docket>,
    verdict: OnceLock<String>,
    /// Notified of the verdict.
    wake: Arc<Notify>,
}

/// From 0 to 99, and the same in every process and release. A share of N% is the keys below N.
fn bucket(key: &Key) -> u8 {
    let digest = Sha256::digest(key.to_string());
    (u64::from_be_bytes(std::array::from_fn(|index| digest[index])) % 100) as u8
}

impl Trial {
    pub(in crate::plugin) fn new(
        candidate: Arc<Wired>,
        baseline: Baseline,
        tolerance: usize,
        wake: Arc<Notify>,
    ) -> Arc<Self> {
        let (percent, docket, verdict) = Default::default();
        Arc::new(Self { candidate, baseline, percent, tolerance: tolerance.into(), docket, verdict, wake })
    }

    pub fn percent(&self) -> u8 {
        self.percent.load(Relaxed)
    }

    pub(in crate::plugin) fn set_percent(&self, percent: u8) {
        self.percent.store(percent, Relaxed);
    }

    /// On how many keys the new revision may do worse than the old.
    pub fn set_tolerance(&self, keys: usize) {
        self.tolerance.store(keys, Relaxed);
    }

    /// Why the new revision must go, if it must.
    pub fn verdict(&self) -> Option<&str> {
        self.verdict.get().map(String::as_str)
    }

    /// Whether the key is the new revision's.
    pub(in crate::plugin) fn includes(&self, key: &Key) -> bool {
        let percent = self.percent();
        self.verdict().is_none() && (percent == 100 || bucket(key) < percent)
    }

    /// How many keys the new revision has got right.
    pub fn reconciled(&self) -> usize {
        self.candidate.troubles.successes()
    }

    /// Why the present share has not shown yet whether the new revision is good.
    pub fn holdup(&self) -> Option<String> {
        if let Some(error) = self.candidate.troubles.watch_error() {
            return Some(format!("a watch is failing: {error}"));
        }
        if self.candidate.routes.iter().any(|routes| routes[0].inbox.queue.has_backlog()) {
            return Some("not every key has been reconciled yet".to_owned());
        }
        // With no success at all, an outage is not that of one object's own dependency.
        let outages_lapse_at = (self.reconciled() > 0).then(Instant::now);
        self.docket.lock().open_case(self.tolerance.load(Relaxed), outages_lapse_at)
    }

    pub(in crate::plugin) fn succeeded(&self, name: &Arc<str>, key: &Key) {
        self.docket.lock().close(name, key);
    }

    /// Returns whether the key must run again, even after a terminal failure, to settle the matter.
    /// `name` is that of a controller or of a routed watch.
    pub(in crate::plugin) async fn failed(
        &self,
        work: Work<'_>,
        name: &Arc<str>,
        key: &Key,
        failure: Failure<'_>,
    ) -> bool {
        let edition = if let Work::Reconcile(edition) = work { edition } else { None };
        let before = self.baseline.troubles.standing(name, key, edition);
        if self.docket.lock().hear(name, key, failure, before, Instant::now()) {
            let testimony = self.rehearse(work, name, key).await;
            let mut docket = self.docket.lock();
            docket.weigh(name, key, failure, (testimony, before), Instant::now());
            let regressions = docket.regressions();
            if docket.has_regressed(name, key) && regressions > self.tolerance.load(Relaxed) {
                let (new, old) = match (self.candidate.module.title(), self.baseline.module.title()) {
                    (new, old) if new == old => ("the new config".to_owned(), "the old one".to_owned()),
                    titles => titles,
                };
                let others = if regressions > 1 { format!(" and {} more", regressions - 1) } else { String::new() };
                let _ =
                    self.verdict.set(format!("{new} fails on {key}{others}, where {old} does not: {}", failure.error));
                self.wake.notify_one();
            }
        }
        self.docket.lock().is_open(name, key)
    }

    async fn rehearse(&self, work: Work<'_>, name: &str, key: &Key) -> Testimony {
        let Baseline { module, context, .. } = &self.baseline;
        let (manifest, call) = (&context.manifest, |purpose| Call::new(context.clone(), purpose).rehearsed());
        match work {
            Work::Reconcile(_) => {
                let own = self.candidate.context.manifest.controllers.iter().find(|it| it.name == name);
                let peers = manifest.controllers.iter().filter(|it| {
                    own.is_some_and(|own| {
                        own.primary.cluster == it.primary.cluster && own.primary.kind().is(&it.primary.kind())
                    })
                });
                // One that has been renamed is still the one for these objects.
                let Some(peer) = peers.max_by_key(|it| it.name == name) else { return Testimony::Fails };
                testimony(module.reconcile(call(Purpose::Reconcile(None)), &manifest.limits, &peer.name, key).await)
            }
            Work::Route(_) if !manifest.routed_watches().any(|watch| watch == name) => Testimony::Fails,
            Work::Route(event) => testimony(module.route(call(Purpose::Route), &manifest.limits, name, event).await),
        }
    }
}

fn testimony<T>((returned, call): (Returned<T>, Call)) -> Testimony {
    match returned {
        _ if call.finish(false).record.met_outage() => Testimony::Outage,
        Ok(Ok(_)) => Testimony::Succeeds,
        Err(Fault::Stopped(_)) => Testimony::Stopped,
        _ => Testimony::Fails,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_and_never_move() {
        assert_eq!([Key::new(Some("default"), "a"), Key::new(None, "a")].map(|key| bucket(&key)), [86, 50]);
        let tenth = (0..10_000).filter(|number| bucket(&Key::new(Some("n"), &format!("w{number}"))) < 10).count();
        assert!((900..1100).contains(&tenth), "{tenth}");
    }
}
