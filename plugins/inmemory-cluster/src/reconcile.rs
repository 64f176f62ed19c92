//! One pass over one InMemoryCluster.

use kubegraft_sdk::prelude::*;

use crate::{
    claim::{self, Claim},
    config::Config,
    kinds::{Cluster, Endpoint, FINALIZER, InMemoryCluster, LISTENER_ANNOTATION, PAUSED_ANNOTATION, is_absent},
    save,
};

pub fn reconcile(key: &Key, config: &Config) -> Result<Action> {
    let api = Api::<InMemoryCluster>::home();
    let Some(mut infrastructure) = api.get_opt(key)? else { return claim::release(key, config).map(|()| Action::Done) };
    // Frees what a predecessor left, even if this one goes no further.
    Claim::current(key, infrastructure.metadata.uid.as_deref(), config)?;
    if infrastructure.is_externally_managed() {
        return Ok(Action::Done);
    }
    let (owner, is_deleting) = (infrastructure.cluster_key()?, infrastructure.is_deleting());
    if is_cluster_paused(owner.as_ref(), is_deleting)? || infrastructure.annotation(PAUSED_ANNOTATION).is_some() {
        return Ok(Action::Done);
    }

    let patching = || save::failure(&api, key);
    match owner.map(|owner| owner.to_string()) {
        _ if is_deleting => {
            claim::release(key, config)?;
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
        Err(error) if is_deleting && is_absent(&error) => Ok(false),
        Err(error) => Err(error.context(format!("failed to get Cluster/{}", owner.name))),
    }
}

/// Gives the cluster a resource group and a listener, both called `name`.
fn provision(infrastructure: &mut InMemoryCluster, name: &str, config: &Config) -> Result<()> {
    let claim = Claim::take(&infrastructure.key(), infrastructure.metadata.uid.as_deref(), name, config)?;
    infrastructure.set_annotation(LISTENER_ANNOTATION, name);
    let endpoint = &mut infrastructure.spec.control_plane_endpoint;
    let port = claim.furnish((endpoint.host == config.host).then_some(endpoint.port), config)?;
    if endpoint.host.is_empty() {
        *endpoint = Endpoint { host: config.host.clone(), port: port.into() };
    }
    infrastructure.status.ready = true;
    Ok(())
}
