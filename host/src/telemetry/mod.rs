//! What the host tells its operator: logs, metrics and probes.

mod declared;
mod logging;
mod metrics;
mod server;

pub(crate) use declared::DeclaredMetric;
pub(crate) use logging::{LogFormat, init_logging, printable};
pub(crate) use metrics::{ControllerMetrics, Metrics, QueueMetrics, ReconcileResult, RequestCounts};
pub(crate) use server::{serve_metrics, serve_probes};
