//! The requests that a plugin makes of a cluster.

use std::fmt;

use anyhow::bail;
use kubegraft_api::{
    Error,
    interface::{Manifest, Options, Verb},
    model::{ClusterRef, Head, Key, Kind, Names, clip},
};
use kubegraft_informer::client::PatchType;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::VariantNames;

use super::{KubeState, review::is_review, write::Write};
use crate::{
    call::{CallContext, Stop},
    capabilities::{Capability, Effect, FakeBackend, HostRequest, Properties},
    grants::Grants,
    journal::{Blob, HostResponse, MAX_NAME_BYTES, Redactor, abridge_name},
};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, VariantNames)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum KubeRequest {
    Named { name: String },
    Connect { kubeconfig: Blob, options: Option<Blob> },
    Discover { cluster: ClusterRef, kind: Kind },
    Get { cluster: ClusterRef, kind: Kind, key: Key, options: Option<Blob> },
    List { cluster: ClusterRef, kind: Kind, namespace: Option<String>, options: Option<Blob> },
    Create { cluster: ClusterRef, object: Blob, options: Option<Blob> },
    Update { cluster: ClusterRef, object: Blob, options: Option<Blob> },
    Patch { cluster: ClusterRef, kind: Kind, key: Key, how: PatchType, patch: Blob, options: Option<Blob> },
    Delete { cluster: ClusterRef, kind: Kind, key: Key, options: Option<Blob> },
}

impl KubeRequest {
    /// The cluster, if this writes an object.
    pub fn writes_to(&self) -> Option<&ClusterRef> {
        match self {
            Self::Named { .. }
            | Self::Connect { .. }
            | Self::Discover { .. }
            | Self::Get { .. }
            | Self::List { .. } => None,
            Self::Create { object, .. } if is_review(object) => None,
            Self::Create { cluster, .. }
            | Self::Update { cluster, .. }
            | Self::Patch { cluster, .. }
            | Self::Delete { cluster, .. } => Some(cluster),
        }
    }

    /// The cluster, if this reads or writes objects.
    pub(crate) fn cluster(&self) -> Option<&ClusterRef> {
        if let Self::Get { cluster, .. } | Self::List { cluster, .. } = self { Some(cluster) } else { self.writes_to() }
    }

    /// The body of a create.
    pub(crate) fn created(&self) -> Option<&Blob> {
        if let Self::Create { object, .. } = self { Some(object) } else { None }
    }

    /// The verb, the options and the body, if this is a write whose options are valid.
    pub(crate) fn as_write(&self) -> Option<(Verb, Options, Option<&Blob>)> {
        let (verb, options, body) = match self {
            Self::Named { .. }
            | Self::Connect { .. }
            | Self::Discover { .. }
            | Self::Get { .. }
            | Self::List { .. } => return None,
            Self::Create { object, options, .. } => (Verb::Create, options, Some(object)),
            Self::Update { object, options, .. } => (Verb::Update, options, Some(object)),
            Self::Patch { patch, options, .. } => (Verb::Patch, options, Some(patch)),
            Self::Delete { options, .. } => (Verb::Delete, options, None),
        };
        Some((verb, Options::parse(options.as_deref(), verb).ok()?, body))
    }

    /// The object that this names, if it names one.
    pub fn target(&self) -> Option<(Kind, Key)> {
        match self {
            Self::Named { .. } | Self::Connect { .. } | Self::Discover { .. } | Self::List { .. } => None,
            Self::Create { object, .. } | Self::Update { object, .. } => Some(kind_and_key(object)),
            Self::Get { kind, key, .. } | Self::Patch { kind, key, .. } | Self::Delete { kind, key, .. } => {
                Some((kind.clone(), key.clone()))
            }
        }
    }

