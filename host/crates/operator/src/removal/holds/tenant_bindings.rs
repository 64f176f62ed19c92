//! Holds the RoleBindings that have the name of a Plugin's tenant role, in whichever namespaces they are.
//!
//! The spec does not list them, and there may be thousands. One watch follows them all, so a binding costs requests
//! only when it appears and when it is deleted.

use std::{collections::HashMap, future::pending, time::Duration};

use kubegraft_api::{Error, model::Object};
use kubegraft_common::rate_limit::Backoff;
use kubegraft_informer::{
    cache::{InformerHandle, Scope},
    client::Client,
};
use tokio::time::{Instant, timeout_at};

use super::{
    Holds, IDLE, PLUGIN_FOLLOWS_WITHIN,
    namespace::{NamespaceState, log_clean_up},
};
use crate::{
    PluginObject,
    removal::{
        FINALIZER, accounts, is_protected,
        metadata::{Metadata, add_finalizer, remove_finalizer},
        roles::{binding_kind, current_specs, is_held, named},
    },
};

const LOOK_AGAIN: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(20) };

/// A binding that has yet to be held, or to be released.
#[derive(Clone, Copy)]
struct Unsettled {
    since: Instant,
    due: Instant,
    looks: u32,
}

impl Holds {
    /// It never returns. The bindings are released with the tenant role, once no revision needs that.
    pub(super) async fn keep_tenant_bindings(&self) {
        let mut updates = self.updates.clone();
        loop {
            let plugin = updates.borrow_and_update().clone();
            let wanted = tenant_role(&plugin);
            let follow = async {
                match wanted.zip(accounts(&self.context, &plugin).into_iter().next()) {
                    Some(((role, _), client)) => self.follow(&client, role).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = follow => {}
                Ok(()) = async { updates.wait_for(|now| tenant_role(now) != wanted).await.map(drop) } => {}
            }
        }
    }

    async fn follow(&self, client: &Client, role: &str) {
        let Ok(query) = named(role) else { return pending().await };
        let watch = InformerHandle::unshared(client, Scope::new(binding_kind(), query, true));
        let (changed, _subscription) = watch.changes();
        let mut unsettled: HashMap<(Box<str>, bool), Unsettled> = HashMap::new();
        loop {
            let mut bindings = watch.snapshot();
            bindings.retain(|binding| binding.is_terminating == is_held(binding));
            // A revocation goes first.
            bindings.sort_by_key(|binding| !binding.is_terminating);
            let earlier = std::mem::take(&mut unsettled);
            for binding in bindings {
                let (id, now) = ((binding.uid.clone(), binding.is_terminating), Instant::now());
                let mut entry = earlier.get(&id).copied().unwrap_or(Unsettled { since: now, due: now, looks: 0 });
                if entry.due <= now {
                    if let Err(error) = self.settle(client, &binding, entry).await {
                        tracing::debug!(binding = %binding.key, %error, "cannot hold or release a tenant's binding");
                    }
                    entry.due = Instant::now() + LOOK_AGAIN.delay(entry.looks);
                    entry.looks = entry.looks.saturating_add(1);
                }
                unsettled.insert(id, entry);
            }
            let due = unsettled.values().map(|entry| entry.due).min();
            let _ = timeout_at(due.unwrap_or_else(|| Instant::now() + IDLE), changed.notified()).await;
        }
    }

    async fn settle(&self, client: &Client, binding: &Object, entry: Unsettled) -> Result<(), Error> {
        let _writing = self.holds.lock().await;
        let metadata = Metadata::new(client, client.resolve(&binding_kind()).await?, &binding.key);
        if !binding.is_terminating {
            return metadata.edit(|live| add_finalizer(live, FINALIZER)).await.map(drop);
        }
        let plugin = self.updates.borrow().clone();
        let namespace = binding.key.namespace.as_deref().unwrap_or_default();
        let is_needed = match NamespaceState::read(&self.context, &plugin, namespace).await? {
            NamespaceState::Active => entry.since.elapsed() < PLUGIN_FOLLOWS_WITHIN || self.is_deleted(&plugin).await,
            NamespaceState::CleaningUp => {
                if entry.looks == 0 {
                    log_clean_up(namespace);
                }
                true
            }
            NamespaceState::CleanedUp => false,
        };
        if !is_needed {
            metadata.edit(|live| remove_finalizer(live, FINALIZER)).await?;
        }
        Ok(())
    }
}

/// Returns the name of the tenant role whose bindings are to be held, and the account that does it.
fn tenant_role(plugin: &PluginObject) -> Option<(&str, &str)> {
    let specs = current_specs(plugin);
    let role = specs.iter().copied().flat_map(|spec| &spec.roles).find(|role| role.is_tenant_role())?;
    let account = specs.first().copied()?.service_account_name.as_str();
    is_protected(plugin).then_some((role.name.as_str(), account))
}
