//! User and system time, which a busy machine distorts far less than wall time.

use std::time::Duration;

use anyhow::{Context, Result};
use kubegraft_tests::Host;

/// Where each pair of times is in `/proc/PID/stat`, counted from after the program's name.
const OWN: usize = 11;
const ENDED_CHILDREN: usize = 13;

/// Of all a host's threads.
pub fn of_host(host: &Host) -> Result<Duration> {
    read(host.pid(), OWN)
}

/// Of the commands that `work` runs to their end, and of theirs.
pub fn of_commands(work: impl FnOnce()) -> Result<Duration> {
    let before = read(std::process::id(), ENDED_CHILDREN)?;
    work();
    Ok(read(std::process::id(), ENDED_CHILDREN)? - before)
}

/// Linux gives them in hundredths of a second.
fn read(pid: u32, position: usize) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("an unexpected /proc/PID/stat")?;
    let ticks = fields.split_whitespace().skip(position).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(Duration::from_millis(ticks * 10))
}
