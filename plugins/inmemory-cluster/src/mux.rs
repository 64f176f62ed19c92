//! The mux: which listener holds which port. A listener only reserves its port, and opens no socket.
//!
//! Workers share it through `state`. Each listener has a key, and one more holds all the ports, so
//! a call costs about the same however many clusters there are. A port is reserved before its
//! listener exists and freed after it is gone, so two listeners never have the same one.

use std::ops::RangeInclusive;

use kubegraft_sdk::{prelude::*, state};
use serde::{Deserialize, Serialize};

use crate::{config::Config, ports::Ports};

#[derive(Deserialize, Serialize)]
struct Listener {
    port: u16,
    resource_group: Option<String>,
}

pub struct Mux {
    range: RangeInclusive<u16>,
}

impl Mux {
    pub fn new(config: &Config) -> Self {
        Self { range: config.min_port..=config.max_port }
    }

    /// The port of a listener. A new listener reserves `wanted`, or else the next free port.
    pub fn init(&self, name: &str, wanted: Option<i64>) -> Result<u16> {
        if let Some(listener) = state::get::<Listener>(&listener_key(name))? {
            return Ok(listener.port);
        }
        let port = update_ports(|ports| ports.reserve(&self.range, wanted))?;
        let stored = state::update(&listener_key(name), |listener| {
            Ok(listener.get_or_insert(Listener { port, resource_group: None }).port)
        });
        // Two InMemoryClusters of one Cluster share a name, and the other may have been first.
        if stored.as_ref().ok() != Some(&port) {
            free(port)?;
        }
        stored
    }

    /// Sets the resource group that a listener serves.
    pub fn register(&self, name: &str, resource_group: &str) -> Result<()> {
        state::update(&listener_key(name), |listener: &mut Option<Listener>| {
            let listener = listener.as_mut().with_context(|| {
                format!(
                    "workloadClusterListener with name {name} must be initialized before registering a resource group"
                )
            })?;
            listener.resource_group = Some(resource_group.into());
            Ok(())
        })
    }

    /// Removes a listener, and returns the port that this freed.
    pub fn delete(&self, name: &str) -> Result<Option<u16>> {
        let removed = state::update(&listener_key(name), |listener| Ok(listener.take()))?;
        removed.map(|Listener { port, .. }| free(port).map(|()| port)).transpose()
    }
}

fn listener_key(name: &str) -> String {
    format!("listener/{name}")
}

fn free(port: u16) -> Result<()> {
    update_ports(|ports| {
        ports.free(port);
        Ok(())
    })
}

fn update_ports<R>(change: impl Fn(&mut Ports) -> Result<R>) -> Result<R> {
    state::update("ports", |ports| change(ports.get_or_insert_default()))
}
