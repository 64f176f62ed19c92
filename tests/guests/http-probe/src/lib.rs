//! Sends the request in a ConfigMap's `order`, and logs the response. A failure is the reconcile's.

use std::time::Duration;

use kubegraft_sdk::{http, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use serde::Deserialize;

#[derive(Deserialize, schemars::JsonSchema)]
struct Config {
    namespace: String,
    origins: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    url: String,
    upload: usize,
    redirects: u32,
    milliseconds: Option<u64>,
}

plugin!(describe);

fn describe(config: &Config) -> Result<Manifest<'_>> {
    let controller = Controller::new("http", Watch::of::<ConfigMap>().namespace(&*config.namespace), reconcile);
    Ok(config.origins.iter().fold(Manifest::new().controller(controller), Manifest::network))
}

fn reconcile(key: &Key) -> Result<Action> {
    let map = Api::<ConfigMap>::home().get(key)?;
    let Some(order) = map.data.as_ref().and_then(|data| data.get("order")) else { return Ok(Action::Done) };
    let Order { url, upload, redirects, milliseconds } = serde_json::from_str(order)?;
    let client = http::Client::new().response_limit(1000).follow_redirects(redirects);
    let client = milliseconds.map_or(client, |time| client.timeout(Duration::from_millis(time)));
    let request = http::Request::post(url).header("x-key", "hunter2").body(vec![b'x'; upload])?;
    let response = client.send(request).terminal()?;
    log::info(
        "answered",
        &[("answer", &format!("{} {}", response.status().as_u16(), str::from_utf8(response.body())?))],
    );
    Ok(Action::Done)
}
