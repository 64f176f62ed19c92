//! Runs a vcluster for each KubeFlex ControlPlane of that type.
//!
//! A ControlPlane (the *plane*) gets a namespace, an address, a Helm release and a kubeconfig for use
//! inside the cluster. Its post-create hook is applied once the API server is up.

mod chart;
mod children;
mod cluster_info;
mod config;
mod deletion;
mod expose;
mod hook;
mod kubeconfig;
mod plane;
mod reconcile;
mod rights;
mod settings;
mod status;

use kubegraft_sdk::{
    k8s_openapi::api::{
        apps::v1::StatefulSet,
        core::v1::{ConfigMap, Secret, Service},
        networking::v1::Ingress,
    },
    prelude::*,
};

use crate::{config::Config, hook::PostCreateHook, plane::ControlPlane};

const FINALIZER: &str = "kflex.kubestellar.org/finalizer";

plugin!(describe, crds = [include_str!("../crds/controlplanes.yaml"), include_str!("../crds/postcreatehooks.yaml")]);

fn describe(config: &Config) -> Result<Manifest<'_>> {
    config.check()?;
    // A change wakes the planes that read the object, so no watch needs a mapping.
    let controller =
        Controller::new("controlplane", Watch::of::<ControlPlane>(), |key| reconcile::reconcile(key, config))
            .watch(named::<StatefulSet>(chart::RELEASE))
            .watch(named::<Secret>(kubeconfig::SECRET))
            .watch(named::<ConfigMap>(settings::NAME).namespace(settings::NAMESPACE))
            .watch(named::<Service>(expose::NODE_PORT_SERVICE).metadata_only())
            .watch(Watch::of::<Ingress>().metadata_only())
            .watch(Watch::of::<PostCreateHook>().metadata_only().optional());
    let manifest = Manifest::new()
        .controller(controller)
        .charts(&config.chart_repo)
        .finalizer(FINALIZER, Kind::of::<ControlPlane>());
    Ok(rights::rules().into_iter().chain(config.extra_rules()).fold(manifest, Manifest::rule))
}

/// Watches only the objects of one name, so that no other is cached.
fn named<K: kubegraft_sdk::k8s_openapi::Resource>(name: &str) -> Watch<'static> {
    Watch::of::<K>().fields(format!("metadata.name={name}"))
}

/// Makes a property test try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
