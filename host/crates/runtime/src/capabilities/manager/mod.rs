//! What a plugin needs in order to run controllers of its own making: queues, further watches, discovery and indexes.

mod indexes;

use std::{fmt, time::Duration};

use async_trait::async_trait;
use kubegraft_api::{
    Error,
    interface::{Manifest, Watch, document},
    model::Key,
};
use kubegraft_sandbox::bindings::{manager, types};
use serde::{Deserialize, Serialize};
use strum::VariantNames;

pub(crate) use self::indexes::Indexes;
use super::imports::{Imports, Reply, to_guest};
use crate::{
    call::{CallContext, Stop},
    capabilities::{Capability, Effect, FakeBackend, Properties},
    grants::Grants,
    journal::{HostResponse, Redactor, abridge_name},
};

/// The controllers of a revision that runs.
#[async_trait]
pub(crate) trait Controllers: Send + Sync {
    fn enqueue(&self, controller: &str, key: &Key, after: Duration) -> Result<(), Error>;
    async fn add_watch(&self, controller: &str, watch: Watch) -> Result<(), Error>;
}

/// No reconcile can tell what the other imports have done. So they are no requests, and no trace has them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, VariantNames)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum ManagerRequest {
    Discovery { path: String },
}

impl manager::Host for Imports<'_> {
    fn enqueue(&mut self, controller: String, key: types::Key, after_ms: u64) -> wasmtime::Result<()> {
        let Some(controllers) = self.call()?.controllers() else { return Ok(()) };
        Ok(controllers.enqueue(&controller, &key.into(), Duration::from_millis(after_ms))?)
    }

    async fn watch(&mut self, controller: String, watch: types::Json) -> Reply<()> {
        let Some(controllers) = self.call()?.controllers() else { return Ok(Ok(())) };
        let added = async {
            let watch = document::from_json(&watch).map_err(|error| Error::bad_request(format_args!("{error:#}")))?;
            controllers.add_watch(&controller, watch).await
        };
        Ok(added.await.map_err(to_guest))
    }

    async fn discovery(&mut self, path: String) -> Reply<Option<types::Json>> {
        self.send(ManagerRequest::Discovery { path }).await
    }

    fn export_metrics(&mut self, samples: Vec<manager::Sample>) -> wasmtime::Result<()> {
        let Some(revision) = self.call()?.live_revision() else { return Ok(()) };
        let dropped = revision.exported_metrics.replace(samples.into_iter().map(|it| (it.name, it.labels, it.value)));
        if dropped > 0 {
            self.0.log.warn(&format!("{dropped} of its own series are not served: too many, too long or misnamed"));
        }
        Ok(())
    }

    fn indexed(&mut self, index: String, uid: String, version: String, values: Vec<String>) -> wasmtime::Result<()> {
        // A dry run is shown its own changes under the stored version.
        if let Some(revision) = self.call()?.live_revision() {
            revision.indexes.note(&index, &uid, &version, &values);
        }
        Ok(())
    }
}

impl Capability for ManagerRequest {
    type CallState = ();

    /// Every account may read discovery.
    async fn check_grants(_: &Manifest, _: &mut Grants) -> anyhow::Result<()> {
        Ok(())
    }

    fn authorize(&self, _: &CallContext) -> Result<(), Error> {
        Ok(())
    }

    async fn execute(&self, call: &CallContext) -> Result<HostResponse, Error> {
        let Self::Discovery { path } = self;
        let home = call.revision.home.clone().failing_into(call.states.kube.failed_requests.clone());
        Ok(HostResponse::from_optional(home.discovery_document(path).await?.map(Vec::from)))
    }

    async fn dry_run(&self, call: &CallContext) -> Result<HostResponse, Error> {
        self.execute(call).await
    }

    fn simulate(&self, _: &CallContext, response: HostResponse) -> Result<HostResponse, Stop> {
        Ok(response)
    }

    fn fake(&self, _: &mut dyn FakeBackend) -> Result<HostResponse, Error> {
        Err(Error::not_imitated("discovery documents"))
    }

    fn properties(&self) -> Properties {
        Properties {
            effect: Effect::Read,
            is_remote: true,
            is_concurrent: false,
            bears_secrets: false,
            is_shareable: true,
        }
    }

    fn size(&self) -> usize {
        let Self::Discovery { path } = self;
        path.len()
    }

    fn abridge(&mut self) {
        let Self::Discovery { path } = self;
        abridge_name(path);
    }

    fn redact(&mut self, _: &mut Redactor) {}

    fn redact_response(&self, _: &mut HostResponse, _: &mut Redactor) {}
}

impl fmt::Display for ManagerRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Discovery { path } = self;
        write!(f, "discover {path}")
    }
}
