//! A loaded plugin component, and calls into it.

mod load;
mod reuse;
mod single;
mod validate;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::OptionFuture;
use kubegraft_api::{
    interface::{ByteSize, Info, Limits, Manifest},
    model::{Event, Key, clip},
};
use kubegraft_common::memory::budget;
use tokio::sync::Notify;
use wasmtime::{
    Store,
    component::{Component, Instance, InstancePre},
};

pub use self::load::kept_module;
use self::{
    reuse::IdleInstances,
    single::SingleInstance,
    validate::{CONTROLLER, LISTENER},
};
use crate::{
    CallHost, Engine, Fault, MAX_ERROR_BYTES, Returned,
    bindings::{lifecycle, listener::handler, reconciler, router, types, webhooks},
    budget::{CALL_OVERHEAD, within_time},
    engine::{MAX_MEMORIES, MAX_TABLES, Shared, TABLES_PER_SLOT},
    guest::StoreData,
    process::{Discovered, Process},
};

/// `info` and `describe` run before there is a manifest to ask for more, and an interpreter's
/// runtime needs its memory for them too.
const DESCRIBE_MEMORY: ByteSize = ByteSize(256 << 20);

/// A compiled plugin. Clones share the code.
#[derive(Clone)]
pub struct Module {
    loaded: Arc<Loaded>,
    instances: Instances,
}

/// Where a call finds its instance. With neither `idle` nor `single`, each gets a fresh one.
#[derive(Clone, Default)]
struct Instances {
    process: Option<Arc<Process>>,
    idle: Option<Arc<IdleInstances>>,
    single: Option<Arc<SingleInstance>>,
    /// It stands in for `idle` in a conversion.
    idle_converters: Option<Arc<IdleInstances>>,
    /// Those that were made ahead of an admission, and have run no export. None comes back.
    unused: Option<Arc<IdleInstances>>,
    /// It is notified when an admission has used up its instance.
    used_up: Option<Arc<Notify>>,
}

impl Instances {
    fn fresh(&self) -> Self {
        Self { process: self.process.clone(), ..Self::default() }
    }
}

struct Loaded {
    digest: String,
    info: Info,
    code: Code,
}

struct Code {
    sandbox: Engine,
    linked: InstancePre<StoreData>,
    slots: u32,
    reconciler: reconciler::GuestIndices,
    lifecycle: Option<lifecycle::GuestIndices>,
    router: Option<router::GuestIndices>,
    webhooks: Option<webhooks::GuestIndices>,
    handler: Option<handler::GuestIndices>,
}

impl Code {
    fn link(sandbox: Engine, component: &Component) -> Result<Self> {
        let Shared { engine, linker, .. } = &*sandbox.0;
        validate::check_world(engine, component)?;
        let linked = linker.instantiate_pre(component).map_err(|error| {
            anyhow!("it needs something that this host lacks: {error:#}; drop that import, or upgrade kubegraft")
        })?;
        let needs = component
            .resources_required()
            .context("it instantiates a module that it imports, which a plugin cannot")?;
        ensure!(
            needs.num_memories <= MAX_MEMORIES && needs.num_tables <= MAX_TABLES,
            "it has more than {MAX_MEMORIES} memories or {MAX_TABLES} tables"
        );
        let exports = |package, interface| validate::exports(engine, component, package, interface);
        Ok(Self {
            slots: needs.num_memories.max(needs.num_tables.div_ceil(TABLES_PER_SLOT)).max(1),
            reconciler: reconciler::GuestIndices::new(&linked).map_err(mismatch)?,
            lifecycle: optional(exports(CONTROLLER, "lifecycle")?, || lifecycle::GuestIndices::new(&linked))?,
            router: optional(exports(CONTROLLER, "router")?, || router::GuestIndices::new(&linked))?,
            webhooks: optional(exports(CONTROLLER, "webhooks")?, || webhooks::GuestIndices::new(&linked))?,
            handler: optional(exports(LISTENER, "handler")?, || handler::GuestIndices::new(&linked))?,
            linked,
            sandbox,
        })
    }

