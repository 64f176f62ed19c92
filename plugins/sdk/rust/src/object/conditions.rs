//! Status conditions, as `metav1.Condition` defines them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{Condition, sealed::Sealed, time};

/// The longest message that the standard schema of a condition takes.
const MAX_MESSAGE_BYTES: usize = 32768;

/// What a controller has just observed about one condition.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConditionUpdate {
    type_: String,
    status: &'static str,
    reason: String,
    message: String,
    generation: Option<i64>,
}

impl ConditionUpdate {
    /// `status` is true, false, or `None` for unknown. `reason` is one word in CamelCase.
    pub fn new(type_: impl Into<String>, status: impl Into<Option<bool>>, reason: impl Into<String>) -> Self {
        let status = status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        Self { type_: type_.into(), status, reason: reason.into(), message: String::new(), generation: None }
    }

    /// Explains the status to people. A message that is too long for the API is cut.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self.message.truncate(self.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        self
    }

    /// The object's `metadata.generation` when this was observed.
    pub fn observed_generation(self, generation: Option<i64>) -> Self {
        Self { generation, ..self }
    }

    fn apply(self, conditions: &mut Vec<Condition>, now: impl FnOnce() -> Timestamp) -> bool {
        let Self { type_, status, reason, message, generation: observed_generation } = self;
        let old = conditions.iter_mut().find(|condition| condition.type_ == type_);
        let last_transition_time = match &old {
            Some(old) if old.status == status => old.last_transition_time.clone(),
            _ => Time(now()),
        };
        let new =
            Condition { type_, status: status.into(), reason, message, observed_generation, last_transition_time };
        match old {
            Some(old) if *old == new => return false,
            Some(old) => *old = new,
            None => conditions.push(new),
        }
        true
    }
}

/// A list of conditions, with at most one of each type.
pub trait Conditions: Sealed {
    /// The condition of this type.
    fn find(&self, type_: &str) -> Option<&Condition>;

    /// Adds a condition or replaces it in place, and says whether anything changed.
    /// `lastTransitionTime` moves only when the status does, so repeating it causes no write.
    fn set(&mut self, update: ConditionUpdate) -> bool;

    /// Removes the condition of this type, and returns it.
    fn unset(&mut self, type_: &str) -> Option<Condition>;

    /// Whether the condition is there, with the status `True`.
    fn is_true(&self, type_: &str) -> bool {
        self.find(type_).is_some_and(|condition| condition.status == "True")
    }
}

impl Sealed for Vec<Condition> {}

impl Conditions for Vec<Condition> {
    fn find(&self, type_: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.type_ == type_)
    }

    fn set(&mut self, update: ConditionUpdate) -> bool {
        update.apply(self, time::now)
    }

    fn unset(&mut self, type_: &str) -> Option<Condition> {
        self.iter().position(|condition| condition.type_ == type_).map(|index| self.remove(index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = Vec::new();
        let mut set = |second, status, reason| {
            let update = ConditionUpdate::new("Ready", status, reason);
            let changed = update.apply(&mut conditions, || Timestamp::from_second(second).unwrap());
            (changed, conditions[0].last_transition_time.0.as_second())
        };
        assert_eq!(set(1, false, "Starting"), (true, 1));
        assert_eq!(set(2, false, "Starting"), (false, 1));
        assert_eq!(set(3, false, "Waiting"), (true, 1));
        assert_eq!(set(4, true, "Running"), (true, 4));
    }

    #[test]
    fn other_types_keep_their_place() {
        let mut conditions = Vec::new();
        for (type_, status) in [("A", Some(false)), ("B", None), ("A", Some(true))] {
            ConditionUpdate::new(type_, status, "Reason").apply(&mut conditions, Timestamp::default);
        }
        assert!(conditions[0].type_ == "A" && conditions.is_true("A"));
        assert_eq!(conditions.unset("B").unwrap().status, "Unknown");
        assert_eq!(conditions.len(), 1);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let update = ConditionUpdate::new("Ready", false, "Failed").message("€".repeat(20_000));
        assert_eq!(update.message.len(), 32766);
    }
}
