//! The flags that say where the host serves its metrics and its probes, and to whom.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kubegraft_informer::client::Client;
use kubegraft_telemetry::{Metrics, Readiness, ServingCertificate};
use tokio::net::TcpListener;

#[derive(Args)]
pub(super) struct EndpointFlags {
    /// Where to serve /metrics; 0 is off
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    metrics_bind_address: String,
    /// Serve /metrics over HTTPS, to the callers that the API server allows [default: unless on loopback]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    metrics_secure: Option<bool>,
    /// A folder with tls.crt and tls.key for /metrics; it implies --metrics-secure [default: self-signed]
    #[arg(long, value_name = "DIR")]
    metrics_cert_path: Option<PathBuf>,
    /// Where to serve /healthz and /readyz; 0 is off
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    health_probe_bind_address: String,
}

impl EndpointFlags {
    /// `home` is the cluster that says who may read the metrics.
    pub async fn serve_metrics(&self, metrics: Arc<Metrics>, home: Client) -> Result<()> {
        ensure!(
            self.metrics_cert_path.is_none() || self.metrics_secure != Some(false),
            "--metrics-cert-path has no use with --metrics-secure=false; remove one of them"
        );
        let Some(listener) = listen(&self.metrics_bind_address, "--metrics-bind-address").await? else { return Ok(()) };
        // The address that was bound decides, since a name may stand for any.
        let address = listener.local_addr()?;
        let is_loopback = address.ip().to_canonical().is_loopback();
        let secure = self.metrics_secure.unwrap_or(!is_loopback || self.metrics_cert_path.is_some());
        if secure {
            let certificate = self.certificate().await?;
            tokio::spawn(kubegraft_telemetry::serve_metrics_securely(listener, metrics, certificate, home));
        } else {
            tokio::spawn(kubegraft_telemetry::serve_metrics(listener, metrics));
        }
        tracing::info!(%address, secure, "serving metrics");
        Ok(())
    }

    pub async fn serve_probes(&self, ready: Readiness) -> Result<()> {
        if let Some(listener) = listen(&self.health_probe_bind_address, "--health-probe-bind-address").await? {
            tracing::info!(address = %listener.local_addr()?, "serving probes");
            tokio::spawn(kubegraft_telemetry::serve_probes(listener, ready));
        }
        Ok(())
    }

    async fn certificate(&self) -> Result<ServingCertificate> {
        let Some(dir) = &self.metrics_cert_path else { return ServingCertificate::self_signed() };
        ServingCertificate::from_dir(dir).await.with_context(|| format!("--metrics-cert-path {}", dir.display()))
    }
}

/// As in controller-runtime, `0` is off.
async fn listen(address: &str, flag: &str) -> Result<Option<TcpListener>> {
    if address == "0" {
        return Ok(None);
    }
    let bound = kubegraft_common::net::listen(address).await;
    bound.map(Some).with_context(|| format!("cannot listen on {address:?}; give {flag} a free HOST:PORT, or 0"))
}
