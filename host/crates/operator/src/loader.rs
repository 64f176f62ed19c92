//! Turns a Plugin's spec into a revision that is ready to run.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use kubegraft_api::interface::document;
use kubegraft_common::rate_limit::Backoff;
use kubegraft_informer::client::{Client, UntrustedKubeconfig};
use kubegraft_runtime::{
    grants::{Account, Grants},
    plugin::{ActivationError, Candidate, Cause, Revision},
};
use kubegraft_sandbox::Fault;
use kubegraft_telemetry::PluginLog;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{sync::Notify, time::error::Elapsed};
use tokio_util::task::AbortOnDropHandle;

use super::{
    inputs::{self, Inputs},
    modules::Modules,
    serve::OperatorContext,
    spec::{ChartEntry, ClusterEntry, ListenEntry, Mode, NetworkEntry, Source, Spec},
};

const MACHINE_RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };

/// Two revisions that would behave alike have the same ID.
pub(super) type RevisionId = [u8; 32];

/// A revision whose module, config and grants have been loaded.
pub(super) struct LoadedRevision {
    pub id: RevisionId,
    pub spec: Spec,
    pub candidate: Candidate,
    revocation: Option<RevocationWatch>,
}

struct RevocationWatch {
    error: Arc<OnceLock<ActivationError>>,
    _task: AbortOnDropHandle<()>,
}

impl LoadedRevision {
    /// Checks its rights and syncs its watches. From then on, `wake` is notified if it loses the right to a watch.
    pub async fn prepare(&mut self, wake: &Arc<Notify>) -> Result<(), ActivationError> {
        self.revocation = None;
        self.candidate.prepare().await?;
        let until_revoked = self.candidate.until_revoked();
        let error = Arc::new(OnceLock::new());
        let revoked = error.clone();
        let wake = wake.clone();
        let task = tokio::spawn(async move {
            let _ = revoked.set(until_revoked.await);
            wake.notify_one();
        });
        self.revocation = Some(RevocationWatch { error, _task: AbortOnDropHandle::new(task) });
        Ok(())
    }

    /// Whether this is that module with that spec, apart from grants that the spec has added.
    pub fn satisfies(&self, digest: &str, spec: &Spec) -> bool {
        self.candidate.revision.module().digest() == digest
            && !spec.revokes(&self.spec)
            && self.spec.with_grants_of(spec) == *spec
    }

    pub fn revoked(&self) -> Option<&ActivationError> {
        self.revocation.as_ref()?.error.get()
    }
}

pub(super) struct Loader {
    context: Arc<OperatorContext>,
    plugin: String,
    log: Arc<PluginLog>,
    pub inputs: Inputs,
    modules: Modules,
    /// The client of each named cluster, with the kubeconfig that it was made from. Keeping a client keeps its watches.
    clusters: BTreeMap<String, (Vec<u8>, Client)>,
}

impl Loader {
    pub fn new(
        context: Arc<OperatorContext>,
        plugin: &str,
        plugin_uid: &str,
        log: Arc<PluginLog>,
        inputs: Inputs,
    ) -> Self {
        Self {
            plugin: plugin.to_owned(),
            modules: Modules::new(context.clone(), plugin_uid),
            context,
            log,
            inputs,
            clusters: BTreeMap::new(),
        }
    }

    /// An OCI source must be pinned. `digest` is that of a recorded revision, whose module may have left its source.
    pub async fn load(&mut self, spec: &Spec, digest: Option<&str>) -> Result<LoadedRevision, ActivationError> {
        let mut grants = self.grants(spec).map_err(|error| ActivationError::permanent(Cause::InvalidSpec, error))?;
        let module = self.modules.get(&spec.source, digest, &mut self.inputs).await?;
        let config = self.config(spec).await?;
        let namespace = self.context.settings.namespace.clone();
        let manifest = module.describe(&config, &namespace).await;
        let manifest = manifest.map_err(|error| rejection(Cause::InvalidConfig, error))?;

        let Spec { service_account_name, allow_missing_rights, limits, .. } = spec;
        let namespaces = json!([spec.namespaces, spec.namespace_selector]);
        let rest = json!([service_account_name, allow_missing_rights, namespaces, limits, spec.grants, spec.mode]);
        let mut id = Sha256::new_with_prefix(json!([module.digest(), config, rest]).to_string());
        self.clusters.retain(|name, _| spec.grants.clusters.iter().any(|entry| entry.name == *name));
        for entry in spec.grants.clusters.iter().filter(|entry| manifest.capabilities.clusters.contains(&entry.name)) {
            let (kubeconfig, client) = self.cluster(entry).await.map_err(secret_unavailable)?;
            id.update(Sha256::digest(kubeconfig));
            grants.clusters.insert(entry.name.clone(), client.clone());
        }
        let revision = Revision::described(module, config, &namespace, manifest, &grants).await;
        let revision = revision.map_err(|error| rejection(Cause::NotGranted, error))?;
        if digest.is_none() {
            revision.check_webhook_grants().map_err(|error| ActivationError::permanent(Cause::NotGranted, error))?;
        }
        let candidate = Candidate::new(&self.context.host, &self.plugin, revision)?;
        Ok(LoadedRevision { id: id.finalize().into(), spec: spec.clone(), candidate, revocation: None })
    }

