//! Running the `kubegraft` commands that end by themselves.

use std::{
    ffi::OsStr,
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use kubegraft_devtools::Tool;
use serde_json::Value;
use tempfile::{NamedTempFile, TempPath};

use crate::{Cluster, OrFail, parse_yaml, workspace};

/// The `kubegraft` command, as Cargo built it for this test run or for the demo, with the tests' compile cache.
pub fn kubegraft() -> Command {
    let path = std::env::var_os("CARGO_BIN_EXE_kubegraft-under-test");
    let mut command = Command::new(path.unwrap_or_else(|| workspace::target_dir().join("debug/kubegraft").into()));
    command.env("KUBEGRAFT_CACHE_DIR", compile_cache());
    command
}

/// kubectl, as a cluster's administrator.
pub async fn kubectl(cluster: &Cluster) -> Command {
    let mut command = Command::new(Tool::Kubectl.locate().await.or_fail("find kubectl"));
    command.arg("--kubeconfig").arg(cluster.kubeconfig());
    command.arg("--cache-dir").arg(cluster.kubeconfig().with_file_name("kubectl-cache"));
    command
}

/// The tests' cache folder. Its `tools` is a link to the user's, so that `dev` and `build` do not fetch them a second time.
pub(crate) fn compile_cache() -> &'static Path {
    static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
        let chosen = std::env::var_os("KUBEGRAFT_CACHE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        let users = chosen.or_else(|| Some(dirs::cache_dir()?.join("kubegraft"))).expect("the user has a cache folder");
        let tools = std::path::absolute(users.join("tools")).or_fail("find the tools' folder");
        let cache = workspace::target_dir().join("compile-cache");
        fs::create_dir_all(&tools).or_fail("make the tools' folder");
        DirBuilder::new().recursive(true).mode(0o700).create(&cache).or_fail("make the compile cache");
        // It fails where an earlier run has made one.
        let _ = symlink(tools, cache.join("tools"));
        cache
    });
    &CACHE
}

/// What a command prints: its output if it succeeds, and otherwise its errors.
pub fn output_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().or_fail("run a command");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Runs a command that must succeed, and returns its stdout. A failure shows all that it printed.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output();
    let output = output.or_fail(format_args!("run {}", command.get_program().display()));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// How a command ended, for those whose exit code says more than failure.
#[derive(Debug)]
pub struct Ran {
    /// Its exit code.
    pub code: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// Runs a command to its end. Servers of the test's own go on answering meanwhile.
pub async fn run(command: &mut Command) -> Ran {
    let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
    let output = command.kill_on_drop(true).output().await.or_fail("run a command");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A file with these contents, which is removed on drop.
pub fn temp_file(contents: impl AsRef<[u8]>) -> TempPath {
    let path = NamedTempFile::new().or_fail("make a file").into_temp_path();
    fs::write(&path, contents).or_fail("write a file");
    path
}

/// As [`output_of`], with `flag` naming a file that holds `input`.
pub fn output_for(command: &mut Command, flag: &str, input: &Value) -> Result<String, String> {
    let file = temp_file(input.to_string());
    output_of(command.arg(flag).arg(&file))
}

/// The objects that `kubegraft manifests` prints.
pub fn manifests(module: impl AsRef<OsStr>, config: &Value, flags: &[&str]) -> Vec<Value> {
    let printed = output_for(kubegraft().arg("manifests").arg(module).args(flags), "--config", config);
    parse_yaml(&printed.unwrap_or_else(|error| panic!("{error}")))
}
