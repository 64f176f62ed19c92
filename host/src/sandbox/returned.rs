//! How a call ended.

use std::time::Duration;

use super::{Failure, Fault, Next};
use crate::{
    interface::Span,
    journal::Ending,
    model::{Key, clip},
};

pub(super) const MAX_ERROR_BYTES: usize = 4096;

/// Cut short by the host, failed by the plugin's own account, or with a value.
pub(crate) type Returned<T> = Result<Result<T, Failure>, Fault>;

/// What an export returns when it succeeds.
pub(crate) trait Success {
    fn ending(&self) -> Ending {
        Ending::Done
    }
}

impl Success for () {}

impl Success for Vec<Key> {}

impl Success for Next {
    fn ending(&self) -> Ending {
        match *self {
            Self::Done => Ending::Done,
            Self::Requeue => Ending::Requeue,
            Self::RequeueAfterMs(millis) => Ending::RequeueAfter(Span(Duration::from_millis(millis))),
        }
    }
}

/// As a journal words it. A plugin's account of its failure is cut to a length fit for a log.
pub(crate) fn ending_of(returned: &Returned<impl Success>) -> Ending {
    match returned {
        Ok(Ok(success)) => success.ending(),
        Ok(Err(Failure::Retry(error))) => Ending::Failed(clip(error, MAX_ERROR_BYTES)),
        Ok(Err(Failure::Terminal(error))) => Ending::Terminal(clip(error, MAX_ERROR_BYTES)),
        Err(Fault::Stopped(stop)) => Ending::Stopped(clip(&stop.to_string(), MAX_ERROR_BYTES)),
        Err(fault) => Ending::Crashed(fault.to_string()),
    }
}
