//! What a plugin can ask of the host, what it can be answered, and how its call can end.
//!
//! Traces store these, so a variant or a field may be added, but none may change.

use serde::{Deserialize, Serialize};

use super::Blob;
use crate::{
    api::{Error, PatchType},
    interface::Span,
    model::{Key, Kind, Severity, clip},
};

/// What an abridged step keeps of each name.
const MAX_NAME_BYTES: usize = 320;

pub(crate) type Headers = Vec<(String, Blob)>;
/// A key of `state` and its value, where none means absent.
type Entry = (String, Option<Blob>);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Step {
    pub ask: Ask,
    /// None if the call ended first.
    pub answer: Option<Answer>,
}

/// The cluster behind a handle.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Home,
    Named(String),
    /// The call's connections count from 0.
    Connected(usize),
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Ask {
    Named { name: String },
    Connect { kubeconfig: Blob, options: Option<Blob> },
    Discover { cluster: Place, kind: Kind },
    Get { cluster: Place, kind: Kind, key: Key, options: Option<Blob> },
    List { cluster: Place, kind: Kind, namespace: Option<String>, options: Option<Blob> },
    Create { cluster: Place, object: Blob, options: Option<Blob> },
    Update { cluster: Place, object: Blob, options: Option<Blob> },
    Patch { cluster: Place, kind: Kind, key: Key, how: PatchType, patch: Blob, options: Option<Blob> },
    Delete { cluster: Place, kind: Kind, key: Key, options: Option<Blob> },
    Event { regarding: Blob, severity: Severity, reason: String, note: String },
    GetState { key: String },
    ListState { prefix: String },
    ScanState { prefix: String },
    CommitState { expected: Vec<Entry>, changes: Vec<Entry> },
    ClearState { prefix: String },
    ReleaseStatus { cluster: Place, release: Key },
    Install { cluster: Place, release: Key, chart: Blob },
    Uninstall { cluster: Place, release: Key },
    GenerateRsa { bits: u32 },
    OpenListener { name: String, options: Blob },
    CloseListener { name: String },
    Http { method: String, url: String, headers: Headers, body: Blob },
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Answer {
    Done,
    Absent,
    Bytes(Blob),
    Page {
        items: Vec<Blob>,
        next: Option<String>,
    },
    Cluster(Place),
    Committed(bool),
    Keys(Vec<String>),
    Entries(Vec<(String, Blob)>),
    Http {
        status: u16,
        headers: Headers,
        body: Blob,
    },
    Error(Error),
    /// Only a rehearsal is given these two.
    Withheld,
    Tried(Box<Tried>),
    /// In place of one that was too large to keep.
    Omitted,
}

/// A write that the API server checked, and did not store.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Tried {
    pub reply: Blob,
    /// None for a subresource such as an eviction, whose effect the reply does not show.
    pub object: Option<Touched>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Touched {
    pub kind: Kind,
    pub key: Key,
    pub stored: Option<Blob>,
    pub is_removed: bool,
    /// Whether the API server chose the name.
    pub is_generated: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Ending {
    Done,
    Requeue,
    RequeueAfter(Span),
    Failed(String),
    Terminal(String),
    /// The host ended it: a trap, or a limit.
    Crashed(String),
    /// A rehearsal or a replay could not go on.
    Stopped(String),
}

impl Ending {
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Failed(error) | Self::Terminal(error) | Self::Crashed(error) => Some(error),
            _ => None,
        }
    }

    pub fn stop(&self) -> Option<&str> {
        if let Self::Stopped(reason) = self { Some(reason) } else { None }
    }
}

impl Ask {
    pub fn only_reads(&self) -> bool {
        use Ask::*;
        matches!(
            self,
            Named { .. }
                | Connect { .. }
                | Discover { .. }
                | Get { .. }
                | List { .. }
                | GetState { .. }
                | ListState { .. }
                | ScanState { .. }
                | ReleaseStatus { .. }
                | GenerateRsa { .. }
        )
    }

    /// The cluster, if this writes an object.
    pub fn writes_to(&self) -> Option<&Place> {
        use Ask::*;
        match self {
            Create { cluster, .. } | Update { cluster, .. } | Patch { cluster, .. } | Delete { cluster, .. } => {
                Some(cluster)
            }
            _ => None,
        }
    }

    /// Whether a server answers it, and not the host.
    pub(super) fn is_remote(&self) -> bool {
        use Ask::*;
        self.writes_to().is_some()
            || matches!(self, Discover { .. } | Get { .. } | List { .. } | Http { .. })
            || matches!(self, ReleaseStatus { .. } | Install { .. } | Uninstall { .. })
    }

    pub(super) fn bears_secrets(&self) -> bool {
        match self {
            Self::Get { kind, .. } | Self::List { kind, .. } | Self::Patch { kind, .. } => kind.kind == "Secret",
            Self::Create { .. } | Self::Update { .. } | Self::Connect { .. } => true,
            _ => false,
        }
    }