    /// Calls `info`. Signatures can only be checked on an instance, so this checks them all.
    async fn info(&self) -> Result<Vec<u8>> {
        let export = async |store: &mut Store<StoreData>, instance: Instance| {
            let mut load = || {
                self.lifecycle.as_ref().map(|indices| indices.load(&mut *store, &instance)).transpose()?;
                self.router.as_ref().map(|indices| indices.load(&mut *store, &instance)).transpose()?;
                self.webhooks.as_ref().map(|indices| indices.load(&mut *store, &instance)).transpose()?;
                self.handler.as_ref().map(|indices| indices.load(&mut *store, &instance)).transpose()?;
                self.reconciler.load(&mut *store, &instance)
            };
            match load() {
                Ok(reconciler) => reconciler.call_info(store).await.map(Ok),
                Err(error) => Ok(Err(mismatch(error))),
            }
        };
        self.run_without_imports(&Instances::default(), export).await.context("its `info` failed")?
    }

    fn load_handler(&self, store: &mut Store<StoreData>, instance: &Instance) -> wasmtime::Result<handler::Guest> {
        self.handler.as_ref().ok_or_else(|| wasmtime::format_err!("it exports no handler"))?.load(store, instance)
    }

    fn load_webhooks(&self, store: &mut Store<StoreData>, instance: &Instance) -> wasmtime::Result<webhooks::Guest> {
        self.webhooks.as_ref().ok_or_else(|| wasmtime::format_err!("it exports no webhooks"))?.load(store, instance)
    }

    async fn run_without_imports<T>(
        &self,
        instances: &Instances,
        export: impl AsyncFnOnce(&mut Store<StoreData>, Instance) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let mut limits = Limits::default();
        limits.memory = DESCRIBE_MEMORY.min(ByteSize(budget().largest_instance()));
        self.run(None, &limits, instances, export).await
    }

    /// Runs one export.
    async fn run<T>(
        &self,
        call: Option<Arc<dyn CallHost>>,
        limits: &Limits,
        Instances { process, idle, single, unused, used_up, .. }: &Instances,
        export: impl AsyncFnOnce(&mut Store<StoreData>, Instance) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let sandbox = &self.sandbox.0;
        let single = single.as_deref().filter(|_| call.as_ref().is_some_and(|call| call.is_revisions_own()));
        let mut place = OptionFuture::from(single.map(|single| single.place.lock())).await;
        let is_webhook = call.as_ref().is_some_and(|call| call.is_webhook());
        let slots = if is_webhook { &sandbox.webhook_slots } else { &sandbox.slots };
        let slots = slots.clone().acquire_many_owned(self.slots).await.expect("the semaphore is never closed");
        // Memory comes after the slots, or the oldest claim could wait for a slot that a younger one holds.
        let claim = match &call {
            Some(call) => call.claim().clone(),
            None => budget().host_account().claim(limits.memory.0 + CALL_OVERHEAD),
        };
        let _closing = claim.close_on_drop();
        let mut hold = claim.hold();
        hold.resize(CALL_OVERHEAD).await.map_err(|_| Fault::Memory(limits.memory))?;
        let _ticking = sandbox.ticker.keep_ticking();
        sandbox.calls_begun.fetch_add(1, Relaxed);
        let may_share = call.as_ref().is_some_and(|call| call.may_share_instance());
        let [idle, unused] = [idle, unused].map(|instances| instances.as_deref().filter(|_| may_share));
        let kept = match place.as_mut().zip(single) {
            Some((place, single)) => place.take((sandbox, self.slots), &mut hold, &single.restarted).await?,
            None => idle.or(unused).and_then(|idle| idle.take(&mut hold)),
        };
        let (mut store, instance) = match kept {
            Some((store, instance)) => (store, Some(instance)),
            None => (StoreData::store(&sandbox.engine, limits), None),
        };
        (store.data_mut().process, store.data_mut().is_single) = (process.clone(), single.is_some());
        StoreData::begin(&mut store, call.clone(), hold);
        let mut cpu_time = Duration::ZERO;
        let ended = within_time(limits, &claim, &mut cpu_time, async {
            let instance = match instance {
                Some(instance) => instance,
                None => self.linked.instantiate_async(&mut store).await?,
            };
            Ok((export(&mut store, instance).await?, instance))
        });
        let ended = ended.await;
        call.iter().for_each(|call| call.note_cpu_time(cpu_time));
        let is_clean = store.data_mut().end();
        if let Some(reason) = call.and_then(|call| call.stop_reason()) {
            return Err(Fault::Stopped(reason));
        }
        let (value, instance) = ended?.map_err(|error| match store.data().memory.was_exceeded {
            true => Fault::Memory(limits.memory),
            false => Fault::trap(&error, &store.data().log),
        })?;
        match (&mut place, idle) {
            _ if !is_clean => {}
            (Some(place), _) => place.keep(&claim, store, instance),
            (None, Some(idle)) => idle.offer(sandbox, &claim, self.slots, store, instance),
            // Clearing its memory can wait until the API server has its answer.
            (None, None) if is_webhook => {
                let used_up = used_up.clone().filter(|_| may_share);
                tokio::spawn(async move {
                    drop((store, slots));
                    used_up.inspect(|it| it.notify_one());
                });
            }
            (None, None) => {}
        }
        Ok(value)
    }
}

