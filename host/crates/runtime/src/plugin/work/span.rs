//! The OpenTelemetry spans of a reconcile and of its requests.
//!
//! More people can read a collector than the log, so a span has names, codes and times, and never a body, a key of
//! `state` or the text of an error.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use async_trait::async_trait;
use kubegraft_api::model::{Key, clip, printable};
use kubegraft_telemetry::{ParentSpan, PluginLog, Span};

use crate::{
    call::{Service, Stop},
    capabilities::{Effect, HostRequest, kube::KubeRequest},
    journal::{CallResult, HostResponse},
    plugin::{PluginState, revision::ActiveRevision},
};

/// All plugins share the exporter's queue, which one reconcile must not fill.
const MAX_CHILDREN: u32 = 128;
const MAX_TEXT_BYTES: usize = 400;

pub(super) struct ReconcileSpan {
    span: Span,
    requests: Arc<Requests>,
}

struct Requests {
    parent: ParentSpan,
    count: AtomicU32,
    log: Arc<PluginLog>,
}

impl ReconcileSpan {
    /// It returns None unless this reconcile is traced.
    pub fn begin(
        state: &PluginState,
        revision: &ActiveRevision,
        controller: &str,
        key: &Key,
        id: &str,
    ) -> Option<Self> {
        let mut span = Span::root(|| format!("reconcile {}/{controller}", state.plugin))?;
        span.set("kubegraft.plugin", state.plugin.to_string());
        span.set("kubegraft.controller", controller.to_owned());
        span.set("kubegraft.key", shown(&state.log, &key.to_string()));
        span.set("kubegraft.reconcile_id", id.to_owned());
        span.set("kubegraft.digest", revision.module.digest().to_owned());
        span.set("kubegraft.dry_run", revision.context.grants.is_dry_run);
        let requests = Requests { parent: span.as_parent(), count: AtomicU32::new(0), log: state.log.clone() };
        Some(Self { span, requests: Arc::new(requests) })
    }

    /// Returns a layer that gives each request a child span.
    pub fn layer(&self, inner: Box<dyn Service>) -> Box<dyn Service> {
        Box::new(RequestSpans(self.requests.clone(), inner))
    }

    /// The results are those of `controller_runtime_reconcile_total`.
    pub fn end(mut self, result: &CallResult) {
        let (result, error_type) = match result {
            CallResult::Done | CallResult::Allowed | CallResult::Denied(_) | CallResult::Stopped(_) => {
                ("success", None)
            }
            CallResult::Requeue => ("requeue", None),
            CallResult::RequeueAfter(_) => ("requeue_after", None),
            CallResult::Failed(_) => ("error", Some("failed")),
            CallResult::Terminal(_) => ("error", Some("terminal")),
            CallResult::Crashed(_) => ("error", Some("crashed")),
        };
        self.span.set("kubegraft.result", result);
        self.span.set("kubegraft.requests", i64::from(self.requests.count.load(Relaxed)));
        if let Some(error_type) = error_type {
            self.span.fail(error_type.to_owned());
        }
    }
}

struct RequestSpans(Arc<Requests>, Box<dyn Service>);

#[async_trait]
impl Service for RequestSpans {
    async fn call(&self, request: &HostRequest) -> Result<HostResponse, Stop> {
        let Self(requests, inner) = self;
        let Some(mut span) = requests.begin(request) else { return inner.call(request).await };
        let response = inner.call(request).await;
        match &response {
            Ok(HostResponse::Error(error)) if error.code == 0 => span.fail("unanswered".to_owned()),
            Ok(HostResponse::Error(error)) => span.fail(error.code.to_string()),
            Ok(HostResponse::Http { status, .. }) => {
                span.set("http.response.status_code", i64::from(*status));
                if *status >= 400 {
                    span.fail(status.to_string());
                }
            }
            Ok(HostResponse::Absent) => span.set("kubegraft.found", false),
            Ok(_) => {}
            Err(_) => span.fail("stopped".to_owned()),
        }
        response
    }
}

impl Requests {
    fn begin(&self, request: &HostRequest) -> Option<Span> {
        if self.count.fetch_add(1, Relaxed) >= MAX_CHILDREN {
            return None;
        }
        let mut span = self.parent.child(|| shown(&self.log, &name(request)), request.properties().is_remote)?;
        // A plugin may use a token as a key of its state.
        if !matches!(request, HostRequest::State(_)) {
            span.set("kubegraft.request", shown(&self.log, &request.to_string()));
        }
        Some(span)
    }
}

/// It names no object, so that a collector can group spans by it.
fn name(request: &HostRequest) -> String {
    let operation = match request {
        HostRequest::Kube(KubeRequest::List { kind, .. }) => return format!("list {}", kind.kind),
        HostRequest::Kube(KubeRequest::Get { .. }) => "get",
        HostRequest::Kube(KubeRequest::Create { .. }) => "create",
        HostRequest::Kube(KubeRequest::Update { .. }) => "update",
        HostRequest::Kube(KubeRequest::Patch { .. }) => "patch",
        HostRequest::Kube(KubeRequest::Delete { .. }) => "delete",
        HostRequest::Kube(KubeRequest::Discover { .. }) | HostRequest::Manager(_) => "discover",
        HostRequest::Kube(KubeRequest::Named { .. } | KubeRequest::Connect { .. }) => "connect",
        HostRequest::Network(_) => "http",
        HostRequest::Listen(_) => "listener",
        HostRequest::Charts(_) => "helm",
        HostRequest::Events(_) => "event",
        HostRequest::State(_) if request.properties().effect == Effect::Read => "read state",
        HostRequest::State(_) => "write state",
        HostRequest::Keygen(_) => "generate key",
    };
    request.target().map_or_else(|| operation.to_owned(), |(kind, _)| format!("{operation} {}", kind.kind))
}

/// Makes text that a plugin chose fit for a span.
fn shown(log: &PluginLog, text: &str) -> String {
    clip(&printable(&log.redact(text)), MAX_TEXT_BYTES)
}
