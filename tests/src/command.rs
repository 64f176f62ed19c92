//! Running the `kubegraft` commands that end by themselves.

use std::{ffi::OsStr, io::Write, path::PathBuf, process::Command};

use serde_json::Value;

use crate::{OrFail, parse_yaml, workspace};

/// The `kubegraft` command, as Cargo built it for this test run, with the tests' compile cache.
pub fn kubegraft() -> Command {
    let path = std::env::var_os("CARGO_BIN_EXE_kubegraft-under-test");
    let path = path.expect("only `cargo test` builds the host for a test; elsewhere, use `HostBuilder::binary`");
    let mut command = Command::new(path);
    command.env("KUBEGRAFT_CACHE_DIR", compile_cache());
    command
}

pub(crate) fn compile_cache() -> PathBuf {
    workspace::target_dir().join("compile-cache")
}

/// What a command prints: its output if it succeeds, and otherwise its errors.
pub fn output_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().or_fail("run a command");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// The objects that `kubegraft manifests` prints.
pub fn manifests(module: impl AsRef<OsStr>, config: &Value, flags: &[&str]) -> Vec<Value> {
    let mut file = tempfile::NamedTempFile::new().or_fail("make a config file");
    write!(file, "{config}").or_fail("write a config file");
    let printed = output_of(kubegraft().arg("manifests").arg(module).arg("--config").arg(file.path()).args(flags));
    parse_yaml(&printed.unwrap_or_else(|error| panic!("{error}")))
}
