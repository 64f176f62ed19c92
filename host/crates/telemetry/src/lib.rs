//! What the host tells its operator: logs, metrics, traces and probes.

#![allow(missing_docs, reason = "only kubegraft's own crates use this one")]

mod certificate;
mod declared;
mod exported;
mod filter;
mod logging;
mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
mod plugin_log;
mod process;
mod running;
mod samples;
mod server;
mod span;
mod webhook;

pub use certificate::ServingCertificate;
pub use declared::DeclaredMetric;
pub use exported::ExportedMetrics;
pub use filter::{Decision, Reviewer};
pub use logging::{LogFormat, init_logging};
pub use metrics::{ControllerMetrics, Metrics, QueueMetrics, ReconcileResult, count_request};
#[cfg(feature = "otlp")]
pub use otlp::{flush_spans, init_spans};
pub use plugin_log::PluginLog;
pub use running::{Run, Running};
pub use samples::{Measure, Sampled, Samples};
pub use server::{Readiness, serve_metrics, serve_metrics_securely, serve_probes};
pub use span::{ParentSpan, Span};
pub use webhook::{WebhookMetrics, WebhookRequest};
