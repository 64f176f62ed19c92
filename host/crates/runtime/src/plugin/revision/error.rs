//! Why a revision does not run, and whether waiting can change that.

use std::{fmt, time::Duration};

use kubegraft_common::rate_limit::Backoff;
use kubegraft_informer::client::Recoveries;

/// As the `reason` of a Plugin's condition spells it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    InvalidSpec,
    SourceUnavailable,
    SignatureRejected,
    InvalidModule,
    SecretUnavailable,
    InvalidConfig,
    NotGranted,
    MissingRights,
    MissingKind,
    ClusterUnavailable,
    LeaseHeld,
    StartFailed,
    RolledBack,
    DeletesHeld,
}

/// A failed attempt to run a revision.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ActivationError {
    pub cause: Cause,
    pub message: String,
    /// It is None if only a change to the input can help.
    retry: Option<Backoff>,
}

impl ActivationError {
    /// Asking the API server again is cheap, and someone is probably waiting for the fix to be noticed.
    pub const SOON: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(5) };

    /// An error that the same input would meet again.
    pub fn permanent(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, message: format!("{message:#}"), retry: None }
    }

    /// An error that may go away by itself.
    pub fn transient(cause: Cause, retry: Backoff, message: impl fmt::Display) -> Self {
        Self { retry: Some(retry), ..Self::permanent(cause, message) }
    }

    /// A transient error that is retried with [`Self::SOON`].
    pub fn retry_soon(cause: Cause, message: impl fmt::Display) -> Self {
        Self::transient(cause, Self::SOON, message)
    }

    pub fn is_permanent(&self) -> bool {
        self.retry.is_none()
    }

    /// How long to wait after this many earlier failures, if another attempt is worth it.
    pub fn retry_delay(&self, failures: u32) -> Option<Duration> {
        self.retry.map(|retry| retry.delay(failures))
    }

    /// Whether a server may only be down, and nothing is known to be wrong with the revision.
    pub fn is_outage(&self) -> bool {
        !self.is_permanent() && matches!(self.cause, Cause::ClusterUnavailable | Cause::SourceUnavailable)
    }
}

/// Logs each activation error once, and spaces out the attempts.
#[derive(Default)]
pub struct ActivationRetries {
    last: Option<(Cause, String)>,
    repeats: u32,
}

impl ActivationRetries {
    /// Returns whether the error is new. `running` is the digest of what runs meanwhile.
    pub fn report(&mut self, error: &ActivationError, running: Option<&str>) -> bool {
        let last = self.last.replace((error.cause, error.message.clone()));
        let last = last.filter(|(cause, _)| *cause == error.cause);
        self.repeats = if last.is_some() { self.repeats.saturating_add(1) } else { 0 };
        let is_news = last.is_none_or(|(_, message)| message != error.message);
        let reason = format!("{:?}", error.cause);
        match error.retry {
            _ if !is_news => {}
            Some(_) => tracing::warn!(reason, error = error.message, still_running = running, "plugin is waiting"),
            None => tracing::error!(reason, error = error.message, still_running = running, "revision rejected"),
        }
        is_news
    }

    /// How long to wait after the error that was last reported, if another attempt is worth it.
    pub fn delay(&self, error: &ActivationError) -> Option<Duration> {
        error.retry_delay(self.repeats)
    }

    /// Waits for that long, or until an outage has ended.
    pub async fn wait(&mut self, error: &ActivationError, recoveries: &mut Recoveries) {
        if tokio::time::timeout(self.delay(error).unwrap_or_default(), recoveries.wait()).await.is_ok() {
            self.reset_backoff();
        }
    }

    /// The first attempt after an outage may come before the watches have listed again, so the next must come soon.
    pub fn reset_backoff(&mut self) {
        self.repeats = 0;
    }
}
