//! What a plugin did, for a test to assert on.

use std::{collections::BTreeMap, fmt};

use serde_json::{Value, json};

use crate::{Key, Verb};

/// A write that a cluster accepted. It prints as, and equals, text like `patch widgets/status a/b`.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Write {
    /// `Create`, `Update`, `Patch` or `Delete`. An apply is a patch.
    pub verb: Verb,
    /// As RBAC spells it: `widgets` or `widgets/status`.
    pub resource: String,
    /// The object that was written.
    pub key: Key,
    /// The object or patch that was sent. Null for a delete.
    pub body: Value,
}

/// An Event. It prints as, and equals, text like `Warning NameTaken a/b`.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// `Normal` or `Warning`.
    pub severity: &'static str,
    /// One word for what happened.
    pub reason: String,
    /// The object that it is about.
    pub regarding: Key,
    /// What happened, for people.
    pub note: String,
}

/// A line of the plugin's log.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogLine {
    /// `debug`, `info`, `warn` or `error`.
    pub level: &'static str,
    /// The message.
    pub message: String,
    /// The fields that went with it.
    pub fields: BTreeMap<String, String>,
}

pub(super) struct Measurement {
    pub metric: String,
    pub labels: Vec<String>,
    pub value: f64,
}

pub(super) fn verb_name(verb: Verb) -> String {
    json!(verb).as_str().unwrap_or_default().to_owned()
}

impl Write {
    fn summary(&self) -> String {
        format!("{} {} {}", verb_name(self.verb), self.resource, self.key)
    }
}

impl Event {
    fn summary(&self) -> String {
        format!("{} {} {}", self.severity, self.reason, self.regarding)
    }
}

/// A failed `assert_eq!` then shows both sides in one form.
macro_rules! stands_for_its_summary {
    ($($record:ty),*) => {$(
        impl fmt::Display for $record {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.summary())
            }
        }

        impl fmt::Debug for $record {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:?}", self.summary())
            }
        }

        impl PartialEq<&str> for $record {
            fn eq(&self, text: &&str) -> bool {
                self.summary() == *text
            }
        }
    )*};
}

stands_for_its_summary!(Write, Event);
