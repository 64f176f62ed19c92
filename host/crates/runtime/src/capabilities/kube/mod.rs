//! Access to clusters, confined to the manifest.

mod delete_filter;
mod imports;
mod overlay;
mod pages;
mod read;
mod relay;
mod request;
mod review;
mod stored;
mod warnings;
mod write;

use std::sync::Arc;

use kubegraft_api::{
    Error,
    interface::{Access, ConnectOptions, Options, Resource, Verb, document},
    model::{ClusterRef, Key, Kind, Query, check_segment},
};
use kubegraft_informer::{
    client::{Client, FailedRequests, SeenWarnings, UntrustedKubeconfig, Warnings},
    queue::MAX_WRITE_IDS,
};
use parking_lot::Mutex;

pub use self::request::KubeRequest;
pub(crate) use self::{
    delete_filter::DeleteFilter,
    pages::page_bytes,
    stored::{KINDS_WITH_DATA, ObjectId, StoredObject},
    warnings::ReportWarnings,
};
use self::{overlay::Overlay, pages::OpenLists, warnings::UnstoredStatuses};
pub(super) use self::{
    relay::{Relay, Traffic},
    request::{abridge_key, size_of_key},
};
use super::network;
use crate::{
    call::{CallContext, Quota, RevisionContext},
    journal::Change,
};

const MAX_CONNECTS_PER_CALL: usize = 16;

/// These open a stream or reach a workload, which no `kube` call can stand for.
const STREAMING_SUBRESOURCES: [&str; 4] = ["attach", "exec", "portforward", "proxy"];

/// What one call has done with its clusters.
#[derive(Default)]
pub(crate) struct KubeState {
    connected: Mutex<Vec<Cluster>>,
    connects: Quota,
    lists: Mutex<OpenLists>,
    /// The write ids of the writes made so far.
    changes: Mutex<Vec<u64>>,
    overlay: Mutex<Overlay>,
    /// What the API server has warned of during the request that is under way.
    warnings: Warnings,
    seen_warnings: SeenWarnings,
    pub failed_requests: FailedRequests,
    unstored_statuses: Mutex<UnstoredStatuses>,
    /// It is set while a rollout lets the call install a chart that the old revision would not.
    pub delete_filter: Mutex<Option<Arc<DeleteFilter>>>,
}

impl KubeState {
    /// What its unfinished lists and a dry run's changes hold.
    pub fn held_bytes(&self) -> usize {
        let lists = self.lists.lock().held_bytes();
        lists + self.overlay.lock().held_bytes()
    }

    pub fn has_connected(&self) -> bool {
        !self.connected.lock().is_empty()
    }

    /// Returns the write ids of the call's writes, and what it would have changed if it is a dry run.
    pub fn take_changes(&self) -> (Vec<u64>, Vec<Change>) {
        (std::mem::take(&mut self.changes.lock()), std::mem::take(&mut self.overlay.lock().changes))
    }

    /// A queue remembers only so many changes, so neither does this.
    pub(super) fn note_changes(&self, new: impl IntoIterator<Item = u64>) {
        let mut changes = self.changes.lock();
        let room = MAX_WRITE_IDS - changes.len();
        changes.extend(new.into_iter().take(room));
    }
}

/// A cluster that a plugin holds a handle to.
#[derive(Clone)]
pub(super) struct Cluster {
    credentials: Credentials,
    pub(super) client: Client,
}

/// Whose credentials a handle carries.
#[derive(Clone)]
enum Credentials {
    /// The administrator's, for the home cluster or a named one. The manifest's rules bound their use.
    Granted(Option<Arc<str>>),
    /// The plugin's own, which it could as well use over HTTP.
    Plugin,
}

impl RevisionContext {
    /// The home cluster, or a granted one.
    pub(super) fn cluster(&self, name: Option<&str>) -> Result<Cluster, Error> {
        let client = name.map_or(Some(&self.home), |name| self.grants.clusters.get(name)).ok_or_else(|| {
            let name = kubegraft_api::model::clip(name.unwrap_or_default(), 100);
            Error::forbidden(format_args!(
                "the manifest does not request the cluster {name:?}; add it to capabilities.clusters"
            ))
        })?;
        Ok(Cluster { credentials: Credentials::Granted(name.map(Arc::from)), client: client.clone() })
    }

    pub(super) fn authorize(&self, access: &Access) -> Result<(), Error> {
        let refusal = if !access.is_allowed_by(&self.manifest.rules) {
            format!("the plugin's manifest does not allow it to {access}; add a rule for that")
        } else if !self.is_within_confinement(access) {
            let field = if self.grants.confinement.selector.is_some() { "namespaceSelector" } else { "namespaces" };
            format!("spec.{field} confines the plugin, so it cannot {access}")
        } else {
            return Ok(());
        };
        Err(Error::forbidden(refusal))
    }

    fn is_within_confinement(&self, access: &Access) -> bool {
        let is_selected = match access.namespace {
            _ if access.cluster.is_some() || self.tenants.is_none() => true,
            Some(namespace) => self.selects_namespace(namespace),
            None => !access.is_namespaced,
        };
        is_selected && self.grants.confinement.allows(access)
    }
}

/// One operation on one kind, resolved but not yet authorized.
struct Operation {
    context: Arc<RevisionContext>,
    cluster: Cluster,
    resource: Arc<Resource>,
    options: Options,
}

