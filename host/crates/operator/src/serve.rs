//! Runs the Plugin objects of one namespace, each under a supervisor of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::join_all;
use kubegraft_api::model::{Kind, LabelSelector, Object, Query};
use kubegraft_common::{disk_cache::DiskCache, file_watcher::Notifier};
use kubegraft_informer::cache::{InformerHandle, Scope, SyncState};
use kubegraft_oci::PublicKey;
use kubegraft_runtime::plugin::Host;
use kubegraft_telemetry::Readiness;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use tracing::Instrument;

use super::{
    Election, PluginObject,
    crd::{self, APPLY_THE_CRD},
    election::Term,
    inquiries,
    liveness::Heartbeats,
    publisher::{self, Precondition},
    supervisor::Supervisor,
    webhooks::{Endpoint, WebhookServer, WebhookSettings},
};

const MODULE_CACHE_BYTES: u64 = 256 << 20;
/// One slow plugin that no other replica runs must not keep the host unready for longer than this.
const READY_WITHIN: Duration = Duration::from_secs(120);
/// How often to look for a supervisor that has crashed, or a watch that is failing.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const REPORT_STOPPED_WITHIN: Duration = Duration::from_secs(2);

/// The operator's settings, which come from the command line.
pub struct Settings {
    pub namespace: String,
    pub selector: LabelSelector,
    pub plugin_dir: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub helm: Option<PathBuf>,
    /// If there are any keys, one of them must have signed each module that is not a file.
    pub required_signers: Vec<PublicKey>,
    /// How long calls in flight have to finish.
    pub grace: Duration,
    /// How long the host stays unready while it cannot load a plugin that another replica runs.
    pub ready_timeout: Duration,
    pub webhooks: WebhookSettings,
}

impl Settings {
    /// A copy of a module carries no signature, and whoever can edit a status could name any.
    pub(super) fn trusts_copies(&self) -> bool {
        self.required_signers.is_empty()
    }
}

/// What all supervisors share.
pub(super) struct OperatorContext {
    pub host: Host,
    pub settings: Settings,
    /// This replica's name.
    pub identity: String,
    /// The user that the host authenticates as.
    pub username: String,
    /// The metadata-only watches of the namespace's Secrets and ConfigMaps.
    pub references: [Arc<InformerHandle>; 2],
    pub notifier: Notifier,
    pub modules: Option<DiskCache>,
    /// The name of the election's Lease, if there is an election.
    pub lease: Option<String>,
    pub term: watch::Receiver<Term>,
    pub heartbeats: Heartbeats,
    /// The Plugins that this host selects and another one runs.
    pub claimed_elsewhere: Mutex<BTreeSet<String>>,
    /// The supervisors whose first attempts have not ended.
    pub starting: TaskTracker,
    /// The supervisors that could not take over what another replica runs.
    pub behind: TaskTracker,
    pub webhooks: Endpoint,
    /// The Plugins whose webhooks this replica cannot answer yet.
    pub answering: TaskTracker,
    pub stop: CancellationToken,
}

pub struct Operator {
    context: Arc<OperatorContext>,
    election: Option<Arc<Election>>,
    plugins: Arc<InformerHandle>,
    supervised: BTreeMap<String, Supervised>,
}

struct Supervised {
    /// What `object` was parsed from. Comparing resource versions would not do, because a restored etcd reuses them.
    stored: Arc<Object>,
    object: watch::Sender<Arc<PluginObject>>,
    task: JoinHandle<()>,
}

impl Operator {
    /// Waits, and logs why, until the host can see its Plugins and what they refer to. With an election, the client
    /// of `host` must use [`Election::fence`], so that it writes only while this replica leads.
    pub async fn connect(
        host: Host,
        settings: Settings,
        election: Option<Election>,
        stop: CancellationToken,
    ) -> Result<Self> {
        let client = host.home();
        let username =
            client.username().await.context("cannot tell who the host is; it needs Kubernetes 1.28 or later")?;
        let open = |kind, labels, metadata_only| {
            let query = Query { namespace: Some(settings.namespace.clone()), labels, ..Query::default() };
            InformerHandle::unshared(client, Scope::new(kind, query, metadata_only))
        };
        let plugins = open(crd::kind(), settings.selector.clone(), false);
        let references =
            ["Secret", "ConfigMap"].map(|kind| open(Kind::new("v1", kind), LabelSelector::default(), true));
        for watch in references.iter().chain([&plugins]) {
            let mut sync_state = watch.sync_state();
            let mut reported = None;
            while !matches!(*sync_state.borrow_and_update(), SyncState::Synced) {
                warn_once(&mut reported, problem_of(watch), "the host is waiting");
                sync_state.changed().await?;
            }
        }
        let mut reported = None;
        loop {
            let problem = match crd::missing_field(client).await {
                Ok(None) => break,
                Ok(Some(field)) => {
                    format!("the Plugin CRD is older than this host, and lacks {field}; {APPLY_THE_CRD}")
                }
                Err(error) => format!("cannot check the Plugin CRD: {error}"),
            };
            warn_once(&mut reported, Some(problem), "the host is waiting");
            sleep(Duration::from_secs(1)).await;
        }

        let modules = settings.cache_dir.as_ref().and_then(|dir| {
            DiskCache::open(dir, "modules", MODULE_CACHE_BYTES)
                .inspect_err(|error| tracing::warn!(error = format!("{error:#}"), "modules will not be cached"))
                .ok()
        });
        let any_file = settings.plugin_dir.as_ref().map(|dir| dir.join("any"));
        let notifier = Notifier::new(any_file.as_deref().into_iter());
        let election = election.map(Arc::new).inspect(|election| host.metrics().observe(election));
        let term = election.as_ref().map_or_else(|| watch::channel(Some(0)).1, |election| election.term.subscribe());
        let context = OperatorContext {
            webhooks: Endpoint::new(&settings.namespace, &settings.webhooks),
            answering: TaskTracker::new(),
            host,
            settings,
            identity: identity(),
            username,
            references,
            notifier,
            modules,
            lease: election.as_ref().map(|election| election.name.clone()),
            term,
            heartbeats: Heartbeats::new(election.is_some()),
            claimed_elsewhere: Mutex::default(),
            starting: TaskTracker::new(),
            behind: TaskTracker::new(),
            stop,
        };
        Ok(Self { context: Arc::new(context), election, plugins, supervised: BTreeMap::new() })
    }

