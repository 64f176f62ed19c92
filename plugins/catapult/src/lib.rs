//! Copies each object of one kind to a service cluster, and copies the status back.
//!
//! The *original* is the object in the management cluster, and the *copy* its counterpart in the
//! service cluster. Both kinds come from the config, so both are untyped.

mod assignment;
mod config;
mod mirror;
mod owner;
mod reconcile;

use kubegraft_sdk::prelude::*;

use crate::{assignment::ServiceClusterAssignment, config::Config, reconcile::Reconciler};

const FINALIZER: &str = "catapult.kubecarrier.io/controller";

/// The name under which the operator grants the service cluster.
const SERVICE_CLUSTER: &str = "service";

plugin!(describe, crds = [include_str!("../crds/serviceclusterassignments.yaml")]);

fn describe(config: &Config) -> Result<Manifest<'_>> {
    config.check()?;
    let (original, copy) = (config.management_cluster.kind(), config.service_cluster.kind());
    let originals = Watch::kind(original.clone()).untracked();
    let copies = Watch::kind(copy.clone()).cluster(SERVICE_CLUSTER).map_by_label(owner::mapping(&original)).untracked();
    let assignments = Watch::of::<ServiceClusterAssignment>().namespace(config.provider_namespace.as_str());
    let controller = Controller::new("catapult", originals, |key| Reconciler::new(config)?.reconcile(key));
    Ok(Manifest::new()
        .controller(controller.watch(copies).watch(assignments))
        .rule(Rule::kind(&original, [Verb::Update]))
        .rule(Rule::kind(&original, [Verb::Update]).subresource("status"))
        .rule(Rule::kind(&copy, [Verb::Create, Verb::Update, Verb::Delete]).cluster(SERVICE_CLUSTER))
        .finalizer(FINALIZER, original))
}
