//! The harness's own tests: the other tests mean nothing unless these hold.

mod cluster;
mod components;
mod host;
mod lifetime;
mod proxy;

use std::path::Path;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kubegraft_tests::{Kind, client_for, json};

async fn config_maps(kubeconfig: &Path, namespace: &str) -> Api<ConfigMap> {
    Api::namespaced(client_for(kubeconfig).await.unwrap(), namespace)
}

async fn create(api: &Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    let object = Kind::CONFIG_MAP.object(name, json!({"data": {"k": "v"}}));
    api.create(&Default::default(), &serde_json::from_value(object).unwrap()).await
}
