//! The harness of kubegraft's end-to-end tests and of its demo: compiled plugins, real control
//! planes, and the host as a real process.
//!
//! Objects go in and come out as JSON. Whatever goes wrong panics, saying what was expected and what
//! was seen.
//!
//! ```no_run
//! use kubegraft_tests::{Cluster, Host, Kind, WIDGET, json};
//!
//! # async fn test() {
//! // The lock is declared before the host, so that it is released after the host is gone.
//! let (cluster, _lock) = Cluster::any_exclusive("widget", &[WIDGET]).await;
//! cluster.install_crds("widget").await;
//! let host = Host::on(&cluster).plugin("widget").start().await;
//!
//! let key = format!("{}/a", cluster.namespace("example").await);
//! cluster.create(WIDGET.object(&key, json!({"spec": {"data": {"k": "v"}}}))).await;
//! cluster.wait_for(Kind::CONFIG_MAP, &key, |map| map["data"]["k"] == "v").await;
//! assert!(host.writes(&cluster).await.iter().any(|write| write.is("create", "configmaps")));
//! # }
//! ```

mod charts;
mod cluster;
mod collector;
mod command;
pub mod conformance;
mod documents;
mod fleet;
pub mod fuzzing;
mod host;
pub mod inmemory;
mod installation;
pub mod operators;
mod plugins;
mod proxy;
pub mod registry;
mod request;
pub mod samples;
mod scaffold;
pub mod scrape;
mod site;
mod wait;
pub mod webhooks;

pub use charts::{ChartRepo, helm, try_helm};
pub use cluster::{Cluster, Exclusive, Kind, client_for, key_of};
pub use collector::Collector;
pub use command::{Ran, kubectl, kubegraft, manifests, output_for, output_of, run, succeed, temp_file};
pub use documents::{decoded, includes, merged, parse_yaml, read_yaml, read_yaml_dir};
pub use fleet::{Fleet, WIDGET};
pub use host::{Endpoint, Host, HostBuilder, Memory, Metrics, Module};
pub use installation::Installation;
pub use plugins::{component, component_with, project, with_another_digest};
pub use proxy::{Fault, Hold, Injection, Proxy, Reply};
pub use request::{Match, Request};
pub use rustix::process::Signal;
pub use scaffold::{Language, Scaffold};
pub use serde_json::{Value, json};
pub use site::Site;
pub use wait::{DEADLINE, eventually, eventually_within};
pub use xtask_tools::{components, workspace};

/// Turns an error into a test failure that shows its whole chain of causes.
trait OrFail<T> {
    fn or_fail(self, attempt: impl std::fmt::Display) -> T;
}

impl<T, E: Into<anyhow::Error>> OrFail<T> for Result<T, E> {
    #[track_caller]
    fn or_fail(self, attempt: impl std::fmt::Display) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("cannot {attempt}: {:#}", error.into()),
        }
    }
}

/// A name that nothing else in this process has.
fn unique(prefix: &str) -> String {
    use std::sync::atomic::{AtomicU32, Ordering};
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
