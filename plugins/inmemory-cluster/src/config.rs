//! The plugin's settings.

use kubegraft_sdk::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

/// Where the in-memory clusters are reached, and which of them to manage.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The address to put in each cluster's endpoint. Endpoints are never rewritten, so keep it stable.
    pub host: String,
    /// The lowest port to give to a cluster.
    #[serde(default = "default_min_port")]
    pub min_port: u16,
    /// The highest port to give to a cluster.
    #[serde(default = "default_max_port")]
    pub max_port: u16,
    /// Reacts only to objects whose label `cluster.x-k8s.io/watch-filter` has this value. Default: to all.
    #[serde(default)]
    pub watch_filter: String,
    /// The only namespace to watch. Default: all.
    #[serde(default)]
    namespace: String,
}

fn default_min_port() -> u16 {
    20000
}

fn default_max_port() -> u16 {
    24000
}

impl Config {
    pub fn check(&self) -> Result<()> {
        let Self { host, min_port, max_port, watch_filter, namespace } = self;
        ensure!(
            host.parse::<std::net::IpAddr>().is_ok()
                || host.split('.').all(|label| !label.is_empty() && is_name(label, b"-")),
            "host must be an IP address or a DNS name, without a port; set it to the one at which clients reach the plugin"
        );
        ensure!(*min_port > 0, "minPort is 0; set it to a port from 1 to 65535");
        ensure!(
            min_port <= max_port,
            "minPort ({min_port}) is above maxPort ({max_port}); lower one or raise the other"
        );
        ensure!(
            is_name(watch_filter, b"-_."),
            "watchFilter must be a label's value; use at most 63 letters, digits and inner `-`, `_` or `.`"
        );
        ensure!(
            is_name(namespace, b"-") && !namespace.bytes().any(|byte| byte.is_ascii_uppercase()),
            "namespace must name one namespace; leave it out to watch all"
        );
        Ok(())
    }

    pub fn namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }
}

/// Whether it is at most 63 letters and digits, with `punctuation` only between them.
fn is_name(text: &str, punctuation: &[u8]) -> bool {
    let is_inner = |index| index > 0 && index + 1 < text.len();
    let allowed =
        |(index, byte): (usize, u8)| byte.is_ascii_alphanumeric() || is_inner(index) && punctuation.contains(&byte);
    text.len() <= 63 && text.bytes().enumerate().all(allowed)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(key: &str, value: Value) -> Result<()> {
        let mut config = json!({"host": "::1", "watchFilter": "Team_a.1", "namespace": "capi-1"});
        config[key] = value;
        serde_json::from_value::<Config>(config).unwrap().check()
    }

    #[test]
    fn a_bad_setting_is_named() {
        check("minPort", json!(24000)).unwrap();
        for (key, value) in [
            ("host", json!("")),
            ("host", json!("https://example.test")),
            ("host", json!("127.0.0.1:80")),
            ("minPort", json!(0)),
            ("minPort", json!(24001)),
            ("watchFilter", json!("a,b")),
            ("watchFilter", json!("a-")),
            ("namespace", json!("Upper")),
        ] {
            assert!(check(key, value).unwrap_err().to_string().starts_with(key));
        }
    }
}
