//! What the operator lets a plugin have.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::{api::Client, interface::Capabilities};

/// What the operator allows. A plugin gets only what its manifest also requests.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Grants {
    /// Other clusters, by the name that a manifest requests them under.
    pub clusters: BTreeMap<String, Client>,
}

impl Grants {
    /// The part of these grants that was requested, or an error for a request that they don't meet.
    pub(crate) fn fit(&self, requested: &Capabilities) -> Result<Self> {
        let mut fitted = Self::default();
        for name in &requested.clusters {
            let Some(client) = self.clusters.get(name) else {
                bail!("it needs the cluster {name:?}, which is not granted; pass --cluster {name}=KUBECONFIG");
            };
            fitted.clusters.insert(name.clone(), client.clone());
        }
        Ok(fitted)
    }
}