/// Finds the functions of an interface that a plugin need not export.
fn optional<T>(is_exported: bool, find: impl FnOnce() -> wasmtime::Result<T>) -> Result<Option<T>> {
    is_exported.then(find).transpose().map_err(mismatch)
}

fn mismatch(error: wasmtime::Error) -> anyhow::Error {
    anyhow!("its exports do not match the interface: {error:#}; rebuild it against this host's WIT")
}

impl Module {
    /// `sha256:` and the hash of the component's bytes.
    pub fn digest(&self) -> &str {
        &self.loaded.digest
    }

    /// What the plugin says of itself.
    pub fn info(&self) -> &Info {
        &self.loaded.info
    }

    /// Checks `config`, and returns the checked manifest that the plugin derives from it.
    pub async fn describe(&self, config: &serde_json::Value, namespace: &str) -> Result<Manifest> {
        let code = &self.loaded.code;
        let module = self.clone();
        let checked = config.clone();
        tokio::task::spawn_blocking(move || module.info().check_config(&checked))
            .await?
            .context("its config is invalid")?;
        let instances = self.configured(config, self.discovered())?.instances.fresh();
        let config = serde_json::to_vec(config)?;
        let described = code.run_without_imports(&instances, async |store, instance| {
            code.reconciler.load(&mut *store, &instance)?.call_describe(store, &config, namespace).await
        });
        let json = described.await.context("its `describe` failed")?;
        let json = json.map_err(|problem| anyhow!(clip(&problem, MAX_ERROR_BYTES))).context("its config is invalid")?;
        let mut manifest = Manifest::parse(&json).context("its manifest is invalid")?;
        manifest.resolve_webhooks(self.info()).context("its manifest is invalid")?;
        ensure!(
            code.webhooks.is_some() || !manifest.has_webhooks(),
            "its manifest declares webhooks, but it does not export that interface"
        );
        ensure!(
            self.info().process.is_some() || (manifest.discovery.is_empty() && manifest.reads.is_empty()),
            "its manifest asks for `discovery` or `reads`, and its `info` has no `process` to be given that"
        );
        ensure!(
            code.router.is_some() || manifest.routed_watches().next().is_none(),
            "its manifest maps a watch with `router`, but it does not export that interface"
        );
        ensure!(
            code.lifecycle.is_some() || manifest.start != Some(true),
            "its manifest asks for `start`, but it does not export `lifecycle`"
        );
        ensure!(
            code.handler.is_some() || manifest.capabilities.listen.is_none(),
            "its manifest asks to listen, but it does not export `{LISTENER}/handler`"
        );
        Ok(manifest)
    }
}

#[doc(hidden)]
impl Module {
    /// The version that the plugin reports, cut to a length that fits a label.
    pub fn version(&self) -> String {
        clip(&self.info().version, 128)
    }

