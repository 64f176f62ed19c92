//! Helpers for every capability's WIT imports, and the imports of the `runtime` interface.
//!
//! An import returns nested `Result`s. The outer error traps, and the inner one goes to the guest.

use std::any::Any;

use kubegraft_api::{
    Error,
    model::{ClusterRef, Severity},
};
use kubegraft_sandbox::{
    StoreData,
    bindings::{Program, kube::Page, listener::Server, runtime, types},
};
use tracing::Level;
use wasmtime::{
    Result,
    component::{HasData, Linker},
};

use super::{HostRequest, events::EventRequest};
use crate::{call::Call, journal::HostResponse};

/// Implements every import of the WIT. Each capability's folder has its own interface's.
pub(super) struct Imports<'a>(pub &'a mut StoreData);

struct HasImports;

impl HasData for HasImports {
    type Data<'a> = Imports<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    Program::add_to_linker::<_, HasImports>(linker, |data| Imports(data))?;
    Server::add_to_linker::<_, HasImports>(linker, |data| Imports(data))
}

pub(super) type Reply<T> = Result<Result<T, types::Error>>;

/// A value that an import returns, and the responses that it is made from.
pub(super) trait FromResponse: Sized {
    fn from_response(response: HostResponse) -> Option<Self>;
}

macro_rules! from_response {
    ($($type:ty { $($response:pat => $value:expr),+ })+) => {$(
        impl FromResponse for $type {
            fn from_response(response: HostResponse) -> Option<Self> {
                match response {
                    $($response => Some($value),)+
                    _ => None,
                }
            }
        }
    )+};
}

from_response! {
    () { HostResponse::Done => () }
    bool { HostResponse::Committed(is_committed) => is_committed }
    ClusterRef { HostResponse::Cluster(cluster) => cluster }
    Vec<u8> { HostResponse::Bytes(bytes) => bytes.into() }
    Option<Vec<u8>> { HostResponse::Bytes(bytes) => Some(bytes.into()), HostResponse::Absent => None }
    Vec<String> { HostResponse::Keys(keys) => keys }
    Vec<(String, Vec<u8>)> { HostResponse::Entries(all) => all.into_iter().map(|(key, it)| (key, it.into())).collect() }
    Page { HostResponse::Page { items, next } => Page { items: items.into_iter().map(Into::into).collect(), next } }
}

impl Imports<'_> {
    pub fn call(&self) -> Result<&Call, Error> {
        let call = self.0.call().and_then(|call| (call as &dyn Any).downcast_ref());
        call.ok_or_else(|| Error::forbidden("`info` and `describe` can only log; do this in `start` or `reconcile`"))
    }

    pub async fn try_send<T: FromResponse>(&mut self, request: impl Into<HostRequest>) -> Result<Result<T, Error>> {
        let response = match self.call() {
            Ok(call) => call.send(&request.into()).await?,
            Err(refusal) => HostResponse::Error(refusal),
        };
        if let HostResponse::Error(error) = response {
            return Ok(Err(error));
        }
        let unfit = || wasmtime::format_err!("the trace has an answer that does not fit its call");
        T::from_response(response).map(Ok).ok_or_else(unfit)
    }

    pub async fn send<T: FromResponse>(&mut self, request: impl Into<HostRequest>) -> Reply<T> {
        Ok(self.try_send(request).await?.map_err(to_guest))
    }

    /// For an import that has no way to return an error.
    pub async fn send_or_trap<T: FromResponse>(&mut self, request: impl Into<HostRequest>) -> Result<T> {
        Ok(self.try_send(request).await??)
    }
}

pub(super) fn to_guest(Error { code, reason, message, details }: Error) -> types::Error {
    types::Error { code, reason, message, details: details.map(|details| details.get().into()) }
}

impl types::Host for Imports<'_> {}

impl runtime::Host for Imports<'_> {
    fn config(&mut self) -> Result<types::Json> {
        Ok(self.call()?.settings.config.to_vec())
    }

    fn namespace(&mut self) -> Result<String> {
        Ok(self.call()?.settings.namespace.clone())
    }

    fn plugin_name(&mut self) -> Result<String> {
        Ok(self.call()?.settings.plugin.clone())
    }

    fn log(&mut self, level: runtime::Level, message: String, fields: Vec<(String, String)>) -> Result<()> {
        let level = match level {
            runtime::Level::Debug => Level::DEBUG,
            runtime::Level::Info => Level::INFO,
            runtime::Level::Warn => Level::WARN,
            runtime::Level::Error => Level::ERROR,
        };
        self.0.log.write(level, &message, &fields);
        Ok(())
    }

    fn measure(&mut self, metric: String, labels: Vec<(String, String)>, value: f64) -> Result<()> {
        self.call()?.measure(&metric, &labels, value);
        Ok(())
    }

    async fn event(
        &mut self,
        regarding: types::Json,
        severity: runtime::Severity,
        reason: String,
        note: String,
    ) -> Result<()> {
        let severity = match severity {
            runtime::Severity::Normal => Severity::Normal,
            runtime::Severity::Warning => Severity::Warning,
        };
        self.send_or_trap(EventRequest::Event { regarding: regarding.into(), severity, reason, note }).await
    }
}
