//! What one reconcile did in each namespace, as Events, logs and a metric. None of it quotes data.

use std::collections::BTreeMap;

use kubegraft_sdk::{Metric, event, prelude::*};

use crate::targets::ACCEPT_FROM;

pub const WRITES: Metric<2> = Metric::counter("replicator_writes", "Copies written.", ["kind", "action"]);

/// An Event's note is short, and a source may have thousands of copies.
const MOST_NAMED: usize = 8;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Step {
    None,
    Created,
    Updated,
    Deleted,
    /// Another object has the name.
    Blocked,
    /// The namespace takes no copies from the source's.
    Refused,
}

pub struct Report<'a> {
    kind: &'a Kind,
    namespaces: BTreeMap<Step, Vec<String>>,
    failures: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new(kind: &'a Kind) -> Self {
        Self { kind, namespaces: BTreeMap::new(), failures: Vec::new() }
    }

    /// A failure in one namespace must not hold up the others, so it waits for [`Self::finish`].
    pub fn note(&mut self, namespace: &str, outcome: Result<Step>) {
        match outcome {
            Ok(step) => self.namespaces.entry(step).or_default().push(namespace.into()),
            Err(error) => self.failures.push(match error.api() {
                // An admission webhook's message may quote the object.
                Some(refusal) if self.kind.name() == "Secret" && refusal.code != 0 => {
                    format!("{namespace} ({} {})", refusal.code, refusal.reason)
                }
                _ => format!("{namespace} ({error:#})"),
            }),
        }
    }

    pub fn finish(self, source: Option<&DynamicObject>) -> Result<Action> {
        for (step, namespaces) in &self.namespaces {
            let names = abridge(namespaces);
            let warn = |reason, note: String| source.inspect(|source| event::warning(*source, reason, &note));
            let wrote = |action, reason| {
                WRITES.record([self.kind.name(), action], namespaces.len() as f64);
                log::info(format_args!("{action} copies"), &[("namespaces", &names)]);
                source.inspect(|source| event::normal(*source, reason, &format!("{action} the copy in {names}")))
            };
            match step {
                Step::None => None,
                Step::Created => wrote("created", "Copied"),
                Step::Updated => wrote("updated", "Copied"),
                Step::Deleted => wrote("deleted", "Pruned"),
                Step::Blocked => {
                    warn("NameTaken", format!("another object has this name in {names}; delete it to get a copy"))
                }
                Step::Refused => warn(
                    "NotAccepted",
                    format!("not copied to {names}: it is excluded, or its {ACCEPT_FROM} lacks this namespace"),
                ),
            };
        }
        ensure!(self.failures.is_empty(), "cannot write the copy in {}", abridge(&self.failures));
        Ok(Action::Done)
    }
}

fn abridge(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
