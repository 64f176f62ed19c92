//! How each language's tools make a component.

pub(super) mod go;
pub(super) mod prerequisite;
mod rust;
mod script;

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use kubegraft_devtools::ProcessGroup;

use super::{Language, Project, operator};

impl Project {
    /// Runs the language's tools, whose messages go to stderr, and returns the component that they made.
    /// Dropping the future ends the tools.
    pub async fn build(&self) -> Result<Vec<u8>> {
        let build_env = BuildEnv { project: &self.dir, process_group: ProcessGroup::new("build")? };
        match self.language {
            Language::Rust => rust::compile(&build_env).await,
            Language::Go => match &self.layout {
                Some(layout) => operator::compile(&build_env, layout).await,
                None => go::compile(&build_env).await,
            },
            Language::Python => script::compile_python(&build_env).await,
            Language::Js => script::compile_js(&build_env).await,
        }
    }
}

/// Runs tools in a project's folder. Dropping it ends them and removes their scratch files.
pub(super) struct BuildEnv<'a> {
    pub project: &'a Path,
    process_group: ProcessGroup,
}

impl BuildEnv<'_> {
    /// A path for a file that the build does not keep.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.process_group.dir().join(name)
    }

    /// Runs a tool with all its output on stderr, since stdout is for our result. Errors call it `name`.
    async fn run(&self, name: &str, command: Command) -> Result<()> {
        self.execute(name, command, std::io::stderr().into()).await.map(drop)
    }

    /// Runs a tool, and returns its stdout.
    pub async fn output(&self, name: &str, command: Command) -> Result<Vec<u8>> {
        self.execute(name, command, Stdio::piped()).await
    }

    /// Returns what the tool printed on `stdout`, if that is a pipe.
    async fn execute(&self, name: &str, mut command: Command, stdout: Stdio) -> Result<Vec<u8>> {
        self.process_group.adopt(&mut command).current_dir(self.project).stdout(stdout);
        let child = tokio::process::Command::from(command).spawn().with_context(|| format!("cannot run `{name}`"))?;
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "`{name}` failed ({}); its messages are above", output.status);
        Ok(output.stdout)
    }
}

/// Reads what a tool made.
fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
