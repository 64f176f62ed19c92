//! A ControlPlane's status. Its conditions have a `lastUpdateTime`, which the standard ones lack.

use std::collections::BTreeMap;

use kubegraft_sdk::{Error, jiff::Timestamp};
use serde::{Deserialize, Serialize};

/// The longest message that a standard condition takes.
const MAX_MESSAGE_BYTES: usize = 32768;

/// What the plugin reports.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    conditions: Vec<Condition>,
    observed_generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// A hook that has an entry, whatever its value, is not applied again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub post_create_hooks: BTreeMap<String, bool>,
}

/// Where the kubeconfigs are.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
    pub key: String,
    pub in_cluster_key: String,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    reason: String,
    message: String,
    last_update_time: String,
    last_transition_time: String,
}

impl Status {
    /// Records the end of a pass. One that ends as the last did changes nothing.
    pub fn record(&mut self, generation: i64, is_available: bool, error: Option<&Error>, now: Timestamp) {
        self.observed_generation = generation;
        self.set("Ready", is_available, if is_available { "Available" } else { "Unavailable" }, "", now);
        match error {
            None => self.set("Synced", true, "ReconcileSuccess", "", now),
            Some(error) => self.set("Synced", false, "ReconcileError", &format!("{error:#}"), now),
        }
    }

    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
        let status = if holds { "True" } else { "False" };
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let index = self.conditions.iter().position(|condition| condition.type_ == type_).unwrap_or_else(|| {
            self.conditions.push(Condition { type_: type_.into(), ..Condition::default() });
            self.conditions.len() - 1
        });
        let condition = &mut self.conditions[index];
        if (&*condition.status, &*condition.reason, &*condition.message) == (status, reason, message) {
            return;
        }
        condition.last_update_time = format!("{now:.0}");
        if condition.status != status {
            condition.last_transition_time.clone_from(&condition.last_update_time);
        }
        (condition.status, condition.reason, condition.message) = (status.into(), reason.into(), message.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_moves_only_with_what_it_dates() {
        let mut status = Status::default();
        let mut synced_times = |second, error: Option<&'static str>| {
            status.record(1, false, error.map(Error::msg).as_ref(), Timestamp::new(second, 500).unwrap());
            let synced = &status.conditions[1];
            [&synced.last_update_time, &synced.last_transition_time].map(|time| time.replace("1970-01-01T00:00:", ""))
        };
        assert_eq!(synced_times(1, Some("a")), ["01Z", "01Z"]);
        assert_eq!(synced_times(2, Some("a")), ["01Z", "01Z"]);
        assert_eq!(synced_times(3, Some("b")), ["03Z", "01Z"]);
        assert_eq!(synced_times(4, None), ["04Z", "04Z"]);
    }

    #[test]
    fn conditions_keep_their_places() {
        let conditions = ["Synced", "Other"].map(|type_| Condition { type_: type_.into(), ..Condition::default() });
        let mut status = Status { conditions: conditions.into(), ..Status::default() };
        status.record(1, true, None, Timestamp::UNIX_EPOCH);
        let found: Vec<_> = status.conditions.iter().map(|found| (&*found.type_, &*found.reason)).collect();
        assert_eq!(found, [("Synced", "ReconcileSuccess"), ("Other", ""), ("Ready", "Available")]);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let mut status = Status::default();
        status.record(1, true, Some(&Error::msg("€".repeat(20_000))), Timestamp::UNIX_EPOCH);
        assert_eq!(status.conditions[1].message.len(), 32766);
    }
}
