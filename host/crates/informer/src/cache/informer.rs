//! A shared informer: one watch of the API server, and the views that it serves.

use std::sync::{
    Arc, Weak,
    atomic::{
        AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use kubegraft_api::{
    interface::Resource,
    model::{Event, Kind, Object, Query},
};
use parking_lot::RwLock;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cache,
    store::Store,
    usage::{NO_ROOM, Usage},
    view::View,
};
use crate::client::{Client, ClusterKindId};

/// Which objects an informer caches.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Scope {
    pub kind: Kind,
    pub query: Query,
    pub metadata_only: bool,
    pub managed_fields: bool,
}

impl Scope {
    /// Its objects have no `managedFields`.
    pub fn new(kind: Kind, query: Query, metadata_only: bool) -> Self {
        Self { kind, query, metadata_only, managed_fields: false }
    }

    /// It is false for an equal scope, or two informers could each make way for the other.
    pub(super) fn is_wider_than(&self, other: &Self) -> bool {
        (&self.kind, self.metadata_only, self.managed_fields)
            == (&other.kind, other.metadata_only, other.managed_fields)
            && self.query.includes(&other.query)
            && !other.query.includes(&self.query)
    }
}

/// Whether an informer's store is up to date.
#[derive(Clone, Debug)]
pub enum SyncState {
    Listing,
    Synced,
    /// The reflector retries with a backoff.
    Failing(kubegraft_api::Error),
}

impl SyncState {
    /// Whether it fails for a reason that an informer of another scope need not share.
    pub(super) fn is_refused(&self) -> bool {
        matches!(self, Self::Failing(error) if error.code == 403 || error.code == NO_ROOM)
    }
}

/// A store and the task that fills it. The task ends when the last [`Source`] is dropped.
pub(super) struct SharedInformer {
    pub state: Arc<InformerState>,
    _reflector: AbortOnDropHandle<()>,
}

type Views = Vec<(u64, Weak<View>)>;

/// What the reflector writes and everyone else reads.
pub(super) struct InformerState {
    /// The client of each view that has the right to this whole scope. The reflector uses the first.
    pub holders: watch::Sender<Vec<Client>>,
    pub scope: Scope,
    pub store: RwLock<Store>,
    /// What the last list covered. It is `None` while the cluster does not serve the kind.
    pub resolved: RwLock<Option<Arc<ResolvedScope>>>,
    /// This is notified after each change to the store.
    pub progress: Notify,
    pub usage: Option<Arc<Usage>>,
    sync_state: RwLock<SyncState>,
    /// With the id of each one's [`Source`]. No lock is held while a view is called, as that may drop it.
    views: RwLock<Arc<Views>>,
    /// How many changes are in the store whose events some view has yet to get.
    undelivered: AtomicU64,
    cache: Weak<Cache>,
    kind_id: ClusterKindId,
}

/// A scope after discovery. For a cluster-scoped kind, the query has no namespace.
pub struct ResolvedScope {
    pub resource: Arc<Resource>,
    pub query: Query,
}

impl ResolvedScope {
    pub(super) fn new(resource: Arc<Resource>, query: &Query) -> Arc<Self> {
        let namespace = resource.scope(query.namespace.as_deref()).map(str::to_owned);
        Arc::new(Self { resource, query: Query { namespace, ..query.clone() } })
    }
}

impl SharedInformer {
    pub fn start(cache: &Arc<Cache>, kind_id: ClusterKindId, scope: Scope) -> Arc<Self> {
        let state = Arc::new(InformerState {
            holders: watch::Sender::default(),
            scope,
            store: RwLock::default(),
            resolved: RwLock::default(),
            progress: Notify::new(),
            usage: cache.usage.clone(),
            sync_state: RwLock::new(SyncState::Listing),
            views: RwLock::default(),
            undelivered: AtomicU64::new(0),
            cache: Arc::downgrade(cache),
            kind_id,
        });
        state.usage.iter().for_each(|usage| usage.register(&state));
        let reflector = AbortOnDropHandle::new(tokio::spawn((cache.reflector)(state.clone())));
        Arc::new(Self { state, _reflector: reflector })
    }
}

