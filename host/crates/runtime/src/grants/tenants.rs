//! Follows the namespaces of a confined revision, and its account's rights in each.
//!
//! A namespace is *selected* if the confinement allows it, and *served* while the account also has its rights there.
//! Rights that the account has cluster-wide are reviewed once for all. The others are reviewed when a namespace is
//! first selected, and again when it is used after the review has lapsed. So an idle tenant costs no requests.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use kubegraft_api::{
    Error,
    interface::{Resource, Verb},
    model::{Kind, Query},
};
use kubegraft_common::rate_limit::Backoff;
use kubegraft_informer::{
    cache::{Bodies, Cache, InformerHandle, MAX_SEPARATE_WATCHES, Namespaces, Scope, SyncState},
    client::Client,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    Confinement, RbacRight,
    review::{RETRY_AFTER, REVIEW_EVERY, REVIEW_LASTS, denied_among, first_denied, refusal},
};

/// So many idle namespaces are reviewed in each round, so that the status of a plugin with few is never stale.
const IDLE_REVIEWS_PER_ROUND: usize = 2;
/// Rights that the account lacks cluster-wide are asked about only once in this many rounds.
const ROUNDS_PER_WIDENING: u32 = 15;
const NAMESPACES_AT_ONCE: usize = 4;
/// A new tenant's RoleBinding usually follows its namespace within moments.
const DENIED_RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(4) };
const MAX_NAMED: usize = 10;

/// What a revision needs in each of its namespaces. These rights have no namespace.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct TenantRights {
    pub to_watch: BTreeSet<RbacRight>,
    /// The API server enforces these itself, so they are reviewed only before a namespace is served.
    pub others: Vec<RbacRight>,
}

/// It keeps its last value once the revision has ended.
pub(crate) type ServedNamespaces = watch::Receiver<Arc<BTreeSet<String>>>;

pub(crate) struct Tenants {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    client: Client,
    /// The account, as a message names it.
    who: String,
    rights: TenantRights,
    names: Option<BTreeSet<String>>,
    /// The Namespace objects that match the selector, if there is one.
    matching: Option<Arc<InformerHandle>>,
    state: Mutex<State>,
    /// Each watch, with its rights. This is locked while they are told of a change.
    watches: Mutex<Vec<(Weak<InformerHandle>, Vec<RbacRight>)>>,
    /// The task has something to do.
    wake: Notify,
    served: watch::Sender<Arc<BTreeSet<String>>>,
}

#[derive(Default)]
struct State {
    selected: BTreeMap<String, Tenant>,
    cluster_wide: BTreeSet<RbacRight>,
    /// What has just left `cluster_wide`. Watches go on relying on it until it is known which namespaces remain.
    revoked: BTreeSet<RbacRight>,
    /// When the last review of `cluster_wide` was begun.
    cluster_wide_at: Option<Instant>,
}

struct Tenant {
    standing: Standing,
    /// It is locked during a review, so that calls which wait for one share it.
    reviewing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
enum Standing {
    Unreviewed,
    /// The rights that the account lacks cluster-wide were confirmed here at this time, if they have not changed since.
    Served(Option<Instant>),
    Denied {
        rights: Vec<RbacRight>,
        due: Instant,
        reviews: u32,
    },
}

fn is_fresh(reviewed_at: Option<Instant>) -> bool {
    reviewed_at.is_some_and(|at| at.elapsed() < REVIEW_LASTS)
}

impl Tenants {
    /// Returns once every selected namespace has been reviewed.
    pub async fn start(
        cache: &Cache,
        client: Client,
        who: String,
        confinement: &Confinement,
        rights: TenantRights,
    ) -> Result<Arc<Self>, Error> {
        let matching = confinement.selector.clone().map(|labels| {
            let query = Query { labels, ..Query::default() };
            let scope = Scope::new(Kind::new("v1", "Namespace"), query, true);
            cache.unshared().watch(&client, scope, Bodies::All, None)
        });
        if let Some(mut state) = matching.as_ref().map(|watch| watch.sync_state())
            && let Ok(SyncState::Failing(error)) =
                state.wait_for(|state| !matches!(state, SyncState::Listing)).await.map(|state| state.clone())
        {
            return Err(error);
        }
        let shared = Arc::new(Shared {
            client,
            who,
            rights,
            names: confinement.names.clone(),
            matching,
            state: Mutex::default(),
            watches: Mutex::default(),
            wake: Notify::new(),
            served: watch::Sender::default(),
        });
        let TenantRights { to_watch, others } = &shared.rights;
        shared.review_cluster_wide(to_watch.iter().chain(others).cloned().collect()).await?;
        shared.select();
        shared.review_all(shared.due(0).0).await?;
        let task = tokio::spawn(shared.clone().follow().in_current_span());
        Ok(Arc::new(Self { shared, _task: AbortOnDropHandle::new(task) }))
    }

