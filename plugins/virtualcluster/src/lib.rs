//! Gives each VirtualCluster a Kubernetes control plane of its own.
//!
//! `reconcile` moves a VirtualCluster through its phases, and leaves the control plane to a
//! [`Provisioner`]: `native` runs it as StatefulSets in this cluster, and `aliyun` rents it.

mod aliyun;
mod config;
mod kinds;
mod names;
mod native;
mod objects;
mod provisioner;
mod reconcile;
mod root_namespace;

use kubegraft_sdk::{k8s_openapi::api::core::v1::Namespace, prelude::*};

use crate::{
    aliyun::Aliyun,
    config::{Config, ProvisionerName},
    kinds::VirtualCluster,
    native::Native,
    provisioner::Provisioner,
};

plugin!(describe, crds = [include_str!("../crds/virtualclusters.yaml"), include_str!("../crds/clusterversions.yaml")]);

fn describe(config: &Config) -> Result<Manifest<'_>> {
    let endpoint = config.aliyun_origin()?;
    Ok(match config.provisioner {
        ProvisionerName::Native => manifest(Native { config }),
        ProvisionerName::Aliyun => manifest(Aliyun { config, endpoint }),
    })
}

fn manifest<'a, P: Provisioner + 'a>(provisioner: P) -> Manifest<'a> {
    let manifest = Manifest::new()
        .finalizer(P::FINALIZER, Kind::of::<VirtualCluster>())
        .rule(Rule::of::<VirtualCluster>([Verb::Update]))
        .rule(Rule::of::<Namespace>([Verb::Get, Verb::Create, Verb::Delete]));
    let manifest = provisioner.declare(manifest);
    let reconcile = move |key: &Key| reconcile::reconcile(key, &provisioner);
    manifest.controller(Controller::new("virtualcluster", Watch::of::<VirtualCluster>(), reconcile).workers(10))
}
