//! The mux: which listener holds which port. A listener only reserves its port, and opens no socket.
//!
//! Workers share it through `state`, with a key for each listener and each port, so a call touches
//! a few bytes however many clusters there are. A port goes to whoever first stores its key.

use std::{collections::BTreeSet, ops::RangeInclusive};

use kubegraft_sdk::{prelude::*, state};
use serde::{Deserialize, Serialize};

use crate::config::Config;

/// Followed by a name, it holds a [`Listener`].
const LISTENERS: &str = "listener/";
/// Followed by a port, it holds the name of the listener that has it.
const PORTS: &str = "port/";
/// One more than the highest port ever reserved. A freed port rests until this passes the range.
const NEXT_PORT: &str = "next-port";

#[derive(Deserialize, Serialize)]
struct Listener {
    port: u16,
    resource_group: Option<String>,
}

pub struct Mux {
    ports: RangeInclusive<u16>,
}

impl Mux {
    pub fn new(config: &Config) -> Self {
        Self { ports: config.min_port..=config.max_port }
    }

    /// The port of a listener. A new listener reserves `wanted`, or else the next free port.
    pub fn init(&self, name: &str, wanted: Option<i64>) -> Result<u16> {
        if let Some(listener) = state::get::<Listener>(&listener_key(name))? {
            return Ok(listener.port);
        }
        let port = match wanted {
            Some(port) => self.reserve(name, port)?,
            None => self.reserve_any(name)?,
        };
        let stored = state::update(&listener_key(name), |listener| {
            Ok(listener.get_or_insert(Listener { port, resource_group: None }).port)
        });
        // Two InMemoryClusters of one Cluster share a name, and the other may have been first.
        if stored.as_ref().ok() != Some(&port) {
            release(name, port)?;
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
        let Some(Listener { port, .. }) = state::get(&listener_key(name))? else { return Ok(None) };
        // In this order, a call that is cut short leaves what its retry needs.
        release(name, port)?;
        state::remove(&listener_key(name))?;
        Ok(Some(port))
    }

    fn reserve(&self, name: &str, wanted: i64) -> Result<u16> {
        let port = u16::try_from(wanted).ok().filter(|port| self.ports.contains(port)).with_context(|| {
            format!("port {wanted} is outside the {} range; change it, or minPort and maxPort", self.range())
        })?;
        ensure!(claim(name, port)?, "there are two or more clusters using port {port}");
        state::update(NEXT_PORT, |next: &mut Option<u32>| {
            *next = (*next).max(Some(u32::from(port) + 1));
            Ok(())
        })?;
        Ok(port)
    }

    fn reserve_any(&self, name: &str) -> Result<u16> {
        while let Some(port) = self.next_unused()? {
            if claim(name, port)? {
                return Ok(port);
            }
        }
        let reserved: BTreeSet<u16> =
            state::keys(PORTS).iter().filter_map(|key| key[PORTS.len()..].parse().ok()).collect();
        for port in self.ports.clone().filter(|port| !reserved.contains(port)) {
            if claim(name, port)? {
                return Ok(port);
            }
        }
        bail!("no more free ports in the {} range", self.range())
    }

    /// Takes the counter's value, unless it has passed the range.
    fn next_unused(&self) -> Result<Option<u16>> {
        state::update(NEXT_PORT, |next: &mut Option<u32>| {
            let port = u16::try_from(next.unwrap_or(0)).ok().map(|next| next.max(*self.ports.start()));
            Ok(port.filter(|port| self.ports.contains(port)).inspect(|&port| *next = Some(u32::from(port) + 1)))
        })
    }

    fn range(&self) -> String {
        format!("{}-{}", self.ports.start(), self.ports.end())
    }
}

fn listener_key(name: &str) -> String {
    format!("{LISTENERS}{name}")
}

/// Reserves a port for a listener, unless another has it.
fn claim(name: &str, port: u16) -> Result<bool> {
    state::update(&format!("{PORTS}{port}"), |holder| Ok(holder.get_or_insert_with(|| name.to_owned()) == name))
}

/// Frees a port, unless another listener has it by now.
fn release(name: &str, port: u16) -> Result<()> {
    state::update(&format!("{PORTS}{port}"), |holder: &mut Option<String>| {
        holder.take_if(|holder| holder == name);
        Ok(())
    })
}
