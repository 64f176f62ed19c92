//! The attempts to run one of a Plugin's two revisions: the one in its spec, or the last good one.

use std::sync::{Arc, OnceLock};

use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    operator::{loader::RevisionId, spec::Spec},
    plugin::{Candidate, Host, Revision, Setback, Setbacks},
};

/// A revision that has loaded.
pub(super) struct Staged {
    pub id: RevisionId,
    pub spec: Spec,
    pub candidate: Candidate,
    guard: Option<Guard>,
}

struct Guard {
    revoked: Arc<OnceLock<Setback>>,
    _task: AbortOnDropHandle<()>,
}

impl Staged {
    pub fn new(host: &Host, id: RevisionId, spec: Spec, revision: Revision) -> Result<Self, Setback> {
        Ok(Self { id, spec, candidate: Candidate::new(host, revision)?, guard: None })
    }

    /// Gets it ready, and from then on notifies `wake` if it loses the rights to its watches.
    pub async fn prepare(&mut self, wake: &Arc<Notify>) -> Result<(), Setback> {
        self.guard = None;
        self.candidate.prepare().await?;
        let (until_revoked, revoked, wake) = (self.candidate.until_revoked(), Arc::new(OnceLock::new()), wake.clone());
        let verdict = revoked.clone();
        let guard = async move {
            let _ = verdict.set(until_revoked.await);
            wake.notify_one();
        };
        self.guard = Some(Guard { revoked, _task: AbortOnDropHandle::new(tokio::spawn(guard)) });
        Ok(())
    }

    /// Whether it is this module under this spec, or under fewer grants.
    pub fn is_still(&self, digest: &str, spec: &Spec) -> bool {
        self.candidate.revision.module().digest() == digest
            && !spec.revokes(&self.spec)
            && self.spec.under(spec) == *spec
    }

    pub fn revoked(&self) -> Option<&Setback> {
        self.guard.as_ref()?.revoked.get()
    }
}

#[derive(Default)]
pub(super) struct Lane {
    /// What the last attempt loaded, until it runs.
    pub staged: Option<Staged>,
    /// Why the last attempt failed.
    pub setback: Option<Setback>,
    /// None while only new input can change the outcome.
    pub due: Option<Instant>,
    setbacks: Setbacks,
}

impl Lane {
    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    /// Keeps what is staged if it is this revision. Otherwise returns that, so that its watches can
    /// be held until the new one has joined them.
    pub fn stage(&mut self, host: &Host, id: RevisionId, spec: Spec, new: Revision) -> Result<Option<Staged>, Setback> {
        if self.staged.as_ref().is_some_and(|staged| staged.id == id) {
            return Ok(None);
        }
        Ok(self.staged.replace(Staged::new(host, id, spec, new)?))
    }

    /// Logs a failure and plans the next attempt. Returns whether it says something new.
    pub fn failed(&mut self, setback: Setback, running: Option<&str>) -> bool {
        let is_news = self.setbacks.report(&setback, running);
        self.due = self.setbacks.delay(&setback).map(|delay| Instant::now() + delay);
        if self.due.is_none() {
            self.staged = None;
        }
        self.setback = Some(setback);
        is_news
    }
}
