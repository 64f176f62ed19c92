//! One pass over one InMemoryCluster.

use kubegraft_sdk::prelude::*;

use crate::{
    config::Config,
    groups,
    kinds::{Cluster, Endpoint, FINALIZER, InMemoryCluster, LISTENER_ANNOTATION, PAUSED_ANNOTATION},
    mux::Mux,
    save,
};

pub fn reconcile(key: &Key, config: &Config) -> Result<Action> {
    let api = Api::<InMemoryCluster>::home();
    let Some(mut infrastructure) = api.get_opt(key)?.filter(|found| !found.is_externally_managed()) else {
        return Ok(Action::Done);
    };
    let (owner, is_deleting) = (infrastructure.cluster_key()?, infrastructure.is_deleting());
    if is_cluster_paused(owner.as_ref(), is_deleting)? || infrastructure.annotation(PAUSED_ANNOTATION).is_some() {
        return Ok(Action::Done);
    }

    let patching = || save::failure(&api, key);
    match owner.map(|owner| owner.to_string()) {
        name if is_deleting => {
            if let Some(name) = name.as_deref().or(infrastructure.annotation(LISTENER_ANNOTATION)) {
                free(name, config)?;
            }
            api.release_finalizer(&mut infrastructure, FINALIZER).with_context(patching)?;
        }
        None => log::info("waiting for a Cluster to own the InMemoryCluster", &[]),
        // Nothing is reserved until the finalizer is stored. Its event brings the next pass.
        Some(_) if !infrastructure.has_finalizer(FINALIZER) => {
            api.ensure_finalizer(&mut infrastructure, FINALIZER).with_context(patching)?;
        }
        Some(name) => {
            let provisioned = provision(&mut infrastructure, &name, config);
            save::after(provisioned, &api, &mut infrastructure)?;
        }
    }
    Ok(Action::Done)
}

fn is_cluster_paused(owner: Option<&Key>, is_deleting: bool) -> Result<bool> {
    let Some(owner) = owner else { return Ok(false) };
    match Api::<Cluster>::home().get(owner) {
        Ok(cluster) => Ok(cluster.spec.paused),
        // The Cluster often goes first, and must not hold up the deletion.
        Err(error) if is_deleting && error.is_not_found() => Ok(false),
        Err(error) => Err(error.context(format!("failed to get Cluster/{}", owner.name))),
    }
}

/// Gives the cluster a resource group and a listener, both called `name`.
fn provision(infrastructure: &mut InMemoryCluster, name: &str, config: &Config) -> Result<()> {
    infrastructure.set_annotation(LISTENER_ANNOTATION, name);
    groups::named(name).add()?;

    let (mux, endpoint) = (Mux::new(config), &mut infrastructure.spec.control_plane_endpoint);
    let preset = (endpoint.host == config.host).then_some(endpoint.port);
    let port = mux.init(name, preset).context("failed to init the listener for the workload cluster")?;
    mux.register(name, name).context("failed to register the resource group for the workload cluster")?;
    if endpoint.host.is_empty() {
        *endpoint = Endpoint { host: config.host.clone(), port: port.into() };
    }
    infrastructure.status.ready = true;
    Ok(())
}

fn free(name: &str, config: &Config) -> Result<()> {
    if let Some(port) = Mux::new(config).delete(name)? {
        log::info("deleted a listener", &[("listener", &name), ("port", &port)]);
    }
    if groups::delete(name) {
        log::info("deleted a resource group", &[("resourceGroup", &name)]);
    }
    Ok(())
}
