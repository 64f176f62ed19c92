//! The host's imports, with the signatures of the generated bindings.

mod kube;
pub(crate) mod listeners;
mod manager;
pub(crate) mod state;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};
use wasip2::clocks::wall_clock::Datetime;

pub(crate) use self::{
    kube::Cluster,
    manager::{discovery, indexed},
};
use super::{
    Event, LogLine,
    fake::encode,
    records::Measurement,
    world::{Phase, anytime, with},
};
use crate::{
    ApiError, Key,
    host::{Error, Level, Severity},
};

/// Makes a request of the fake as the plugin.
fn call(request: Value) -> Result<Value, ApiError> {
    with(|world, phase| world.fake.send(phase.command(&request)))
}

pub(crate) fn config() -> Vec<u8> {
    anytime(|world, _| world.config.to_string().into_bytes())
}

pub(crate) fn namespace() -> String {
    anytime(|world, _| world.namespace.into())
}

pub(crate) fn plugin_name() -> String {
    with(|world, _| world.plugin.clone())
}

pub(crate) fn log(level: Level, message: &str, fields: &[(String, String)]) {
    let level = match level {
        Level::Debug => "debug",
        Level::Info => "info",
        Level::Warn => "warn",
        Level::Error => "error",
    };
    let line = LogLine { level, message: message.into(), fields: fields.iter().cloned().collect() };
    // The test runner shows this if the test fails.
    eprintln!("{level}: {message} {:?}", line.fields);
    anytime(|world, _| world.logs.push(line));
}

/// The host drops an Event that is not allowed, with only a warning, which a test would miss.
pub(crate) fn event(regarding: &[u8], severity: Severity, reason: &str, note: &str) {
    assert!(with(|_, phase| phase != Phase::Route), "the host would drop this Event: a router cannot write");
    assert!(with(|_, phase| phase != Phase::Webhook), "the host would drop this Event: a webhook cannot write");
    let severity = if severity == Severity::Normal { "Normal" } else { "Warning" };
    let request = json!({"regarding": encode(regarding), "severity": severity, "reason": reason, "note": note});
    if let Err(refusal) = call(json!({"event": request})) {
        panic!("the host would drop this Event: {refusal}, with `Rule::events()`");
    }
    let regarding = Key::of_json(&serde_json::from_slice(regarding).expect("the SDK sends JSON"));
    with(|world, _| world.events.push(Event { severity, reason: reason.into(), regarding, note: note.into() }));
}

pub(crate) fn measure(metric: &str, labels: &[(String, String)], value: f64) {
    with(|world, _| {
        assert!(
            world.manifest["metrics"].as_array().into_iter().flatten().any(|declared| declared["name"] == metric),
            "the host would drop {metric:?}; declare it with `Manifest::metric`"
        );
        let labels = labels.iter().map(|(_, value)| value.clone()).collect();
        world.measurements.push(Measurement { metric: metric.into(), labels, value });
    });
}

pub(crate) fn wall_clock() -> Datetime {
    let since_epoch = anytime(|world, _| world.now()).as_duration().unsigned_abs();
    Datetime { seconds: since_epoch.as_secs(), nanoseconds: since_epoch.subsec_nanos() }
}

pub(crate) fn monotonic_nanos() -> u64 {
    anytime(|world, _| world.elapsed.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// The same sequence in every run, so that a failure repeats.
pub(crate) fn random_u64() -> u64 {
    anytime(|world, _| {
        world.random_draws += 1;
        BuildHasherDefault::<DefaultHasher>::new().hash_one(world.random_draws)
    })
}

pub(crate) fn random_bytes(count: u64) -> Vec<u8> {
    (0..count).map(|_| random_u64() as u8).collect()
}

pub(crate) fn generate_rsa(_bits: u32) -> Result<Vec<u8>, Error> {
    unsupported("key generation")
}

pub(crate) mod charts {
    use super::{Cluster, Error, unsupported};
    use crate::host::Key;

    pub fn status(_: &Cluster, _release: &Key) -> Result<Option<Vec<u8>>, Error> {
        unsupported("Helm")
    }

    pub fn install(_: &Cluster, _release: &Key, _chart: &[u8]) -> Result<Vec<u8>, Error> {
        unsupported("Helm")
    }

    pub fn uninstall(_: &Cluster, _release: &Key) -> Result<(), Error> {
        unsupported("Helm")
    }
}

/// A panic, since the plugin could swallow an error and let the test pass.
fn unsupported(what: &str) -> ! {
    panic!("the test kit does not imitate {what}; test this on a real control plane, with `kubegraft dev`")
}

impl From<ApiError> for Error {
    fn from(ApiError { code, reason, message, details }: ApiError) -> Self {
        Self { code, reason, message, details: details.map(|details| details.to_string().into_bytes()) }
    }
}
