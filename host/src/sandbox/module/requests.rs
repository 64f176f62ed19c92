//! Calls into a plugin's `kubegraft:listener/handler`.

use std::time::Duration;

use wasmtime::{Store, component::Instance};

use super::Module;
use crate::{
    capabilities::{
        Call,
        listen::{Part, Request, Response, Unanswered, Wait},
    },
    interface::{Limits, Span},
    sandbox::{Fault, bindings::listener::handler, guest::Guest},
};

/// A swap waits for the calls in flight, so a client must not be able to cause a long one.
const TIMEOUT: Span = Span(Duration::from_secs(30));

impl Module {
    pub(crate) async fn handle(
        &self,
        call: Call,
        limits: &Limits,
        listener: &str,
        Request { method, target, headers, body, connection }: Request,
    ) -> Result<Response, Unanswered> {
        let connection = serde_json::to_vec(&connection).expect("a Connection is plain data");
        let request = handler::Request { method, target, headers, body, connection };
        let export = async |store: &mut Store<Guest>, handler: handler::Guest| {
            handler.call_handle(store, listener, &request).await
        };
        let handler::Response { status, headers, body } = self.call_handler(call, limits, export).await?;
        Ok(Response { status, headers, body: body.into() })
    }

    pub(crate) async fn resume(
        &self,
        call: Call,
        limits: &Limits,
        listener: &str,
        cursor: &[u8],
    ) -> Result<Part, Unanswered> {
        let export = async |store: &mut Store<Guest>, handler: handler::Guest| {
            handler.call_resume(store, listener, cursor).await
        };
        self.call_handler(call, limits, export).await.map(Part::from)
    }

    async fn call_handler<T>(
        &self,
        call: Call,
        limits: &Limits,
        export: impl AsyncFnOnce(&mut Store<Guest>, handler::Guest) -> wasmtime::Result<Result<T, String>>,
    ) -> Result<T, Unanswered> {
        let code = &self.loaded.code;
        let indices = code.handler.as_ref().ok_or(Unanswered::Absent)?;
        let export = async move |store: &mut Store<Guest>, instance: Instance| {
            let handler = indices.load(&mut *store, &instance)?;
            export(store, handler).await
        };
        let limits = Limits { timeout: limits.timeout.min(TIMEOUT), ..*limits };
        let explain = |fault| match fault {
            Fault::Timeout(span) => {
                format!("the handler did not return within {span}; stream the reply, and wait between its parts")
            }
            fault => fault.to_string(),
        };
        code.run(call, &limits, None, export)
            .await
            .0
            .unwrap_or_else(|fault| Err(explain(fault)))
            .map_err(Unanswered::Failed)
    }
}

impl From<handler::Part> for Part {
    fn from(handler::Part { bytes, next }: handler::Part) -> Self {
        let wait = |handler::Wait { key, seen, timeout_ms, cursor }| Wait {
            key,
            seen,
            timeout: Duration::from_millis(timeout_ms),
            cursor,
        };
        Self { bytes, next: next.map(wait) }
    }
}
