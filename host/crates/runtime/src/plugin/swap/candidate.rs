//! A revision on its way in: reviewed, with its watches synced, and not yet running.

use std::sync::Arc;

use kubegraft_api::{
    interface::{self, Mapping, Resource},
    model::{Kind, Query},
};
use kubegraft_informer::{
    cache::{Bodies, Namespaces, Scope, SyncState},
    client::Client,
};

use super::review::{Reviewer, rights_to_watch, unanswered};
use crate::{
    call::{PluginResources, RevisionContext, RevisionWatch, Settings},
    grants::{RbacRight, TenantRights, Tenants},
    plugin::{
        Host,
        revision::{ActivationError, Cause, DeclaredWatch, Revision, WatchMonitor, missing_rule, watches},
    },
};

/// A revision that is being prepared. It keeps what earlier attempts achieved, so that the next lists nothing again.
pub struct Candidate {
    pub revision: Revision,
    host: Host,
    /// The home cluster, as the revision's account.
    pub(in crate::plugin) home: Client,
    reviewer: Option<Reviewer>,
    /// A confined revision has them once its watches have been opened.
    pub(in crate::plugin) tenants: Option<Arc<Tenants>>,
    /// Per controller, in the manifest's order. Empty until they have been opened.
    pub(in crate::plugin) watches: Vec<Vec<DeclaredWatch>>,
}

/// One watch to open. An optional kind that the cluster lacks has no resource.
struct PlannedWatch {
    spec: interface::Watch,
    resource: Option<Arc<Resource>>,
    is_primary: bool,
    /// Whether it is a watch of namespaced objects in the home cluster, by a plugin that is confined there.
    is_confined: bool,
}

impl PlannedWatch {
    /// Whether its rights are reviewed in each of the plugin's namespaces, and not once.
    fn is_per_tenant(&self) -> bool {
        self.is_confined && self.spec.namespace.is_none()
    }

    fn rights(&self) -> Vec<RbacRight> {
        self.resource.iter().flat_map(|resource| rights_to_watch(&self.spec, resource)).collect()
    }
}

impl Candidate {
    /// Its requests count as those of the plugin `name`.
    pub fn new(host: &Host, name: &str, mut revision: Revision) -> Result<Self, ActivationError> {
        for client in revision.grants.clusters.values_mut() {
            client.follow_outages();
            *client = client.clone().for_plugin(name);
        }
        let account = revision.grants.account.clone();
        let home = account.as_ref().map_or_else(|| Ok(host.home().clone()), |it| host.home().acting_as(&it.username()));
        let home = home.map_err(|error| ActivationError::permanent(Cause::InvalidSpec, error))?.for_plugin(name);
        let reviewer = account.map(|account| Reviewer::new(home.clone(), account, &revision));
        Ok(Self { revision, host: host.clone(), home, reviewer, tenants: None, watches: Vec::new() })
    }

    /// One attempt to get ready. It returns at once if that has been done.
    pub async fn prepare(&mut self) -> Result<(), ActivationError> {
        loop {
            self.open_watches().await?;
            if let Some(refusal) = self.tenants.as_deref().and_then(|tenants| self.refusal_among(tenants)) {
                return Err(ActivationError::retry_soon(Cause::MissingRights, refusal));
            }
            WatchMonitor::new(self.watches.concat(), self.revision.manifest.rules.clone()).synced().await?;
            for watch in self.watches.iter().flatten().filter_map(|declared| declared.terminating.as_ref()) {
                let _ = watch.sync_state().wait_for(|state| !matches!(state, SyncState::Listing)).await;
            }
            // A long list can outlast the review.
            if self.is_reviewed() {
                return Ok(());
            }
        }
    }

    /// Reviews its rights and starts its watches, unless that has been done.
    pub(in crate::plugin) async fn open_watches(&mut self) -> Result<(), ActivationError> {
        if self.watches.is_empty() || !self.is_reviewed() {
            // Only an account that has passed its review may keep a shared watch running.
            self.watches = self.open().await.inspect_err(|_| self.watches.clear())?;
        }
        Ok(())
    }

