//! New Widgets, from their creation until all are Ready.

use std::time::Instant;

use anyhow::Result;

use super::{Arena, Contender, Sizes, measure, thousands, turns};
use crate::{
    process,
    report::{Measure, Report, Target::*, Unit::*},
};

const WALL: Measure = measure("wall time", Seconds, &[Times(1.0, Contender::ControllerRuntime)]);
const CPU: Measure =
    measure("CPU", Seconds, &[Times(0.4, Contender::ControllerRuntime), Times(1.3, Contender::KubeRs)]);
const PEAK: Measure = measure("peak RSS", Mebibytes, &[Times(1.0, Contender::KubeRs)]);
const ANONYMOUS: Measure = measure("anonymous RSS", Mebibytes, &[]);
const WRITES: Measure = measure("writes", Count, &[AtMost(6000.0)]);
const CONFLICTS: Measure = measure("conflicts", Count, &[AtMost(0.0)]);

pub async fn run(sizes: &Sizes, report: &mut Report) -> Result<()> {
    Contender::prepare();
    let (arena, work) = (Arena::start().await?, format!("{} new Widgets", thousands(sizes.new)));
    for contender in turns() {
        let controller = contender.spawn(&arena.cluster);
        // One more, which shows that the controller has started.
        arena.create_until_ready(sizes.new..sizes.new + 1).await?;
        let (cpu_before, traffic_before) = (process::cpu_once_quiet(&controller).await?, arena.traffic().await);

        let began = Instant::now();
        arena.create_until_ready(0..sizes.new).await?;
        let wall = began.elapsed();

        let cpu = process::cpu_once_quiet(&controller).await? - cpu_before;
        let traffic = arena.traffic().await.since(&traffic_before);
        let memory = controller.memory()?;
        let values = [
            (WALL, wall.as_secs_f64()),
            (CPU, cpu.as_secs_f64()),
            (PEAK, memory.peak),
            (ANONYMOUS, memory.anonymous),
            (WRITES, traffic.writes),
            (CONFLICTS, traffic.conflicts),
        ];
        report.record(&work, contender, &values);
        arena.clear().await?;
    }
    Ok(())
}
