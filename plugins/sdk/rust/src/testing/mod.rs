//! Runs a plugin in a native unit test, against a host and an API server that live in memory. The
//! `kubegraft` program holds them, so it must be on `PATH`, or its path in the variable `KUBEGRAFT`.
//!
//! ```
//! use kubegraft_sdk::{
//!     k8s_openapi::api::core::v1::ConfigMap,
//!     prelude::*,
//!     testing::{Fault, TestHost},
//! };
//!
//! plugin!(describe);
//!
//! fn describe(_: &NoConfig) -> Result<Manifest<'_>> {
//!     let controller = Controller::new("stamp", Watch::of::<ConfigMap>(), |key| {
//!         let maps = Api::<ConfigMap>::home();
//!         let mut map = maps.get(key)?;
//!         map.set_label("seen", "yes");
//!         maps.patch(&mut map).map(|_| Action::Done)
//!     });
//!     Ok(Manifest::new().controller(controller).rule(Rule::of::<ConfigMap>([Verb::Patch])))
//! }
//!
//! # fn main() -> Result<()> {
//! let host = TestHost::new(KubegraftPlugin);
//! let key = host.given_yaml("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: b}}");
//!
//! host.inject(Fault::new(Verb::Patch, "configmaps").status(409, "Conflict"));
//! assert!(host.reconcile("stamp", &key).unwrap_err().is_conflict());
//!
//! host.reconcile("stamp", &key)?;
//! assert_eq!(host.take_writes(), ["patch configmaps a/b"]);
//! assert_eq!(host.get::<ConfigMap>(&key).label("seen"), Some("yes"));
//! # Ok(()) }
//! ```
//!
//! The manifest's rules are enforced. The server keeps UIDs, versions and generations, and honours
//! status subresources, finalizers, immutability, and a CRD's pruning and defaults. It validates no
//! values and collects no garbage, and nothing is woken: the test makes each call.
//!
//! A mistake in the test itself panics, and so does whatever the kit cannot imitate faithfully.

mod admission;
mod cluster;
mod conversion;
mod fake;
mod fault;
pub(crate) mod imports;
mod listeners;
mod records;
mod world;

use std::{cell::RefCell, ops::Deref, rc::Rc, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};

use self::world::{Phase, World};
pub use self::{
    admission::{Admission, Denial, Submission},
    cluster::{TestCluster, from_yaml},
    fault::Fault,
    listeners::{Listener, client_certificate},
    records::{Event, LogLine, Write},
};
use crate::{
    Action, Context, Key, Manifest, Result, WatchEvent, bail,
    export::{Definition, Exports},
};

/// Builds the plugin's manifest for a config, and lends it out.
type Describe = fn(&[u8], &mut dyn FnMut(&Manifest)) -> Result<()>;

/// One plugin with one config. It dereferences to its home [`TestCluster`].
pub struct TestHost {
    home: TestCluster,
    describe: Describe,
}

/// The settings of a [`TestHost`].
#[must_use]
pub struct Builder {
    info: Value,
    describe: Describe,
    config: Value,
    namespace: &'static str,
}

impl Builder {
    /// The plugin's config. Default: `{}`.
    pub fn config(self, config: Value) -> Self {
        Self { config, ..self }
    }

    /// The plugin's own [namespace](crate::namespace). Default: `default`.
    pub fn namespace(self, namespace: &'static str) -> Self {
        Self { namespace, ..self }
    }

    /// Loads the plugin and installs its CRDs, or says what is wrong with the config. It does not
    /// [start](TestHost::start) the plugin.
    pub fn build(self) -> Result<TestHost> {
        let Self { info, describe, config, namespace } = self;
        refuse_unknown_keys(&info["configSchema"], &config, "")?;
        let name = info["name"].as_str().unwrap_or_default();
        let world = Rc::new(RefCell::new(World::new(name, config, namespace)));
        let host = TestHost { home: TestCluster { world, name: None }, describe };
        let document = host.enter(Phase::Describe, |manifest| manifest.to_json())?;
        host.world.borrow_mut().adopt(serde_json::from_slice(&document)?);
        for crd in info["crds"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            host.given_yaml(crd);
        }
        Ok(host)
    }
}