    /// Checks that its requests are made as its account.
    pub(in crate::plugin) async fn check_identity(&self) -> Result<(), ActivationError> {
        match &self.reviewer {
            Some(reviewer) => reviewer.check_identity().await,
            None => Ok(()),
        }
    }

    /// Someone who runs a plugin with their own credentials has no status to tell them what is left out.
    fn refusal_among(&self, tenants: &Tenants) -> Option<String> {
        match self.reviewer {
            Some(_) => tenants.refusal_of_all(),
            None => tenants.refusal_in(tenants.denied().first()?),
        }
    }

    fn is_reviewed(&self) -> bool {
        self.reviewer.as_ref().is_none_or(Reviewer::is_current)
    }

    /// Ends when the revision must stop reading from its watches.
    pub fn until_revoked(&self) -> impl Future<Output = ActivationError> + use<> {
        let reviewer = self.reviewer.clone();
        let watches = self.watches.concat();
        let tenants = self.tenants.clone();
        async move {
            let of_account = async { Some(reviewer?.until_revoked(watches).await) };
            let of_tenants = async { Some(tenants?.until_all_refused().await) };
            tokio::select! {
                Some(error) = of_account => error,
                Some(refusal) = of_tenants => ActivationError::retry_soon(Cause::MissingRights, refusal),
                else => std::future::pending().await,
            }
        }
    }

    async fn open(&mut self) -> Result<Vec<Vec<DeclaredWatch>>, ActivationError> {
        self.check_identity().await?;
        // Its state is large, and would be copied in the stack frame of every caller.
        Box::pin(self.discover()).await?;
        let mut plans = Vec::new();
        for controller in &self.revision.manifest.controllers {
            let mut plan = Vec::new();
            for (position, spec) in controller.all_watches().enumerate() {
                plan.push(self.plan(spec, position == 0).await?);
            }
            plans.push(plan);
        }
        let at_home = plans.iter().flatten().filter(|planned| planned.spec.cluster.is_none());
        let (per_tenant, once): (Vec<_>, Vec<_>) = at_home.partition(|planned| planned.is_per_tenant());
        let mut rights = TenantRights {
            to_watch: per_tenant.into_iter().flat_map(PlannedWatch::rights).collect(),
            others: Vec::new(),
        };
        if let Some(reviewer) = &self.reviewer {
            let watched = once.into_iter().flat_map(PlannedWatch::rights).collect();
            rights.others = reviewer.check_all(&self.revision, watched).await?;
            rights.others.retain(|right| !rights.to_watch.contains(right));
        }
        let grants = &self.revision.grants;
        if grants.confinement.is_set() && self.tenants.as_ref().is_none_or(|tenants| *tenants.rights() != rights) {
            let who = grants.account.as_ref().map_or_else(|| "the user".to_owned(), ToString::to_string);
            let tenants = Tenants::start(&self.host.0.cache, self.home.clone(), who, &grants.confinement, rights).await;
            self.tenants = Some(tenants.map_err(unanswered)?);
        }
        let start_all = |plan: Vec<PlannedWatch>| {
            let owner = plan[0].spec.kind();
            plan.into_iter().map(|planned| self.start(planned, &owner)).collect()
        };
        Ok(plans.into_iter().map(start_all).collect())
    }

    async fn plan(&self, spec: &interface::Watch, is_primary: bool) -> Result<PlannedWatch, ActivationError> {
        if spec.is_none() {
            return Ok(PlannedWatch { spec: spec.clone(), resource: None, is_primary, is_confined: false });
        }
        let resource = match self.client(spec.cluster.as_deref()).resolve(&spec.kind()).await {
            Ok(resource) => Some(resource),
            Err(error) if error.is_not_served() && spec.optional => None,
            Err(error) => {
                let mut explained = watches::explain(spec, &error);
                if error.is_not_served() && self.brings_crd(spec) {
                    let has_account = self.reviewer.is_some();
                    explained.message +=
                        if has_account { ", which `kubegraft manifests` prints" } else { ", or pass --install-crds" };
                }
                return Err(explained);
            }
        };
        let rules = &self.revision.manifest.rules;
        if let Some(missing) = resource.as_ref().and_then(|resource| missing_rule(spec, resource, rules)) {
            return Err(ActivationError::permanent(Cause::InvalidModule, missing));
        }
        let is_namespaced = resource.as_ref().is_none_or(|resource| resource.namespaced);
        let is_confined = is_namespaced && spec.cluster.is_none() && self.revision.grants.confinement.is_set();
        Ok(PlannedWatch { spec: spec.clone(), resource, is_primary, is_confined })
    }

