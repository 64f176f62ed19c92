//! Ends one key's reconciles before and after each of their writes in turn, for `kubegraft crashtest`.

use std::collections::{HashMap, HashSet};

use crate::{journal::Ask, model::fingerprint};

/// A write that differs each time, as one with a timestamp does, would never be got past otherwise.
const MAX_ROUNDS: usize = 5;
/// The same for one whose very name differs.
const MAX_WRITES: usize = 100;

/// Where the key's calls have been ended, since the last one that ran to its end.
#[derive(Default)]
pub(crate) struct CrashPoints {
    /// The writes that a call has been ended both before and after.
    passed: HashSet<u64>,
    /// How many of those had one verb and object, and as many such before them in their call.
    rounds: HashMap<(String, usize), usize>,
    /// How often this call has written with each verb to each object.
    made: HashMap<String, usize>,
    was_ended_before: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Crash {
    Before,
    After,
}

impl CrashPoints {
    pub(super) fn at(&mut self, ask: &Ask) -> Option<Crash> {
        if ask.only_reads() || matches!(ask, Ask::Event { .. }) {
            return None;
        }
        let (target, write) = (ask.to_string(), fingerprint(serde_json::to_vec(ask).ok()));
        let made = self.made.entry(target.clone()).or_default();
        *made += 1;
        let rounds = self.rounds.entry((target, *made)).or_default();
        if *rounds >= MAX_ROUNDS || self.passed.len() >= MAX_WRITES || self.passed.contains(&write) {
            return None;
        }
        self.made.clear();
        self.was_ended_before = !self.was_ended_before;
        if self.was_ended_before {
            return Some(Crash::Before);
        }
        *rounds += 1;
        self.passed.insert(write);
        Some(Crash::After)
    }
}

#[cfg(test)]
mod tests {
    use super::{Crash::*, *};

    fn write(name: impl ToString, body: usize) -> Ask {
        Ask::OpenListener { name: name.to_string(), options: body.to_string().into_bytes().into() }
    }

    /// Runs calls until one gets to its end, and returns at which of its writes each other was ended.
    fn crashes(writes_of: impl Fn(usize) -> Vec<Ask>) -> Vec<(usize, Crash)> {
        let mut points = CrashPoints::default();
        let call = |number| writes_of(number).iter().enumerate().find_map(|(at, ask)| Some((at, points.at(ask)?)));
        (0..).map_while(call).collect()
    }

    #[test]
    fn each_write_is_struck_twice_and_then_let_through() {
        let read = || Ask::GetState { key: "a".into() };
        let struck = crashes(|_| vec![write("a", 1), read(), write("b", 1), write("a", 2)]);
        assert_eq!(struck, [0, 2, 3].map(|at| [(at, Before), (at, After)]).concat());
    }

    #[test]
    fn a_write_that_is_never_the_same_hides_no_later_one() {
        let struck = crashes(|call| vec![write("a", call + 1), write("a", 0)]);
        assert_eq!(struck[2 * MAX_ROUNDS..], [(1, Before), (1, After)]);
    }

    #[test]
    fn one_whose_name_is_never_the_same_is_made_and_then_let_through() {
        let struck = crashes(|call| vec![write(call, 0)]);
        assert_eq!(struck, [(0, Before), (0, After)].repeat(MAX_WRITES));
    }
}