    /// Names the module to a reader. Two builds may claim one version.
    pub fn title(&self) -> String {
        format!("version {} ({:.19})", self.version(), self.digest())
    }

    /// Returns the same code with a pool of instances that `reconcile`, `route` and webhooks reuse.
    pub fn reusing_instances(&self) -> Self {
        Self {
            loaded: self.loaded.clone(),
            instances: Instances { idle: Some(Arc::default()), ..self.instances.fresh() },
        }
    }

    /// The same for conversions alone. One of those gets objects of any namespace at once, so a fresh instance would
    /// keep nothing apart. An admission gets a fresh one, which [`Self::prepare_admission`] can make beforehand.
    pub fn reusing_converters(&self) -> Self {
        let (idle_converters, unused, used_up) = (Some(Arc::default()), Some(Arc::default()), Some(Arc::default()));
        let instances = Instances { idle_converters, unused, used_up, ..self.instances.fresh() };
        Self { loaded: self.loaded.clone(), instances }
    }

    /// Returns the same code with one instance for all calls of `start`, `reconcile` and `route`.
    pub fn with_single_instance(&self) -> Self {
        Self {
            loaded: self.loaded.clone(),
            instances: Instances { single: Some(Arc::default()), ..self.instances.fresh() },
        }
    }

    /// It is notified when the single instance has been lost, and another is being made.
    pub fn restarts(&self) -> Option<Arc<Notify>> {
        self.instances.single.as_ref().map(|single| single.restarted.clone())
    }

    /// Has the next call begin in a new single instance, if it has one.
    pub async fn restart(&self) {
        if let Some(single) = &self.instances.single {
            single.place.lock().await.discard();
        }
    }

    /// Returns the same code with the arguments, variables and files of this config, if it takes any.
    pub fn configured(&self, config: &serde_json::Value, discovered: Discovered) -> Result<Self> {
        let Some(built) = &self.info().process else { return Ok(self.clone()) };
        let process = Process::new(built.with_config(config).context("its config is invalid")?, discovered)?;
        Ok(Self {
            loaded: self.loaded.clone(),
            instances: Instances { process: Some(process.into()), ..Instances::default() },
        })
    }

    /// What its instances are told of the cluster when they start.
    pub fn discovered(&self) -> Discovered {
        self.instances.process.as_ref().map(|process| process.discovered.clone()).unwrap_or_default()
    }

    /// Frees the instances that have had no call for a while. The caller must do this periodically.
    pub fn drop_idle_instances(&self) {
        let Instances { idle, idle_converters, unused, .. } = &self.instances;
        [idle, idle_converters, unused].into_iter().flatten().for_each(|idle| idle.drop_idle());
    }

    /// How much of the pool one call takes: one slot, unless it has several memories or many tables.
    pub fn pool_slots(&self) -> u32 {
        self.loaded.code.slots
    }

    pub fn exports_start(&self) -> bool {
        self.loaded.code.lifecycle.is_some()
    }

    pub async fn reconcile(
        &self,
        call: Arc<dyn CallHost>,
        limits: &Limits,
        controller: &str,
        key: &Key,
    ) -> Returned<reconciler::Outcome> {
        let code = &self.loaded.code;
        let key = types::Key { namespace: key.namespace.as_deref().map(str::to_owned), name: key.name.to_string() };
        let export = async |store: &mut Store<StoreData>, instance: Instance| {
            code.reconciler.load(&mut *store, &instance)?.call_reconcile(store, controller, &key).await
        };
        code.run(Some(call), limits, &self.instances, export).await
    }

    pub async fn start(&self, call: Arc<dyn CallHost>, limits: &Limits) -> Returned<()> {
        let code = &self.loaded.code;
        let Some(indices) = &code.lifecycle else { return Ok(Ok(())) };
        let export = async |store: &mut Store<StoreData>, instance: Instance| {
            indices.load(&mut *store, &instance)?.call_start(store).await
        };
        code.run(Some(call), limits, &Instances { idle: None, ..self.instances.clone() }, export).await
    }

