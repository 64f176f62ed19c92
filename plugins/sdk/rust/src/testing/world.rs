//! Everything that one test host holds, and which one the thread's calls reach.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Event, Fault, Listener, LogLine, Write, fake::Fake, records::Measurement};
use crate::runtime;

/// 2030-01-01T00:00:00Z.
const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// Which export is running, and so what it may reach.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Describe,
    Route,
    Webhook,
    Work,
}

impl Phase {
    /// The command that makes a request as this export.
    pub fn command(self, request: &Value) -> Value {
        if self == Self::Webhook { json!({"callAsWebhook": request}) } else { json!({"call": request}) }
    }
}

/// A cluster is known by its name, and the home cluster by none.
pub(super) struct World {
    pub fake: Fake,
    pub plugin: String,
    pub config: Value,
    pub namespace: &'static str,
    pub manifest: Value,
    pub listeners: BTreeMap<String, Listener>,
    /// Documents by their paths.
    pub discovery: BTreeMap<String, Option<Value>>,
    /// The values for an index, a UID and a resourceVersion.
    pub indexed: BTreeMap<[String; 3], BTreeSet<String>>,
    pub elapsed: Duration,
    pub random_draws: u64,
    pub faults: Vec<(Option<String>, Fault)>,
    pub writes: Vec<(Option<String>, Write)>,
    pub events: Vec<Event>,
    pub logs: Vec<LogLine>,
    pub measurements: Vec<Measurement>,
}

impl World {
    pub fn new(plugin: &str, config: Value, namespace: &'static str) -> Self {
        let mut world = Self {
            fake: Fake::start(plugin),
            plugin: plugin.into(),
            config,
            namespace,
            manifest: Value::Null,
            listeners: BTreeMap::new(),
            discovery: BTreeMap::new(),
            indexed: BTreeMap::new(),
            elapsed: Duration::ZERO,
            random_draws: 0,
            faults: Vec::new(),
            writes: Vec::new(),
            events: Vec::new(),
            logs: Vec::new(),
            measurements: Vec::new(),
        };
        world.advance(Duration::ZERO);
        world
    }

    pub fn adopt(&mut self, manifest: Value) {
        self.fake.demand(json!({"setManifest": manifest}));
        self.manifest = manifest;
    }

    pub fn now(&self) -> Timestamp {
        START + self.elapsed
    }

    pub fn advance(&mut self, time: Duration) {
        self.elapsed += time;
        self.fake.demand(json!({"setTime": self.now().as_second()}));
    }
}

type Scope = Option<(Rc<RefCell<World>>, Phase)>;

thread_local! {
    static CURRENT: RefCell<Scope> = const { RefCell::new(None) };
}

/// A call in progress. Dropping it, in a panic too, returns to the one around it.
pub(super) struct Call(Scope);

impl Drop for Call {
    fn drop(&mut self) {
        switch_to(self.0.take());
    }
}

pub(super) fn enter(world: &Rc<RefCell<World>>, phase: Phase) -> Call {
    Call(switch_to(Some((world.clone(), phase))))
}

fn switch_to(scope: Scope) -> Scope {
    if let Some((world, _)) = &scope {
        runtime::set_namespace(world.borrow().namespace);
    }
    CURRENT.replace(scope)
}

/// For an import that any export may call.
pub(super) fn anytime<T>(import: impl FnOnce(&mut World, Phase) -> T) -> T {
    let scope = CURRENT.with_borrow(Clone::clone);
    let (world, phase) = scope.expect("there is no host here; run this code inside `TestHost::call`");
    import(&mut world.borrow_mut(), phase)
}

/// For an import that `describe` may not call.
pub(super) fn with<T>(import: impl FnOnce(&mut World, Phase) -> T) -> T {
    anytime(|world, phase| {
        assert!(phase != Phase::Describe, "`describe` can only log; do this in a handler, or in `on_start`");
        import(world, phase)
    })
}
