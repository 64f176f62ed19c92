//! Helm releases.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Client;
use crate::{Key, Result, error, host::charts, json};

/// A cluster's Helm releases, each named by a namespace and a name.
pub struct Releases(pub(super) Client);

/// What to install.
#[derive(Clone, Serialize)]
#[must_use]
pub struct Chart {
    repo: String,
    name: String,
    version: String,
    values: Value,
}

/// One revision of a release.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Release {
    /// Counts from 1.
    pub revision: u32,
    /// Helm's word for it, such as `deployed`, `failed` or `pending-install`.
    pub status: String,
    /// The chart's name.
    pub chart: String,
    /// The chart's version.
    pub version: String,
    /// The version of what the chart installs, or empty.
    pub app_version: String,
    /// Helm's account of the revision, without the cause if it failed, which may quote a Secret.
    pub description: String,
    /// The values that it was given, without the chart's defaults.
    pub values: Value,
}

impl Chart {
    /// A version of a chart, or a range as Helm takes it, from a repository that
    /// [`Manifest::charts`](crate::Manifest::charts) requests.
    pub fn new(repo: impl Into<String>, name: impl Into<String>, version: impl Into<String>) -> Self {
        Self { repo: repo.into(), name: name.into(), version: version.into(), values: Map::new().into() }
    }

    /// An object to lay over the chart's defaults. A null removes a default.
    pub fn values(self, values: Value) -> Self {
        Self { values, ..self }
    }
}

impl Release {
    /// Whether it was installed whole.
    pub fn is_deployed(&self) -> bool {
        self.status == "deployed"
    }
}

impl Releases {
    /// The latest revision, or `None` if there is no such release. This does not run Helm.
    pub fn status(&self, release: &Key) -> Result<Option<Release>> {
        let found = charts::status(&self.0.cluster, &release.to_host()).map_err(error::from_host)?;
        found.as_deref().map(json::decode).transpose()
    }

    /// Installs or upgrades, also from a failed or abandoned revision. Each call makes a new
    /// revision, so ask for the [`status`](Self::status) first.
    pub fn install(&self, release: &Key, chart: &Chart) -> Result<Release> {
        let installed = charts::install(&self.0.cluster, &release.to_host(), &serde_json::to_vec(chart)?);
        json::decode(&installed.map_err(error::from_host)?)
    }

    /// Deletes the release's objects and records, if it exists.
    pub fn uninstall(&self, release: &Key) -> Result<()> {
        charts::uninstall(&self.0.cluster, &release.to_host()).map_err(error::from_host)
    }
}