    /// Returns the keys that the plugin maps an event to.
    pub async fn route(
        &self,
        call: Arc<dyn CallHost>,
        limits: &Limits,
        watch: &str,
        event: &Event,
    ) -> Returned<Vec<Key>> {
        let code = &self.loaded.code;
        let Some(indices) = &code.router else { return Ok(Ok(Vec::new())) };
        let cause = match event {
            Event::Listed(_) => router::Cause::Listed,
            Event::Added(_) => router::Cause::Added,
            Event::Changed { .. } => router::Cause::Changed,
            Event::Deleted(_) => router::Cause::Deleted,
        };
        let [old, new] =
            [event.before(), event.after()].map(|object| object.map(|object| object.to_plugins_json(false)));
        let export = async |store: &mut Store<StoreData>, instance: Instance| {
            let guest = indices.load(&mut *store, &instance)?;
            let keys = guest.call_route(store, watch, cause, old.as_ref(), new.as_ref()).await?;
            Ok(keys.map(|keys| keys.into_iter().map(Key::from).collect()))
        };
        code.run(Some(call), limits, &self.instances, export).await
    }

    /// Has a webhook decide on an AdmissionRequest.
    pub async fn admit(
        &self,
        call: Arc<dyn CallHost>,
        limits: &Limits,
        webhook: &str,
        request: &Vec<u8>,
    ) -> Returned<Vec<u8>> {
        let code = &self.loaded.code;
        let export = async |store: &mut Store<StoreData>, instance: Instance| {
            let admitted = code.load_webhooks(store, &instance)?.call_admit(store, webhook, request).await?;
            Ok(admitted.map_err(types::Failure::Retry))
        };
        code.run(Some(call), limits, &self.instances, export).await
    }

    /// It is notified when it is worth calling [`Self::prepare_admission`], since one admission makes another likely.
    pub fn admissions(&self) -> Option<Arc<Notify>> {
        self.instances.used_up.clone()
    }

    /// Makes the instance of the next admission, unless there is one. If this fails, that call will say why.
    pub async fn prepare_admission(&self, call: Arc<dyn CallHost>, limits: &Limits) {
        let instances = Instances { idle: self.instances.unused.clone(), ..self.instances.fresh() };
        let _ = self.loaded.code.run(Some(call), limits, &instances, async |_, _| Ok(())).await;
    }

    pub async fn convert(
        &self,
        call: Arc<dyn CallHost>,
        limits: &Limits,
        objects: &[Vec<u8>],
        api_version: &str,
    ) -> Returned<Vec<Vec<u8>>> {
        let code = &self.loaded.code;
        let export = async |store: &mut Store<StoreData>, instance: Instance| {
            let converted = code.load_webhooks(store, &instance)?.call_convert(store, objects, api_version).await?;
            Ok(converted.map_err(types::Failure::Retry))
        };
        let idle = self.instances.idle.clone().or_else(|| self.instances.idle_converters.clone());
        code.run(Some(call), limits, &Instances { idle, ..self.instances.fresh() }, export).await
    }

    pub fn exports_handler(&self) -> bool {
        self.loaded.code.handler.is_some()
    }

    /// Has the plugin answer a request to one of its listeners.
    pub async fn handle(
        &self,
        call: Arc<dyn CallHost>,
        limits: &Limits,
        listener: &str,
        request: &handler::Request,
    ) -> Result<Result<handler::Response, String>, Fault> {
        let code = &self.loaded.code;
        let export = async |store: &mut Store<StoreData>, instance: Instance| {
            code.load_handler(store, &instance)?.call_handle(store, listener, request).await
        };
        code.run(Some(call), limits, &self.instances.fresh(), export).await
    }

    /// Has the plugin go on with a streamed reply.
    pub async fn resume(
        &self,
        call: Arc<dyn CallHost>,
        limits: &Limits,
        listener: &str,
        cursor: &[u8],
    ) -> Result<Result<handler::Part, String>, Fault> {
        let code = &self.loaded.code;
        let export = async |store: &mut Store<StoreData>, instance: Instance| {
            code.load_handler(store, &instance)?.call_resume(store, listener, cursor).await
        };
        code.run(Some(call), limits, &self.instances.fresh(), export).await
    }
}
