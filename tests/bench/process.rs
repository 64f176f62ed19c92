//! What Linux says that a process has used. CPU time is user and system time, which a busy machine
//! distorts far less than wall time.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use kubegraft_tests::Host;

/// Where each pair of times is in `/proc/PID/stat`, counted from after the program's name.
const OWN: usize = 11;
const ENDED_CHILDREN: usize = 13;
const QUIET_FOR: Duration = Duration::from_millis(500);

/// Of all a host's threads.
pub fn cpu(host: &Host) -> Result<Duration> {
    read_times(host.pid(), OWN)
}

/// Waits until the host has stopped using any, and returns its CPU time.
pub async fn cpu_once_quiet(host: &Host) -> Result<Duration> {
    loop {
        let before = cpu(host)?;
        tokio::time::sleep(QUIET_FOR).await;
        if cpu(host)? == before {
            return Ok(before);
        }
    }
}

/// Of the commands that `work` runs to their end, and of theirs.
pub fn cpu_of_commands(work: impl FnOnce()) -> Result<Duration> {
    let before = read_times(std::process::id(), ENDED_CHILDREN)?;
    work();
    Ok(read_times(std::process::id(), ENDED_CHILDREN)? - before)
}

/// Linux gives them in hundredths of a second.
fn read_times(pid: u32, position: usize) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("an unexpected /proc/PID/stat")?;
    let ticks = fields.split_whitespace().skip(position).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(Duration::from_millis(ticks * 10))
}