    /// Carries out a read. A write is checked and returned, since a live call and a dry run send it differently.
    async fn read_or_prepare(&self, call: &CallContext) -> Result<Prepared, Error> {
        Ok(match self {
            Self::Named { name } => Prepared::Read(HostResponse::Cluster(ClusterRef::Named(name.clone()))),
            Self::Connect { kubeconfig, options } => {
                Prepared::Read(HostResponse::Cluster(Box::pin(call.connect(kubeconfig, options.as_deref())).await?))
            }
            Self::Discover { cluster, kind } => {
                Prepared::Read(HostResponse::from_optional(call.discover(&call.cluster(cluster)?, kind).await?))
            }
            Self::Get { cluster, kind, key, options } => {
                let namespace = key.namespace.as_deref();
                let found = call.get(&call.cluster(cluster)?, kind, namespace, &key.name, options.as_deref()).await?;
                Prepared::Read(HostResponse::from_optional(found))
            }
            Self::List { cluster, kind, namespace, options } => {
                let page = call.list(&call.cluster(cluster)?, kind, namespace.as_deref(), options.as_deref()).await?;
                let items = page.items.into_iter().map(Blob::from).collect();
                Prepared::Read(HostResponse::Page { items, next: page.next })
            }
            Self::Create { cluster, object, options } if is_review(object) => {
                Prepared::Read(call.review(&call.cluster(cluster)?, object.0.clone(), options.as_deref()).await?)
            }
            Self::Create { cluster, object, options } => Prepared::Write(
                call.prepare_create(&call.cluster(cluster)?, object.0.clone(), options.as_deref()).await?,
            ),
            Self::Update { cluster, object, options } => Prepared::Write(
                call.prepare_update(&call.cluster(cluster)?, object.0.clone(), options.as_deref()).await?,
            ),
            Self::Patch { cluster, kind, key, how, patch, options } => {
                let cluster = call.cluster(cluster)?;
                Prepared::Write(
                    call.prepare_patch(&cluster, kind, key, *how, patch.0.clone(), options.as_deref()).await?,
                )
            }
            Self::Delete { cluster, kind, key, options } => {
                Prepared::Write(call.prepare_delete(&call.cluster(cluster)?, kind, key, options.as_deref()).await?)
            }
        })
    }
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Prepared {
    Read(HostResponse),
    Write(Write),
}

impl HostRequest {
    /// The object that this names, if it is a request of a cluster and names one.
    pub fn target(&self) -> Option<(Kind, Key)> {
        if let Self::Kube(request) = self { request.target() } else { None }
    }
}

impl Capability for KubeRequest {
    type CallState = KubeState;

    async fn check_grants(manifest: &Manifest, grants: &mut Grants) -> anyhow::Result<()> {
        let requested = &manifest.capabilities.clusters;
        if let Some(name) = requested.iter().find(|name| !grants.clusters.contains_key(*name)) {
            let fix = grants.how_to_grant(&format!("--cluster {name}=KUBECONFIG"), "clusters");
            bail!("it needs the cluster {name:?}, which is not granted; {fix}");
        }
        grants.clusters.retain(|name, _| requested.contains(name));
        Ok(())
    }

    /// The manifest's rules are checked by `Operation::authorize`. That needs discovery, and Helm must pass it too.
    fn authorize(&self, call: &CallContext) -> Result<(), Error> {
        match self {
            Self::Named { name } => call.revision.cluster(Some(name)).map(drop),
            Self::Connect { .. } if !call.revision.manifest.capabilities.connect => {
                Err(Error::forbidden("the manifest does not request this; set capabilities.connect"))
            }
            Self::Connect { .. } | Self::Discover { .. } | Self::Get { .. } | Self::List { .. } => Ok(()),
            Self::Create { object, .. } if is_review(object) => Ok(()),
            Self::Create { .. } | Self::Update { .. } | Self::Patch { .. } | Self::Delete { .. } => {
                call.check_may_write()
            }
        }
    }