    pub fn rights(&self) -> &TenantRights {
        &self.shared.rights
    }

    /// Keeps a watch on the served namespaces. It needs `rights` in each.
    pub fn watch(
        &self,
        rights: Vec<RbacRight>,
        open: impl FnOnce(Namespaces) -> Arc<InformerHandle>,
    ) -> Arc<InformerHandle> {
        let mut watches = self.shared.watches.lock();
        let watch = open(self.shared.namespaces_for(&rights));
        watches.retain(|(watch, _)| watch.strong_count() > 0);
        watches.push((Arc::downgrade(&watch), rights));
        watch
    }

    pub fn selects(&self, namespace: &str) -> bool {
        self.shared.state.lock().selected.contains_key(namespace)
    }

    pub fn served(&self) -> Arc<BTreeSet<String>> {
        self.shared.served.borrow().clone()
    }

    pub fn follow_served(&self) -> ServedNamespaces {
        self.shared.served.subscribe()
    }

    /// Whether one list of the whole cluster is allowed, and likely to cost less than one in each namespace.
    pub fn should_list_cluster(&self, resource: &Resource) -> bool {
        let (group, plural) = (resource.kind.group(), &resource.plural);
        let allows = |it: &RbacRight| {
            matches!(it.verb, Verb::List | Verb::Any) && (&*it.group, &it.resource, &it.name) == (group, plural, &None)
        };
        self.served().len() > MAX_SEPARATE_WATCHES && self.shared.state.lock().cluster_wide.iter().any(allows)
    }

    /// Whether the plugin may be shown what its watches hold of a namespace. This may take a review.
    pub async fn confirm(&self, namespace: &str) -> Result<bool, Error> {
        let verdict = || {
            let state = self.shared.state.lock();
            let Some(Tenant { standing: Standing::Served(at), reviewing }) = state.selected.get(namespace) else {
                return Ok(false);
            };
            let is_confirmed = is_fresh(state.cluster_wide_at) && (self.shared.has_all(&state) || is_fresh(*at));
            if is_confirmed { Ok(true) } else { Err(reviewing.clone()) }
        };
        let reviewing = match verdict() {
            Ok(verdict) => return Ok(verdict),
            Err(reviewing) => reviewing,
        };
        let _reviewing = reviewing.lock().await;
        if let Ok(verdict) = verdict() {
            return Ok(verdict);
        }
        let is_served = self.shared.review(namespace).await?;
        if !is_served {
            self.shared.publish();
            self.shared.wake.notify_one();
        }
        Ok(is_served)
    }

    /// The selected namespaces where a right is missing.
    pub fn denied(&self) -> Vec<String> {
        let state = self.shared.state.lock();
        let denied = state.selected.iter().filter(|(_, tenant)| matches!(tenant.standing, Standing::Denied { .. }));
        denied.map(|(namespace, _)| namespace.clone()).collect()
    }

    /// Says which rights are missing in a namespace, if any are.
    pub fn refusal_in(&self, namespace: &str) -> Option<String> {
        match &self.shared.state.lock().selected.get(namespace)?.standing {
            Standing::Denied { rights, .. } => Some(refusal(&self.shared.who, rights, None)),
            Standing::Unreviewed | Standing::Served(_) => None,
        }
    }

    /// Says why none of the listed namespaces is served, if that is so. A selector may well match none.
    pub fn refusal_of_all(&self) -> Option<String> {
        let first = self.shared.names.as_ref().filter(|_| self.shared.matching.is_none())?.first()?;
        self.served().is_empty().then(|| self.refusal_in(first))?
    }

    pub async fn until_all_refused(&self) -> String {
        let mut served = self.follow_served();
        loop {
            match self.refusal_of_all() {
                Some(refusal) => return refusal,
                None => served.changed().await.expect("the sender is in `self`"),
            }
        }
    }

