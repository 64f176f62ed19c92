//! Waiting on a condition.

use std::{fmt::Display, time::Duration};

use tokio::time::{Instant, sleep};

/// How long a wait lasts before it fails the test. It allows for a busy machine, and for the garbage
/// collector, which takes up to 30 s to notice a new CRD.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Calls `probe` until it returns `Ok`. Its `Err` says what it saw instead, and the last one is
/// reported if [`DEADLINE`] passes.
pub async fn eventually<T, Seen: Display>(what: &str, probe: impl AsyncFnMut() -> Result<T, Seen>) -> T {
    eventually_within(DEADLINE, what, probe).await
}

/// As [`eventually`], with a deadline of its own.
pub async fn eventually_within<T, Seen: Display>(
    deadline: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<T, Seen>,
) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(5);
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(seen) if start.elapsed() >= deadline => panic!("waited {deadline:?} for {what}; last saw: {seen:#}"),
            Err(_) => {}
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    #[should_panic(expected = "waited 90s for a miracle; last saw: later")]
    async fn a_missed_deadline_reports_the_last_value() {
        let mut seen = "first";
        eventually::<(), _>("a miracle", async || Err(std::mem::replace(&mut seen, "later"))).await;
    }
}
