//! One pass over one InMemoryMachine.

mod kinds;
mod membership;
mod objects;
mod stage;
mod startup;

use kubegraft_sdk::prelude::*;

pub use self::kinds::{FINALIZER, InMemoryMachine, Machine};
use self::startup::Startup;
use crate::{
    config::Config,
    kinds::{Cluster, InMemoryCluster, PAUSED_ANNOTATION, is_absent, owner_key},
    save,
};

pub fn reconcile(key: &Key, config: &Config) -> Result<Action> {
    let api = Api::<InMemoryMachine>::home();
    let Some(mut vm) = api.get_opt(key)? else { return membership::leave(key).map(|()| Action::Done) };
    let owners = match owners(&vm) {
        // They often go first, even with their CRDs, and must not hold up the deletion.
        Err(error) if vm.is_deleting() && is_absent(&error) => None,
        owners => owners?,
    };
    if owners.as_ref().is_some_and(|(_, cluster)| cluster.spec.paused) || vm.annotation(PAUSED_ANNOTATION).is_some() {
        return Ok(Action::Done);
    }

    let patching = || save::failure(&api, key);
    match owners {
        _ if vm.is_deleting() => {
            membership::leave(key)?;
            api.release_finalizer(&mut vm, FINALIZER).with_context(patching)?;
        }
        None => log::info("waiting for a Machine to own the InMemoryMachine", &[]),
        Some((_, cluster)) if !has_infrastructure(&cluster)? => log::info("waiting for the InMemoryCluster", &[]),
        Some((machine, cluster)) => {
            api.ensure_finalizer(&mut vm, FINALIZER).with_context(patching)?;
            let outcome = Startup::new(&mut vm, &machine, &cluster, config).advance();
            return save::after(outcome, &api, &mut vm);
        }
    }
    Ok(Action::Done)
}

fn owners(vm: &InMemoryMachine) -> Result<Option<(Stored<Machine>, Stored<Cluster>)>> {
    let Some(key) = owner_key(vm, &Kind::of::<Machine>())? else { return Ok(None) };
    let machine = Api::<Machine>::home().get(&key).with_context(|| format!("failed to get Machine/{}", key.name))?;
    let key = machine.cluster_key()?;
    let cluster = Api::<Cluster>::home().get(&key).with_context(|| format!("failed to get Cluster/{}", key.name))?;
    Ok(Some((machine, cluster)))
}

fn has_infrastructure(cluster: &Cluster) -> Result<bool> {
    let reference = cluster.spec.infrastructure_ref.as_ref().filter(|reference| !reference.name.is_empty());
    let Some(reference) = reference else { return Ok(false) };
    let infrastructure = Api::<InMemoryCluster>::home().get_opt(&cluster.key().sibling(&reference.name))?;
    Ok(infrastructure.is_some_and(|infrastructure| !infrastructure.is_deleting()))
}
