//! The comparison's figures, their targets, and the table.

mod chart;

use std::{collections::BTreeMap, fmt::Write, fs};

use anyhow::Result;
use kubegraft_tests::workspace;

use crate::widgets::Contender;

/// One line of the table.
#[derive(Clone, Copy)]
pub struct Measure {
    pub name: &'static str,
    pub unit: Unit,
    pub targets: &'static [Target],
}

/// How to show a value, which is recorded in seconds, in bytes or as it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    Milliseconds,
    Microseconds,
    Mebibytes,
    Count,
    Factor,
}

/// A bound on kubegraft's median.
#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    Times(f64, Contender),
}

#[derive(Default)]
pub struct Report(Vec<Figure>);

struct Figure {
    work: String,
    measure: Measure,
    rounds: BTreeMap<Contender, Vec<f64>>,
}

/// The value that this share of all are below.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

impl Report {
    /// Adds one round's values, and shows them as progress.
    pub fn record(&mut self, work: &str, contender: Contender, values: &[(Measure, f64)]) {
        let mut line = format!("  {work}, {contender}:");
        for &(measure, value) in values {
            let known = self.0.iter().position(|figure| figure.work == work && figure.measure.name == measure.name);
            let position = known.unwrap_or_else(|| {
                let end = self.0.iter().rposition(|figure| figure.work == work).map_or(self.0.len(), |last| last + 1);
                self.0.insert(end, Figure { work: work.to_owned(), measure, rounds: BTreeMap::new() });
                end
            });
            self.0[position].rounds.entry(contender).or_default().push(value);
            let _ = write!(line, " {} {};", measure.name, measure.unit.show(value));
        }
        println!("{}", line.trim_end_matches(';'));
    }

    pub fn misses(&self) -> usize {
        self.0.iter().flat_map(|figure| figure.measure.targets.iter().filter(|target| !figure.meets(target))).count()
    }

    /// Prints the table, and saves it with the chart.
    pub fn publish(&self, with_targets: bool) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let (table, dir) = (self.table(with_targets), workspace::target_dir().join("bench"));
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("performance.md"), &table)?;
        fs::write(dir.join("performance.svg"), chart::draw(&self.0))?;
        println!("\n{table}\nThe table and a chart are in {}", dir.display());
        Ok(())
    }

    fn table(&self, with_targets: bool) -> String {
        let heads = ["Work", "Measure", "kubegraft", "controller-runtime", "Ratio", "kube-rs", "Ratio", "Target"];
        let mut rows = vec![heads.join(" | "), heads.map(|_| "---").join(" | ")];
        let mut previous = "";
        for figure in &self.0 {
            let work = if std::mem::replace(&mut previous, &figure.work) == figure.work { "" } else { &figure.work };
            let mut row = vec![work.to_owned(), figure.measure.name.to_owned(), figure.summary(Contender::Kubegraft)];
            for other in [Contender::ControllerRuntime, Contender::KubeRs] {
                row.push(figure.summary(other));
                row.push(figure.ratio(other).map(|it| Unit::Factor.show(it)).unwrap_or_default());
            }
            let targets = figure.measure.targets.iter().filter(|_| with_targets).map(|target| figure.verdict(target));
            row.push(targets.collect::<Vec<_>>().join("; "));
            rows.push(row.join(" | "));
        }
        rows.iter().map(|row| format!("| {row} |\n")).collect()
    }
}

impl Figure {
    fn median(&self, contender: Contender) -> Option<f64> {
        self.rounds.get(&contender).map(|values| percentile(values, 50))
    }

    /// Of kubegraft's median to another's.
    fn ratio(&self, other: Contender) -> Option<f64> {
        Some(self.median(Contender::Kubegraft)? / self.median(other).filter(|theirs| *theirs > 0.0)?)
    }

    /// The median, and the range if there is one.
    fn summary(&self, contender: Contender) -> String {
        let Some(values) = self.rounds.get(&contender) else { return String::new() };
        let unit = self.measure.unit;
        let [least, most] = [0, 100].map(|percent| unit.number(percentile(values, percent)));
        let median = unit.show(percentile(values, 50));
        if least == most { median } else { format!("{median} ({least} to {most})") }
    }

    fn meets(&self, target: &Target) -> bool {
        match *target {
            Target::AtMost(bound) => self.median(Contender::Kubegraft).is_some_and(|ours| ours <= bound),
            Target::Times(bound, other) => self.ratio(other).is_some_and(|ratio| ratio <= bound),
        }
    }

    fn verdict(&self, target: &Target) -> String {
        let bound = match *target {
            Target::AtMost(bound) => self.measure.unit.show(bound),
            Target::Times(bound, other) => format!("{bound:.1}x {other}"),
        };
        format!("≤ {bound}{}", if self.meets(target) { "" } else { ": **missed**" })
    }
}

impl Unit {
    fn number(self, value: f64) -> String {
        match self {
            Self::Seconds | Self::Factor => format!("{value:.2}"),
            Self::Milliseconds => format!("{:.1}", value * 1e3),
            Self::Microseconds => format!("{:.0}", value * 1e6),
            Self::Mebibytes => format!("{:.0}", value / f64::from(1 << 20)),
            Self::Count => format!("{value:.0}"),
        }
    }

    fn show(self, value: f64) -> String {
        let suffix = match self {
            Self::Seconds => " s",
            Self::Milliseconds => " ms",
            Self::Microseconds => " µs",
            Self::Mebibytes => " MiB",
            Self::Count => "",
            Self::Factor => "x",
        };
        self.number(value) + suffix
    }
}