    /// Runs until told to stop. It then drains every plugin, and only after that gives up the lease.
    pub async fn run(mut self, ready: Readiness) {
        let context = self.context.clone();
        tracing::info!(namespace = context.settings.namespace, identity = context.identity, "serving Plugins");
        let _clock = AbortOnDropHandle::new(tokio::spawn({
            let context = context.clone();
            async move { context.heartbeats.follow_clock(context.host.home()).await }
        }));
        let campaign = self.election.clone().map(|election| {
            let context = context.clone();
            AbortOnDropHandle::new(tokio::spawn(
                async move { election.campaign(&context.identity, &context.stop).await },
            ))
        });
        // A lone replica that waits for the election's first result need not prepare as a standby first.
        context.stop.run_until_cancelled(context.term.clone().changed()).await;

        let (changed, _subscription) = self.plugins.changes();
        self.sync().await;
        let _operators = AbortOnDropHandle::new(tokio::spawn(inquiries::operators::answer_all(context.clone())));
        let _tenants = AbortOnDropHandle::new(tokio::spawn(inquiries::tenants::answer_all(context.clone())));
        let readiness = AbortOnDropHandle::new(tokio::spawn(become_ready(context.clone(), ready.clone())));
        let mut reported = None;
        while context.stop.run_until_cancelled(timeout(CHECK_EVERY, changed.notified())).await.is_some() {
            let problem = context.references.iter().chain([&self.plugins]).find_map(|watch| problem_of(watch));
            warn_once(&mut reported, problem, "the host cannot see changes");
            self.sync().await;
        }

        drop(readiness);
        ready.store(false, Ordering::Relaxed);
        let stop_webhooks = context.webhooks.shut_down(context.settings.webhooks.shutdown_delay);
        tokio::join!(self.hand_over(&changed, campaign), stop_webhooks);
    }

    async fn hand_over(&mut self, changed: &Notify, campaign: Option<AbortOnDropHandle<()>>) {
        self.wait_for_supervisors(changed).await;
        if let Some(campaign) = campaign {
            campaign.abort();
            let _ = campaign.await;
        }
        let has_successor = match &self.election {
            Some(election) => election.resign(&self.context.identity).await,
            None => false,
        };
        if !has_successor {
            let _ = timeout(REPORT_STOPPED_WITHIN, self.report_stopped()).await;
        }
    }

    /// A supervisor may still be finishing its Plugin's deletion, so it goes on getting updates.
    async fn wait_for_supervisors(&mut self, changed: &Notify) {
        let supervised = std::mem::take(&mut self.supervised).into_values();
        let (objects, tasks): (Vec<_>, Vec<_>) = supervised.map(|it| (it.object, it.task)).unzip();
        let forward = async {
            loop {
                for stored in self.plugins.snapshot() {
                    let own = objects.iter().find(|object| *object.borrow().uid == *stored.uid);
                    own.iter().for_each(|object| drop(object.send_replace(Arc::new(PluginObject::parse(&stored)))));
                }
                changed.notified().await;
            }
        };
        tokio::select! {
            _ = join_all(tasks) => {}
            () = forward => {}
        }
    }

