//! How the administrator wants a rollout to go, and which keys each step covers.

use std::{fmt, time::Duration};

use kubegraft_api::model::Key;
use sha2::{Digest, Sha256};

/// It may change while the rollout goes on.
#[derive(Clone, Debug, PartialEq)]
pub struct RolloutPlan {
    /// Each is one step. They come before `steps`.
    pub namespaces: Vec<String>,
    /// Percentages of the keys.
    pub steps: Vec<u8>,
    /// The least time that a step lasts, and how long a rollback stays possible after the last.
    pub interval: Duration,
    /// Whether failures roll the new revision back, and do not only stop it from getting more keys.
    pub rolls_back: bool,
    /// On how many keys the new revision may do worse than the old.
    pub tolerated_failures: usize,
    /// The kinds that it may delete where the old revision would not.
    pub allowed_deletes: Vec<String>,
    pub is_paused: bool,
    /// Whether it is to get all keys now, with or without successes.
    pub is_forced: bool,
    /// How its webhooks do worse than the old revision's, on this replica or another.
    pub webhook_failure: Option<String>,
}

impl Default for RolloutPlan {
    fn default() -> Self {
        Self {
            namespaces: Vec::new(),
            steps: Vec::new(),
            interval: Duration::from_secs(300),
            rolls_back: true,
            tolerated_failures: 0,
            allowed_deletes: Vec::new(),
            is_paused: false,
            is_forced: false,
            webhook_failure: None,
        }
    }
}

impl RolloutPlan {
    /// The share of the first step, which is all keys if there are no steps.
    pub fn first_share(&self) -> Share {
        self.share_after(&Share::default())
    }

    pub(super) fn share_after(&self, share: &Share) -> Share {
        let mut next = share.clone();
        match self.namespaces.iter().find(|namespace| !share.namespaces.contains(namespace)) {
            Some(namespace) => next.namespaces.push(namespace.clone()),
            None => next.percent = self.steps.iter().copied().filter(|step| *step > share.percent).fold(100, u8::min),
        }
        next
    }
}

/// The keys that a step covers: those of some namespaces, and a percentage of the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub namespaces: Vec<String>,
    pub percent: u8,
}

/// A key's place in the order in which the new revision gets the keys. It is the same in every process.
pub(super) type Rank = (usize, u8, u64);

impl Share {
    pub fn all() -> Self {
        Self { namespaces: Vec::new(), percent: 100 }
    }

    pub fn is_all(&self) -> bool {
        self.percent == 100
    }

    pub fn covers(&self, key: &Key) -> bool {
        self.is_all() || self.rank(key).is_some()
    }

    /// Returns None for a key outside the share. The keys of an earlier step rank before those of a later one.
    pub(super) fn rank(&self, key: &Key) -> Option<Rank> {
        let digest = Sha256::digest(key.to_string());
        let hash = u64::from_be_bytes(std::array::from_fn(|index| digest[index]));
        // A share of N% is the keys below N, in every release.
        let bucket = (hash % 100) as u8;
        let by_namespace = self.namespaces.iter().position(|namespace| key.namespace.as_deref() == Some(namespace));
        let step = by_namespace.or((bucket < self.percent).then_some(usize::MAX))?;
        Some((step, bucket, hash))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.namespaces.join(", "), self.percent) {
            (namespaces, percent) if namespaces.is_empty() || self.is_all() => write!(f, "{percent}% of the keys"),
            (namespaces, 0) => write!(f, "the keys in {namespaces}"),
            (namespaces, percent) => write!(f, "the keys in {namespaces}, and {percent}% of the others"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_and_never_move() {
        let bucket = |key: Key| Share::all().rank(&key).unwrap().1;
        assert_eq!([Key::new(Some("default"), "a"), Key::new(None, "a")].map(bucket), [86, 50]);
        let tenth = (0..10_000).filter(|number| bucket(Key::new(Some("n"), &format!("w{number}"))) < 10).count();
        assert!((900..1100).contains(&tenth), "{tenth}");
    }

    #[test]
    fn namespaces_come_before_percentages() {
        let plan = RolloutPlan { namespaces: vec!["a".into(), "b".into()], steps: vec![10], ..RolloutPlan::default() };
        let shares = std::iter::successors(Some(plan.first_share()), |it| (!it.is_all()).then(|| plan.share_after(it)));
        assert_eq!(
            Vec::from_iter(shares.map(|share| share.to_string())),
            ["the keys in a", "the keys in a, b", "the keys in a, b, and 10% of the others", "100% of the keys"]
        );
        assert_eq!(plan.first_share().rank(&Key::new(Some("b"), "x")), None);
    }
}
