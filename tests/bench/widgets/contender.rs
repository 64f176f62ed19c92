//! Building and starting each of the three controllers.

use std::{fmt, fs, path::PathBuf, process::Command, sync::LazyLock, time::Duration};

use anyhow::{Result, ensure};
use kubegraft_tests::{Cluster, Host, Module, component, succeed, workspace};
use tokio::time::{Instant, sleep};

const GIVE_UP_AFTER: Duration = Duration::from_secs(1800);
/// A scrape costs the process that is being measured.
const BETWEEN_SCRAPES: Duration = Duration::from_millis(100);

static GO_BASELINE: LazyLock<PathBuf> = LazyLock::new(|| build_go_baseline("widget", "."));

/// Builds a package of `tests/baselines/controller-runtime`.
pub fn build_go_baseline(name: &str, package: &str) -> PathBuf {
    eprintln!("  building the controller-runtime baseline, which takes minutes the first time");
    let program = workspace::target_dir().join(format!("bench/{name}-controller-runtime"));
    let mut go = Command::new("go");
    go.args(["build", "-buildvcs=false", "-ldflags=-s", "-o"]).arg(&program).arg(package).env("CGO_ENABLED", "0");
    succeed(go.current_dir(workspace::root().join("tests/baselines/controller-runtime")));
    program
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Contender {
    Kubegraft,
    ControllerRuntime,
    KubeRs,
}

impl Contender {
    pub const ALL: [Self; 3] = [Self::Kubegraft, Self::ControllerRuntime, Self::KubeRs];

    /// Builds the baselines, so that no measurement includes that.
    pub fn prepare() {
        LazyLock::force(&GO_BASELINE);
    }

    /// Returns as soon as the process exists.
    pub fn spawn(self, cluster: &Cluster) -> Host {
        let mut command = match self {
            Self::Kubegraft => return Self::spawn_plugins(cluster, 1),
            Self::ControllerRuntime => Command::new(&*GO_BASELINE),
            Self::KubeRs => Command::new(env!("CARGO_BIN_EXE_widget-kube-rs")),
        };
        command.env("KUBECONFIG", cluster.add_admin("baseline")).env("NO_PROXY", "127.0.0.1");
        Host::from_command(command)
    }

    /// One kubegraft with that many [distinct builds](Self::build) of the widget, named `w0` and so on.
    pub fn spawn_plugins(cluster: &Cluster, count: usize) -> Host {
        let host = Host::on(cluster).args(["--log-level=info"]);
        (0..count).fold(host, |host, number| host.module(&format!("w{number}"), Self::build(number))).spawn()
    }

    /// The widget with a custom section. No host can tell that it is the same code as another.
    pub fn build(number: usize) -> Module {
        let name = format!("build-{number}");
        let header = [0, name.len() as u8 + 1, name.len() as u8];
        [&fs::read(component("widget")).expect("it was just built"), &header[..], name.as_bytes()].concat().into()
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["kubegraft", "controller-runtime", "kube-rs"][*self as usize])
    }
}

pub async fn reconciles(controller: &Host) -> usize {
    controller.metrics().await.sum("controller_runtime_reconcile_total", &[]).unwrap_or_default() as usize
}

/// Waits until that many have ended since the process began.
pub async fn wait_reconciles(controller: &Host, count: usize) -> Result<()> {
    let began = Instant::now();
    while reconciles(controller).await < count {
        ensure!(began.elapsed() < GIVE_UP_AFTER, "{count} reconciles did not come: {}", controller.log_tail());
        sleep(BETWEEN_SCRAPES).await;
    }
    Ok(())
}