    /// Gives each Plugin a supervisor, and each supervisor its Plugin as it is now.
    async fn sync(&mut self) {
        let objects = self.plugins.snapshot();
        self.context.heartbeats.plugins.store(objects.len(), Ordering::Relaxed);
        let by_name: BTreeMap<&str, &Arc<Object>> = objects.iter().map(|object| (&*object.key.name, object)).collect();
        let ended = self.supervised.extract_if(.., |name, supervised| {
            let uid = &supervised.object.borrow().uid;
            supervised.task.is_finished() || by_name.get(name.as_str()).is_none_or(|now| *now.uid != **uid)
        });
        // Dropping its sender ends a supervisor, which frees its name for the next.
        for task in ended.map(|(_, supervised)| supervised.task).collect::<Vec<_>>() {
            if task.await.is_err() {
                tracing::error!("a plugin's supervisor crashed, and starts again");
            }
        }
        for (name, stored) in by_name {
            let parse = || Arc::new(PluginObject::parse(stored));
            match self.supervised.get_mut(name) {
                Some(supervised) if Arc::ptr_eq(&supervised.stored, stored) => {}
                Some(supervised) => {
                    supervised.stored = stored.clone();
                    supervised.object.send_replace(parse());
                }
                None => match self.context.host.plugin(name) {
                    Ok(plugin) => {
                        let (object, updates) = watch::channel(parse());
                        let span = plugin.span();
                        let (registered, registration) = watch::channel(0);
                        let webhooks = WebhookServer {
                            context: self.context.clone(),
                            state: plugin.state().clone(),
                            log: plugin.log().clone(),
                            updates: updates.clone(),
                            registered,
                            answering: Some(self.context.answering.token()),
                        };
                        tokio::spawn(webhooks.run().instrument(span.clone()));
                        let supervisor = Supervisor::new(self.context.clone(), plugin, updates, registration);
                        let task = tokio::spawn(supervisor.run().instrument(span));
                        self.supervised.insert(name.to_owned(), Supervised { stored: stored.clone(), object, task });
                    }
                    Err(error) => tracing::error!(%error, "cannot run a Plugin"),
                },
            }
        }
    }

    /// Keeps a status from saying Ready while nothing runs. A successor's write always wins.
    async fn report_stopped(&self) {
        let OperatorContext { host, settings, identity, .. } = &*self.context;
        let client = &host.home().clone().fenced(None);
        let objects = self.plugins.snapshot();
        let ours = objects.iter().map(|object| PluginObject::parse(object)).filter(|it| it.status.host == *identity);
        let release = |mut object: PluginObject| async move {
            loop {
                let mut status = object.status.clone();
                status.release(object.generation, "no replica of the host runs");
                let written = publisher::write(client, &settings.namespace, &object, status, Precondition::Unchanged);
                if !written.await.is_err_and(|error| error.code == 409) {
                    return;
                }
                // The watch may not have shown the last heartbeat.
                match PluginObject::get(client, &settings.namespace, &object.name).await {
                    Ok(Some(latest)) if latest.status.host == *identity => object = latest,
                    _ => return,
                }
            }
        };
        join_all(ours.map(release)).await;
    }
}

/// A Deployment ends an old pod once a new one is ready, so that must be able to run what the old one does.
async fn become_ready(context: Arc<OperatorContext>, ready: Readiness) {
    let OperatorContext { starting, behind, answering, webhooks, settings, term, .. } = &*context;
    [starting, behind, answering].into_iter().for_each(|tracker| _ = tracker.close());
    let controllers = async {
        let ((), _) = tokio::join!(behind.wait(), timeout(READY_WITHIN, starting.wait()));
    };
    // The Service has only ready pods, and watches may be waiting for conversions through it. So a leader, which may
    // be the only replica, does not wait for them.
    let leads_with_webhooks = async {
        answering.wait().await;
        if !webhooks.is_open() || term.clone().wait_for(Option::is_some).await.is_err() {
            std::future::pending::<()>().await;
        }
    };
    let all = async {
        tokio::select! {
            _ = async { tokio::join!(controllers, answering.wait()) } => {}
            () = leads_with_webhooks => {}
        }
    };
    if timeout(settings.ready_timeout, all).await.is_err() && !(behind.is_empty() && answering.is_empty()) {
        tracing::warn!(
            plugins = behind.len().max(answering.len()),
            "--ready-timeout has passed, and some plugins still cannot be loaded here"
        );
    }
    ready.store(true, Ordering::Relaxed);
    tracing::info!("ready");
}

fn problem_of(watch: &InformerHandle) -> Option<String> {
    match &*watch.sync_state().borrow() {
        SyncState::Failing(error) if error.is_not_served() => Some(format!("there is no Plugin CRD; {APPLY_THE_CRD}")),
        SyncState::Failing(error) => Some(error.message.clone()),
        SyncState::Listing | SyncState::Synced => None,
    }
}

fn warn_once(reported: &mut Option<String>, problem: Option<String>, message: &str) {
    if let Some(error) = problem.as_ref().filter(|_| *reported != problem) {
        tracing::warn!(error, "{message}");
    }
    *reported = problem;
}

/// Returns the pod's name, with a suffix that tells this process from an earlier one in the same pod.
fn identity() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    format!("{}_{:08x}", name.as_deref().map_or("kubegraft", str::trim), fastrand::u32(..))
}
