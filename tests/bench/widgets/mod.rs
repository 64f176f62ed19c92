//! The widget controller on kubegraft, on controller-runtime and on kube-rs, doing the same work.

mod arena;
mod contender;
pub mod idle;
pub mod new;
pub mod scale;
pub mod settled;

use std::time::Duration;

pub use arena::{Arena, COLLECTION, create_widgets};
pub use contender::{Contender, build_go_baseline, reconciles, wait_reconciles};

use crate::report::{Measure, Target, Unit};

pub const ROUNDS: usize = 3;
/// For a process to give back what it needed only to start.
const SETTLING: Duration = Duration::from_secs(5);

/// How many of each.
pub struct Sizes {
    new: usize,
    pub settled: usize,
    edits: usize,
    idle: usize,
}

impl Sizes {
    pub const FULL: Self = Self { new: 2000, settled: 10_000, edits: 500, idle: 100 };
    pub const QUICK: Self = Self { new: 200, settled: 1000, edits: 50, idle: 10 };
}

/// Every round's contenders. Each round begins with the next, so that none always follows the same.
fn turns() -> impl Iterator<Item = Contender> {
    (0..ROUNDS).flat_map(|round| Contender::ALL.into_iter().cycle().skip(round).take(Contender::ALL.len()))
}

const fn measure(name: &'static str, unit: Unit, targets: &'static [Target]) -> Measure {
    Measure { name, unit, targets }
}

/// With commas between the thousands.
fn thousands(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", thousands(number / 1000), number % 1000) }
}
