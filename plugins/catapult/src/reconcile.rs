//! One pass over one original.

use kubegraft_sdk::prelude::*;

use crate::{FINALIZER, SERVICE_CLUSTER, assignment::ServiceClusterAssignment, config::Config, mirror, owner};

pub struct Reconciler<'a> {
    config: &'a Config,
    assignments: Api<ServiceClusterAssignment>,
    originals: Api<DynamicObject>,
    copies: Api<DynamicObject>,
}

impl<'a> Reconciler<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let home = Client::home();
        Ok(Self {
            config,
            assignments: home.api(),
            originals: home.dynamic(config.management_cluster.kind()),
            copies: Client::named(SERVICE_CLUSTER)?.dynamic(config.service_cluster.kind()),
        })
    }

    pub fn reconcile(&self, key: &Key) -> Result<Action> {
        let Some(mut original) = self.originals.get_opt(key)? else { return Ok(Action::Done) };
        if original.namespace().is_none() {
            let kind = &original.kind;
            return Err(
                Error::msg(format!("{kind} is cluster-scoped; set managementCluster to a namespaced kind")).terminal()
            );
        }
        if original.is_deleting() {
            return self.finalize(original).context("handling deletion");
        }
        original.add_finalizer(FINALIZER);
        self.store_finalizers(&mut original)?;

        let assignment = self.assignment(&original)?;
        let Some(namespace) = assignment.ready_namespace() else {
            log::debug("the ServiceClusterAssignment is not ready", &[("assignment", &assignment.key())]);
            return Ok(Action::Requeue);
        };
        let copy_key = Key::namespaced(namespace, original.name());
        match self.copy(&copy_key)? {
            Some(copy) => self.synchronize(original, copy)?,
            None => self.create_copy(&original, &copy_key)?,
        }
        Ok(Action::Done)
    }

    fn create_copy(&self, original: &DynamicObject, key: &Key) -> Result<()> {
        let mut copy = DynamicObject::new(self.copies.kind(), key);
        owner::claim(&mut copy, original)?;
        mirror::body(original, &mut copy);
        self.copies.create(&copy).with_context(|| format!("creating {}", copy.kind))?;
        Ok(())
    }

    fn synchronize(&self, mut original: Stored<DynamicObject>, mut copy: Stored<DynamicObject>) -> Result<()> {
        let (original_kind, copy_kind) = (self.originals.kind().name(), self.copies.kind().name());
        owner::claim(&mut copy, &original).context("setting owner reference")?;
        mirror::body(&original, &mut copy);
        self.copies.update(&mut copy).with_context(|| format!("updating {copy_kind}"))?;

        // `copy` is now the server's reply, so a spec that was just sent counts as not yet observed.
        mirror::status(&copy, &mut original)
            .with_context(|| format!("update observedGeneration, by comparing {copy_kind} to {original_kind}"))?;
        self.originals.update_status(&mut original).with_context(|| format!("updating {original_kind} status"))?;
        Ok(())
    }

    fn finalize(&self, mut original: Stored<DynamicObject>) -> Result<Action> {
        if self.delete_copy(&original)? {
            // No event will say when a copy without the owner labels is gone.
            return Ok(Action::Requeue);
        }
        original.remove_finalizer(FINALIZER);
        self.store_finalizers(&mut original).ignore_not_found()?;
        Ok(Action::Done)
    }

    /// Deletes the copy, and says whether there is one to wait for.
    fn delete_copy(&self, original: &DynamicObject) -> Result<bool> {
        let Some(assignment) = self.assignment(original).ignore_not_found()? else { return Ok(false) };
        let Some(namespace) = assignment.assigned_namespace() else { return Ok(false) };
        let Some(mut copy) = self.copy(&Key::namespaced(namespace, original.name()))? else { return Ok(false) };
        if let Err(conflict) = owner::claim(&mut copy, original) {
            log::info("leaving a copy that has another owner", &[("copy", &copy.key()), ("cause", &conflict)]);
            return Ok(false);
        }
        Ok(copy.is_deleting() || self.copies.delete(&copy).with_context(|| format!("deleting {}", copy.kind))?)
    }

    fn assignment(&self, original: &DynamicObject) -> Result<Stored<ServiceClusterAssignment>> {
        let key = self.config.assignment_key(original.namespace().unwrap_or_default());
        self.assignments.get(&key).context("getting ServiceClusterAssignment")
    }

    fn copy(&self, key: &Key) -> Result<Option<Stored<DynamicObject>>> {
        self.copies.get_opt(key).with_context(|| format!("getting {}", self.copies.kind().name()))
    }

    fn store_finalizers(&self, original: &mut Stored<DynamicObject>) -> Result<()> {
        self.originals.update(original).with_context(|| format!("updating {} finalizers", original.kind))?;
        Ok(())
    }
}