impl InformerState {
    /// Changes the store before it tells the views, so that a reconcile that they queue sees the change.
    pub fn update(&self, change: impl FnOnce(&mut Store, &mut Vec<Event>)) {
        let mut events = Vec::new();
        let mut store = self.store.write();
        let before = store.bytes();
        change(&mut store, &mut events);
        self.usage.iter().for_each(|usage| usage.record(before, store.bytes()));
        self.undelivered.fetch_add((!events.is_empty()).into(), SeqCst);
        drop(store);
        self.progress.notify_waiters();
        if !events.is_empty() {
            self.each_view(|source, view| events.iter().for_each(|event| view.deliver(source, event)));
            self.undelivered.fetch_sub(1, SeqCst);
        }
    }

    pub fn is_delivering(&self) -> bool {
        self.undelivered.load(SeqCst) > 0
    }

    /// Whether any view expects its plugin to read the object's body.
    pub fn needs_body(&self, object: &Object) -> bool {
        let mut is_needed = false;
        self.each_view(|_, view| is_needed = is_needed || view.needs_body(object));
        is_needed
    }

    pub fn sync_state(&self) -> SyncState {
        self.sync_state.read().clone()
    }

    pub fn is_synced(&self) -> bool {
        matches!(*self.sync_state.read(), SyncState::Synced)
    }

    pub fn set_sync_state(&self, state: SyncState) {
        *self.sync_state.write() = state;
        self.notify_views();
        if let Some(cache) = self.cache.upgrade().filter(|_| self.is_synced()) {
            cache.offer(self.kind_id, &self.scope);
        }
    }

    /// Whether a narrower view is as well served by this informer as by one of its own.
    pub fn can_serve_narrower(&self) -> bool {
        // A 500 may be about an object that the view leaves out, such as one that cannot be converted.
        let state = self.sync_state();
        let is_failing = state.is_refused() || matches!(state, SyncState::Failing(error) if error.code == 500);
        !self.holders.borrow().is_empty() && !is_failing && !self.store.read().is_over_share()
    }

    /// Whether a reader can move here from `other` without going back in time.
    pub fn has_caught_up_with(&self, other: &Self) -> bool {
        let Some((version, at)) = other.store.read().last_change() else { return true };
        let is_synced = self.is_synced();
        let store = self.store.read();
        is_synced && (store.version >= version || store.listed_at > Some(at))
    }

    /// Has each view choose its informers again.
    pub fn notify_views(&self) {
        self.each_view(|_, view| view.changed.notify_one());
    }

    fn each_view(&self, mut visit: impl FnMut(u64, &View)) {
        let views = self.views.read().clone();
        for (source, view) in views.iter() {
            view.upgrade().iter().for_each(|view| visit(*source, view));
        }
    }
}

impl Drop for InformerState {
    fn drop(&mut self) {
        let bytes = self.store.get_mut().bytes();
        self.usage.iter().for_each(|usage| usage.record(bytes, 0));
    }
}

/// One view's use of one informer.
pub(super) struct Source {
    pub id: u64,
    pub informer: Arc<SharedInformer>,
    /// It is None if the informer is wider than the view, whose account then must not be used for it.
    holder: Option<Client>,
}

impl Source {
    pub fn new(informer: Arc<SharedInformer>, view: &Arc<View>, is_holder: bool) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::make_mut(&mut informer.state.views.write()).push((id, Arc::downgrade(view)));
        let holder = is_holder.then(|| view.client.clone());
        if let Some(client) = &holder {
            informer.state.holders.send_modify(|holders| holders.push(client.clone()));
        }
        Arc::new(Self { id, informer, holder })
    }

    pub fn state(&self) -> &InformerState {
        &self.informer.state
    }

    pub fn is_holder(&self) -> bool {
        self.holder.is_some()
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        let state = self.state();
        Arc::make_mut(&mut state.views.write()).retain(|(id, _)| *id != self.id);
        let Some(client) = &self.holder else { return };
        state.holders.send_modify(|holders| {
            if let Some(position) = holders.iter().rposition(|holder| holder.has_account_of(client)) {
                holders.remove(position);
            }
        });
        state.notify_views();
    }
}
