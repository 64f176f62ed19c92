//! The host under test, as a real process.

mod builder;
mod log;
mod memory;
mod metrics;
mod module;
mod reconciles;

use std::{
    fs,
    path::Path,
    process::{Command, ExitStatus},
};

use kubegraft_devtools::{Process, ProcessGroup};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

pub use self::{
    builder::{Endpoint, HostBuilder},
    memory::Memory,
    metrics::Metrics,
    module::Module,
};
use crate::{Cluster, DEADLINE, OrFail, Request, cluster::direct_client, eventually, includes, unique};

/// How much of the log a failing test prints.
const LOG_LINES_ON_FAILURE: usize = 200;

/// A running `kubegraft run` or `serve`. It is killed on drop, and prints its log if the test is failing.
///
/// A `pattern` selects the log lines that have all its fields, such as
/// `json!({"message": "reconciled", "key": "default/a"})`.
pub struct Host {
    process: Process,
    process_group: ProcessGroup,
    log: log::Log,
    user: String,
}

impl Host {
    /// Begins a host whose home cluster is `home`.
    pub fn on(home: &impl Endpoint) -> HostBuilder {
        HostBuilder::new(home)
    }

    /// Starts a host from a whole command line, such as `dev`'s. It should ask for a JSON log.
    pub fn from_command(command: Command) -> Self {
        Self::spawn(command, ProcessGroup::new("host").or_fail("make a folder for the host"), unique("host"))
    }

    fn spawn(mut command: Command, process_group: ProcessGroup, user: String) -> Self {
        let process = process_group.spawn("host", &mut command).or_fail("start the host");
        Self { log: log::Log::open(process.log_path()), process, process_group, user }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The processes that it has started and that have not ended, such as a compiler.
    pub fn children(&self) -> Vec<Pid> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).or_fail("list the host's threads");
        let ids: String =
            threads.flatten().flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        ids.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
    }

    /// The folder with its `<plugin>.wasm` and `<plugin>.config.json` files, and `host.log`.
    pub fn dir(&self) -> &Path {
        self.process_group.dir()
    }

    /// Replaces a plugin's file and returns at once, with the new file's digest.
    pub fn swap(&self, plugin: &str, module: impl Into<Module>) -> String {
        let module = module.into();
        module.install(&self.process_group, plugin);
        module.digest()
    }

    /// Replaces a plugin's file, waits until the host has swapped it in, and returns that log line.
    pub async fn swap_and_wait(&self, plugin: &str, module: impl Into<Module>) -> Value {
        let module = module.into();
        let swapped = json!({"message": "plugin swapped", "plugin": plugin, "digest": module.digest()});
        let earlier = self.logs(&swapped).len();
        self.swap(plugin, module);
        self.wait_logs(swapped, earlier + 1).await.swap_remove(earlier)
    }

    /// Replaces a plugin's config and returns at once.
    pub fn reconfigure(&self, plugin: &str, config: &Value) {
        self.process_group.write(&format!("{plugin}.config.json"), config.to_string()).or_fail("write a config");
    }

    /// The lines logged so far that match `pattern`. `json!({})` matches all.
    pub fn logs(&self, pattern: &Value) -> Vec<Value> {
        self.log.select(|line| includes(line, pattern))
    }

    /// The end of its log, as text, for a report of a failure.
    pub fn log_tail(&self) -> String {
        self.process.log_tail(LOG_LINES_ON_FAILURE)
    }

    /// Waits for a line that matches `pattern`, and returns the first, however old it is.
    pub async fn wait_log(&self, pattern: Value) -> Value {
        self.wait_logs(pattern, 1).await.swap_remove(0)
    }

    /// Waits until at least `count` lines match `pattern`, and returns all that do.
    pub async fn wait_logs(&self, pattern: Value, count: usize) -> Vec<Value> {
        self.wait_lines(&format!("{count} log line(s) with {pattern}"), count, |line| includes(line, &pattern)).await
    }

    /// Waits for a line that matches `pattern` and whose `field` contains `text`, and returns the first.
    pub async fn wait_log_containing(&self, pattern: Value, field: &str, text: &str) -> Value {
        let what = format!("a log line with {pattern} and {text:?} in its {field}");
        let filter =
            |line: &Value| includes(line, &pattern) && line[field].as_str().is_some_and(|found| found.contains(text));
        self.wait_lines(&what, 1, filter).await.swap_remove(0)
    }

    /// Waits for a reconcile of `key` to fail with `text` in its error, and returns the whole error.
    pub async fn wait_error(&self, key: &str, text: &str) -> String {
        let line = self.wait_log_containing(json!({"message": "reconcile failed", "key": key}), "error", text).await;
        line["error"].as_str().unwrap_or_default().to_owned()
    }

    /// Waits for a revision to be rejected with `text` in its error.
    pub async fn wait_rejection(&self, text: &str) {
        self.wait_log_containing(json!({"message": "revision rejected"}), "error", text).await;
    }

    async fn wait_lines(&self, what: &str, count: usize, filter: impl Fn(&Value) -> bool) -> Vec<Value> {
        eventually(what, async || {
            // The exit is checked first, so that a line written just before the end is still found.
            let ended = self.process.exit_status();
            match (self.log.select(&filter), ended) {
                (lines, _) if lines.len() >= count => Ok(lines),
                (_, Some(status)) => panic!("waited for {what}, but the host ended with {status}"),
                (lines, None) => Err(format!("{} such lines", lines.len())),
            }
        })
        .await
    }

    /// Every request that this host has made to `cluster`, from the audit log. Those made through a
    /// proxy are in [`Proxy::requests`](crate::Proxy::requests) instead.
    pub async fn requests(&self, cluster: &Cluster) -> Vec<Request> {
        cluster.requests_by(&self.user).await
    }

    /// The writes among its [`requests`](Self::requests), failed ones too, apart from Events and
    /// access reviews.
    pub async fn writes(&self, cluster: &Cluster) -> Vec<Request> {
        let mut requests = self.requests(cluster).await;
        requests.retain(|request| {
            request.is_write() && request.resource != "events" && request.group != "authorization.k8s.io"
        });
        requests
    }

    /// Scrapes its `/metrics`.
    pub async fn metrics(&self) -> Metrics {
        Metrics::scrape(&self.address_of("serving metrics").await).await.or_fail("scrape the host's metrics")
    }

    /// Whether its `/healthz` or `/readyz` answers with success.
    pub async fn passes_probe(&self, path: &str) -> bool {
        fetch(&self.address_of("serving probes").await, path).await.is_ok()
    }

    /// The address in the log line with this message.
    async fn address_of(&self, message: &str) -> String {
        self.wait_log(json!({"message": message})).await["address"].as_str().unwrap_or_default().to_owned()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal).or_fail("signal the host");
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.exit_status()
    }

    /// Waits for it to end. Its log and requests can still be read.
    pub async fn wait_exit(&self) -> ExitStatus {
        eventually("the host to end", async || self.exit_status().ok_or("it still runs")).await
    }

    /// Sends it SIGTERM, and waits for it to end.
    pub async fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_exit().await
    }
}

async fn fetch(address: &str, path: &str) -> anyhow::Result<String> {
    let client = direct_client(kube::Config::new(format!("http://{address}").parse()?))?;
    let request = http::Request::get(path).body(Vec::new())?;
    Ok(tokio::time::timeout(DEADLINE, client.request_text(request)).await??)
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the log of {} ends ----\n{}", self.user, self.log_tail());
        }
    }
}