impl CallContext {
    pub(super) fn cluster(&self, reference: &ClusterRef) -> Result<Cluster, Error> {
        let state = &self.states.kube;
        let mut cluster = match reference {
            ClusterRef::Home => self.revision.cluster(None)?,
            ClusterRef::Named(name) => self.revision.cluster(Some(name))?,
            ClusterRef::Connected(position) => {
                let connected = state.connected.lock().get(*position).cloned();
                connected.ok_or_else(|| Error::bad_request("that connection has ended"))?
            }
        };
        cluster.client =
            cluster.client.warning_into(state.warnings.clone()).failing_into(state.failed_requests.clone());
        Ok(cluster)
    }

    /// Reaches a cluster with credentials of the plugin's own.
    async fn connect(&self, kubeconfig: &[u8], options: Option<&[u8]>) -> Result<ClusterRef, Error> {
        self.states.kube.connects.spend(MAX_CONNECTS_PER_CALL, "connections to clusters")?;
        let options: ConnectOptions =
            options.map_or_else(|| Ok(ConnectOptions::default()), document::from_json).map_err(Error::bad_request)?;
        let unusable = |error| Error::bad_request(format_args!("cannot use the kubeconfig: {error:#}"));
        let kubeconfig = UntrustedKubeconfig::parse(kubeconfig, options.context.as_deref()).await.map_err(unusable)?;
        // Dialling once finds which of the granted addresses answers.
        let (_, address) =
            network::dial(&self.revision.network(), &kubeconfig.server, network::Timeouts::default().connect).await?;
        let client = kubeconfig.pinned_to(address).map_err(unusable)?.fenced(self.revision.home.fence());
        let client = client.for_plugin(&self.revision.settings.plugin);
        let mut connected = self.states.kube.connected.lock();
        connected.push(Cluster { credentials: Credentials::Plugin, client });
        Ok(ClusterRef::Connected(connected.len() - 1))
    }

    /// How a cluster serves a kind, as JSON; none if it does not.
    async fn discover(&self, cluster: &Cluster, kind: &Kind) -> Result<Option<Vec<u8>>, Error> {
        match cluster.client.resolve(kind).await {
            Ok(resource) => Ok(Some(serde_json::to_vec(&*resource).expect("a Resource is plain data"))),
            Err(error) if error.is_not_served() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn options(json: Option<&[u8]>, verb: Verb) -> Result<Options, Error> {
    Options::parse(json, verb).map_err(|error| Error::bad_request(format_args!("invalid options: {error:#}")))
}

/// Returns what a list with these options selects.
fn list_query(namespace: Option<&str>, options: &Options) -> Query {
    Query {
        namespace: namespace.map(str::to_owned),
        labels: options.label_selector.clone().unwrap_or_default(),
        fields: options.field_selector.clone().unwrap_or_default(),
        owner_uid: options.owner_uid.clone(),
        only_terminating: false,
    }
}

impl Operation {
    async fn new(
        context: Arc<RevisionContext>,
        cluster: &Cluster,
        kind: &Kind,
        options: Options,
    ) -> Result<Self, Error> {
        let resource = cluster.client.resolve(kind).await?;
        if let Some(subresource) = options.subresource.as_deref() {
            check_segment("subresource", subresource).map_err(Error::bad_request)?;
            if STREAMING_SUBRESOURCES.contains(&subresource) {
                return Err(Error::forbidden(format_args!("plugins cannot use the subresource {subresource:?}")));
            }
        }
        Ok(Self { context, cluster: cluster.clone(), resource, options })
    }

    /// The key of an object that a call names.
    fn key(&self, namespace: Option<&str>, name: &str) -> Result<Key, Error> {
        check_segment("name", name).map_err(Error::bad_request)?;
        Ok(Key::new(self.required_namespace(namespace)?, name))
    }

    fn required_namespace<'n>(&self, namespace: Option<&'n str>) -> Result<Option<&'n str>, Error> {
        match self.namespace(namespace)? {
            None if self.resource.namespaced => {
                Err(Error::bad_request(format_args!("{} is namespaced; give a namespace", self.resource.kind)))
            }
            namespace => Ok(namespace),
        }
    }

    fn namespace<'n>(&self, namespace: Option<&'n str>) -> Result<Option<&'n str>, Error> {
        let namespace = self.resource.scope(namespace);
        namespace.map_or(Ok(()), |namespace| check_segment("namespace", namespace)).map_err(Error::bad_request)?;
        Ok(namespace)
    }

    fn authorize(&self, verb: Verb, namespace: Option<&str>, name: Option<&str>) -> Result<(), Error> {
        let subresource = self.options.subresource.as_deref();
        if let Credentials::Granted(cluster) = &self.cluster.credentials {
            let access = self.resource.access(cluster.as_deref(), verb, namespace, name);
            self.context.authorize(&Access { subresource, ..access })?;
        }
        // Otherwise the server's 404 would read as if the object were missing.
        if let Some(subresource) = subresource
            && !self.resource.subresources.iter().any(|served| served == subresource)
        {
            let kind = &self.resource.kind;
            self.cluster.client.rediscover(kind);
            let message = format_args!("{kind} has no subresource {subresource:?}; enable it in the CRD");
            return Err(Error::bad_request(message));
        }
        Ok(())
    }

    /// Whether replies are objects of the kind itself, and not a Scale or a token.
    fn is_about_the_object(&self) -> bool {
        matches!(self.options.subresource.as_deref(), None | Some("status"))
    }

    fn malformed_reply(&self) -> Error {
        Error::unanswered(format_args!("{} sent a malformed {}", self.cluster.client.server(), self.resource.kind))
    }
}
