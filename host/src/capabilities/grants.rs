//! What the operator lets a plugin have.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, bail, ensure};

use super::{NetworkGrant, charts};
use crate::{
    api::Client,
    interface::{Capabilities, ChartRepo},
};

/// What the operator allows. A plugin gets only what its manifest also requests.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Grants {
    /// Other clusters, by the name that a manifest requests them under.
    pub clusters: BTreeMap<String, Client>,
    /// Where HTTP requests, `cluster.connect`, and the redirects of a chart repository may go.
    pub network: Vec<NetworkGrant>,
    /// Chart repositories, each with those below its path.
    pub charts: Vec<ChartRepo>,
    /// The program that installs charts. Default: `helm` on `PATH`.
    pub helm: Option<PathBuf>,
}

impl Grants {
    /// These grants as one revision holds them, or an error for a request that they don't meet.
    pub(crate) async fn fit(&self, requested: &Capabilities) -> Result<Self> {
        if let Some(name) = requested.clusters.iter().find(|name| !self.clusters.contains_key(*name)) {
            bail!("it needs the cluster {name:?}, which is not granted; pass --cluster {name}=KUBECONFIG");
        }
        if let Some(origin) =
            requested.network.iter().find(|origin| !self.network.iter().any(|grant| grant.may_reach(origin)))
        {
            bail!("it needs to reach {origin}, which is not granted; pass --allow-network {origin}");
        }
        ensure!(
            !requested.connect || !self.network.is_empty(),
            "it connects to other clusters, and has no network grant; pass --allow-network with their addresses"
        );
        if let Some(repo) = requested.charts.iter().find(|repo| !self.charts.iter().any(|grant| grant.includes(repo))) {
            bail!("it needs the chart repository {repo}, which is not granted; pass --allow-chart {repo}");
        }

        let mut fitted = self.clone();
        fitted.clusters.retain(|name, _| requested.clusters.contains(name));
        if !requested.charts.is_empty() {
            fitted.helm = Some(charts::find_helm(self.helm.as_deref()).await?);
        }
        Ok(fitted)
    }
}
