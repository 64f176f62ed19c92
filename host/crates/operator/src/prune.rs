//! Finds and deletes what `kubegraft manifests` printed for revisions that can no longer run.

use std::{collections::BTreeSet, fmt, time::Duration};

use anyhow::{Context, Result};
use http::Method;
use jiff::Timestamp;
use kubegraft_api::{
    Error,
    interface::GoDuration,
    model::{Key, Kind, Object, Query},
};
use kubegraft_informer::client::{Client, Request};
use serde_json::json;

use super::{
    FinalizerScope, PluginObject, Spec, crd,
    manifests::{
        is_short_hash,
        metadata::{CLUSTER_ANNOTATION, HOST_NAMESPACE_LABEL, PLUGIN_LABEL},
        rbac::role_name_prefix,
        webhooks::ROLE_SUFFIX,
    },
    removal::FINALIZER,
    spec::TENANT_ROLE_SUFFIX,
    webhooks::has_webhooks,
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// Bindings go first, so that an interrupted run leaves none that a later role of the same name would revive.
const KINDS: [(&str, &str, Part); 6] = [
    (RBAC, "ClusterRoleBinding", Part::Role),
    (RBAC, "RoleBinding", Part::Role),
    (RBAC, "ClusterRole", Part::Role),
    (RBAC, "Role", Part::Role),
    ("v1", "ConfigMap", Part::Module),
    ("v1", "ServiceAccount", Part::Account),
];

/// What an object is to a Plugin. A binding has the name of its role, and goes with it.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Role,
    Module,
    Account,
}

/// What no revision of any Plugin names.
#[derive(Default)]
pub struct Plan {
    /// What can be deleted, in the order in which to do it.
    pub unneeded: Vec<Printed>,
    /// What stays all the same, each with the reason.
    pub skipped: Vec<(Printed, String)>,
    /// The Plugins that are gone, and have left some of those objects.
    pub gone: BTreeSet<String>,
}

/// An object that `manifests` printed.
pub struct Printed {
    kind: Kind,
    part: Part,
    plugin: String,
    object: Object,
}

impl Plan {
    /// Looks at the objects of one Plugin, or of all those of the host's namespace.
    pub async fn make(client: &Client, namespace: &str, only: Option<&str>, min_age: Duration) -> Result<Self> {
        // The Plugins are read last, so that they are at least as new as the objects that were applied before them.
        let printed = Printed::list(client, namespace).await?;
        let plugins = match PluginObject::list(client, namespace).await {
            // All of kubegraft may have been uninstalled. But Plugins of another API version would still need their roles.
            Err(error) if error.downcast_ref().is_some_and(Error::is_not_served) => {
                if client.resources_in(crd::kind().group()).await?.iter().any(|other| other.kind.is(&crd::kind())) {
                    return Err(error);
                }
                Vec::new()
            }
            listed => listed?,
        };
        let mut plan = Self::default();
        for printed in printed.into_iter().filter(|printed| only.is_none_or(|only| only == printed.plugin)) {
            if plugins.iter().flat_map(revisions).any(|spec| printed.is_named_by(spec)) {
                continue;
            }
            let owner = plugins.iter().find(|plugin| plugin.name == printed.plugin);
            let reason = match owner {
                Some(_) if printed.part == Part::Account => continue,
                Some(owner) if printed.object.key.name.ends_with(ROLE_SUFFIX) && has_webhooks(owner) => continue,
                Some(owner) => reason_to_wait(owner, printed.part).map(str::to_owned),
                // Such a role may as well serve a Plugin of another cluster.
                None if only.is_none() && printed.object.label(PLUGIN_LABEL).is_none() => {
                    Some(format!("it has no label; if it was for a Plugin that is gone, name {}", printed.plugin))
                }
                None => None,
            };
            let young = (printed.age() < min_age)
                .then(|| format!("it is less than {} old, so its Plugin may be about to name it", GoDuration(min_age)));
            match reason.or(young) {
                Some(reason) => plan.skipped.push((printed, reason)),
                None => {
                    plan.gone.extend(owner.is_none().then(|| printed.plugin.clone()));
                    plan.unneeded.push(printed);
                }
            }
        }
        Ok(plan)
    }
}

/// Returns the spec of each revision that runs, is to run, or may be rolled back to.
fn revisions(plugin: &PluginObject) -> impl Iterator<Item = &Spec> {
    let previous = plugin.status.rollout.as_ref().and_then(|rollout| rollout.previous.as_ref());
    [&plugin.spec].into_iter().chain(plugin.status.active.iter().chain(previous).map(|revision| &revision.spec))
}

