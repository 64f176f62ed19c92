//! Ends one key's reconciles before and after each of their writes in turn, for `kubegraft crashtest`.

use std::collections::{HashMap, HashSet};

use crate::{journal::Ask, model::fingerprint};

/// A write that differs each time, as one with a timestamp does, would never be got past otherwise.
const MAX_ROUNDS: usize = 3;

/// Where the key's calls have been ended, since the last one that ran to its end.
#[derive(Default)]
pub(crate) struct CrashPoints(HashMap<String, Target>);

/// Writes of one verb to one thing.
#[derive(Default)]
struct Target {
    was_ended_before: bool,
    /// Those that it has been ended both before and after.
    passed: HashSet<u64>,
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
        let (target, write) = (self.0.entry(ask.to_string()).or_default(), fingerprint(serde_json::to_vec(ask).ok()));
        if target.passed.len() >= MAX_ROUNDS || target.passed.contains(&write) {
            return None;
        }
        target.was_ended_before = !target.was_ended_before;
        if target.was_ended_before {
            return Some(Crash::Before);
        }
        target.passed.insert(write);
        Some(Crash::After)
    }
}

#[cfg(test)]
mod tests {
    use super::{Crash::*, *};

    fn write(name: &str, body: usize) -> Ask {
        Ask::OpenListener { name: name.into(), options: body.to_string().into_bytes().into() }
    }

    #[test]
    fn each_write_is_struck_twice_and_then_let_through() {
        let mut points = CrashPoints::default();
        let asks = [("a", 1), ("a", 1), ("a", 1), ("b", 1), ("a", 1), ("b", 1), ("a", 2)];
        let crashes = asks.map(|(name, body)| points.at(&write(name, body)));
        assert_eq!(crashes, [Some(Before), Some(After), None, Some(Before), None, Some(After), Some(Before)]);
        assert_eq!(points.at(&Ask::GetState { key: "a".into() }), None);
    }

    #[test]
    fn a_write_that_is_never_the_same_is_let_through_in_the_end() {
        let mut points = CrashPoints::default();
        assert_eq!((0..20).filter_map(|body| points.at(&write("a", body))).count(), 2 * MAX_ROUNDS);
    }
}
