//! The programs that a user must install, and how.

use std::{
    env::consts::{ARCH, OS},
    io::ErrorKind,
    path::Path,
    process::Stdio,
};

use anyhow::{Context, Result, bail};
use tokio::process::Command;

/// The releases that the install commands fetch.
const GO_RELEASE: &str = "1.26.8";
const NODE_RELEASE: &str = "22.21.1";

pub(crate) struct Prerequisite {
    pub program: &'static str,
    version_flag: &'static str,
    /// The oldest major and minor version that works.
    least: (u32, u32),
    install: fn() -> String,
}

/// Cargo itself compares its version with the SDK's `rust-version`.
pub(super) const CARGO: Prerequisite = Prerequisite {
    program: "cargo",
    version_flag: "--version",
    least: (1, 0),
    install: || {
        let rustup = "curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y";
        format!("{rustup} --target {} && . ~/.cargo/env", kubegraft_devtools::WASM_TARGET)
    },
};

pub(super) const GO: Prerequisite = Prerequisite {
    program: "go",
    version_flag: "version",
    least: (1, 24),
    install: || {
        let arch = if ARCH == "aarch64" { "arm64" } else { "amd64" };
        let url = format!("https://go.dev/dl/go{GO_RELEASE}.linux-{arch}.tar.gz");
        brew("go").unwrap_or_else(|| unpack(&url, &format!("go-{GO_RELEASE}")))
    },
};

/// From this release on, a program can tell when all its goroutines are blocked.
pub(crate) const GO_FOR_OPERATORS: Prerequisite = Prerequisite { least: (1, 26), ..GO };

pub(super) const PYTHON: Prerequisite = Prerequisite {
    program: "python3",
    version_flag: "--version",
    least: (3, 11),
    install: || install_python("python3", "python"),
};

/// Where `python3` is too old, installing that again would not help. Such systems offer this beside it.
pub(super) const VERSIONED_PYTHON: Prerequisite =
    Prerequisite { program: "python3.11", install: || install_python("python3.11", "python@3.11"), ..PYTHON };

fn install_python(package: &str, formula: &str) -> String {
    brew(formula).unwrap_or_else(|| match Path::new("/etc/debian_version").exists() {
        true => format!("sudo apt-get install {package} python3-pip"),
        false => format!("sudo dnf install {package} {package}-pip"),
    })
}

pub(super) const NODE: Prerequisite =
    Prerequisite { program: "node", version_flag: "--version", least: (20, 0), install: install_node };

pub(super) const NPM: Prerequisite =
    Prerequisite { program: "npm", version_flag: "--version", least: (8, 0), install: install_node };

fn install_node() -> String {
    let arch = if ARCH == "aarch64" { "arm64" } else { "x64" };
    let url = format!("https://nodejs.org/dist/v{NODE_RELEASE}/node-v{NODE_RELEASE}-linux-{arch}.tar.gz");
    brew("node").unwrap_or_else(|| unpack(&url, &format!("node-{NODE_RELEASE}")))
}

fn brew(formula: &str) -> Option<String> {
    (OS == "macos").then(|| format!("brew install {formula}"))
}

/// A command that installs the official archive without root. A distribution's package is often too old.
fn unpack(url: &str, folder: &str) -> String {
    let dir = format!("$HOME/.local/{folder}");
    format!(
        r#"mkdir -p "{dir}" && curl -fsSL {url} | tar -xz --strip-components=1 -C "{dir}" && export PATH="{dir}/bin:$PATH""#
    )
}

impl Prerequisite {
    pub async fn check(&self, project: &Path) -> Result<()> {
        let Some((major, minor)) = self.outdated_version(project).await? else { return Ok(()) };
        let program = self.program;
        let (least_major, least_minor) = self.least;
        let install = (self.install)();
        bail!(
            "{program} is {major}.{minor}, and a plugin needs {least_major}.{least_minor} or later; install that with: {install}"
        )
    }

    /// Its version, if that is too old. It runs inside `project`, because version managers choose by folder.
    pub async fn outdated_version(&self, project: &Path) -> Result<Option<(u32, u32)>> {
        let program = self.program;
        let mut command = Command::new(program);
        command.arg(self.version_flag).current_dir(project).stdin(Stdio::null()).kill_on_drop(true);
        let output = match command.output().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{program} is not on PATH; install it with: {}", (self.install)())
            }
            output => output.with_context(|| format!("cannot run {program}"))?,
        };
        // A program that fails here, as Go does on a broken go.mod, fails in the build too and explains why there.
        Ok(version_in(&String::from_utf8_lossy(&output.stdout)).filter(|found| *found < self.least))
    }
}

fn version_in(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.trim_start_matches(|c: char| !c.is_ascii_digit()).split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_way_of_giving_its_version_is_read() {
        let printed = ["go version go1.25rc1 linux/amd64", "Python 3.11.7\n", "v20.20.2\n", "11.19.1", "unknown"];
        assert_eq!(printed.map(version_in), [Some((1, 25)), Some((3, 11)), Some((20, 20)), Some((11, 19)), None]);
    }
}
