//! The keys that a revision on trial fails on, and whose fault each is.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    model::{Key, clip},
    plugin::revision::{Failure, PERSISTENT_AFTER, Standing},
};

/// An ordinary error may only mean that the plugin is waiting for something that it has just made.
const PATIENCE: Duration = Duration::from_secs(10);
/// One tenant's server may be down for good, and must not hold up a rollout for ever.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);
/// Once could be an object that was mended, or an outage that ended, between the two calls.
const CONTRADICTIONS: u32 = 2;

/// How the old revision's rehearsal of the same call ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Testimony {
    Succeeds,
    Fails,
    /// It got as far as something that has no dry run.
    Stopped,
    Outage,
}

#[derive(Default)]
pub(super) struct Docket(BTreeMap<(Arc<str>, Key), Case>);

struct Case {
    ruling: Ruling,
    error: String,
    /// Since when it has met nothing but outages.
    outage_since: Option<Instant>,
    /// These three count from the last outage.
    since: Instant,
    failures: u32,
    contradictions: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ruling {
    Open,
    /// The old revision does no better.
    Dismissed,
    Regressed,
}

impl Docket {
    pub fn close(&mut self, name: &Arc<str>, key: &Key) {
        self.0.remove(&(name.clone(), key.clone()));
    }

    /// Notes a failure, and returns whether it takes the old revision's testimony.
    pub fn hear(&mut self, name: &Arc<str>, key: &Key, failure: Failure, before: Standing, now: Instant) -> bool {
        let new = || Case {
            ruling: Ruling::Open,
            error: String::new(),
            outage_since: None,
            since: now,
            failures: 0,
            contradictions: 0,
        };
        let case = self.0.entry((name.clone(), key.clone())).or_insert_with(new);
        case.error = clip(failure.error, 256);
        match before {
            Standing::Failing { met_outage } if failure.met_outage || !met_outage => case.ruling = Ruling::Dismissed,
            _ if failure.met_outage => case.adjourn(now),
            _ => {
                case.failures += 1;
                return failure.is_grave || case.failures >= PERSISTENT_AFTER;
            }
        }
        false
    }

    pub fn weigh(&mut self, name: &Arc<str>, key: &Key, failure: Failure, heard: (Testimony, Standing), now: Instant) {
        let Some(case) = self.0.get_mut(&(name.clone(), key.clone())) else { return };
        match heard {
            (Testimony::Outage, _) => case.adjourn(now),
            (Testimony::Succeeds, _) | (Testimony::Stopped, Standing::Succeeded) => {
                (case.contradictions, case.outage_since) = (case.contradictions + 1, None);
                let is_sure =
                    case.contradictions >= CONTRADICTIONS && (failure.is_grave || now - case.since >= PATIENCE);
                case.ruling = if is_sure { Ruling::Regressed } else { Ruling::Open };
            }
            (Testimony::Fails | Testimony::Stopped, _) => {
                (case.ruling, case.since, case.contradictions) = (Ruling::Dismissed, now, 0);
            }
        }
    }

    pub fn is_open(&self, name: &Arc<str>, key: &Key) -> bool {
        self.ruling(name, key) == Some(Ruling::Open)
    }

    pub fn has_regressed(&self, name: &Arc<str>, key: &Key) -> bool {
        self.ruling(name, key) == Some(Ruling::Regressed)
    }

    pub fn regressions(&self) -> usize {
        self.0.values().filter(|case| case.ruling == Ruling::Regressed).count()
    }

    /// In words, one of the open cases, if they could still add up to more than `tolerance`. Given
    /// `now`, one that has long met only outages is passed over.
    pub fn open_case(&self, tolerance: usize, now: Option<Instant>) -> Option<String> {
        let has_lapsed =
            |case: &Case| case.outage_since.zip(now).is_some_and(|(since, now)| now - since >= LONGEST_OUTAGE);
        let open: Vec<_> = self.0.iter().filter(|(_, case)| case.ruling == Ruling::Open && !has_lapsed(case)).collect();
        let ((_, key), case) = open.first().filter(|_| open.len() + self.regressions() > tolerance)?;
        Some(format!("it is not clear yet why {key} fails: {}", case.error))
    }

