//! The steps that use capabilities beyond the Kubernetes API.

use std::time::Duration;

use kubegraft_sdk::http;
use serde_json::{Value, json};

use crate::{
    bindings::kubegraft::controller::{charts, keys, types::Error},
    parse,
    steps::{cluster, key, text},
};

/// Follows redirects. The body of the reply is cut short.
pub fn http(step: &Value) -> Value {
    let timeout = Duration::from_millis(step["ms"].as_u64().unwrap_or(60_000));
    let client = http::Client::new().follow_redirects(5).timeout(timeout).response_limit(usize::MAX);
    let method = step["method"].as_str().unwrap_or(if step["body"].is_string() { "POST" } else { "GET" });
    let request = http::Request::builder().method(method).uri(text(step, "url")).header("authorization", "hunter2");
    match client.send(request.body(text(step, "body")).expect("the test gives a valid request")) {
        Ok(reply) => {
            let start = &reply.body()[..reply.body().len().min(1000)];
            json!({"status": reply.status().as_u16(), "body": String::from_utf8_lossy(start)})
        }
        Err(error) => json!({"error": error.to_string()}),
    }
}

pub fn chart(step: &Value) -> Result<Value, Error> {
    let (cluster, release) = (cluster(step)?, key(text(step, "key")));
    let reply = match text(step, "do") {
        "install" => Some(charts::install(&cluster, &release, step["chart"].to_string().as_bytes())?),
        "status" => charts::status(&cluster, &release)?,
        _ => charts::uninstall(&cluster, &release).map(|()| None)?,
    };
    Ok(reply.as_deref().map(parse).unwrap_or_default())
}

/// The key's length and its last bytes.
pub fn generate(step: &Value) -> Result<Value, Error> {
    let key = keys::generate_rsa(step["bits"].as_u64().unwrap_or_default() as u32)?;
    Ok(json!({"length": key.len(), "end": key[key.len() - 16..]}))
}
