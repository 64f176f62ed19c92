//! Prints a preview. As text, stdout gets only the differences, so it is empty if there are none.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use kubegraft_runtime::{journal::Difference, plugin::Comparison};
use serde::Serialize;
use serde_json::json;

use super::{crd::CrdComparison, rights::RightsDifference};
use crate::{Output, print, printable_lines};

/// Text lists this many of the objects that stopped, failed or got a warning. JSON has them all.
const MAX_LISTED: usize = 10;

pub(super) struct Report {
    output: Output,
    /// What the two sides of a diff are called.
    sides: [&'static str; 2],
    summary: Summary,
    crds: Vec<CrdComparison>,
    rights: RightsDifference,
    /// Why no object was compared.
    skipped: Option<String>,
    /// The objects that the JSON output lists.
    notable: Vec<Comparison>,
    webhooks: Option<Reviewed>,
    /// The lines that the text output ends with.
    remarks: Vec<String>,
}

/// `start` counts like an object, but not among the `objects`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    objects: usize,
    different: usize,
    failed: usize,
    stopped: usize,
    warned: usize,
    met_outage: usize,
    /// How often each effect that a dry run withholds was requested.
    withheld: BTreeMap<String, usize>,
}

/// What the webhooks make of the objects.
#[derive(Default, Serialize)]
struct Reviewed {
    summary: Summary,
    objects: Vec<Comparison>,
    unchecked: BTreeSet<String>,
}

impl Report {
    pub fn new(output: Output, has_old: bool) -> Self {
        let sides = if has_old { ["old", "new"] } else { ["cluster", "plugin"] };
        Self {
            output,
            sides,
            summary: Summary::default(),
            crds: Vec::new(),
            rights: RightsDifference::default(),
            skipped: None,
            notable: Vec::new(),
            webhooks: None,
            remarks: Vec::new(),
        }
    }

    pub fn add_crds(&mut self, crds: Vec<CrdComparison>) -> Result<()> {
        for CrdComparison { name, difference, risks, warnings } in &crds {
            self.remarks.extend(warnings.iter().map(|warning| format!("Warning for the CRD {name}: {warning}")));
            self.remarks.extend(risks.unchecked.iter().map(|what| format!("Not checked for the CRD {name}: {what}")));
            let Some(Difference { title, diff, .. }) = difference else { continue };
            let at_risk = risks.lines().into_iter().map(|line| format!("! at risk: {line}"));
            self.print(title, title, diff.lines().map(str::to_owned).chain(at_risk))?;
        }
        self.crds = crds;
        Ok(())
    }

    pub fn add_rights(&mut self, rights: RightsDifference) -> Result<()> {
        if !rights.is_empty() {
            let removed = rights.removed.iter().map(|line| format!("-{line}"));
            self.print("rights", "rights", removed.chain(rights.added.iter().map(|line| format!("+{line}"))))?;
        }
        self.rights = rights;
        Ok(())
    }

    pub fn changed_crds(&self) -> usize {
        self.crds.iter().filter(|crd| crd.difference.is_some()).count()
    }

    pub fn skip_objects(&mut self, reason: String) {
        self.skipped = Some(reason);
    }

    pub fn set_unchecked(&mut self, unchecked: BTreeSet<String>) {
        self.remarks.extend(unchecked.iter().map(|what| format!("Not checked: {what}")));
        self.webhooks.get_or_insert_default().unchecked = unchecked;
    }

    /// Adds what the webhooks make of one object.
    pub fn add_reviewed(&mut self, comparison: Comparison) -> Result<()> {
        let mut reviewed = self.webhooks.take().unwrap_or_default();
        reviewed.objects.extend(self.count(&mut reviewed.summary, comparison)?);
        self.webhooks = Some(reviewed);
        Ok(())
    }

    /// Adds what the controllers make of one object.
    pub fn add(&mut self, comparison: Comparison) -> Result<()> {
        let mut summary = std::mem::take(&mut self.summary);
        let notable = self.count(&mut summary, comparison)?;
        self.notable.extend(notable);
        self.summary = summary;
        Ok(())
    }

