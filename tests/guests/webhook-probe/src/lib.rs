//! A guest whose webhooks do whatever a test tells them to. It bypasses the SDK, so it can also do wrong.
//!
//! Its config holds its `manifest`. The webhook `tag` copies the config's `tag` into the object's annotations. Any other
//! does what the config's `do` says, or else the object's annotation `do`. `start` and `reconcile` never return.

#[allow(missing_docs, unsafe_code, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({ path: "../../../wit", world: "controller-with-webhooks" });
    #[cfg(target_family = "wasm")]
    use crate::Probe;
    #[cfg(target_family = "wasm")]
    export!(Probe with_types_in self);
}

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bindings::{
    exports::kubegraft::controller::{lifecycle, reconciler, router, webhooks},
    kubegraft::controller::{
        kube::Cluster,
        runtime, state,
        types::{Failure, Key, Kind},
    },
};
use serde_json::{Value, json};

static CALLS: AtomicU32 = AtomicU32::new(0);

/// The exports.
pub struct Probe;

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).expect("the host sends JSON")
}

fn spin(what: &str) -> ! {
    runtime::log(runtime::Level::Info, &format!("{what} is stuck"), &[]);
    loop {
        std::hint::spin_loop();
    }
}

impl reconciler::Guest for Probe {
    fn info() -> Vec<u8> {
        json!({"name": "probe", "version": "1"}).to_string().into()
    }

    fn describe(config: Vec<u8>, _namespace: String) -> Result<Vec<u8>, String> {
        Ok(parse(&config)["manifest"].to_string().into())
    }

    fn reconcile(_controller: String, _key: Key) -> Result<reconciler::Outcome, Failure> {
        spin("reconcile")
    }
}

impl lifecycle::Guest for Probe {
    fn start() -> Result<(), Failure> {
        spin("start")
    }
}

impl router::Guest for Probe {
    fn route(_: String, _: router::Cause, _: Option<Vec<u8>>, _: Option<Vec<u8>>) -> Result<Vec<Key>, Failure> {
        Ok(Vec::new())
    }
}

impl webhooks::Guest for Probe {
    fn admit(webhook: String, request: Vec<u8>) -> Result<Vec<u8>, String> {
        let (config, mut request) = (parse(&runtime::config()), parse(&request));
        let mut object = request["object"].take();
        if webhook == "tag" {
            object["metadata"]["annotations"]["tag"] = config["tag"].clone();
            return Ok(json!({"allowed": true, "object": object}).to_string().into());
        }
        let deny = |message: String| json!({"allowed": false, "message": message});
        let action = config["do"].as_str().or(object["metadata"]["annotations"]["do"].as_str());
        let answer = match action.unwrap_or("allow") {
            "allow" => json!({"allowed": true}),
            "deny" => deny(format!("not {}", object["data"])),
            "error" => return Err("it has its reasons".into()),
            "count" => deny(format!("call {} of this instance", CALLS.fetch_add(1, Relaxed) + 1)),
            "trap" => unreachable!(),
            "hang" => spin("admit"),
            "garbage" => json!({"allowed": "yes"}),
            "state" => json!({"allowed": state::get("a").is_none()}),
            "write" => {
                object["metadata"] = json!({"name": "written", "namespace": request["namespace"]});
                deny(format!(
                    "{:?}",
                    Cluster::home().create(object.to_string().as_bytes(), None).map_err(|it| it.message)
                ))
            }
            _ => {
                let kind = Kind { api_version: "v1".into(), kind: "Secret".into() };
                let key = Key { namespace: request["namespace"].as_str().map(Into::into), name: "s".into() };
                let secret = Cluster::home().get(&kind, &key, None).map_err(|error| error.message)?;
                deny(format!("it holds {}", parse(&secret.unwrap_or_default())["data"]))
            }
        };
        Ok(answer.to_string().into())
    }

    fn convert(_objects: Vec<Vec<u8>>, _api_version: String) -> Result<Vec<Vec<u8>>, String> {
        Err("it converts nothing".into())
    }
}