    async fn execute(&self, call: &CallContext) -> Result<HostResponse, Error> {
        match self.read_or_prepare(call).await? {
            Prepared::Read(response) => Ok(response),
            Prepared::Write(write) => write.send(call).await,
        }
    }

    async fn dry_run(&self, call: &CallContext) -> Result<HostResponse, Error> {
        // A server that the plugin chose may ignore `dryRun`.
        if matches!(self.writes_to(), Some(ClusterRef::Connected(_))) {
            return Ok(HostResponse::Withheld);
        }
        match self.read_or_prepare(call).await? {
            Prepared::Read(response) => Ok(response),
            Prepared::Write(write) => write.dry_run(call).await,
        }
    }

    fn simulate(&self, call: &CallContext, response: HostResponse) -> Result<HostResponse, Stop> {
        let now = call.journal.env().map_or_else(jiff::Timestamp::now, |env| env.began);
        call.states.kube.overlay.lock().apply(self, response, now)
    }

    fn fake(&self, fake: &mut dyn FakeBackend) -> Result<HostResponse, Error> {
        fake.kube(self)
    }

    fn properties(&self) -> Properties {
        let bears_secrets = match self {
            Self::Named { .. } | Self::Discover { .. } | Self::Delete { .. } => false,
            Self::Get { kind, .. } | Self::List { kind, .. } | Self::Patch { kind, .. } => kind.kind == "Secret",
            Self::Connect { .. } | Self::Create { .. } | Self::Update { .. } => true,
        };
        let is_remote = match self {
            Self::Named { .. } | Self::Connect { .. } => false,
            Self::Discover { .. } | Self::Get { .. } | Self::List { .. } => true,
            Self::Create { .. } | Self::Update { .. } | Self::Patch { .. } | Self::Delete { .. } => true,
        };
        Properties {
            effect: if self.writes_to().is_some() { Effect::Write } else { Effect::Read },
            is_remote,
            is_concurrent: false,
            bears_secrets,
            is_shareable: true,
        }
    }

    fn size(&self) -> usize {
        let optional = |blob: &Option<Blob>| blob.as_ref().map_or(0, |blob| blob.len());
        let named = |kind: &Kind| kind.api_version.len() + kind.kind.len();
        match self {
            Self::Named { name } => name.len(),
            Self::Connect { kubeconfig: object, options }
            | Self::Create { object, options, .. }
            | Self::Update { object, options, .. } => object.len() + optional(options),
            Self::Discover { kind, .. } => named(kind),
            Self::Get { kind, key, options, .. } | Self::Delete { kind, key, options, .. } => {
                named(kind) + size_of_key(key) + optional(options)
            }
            Self::List { kind, namespace, options, .. } => {
                named(kind) + namespace.as_ref().map_or(0, String::len) + optional(options)
            }
            Self::Patch { kind, key, patch, options, .. } => {
                named(kind) + size_of_key(key) + patch.len() + optional(options)
            }
        }
    }

