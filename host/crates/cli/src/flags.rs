//! The flags that many commands share.

use std::path::PathBuf;

use clap::Args;
use kubegraft_api::interface::{ByteSize, GoDuration};
use kubegraft_common::memory;
use kubegraft_informer::client::Client;
use kubegraft_runtime::Sandbox;
use kubegraft_sandbox::{Compiler, SandboxOptions};

/// Where the chart is installed, unless the operator chooses otherwise.
pub(super) const HOST_NAMESPACE: &str = "kubegraft-system";

/// The flags of every command that needs a cluster.
#[derive(Args)]
pub(super) struct ClusterFlags {
    /// The home cluster [default: $KUBECONFIG, then ~/.kube/config, then the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterFlags {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        Client::from_kubeconfig(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

/// The flags of every command that loads a plugin.
#[derive(Args)]
pub(super) struct SandboxFlags {
    /// Where to keep modules and compiled code [default: kubegraft in the user's cache folder]
    #[arg(long, value_name = "DIR", env = "KUBEGRAFT_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
    /// How much memory the process may use, with its children [default: its cgroup's limit, or else 4Gi]
    #[arg(id = "memory_budget", long = "memory-budget", value_name = "SIZE", value_parser = set_memory_budget)]
    _memory_budget: Option<ByteSize>,
    /// The most memory that compiling one module may take, if the memory budget allows that much
    #[arg(long, value_name = "SIZE", default_value_t = Compiler::MEMORY)]
    compile_memory: ByteSize,
    /// How long compiling one module may take
    #[arg(long, value_name = "DURATION", default_value_t = Compiler::TIMEOUT)]
    compile_timeout: GoDuration,
}

/// The budget is set while the flag is parsed, since a command's first request to a cluster may already draw on it.
fn set_memory_budget(text: &str) -> anyhow::Result<ByteSize> {
    let size = text.parse()?;
    memory::set_budget(size).map(|()| size)
}

impl SandboxFlags {
    pub fn cache_dir(&self) -> Option<PathBuf> {
        self.cache_dir.clone().or_else(|| Some(dirs::cache_dir()?.join("kubegraft")))
    }

    pub fn start(&self, max_calls: u32) -> anyhow::Result<Sandbox> {
        Sandbox::new(self.options(max_calls))
    }

    pub fn options(&self, max_calls: u32) -> SandboxOptions {
        // The link still leads to this very program once an upgrade has replaced its file.
        let own = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
        let program = own.or_else(|| std::env::current_exe().ok()).unwrap_or_else(|| "kubegraft".into());
        let mut compiler = Compiler::new(program);
        compiler.memory = self.compile_memory;
        compiler.timeout = self.compile_timeout.0;
        let mut options = SandboxOptions::default();
        options.cache_dir = self.cache_dir();
        options.max_calls = max_calls;
        options.compiler = Some(compiler);
        options
    }
}
