//! The plugin's settings.

use std::{net::IpAddr, num::NonZeroU16, time::Duration};

use kubegraft_sdk::{http::Uri, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who runs the control planes, and how long to wait for them.
#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// Who runs the control planes.
    pub provisioner: ProvisionerName,
    /// How often to look whether a StatefulSet is ready.
    pub ready_poll_seconds: Seconds,
    /// How long a StatefulSet has to become ready, in each attempt.
    pub ready_timeout_seconds: Seconds,
    /// The origin of Aliyun's container service. It must be HTTPS, unless it is on loopback.
    aliyun_endpoint: String,
    /// How long connecting to Aliyun may take.
    pub aliyun_connect_timeout_seconds: Seconds,
    /// How long one request to Aliyun may take.
    pub aliyun_request_timeout_seconds: Seconds,
    /// How often to look whether Aliyun has created a cluster.
    pub aliyun_create_poll_seconds: Seconds,
    /// How long Aliyun has to create a cluster, in each attempt.
    pub aliyun_create_timeout_seconds: Seconds,
    /// How often to look whether Aliyun has begun to delete a cluster.
    pub aliyun_delete_poll_seconds: Seconds,
    /// How long Aliyun has to begin deleting a cluster before that is an error.
    pub aliyun_delete_timeout_seconds: Seconds,
}

/// `native` runs control planes as StatefulSets in this cluster. `aliyun` rents them from Aliyun.
#[derive(Clone, Copy, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProvisionerName {
    Native,
    Aliyun,
}

// Never zero, which would make a poll a hot loop.
#[derive(Clone, Copy, Deserialize, JsonSchema, Serialize)]
#[serde(transparent)]
pub struct Seconds(NonZeroU16);

impl Seconds {
    const fn new(seconds: u16) -> Self {
        Self(NonZeroU16::new(seconds).unwrap())
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.get().into())
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            provisioner: ProvisionerName::Native,
            ready_poll_seconds: Seconds::new(2),
            ready_timeout_seconds: Seconds::new(180),
            aliyun_endpoint: "https://cs.aliyuncs.com".into(),
            aliyun_connect_timeout_seconds: Seconds::new(5),
            aliyun_request_timeout_seconds: Seconds::new(10),
            aliyun_create_poll_seconds: Seconds::new(10),
            aliyun_create_timeout_seconds: Seconds::new(600),
            aliyun_delete_poll_seconds: Seconds::new(2),
            aliyun_delete_timeout_seconds: Seconds::new(100),
        }
    }
}

impl Config {
    /// The Aliyun endpoint, as `scheme://host[:port]`.
    pub fn aliyun_origin(&self) -> Result<&str> {
        let origin = self.aliyun_endpoint.strip_suffix('/').unwrap_or(&self.aliyun_endpoint);
        let is_bare = |url: &Uri| {
            let after_scheme = origin.strip_prefix("https://").or(origin.strip_prefix("http://"));
            !origin.contains(['@', '*']) && url.authority().is_some_and(|host| after_scheme == Some(host.as_str()))
        };
        let url = origin.parse().ok().filter(is_bare);
        let url = url.context("aliyunEndpoint must be a scheme and a host only, such as https://cs.aliyuncs.com")?;
        ensure!(
            url.scheme_str() == Some("https") || url.host().is_some_and(is_loopback),
            "aliyunEndpoint is plain HTTP, which would expose each tenant's admin kubeconfig; use https://"
        );
        Ok(origin)
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(endpoint: &str) -> Result<String> {
        Config { aliyun_endpoint: endpoint.into(), ..Config::default() }.aliyun_origin().map(Into::into)
    }

    #[test]
    fn plain_http_is_for_loopback_only() {
        for endpoint in ["https://cs.example", "http://127.0.0.1:8080", "http://[::1]:1", "http://localhost"] {
            assert_eq!(origin(&format!("{endpoint}/")).unwrap(), endpoint);
        }
        for endpoint in ["http://cs.example", "http://127.0.0.1.example", "http://192.0.2.1"] {
            assert!(origin(endpoint).unwrap_err().to_string().contains("plain HTTP"), "{endpoint}");
        }
    }

    #[test]
    fn an_endpoint_is_a_bare_origin() {
        for endpoint in ["", "cs.example", "ftp://a", "https://a/v1", "https://a?b", "https://a#b", "https://u:p@a"] {
            assert!(origin(endpoint).unwrap_err().to_string().contains("a scheme and a host only"), "{endpoint}");
        }
    }
}