    fn abridge(&mut self) {
        let abridge_kind = |kind: &mut Kind| [&mut kind.api_version, &mut kind.kind].into_iter().for_each(abridge_name);
        let drop_long = |options: &mut Option<Blob>| drop(options.take_if(|options| options.len() > MAX_NAME_BYTES));
        match self {
            Self::Named { name } => abridge_name(name),
            Self::Connect { .. } => *self = Self::Connect { kubeconfig: Blob::default(), options: None },
            Self::Create { object, options, .. } | Self::Update { object, options, .. } => {
                let (mut kind, mut key) = kind_and_key(object);
                abridge_kind(&mut kind);
                abridge_key(&mut key);
                let metadata = json!({"namespace": key.namespace, "name": key.name});
                *object = (&json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata})).into();
                drop_long(options);
            }
            Self::Discover { kind, .. } => abridge_kind(kind),
            Self::Get { kind, key, options, .. } | Self::Delete { kind, key, options, .. } => {
                abridge_kind(kind);
                abridge_key(key);
                drop_long(options);
            }
            Self::List { kind, namespace, options, .. } => {
                abridge_kind(kind);
                namespace.iter_mut().for_each(abridge_name);
                drop_long(options);
            }
            Self::Patch { kind, key, patch, options, .. } => {
                abridge_kind(kind);
                abridge_key(key);
                drop_long(options);
                *patch = Blob::default();
            }
        }
    }

    fn redact(&mut self, redactor: &mut Redactor) {
        match self {
            Self::Named { .. } | Self::Discover { .. } | Self::Get { .. } | Self::List { .. } | Self::Delete { .. } => {
            }
            Self::Connect { kubeconfig, .. } => redactor.hide_blob(kubeconfig),
            Self::Create { object, .. } | Self::Update { object, .. } => redactor.blob(object),
            Self::Patch { kind, patch, .. } => redactor.document(patch, kind.kind == "Secret"),
        }
    }

    fn redact_response(&self, response: &mut HostResponse, redactor: &mut Redactor) {
        redactor.response(response);
        // The details of an error may quote the object.
        if let HostResponse::Error(error) = response {
            error.details.take_if(|_| self.target().is_some_and(|(kind, _)| kind.kind == "Secret"));
        }
    }
}

impl fmt::Display for KubeRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut about = |verb, cluster, options| {
            let (kind, key) = self.target().ok_or(fmt::Error)?;
            write!(f, "{verb} {} {key}{}{cluster}", kind.kind, ShownOptions::parse(options))
        };
        match self {
            Self::Get { cluster, options, .. } => about("get", cluster, options),
            Self::Create { cluster, options, .. } => about("create", cluster, options),
            Self::Update { cluster, options, .. } => about("update", cluster, options),
            Self::Patch { cluster, options, .. } => about("patch", cluster, options),
            Self::Delete { cluster, options, .. } => about("delete", cluster, options),
            Self::List { cluster, kind, namespace, options } => {
                let namespace = namespace.as_deref().unwrap_or("all namespaces");
                write!(f, "list {} in {namespace}{}{cluster}", kind.kind, ShownOptions::parse(options))
            }
            Self::Named { name } => write!(f, "use the cluster {name}"),
            Self::Connect { .. } => f.write_str("connect to a cluster"),
            Self::Discover { cluster, kind } => write!(f, "discover {kind}{cluster}"),
        }
    }
}

/// The options that a request's one-line summary mentions.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ShownOptions {
    subresource: Option<String>,
    label_selector: Option<String>,
    live: bool,
}

impl ShownOptions {
    fn parse(json: &Option<Blob>) -> Self {
        json.as_ref().and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
    }
}

impl fmt::Display for ShownOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.subresource.iter().try_for_each(|subresource| write!(f, " {subresource}"))?;
        self.label_selector.iter().try_for_each(|selector| write!(f, " with {selector}"))?;
        f.write_str(if self.live { " live" } else { "" })
    }
}

/// This names any object, however malformed it is.
fn kind_and_key(object: &[u8]) -> (Kind, Key) {
    let head: Head = serde_json::from_slice(object).unwrap_or_default();
    let Names { namespace, name, generate_name, .. } = &head.metadata;
    let generated = || format!("{}*", generate_name.as_deref().unwrap_or_default());
    (head.kind(), Key::new(namespace.as_deref(), &name.clone().unwrap_or_else(generated)))
}

pub(in crate::capabilities) fn size_of_key(key: &Key) -> usize {
    key.namespace.as_ref().map_or(0, |namespace| namespace.len()) + key.name.len()
}

pub(in crate::capabilities) fn abridge_key(key: &mut Key) {
    let namespace = key.namespace.as_deref().map(|namespace| clip(namespace, MAX_NAME_BYTES));
    *key = Key::new(namespace.as_deref(), &clip(&key.name, MAX_NAME_BYTES));
}
