//! Puts the host's finalizer on a plugin's role and its binding, and takes it off again.
//!
//! The right to do that comes from the pair itself, and ends as soon as either of the two is gone. So the order of the
//! requests matters throughout.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kubegraft_api::{
    Error,
    interface::Verb,
    model::{Key, Kind, Object, Query},
};
use kubegraft_informer::client::{Client, Request};

use super::{
    FINALIZER, RELEASED_AT_ONCE,
    metadata::{Metadata, add_finalizer, has_finalizer, remove_finalizer},
};
use crate::{Phase, PluginObject, RoleRef, Spec};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const FOREGROUND_ATTEMPTS: u32 = 3;

/// Returns the specs of the revisions that run or may run, beginning with the active one.
pub(crate) fn current_specs(plugin: &PluginObject) -> Vec<&Spec> {
    let active = plugin.status.active.as_ref().map(|active| &active.spec);
    let previous = plugin.status.rollout_in(Phase::Observing).and_then(|rollout| rollout.previous.as_ref());
    let converter = plugin.converter.as_ref().map(|converter| &converter.spec);
    [active, Some(&plugin.spec), previous.map(|previous| &previous.spec), converter].into_iter().flatten().collect()
}

/// Returns the current specs, and then those that the history has, newest first.
pub(crate) fn recorded_specs(plugin: &PluginObject) -> Vec<&Spec> {
    let mut specs = current_specs(plugin);
    specs.extend(plugin.status.history.iter().rev().filter_map(|entry| entry.spec.as_ref()));
    specs
}

pub(crate) fn named_by(specs: &[&Spec]) -> BTreeSet<RoleRef> {
    specs.iter().flat_map(|spec| &spec.roles).cloned().collect()
}

/// A tenant role comes first, because the right to release it comes from one of the others.
pub(crate) fn in_release_order(roles: &BTreeSet<RoleRef>) -> Vec<&RoleRef> {
    let mut roles = Vec::from_iter(roles);
    roles.sort_by_key(|role| !role.is_tenant_role());
    roles
}

pub(super) fn binding_kind() -> Kind {
    Kind::new(RBAC, "RoleBinding")
}

/// Selects the objects of one name in all namespaces, which a rule with `resourceNames` can allow.
pub(super) fn named(name: &str) -> Result<Query, Error> {
    Ok(Query { fields: format!("metadata.name={name}").parse().map_err(Error::bad_request)?, ..Query::default() })
}

pub(super) fn is_held(object: &Object) -> bool {
    object.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// A role and the binding of the same name, as they were when they were read.
pub(crate) struct BoundRole {
    client: Client,
    name: String,
    role: Part,
    /// None for a tenant role, whose bindings are held one by one.
    binding: Option<Part>,
}

struct Part {
    metadata: Metadata,
    /// None if the object does not exist.
    seen: Option<ObjectMeta>,
}

impl Part {
    async fn read(client: &Client, kind: &str, key: &Key) -> Result<Self, Error> {
        let metadata = Metadata::new(client, client.resolve(&Kind::new(RBAC, kind)).await?, key);
        let seen = metadata.get().await?;
        Ok(Self { metadata, seen })
    }

    fn is_held(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| has_finalizer(seen, FINALIZER))
    }

    fn is_terminating(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.deletion_timestamp.is_some())
    }
}

impl BoundRole {
    /// Uses the first of `clients` that may read the pair. The error is a 403 if there is none.
    pub async fn read(clients: &[Client], role: &RoleRef) -> Result<Self, Error> {
        let key = Key::new(role.namespace.as_deref(), &role.name);
        let kind = if key.namespace.is_some() { "Role" } else { "ClusterRole" };
        let mut refusal = Error::forbidden("the plugin has no account of its own");
        for client in clients {
            match Part::read(client, kind, &key).await {
                Ok(part) => {
                    let binding = match role.is_tenant_role() {
                        true => None,
                        false => Some(Part::read(client, &format!("{kind}Binding"), &key).await?),
                    };
                    return Ok(Self { client: client.clone(), name: role.name.clone(), role: part, binding });
                }
                Err(error) if error.code == 403 => refusal = error,
                Err(error) => return Err(error),
            }
        }
        Err(refusal)
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        [&self.role].into_iter().chain(&self.binding)
    }

    pub fn exists(&self) -> bool {
        self.parts().all(|part| part.seen.is_some())
    }

    /// Whether either of the two has the host's finalizer.
    pub fn is_held(&self) -> bool {
        self.parts().any(Part::is_held)
    }

    /// Whether either of the two is being deleted.
    pub fn is_terminating(&self) -> bool {
        self.parts().any(Part::is_terminating)
    }

