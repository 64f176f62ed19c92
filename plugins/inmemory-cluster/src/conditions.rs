//! Conditions as Cluster API v1beta1 has them. Unlike Kubernetes' own, they have a severity, and
//! their time moves with any change.

use kubegraft_sdk::{jiff::Timestamp, k8s_openapi::apimachinery::pkg::apis::meta::v1::Time};
use serde::{Deserialize, Serialize};

const READY: &str = "Ready";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    name: String,
    status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    severity: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    last_transition_time: Option<Time>,
}

impl Condition {
    pub fn met(name: &str) -> Self {
        Self { name: name.into(), status: "True".into(), ..Self::default() }
    }

    pub fn waiting(name: &str, reason: &str) -> Self {
        Self { status: "False".into(), severity: "Info".into(), reason: reason.into(), ..Self::met(name) }
    }

    pub fn failed(name: &str, reason: &str, message: String) -> Self {
        Self { severity: "Error".into(), message, ..Self::waiting(name, reason) }
    }

    pub fn since(&self) -> Option<Timestamp> {
        self.last_transition_time.as_ref().map(|time| time.0)
    }
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn find(&self, name: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.name == name)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.find(name).is_some_and(|condition| condition.status == "True")
    }

    /// Says whether that changed anything. `Ready` goes first, and the others by name.
    pub fn set(&mut self, mut new: Condition, now: Timestamp) -> bool {
        let old = self.find(&new.name);
        new.last_transition_time = old.and_then(|old| old.last_transition_time.clone());
        if old == Some(&new) {
            return false;
        }
        self.0.retain(|old| old.name != new.name);
        let second = Timestamp::from_second(now.as_second()).unwrap_or(now);
        self.0.push(Condition { last_transition_time: Some(Time(second)), ..new });
        self.0.sort_by_cached_key(|condition| (condition.name != READY, condition.name.clone()));
        true
    }

    /// Sets `Ready` from `steps`: to the first failure, or else the first wait. With `counts_steps`, the
    /// message of a wait says how far they have got.
    pub fn summarize(&mut self, steps: &[&str], counts_steps: bool, now: Timestamp) {
        let done = steps.iter().filter(|step| self.is_true(step)).count();
        let unmet = steps.iter().filter(|step| !self.is_true(step)).filter_map(|step| self.find(step));
        let mut summary = match unmet.min_by_key(|condition| condition.severity != "Error") {
            Some(unmet) => Condition { name: READY.into(), ..unmet.clone() },
            None if done == steps.len() => Condition::met(READY),
            None => return,
        };
        if counts_steps && summary.severity == "Info" {
            summary.message = format!("{done} of {} completed", steps.len());
        }
        self.set(summary, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_time_moves_with_any_change_and_only_then() {
        let mut conditions = Conditions::default();
        let mut set = |reason, second| {
            let is_changed = conditions.set(Condition::waiting("A", reason), at(second));
            (is_changed, conditions.find("A").unwrap().since().unwrap().as_second())
        };
        assert_eq!([set("X", 1), set("X", 2), set("Y", 3)], [(true, 1), (false, 1), (true, 3)]);
    }

    #[test]
    fn ready_shows_a_failure_before_a_wait() {
        let mut conditions = Conditions::default();
        let mut ready_after = |condition| {
            conditions.set(condition, at(0));
            conditions.summarize(&["A", "B"], true, at(0));
            let Condition { name, status, reason, message, .. } = &conditions.0[0];
            format!("{name} {status} {reason} {message}")
        };
        assert_eq!(ready_after(Condition::waiting("A", "Slow")), "Ready False Slow 0 of 2 completed");
        assert_eq!(ready_after(Condition::failed("B", "Broken", "why".into())), "Ready False Broken why");
        assert_eq!(ready_after(Condition::met("B")), "Ready False Slow 1 of 2 completed");
        assert_eq!(ready_after(Condition::met("A")), "Ready True  ");
    }
}
