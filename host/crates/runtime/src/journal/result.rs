//! How a call ended, as a journal words it.

use std::{fmt, time::Duration};

use kubegraft_api::{
    interface::GoDuration,
    model::{Key, clip},
};
use kubegraft_sandbox::{
    Fault, MAX_ERROR_BYTES, Returned,
    bindings::{reconciler::Outcome, types::Failure},
};
use serde::{Deserialize, Serialize};

/// Traces store these, so a variant may be added, but none may change.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CallResult {
    Done,
    Requeue,
    RequeueAfter(GoDuration),
    Failed(String),
    Terminal(String),
    /// The host ended it: a trap, or a limit.
    Crashed(String),
    /// A dry run or a replay could not go on.
    Stopped(String),
    /// These two are an admission webhook's.
    Allowed,
    Denied(String),
}

impl CallResult {
    /// A plugin's account of its failure is cut to a length fit for a log.
    pub fn of(returned: &Returned<impl Success>) -> Self {
        match returned {
            Ok(Ok(success)) => success.result(),
            Ok(Err(Failure::Retry(error))) => Self::Failed(clip(error, MAX_ERROR_BYTES)),
            Ok(Err(Failure::Terminal(error))) => Self::Terminal(clip(error, MAX_ERROR_BYTES)),
            Err(Fault::Stopped(reason)) => Self::Stopped(clip(reason, MAX_ERROR_BYTES)),
            Err(fault) => Self::Crashed(fault.to_string()),
        }
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Failed(error) | Self::Terminal(error) | Self::Crashed(error) => Some(error),
            _ => None,
        }
    }

    /// How much someone would want its trace. A failure comes first, and then a denial.
    pub fn gravity(&self) -> u8 {
        if self.error().is_some() { 2 } else { matches!(self, Self::Denied(_)).into() }
    }

    pub fn stop(&self) -> Option<&str> {
        if let Self::Stopped(reason) = self { Some(reason) } else { None }
    }
}

impl fmt::Display for CallResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Requeue => f.write_str("requeued"),
            Self::RequeueAfter(delay) => write!(f, "requeued after {delay}"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::Terminal(error) => write!(f, "failed for good: {error}"),
            Self::Crashed(error) => write!(f, "crashed: {error}"),
            Self::Stopped(reason) => write!(f, "stopped: {reason}"),
            Self::Allowed => f.write_str("allowed"),
            Self::Denied(reasons) => write!(f, "denied: {reasons}"),
        }
    }
}

/// What an export returns when it succeeds.
pub trait Success {
    fn result(&self) -> CallResult {
        CallResult::Done
    }
}

impl Success for () {}

impl Success for Vec<Key> {}

impl Success for Vec<super::Blob> {}

impl Success for Outcome {
    fn result(&self) -> CallResult {
        match *self {
            Self::Done => CallResult::Done,
            Self::Requeue => CallResult::Requeue,
            Self::RequeueAfterMs(millis) => CallResult::RequeueAfter(GoDuration(Duration::from_millis(millis))),
        }
    }
}