    /// `owner` is the kind that the watch's controller reconciles.
    fn start(&self, planned: PlannedWatch, owner: &Kind) -> DeclaredWatch {
        let is_per_tenant = planned.is_per_tenant();
        let rights_per_tenant = if is_per_tenant { planned.rights() } else { Vec::new() };
        let PlannedWatch { spec, resource, is_primary, is_confined } = planned;
        let client = self.client(spec.cluster.as_deref());
        // A kind that isn't served can't be reviewed, so the API server must judge the watch itself.
        let is_unreviewed = resource.is_none() && self.reviewer.is_some();
        let cache = if is_unreviewed { self.host.0.cache.unshared() } else { self.host.0.cache.clone() };
        let only_wakes_owners = !is_primary && matches!(spec.map, Some(Mapping::Owner { .. }));
        let bodies = if only_wakes_owners { Bodies::OwnedBy(owner.clone()) } else { Bodies::All };
        let open = |scope| {
            let open = |namespaces| cache.watch(client, scope, bodies.clone(), namespaces);
            match self.tenants.as_ref().filter(|_| is_confined) {
                Some(tenants) => tenants.watch(rights_per_tenant.clone(), |namespaces| open(Some(namespaces))),
                None => open(spec.is_none().then(Namespaces::default)),
            }
        };
        let scope = watches::scope_of(&spec, &self.revision.manifest);
        let unselected = scope.query.without_selectors();
        let needs_terminating_watch =
            is_primary && unselected != scope.query && !self.revision.manifest.finalizers_on(&spec).is_empty();
        // Watches get a new namespace in this order, and a key is dropped unless the primary watch has its namespace.
        let watch = open(scope);
        let terminating = needs_terminating_watch
            .then(|| open(Scope::new(spec.kind(), Query { only_terminating: true, ..unselected }, true)));
        DeclaredWatch { spec, watch, is_primary, is_per_tenant, terminating }
    }

    /// Those of the home cluster and of each granted one.
    pub fn clients(&self) -> impl Iterator<Item = &Client> {
        self.revision.grants.clusters.values().chain([&self.home])
    }

    /// For a cluster that the manifest names.
    pub fn client(&self, cluster: Option<&str>) -> &Client {
        cluster.map_or(&self.home, |name| &self.revision.grants.clusters[name])
    }

    /// What its calls can reach, as the plugin `name`.
    pub(in crate::plugin) fn context(&self, name: &str, resources: Arc<PluginResources>) -> Arc<RevisionContext> {
        let Revision { config, namespace, manifest, grants, .. } = self.revision.clone();
        let watched = |DeclaredWatch { spec, watch, .. }: &DeclaredWatch| RevisionWatch {
            watch: watch.clone(),
            tracks_reads: spec.track_reads,
        };
        Arc::new(RevisionContext {
            settings: Arc::new(Settings { plugin: name.to_owned(), namespace, config: (&config).into() }),
            home: self.home.clone(),
            grants,
            watches: self.watches.iter().flatten().map(watched).collect(),
            metrics: manifest.metrics.iter().map(|metric| self.host.0.metrics.declare(name, metric)).collect(),
            exported_metrics: self.host.0.metrics.exported(name),
            resources,
            tenants: self.tenants.clone(),
            logged_warnings: Default::default(),
            indexes: Default::default(),
            controllers: Default::default(),
            manifest,
        })
    }

    fn brings_crd(&self, spec: &interface::Watch) -> bool {
        let mut crds = self.revision.module.info().crds.iter().map(|crd| &crd["spec"]);
        spec.cluster.is_none()
            && crds.any(|crd| crd["group"] == spec.kind().group() && crd["names"]["kind"] == spec.kind)
    }
}
