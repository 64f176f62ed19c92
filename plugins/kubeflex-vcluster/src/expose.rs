//! The ways into a vcluster from outside the hosting cluster.

use kubegraft_sdk::{
    k8s_openapi::api::{core::v1::Service, networking::v1::Ingress},
    prelude::*,
};
use serde_json::{Value, json};

use crate::{chart::RELEASE, children, plane::ControlPlane, settings::Settings};

/// The name of the Service that opens a port on every node.
pub const NODE_PORT_SERVICE: &str = "vcluster-nodeport";
const HTTPS: u16 = 443;

/// Where clients reach a vcluster's API server.
pub struct Address {
    pub host: String,
    pub port: u16,
}

/// Ensures an Ingress or a Route. There is no address while a Route waits for its host.
pub fn ensure_address(plane: &ControlPlane, settings: &Settings) -> Result<Option<Address>> {
    if settings.is_openshift { ensure_route(plane) } else { ensure_ingress(plane, settings).map(Some) }
}

fn ensure_ingress(plane: &ControlPlane, settings: &Settings) -> Result<Address> {
    let host = format!("{}.{}", plane.name(), settings.domain);
    let backend = json!({"service": {"name": RELEASE, "port": {"number": HTTPS}}});
    let ingress = json!({
        "metadata": {"annotations": {"nginx.ingress.kubernetes.io/ssl-passthrough": "true"}},
        "spec": {
            "ingressClassName": "nginx",
            "rules": [{"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
        },
    });
    children::ensure::<Ingress>(plane, &plane.child(plane.name()), ingress).map_err(|error| {
        if error.is_invalid() { error.context("correct the domain in KubeFlex's ConfigMap") } else { error }
    })?;
    Ok(Address { host, port: settings.external_port })
}

fn ensure_route(plane: &ControlPlane) -> Result<Option<Address>> {
    let route = json!({
        "metadata": {"annotations": {"openshift.io/host.generated": "true"}},
        "spec": {
            "to": {"kind": "Service", "name": RELEASE, "weight": 100},
            "port": {"targetPort": "https"},
            "tls": {"termination": "passthrough", "insecureEdgeTerminationPolicy": "None"},
            "wildcardPolicy": "None",
        },
    });
    let routes = Client::home().dynamic(Kind::new("route.openshift.io/v1", "Route"));
    let route = children::ensure_in(&routes, plane, &plane.child(plane.name()), route).map_err(|error| {
        if error.is_kind_not_served() {
            error.context("set isOpenShift to false in KubeFlex's ConfigMap")
        } else {
            error
        }
    })?;
    let host = route.fields.get("spec").and_then(|spec| spec.get("host")).and_then(Value::as_str);
    Ok(host.filter(|host| !host.is_empty()).map(|host| Address { host: host.into(), port: HTTPS }))
}

/// Ensures the Service through which containers beside a kind cluster reach the vcluster.
pub fn ensure_node_port(plane: &ControlPlane) -> Result<()> {
    let spec = json!({
        "type": "NodePort",
        "selector": {"app": "vcluster", "release": RELEASE},
        "ports": [{"name": "https", "protocol": "TCP", "port": HTTPS, "targetPort": 8443}],
    });
    children::ensure::<Service>(plane, &plane.child(NODE_PORT_SERVICE), json!({"spec": spec})).map(drop)
}
