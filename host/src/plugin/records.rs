//! What is kept of a reconcile's journal: an entry in the history, and perhaps a trace.

use std::{
    fs,
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{
    Slot,
    history::{Entry, History},
    running::{Wired, version_of},
};
use crate::{
    interface::Size,
    journal::{Answer, Chance, Ending, Journal, Record, Step, Subject, Trace},
    model::{Key, clip, fingerprint},
};

pub(crate) const DEFAULT_HISTORY: Size = Size(4 << 20);
/// Gzipped. It must fit in an Inquiry, in base64.
const MAX_KEPT_TRACE: Size = Size(512 << 10);
const MAX_LINES: usize = 128;
const MAX_LINE_BYTES: usize = 400;
/// The file system allows 255, of which the ending takes some.
const MAX_STEM_BYTES: usize = 200;
const NOT_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// Which reconciles leave a trace.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum Recorded {
    Failures,
    All,
}

/// Where trace files go.
pub(crate) struct TraceFolder {
    path: PathBuf,
    which: Recorded,
    keeps_secrets: bool,
}

impl TraceFolder {
    pub fn create(path: &Path, which: Recorded, keeps_secrets: bool) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        tempfile::tempfile_in(path)?;
        Ok(Self { path: path.to_owned(), which, keeps_secrets })
    }

    /// A key has one file for its last failure and one for its last success, so retries can't fill the disk.
    fn save(&self, trace: &Trace) -> Result<PathBuf> {
        let Subject { plugin, controller, key, .. } = &trace.subject;
        let parts = [plugin.as_str(), controller].into_iter().chain(key.namespace.as_deref()).chain([&*key.name]);
        let parts: Vec<_> = parts.map(|part| utf8_percent_encode(part, NOT_IN_FILE_NAMES).to_string()).collect();
        let mut stem = parts.join("_");
        if stem.len() > MAX_STEM_BYTES {
            stem = format!("{}_{:016x}", &stem[..MAX_STEM_BYTES], fingerprint(&stem));
        }
        let outcome = if trace.ending.error().is_some() { "failed" } else { "ok" };
        let path = self.path.join(format!("{stem}.{outcome}.json"));
        let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
        draft.write_all(&trace.to_json())?;
        draft.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// One host's history and trace files.
pub(crate) struct Records {
    pub(super) history: History,
    folder: Option<TraceFolder>,
}

impl Records {
    pub fn new(history: Size, folder: Option<TraceFolder>) -> Self {
        Self { history: History::new(history), folder }
    }
}

/// A reconcile that has ended.
pub(super) struct Reconciled {
    pub controller: Arc<str>,
    pub key: Key,
    pub id: String,
    pub took: Duration,
    pub woken_by: Vec<String>,
    pub record: Record,
    pub ending: Ending,
    /// The same, without secrets.
    pub told: Ending,
    pub diff: String,
}

impl Slot {
    /// A journal that keeps as much as a reconcile's records need.
    pub(super) fn journal(&self, wired: &Wired) -> Journal {
        let is_whole =
            self.records.folder.is_some() || self.recorded.lock().is_some() || wired.context.grants.is_dry_run;
        if is_whole { Journal::whole(Chance::real(), None) } else { Journal::default() }
    }

    pub(super) async fn keep(&self, wired: &Wired, reconciled: Reconciled) {
        let trace = self.trace(wired, &reconciled).await.unwrap_or_else(|error| {
            tracing::warn!(error = format!("{error:#}"), "cannot record this reconcile");
            None
        });
        let Reconciled { controller, key, id, took, woken_by, record, told, diff, .. } = reconciled;
        // Only a refusal is quoted, and a webhook's may quote the object.
        let has_refusal =
            record.steps.iter().any(|step| matches!(&step.answer, Some(Answer::Error(it)) if it.code == 403));
        let mut redactor = has_refusal.then(|| self.redactor(wired, &record.steps));
        let line = |step: &Step| match &mut redactor {
            Some(redactor) => clip(&redactor.told(&step.to_string()), MAX_LINE_BYTES),
            None => clip(&self.log.redact(&step.to_string()), MAX_LINE_BYTES),
        };
        let omitted = record.omitted + record.steps.len().saturating_sub(MAX_LINES);
        let omitted = (omitted > 0).then(|| format!("and {omitted} more"));
        let entry = Entry {
            id,
            at: format!("{:.3}", Timestamp::now() - took),
            millis: took.as_millis() as u64,
            revision: wired.title.clone(),
            woken_by,
            steps: record.steps.iter().take(MAX_LINES).map(line).chain(omitted).collect(),
            ending: told,
            diff,
            trace,
        };
        self.records.history.add(&self.plugin, (controller, key), entry);
    }

    /// Writes the file, if one is wanted. Returns the trace for the history, if one is wanted there.
    async fn trace(&self, wired: &Wired, reconciled: &Reconciled) -> Result<Option<Arc<[u8]>>> {
        let Reconciled { controller, key, record, ending, .. } = reconciled;
        // A dry run's record has answers that no plugin is given, so it could not be replayed.
        let is_replayable = record.chance.is_some() && !wired.context.grants.is_dry_run;
        let covers = |which| is_replayable && (which == Recorded::All || ending.error().is_some());
        let is_filed = self.records.folder.as_ref().is_some_and(|folder| covers(folder.which));
        let is_kept = self.recorded.lock().is_some_and(covers);
        if !is_filed && !is_kept {
            return Ok(None);
        }
        let subject = Subject {
            plugin: self.plugin.clone(),
            digest: wired.module.digest().to_owned(),
            module_version: version_of(&wired.module),
            controller: controller.to_string(),
            key: key.clone(),
            namespace: wired.context.namespace.clone(),
            config: wired.context.config.clone(),
            limits: wired.context.manifest.limits,
        };
        let trace = Trace::new(subject, record, ending.clone())?;
        let (records, log, span) = (self.records.clone(), self.log.clone(), tracing::Span::current());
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
