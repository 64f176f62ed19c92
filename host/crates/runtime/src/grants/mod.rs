//! What the administrator lets a plugin have.

mod limits;
pub(crate) mod review;
mod rights;
mod tenants;
mod webhooks;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
};

use anyhow::{Result, ensure};
use kubegraft_api::{
    interface::{Access, ChartRepo, Manifest},
    model::LabelSelector,
};
use kubegraft_informer::client::Client;

pub(crate) use self::tenants::{ServedNamespaces, TenantRights, Tenants};
pub use self::{
    limits::LimitGrants,
    rights::{ApiResource, Catalog, RbacRight},
    webhooks::WebhookGrants,
};
use crate::capabilities::{HostRequest, listen::ListenGrant, network::NetworkGrant};

/// What the administrator allows. A plugin gets only what its manifest also requests.
///
/// The error for a missing grant names the flag of `kubegraft run` that fills the field: `--cluster`,
/// `--allow-network`, `--allow-listen`, `--allow-chart` and `--helm`, in the fields' order.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Grants {
    /// Other clusters, by the name that a manifest requests them under.
    pub clusters: BTreeMap<String, Client>,
    /// Where HTTP requests, `cluster.connect`, and the redirects of a chart repository may go.
    pub network: Vec<NetworkGrant>,
    /// The ports that listeners may open, and the address that each is bound on.
    pub listen: Vec<ListenGrant>,
    /// Chart repositories, each with those below its path.
    pub charts: Vec<ChartRepo>,
    /// The program that installs charts. Default: `helm` on `PATH`.
    pub helm: Option<PathBuf>,
    /// Whom the plugin acts as in the home cluster. Default: the host's own user.
    #[doc(hidden)]
    pub account: Option<Account>,
    #[doc(hidden)]
    pub confinement: Confinement,
    /// Default: whatever the manifest asks for.
    #[doc(hidden)]
    pub limits: Option<LimitGrants>,
    /// Default: whatever the manifest asks for, which nothing calls unless the caller registers it.
    #[doc(hidden)]
    pub webhooks: Option<WebhookGrants>,
    /// Whether every call is a dry run, which changes nothing.
    #[doc(hidden)]
    pub is_dry_run: bool,
}

/// A ServiceAccount that the host impersonates.
#[derive(Clone, Debug)]
pub struct Account {
    pub namespace: String,
    pub name: String,
    /// Whether the account may lack rights that the manifest lists, as long as no watch needs them.
    pub may_lack_rights: bool,
}

impl Account {
    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the ServiceAccount {}/{}", self.namespace, self.name)
    }
}

/// The only namespaces of the home cluster that a plugin may touch. A namespace must satisfy all that is set. A
/// confined plugin may only read cluster-scoped objects.
#[derive(Clone, Debug, Default)]
pub struct Confinement {
    pub names: Option<BTreeSet<String>>,
    pub selector: Option<LabelSelector>,
}

impl Confinement {
    pub fn is_set(&self) -> bool {
        self.names.is_some() || self.selector.is_some()
    }

    /// Returns the namespaces that stand for "all" in a cluster, if the plugin is confined there by name.
    pub fn within(&self, cluster: Option<&str>) -> Option<&BTreeSet<String>> {
        self.names.as_ref().filter(|_| cluster.is_none())
    }

    /// This takes the selector to match, since only a running revision knows the namespaces' labels.
    pub fn allows(&self, access: &Access) -> bool {
        match access.namespace {
            _ if access.cluster.is_some() || !self.is_set() => true,
            Some(namespace) => self.names.as_ref().is_none_or(|names| names.contains(namespace)),
            None if access.is_namespaced => self.names.is_none(),
            None => access.verb.only_reads(),
        }
    }

    pub fn check(&self, manifest: &Manifest) -> Result<()> {
        let of_rules = manifest.rules.iter().map(|rule| (&rule.cluster, &rule.namespace));
        for (cluster, namespace) in of_rules.chain(manifest.watches().map(|watch| (&watch.cluster, &watch.namespace))) {
            if let Some((allowed, namespace)) = self.within(cluster.as_deref()).zip(namespace.as_ref()) {
                ensure!(
                    allowed.contains(namespace),
                    "it needs the namespace {namespace:?}, and is confined to others; add that one to spec.namespaces"
                );
            }
        }
        Ok(())
    }
}

impl Grants {
    /// Returns the grants that one revision will hold, and writes the limits that will apply into its manifest. It
    /// fails if the manifest requests more than is granted.
    pub(crate) async fn narrow_to(&self, manifest: &mut Manifest) -> Result<Self> {
        self.confinement.check(manifest)?;
        self.limits.as_ref().map_or(Ok(()), |limits| limits.apply(manifest))?;
        let mut narrowed = self.clone();
        HostRequest::check_grants(manifest, &mut narrowed).await?;
        Ok(narrowed)
    }

    /// Says how to grant something. A plugin with an account comes from a Plugin object, and any other is granted by a
    /// flag.
    pub(crate) fn how_to_grant(&self, flag: &str, field: &str) -> String {
        if self.account.is_some() { format!("add it to spec.grants.{field}") } else { format!("pass {flag}") }
    }
}
