//! Which cluster holds a machine's objects. It is kept in `state`, so that they can be removed even
//! when the Machine, the Cluster or the InMemoryMachine itself is gone.

use kubegraft_sdk::{prelude::*, state};

use super::objects::{self, API_SERVER_COMPONENTS, ETCD};
use crate::{groups, mux, workload::Address};

/// Call it before adding anything to `cluster`.
pub fn join(machine: &Key, cluster: &str) -> Result<()> {
    if state::get::<String>(&entry(machine))?.as_deref() != Some(cluster) {
        leave(machine)?;
        state::set(&entry(machine), cluster)?;
    }
    Ok(())
}

/// Removes the machine's Node, Pods and API server, if it has any.
pub fn leave(machine: &Key) -> Result<()> {
    let Some(cluster) = state::get::<String>(&entry(machine))? else { return Ok(()) };
    let (group, name) = (groups::named(&cluster), machine.name.as_str());
    if group.exists() {
        let pods = API_SERVER_COMPONENTS.into_iter().chain([ETCD]).map(|component| objects::pod(name, component));
        for object in pods.chain([objects::node(name, false, "")]) {
            Address::of(&object).map_or(Ok(()), |address| group.remove(address))?;
        }
    }
    mux::remove_api_server(&cluster, name)?;
    state::delete(&entry(machine))
}

fn entry(machine: &Key) -> String {
    format!("machine/{machine}")
}
