//! Which changes to a Cluster wake its InMemoryCluster.

use kubegraft_sdk::prelude::*;

use crate::kinds::{Cluster, InMemoryCluster};

/// Wakes the InMemoryCluster of a Cluster that appears unpaused, or is unpaused.
pub fn cluster_event(event: &WatchEvent<Cluster>) -> Vec<Key> {
    let is_ours = |key: &Key| Api::<InMemoryCluster>::home().get(key).is_ok_and(|found| !found.is_externally_managed());
    newly_unpaused(event).and_then(Cluster::infrastructure_key).filter(is_ours).into_iter().collect()
}

fn newly_unpaused(event: &WatchEvent<Cluster>) -> Option<&Cluster> {
    match event {
        WatchEvent::Listed(cluster) | WatchEvent::Added(cluster) if !cluster.spec.paused => Some(cluster),
        WatchEvent::Changed { old, new } if old.spec.paused && !new.spec.paused => Some(new),
        _ => None,
    }
}
