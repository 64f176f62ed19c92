//! Runs a control plane as StatefulSets in the root namespace, from a ClusterVersion's templates.

mod blueprint;
mod secrets;

use kubegraft_sdk::{
    k8s_openapi::api::{
        apps::v1::StatefulSet,
        core::v1::{Secret, Service},
    },
    prelude::*,
};
use serde_json::Value;

use self::blueprint::{Blueprint, Component};
use crate::{
    config::Config,
    kinds::{ClusterVersion, VirtualCluster},
    names,
    objects::get_or_create,
    provisioner::{Progress, Provisioner, is_overdue},
    root_namespace,
};

pub struct Native<'a> {
    pub config: &'a Config,
}

impl Provisioner for Native<'_> {
    const FINALIZER: &'static str = "virtualcluster.finalizer.native";

    fn declare<'m>(&self, manifest: Manifest<'m>) -> Manifest<'m> {
        manifest
            .rule(Rule::of::<ClusterVersion>([Verb::Get]))
            .rule(Rule::of::<Secret>([Verb::Get]).names(secrets::NAMES))
            .rule(Rule::of::<Secret>([Verb::Create]))
            .rule(Rule::of::<StatefulSet>([Verb::Get, Verb::Create]))
            .rule(Rule::of::<Service>([Verb::Get, Verb::Create]))
    }

    fn create(&self, cluster: &mut Stored<VirtualCluster>) -> Result<Progress> {
        // Nothing that is created is ever corrected, so all checks come first.
        let blueprint = read_blueprint(&cluster.spec.cluster_version_name)?;
        let domain = cluster_domain(cluster)?;
        root_namespace::create(cluster)?;
        secrets::create_missing(cluster, &blueprint, domain)?;
        for component in blueprint.components() {
            if let waiting @ Progress::Waiting(_) = self.deploy(cluster, component)? {
                return Ok(waiting);
            }
        }
        Ok(Progress::Done)
    }

    /// Everything goes with the root namespace.
    fn delete(&self, _: &VirtualCluster) -> Result<Progress> {
        Ok(Progress::Done)
    }
}

impl Native<'_> {
    fn deploy(&self, cluster: &VirtualCluster, component: &Component) -> Result<Progress> {
        let namespace = root_namespace::name(cluster);
        let create = |template: &DynamicObject| {
            let key = Key::namespaced(&namespace, template.name());
            get_or_create(&Client::home().dynamic(template.kind()), &key, || Ok(template.clone()))
        };
        let set = create(&component.stateful_set)?;
        component.service.as_ref().map(create).transpose()?;

        let count = |part, field| set.fields.get(part).and_then(|part: &Value| part[field].as_u64());
        if count("status", "readyReplicas").unwrap_or(0) == count("spec", "replicas").unwrap_or(1) {
            return Ok(Progress::Done);
        }
        let attempt = cluster.attempt_start();
        let start = set.metadata.creation_timestamp.as_ref().map_or(attempt, |created| created.0.max(attempt));
        let limit = self.config.ready_timeout_seconds.duration();
        ensure!(!is_overdue(start, limit), "{} is not ready in {} seconds", set.key(), limit.as_secs());
        Ok(Progress::Waiting(self.config.ready_poll_seconds.duration()))
    }
}

fn read_blueprint(name: &str) -> Result<Blueprint> {
    ensure!(names::is_domain(name), "spec.clusterVersionName {name:?} is not a name; set it to a ClusterVersion's");
    let version = Api::<ClusterVersion>::home().get_opt(&Key::cluster_scoped(name))?;
    Blueprint::of(&*version.with_context(|| format!("desired ClusterVersion {name} not found"))?)
}

fn cluster_domain(cluster: &VirtualCluster) -> Result<&str> {
    match cluster.spec.cluster_domain.as_str() {
        "" => Ok("cluster.local"),
        domain if names::is_domain(domain) => Ok(domain),
        domain => bail!("spec.clusterDomain {domain:?} is not a DNS name; use one such as cluster.local"),
    }
}
