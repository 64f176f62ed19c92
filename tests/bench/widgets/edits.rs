//! The time from sending an edit until a watch shows it in the Widget's status. All are in seconds.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, interval};

use super::Arena;

/// Leaves the API server and the controller idle in between.
const BETWEEN_EDITS: Duration = Duration::from_millis(25);

/// Edits one of the first `widgets` after another at a steady rate, however slow the answers are,
/// until `enough` holds for the number sent.
pub async fn steadily(arena: &Arena, widgets: usize, enough: impl Fn(usize) -> bool) -> Result<Vec<f64>> {
    let mut ready = arena.watch_ready().await?;
    let (mut beat, mut sending) = (interval(BETWEEN_EDITS), FuturesUnordered::new());
    let (mut sent, mut unanswered, mut latencies) = (0, HashMap::new(), Vec::new());
    let first = fastrand::usize(..widgets);
    while !enough(sent) || !unanswered.is_empty() || !sending.is_empty() {
        tokio::select! {
            _ = beat.tick(), if !enough(sent) => {
                let name = format!("w{}", (first + sent) % widgets);
                unanswered.entry(name.clone()).or_insert_with(Instant::now);
                sending.push(async move { arena.edit(&name).await });
                sent += 1;
            }
            Some(edited) = sending.next() => edited?,
            event = ready.try_next() => {
                let sent_at = unanswered.remove(&event?.context("the watch ended")?);
                latencies.extend(sent_at.map(|at| at.elapsed().as_secs_f64()));
            }
        }
    }
    Ok(latencies)
}