    pub(super) fn size(&self) -> usize {
        use Ask::*;
        let optional = |blob: &Option<Blob>| blob.as_ref().map_or(0, |blob| blob.len());
        let named = |kind: &Kind| kind.api_version.len() + kind.kind.len();
        let keyed = |key: &Key| key.namespace.as_ref().map_or(0, |namespace| namespace.len()) + key.name.len();
        match self {
            Named { name: text }
            | CloseListener { name: text }
            | GetState { key: text }
            | ListState { prefix: text }
            | ScanState { prefix: text }
            | ClearState { prefix: text } => text.len(),
            Connect { kubeconfig: object, options }
            | Create { object, options, .. }
            | Update { object, options, .. } => object.len() + optional(options),
            Discover { kind, .. } => named(kind),
            Get { kind, key, options, .. } | Delete { kind, key, options, .. } => {
                named(kind) + keyed(key) + optional(options)
            }
            List { kind, namespace, options, .. } => {
                named(kind) + namespace.as_ref().map_or(0, String::len) + optional(options)
            }
            Patch { kind, key, patch, options, .. } => named(kind) + keyed(key) + patch.len() + optional(options),
            Event { regarding, reason, note, .. } => regarding.len() + reason.len() + note.len(),
            CommitState { expected, changes } => expected
                .iter()
                .chain(changes)
                .map(|(key, value)| size_of::<Entry>() + key.len() + optional(value))
                .sum(),
            ReleaseStatus { release, .. } | Uninstall { release, .. } => keyed(release),
            Install { release, chart, .. } => keyed(release) + chart.len(),
            GenerateRsa { .. } => 0,
            OpenListener { name, options } => name.len() + options.len(),
            Http { method, url, headers, body } => method.len() + url.len() + size_of_pairs(headers) + body.len(),
        }
    }

    /// Enough to say what it was, in a few hundred bytes.
    pub(super) fn abridged(&self) -> Self {
        use Ask::*;
        let short = |text: &mut String| *text = clip(text, MAX_NAME_BYTES);
        let short_kind = |kind: &mut Kind| [&mut kind.api_version, &mut kind.kind].into_iter().for_each(short);
        let short_key = |key: &mut Key| {
            let namespace = key.namespace.as_deref().map(|namespace| clip(namespace, MAX_NAME_BYTES));
            *key = Key::new(namespace.as_deref(), &clip(&key.name, MAX_NAME_BYTES));
        };
        let drop_long = |options: &mut Option<Blob>| drop(options.take_if(|options| options.len() > MAX_NAME_BYTES));
        let mut ask = self.clone();
        match &mut ask {
            Named { name: text }
            | CloseListener { name: text }
            | GetState { key: text }
            | ListState { prefix: text }
            | ScanState { prefix: text }
            | ClearState { prefix: text } => short(text),
            Connect { kubeconfig, options } => (*kubeconfig, *options) = Default::default(),
            Create { object, options, .. } | Update { object, options, .. } => {
                *object = super::summary::names_only(object, MAX_NAME_BYTES);
                drop_long(options);
            }
            Discover { kind, .. } => short_kind(kind),
            Get { kind, key, options, .. } | Delete { kind, key, options, .. } => {
                short_kind(kind);
                short_key(key);
                drop_long(options);
            }
            List { kind, namespace, options, .. } => {
                short_kind(kind);
                namespace.iter_mut().for_each(short);
                drop_long(options);
            }
            Patch { kind, key, patch, options, .. } => {
                short_kind(kind);
                short_key(key);
                drop_long(options);
                *patch = Blob::default();
            }
            Event { regarding, reason, note, .. } => {
                (*regarding, *note) = Default::default();
                short(reason);
            }
            CommitState { expected, changes } => (*expected, *changes) = Default::default(),
            ReleaseStatus { release, .. } | Uninstall { release, .. } => short_key(release),
            Install { release, chart, .. } => {
                short_key(release);
                *chart = Blob::default();
            }
            GenerateRsa { .. } => {}
            OpenListener { name, options } => {
                short(name);
                *options = Blob::default();
            }
            Http { method, url, headers, body } => {
                [method, url].into_iter().for_each(short);
                (*headers, *body) = Default::default();
            }
        }
        ask
    }
}

impl Answer {
    /// Whether the other side was down or overloaded.
    pub(super) fn is_outage(&self) -> bool {
        match self {
            // The API server's answer to an apply with a field that the schema lacks.
            Self::Error(Error { code: 500, message, .. }) if message.contains("failed to create typed") => false,
            Self::Error(Error { code, .. }) => matches!(code, 0 | 401 | 429 | 500..),
            Self::Http { status, .. } => matches!(status, 429 | 500..),
            _ => false,
        }
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Self::Bytes(blob) => blob.len(),
            Self::Page { items, .. } => items.iter().map(|item| size_of::<Blob>() + item.len()).sum(),
            Self::Keys(keys) => keys.iter().map(|key| size_of::<String>() + key.len()).sum(),
            Self::Entries(entries) => size_of_pairs(entries),
            Self::Http { headers, body, .. } => size_of_pairs(headers) + body.len(),
            Self::Error(error) => error.message.len() + error.details.as_ref().map_or(0, |it| it.get().len()),
            Self::Tried(tried) => 2 * tried.reply.len(),
            Self::Done | Self::Absent | Self::Cluster(_) | Self::Committed(_) | Self::Withheld | Self::Omitted => 0,
        }
    }

    pub(super) fn abridged(&self) -> Self {
        match self {
            Self::Error(error) => Self::Error(Error::new(
                error.code,
                &clip(&error.reason, MAX_NAME_BYTES),
                clip(&error.message, MAX_NAME_BYTES),
            )),
            Self::Http { status, .. } => Self::Http { status: *status, headers: Vec::new(), body: Blob::default() },
            small if small.size() == 0 => small.clone(),
            _ => Self::Omitted,
        }
    }
}

fn size_of_pairs(pairs: &[(String, Blob)]) -> usize {
    pairs.iter().map(|(name, value)| size_of::<(String, Blob)>() + name.len() + value.len()).sum()
}
