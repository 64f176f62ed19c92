//! What is kept of a reconcile's journal: an entry in the history, and perhaps a trace.

use std::{io::Write, mem::take, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use kubegraft_api::{
    interface::ByteSize,
    model::{Key, clip},
};
use kubegraft_sandbox::{Module, RecordedEnv};
use tokio::task::spawn_blocking;

use crate::{
    call::RevisionContext,
    journal::{
        CallResult, Change, Effects, HostResponse, Journal, JournalContents, RecordedReview, Step, Subject, Trace,
    },
    plugin::{
        PluginState,
        history::{Entry, TracePolicy},
        revision::ActiveRevision,
    },
};

/// The size of a gzipped trace, which must fit in an Inquiry in base64.
const MAX_KEPT_TRACE: ByteSize = ByteSize(512 << 10);
const MAX_LINES: usize = 128;
const MAX_LINE_BYTES: usize = 400;

/// A reconcile that has ended, or a call of a webhook.
pub(in crate::plugin) struct Reconciled {
    pub controller: Arc<str>,
    pub key: Key,
    pub id: String,
    pub took: Duration,
    pub woken_by: Vec<String>,
    pub record: JournalContents,
    /// What a dry run would have changed.
    pub dry_run_changes: Vec<Change>,
    pub result: CallResult,
    /// It is set for a webhook whose journal is whole.
    pub review: Option<RecordedReview>,
}

impl PluginState {
    /// A journal that keeps as much as a reconcile's records need.
    pub(in crate::plugin) fn journal(&self, context: &RevisionContext) -> Journal {
        let is_whole = self.records.folder.is_some() || self.trace_policy.lock().is_some() || context.grants.is_dry_run;
        if is_whole { Journal::whole(RecordedEnv::real()) } else { Journal::default() }
    }

    pub(in crate::plugin) fn traces_successes(&self) -> bool {
        let in_folder = self.records.folder.as_ref().map(|folder| folder.which);
        [in_folder, *self.trace_policy.lock()].contains(&Some(TracePolicy::All))
    }

    /// Adds the reconcile to the history, and returns its result without secrets.
    pub(super) async fn record(&self, revision: &ActiveRevision, mut reconciled: Reconciled) -> CallResult {
        let (redacted, diff) = self.redact_result(revision, &mut reconciled);
        self.add_to_history((&revision.module, &revision.context), reconciled, redacted.clone(), diff).await;
        redacted
    }

    /// `redacted` is the result without secrets.
    pub(in crate::plugin) async fn add_to_history(
        &self,
        (module, context): (&Module, &RevisionContext),
        reconciled: Reconciled,
        redacted: CallResult,
        diff: String,
    ) {
        let trace = self.trace(module, context, &reconciled).await.unwrap_or_else(|error| {
            tracing::warn!(error = format!("{error:#}"), "cannot record this reconcile");
            None
        });
        let Reconciled { controller, key, id, took, woken_by, record, .. } = reconciled;
        // Only a refusal is quoted, and a webhook's may quote the object.
        let has_refusal =
            record.steps.iter().any(|step| matches!(&step.response, Some(HostResponse::Error(it)) if it.code == 403));
        let mut redactor = has_refusal.then(|| self.redactor_of(context, &[], &record.steps));
        let line = |step: &Step| match &mut redactor {
            Some(redactor) => clip(&redactor.redacted(&step.to_string()), MAX_LINE_BYTES),
            None => clip(&self.log.redact(&step.to_string()), MAX_LINE_BYTES),
        };
        let omitted = record.omitted + record.steps.len().saturating_sub(MAX_LINES);
        let omitted = (omitted > 0).then(|| format!("and {omitted} more"));
        let entry = Entry {
            id,
            at: format!("{:.3}", Timestamp::now() - took),
            millis: took.as_millis() as u64,
            digest: module.digest().to_owned(),
            version: module.version(),
            woken_by,
            steps: record.steps.iter().take(MAX_LINES).map(line).chain(omitted).collect(),
            warnings: record.warnings.iter().map(|warning| clip(&self.log.redact(warning), MAX_LINE_BYTES)).collect(),
            result: redacted,
            diff,
            trace,
        };
        self.records.history.add(&self.plugin, (controller, key), entry);
    }

    /// The result without secrets, and what a dry run would have changed.
    fn redact_result(&self, revision: &ActiveRevision, reconciled: &mut Reconciled) -> (CallResult, String) {
        let Reconciled { controller, key, record, dry_run_changes, result, .. } = reconciled;
        let mut redacted = result.clone();
        let mut diff = String::new();
        let is_dry_run = revision.context.grants.is_dry_run;
        if result.error().is_some() || is_dry_run {
            let mut redactor = self.redactor(revision, &record.steps);
            redactor.result(&mut redacted);
            if is_dry_run {
                let changes = take(dry_run_changes);
                let steps = take(&mut record.steps);
                let effects = Effects { changes, steps, results: vec![redacted.clone()] };
                diff = revision.dry_run_diffs.note(controller, key, &effects, &mut redactor);
                record.steps = effects.steps;
            }
        }
        (redacted, diff)
    }

    /// Writes the file, if one is wanted. Returns the trace for the history, if one is wanted there.
    async fn trace(
        &self,
        module: &Module,
        context: &RevisionContext,
        reconciled: &Reconciled,
    ) -> Result<Option<Arc<[u8]>>> {
        let Reconciled { controller, key, record, result, review, .. } = reconciled;
        // A dry run's record has responses that no plugin is given, so it could not be replayed.
        let is_replayable = record.env.is_some() && !context.grants.is_dry_run;
        let covers = |which| is_replayable && (which == TracePolicy::All || result.gravity() > 0);
        let is_filed = self.records.folder.as_ref().is_some_and(|folder| covers(folder.which));
        let is_kept = self.trace_policy.lock().is_some_and(covers);
        if !is_filed && !is_kept {
            return Ok(None);
        }
        let subject = Subject {
            plugin: self.plugin.to_string(),
            digest: module.digest().to_owned(),
            module_version: module.version(),
            controller: controller.to_string(),
            key: key.clone(),
            namespace: context.settings.namespace.clone(),
            config: context.settings.config.clone(),
            limits: context.manifest.limits,
            discovered: module.discovered(),
        };
        let mut trace = Trace::new(subject, record, result.clone())?;
        trace.review = review.clone();
        let records = self.records.clone();
        let log = self.log.clone();
        let span = tracing::Span::current();
        let finish = move || {
            let redacted = trace.clone().redacted(log);
            if let Some(folder) = records.folder.as_ref().filter(|_| is_filed) {
                let path = folder.save(if folder.keeps_secrets { &trace } else { &redacted })?;
                span.in_scope(|| tracing::info!(file = %path.display(), "recorded a trace"));
            }
            is_kept.then(|| packed(&redacted)).transpose()
        };
        spawn_blocking(finish).await?
    }
}

fn packed(trace: &Trace) -> Result<Arc<[u8]>> {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(&trace.to_json())?;
    let zipped = zipped.finish()?;
    ensure!(
        zipped.len() as u64 <= MAX_KEPT_TRACE.0,
        "its trace is over {MAX_KEPT_TRACE} gzipped; use --record instead"
    );
    Ok(zipped.into())
}
