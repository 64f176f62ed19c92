//! Compiles in a child process. Unlike a thread, that can be limited and killed.

use std::{
    io::{Read, Write},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use kubegraft_api::{
    interface::{ByteSize, GoDuration},
    model::clip,
};
use kubegraft_common::memory::{Claim, budget, trim_allocator};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setpriority_pgrp, setrlimit};
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    time::{Instant, timeout_at},
};
use wasmtime::Engine;

use super::engine::{Layout, config};

/// Each thread holds one function in memory, so using all the cores of a large node would need a large limit.
const MAX_THREADS: usize = 4;
/// At this niceness the child gets a tenth of a contested core. With less, a plugin that spins would hold up its own
/// fix.
const NICENESS: i32 = 10;
/// The child's exit code for a module that is not valid. Its stderr then says why.
const INVALID: u8 = 3;
/// The first estimate of what a module takes: this much, and so much for each of its bytes. It is above what was
/// measured for modules in Rust, Go and JavaScript.
const BASE_BYTES: u64 = 96 << 20;
const BYTES_PER_BYTE: u64 = 16;
/// Up to this size, each byte counts twice. A few large functions can outweigh the rest of a small module.
const SMALL_MODULE: u64 = 16 << 20;

/// A process to compile modules in, and what one module may cost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiler {
    /// A `kubegraft` executable of this very version: its path, or a name on `PATH`.
    pub program: PathBuf,
    /// Default: 2Gi. The process's memory budget may allow less. Only Linux enforces it.
    pub memory: ByteSize,
    /// Default: ten minutes.
    pub timeout: Duration,
}

/// The child did not start, was killed, or ran out of time at a lowered priority. The module may still be valid.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CompilerLost(String);

impl Compiler {
    #[doc(hidden)]
    pub const MEMORY: ByteSize = ByteSize(2 << 30);
    #[doc(hidden)]
    pub const TIMEOUT: GoDuration = GoDuration(Duration::from_secs(600));

    /// Makes one with the default limits.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), memory: Self::MEMORY, timeout: Self::TIMEOUT.0 }
    }

    /// Returns the code, and the claim that covers it. Once `busy` returns, the child's priority is lowered. Dropping
    /// the future kills the child.
    ///
    /// The child is held to what has been reserved for it. To reserve the most for every module would stop most calls
    /// for each swap, so it starts with an estimate, and again with twice as much if that runs out.
    pub(super) async fn compile<F: Future>(
        &self,
        module: &[u8],
        layout: Layout,
        busy: impl Fn() -> F,
    ) -> Result<(Vec<u8>, Claim)> {
        let most = self.memory.0.min(budget().largest_compilation());
        let size = module.len() as u64;
        let mut bytes = most.min(BASE_BYTES + BYTES_PER_BYTE * (size + size.min(SMALL_MODULE)));
        let mut deadline = Instant::now() + self.timeout.min(Duration::from_secs(u32::MAX.into()));
        loop {
            let claim = budget().claim_for_compiler(bytes);
            if !claim.hold().try_resize(bytes).expect("it is within the claim's limit") {
                tracing::info!(needed = %ByteSize(bytes), "the compiler waits for memory that calls are using");
                claim.make_room(bytes).await.expect("it is within the claim's limit");
            }
            deadline += claim.waited();
            match self.attempt(module, layout, ByteSize(bytes), deadline, busy()).await? {
                Some(code) => return Ok((code, claim)),
                None if bytes < most => bytes = most.min(2 * bytes),
                None => break,
            }
        }
        let fix = if most < self.memory.0 { "give the host more memory" } else { "raise --compile-memory" };
        bail!("compiling it took over {} of memory; simplify its largest functions, or {fix}", ByteSize(most))
    }

    /// Returns `None` if `memory` was not enough.
    async fn attempt(
        &self,
        module: &[u8],
        layout: Layout,
        memory: ByteSize,
        deadline: Instant,
        busy: impl Future,
    ) -> Result<Option<Vec<u8>>> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let mut command = Command::new(&self.program);
        command.arg("compile").arg(memory.to_string()).args((layout == Layout::Compact).then_some("--compact"));
        command.env_clear().env("RAYON_NUM_THREADS", threads.to_string()).kill_on_drop(true);
        // A bare name is looked up on the child's PATH.
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        // Ctrl-C is for the host, which decides what becomes of its work.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command
            .spawn()
            .with_context(|| CompilerLost(format!("cannot start {} to compile it", self.program.display())))?;
        let mut stdin = child.stdin.take().expect("it is piped");
        // If this fails, the child's exit status says why.
        let send = async move { drop(stdin.write_all(module).await) };
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let mut is_deprioritized = false;
        let lower_priority = async {
            busy.await;
            is_deprioritized = true;
            // This goes by process group, since on Linux each thread has a priority of its own.
            let _ = group.map(|group| setpriority_pgrp(Some(group), NICENESS));
            std::future::pending().await
        };
        let ended = async {
            tokio::select! {
                ((), output) = async { tokio::join!(send, child.wait_with_output()) } => output,
                never = lower_priority => never,
            }
        };
        let Ok(output) = timeout_at(deadline, ended).await else {
            let limit = GoDuration(self.timeout);
            let message =
                format!("compiling it took over {limit}; simplify its largest functions, or raise --compile-timeout");
            return Err(if is_deprioritized { CompilerLost(message).into() } else { anyhow!(message) });
        };

        let output = output.context("cannot hear from the compiler")?;
        let stderr = clip(String::from_utf8_lossy(&output.stderr).trim(), 1024);
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            _ if stderr.contains("memory allocation") || stderr.contains("out of memory") => Ok(None),
            Some(code) if code == i32::from(INVALID) => Err(invalid(stderr)),
            _ => bail!(CompilerLost(format!(
                "the compiler ended with {}, perhaps for lack of memory: {stderr}",
                output.status
            ))),
        }
    }
}

pub(super) fn invalid(problem: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("it does not compile: {problem}; it may be cut short, so build or copy it again")
}

/// Runs in the child. It reads a module from stdin, writes its code to stdout, and returns the exit code.
pub fn compile_for_parent(memory: ByteSize, is_compact: bool) -> Result<u8> {
    for (resource, limit) in [(Resource::Data, memory.0), (Resource::Core, 0)] {
        let limit = Some(getrlimit(resource).current.map_or(limit, |inherited| inherited.min(limit)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        // If the machine or the pod runs out of memory first, the kernel should kill this process and not the host.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    }
    let mut module = Vec::new();
    std::io::stdin().read_to_end(&mut module)?;
    let engine = Engine::new(&config(if is_compact { Layout::Compact } else { Layout::Pooled }))?;
    let compiled = engine.precompile_component(&module);
    match compiled {
        Ok(code) => {
            // The parent's copy of the code comes out of the same reservation.
            drop(module);
            trim_allocator();
            Ok(std::io::stdout().write_all(&code).map(|()| 0)?)
        }
        Err(error) => {
            eprintln!("{}", error.root_cause());
            Ok(INVALID)
        }
    }
}
