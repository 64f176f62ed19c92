//! A plugin as it was built for the first release, with no SDK. Its reconcile calls every import,
//! and writes what each gave to the ConfigMap `results`.

#![cfg(target_family = "wasm")]

mod calls;

#[allow(missing_docs, unsafe_code, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "full-controller" });

    pub mod server {
        wit_bindgen::generate!({ path: "wit/listener", world: "server", export_macro_name: "export_server" });
    }
}

use bindings::{
    exports::kubegraft::controller::{lifecycle, reconciler, router},
    kubegraft::controller::{
        state,
        types::{Failure, Json, Key},
    },
    server::exports::kubegraft::listener::handler,
};
use serde_json::Value;

struct Released;

#[allow(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod exported {
    use super::{Released, bindings};

    bindings::export!(Released with_types_in bindings);
    bindings::server::export_server!(Released with_types_in bindings::server);
}

impl reconciler::Guest for Released {
    fn info() -> Json {
        br#"{"name": "released", "version": "1", "description": "d", "configSchema": {}, "crds": []}"#.into()
    }

    fn describe(config: Json, namespace: String) -> Result<Json, String> {
        let manifest = include_str!("../manifest.json").replace("$NAMESPACE", &namespace);
        Ok(manifest.replace("$SITE", &calls::site(&config)).into())
    }

    fn reconcile(_: String, key: Key) -> Result<reconciler::Outcome, Failure> {
        calls::make_all(&key).map_err(|error| Failure::Terminal(error.message))?;
        Ok(reconciler::Outcome::RequeueAfterMs(3_600_000))
    }
}

impl lifecycle::Guest for Released {
    fn start() -> Result<(), Failure> {
        let stored = state::compare_and_swap("started", None, Some(b"yes"));
        stored.map(drop).map_err(|error| Failure::Retry(error.message))
    }
}

/// Only this wakes a key: the one that the object's `data.wake` names.
impl router::Guest for Released {
    fn route(_: String, _: router::Cause, _: Option<Json>, new: Option<Json>) -> Result<Vec<Key>, Failure> {
        let object: Value = new.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let namespace = object["metadata"]["namespace"].as_str().map(String::from);
        Ok(Vec::from_iter(object["data"]["wake"].as_str().map(|name| Key { namespace, name: name.into() })))
    }
}

/// The host checks these signatures when it loads the module.
impl handler::Guest for Released {
    fn handle(_: String, _: handler::Request) -> Result<handler::Response, String> {
        Err("it opens no listener".into())
    }

    fn resume(_: String, _: Vec<u8>) -> Result<handler::Part, String> {
        Err("it opens no listener".into())
    }
}
