//! Version 1 of the Gadget kind, a spoke, which has the host and the port in one string.

use kubegraft_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::v2;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Gadget {
    pub metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Spec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<v2::Status>,
}

custom_resource!(Gadget, group = "example.kubegraft.io", version = "v1", plural = "gadgets", scope = Namespaced);

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Spec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

pub fn to_hub(gadget: Gadget, hub: &mut v2::Gadget) -> Result<()> {
    hub.spec = gadget.spec.map(|Spec { endpoint, replicas, parent, protected, note }| {
        let (host, port) = endpoint.as_deref().map(split).unzip();
        v2::Spec { host: host.map(String::from), port: port.flatten(), replicas, parent, protected, note }
    });
    hub.status = gadget.status;
    Ok(())
}

pub fn from_hub(hub: v2::Gadget, gadget: &mut Gadget) -> Result<()> {
    gadget.spec = hub.spec.map(|v2::Spec { host, port, replicas, parent, protected, note }| {
        let endpoint = match port {
            Some(port) if !cfg!(feature = "lossy") => Some(format!("{}:{port}", host.unwrap_or_default())),
            _ => host,
        };
        Spec { endpoint, replicas, parent, protected, note }
    });
    gadget.status = hub.status;
    Ok(())
}

/// Splits off only a port that would be written the same way again, so `a:080` is all host.
fn split(endpoint: &str) -> (&str, Option<i32>) {
    if let Some((host, digits)) = endpoint.rsplit_once(':')
        && let Ok(port) = digits.parse::<i32>()
        && port.to_string() == digits
    {
        return (host, Some(port));
    }
    (endpoint, None)
}