    /// Fetches and compiles a module that a load may soon need.
    pub async fn precompile(&mut self, spec: &Spec, digest: &str) -> Result<(), ActivationError> {
        self.modules.get(&spec.source, Some(digest), &mut self.inputs).await.map(drop)
    }

    /// Returns the bytes of a module that has been loaded.
    pub async fn bytes(&mut self, source: &Source, digest: &str) -> Result<Vec<u8>, ActivationError> {
        self.modules.bytes(source, digest, &mut self.inputs).await
    }

    /// Returns all grants but the clusters, because only the clusters that the manifest requests need to work.
    fn grants(&self, spec: &Spec) -> Result<Grants> {
        fn each<E, G>(field: &str, entries: &[E], parse: fn(&E) -> Result<G>) -> Result<Vec<G>> {
            let parse = |(index, entry)| parse(entry).with_context(|| format!("spec.grants.{field}[{index}]"));
            entries.iter().enumerate().map(parse).collect()
        }

        let account = Account {
            namespace: self.context.settings.namespace.clone(),
            name: spec.service_account_name.clone(),
            may_lack_rights: spec.allow_missing_rights,
        };
        anyhow::ensure!(
            account.username() != self.context.username,
            "spec.serviceAccountName is the host's own account; give the plugin one of its own"
        );
        anyhow::ensure!(
            spec.namespaces.as_ref().is_none_or(|namespaces| !namespaces.is_empty()),
            "spec.namespaces leaves it no namespace"
        );
        spec.rollout.plan()?;
        let mut grants = Grants::default();
        grants.is_dry_run = spec.mode == Mode::DryRun;
        grants.network = each("network", &spec.grants.network, NetworkEntry::parse)?;
        grants.listen = each("listen", &spec.grants.listen, ListenEntry::parse)?;
        grants.charts = each("charts", &spec.grants.charts, ChartEntry::parse)?;
        grants.webhooks = Some(spec.grants.webhooks.clone());
        grants.helm = self.context.settings.helm.clone();
        grants.account = Some(account);
        grants.confinement = spec.confinement()?;
        grants.limits = Some(document::from_json(json!(spec.limits).to_string().as_bytes()).context("spec.limits")?);
        Ok(grants)
    }

    async fn config(&self, spec: &Spec) -> Result<Value, ActivationError> {
        let mut config = spec.config.clone();
        for entry in &spec.config_from {
            let read = async {
                String::from_utf8(self.inputs.secret(&entry.secret_key_ref).await?)
                    .map_err(|_| anyhow!("the Secret's value is not text; store it in base64"))
            };
            let text = read.await.with_context(|| format!("cannot set the config's {:?}", entry.key));
            let text = text.map_err(secret_unavailable)?;
            self.log.hide(&text);
            let value =
                entry.entry_in(&mut config).map_err(|error| ActivationError::permanent(Cause::InvalidSpec, error))?;
            *value.or_insert(Value::Null) = text.into();
        }
        Ok(config.into())
    }

    async fn cluster(&mut self, entry: &ClusterEntry) -> Result<&(Vec<u8>, Client)> {
        let ClusterEntry { name, kubeconfig_secret } = entry;
        let unusable = || format!("cannot use the kubeconfig of the cluster {name:?}");
        let kubeconfig = self.inputs.secret(kubeconfig_secret).await.with_context(unusable)?;
        if self.clusters.get(name).is_none_or(|(known, _)| *known != kubeconfig) {
            let client = UntrustedKubeconfig::parse(&kubeconfig, None).await.and_then(UntrustedKubeconfig::into_client);
            let client = client.with_context(unusable)?.fenced(self.context.host.home().fence());
            self.clusters.insert(name.clone(), (kubeconfig, client));
        }
        Ok(&self.clusters[name])
    }
}

/// The error is permanent, unless the machine was at fault by being too slow or unable to start helm.
fn rejection(cause: Cause, error: anyhow::Error) -> ActivationError {
    let is_transient = matches!(error.downcast_ref(), Some(Fault::Timeout(_)))
        || error.chain().any(|link| link.is::<std::io::Error>() || link.is::<Elapsed>());
    if is_transient {
        ActivationError::transient(cause, MACHINE_RETRY, error)
    } else {
        ActivationError::permanent(cause, error)
    }
}

fn secret_unavailable(error: anyhow::Error) -> ActivationError {
    inputs::activation_error(Cause::SecretUnavailable, ActivationError::SOON, error)
}
