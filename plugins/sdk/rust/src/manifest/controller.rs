//! One reconcile loop.

use std::time::Duration;

use serde::Serialize;

use super::{Span, Watch};
use crate::{Key, Result};

/// What to do with a key after a reconcile that did not fail.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// Wait until something changes.
    Done,
    /// Reconcile again after the same growing delay as a failure, without counting as one.
    Requeue,
    /// Reconcile again after this long, or sooner if something changes.
    RequeueAfter(Duration),
}

type Reconcile<'a> = Box<dyn Fn(&Key) -> Result<Action> + 'a>;

/// A reconcile function, with its queue and the watches that feed it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Controller<'a> {
    pub(super) name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    primary: Option<Watch<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    any_key: bool,
    watches: Vec<Watch<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workers: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resync: Option<Span>,
    #[serde(skip)]
    pub(super) reconcile: Reconcile<'a>,
}

impl<'a> Controller<'a> {
    /// Calls `reconcile` with the key of each object of `primary` that changes, never twice at once.
    /// An error is retried with backoff, unless it is [terminal](crate::ErrorExt::terminal).
    ///
    /// `name` appears in logs and metrics: lower-case letters, digits, `-`, `_` and `.`.
    pub fn new(name: impl Into<String>, primary: Watch<'a>, reconcile: impl Fn(&Key) -> Result<Action> + 'a) -> Self {
        Self { primary: Some(primary), any_key: false, ..Self::without_primary(name, reconcile) }
    }

    /// A controller with no kind of its own. Its keys are whatever its [watches](Self::watch) map to, and
    /// need not name an object.
    pub fn without_primary(name: impl Into<String>, reconcile: impl Fn(&Key) -> Result<Action> + 'a) -> Self {
        let (name, reconcile) = (name.into(), Box::new(reconcile));
        Self { name, primary: None, any_key: true, watches: Vec::new(), workers: None, resync: None, reconcile }
    }

    /// Watches more objects. Reads of them then come from the cache, and a change to one wakes the
    /// keys that read it.
    pub fn watch(mut self, watch: Watch<'a>) -> Self {
        self.watches.push(watch);
        self
    }

    /// Watches a kind, and wakes the controller of each object that changes.
    pub fn owns<K: k8s_openapi::Resource>(self) -> Self {
        self.watch(Watch::of::<K>().map_to_controller())
    }

    /// How many keys to reconcile at once, from 1 to 64. Default: 4.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Reconciles every key this often, although nothing changed. Default: never.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: Some(Span(period)), ..self }
    }

    pub(super) fn gets_keys(&self) -> bool {
        self.primary.is_some() || self.watches.iter().any(Watch::is_mapped)
    }

    pub(super) fn all_watches(&self) -> impl Iterator<Item = &Watch<'a>> {
        self.primary.iter().chain(&self.watches)
    }
}
