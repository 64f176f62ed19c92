//! What is going wrong for a revision that runs.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{capabilities::clip, model::Key};

/// Fewer failures in a row may be no more than a race with another writer.
const PERSISTENT_AFTER: u32 = 5;
/// Kept for each failing key, so shorter than in the log.
const MAX_ERROR_BYTES: usize = 512;

/// A revision's failing keys and watches.
#[derive(Default)]
pub(crate) struct Troubles {
    /// By controller or routed watch, and key.
    keys: Mutex<BTreeMap<(Arc<str>, Key), Streak>>,
    watch_error: Mutex<Option<String>>,
}

#[derive(Default)]
struct Streak {
    failures: u32,
    /// The last one, once the failures are persistent.
    error: Option<String>,
}

impl Troubles {
    /// Returns whether the key keeps failing. A `grave` failure is not one that a retry usually mends.
    pub(super) fn failed(&self, work: &Arc<str>, key: &Key, error: &str, grave: bool) -> bool {
        let mut keys = self.keys.lock();
        let streak = keys.entry((work.clone(), key.clone())).or_default();
        streak.failures = streak.failures.saturating_add(1);
        if grave || streak.error.is_some() || streak.failures >= PERSISTENT_AFTER {
            streak.error = Some(clip(error, MAX_ERROR_BYTES));
        }
        streak.error.is_some()
    }

    pub(super) fn succeeded(&self, work: &Arc<str>, key: &Key) {
        self.keys.lock().remove(&(work.clone(), key.clone()));
    }

    /// Returns whether that is a change.
    pub(super) fn set_watch_error(&self, error: Option<&str>) -> bool {
        std::mem::replace(&mut *self.watch_error.lock(), error.map(str::to_owned)).as_deref() != error
    }

    /// The worst of them, as a condition's reason and message.
    pub fn summary(&self) -> Option<(&'static str, String)> {
        if let Some(error) = self.watch_error.lock().clone() {
            return Some(("WatchFailing", error));
        }
        let keys = self.keys.lock();
        let mut persistent = keys.iter().filter_map(|(what, streak)| Some((what, streak.error.as_ref()?)));
        let ((work, key), error) = persistent.next()?;
        let others = match persistent.count() {
            0 => "keeps".to_owned(),
            others => format!("and {others} more keep"),
        };
        Some(("CallsFailing", format!("{key} {others} failing in {work}: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_that_persist_are_reported() {
        let (troubles, work) = (Troubles::default(), Arc::from("widget"));
        let [a, b] = ["a", "b"].map(|name| Key::new(Some("n"), name));
        let persistent: Vec<bool> = (0..5).map(|_| troubles.failed(&work, &a, "conflict", false)).collect();
        assert_eq!(persistent, [false, false, false, false, true]);
        assert!(troubles.failed(&work, &b, "trapped", true));
        assert_eq!(troubles.summary().unwrap().1, "n/a and 1 more keep failing in widget: conflict");

        troubles.succeeded(&work, &a);
        assert!(!troubles.failed(&work, &a, "conflict", false));
        assert_eq!(troubles.summary().unwrap().1, "n/b keeps failing in widget: trapped");
    }
}