    /// Prints a comparison as text, or returns it if the JSON output is to list it.
    fn count(&mut self, summary: &mut Summary, comparison: Comparison) -> Result<Option<Comparison>> {
        let Comparison { target, differences, withheld, stopped, errors, warnings, .. } = &comparison;
        summary.objects += usize::from(target.is_some());
        let target = target.as_ref().map_or("`start`".to_owned(), ToString::to_string);
        summary.different += usize::from(!differences.is_empty());
        summary.failed += usize::from(!errors.is_empty());
        summary.stopped += usize::from(!stopped.is_empty());
        summary.warned += usize::from(!warnings.is_empty());
        summary.met_outage += usize::from(comparison.met_outage);
        withheld.iter().for_each(|effect| *summary.withheld.entry(effect.clone()).or_default() += 1);
        if let Output::Json = self.output {
            let is_quiet = differences.is_empty() && withheld.is_empty() && stopped.is_empty() && errors.is_empty();
            return Ok((!is_quiet || !warnings.is_empty() || comparison.met_outage).then_some(comparison));
        }

        if summary.stopped <= MAX_LISTED {
            self.remarks.extend(stopped.iter().map(|reason| format!("Stopped at {target}: {reason}")));
        }
        if summary.failed <= MAX_LISTED {
            self.remarks.extend(errors.iter().map(|error| format!("Fails on {target}: {error}")));
        }
        if summary.warned <= MAX_LISTED {
            self.remarks.extend(warnings.iter().map(|warning| format!("Warning for {target}: {warning}")));
        }
        for Difference { title, diff, .. } in differences {
            self.print(&target, title, diff.lines().map(str::to_owned))?;
        }
        Ok(None)
    }

    /// Prints one difference, if the output is text.
    fn print(&self, target: &str, title: &str, lines: impl Iterator<Item = String>) -> Result<()> {
        if self.output == Output::Text {
            let [old, new] = self.sides;
            let head = [format!("diff {target}"), format!("--- {old}: {title}"), format!("+++ {new}: {title}")];
            print(&printable_lines(head.into_iter().chain(lines)))?;
        }
        Ok(())
    }

    /// The last line of the text output.
    fn totals(&self) -> String {
        let count = |number: usize, noun: &str| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
        let Summary { objects, different, failed, stopped, .. } = &self.summary;
        let mut sentences = Vec::new();
        if self.changed_crds() > 0 {
            let at_risk = count(self.crds.iter().map(|crd| crd.risks.count).sum(), "stored object");
            sentences
                .push(format!("{} would change, with {at_risk} found at risk.", count(self.changed_crds(), "CRD")));
        }
        if !self.rights.is_empty() {
            sentences.push(format!(
                "Rights: {} added, {} removed.",
                self.rights.added.len(),
                self.rights.removed.len()
            ));
        }
        if let Some(Reviewed { summary: Summary { objects, different, failed, .. }, .. }) = &self.webhooks {
            sentences
                .push(format!("Webhooks on {}: {different} different, {failed} failing.", count(*objects, "object")));
        }
        sentences.push(match &self.skipped {
            Some(reason) if self.webhooks.is_some() => format!("No reconcile was compared, as {reason}."),
            Some(reason) => format!("No object was compared, as {reason}."),
            None => format!(
                "{}: {different} different, {failed} failing, {stopped} stopped early.",
                count(*objects, "object")
            ),
        });
        sentences.join(" ") + " Nothing was changed."
    }

    /// Returns whether anything differs.
    pub fn finish(self) -> Result<bool> {
        let summaries = || self.webhooks.iter().map(|reviewed| &reviewed.summary).chain([&self.summary]);
        let (met_outage, withheld) = (summaries().map(|it| it.met_outage).sum::<usize>(), &self.summary.withheld);
        let differs =
            summaries().any(|summary| summary.different > 0) || self.changed_crds() > 0 || !self.rights.is_empty();
        match self.output {
            Output::Json => {
                let report = json!({
                    "crds": self.crds, "rights": self.rights, "skipped": self.skipped,
                    "objects": self.notable, "summary": self.summary, "webhooks": self.webhooks,
                });
                print(&format!("{report:#}\n"))?;
            }
            Output::Text => {
                let listed =
                    withheld.iter().take(MAX_LISTED).map(|(effect, times)| format!("Withheld: {effect} ({times}x)"));
                let unlisted = withheld.len().saturating_sub(MAX_LISTED);
                let more = (unlisted > 0).then(|| format!("Withheld: {unlisted} more; see -o json"));
                let total = self.totals();
                eprint!("{}", printable_lines(self.remarks.into_iter().chain(listed).chain(more).chain([total])));
            }
        }
        ensure!(
            met_outage == 0,
            "a server was down or overloaded for {met_outage} of them, so this is unsure; try again"
        );
        Ok(differs)
    }
}
