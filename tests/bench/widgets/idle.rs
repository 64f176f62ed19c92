//! Many controllers with nothing to do: one process for each baseline, and one in all for kubegraft.

use anyhow::Result;
use kubegraft_tests::{Host, Memory};

use super::{Arena, Contender, SETTLING, Sizes, measure, turns, wait_reconciles};
use crate::{
    process,
    report::{Measure, Report, Target::*, Unit::*},
};

const RSS: Measure = measure("RSS in all", Mebibytes, &[AtMost(200e6)]);
const PSS: Measure = measure("PSS in all", Mebibytes, &[]);
const ANONYMOUS: Measure = measure("anonymous RSS in all", Mebibytes, &[]);

pub async fn run(sizes: &Sizes, report: &mut Report) -> Result<()> {
    Contender::prepare();
    let arena = Arena::start().await?;
    // One reconcile shows that a controller has started, and has it touch its code.
    arena.seed(0..1).await?;
    for contender in turns() {
        let processes = start(&arena, contender, sizes.idle).await?;
        process::cpu_once_quiet(processes.last().expect("there is one at least")).await?;
        tokio::time::sleep(SETTLING).await;
        let memories = processes.iter().map(Host::memory).collect::<Result<Vec<_>>>()?;
        let total = |part: fn(&Memory) -> f64| memories.iter().map(part).sum();
        let values =
            [(RSS, total(|it| it.resident)), (PSS, total(|it| it.proportional)), (ANONYMOUS, total(|it| it.anonymous))];
        report.record(&format!("{} idle controllers", sizes.idle), contender, &values);
    }
    Ok(())
}

async fn start(arena: &Arena, contender: Contender, count: usize) -> Result<Vec<Host>> {
    if contender == Contender::Kubegraft {
        let host = Contender::spawn_plugins(&arena.cluster, count);
        wait_reconciles(&host, count).await?;
        return Ok(vec![host]);
    }
    let processes: Vec<_> = (0..count).map(|_| contender.spawn(&arena.cluster)).collect();
    for process in &processes {
        wait_reconciles(process, 1).await?;
    }
    Ok(processes)
}