    /// Names the namespaces that are selected and not served, with the reason for the first.
    pub fn problem(&self) -> Option<String> {
        if let Some(SyncState::Failing(error)) =
            self.shared.matching.as_ref().map(|it| it.sync_state().borrow().clone())
        {
            return Some(format!("it cannot see which namespaces the selector matches: {error}"));
        }
        let watches: Vec<_> = self.shared.watches.lock().iter().filter_map(|(watch, _)| watch.upgrade()).collect();
        let refused: BTreeMap<_, _> = watches.iter().flat_map(|watch| watch.refused_namespaces()).collect();
        let all: BTreeSet<_> = self.denied().into_iter().chain(refused.keys().cloned()).collect();
        let first = all.first()?;
        let reason = self.refusal_in(first).or_else(|| refused.get(first).map(ToString::to_string))?;
        let named = Vec::from_iter(all.iter().take(MAX_NAMED).map(String::as_str)).join(", ");
        let more = if all.len() > MAX_NAMED { format!(" and {} more", all.len() - MAX_NAMED) } else { String::new() };
        Some(format!("it does not serve {named}{more}: {reason}"))
    }
}

impl Shared {
    async fn follow(self: Arc<Self>) {
        let weak = Arc::downgrade(&self);
        let wake = move |_: &_| weak.upgrade().iter().for_each(|shared| shared.wake.notify_one());
        let _subscription = self.matching.as_ref().map(|watch| watch.subscribe(wake));
        // Reviewing many new namespaces must not let the cluster-wide rights lapse.
        tokio::join!(self.keep_cluster_wide_reviewed(), self.keep_namespaces_reviewed());
    }

    async fn keep_cluster_wide_reviewed(&self) {
        let mut pause = REVIEW_EVERY;
        for round in 1.. {
            tokio::time::sleep(pause).await;
            let mut rights = self.rights.to_watch.clone();
            if round % ROUNDS_PER_WIDENING != 0 {
                rights = &rights & &self.state.lock().cluster_wide;
            }
            pause = if self.review_cluster_wide(rights).await.is_ok() { REVIEW_EVERY } else { RETRY_AFTER };
        }
    }

