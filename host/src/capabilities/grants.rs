//! What the operator lets a plugin have.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Result, anyhow, bail, ensure};

use super::{ListenGrant, NetworkGrant, charts, limits::LimitGrants, listen::Permit};
use crate::{
    api::Client,
    interface::{Access, ChartRepo, Listen, Manifest},
};

/// What the operator allows. A plugin gets only what its manifest also requests.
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
    pub(crate) account: Option<Account>,
    pub(crate) confinement: Confinement,
    /// Default: whatever the manifest asks for.
    pub(crate) limits: Option<LimitGrants>,
    /// Whether every call is a rehearsal, which changes nothing.
    pub(crate) is_dry_run: bool,
}

/// A ServiceAccount that the host impersonates.
#[derive(Clone, Debug)]
pub(crate) struct Account {
    pub namespace: String,
    pub name: String,
    /// Whether it may lack rights that the manifest lists and no watch needs.
    pub may_lack_rights: bool,
}

impl Account {
    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

/// The only namespaces of the home cluster that a plugin may touch, if there are such. Objects
/// that have no namespace it may then only read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Confinement(pub Option<BTreeSet<String>>);

impl Confinement {
    /// The namespaces that stand for "all" in a cluster, if the plugin is confined there.
    pub fn within(&self, cluster: Option<&str>) -> Option<&BTreeSet<String>> {
        self.0.as_ref().filter(|_| cluster.is_none())
    }

    pub fn allows(&self, access: &Access) -> bool {
        self.within(access.cluster).is_none_or(|allowed| match access.namespace {
            Some(namespace) => allowed.contains(namespace),
            None => !access.is_namespaced && access.verb.only_reads(),
        })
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
    /// These grants as one revision holds them, or an error for a request that they don't meet.
    /// The manifest is given the limits that will apply.
    pub(crate) async fn fit(&self, manifest: &mut Manifest) -> Result<Self> {
        self.confinement.check(manifest)?;
        self.limits.as_ref().map_or(Ok(()), |limits| limits.apply(manifest))?;
        let requested = &manifest.capabilities;
        if let Some(name) = requested.clusters.iter().find(|name| !self.clusters.contains_key(*name)) {
            let fix = self.fix(&format!("--cluster {name}=KUBECONFIG"), "clusters");
            bail!("it needs the cluster {name:?}, which is not granted; {fix}");
        }
        let mut fitted = self.clone();
        fitted.clusters.retain(|name, _| requested.clusters.contains(name));
        // What the other grants allow is withheld from a dry run anyway.
        if self.is_dry_run {
            return Ok(fitted);
        }
        if let Some(origin) =
            requested.network.iter().find(|origin| !self.network.iter().any(|grant| grant.may_reach(origin)))
        {
            let fix = self.fix(&format!("--allow-network {origin}"), "network");
            bail!("it needs to reach {origin}, which is not granted; {fix}");
        }
        ensure!(
            !requested.connect || !self.network.is_empty(),
            "it connects to other clusters, and has no network grant; {}",
            self.fix("--allow-network with their addresses", "network")
        );
        if let Some(repo) = requested.charts.iter().find(|repo| !self.charts.iter().any(|grant| grant.includes(repo))) {
            let fix = self.fix(&format!("--allow-chart {repo}"), "charts");
            bail!("it needs the chart repository {repo}, which is not granted; {fix}");
        }
        self.listen_permit(requested.listen.clone()).check().map_err(|problem| anyhow!(problem))?;
        if !requested.charts.is_empty() {
            fitted.helm = Some(charts::find_helm(self.helm.as_deref()).await?);
        }
        Ok(fitted)
    }

    pub(super) fn listen_permit(&self, request: Option<Listen>) -> Permit {
        let fix = request.as_ref().map(|it| self.fix(&format!("--allow-listen ADDR:{}", it.ports), "listen"));
        Permit::new(request, self.listen.clone(), fix.unwrap_or_default())
    }

    /// How to grant something: with a flag, or in the Plugin object that an account comes from.
    fn fix(&self, flag: &str, field: &str) -> String {
        if self.account.is_some() { format!("add it to spec.grants.{field}") } else { format!("pass {flag}") }
    }
}
