//! `kubegraft serve`.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kubegraft_api::{
    interface::{ByteSize, GoDuration},
    model::{LabelSelector, digest_of},
};
use kubegraft_common::file::read_text;
use kubegraft_informer::client::Client;
use kubegraft_oci::PublicKey;
use kubegraft_operator::{Election, Operator, Settings, Timing, webhooks::WebhookSettings};
use kubegraft_runtime::plugin::DEFAULT_HISTORY;
use kubegraft_telemetry::Readiness;
use kubegraft_webhook::{CertificateFiles, ClientCa};

use super::{ClusterFlags, module::label, process::ProcessFlags};

const CA_LIFETIMES: RangeInclusive<Duration> = Duration::from_mins(1)..=Duration::from_hours(87_600);
const MAX_KEY_FILE: ByteSize = ByteSize(1 << 20);

#[derive(Args)]
#[command(mut_arg("metrics_bind_address", |arg| arg.default_value(":8080")))]
#[command(mut_arg("health_probe_bind_address", |arg| arg.default_value(":8081")))]
pub(super) struct Serve {
    #[command(flatten)]
    cluster: ClusterFlags,
    /// The namespace whose Plugins to run [default: the pod's, or the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Run only the Plugins with these labels
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<LabelSelector>,
    /// The folder that `file` sources are read from
    #[arg(long, value_name = "DIR")]
    plugin_dir: Option<PathBuf>,
    /// Run only files, and artifacts that cosign has signed with one of these keys
    #[arg(long, value_name = "KEY.pub")]
    require_signature: Vec<PathBuf>,
    /// The helm to install charts with [default: helm on PATH]
    #[arg(long, value_name = "FILE", env = "KUBEGRAFT_HELM")]
    helm: Option<PathBuf>,
    /// How long to stay unready while a plugin that another replica runs cannot be loaded here
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    ready_timeout: GoDuration,
    /// How much memory to keep of past reconciles, for `kubegraft why`
    #[arg(long, value_name = "SIZE", default_value_t = DEFAULT_HISTORY)]
    history_size: ByteSize,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    webhooks: WebhookFlags,
    #[command(flatten)]
    process: ProcessFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Leader election")]
struct ElectionFlags {
    /// Run plugins only while holding a Lease, and otherwise stand by
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    leader_elect: bool,
    /// The Lease's name [default: kubegraft, with a hash of any --selector]
    #[arg(long, value_name = "NAME")]
    leader_election_id: Option<String>,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    leader_elect_lease_duration: GoDuration,
    /// How long a leader that cannot renew goes on writing
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    leader_elect_renew_deadline: GoDuration,
    /// How often to renew
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    leader_elect_retry_period: GoDuration,
}

#[derive(Args)]
#[command(next_help_heading = "Webhooks")]
struct WebhookFlags {
    /// Where to serve webhooks, once a Plugin has any
    #[arg(long, value_name = "ADDRESS", default_value = ":9443")]
    webhook_bind_address: String,
    /// The Service through which the API server calls them
    #[arg(long, value_name = "NAME", default_value = "kubegraft-webhooks", value_parser = label)]
    webhook_service: String,
    /// A folder with tls.crt and tls.key for that Service, and perhaps ca.crt [default: the host makes its own]
    #[arg(long, value_name = "DIR")]
    webhook_cert_path: Option<PathBuf>,
    /// Accept only clients with a certificate from one of these CAs
    #[arg(long, value_name = "FILE")]
    webhook_client_ca: Option<PathBuf>,
    /// How long a CA that the host makes lasts. Its certificates last a quarter of that
    #[arg(long, value_name = "DURATION", default_value = "8760h")]
    webhook_ca_lifetime: GoDuration,
    /// How long to go on answering after SIGINT or SIGTERM, while the Service drops this replica
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    webhook_shutdown_delay: GoDuration,
}

impl WebhookFlags {
    async fn settings(&self) -> Result<WebhookSettings> {
        ensure!(CA_LIFETIMES.contains(&self.webhook_ca_lifetime.0), "--webhook-ca-lifetime must be from 1m to 87600h");
        let mut clients = ClientCa::default();
        if let Some(file) = &self.webhook_client_ca {
            clients = ClientCa::read(file).await.with_context(|| format!("--webhook-client-ca {}", file.display()))?;
        }
        if let Some(dir) = &self.webhook_cert_path {
            CertificateFiles(dir).read().await.with_context(|| format!("--webhook-cert-path {}", dir.display()))?;
        }
        Ok(WebhookSettings {
            bind_address: self.webhook_bind_address.clone(),
            service: self.webhook_service.clone(),
            cert_dir: self.webhook_cert_path.clone(),
            clients,
            ca_lifetime: self.webhook_ca_lifetime.0,
            shutdown_delay: self.webhook_shutdown_delay.0,
        })
    }
}

impl Serve {
    pub async fn execute(self) -> Result<()> {
        let stop = self.process.begin()?;
        let ready = Readiness::default();
        let connect = async {
            let home = self.cluster.connect().await?;
            let settings = self.settings(home.namespace()).await?;
            let election = match self.election.leader_elect {
                true => Some(self.election(&home, &settings).await?),
                false => None,
            };
            let home = home.fenced(election.as_ref().map(|election| election.fence.clone()));
            let host = self.process.host(home, self.history_size, ready.clone()).await?;
            Operator::connect(host, settings, election, stop.clone()).await
        };
        if let Some(operator) = stop.run_until_cancelled(connect).await.transpose()? {
            operator.run(ready).await;
        }
        Ok(())
    }

    async fn settings(&self, default_namespace: &str) -> Result<Settings> {
        if let Some(dir) = &self.plugin_dir {
            ensure!(dir.is_dir(), "--plugin-dir {} is not a folder; check the path", dir.display());
        }
        let mut required_signers = Vec::new();
        for file in &self.require_signature {
            let read = async { PublicKey::from_pem(&read_text(file, MAX_KEY_FILE).await?) };
            required_signers.extend(read.await.with_context(|| format!("--require-signature {}", file.display()))?);
        }
        Ok(Settings {
            namespace: self.namespace.as_deref().unwrap_or(default_namespace).to_owned(),
            selector: self.selector.clone().unwrap_or_default(),
            plugin_dir: self.plugin_dir.clone(),
            cache_dir: self.process.sandbox.cache_dir(),
            helm: self.helm.clone(),
            required_signers,
            grace: self.process.grace(),
            ready_timeout: self.ready_timeout.0,
            webhooks: self.webhooks.settings().await?,
        })
    }

    async fn election(&self, home: &Client, Settings { namespace, selector, .. }: &Settings) -> Result<Election> {
        let flags = &self.election;
        let name = flags.leader_election_id.clone().unwrap_or_else(|| match selector.is_empty() {
            true => "kubegraft".to_owned(),
            false => format!("kubegraft-{}", &digest_of(selector.to_string().as_bytes())["sha256:".len()..][..8]),
        });
        let timing = Timing {
            lease_duration: flags.leader_elect_lease_duration.0,
            renew_deadline: flags.leader_elect_renew_deadline.0,
            retry_period: flags.leader_elect_retry_period.0,
        };
        Election::new(self.cluster.connect().await?.sharing_outages_with(home), namespace, &name, timing)
    }
}