/// Says why a Plugin may need more than its revisions name.
fn reason_to_wait(plugin: &PluginObject, part: Part) -> Option<&'static str> {
    if plugin.is_terminating {
        Some("its Plugin is being deleted, and may still have to clean up")
    } else if plugin.problem.is_some() {
        Some("its Plugin has a field that this version of kubegraft cannot read")
    } else if plugin.status.observed_generation != plugin.generation {
        Some("no host has seen its Plugin's latest spec yet")
    } else if plugin.status.is_restoring() {
        Some("its Plugin is still restoring objects after a rollback")
    } else if part == Part::Role && revisions(plugin).any(|spec| spec.roles.is_empty()) {
        Some("a revision of its Plugin lists no spec.roles, and so may need any role")
    } else {
        None
    }
}

impl Printed {
    async fn list(client: &Client, namespace: &str) -> Result<Vec<Self>> {
        let mut printed = Vec::new();
        for (api_version, name, part) in KINDS {
            let kind = Kind::new(api_version, name);
            let list = async {
                let resource = client.resolve(&kind).await?;
                // The roles of an earlier release have no label to select them by.
                let query = Query { namespace: (part != Part::Role).then(|| namespace.to_owned()), ..Query::default() };
                client.list_all(&resource, &Request::select(&resource, &query)?.metadata_list_only(true)).await
            };
            for object in list.await.with_context(|| format!("cannot list the {name}s"))? {
                if let Some(plugin) = plugin_of(&object, part, namespace).map(str::to_owned) {
                    printed.push(Self { kind: kind.clone(), part, plugin, object });
                }
            }
        }
        Ok(printed)
    }

    fn is_named_by(&self, spec: &Spec) -> bool {
        let key = &self.object.key;
        match self.part {
            Part::Role => spec.roles.iter().any(|role| Key::new(role.namespace.as_deref(), &role.name) == *key),
            Part::Module => spec.source.config_map.as_ref().is_some_and(|map| *map.name == *key.name),
            Part::Account => *spec.service_account_name == *key.name,
        }
    }

    /// The time of creation is rounded down to a second, so one is taken off.
    fn age(&self) -> Duration {
        let age = self
            .object
            .created_at()
            .and_then(|created| Duration::try_from(Timestamp::now().duration_since(created)).ok());
        age.unwrap_or_default().saturating_sub(Duration::from_secs(1))
    }

    /// Deletes this very object, and not another that has taken its name since it was listed.
    pub async fn delete(&self, client: &Client) -> Result<(), Error> {
        let (resource, key) = (client.resolve(&self.kind).await?, &self.object.key);
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": self.object.uid}});
        let request = Request::to(&resource, key.namespace.as_deref(), Some(&key.name), None)?;
        match client.send_to(&resource, &request.with_body(Method::DELETE, options.to_string())).await {
            Err(error) if error.is_not_found() => return Ok(()),
            deleted => deleted?,
        };
        if self.object.finalizers().iter().any(|finalizer| finalizer == FINALIZER) {
            let Kind { api_version, kind } = self.kind.clone();
            let hold = FinalizerScope { name: FINALIZER.to_owned(), api_version, kind, ..Default::default() };
            hold.release(client, key).await?;
        }
        Ok(())
    }
}

impl fmt::Display for Printed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind, self.object.key)
    }
}

/// Returns the Plugin that an object was printed for. Labels get copied, so its name must fit too.
fn plugin_of<'a>(object: &'a Object, part: Part, namespace: &str) -> Option<&'a str> {
    let (name, labelled) = (&*object.key.name, object.label(PLUGIN_LABEL));
    let hashed = |name: &'a str, separator: char| {
        name.rsplit_once(separator).filter(|(_, hash)| is_short_hash(hash)).map(|(plugin, _)| plugin)
    };
    let host_namespace = object.label(HOST_NAMESPACE_LABEL);
    if object.has_annotation(CLUSTER_ANNOTATION) || host_namespace.is_some_and(|other| other != namespace) {
        return None;
    }
    let named = match part {
        Part::Role => match name.strip_prefix(role_name_prefix(namespace).as_str())? {
            // An earlier release gave all versions one role, with no hash and no label.
            plugin if labelled.is_none() && !plugin.contains(':') => return Some(plugin),
            // The tenants' bindings of this role are the administrator's.
            rest if rest.ends_with(TENANT_ROLE_SUFFIX) && object.key.namespace.is_none() => {
                rest.strip_suffix(TENANT_ROLE_SUFFIX)?
            }
            rest => rest.strip_suffix(ROLE_SUFFIX).or_else(|| hashed(rest, ':'))?,
        },
        Part::Module => hashed(name, '-')?,
        Part::Account => host_namespace.and(Some(name))?,
    };
    labelled.filter(|labelled| *labelled == named)
}