/// Fails on the first key that a closed object of the schema lacks. That is the part of the host's
/// check of a config that serde does not repeat.
fn refuse_unknown_keys(schema: &Value, value: &Value, path: &str) -> Result<()> {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        refuse_unknown_keys(&schema["items"], item, &format!("{path}/{index}"))?;
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        match schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]) {
            Value::Bool(false) => bail!("the config has the unknown key {path}/{key}"),
            schema => refuse_unknown_keys(schema, field, &format!("{path}/{key}"))?,
        }
    }
    Ok(())
}

impl TestHost {
    /// Loads a plugin with an empty config. `plugin` is the `KubegraftPlugin` that
    /// [`plugin!`](crate::plugin) defines.
    #[track_caller]
    pub fn new(plugin: impl Definition) -> Self {
        Self::builder(plugin).build().expect("the plugin refuses an empty config; use `TestHost::builder`")
    }

    /// Begins a host with a config or a namespace.
    pub fn builder<P: Definition>(_plugin: P) -> Builder {
        Builder {
            info: serde_json::from_slice(&P::plugin().info()).expect("info is JSON"),
            describe: |config, lend| {
                P::plugin().with_manifest(config, |manifest| {
                    lend(manifest);
                    Ok(())
                })
            },
            config: json!({}),
            namespace: "default",
        }
    }

    /// Reconciles a key once.
    pub fn reconcile(&self, controller: &str, key: &Key) -> Result<Action> {
        self.enter(Phase::Work, |manifest| manifest.reconcile(controller, key))
    }

    /// Runs the manifest's [`on_start`](Manifest::on_start).
    pub fn start(&self) -> Result<()> {
        self.enter(Phase::Work, |manifest| manifest.start())
    }

    /// The keys that the [router](crate::Watch::route) of that name returns for an event.
    pub fn route<K: Serialize>(&self, router: &str, event: WatchEvent<K>) -> Result<Vec<Key>> {
        let event = event.try_map(|object| Ok(serde_json::to_vec(&object)?))?;
        self.enter(Phase::Route, |manifest| manifest.route(router, event))
    }

    /// Runs any code as the plugin: to test a helper, or to set up or read its [`state`](crate::state).
    pub fn call<T>(&self, code: impl FnOnce() -> T) -> T {
        let _call = world::enter(&self.world, Phase::Work);
        code()
    }

    /// A cluster that the manifest names.
    #[track_caller]
    pub fn cluster(&self, name: &str) -> TestCluster {
        let named = self.world.borrow_mut().fake.send(json!({"call": {"named": {"name": name}}}));
        if let Err(refusal) = named {
            panic!("{refusal}");
        }
        TestCluster { world: self.world.clone(), name: Some(name.into()) }
    }

    /// Gives [`discovery`](crate::discovery) the document at a path, such as `/version` or `/apis/apps/v1`.
    /// `None` means that it is not served. Asking for any other fails the test.
    pub fn given_discovery(&self, path: &str, document: Option<Value>) {
        self.world.borrow_mut().discovery.insert(path.into(), document);
    }

    /// Moves the [clocks](crate::time), which otherwise stand still, from 2030-01-01T00:00:00Z.
    pub fn advance(&self, time: Duration) {
        self.world.borrow_mut().advance(time);
    }

    /// The Events recorded since this was last called.
    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.world.borrow_mut().events)
    }

    /// The lines logged since this was last called.
    pub fn take_logs(&self) -> Vec<LogLine> {
        std::mem::take(&mut self.world.borrow_mut().logs)
    }

    /// Every value recorded for a metric with these labels, oldest first.
    pub fn measurements(&self, metric: &str, labels: &[&str]) -> Vec<f64> {
        let world = self.world.borrow();
        let wanted = world.measurements.iter().filter(|found| found.metric == metric && found.labels == labels);
        wanted.map(|found| found.value).collect()
    }

    fn enter<T>(&self, phase: Phase, call: impl FnOnce(&Manifest) -> Result<T>) -> Result<T> {
        let _describing = world::enter(&self.world, Phase::Describe);
        let (mut call, mut outcome) = (Some(call), None);
        (self.describe)(&imports::config(), &mut |manifest| {
            let _call = world::enter(&self.world, phase);
            outcome = call.take().map(|call| call(manifest));
        })?;
        outcome.context("the plugin gave no manifest")?
    }
}

impl Deref for TestHost {
    type Target = TestCluster;

    fn deref(&self) -> &TestCluster {
        &self.home
    }
}
