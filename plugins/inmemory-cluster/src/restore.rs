//! Rebuilds the mux and the resource groups from the endpoints that are already handed out.

use kubegraft_sdk::prelude::*;

use crate::{
    claim::Claim,
    config::Config,
    kinds::{Cluster, Endpoint, InMemoryCluster, LISTENER_ANNOTATION},
};

/// Only this much of each InMemoryCluster is kept, so that thousands fit in a call's memory.
struct Remnant {
    key: Key,
    uid: Option<String>,
    /// The Cluster that its annotation names, unless that is in another namespace.
    cluster: Option<Key>,
    endpoint: Endpoint,
}

/// Reserves every port in use, before a reconcile can give one away. Repeating it changes nothing.
pub fn restore(config: &Config) -> Result<()> {
    let (api, params) = (Api::<InMemoryCluster>::home(), ListParams::default().namespace(config.namespace()));
    let mut remnants = Vec::new();
    for infrastructure in api.iter(&params) {
        let infrastructure = infrastructure.context("listing InMemoryClusters")?.into_inner();
        let created = infrastructure.metadata.creation_timestamp.clone();
        let remnant = Remnant::of(infrastructure);
        if !remnant.endpoint.host.is_empty() {
            remnants.push(((!remnant.is_referred_to(), created, remnant.key.clone()), remnant));
        }
    }
    // Of two that want one listener or port, the copy is the one that no Cluster refers to, or the younger.
    remnants.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));

    for (_, remnant) in remnants {
        if let Err(cause) = remnant.restore(config) {
            log::warn(
                "not restoring a listener",
                &[("inMemoryCluster", &remnant.key), ("cause", &format!("{cause:#}"))],
            );
        }
    }
    Ok(())
}

impl Remnant {
    fn of(infrastructure: InMemoryCluster) -> Self {
        let key = infrastructure.key();
        let named = infrastructure.annotation(LISTENER_ANNOTATION).and_then(|name| name.split_once('/'));
        let named = named.filter(|(namespace, _)| key.namespace.as_deref() == Some(*namespace));
        let cluster = named.map(|(_, name)| key.sibling(name));
        Self { key, uid: infrastructure.metadata.uid, cluster, endpoint: infrastructure.spec.control_plane_endpoint }
    }

    fn is_referred_to(&self) -> bool {
        let cluster = self.cluster.as_ref().and_then(|key| Api::<Cluster>::home().get(key).ok());
        cluster.and_then(|cluster| cluster.infrastructure_key()).as_ref() == Some(&self.key)
    }

    fn restore(&self, config: &Config) -> Result<u16> {
        let Self { key, uid, cluster, endpoint: Endpoint { host, port } } = self;
        let claim = match (Claim::current(key, uid.as_deref(), config)?, cluster) {
            (Some(claim), _) => claim,
            (None, Some(cluster)) => Claim::take(key, uid.as_deref(), &cluster.to_string(), config)?,
            (None, None) => bail!("it lacks the annotation {LISTENER_ANNOTATION}, or that names another namespace"),
        };
        ensure!(*host == config.host, "its host is {host}, and the plugin's is {}", config.host);
        claim.furnish(Some(*port), config)
    }
}
