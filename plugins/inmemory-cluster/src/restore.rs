//! Rebuilds the mux from the endpoints that are already handed out.

use kubegraft_sdk::prelude::*;

use crate::{
    config::Config,
    kinds::{Endpoint, InMemoryCluster, LISTENER_ANNOTATION},
    mux::Mux,
};

/// Reserves every port in use, before a reconcile can give one away. Repeating it changes nothing.
pub fn restore(config: &Config) -> Result<()> {
    let (api, params) = (Api::<InMemoryCluster>::home(), ListParams::default().namespace(config.namespace()));
    let mut endpoints = Vec::new();
    // Only this much of each is kept, so that thousands fit in a call's memory.
    for infrastructure in api.iter(&params) {
        let infrastructure = infrastructure.context("listing InMemoryClusters")?.into_inner();
        let (key, listener) = (infrastructure.key(), infrastructure.annotation(LISTENER_ANNOTATION).map(String::from));
        endpoints.push((key, listener, infrastructure.spec.control_plane_endpoint));
    }
    endpoints.retain(|(.., endpoint)| !endpoint.host.is_empty());
    endpoints.sort_unstable_by(|(a, ..), (b, ..)| a.cmp(b));

    for (key, listener, endpoint) in endpoints {
        if let Err(cause) = restore_one(config, listener.as_deref(), &endpoint) {
            log::warn("not restoring a listener", &[("inMemoryCluster", &key), ("cause", &cause)]);
        }
    }
    Ok(())
}

fn restore_one(config: &Config, listener: Option<&str>, Endpoint { host, port }: &Endpoint) -> Result<u16> {
    ensure!(*host == config.host, "its host is {host}, and the plugin's is {}", config.host);
    let listener = listener.with_context(|| format!("it lacks the annotation {LISTENER_ANNOTATION}"))?;
    Mux::new(config).init(listener, Some(*port))
}
