//! Which InMemoryCluster holds each listener and resource group.
//!
//! It is kept in `state`, because an object's own word is not enough: a copy has the same annotation
//! and owner, a successor has the same name, and one that is gone says nothing.

use kubegraft_sdk::{prelude::*, state};
use serde::{Deserialize, Serialize};

use crate::{config::Config, groups, mux::Mux};

#[derive(Deserialize, Serialize)]
pub struct Claim {
    uid: Option<String>,
    /// That of the listener and of the group.
    pub name: String,
}

impl Claim {
    /// What the InMemoryCluster `key` holds. Whatever an earlier one with that key held is freed.
    pub fn current(key: &Key, uid: Option<&str>, config: &Config) -> Result<Option<Self>> {
        match state::get::<Self>(&claim_entry(key))? {
            Some(claim) if claim.uid.as_deref() != uid => release(key, config).map(|()| None),
            claim => Ok(claim),
        }
    }

    /// Takes `name` in place of any other that it holds.
    pub fn take(key: &Key, uid: Option<&str>, name: &str, config: &Config) -> Result<Self> {
        if let Some(claim) = Self::current(key, uid, config)?.filter(|claim| claim.name == name) {
            return Ok(claim);
        }
        release(key, config)?;
        let claim = Self { uid: uid.map(String::from), name: name.into() };
        let entries = [
            (claim_entry(key), Some(serde_json::to_vec(&claim)?)),
            (holder_entry(name), Some(serde_json::to_vec(key)?)),
        ];
        while !state::raw::commit(&[(holder_entry(name), None)], &entries)? {
            if let Some(holder) = state::get::<Key>(&holder_entry(name))? {
                bail!("the Cluster {name} already has the InMemoryCluster {holder}; delete one of the two");
            }
        }
        Ok(claim)
    }

    /// Adds the group and the listener unless they exist, and returns the port.
    pub fn furnish(&self, preset: Option<i64>, config: &Config) -> Result<u16> {
        let (mux, name) = (Mux::new(config), self.name.as_str());
        groups::named(name).add()?;
        let port = mux.init(name, preset).context("failed to init the listener for the workload cluster")?;
        mux.register(name, name).context("failed to register the resource group for the workload cluster")?;
        Ok(port)
    }
}

/// Frees the listener and the group that the InMemoryCluster `key` holds, if any.
pub fn release(key: &Key, config: &Config) -> Result<()> {
    let Some(Claim { name, .. }) = state::get(&claim_entry(key))? else { return Ok(()) };
    if let Some(port) = Mux::new(config).delete(&name)? {
        log::info("deleted a listener", &[("listener", &name), ("port", &port)]);
    }
    if groups::delete(&name) {
        log::info("deleted a resource group", &[("resourceGroup", &name)]);
    }
    // Last, so that the next holder finds nothing left.
    state::raw::commit(&[], &[(claim_entry(key), None), (holder_entry(&name), None)]).map(drop)
}

fn claim_entry(key: &Key) -> String {
    format!("claim/{key}")
}

fn holder_entry(name: &str) -> String {
    format!("holder/{name}")
}
