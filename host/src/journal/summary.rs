//! Says what a step was in one line, which holds names and no contents.

use std::fmt::{self, Display, Formatter};

use serde::Deserialize;
use serde_json::json;

use super::{Answer, Ask, Blob, Ending, Place, Step};
use crate::model::{Head, Key, Kind, Names, clip};

/// Of anything, however malformed.
fn kind_and_key(object: &[u8]) -> (Kind, Key) {
    let head: Head = serde_json::from_slice(object).unwrap_or_default();
    let Names { namespace, name, generate_name, .. } = &head.metadata;
    let generated = || format!("{}*", generate_name.as_deref().unwrap_or_default());
    (head.kind(), Key::new(namespace.as_deref(), &name.clone().unwrap_or_else(generated)))
}

/// Only what names an object, with at most `limit` bytes of each part.
pub(super) fn names_only(object: &[u8], limit: usize) -> Blob {
    let (Kind { api_version, kind }, Key { namespace, name }) = kind_and_key(object);
    let metadata = json!({"namespace": namespace.map(|it| clip(&it, limit)), "name": clip(&name, limit)});
    (&json!({"apiVersion": clip(&api_version, limit), "kind": clip(&kind, limit), "metadata": metadata})).into()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    subresource: Option<String>,
    label_selector: Option<String>,
    live: bool,
}

/// Follows what a call was aimed at.
struct How<'a>(&'a Place, &'a Option<Blob>);

impl Display for How<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let options: Options = self.1.as_ref().and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default();
        options.subresource.iter().try_for_each(|subresource| write!(f, " {subresource}"))?;
        options.label_selector.iter().try_for_each(|selector| write!(f, " with {selector}"))?;
        write!(f, "{}{}", if options.live { " live" } else { "" }, self.0)
    }
}

/// Empty for the home cluster, and otherwise with a leading space.
impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Home => Ok(()),
            Self::Named(name) => write!(f, " in the cluster {name}"),
            Self::Connected(_) => f.write_str(" in a cluster that it connected to"),
        }
    }
}

impl Ask {
    /// The object that a call to `kube` names.
    pub fn target(&self) -> Option<(Kind, Key)> {
        match self {
            Self::Create { object, .. } | Self::Update { object, .. } => Some(kind_and_key(object)),
            Self::Get { kind, key, .. } | Self::Patch { kind, key, .. } | Self::Delete { kind, key, .. } => {
                Some((kind.clone(), key.clone()))
            }
            _ => None,
        }
    }
}

impl Display for Ask {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut about = |verb, cluster, options| {
            let (kind, key) = self.target().ok_or(fmt::Error)?;
            write!(f, "{verb} {} {key}{}", kind.kind, How(cluster, options))
        };
        match self {
            Self::Get { cluster, options, .. } => about("get", cluster, options),
            Self::Create { cluster, options, .. } => about("create", cluster, options),
            Self::Update { cluster, options, .. } => about("update", cluster, options),
            Self::Patch { cluster, options, .. } => about("patch", cluster, options),
            Self::Delete { cluster, options, .. } => about("delete", cluster, options),
            Self::List { cluster, kind, namespace, options } => {
                let namespace = namespace.as_deref().unwrap_or("all namespaces");
                write!(f, "list {} in {namespace}{}", kind.kind, How(cluster, options))
            }
            Self::Named { name } => write!(f, "use the cluster {name}"),
            Self::Connect { .. } => f.write_str("connect to a cluster"),
            Self::Discover { cluster, kind } => write!(f, "discover {kind}{cluster}"),
            Self::Event { severity, reason, .. } => write!(f, "record the Event {reason} ({severity:?})"),
            Self::GetState { key } => write!(f, "get state {key:?}"),
            Self::ListState { prefix } | Self::ScanState { prefix } => write!(f, "list state {prefix:?}"),
            Self::CommitState { changes, .. } => {
                f.write_str("change state")?;
                changes.iter().take(4).try_for_each(|(key, _)| write!(f, " {key:?}"))
            }
            Self::ClearState { prefix } => write!(f, "clear state {prefix:?}"),
            Self::ReleaseStatus { cluster, release } => write!(f, "get the release {release}{cluster}"),
            Self::Install { cluster, release, .. } => write!(f, "install the release {release}{cluster}"),
            Self::Uninstall { cluster, release } => write!(f, "uninstall the release {release}{cluster}"),
            Self::GenerateRsa { bits } => write!(f, "generate an RSA key of {bits} bits"),
            Self::OpenListener { name, .. } => write!(f, "open the listener {name}"),
            Self::CloseListener { name } => write!(f, "close the listener {name}"),
            // A path can be a credential, as that of a chat webhook is.
            Self::Http { method, url, .. } => {
                let origin = url::Url::parse(url).map(|url| url.origin().ascii_serialization());
                write!(f, "send {method} to {}", origin.as_deref().unwrap_or("an invalid URL"))
            }
        }
    }
}

impl Display for Answer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("not found"),
            Self::Page { items, .. } => write!(f, "{} found", items.len()),
            Self::Keys(keys) => write!(f, "{} found", keys.len()),
            Self::Entries(entries) => write!(f, "{} found", entries.len()),
            Self::Committed(false) => f.write_str("it had changed"),
            Self::Http { status, .. } => write!(f, "{status}"),
            // Other messages may quote the object.
            Self::Error(error) if error.code == 403 => write!(f, "403 {}: {error}", error.reason),
            Self::Error(error) if error.code == 0 => write!(f, "{}", error.reason),
            Self::Error(error) => write!(f, "{} {}", error.code, error.reason),
            Self::Withheld => f.write_str("withheld"),
            Self::Tried(_) => f.write_str("ok, as a dry run"),
            Self::Done | Self::Bytes(_) | Self::Cluster(_) | Self::Committed(true) | Self::Omitted => f.write_str("ok"),
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.answer {
            Some(answer) => write!(f, "{}: {answer}", self.ask),
            None => write!(f, "{}: no answer", self.ask),
        }
    }
}

impl Display for Ending {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Requeue => f.write_str("requeued"),
            Self::RequeueAfter(delay) => write!(f, "requeued after {delay}"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::Terminal(error) => write!(f, "failed for good: {error}"),
            Self::Crashed(error) => write!(f, "crashed: {error}"),
            Self::Stopped(reason) => write!(f, "stopped: {reason}"),
        }
    }
}