    fn ruling(&self, name: &Arc<str>, key: &Key) -> Option<Ruling> {
        self.0.get(&(name.clone(), key.clone())).map(|case| case.ruling)
    }
}

impl Case {
    fn adjourn(&mut self, now: Instant) {
        (self.since, self.failures, self.contradictions) = (now, 0, 0);
        self.outage_since.get_or_insert(now);
    }
}

#[cfg(test)]
mod tests {
    use super::{Ruling::*, Standing::*, Testimony::*, *};

    const TRAP: Failure = Failure { error: "", is_grave: true, met_outage: false };
    const ERROR: Failure = Failure { is_grave: false, ..TRAP };
    const OUTAGE: Failure = Failure { met_outage: true, ..TRAP };

    /// The failures come `seconds` apart.
    fn ruling(before: Standing, seconds: u64, rounds: &[(Failure, Testimony)]) -> Ruling {
        let (mut docket, name, key, mut now) = (Docket::default(), Arc::from("c"), Key::new(None, "a"), Instant::now());
        for (failure, testimony) in rounds {
            if docket.hear(&name, &key, *failure, before, now) {
                docket.weigh(&name, &key, *failure, (*testimony, before), now);
            }
            now += Duration::from_secs(seconds);
        }
        docket.ruling(&name, &key).unwrap()
    }

    #[test]
    fn a_trap_counts_once_the_old_revision_has_twice_done_better() {
        assert_eq!(ruling(Unknown, 0, &[(TRAP, Succeeds)]), Open);
        assert_eq!(ruling(Unknown, 0, &[(TRAP, Succeeds); 2]), Regressed);
        assert_eq!(ruling(Succeeded, 0, &[(TRAP, Succeeds), (TRAP, Fails)]), Dismissed);
    }

    #[test]
    fn an_ordinary_error_must_also_last() {
        assert_eq!(ruling(Succeeded, 0, &[(ERROR, Succeeds); 50]), Open);
        assert_eq!(ruling(Succeeded, 60, &[(ERROR, Succeeds); 5]), Open);
        assert_eq!(ruling(Succeeded, 2, &[(ERROR, Succeeds); 6]), Regressed);
    }

    #[test]
    fn an_outage_proves_nothing_either_way() {
        assert_eq!(ruling(Succeeded, 60, &[(OUTAGE, Succeeds); 20]), Open);
        assert_eq!(ruling(Succeeded, 60, &[(TRAP, Outage); 20]), Open);
        assert_eq!(ruling(Succeeded, 60, &[(TRAP, Succeeds), (OUTAGE, Succeeds), (TRAP, Succeeds)]), Open);
    }

    #[test]
    fn an_open_case_holds_up_a_step_unless_it_is_tolerated_or_its_outage_goes_on_and_on() {
        let (mut docket, now) = (Docket::default(), Instant::now());
        docket.hear(&"c".into(), &Key::new(None, "a"), OUTAGE, Unknown, now);
        let later = Some(now + LONGEST_OUTAGE);
        let holds = [(0, Some(now)), (0, None), (1, Some(now)), (0, later)]
            .map(|(keys, at)| docket.open_case(keys, at).is_some());
        assert_eq!(holds, [true, true, false, false]);
    }

    #[test]
    fn a_key_that_was_failing_already_is_not_held_against_it() {
        assert_eq!(ruling(Failing { met_outage: false }, 0, &[(TRAP, Succeeds); 9]), Dismissed);
        assert_eq!(ruling(Failing { met_outage: true }, 0, &[(OUTAGE, Outage)]), Dismissed);
        assert_eq!(ruling(Failing { met_outage: true }, 0, &[(TRAP, Succeeds); 2]), Regressed);
    }

    #[test]
    fn a_rehearsal_that_had_to_stop_counts_only_after_a_real_success() {
        assert_eq!(ruling(Succeeded, 0, &[(TRAP, Stopped); 2]), Regressed);
        assert_eq!(ruling(Unknown, 0, &[(TRAP, Stopped); 2]), Dismissed);
    }
}
