//! Helm releases, made by the real `helm` with no more rights than the plugin has.
//!
//! The host fetches the chart, so that every address is checked. Helm gets a local archive, an empty
//! environment, and a kubeconfig that leads only to a proxy which applies the manifest.

mod download;
mod helm;
mod index;
mod proxy;
mod record;
mod registry;
mod values;

use std::{collections::BTreeSet, ffi::OsString};

use helm::Helm;
pub(super) use helm::find_helm;
use parking_lot::Mutex;
use record::OWN_REVISION;
use tokio::time::{Instant, timeout_at};

use super::{Call, Cluster, Context};
use crate::{
    api::Error,
    interface::{Chart, Release},
    model::Key,
};

/// Helm's limit, which leaves room for the suffixes that charts add.
const MAX_RELEASE_NAME: usize = 53;

impl Call {
    pub(super) async fn release_status(&mut self, cluster: &Cluster, release: &Key) -> Result<Option<Release>, Error> {
        self.context()?.check_release(release)?;
        Ok(self.latest_record(cluster, release).await?.map(|record| record.release))
    }

    pub(super) async fn install_chart(
        &mut self,
        cluster: &Cluster,
        release: &Key,
        chart: &[u8],
    ) -> Result<Release, Error> {
        let context = self.context_for_writing()?.clone();
        context.check_release(release)?;
        let chart =
            Chart::parse(chart).map_err(|error| Error::bad_request(format_args!("invalid chart: {error:#}")))?;
        let integers = values::exact_integers(&chart.values)?;
        let _claim = Claim::new(cluster, release)?;
        let archive = in_time(self.chart_deadline()?, "fetching the chart", context.fetch(&chart)).await?;
        let revision = self.recover(cluster, release).await? + 1;

        let helm = Helm::new(&context)?;
        let mut args: Vec<OsString> = vec!["upgrade".into(), helm.write("chart.tgz", &archive)?.into()];
        // A chart's schema can make helm fetch any URL or read any file, so it is not applied.
        args.extend(["--install", "--reset-values", "--skip-schema-validation", "--values"].map(Into::into));
        args.push(helm.write("values.json", values::file(&chart.values).as_bytes())?.into());
        // Otherwise one edit by hand would fail every later upgrade.
        args.push("--force-conflicts".into());
        args.extend(integers.into_iter().map(Into::into));
        args.push(format!("--labels={OWN_REVISION}={revision}").into());
        self.run_helm(helm, cluster, release, args).await?;
        let record = self.latest_record(cluster, release).await?;
        Ok(record
            .ok_or_else(|| Error::new(409, "Conflict", "the release was removed while it was being installed"))?
            .release)
    }

    pub(super) async fn uninstall_chart(&mut self, cluster: &Cluster, release: &Key) -> Result<(), Error> {
        let context = self.context_for_writing()?.clone();
        context.check_release(release)?;
        let _claim = Claim::new(cluster, release)?;
        if self.latest_record(cluster, release).await?.is_none() {
            return Ok(());
        }
        self.run_helm(Helm::new(&context)?, cluster, release, vec!["uninstall".into()]).await
    }

    /// Gets a release out of a state that Helm would not install over. Returns its last revision, or 0.
    async fn recover(&mut self, cluster: &Cluster, release: &Key) -> Result<u64, Error> {
        let Some(record) = self.latest_record(cluster, release).await? else { return Ok(0) };
        let (revision, status) = (record.release.revision, &record.release.status);
        if status == "uninstalling" {
            self.run_helm(Helm::new(self.context()?)?, cluster, release, vec!["uninstall".into()]).await?;
            return Ok(0);
        }
        // Helm takes this for an operation in progress, and would refuse for ever.
        if status.starts_with("pending-") {
            if !record.is_abandoned() {
                let message = format_args!("someone else's helm is changing the release {release}; try again");
                return Err(Error::new(409, "Conflict", message));
            }
            self.mark_failed(cluster, record).await?;
        }
        Ok(revision)
    }

    /// Early enough for the plugin to get an error, and to record it, before its call is ended.
    fn chart_deadline(&self) -> Result<Instant, Error> {
        let reserve = self.context()?.manifest.limits.timeout.0 / 10;
        Ok(self.deadline.map_or_else(Instant::now, |deadline| deadline - reserve))
    }

    async fn run_helm(
        &mut self,
        helm: Helm,
        cluster: &Cluster,
        release: &Key,
        args: Vec<OsString>,
    ) -> Result<(), Error> {
        let proxy = proxy::Proxy::bind(self.context()?.clone(), cluster.clone()).await?;
        let deadline = self.chart_deadline()?;
        let result = in_time(deadline, "helm", helm.run(&proxy, release, args, deadline)).await;
        self.note_changes(proxy.into_changes());
        result
    }
}

impl Context {
    /// A checked release is safe on a command line and in a selector.
    fn check_release(&self, release: &Key) -> Result<(), Error> {
        if self.manifest.capabilities.charts.is_empty() {
            return Err(Error::forbidden("the manifest requests no chart repository; add one to capabilities.charts"));
        }
        let is_label = |text: &str| {
            !text.is_empty()
                && text.trim_matches('-') == text
                && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        };
        if !release.namespace.as_deref().is_some_and(|namespace| namespace.len() <= 63 && is_label(namespace)) {
            return Err(Error::bad_request("a release needs a valid namespace"));
        }
        if release.name.len() > MAX_RELEASE_NAME || !release.name.split('.').all(is_label) {
            return Err(Error::bad_request(format_args!(
                "a release's name is up to {MAX_RELEASE_NAME} lower-case letters and digits, with `-` or `.` between them"
            )));
        }
        Ok(())
    }

    /// The chart's archive. Beyond the repository's own origin, each address needs a network grant.
    async fn fetch(&self, chart: &Chart) -> Result<bytes::Bytes, Error> {
        let repo = &chart.repo;
        // A revision runs only if all that it requests is granted.
        if !self.manifest.capabilities.charts.iter().any(|requested| requested.includes(repo)) {
            return Err(Error::forbidden(format_args!(
                "the manifest does not request the chart repository {repo}; add it to capabilities.charts"
            )));
        }
        let mut network = self.network();
        network.grants.push(repo.origin.clone().into());
        let fetched =
            if repo.is_oci { registry::pull(&network, chart).await } else { index::pull(&network, chart).await };
        fetched.map_err(|error| Error {
            message: format!("cannot fetch the chart {} {} from {repo}: {error}", chart.name, chart.version),
            ..error
        })
    }
}

/// The sole right, in this process, to change a release. It is how a pending revision is known to
/// be abandoned and not a neighbour's.
struct Claim((String, Key));

static CLAIMED: Mutex<BTreeSet<(String, Key)>> = Mutex::new(BTreeSet::new());

impl Claim {
    fn new(cluster: &Cluster, release: &Key) -> Result<Self, Error> {
        let claim = (cluster.client.server().to_owned(), release.clone());
        if !CLAIMED.lock().insert(claim.clone()) {
            return Err(Error::new(
                409,
                "Conflict",
                format_args!("another call is changing the release {release}; try again"),
            ));
        }
        Ok(Self(claim))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().remove(&self.0);
    }
}

async fn in_time<T>(deadline: Instant, what: &str, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late =
        |_| Error::new(504, "Timeout", format_args!("{what} did not end in time; retry, or raise limits.timeout"));
    timeout_at(deadline, work).await.map_err(late)?
}

fn internal(error: impl std::fmt::Display) -> Error {
    Error::new(500, "InternalError", format_args!("cannot run helm: {error}"))
}