    async fn keep_namespaces_reviewed(&self) {
        let mut next_round = Instant::now() + REVIEW_EVERY;
        loop {
            let is_round = next_round <= Instant::now();
            if is_round {
                next_round = Instant::now() + REVIEW_EVERY;
            }
            self.select();
            let (due, next) = self.due(if is_round { IDLE_REVIEWS_PER_ROUND } else { 0 });
            if due.is_empty() {
                self.forget_revoked();
                let _ = timeout_at(next.map_or(next_round, |next| next.min(next_round)), self.wake.notified()).await;
            } else if let Err(error) = self.review_all(due).await {
                tracing::debug!(%error, "cannot review the rights in a namespace");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn review_cluster_wide(&self, rights: BTreeSet<RbacRight>) -> Result<(), Error> {
        let began = Instant::now();
        let denied = first_denied(&self.client, rights.iter().cloned().collect(), usize::MAX).await?;
        let mut state = self.state.lock();
        let before = state.cluster_wide.clone();
        state.cluster_wide.extend(rights);
        state.cluster_wide.retain(|right| !denied.contains(right));
        state.cluster_wide_at = Some(began);
        if !state.cluster_wide.is_superset(&before) {
            let revoked = &before - &state.cluster_wide;
            state.revoked.extend(revoked);
            // Their reviews left out the rights that have now been lost.
            let served = state.selected.values_mut().filter(|tenant| matches!(tenant.standing, Standing::Served(_)));
            served.for_each(|tenant| tenant.standing = Standing::Served(None));
            self.wake.notify_one();
        }
        let has_changed = state.cluster_wide != before;
        drop(state);
        if has_changed {
            self.tell_watches();
        }
        Ok(())
    }

    fn forget_revoked(&self) {
        let mut state = self.state.lock();
        let is_reviewed = state.selected.values().all(|tenant| !matches!(tenant.standing, Standing::Served(None)));
        if is_reviewed && !std::mem::take(&mut state.revoked).is_empty() {
            drop(state);
            self.tell_watches();
        }
    }

    fn has_all(&self, state: &State) -> bool {
        state.cluster_wide.is_superset(&self.rights.to_watch)
    }

    /// Brings the selected namespaces up to date. A watch that fails still has what it last saw.
    fn select(&self) {
        let is_named = |name: &String| self.names.as_ref().is_none_or(|names| names.contains(name));
        let selected: BTreeSet<_> = match &self.matching {
            Some(watch) => watch.snapshot().iter().map(|it| it.key.name.to_string()).filter(is_named).collect(),
            None => self.names.clone().unwrap_or_default(),
        };
        let mut state = self.state.lock();
        state.selected.retain(|name, _| selected.contains(name));
        for name in selected {
            let new = || Tenant { standing: Standing::Unreviewed, reviewing: Arc::default() };
            state.selected.entry(name).or_insert_with(new);
        }
        drop(state);
        self.publish();
    }

    /// Returns the namespaces to review now, with up to `idle` served ones, and when the next will be due.
    fn due(&self, idle: usize) -> (Vec<String>, Option<Instant>) {
        let state = self.state.lock();
        let now = Instant::now();
        let mut due = Vec::new();
        let mut next = None;
        let mut served = Vec::new();
        for (name, tenant) in &state.selected {
            match tenant.standing {
                Standing::Denied { due: at, .. } if at > now => next = Some(next.map_or(at, |next| at.min(next))),
                Standing::Served(Some(at)) => served.push((at, name)),
                Standing::Unreviewed | Standing::Served(None) | Standing::Denied { .. } => due.push(name),
            }
        }
        served.sort();
        due.extend(served.into_iter().filter(|_| !self.has_all(&state)).take(idle).map(|(_, name)| name));
        (due.into_iter().cloned().collect(), next)
    }

    /// It stops at the first review that gets no answer.
    async fn review_all(&self, namespaces: Vec<String>) -> Result<(), Error> {
        let review = |namespace: String| async move { self.review(&namespace).await };
        let reviews = stream::iter(namespaces).map(review).buffer_unordered(NAMESPACES_AT_ONCE);
        let result = reviews.try_for_each(|_| ready(Ok(()))).await;
        self.publish();
        result
    }

    /// Returns whether the namespace is to be served.
    async fn review(&self, namespace: &str) -> Result<bool, Error> {
        let began = Instant::now();
        let (before, needed) = {
            let state = self.state.lock();
            let Some(Tenant { standing, .. }) = state.selected.get(namespace) else { return Ok(false) };
            let others = self.rights.others.iter().filter(|_| !matches!(standing, Standing::Served(_)));
            let is_open = |right: &&RbacRight| !is_fresh(state.cluster_wide_at) || !state.cluster_wide.contains(right);
            let here = |right: &RbacRight| RbacRight { namespace: Some(namespace.to_owned()), ..right.clone() };
            (standing.clone(), self.rights.to_watch.iter().chain(others).filter(is_open).map(here).collect())
        };
        // While one right is still missing, asking about all the others is a waste.
        let (denied, reviews) = match before {
            Standing::Denied { rights, reviews, .. } if !self.client.may(&rights[0].access()).await? => {
                (rights, reviews)
            }
            _ => (denied_among(&self.client, needed).await?, 0),
        };

        let mut state = self.state.lock();
        // However many are denied, they are asked about once a second in all.
        let all_denied = state.selected.len().saturating_sub(self.served.borrow().len()) as u64;
        let retry = Backoff { longest: DENIED_RETRY.longest.max(Duration::from_secs(all_denied)), ..DENIED_RETRY };
        let Some(tenant) = state.selected.get_mut(namespace) else { return Ok(false) };
        if denied.is_empty() {
            tenant.standing = Standing::Served(Some(began));
            return Ok(true);
        }
        if matches!(tenant.standing, Standing::Served(_)) {
            tracing::warn!(namespace, error = refusal(&self.who, &denied, None), "a namespace is no longer served");
        }
        let due = Instant::now() + retry.delay(reviews);
        tenant.standing = Standing::Denied { rights: denied, due, reviews: reviews.saturating_add(1) };
        Ok(false)
    }

    /// Tells the watches of any change to the served namespaces.
    fn publish(&self) {
        let state = self.state.lock();
        let served =
            || state.selected.iter().filter(|(_, it)| matches!(it.standing, Standing::Served(_))).map(|(name, _)| name);
        if served().eq(self.served.borrow().iter()) {
            return;
        }
        self.served.send_replace(Arc::new(served().cloned().collect()));
        drop(state);
        self.tell_watches();
    }

    fn tell_watches(&self) {
        for (watch, rights) in self.watches.lock().iter() {
            watch.upgrade().iter().for_each(|watch| watch.set_namespaces(self.namespaces_for(rights)));
        }
    }

    fn namespaces_for(&self, rights: &[RbacRight]) -> Namespaces {
        let state = self.state.lock();
        // A kind that is not served yet has no rights to review, so the API server judges its watch.
        let may_watch_cluster =
            rights.iter().all(|right| state.cluster_wide.contains(right) || state.revoked.contains(right));
        Namespaces { names: self.served.borrow().clone(), may_watch_cluster }
    }
}
