//! What the capabilities can reach, by how long it lasts: for one call, for a revision, or for as long as the plugin.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use kubegraft_api::{Error, interface::Manifest};
use kubegraft_common::rate_limit::{Rate, TokenBucket};
use kubegraft_informer::{
    cache::{InformerHandle, RecentWrites},
    client::{Client, SeenWarnings},
    route::ReadTracker,
};
use kubegraft_sandbox::Log;
use kubegraft_telemetry::{DeclaredMetric, ExportedMetrics, PluginLog};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::{
    capabilities::{
        CallStates,
        events::EventRecorder,
        listen,
        manager::{Controllers, Indexes},
        network,
        state::State,
    },
    grants::{Grants, Tenants},
    journal::{Blob, Journal},
};

/// Why the plugin is being called, which bounds what it may do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Start,
    Reconcile,
    Route,
    /// A request has come to one of its listeners.
    Request,
    Webhook,
}

/// What one call can reach, and what it has used so far.
pub(crate) struct CallContext {
    pub revision: Arc<RevisionContext>,
    pub purpose: Purpose,
    /// When its wall time is up, at the earliest.
    pub deadline: Instant,
    pub log: Log,
    pub journal: Journal,
    pub tracker: Mutex<Option<ReadTracker>>,
    pub states: CallStates,
}

impl CallContext {
    pub(super) fn new(revision: &Arc<RevisionContext>, purpose: Purpose, journal: Journal, log: Log) -> Arc<Self> {
        Arc::new(Self {
            revision: revision.clone(),
            purpose,
            deadline: Instant::now() + revision.manifest.limits.timeout.0,
            log,
            journal,
            tracker: Mutex::default(),
            states: CallStates::default(),
        })
    }

    /// Refuses a change outside the host, if the call's purpose allows none.
    pub fn check_may_write(&self) -> Result<(), Error> {
        // A single instance may have work of its own under way, which goes on during any call.
        if self.purpose == Purpose::Route && !self.revision.manifest.single_instance {
            return Err(Error::forbidden("`route` can only read; return a key, and write in `reconcile`"));
        }
        Ok(())
    }
}

/// Counts one call's uses of something costly.
#[derive(Default)]
pub(crate) struct Quota(AtomicUsize);

impl Quota {
    pub fn spend(&self, limit: usize, what: &str) -> Result<(), Error> {
        if self.0.fetch_add(1, Relaxed) >= limit {
            let message = format_args!("one call may make {limit} {what}; requeue, and go on in the next");
            return Err(Error::new(429, "TooManyRequests", message));
        }
        Ok(())
    }
}

/// What a plugin keeps across its revisions.
pub(crate) struct PluginResources {
    pub state: Arc<State>,
    pub listeners: listen::Listeners,
    pub writes: RecentWrites,
    pub recorder: EventRecorder,
    pub lookups: network::Lookups,
    cpu_nanos: Arc<AtomicU64>,
    /// What all revisions have used of `limits.writesPerSecond`.
    write_bucket: Mutex<TokenBucket>,
}

impl PluginResources {
    pub fn new(
        plugin: &str,
        log: Arc<PluginLog>,
        cpu_nanos: Arc<AtomicU64>,
        handler: impl listen::Handler + 'static,
    ) -> Self {
        let state = Arc::new(State::new(kubegraft_common::memory::budget().account(plugin)));
        Self {
            listeners: listen::Listeners::new(handler, state.clone()),
            state,
            writes: RecentWrites::default(),
            recorder: EventRecorder::start(plugin, log),
            lookups: Default::default(),
            cpu_nanos,
            write_bucket: Mutex::new(TokenBucket(Instant::now())),
        }
    }

    pub fn count_cpu_time(&self, used: Duration) {
        self.cpu_nanos.fetch_add(used.as_nanos() as u64, Relaxed);
    }
}

/// What the calls of one revision can reach.
pub(crate) struct RevisionContext {
    pub settings: Arc<Settings>,
    pub manifest: Manifest,
    pub home: Client,
    pub grants: Grants,
    /// Its namespaces, if it is confined.
    pub tenants: Option<Arc<Tenants>>,
    pub watches: Vec<RevisionWatch>,
    pub metrics: Vec<Arc<DeclaredMetric>>,
    pub exported_metrics: Arc<ExportedMetrics>,
    pub resources: Arc<PluginResources>,
    pub logged_warnings: SeenWarnings,
    pub indexes: Indexes,
    /// It is unset for a revision that only answers webhooks, or is only compared with.
    pub controllers: OnceLock<Weak<dyn Controllers>>,
}

/// What a plugin can ask about itself.
pub(crate) struct Settings {
    pub plugin: String,
    pub namespace: String,
    pub config: Blob,
}

/// A watch that a revision holds.
pub(crate) struct RevisionWatch {
    pub watch: Arc<InformerHandle>,
    pub tracks_reads: bool,
}

impl RevisionContext {
    /// Whether the plugin is unconfined, or this is among its namespaces in the home cluster.
    pub fn selects_namespace(&self, namespace: &str) -> bool {
        self.tenants.as_ref().is_none_or(|tenants| tenants.selects(namespace))
    }

    /// The namespaces that a watch is confined to. No watch of another cluster is.
    pub fn tenants_of(&self, watch: &InformerHandle) -> Option<&Tenants> {
        self.tenants.as_deref().filter(|_| watch.kind_id() == self.home.kind_id(&watch.scope().kind))
    }

    /// Whether the plugin may be shown what a watch holds of a namespace. RBAC does not apply to a cache, so the
    /// account's rights must have been confirmed lately.
    pub async fn may_see(&self, watch: &InformerHandle, namespace: Option<&str>) -> Result<bool, Error> {
        match self.tenants_of(watch).zip(namespace) {
            Some((tenants, namespace)) => tenants.confirm(namespace).await,
            None => Ok(true),
        }
    }

    /// Waits until `writesPerSecond` allows another. A second's worth may go at once.
    pub async fn wait_for_write_budget(&self) {
        let Some(limit) = self.grants.limits.as_ref().and_then(|limits| limits.writes_per_second) else { return };
        let rate = Rate { burst: limit.get(), interval: Duration::from_secs(1) / limit.get() };
        let due = {
            let mut bucket = self.resources.write_bucket.lock();
            let now = Instant::now();
            let due = bucket.next(rate, now);
            bucket.spend(rate, now);
            due
        };
        sleep_until(due).await;
    }
}
