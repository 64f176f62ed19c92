//! The host's clocks. To wait, return [`Action::RequeueAfter`](crate::Action::RequeueAfter).

use std::time::Duration;

use jiff::Timestamp;

use crate::host;

/// The time of day.
pub fn now() -> Timestamp {
    let now = host::wall_clock();
    let since_epoch = Duration::new(now.seconds, now.nanoseconds);
    Timestamp::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(Timestamp::MAX)
}

/// A clock that never goes back, for measuring within one call. Its zero means nothing.
pub fn monotonic() -> Duration {
    Duration::from_nanos(host::monotonic_nanos())
}
