//! Rents each control plane from Aliyun, as a serverless Kubernetes (ASK) cluster.

mod account;
mod service;
mod signature;

use std::time::Duration;

use kubegraft_sdk::{
    DeleteParams,
    k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount},
    namespace,
    prelude::*,
};

use self::{
    account::Account,
    service::{Description, Refusal, Service},
};
use crate::{
    config::Config,
    kinds::VirtualCluster,
    objects::{ADMIN_KUBECONFIG, create_if_absent, secret},
    provisioner::{Progress, Provisioner, is_overdue},
    root_namespace,
};

/// What a pass may take besides a call that uses up its tries, which ends the pass. With the default
/// config the sum is the host's default timeout, so the operator has no limit to raise.
const TIME_FOR_THE_REST: Duration = Duration::from_secs(80);

pub struct Aliyun<'a> {
    pub config: &'a Config,
    pub endpoint: &'a str,
}

impl Provisioner for Aliyun<'_> {
    const FINALIZER: &'static str = "virtualcluster.finalizer.aliyun";

    fn declare<'m>(&self, manifest: Manifest<'m>) -> Manifest<'m> {
        // A pass that the host cut short would not count as an attempt, nor show in the status.
        let slowest_call = self.config.aliyun_request_timeout_seconds.duration() * service::TRIES;
        manifest
            .rule(Rule::of::<Secret>([Verb::Get]).namespace(namespace()).names([account::SECRET]))
            .rule(Rule::of::<ConfigMap>([Verb::Get]).namespace(namespace()).names([account::CONFIG_MAP]))
            .rule(Rule::of::<Secret>([Verb::Create]))
            .network(self.endpoint)
            .connects()
            .timeout(slowest_call + TIME_FOR_THE_REST)
    }

    fn create(&self, cluster: &mut Stored<VirtualCluster>) -> Result<Progress> {
        let service = self.service()?;
        let name = root_namespace::name(cluster);
        let Some(id) = service.find(&name)? else {
            let id = Refusal::allow("ClusterNameAlreadyExist", service.create(&name))?;
            return self.wait_for_creation(cluster, &id.unwrap_or_default());
        };
        let description = service.describe(&id)?;
        match description.state.as_str() {
            "initial" => self.wait_for_creation(cluster, &id),
            "running" => hand_over(cluster, &service, &description).map(|()| Progress::Done),
            state => bail!("unknown ASK({}) state: {state}", cluster.name()),
        }
    }

    fn delete(&self, cluster: &VirtualCluster) -> Result<Progress> {
        let asked = request_deletion(&self.service()?, &root_namespace::name(cluster));
        if Refusal::allow("ErrorClusterNotFound", asked)? != Some(true) {
            return Ok(Progress::Done);
        }
        let limit = self.config.aliyun_delete_timeout_seconds.duration();
        let is_late = cluster.metadata.deletion_timestamp.as_ref().is_some_and(|start| is_overdue(start.0, limit));
        ensure!(!is_late, "Delete ASK({}) timeout", cluster.name());
        Ok(Progress::Waiting(self.config.aliyun_delete_poll_seconds.duration()))
    }
}

impl Aliyun<'_> {
    /// The account is read on every pass, so that a new key takes effect at once.
    fn service(&self) -> Result<Service<'_>> {
        Ok(Service::new(self.endpoint, Account::read()?, self.config))
    }

    fn wait_for_creation(&self, cluster: &VirtualCluster, id: &str) -> Result<Progress> {
        let limit = self.config.aliyun_create_timeout_seconds.duration();
        ensure!(!is_overdue(cluster.attempt_start(), limit), "creating cluster({id}) timeout");
        Ok(Progress::Waiting(self.config.aliyun_create_poll_seconds.duration()))
    }
}

/// Asks for the cluster to be deleted, and says whether there was need to.
fn request_deletion(service: &Service, name: &str) -> Result<bool> {
    let Some(id) = service.find(name)? else { return Ok(false) };
    if service.describe(&id)?.state == "deleting" {
        return Ok(false);
    }
    service.delete(&id).map(|()| true)
}

/// Makes a running cluster the tenant's.
fn hand_over(cluster: &mut Stored<VirtualCluster>, service: &Service, description: &Description) -> Result<()> {
    let (name, id) = (root_namespace::name(cluster), &description.cluster_id);
    root_namespace::create(cluster)?;
    let kubeconfig = service.kubeconfig(id)?;
    // Before the Secret, which is never replaced, and so must not get a kubeconfig that is no use.
    let tenant =
        Client::connect(kubeconfig.as_bytes()).with_context(|| format!("using the kubeconfig of cluster({id})"))?;
    let admin = secret("Opaque", [(ADMIN_KUBECONFIG, kubeconfig)]);
    create_if_absent(&Api::home(), &Key::namespaced(&name, ADMIN_KUBECONFIG), admin)?;

    cluster.set_annotation("tenancy.x-k8s.io/ask.slbID", description.external_loadbalancer_id.as_deref().unwrap_or(""));
    cluster.set_annotation("tenancy.x-k8s.io/ask.clusterID", id);
    cluster.set_annotation("tenancy.x-k8s.io/cluster", name);
    Api::home().update(cluster).context("annotating the VirtualCluster")?;

    // The tenant's nodes are virtual, and its node controller must leave them alone.
    let account = Key::namespaced("kube-system", "node-controller");
    let deleted = tenant.api::<ServiceAccount>().delete_key(&account, &DeleteParams::default());
    deleted.map(drop).with_context(|| format!("deleting ServiceAccount {account} in cluster({id})"))
}
