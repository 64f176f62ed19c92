//! Every import, once. Those that the manifest does not request are refused, which still links them.

use serde_json::{Value, json};
use wasip2::{
    clocks::{monotonic_clock, wall_clock},
    http::{outgoing_handler, types as http},
    random::{insecure, insecure_seed, random},
};

use crate::bindings::{
    kubegraft::controller::{
        charts, keys,
        kube::{Cluster, PatchType},
        runtime, state,
        types::{Error, Key, Kind},
    },
    server::kubegraft::listener::listeners,
};

pub fn site(config: &[u8]) -> String {
    parse(config)["site"].as_str().unwrap_or_default().to_owned()
}

pub fn make_all(key: &Key) -> Result<(), Error> {
    let home = Cluster::home();
    let results = json!({
        "kube": kube(&home, key)?,
        "state": state()?,
        "refused": refused(&home, key),
        "http": fetch(&site(&runtime::config())),
        "chance": chance(),
    });
    let stored = home.create(&config_map("results", &results.to_string()), None)?;
    runtime::event(&stored, runtime::Severity::Normal, "Called", "every import");
    runtime::measure("calls", &[("key".into(), key.name.clone())], 1.0);
    runtime::log(runtime::Level::Info, "called every import", &[("key".into(), key.name.clone())]);
    Ok(())
}

fn kube(home: &Cluster, key: &Key) -> Result<Value, Error> {
    let kind = Kind { api_version: "v1".into(), kind: "ConfigMap".into() };
    home.create(&config_map(&key.name, "created"), Some(br#"{"fieldManager": "m", "fieldValidation": "Strict"}"#))?;
    home.update(&config_map(&key.name, "updated"), None)?;
    home.patch(&kind, key, PatchType::Merge, br#"{"data": {"more": "patched"}}"#, None)?;
    let got = home.get(&kind, key, Some(br#"{"live": true}"#))?;
    let only_it = json!({"fieldSelector": format!("metadata.name={}", key.name)}).to_string();
    let listed = home.list(&kind, key.namespace.as_deref(), Some(only_it.as_bytes()))?;
    home.delete(&kind, key, Some(br#"{"propagationPolicy": "Background"}"#))?;
    Ok(json!({
        "plural": home.discover(&kind)?.map(|resource| parse(&resource)["plural"].take()),
        "got": got.map(|object| parse(&object)["data"].take()),
        "listed": listed.items.len(),
        "gone": home.get(&kind, key, None)?.is_none(),
    }))
}

fn state() -> Result<Value, Error> {
    let started = state::get("started");
    let committed = state::commit(&[("started".into(), started.clone())], &[("a/1".into(), Some(vec![0xff]))])?;
    let (keys, entries) = (state::keys("a/"), state::scan("a/"));
    state::delete_prefix("a/");
    Ok(json!({"started": started.is_some(), "committed": committed, "keys": keys, "entries": entries}))
}

fn refused(home: &Cluster, release: &Key) -> Value {
    let chart = br#"{"repo": "https://charts.invalid", "name": "a", "version": "1.0.0"}"#;
    let codes = [
        Cluster::named("other").err(),
        Cluster::connect(b"{}", Some(br#"{"context": "a"}"#)).err(),
        charts::status(home, release).err(),
        charts::install(home, release, chart).err(),
        charts::uninstall(home, release).err(),
        keys::generate_rsa(1).err(),
    ];
    let listened = [listeners::open("a", br#"{"port": 1}"#), listeners::close("a")];
    json!({"codes": codes.map(|error| error.map(|it| it.code)), "listened": listened.map(|it| it.is_ok())})
}

/// A replay must give the same again.
fn chance() -> Value {
    let (now, elapsed) = (wall_clock::now(), monotonic_clock::now());
    json!({
        "clocks": [now.seconds, now.nanoseconds, elapsed],
        "random": [random::get_random_u64(), insecure::get_insecure_random_u64(), insecure_seed::insecure_seed().0],
        "bytes": random::get_random_bytes(40),
    })
}

/// The reply's status.
fn fetch(site: &str) -> Option<u16> {
    let request = http::OutgoingRequest::new(http::Fields::new());
    request.set_scheme(Some(&http::Scheme::Http)).ok()?;
    request.set_authority(site.strip_prefix("http://")).ok()?;
    request.set_path_with_query(Some("/")).ok()?;
    let reply = outgoing_handler::handle(request, None).ok()?;
    reply.subscribe().block();
    Some(reply.get()?.ok()?.ok()?.status())
}

fn config_map(name: &str, value: &str) -> Vec<u8> {
    let metadata = json!({"namespace": runtime::namespace(), "name": name});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}}).to_string().into()
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}
