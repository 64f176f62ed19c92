//! Keeps the one instance of a plugin whose calls depend on what earlier ones have left in memory.

use std::sync::Arc;

use kubegraft_common::memory::{Claim, Hold, Idle};
use tokio::sync::{Mutex, Notify, OwnedSemaphorePermit};
use wasmtime::{Store, component::Instance};

use crate::{Fault, engine::Shared, guest::StoreData};

#[derive(Default)]
pub(super) struct SingleInstance {
    /// A call holds the lock throughout. One that traps or is cancelled leaves no instance behind.
    pub place: Mutex<Place>,
    /// This is notified when an instance is made in the place of one that was lost.
    pub restarted: Arc<Notify>,
}

#[derive(Default)]
pub(super) struct Place {
    idle: Option<Idle<(Store<StoreData>, Instance)>>,
    /// Its room in the pool between calls. It has that from the first call on.
    slots: Option<OwnedSemaphorePermit>,
}

impl Place {
    /// Moves the instance's memory to `hold`. It returns None if the caller must make an instance.
    pub async fn take(
        &mut self,
        (sandbox, slots): (&Shared, u32),
        hold: &mut Hold,
        restarted: &Notify,
    ) -> Result<Option<(Store<StoreData>, Instance)>, Fault> {
        if self.slots.is_none() {
            self.slots = Some(sandbox.idle_slots.clone().try_acquire_many_owned(slots).map_err(|_| Fault::NoRoom)?);
            return Ok(None);
        }
        if let Some((store, instance)) = self.idle.take().and_then(Idle::take)
            && hold.resize(store.data().memory.charge()).await.is_ok()
        {
            return Ok(Some((store, instance)));
        }
        restarted.notify_one();
        Ok(None)
    }

    pub fn discard(&mut self) {
        self.idle = None;
    }

    pub fn keep(&mut self, claim: &Claim, store: Store<StoreData>, instance: Instance) {
        self.idle = Some(claim.keep_idle(store.data().memory.charge(), (store, instance)));
    }
}