    /// Holds both, and returns true. It holds neither if it would lack a right to release them.
    pub async fn hold(&self) -> Result<bool, Error> {
        if self.parts().all(Part::is_held) {
            return Ok(true);
        }
        let mut rights = vec![(&self.role, Verb::Patch)];
        if let Some(binding) = &self.binding {
            rights.extend([(&self.role, Verb::Delete), (binding, Verb::Patch)]);
        }
        for (part, verb) in rights {
            if !part.metadata.may(verb).await? {
                return Ok(false);
            }
        }
        if let Some(binding) = &self.binding {
            // The garbage collector must know of the owner before the role is released, and so it is set this early.
            let hold_binding = |binding: &mut ObjectMeta| {
                add_finalizer(binding, FINALIZER);
                self.set_owner(binding);
            };
            binding.metadata.edit(hold_binding).await?;
        }
        self.role.metadata.edit(|role| add_finalizer(role, FINALIZER)).await?;
        Ok(true)
    }

    /// Releases both. If this is interrupted, reading the pair again and releasing it goes on from there.
    pub async fn release(&self) -> Result<(), Error> {
        let Some(binding) = self.binding.as_ref().filter(|binding| binding.is_held()) else {
            return self.release_role().await;
        };
        if self.role.is_terminating() && self.role.is_held() {
            if !binding.is_terminating() {
                self.release_binding(binding).await?;
                return self.release_role().await;
            }
            // Whichever went first would end the right to release the other. So the garbage collector is made to
            // keep the role until the binding is gone.
            binding.metadata.edit(|binding| self.set_owner(binding)).await?;
            self.release_role_to_collector().await?;
        } else {
            self.release_role().await?;
        }
        self.release_binding(binding).await
    }

    /// Releases it when no revision needs it any more, after the tenants' bindings if it is a tenant role.
    pub async fn release_for_good(&self) -> Result<(), Error> {
        if self.binding.is_none() {
            let resource = self.client.resolve(&binding_kind()).await?;
            let request = Request::select(&resource, &named(&self.name)?)?.metadata_list_only(true);
            let mut held = self.client.list_all(&resource, &request).await?;
            held.retain(is_held);
            for batch in held.chunks(RELEASED_AT_ONCE) {
                let mut releases = Vec::new();
                for binding in batch {
                    let metadata = Metadata::new(&self.client, resource.clone(), &binding.key);
                    releases.push(async move { metadata.edit(|live| remove_finalizer(live, FINALIZER)).await });
                }
                try_join_all(releases).await?;
            }
        }
        self.release().await
    }

    async fn release_role(&self) -> Result<(), Error> {
        if self.role.is_held() {
            self.role.metadata.edit(|role| remove_finalizer(role, FINALIZER)).await?;
        }
        Ok(())
    }

    /// The namespace controller repeats its own delete every few seconds, which takes the collector's finalizer off.
    async fn release_role_to_collector(&self) -> Result<(), Error> {
        let uid = self.role.seen.as_ref().and_then(|role| role.uid.as_deref());
        let release_if_kept = |role: &mut ObjectMeta| {
            if has_finalizer(role, "foregroundDeletion") {
                remove_finalizer(role, FINALIZER);
            }
        };
        for _ in 0..FOREGROUND_ATTEMPTS {
            self.role.metadata.delete_in_foreground(uid).await?;
            if self.role.metadata.edit(release_if_kept).await?.is_some() {
                return Ok(());
            }
        }
        self.release_role().await
    }

    async fn release_binding(&self, binding: &Part) -> Result<(), Error> {
        let release = |binding: &mut ObjectMeta| {
            remove_finalizer(binding, FINALIZER);
            binding.owner_references = Some(self.other_owners(binding));
        };
        binding.metadata.edit(release).await.map(drop)
    }

    /// Makes the role the binding's owner.
    fn set_owner(&self, binding: &mut ObjectMeta) {
        let Some(ObjectMeta { name: Some(name), uid: Some(uid), .. }) = &self.role.seen else { return };
        let mut owners = self.other_owners(binding);
        owners.push(OwnerReference {
            api_version: RBAC.to_owned(),
            kind: self.role.metadata.resource().kind.kind.clone(),
            name: name.clone(),
            uid: uid.clone(),
            block_owner_deletion: Some(true),
            controller: None,
        });
        binding.owner_references = Some(owners);
    }

    fn other_owners(&self, binding: &ObjectMeta) -> Vec<OwnerReference> {
        let kind = &self.role.metadata.resource().kind.kind;
        let mut owners = binding.owner_references.clone().unwrap_or_default();
        owners.retain(|owner| owner.kind != *kind || Some(&owner.name) != binding.name.as_ref());
        owners
    }
}
