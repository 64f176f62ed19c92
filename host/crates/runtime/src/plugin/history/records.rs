//! Where a host keeps what it records: the history, and a folder of traces.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kubegraft_api::{interface::ByteSize, model::fingerprint};
use kubegraft_common::file;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::History;
use crate::journal::{Subject, Trace};

pub const DEFAULT_HISTORY: ByteSize = ByteSize(4 << 20);
/// The file system allows 255 bytes, and the suffix takes some of them.
const MAX_STEM_BYTES: usize = 200;
const NOT_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// One host's history and trace files.
pub struct Records {
    pub(in crate::plugin) history: History,
    pub(in crate::plugin) folder: Option<TraceFolder>,
}

impl Records {
    pub fn new(history: ByteSize, folder: Option<TraceFolder>) -> Self {
        Self { history: History::new(history), folder }
    }
}

/// Which reconciles leave a trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TracePolicy {
    Failures,
    All,
}

/// Where trace files go.
pub struct TraceFolder {
    path: PathBuf,
    pub(in crate::plugin) which: TracePolicy,
    pub(in crate::plugin) keeps_secrets: bool,
}

impl TraceFolder {
    pub fn create(path: &Path, which: TracePolicy, keeps_secrets: bool) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        tempfile::tempfile_in(path)?;
        Ok(Self { path: path.to_owned(), which, keeps_secrets })
    }

    /// A key has one file for its last failure and one for its last success, so retries can't fill the disk.
    pub fn save(&self, trace: &Trace) -> Result<PathBuf> {
        let Subject { plugin, controller, key, .. } = &trace.subject;
        let parts = [plugin.as_str(), controller].into_iter().chain(key.namespace.as_deref()).chain([&*key.name]);
        let parts: Vec<_> = parts.map(|part| utf8_percent_encode(part, NOT_IN_FILE_NAMES).to_string()).collect();
        let mut stem = parts.join("_");
        if stem.len() > MAX_STEM_BYTES {
            stem = format!("{}_{:016x}", &stem[..MAX_STEM_BYTES], fingerprint(&stem));
        }
        let outcome = if trace.result.gravity() > 0 { "failed" } else { "ok" };
        let path = self.path.join(format!("{stem}.{outcome}.json"));
        file::replace(&path, &[&trace.to_json()], file::PRIVATE)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
