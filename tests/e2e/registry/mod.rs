//! `push` and `inspect` with a real registry.

mod artifacts;
mod faults;
mod logins;
mod tls;

use std::{fs, os::unix::fs::PermissionsExt};

use kubegraft_tests::{
    Module, Value, component, kubegraft,
    registry::{Options, Registry},
};
use tempfile::TempDir;

const PLAIN: &str = "--plain-http";

/// Someone at a shell, whose one folder is their working directory, `DOCKER_CONFIG` and `PATH`.
struct User(TempDir);

impl User {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with_config(config: &Value) -> Self {
        let user = Self::new();
        user.write("config.json", &config.to_string());
        user
    }

    fn write(&self, name: &str, contents: &str) {
        let path = self.0.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    }

    /// Its stdout, or the one line of its error.
    async fn run(&self, args: &[&str]) -> Result<String, String> {
        let (mut command, dir) = (tokio::process::Command::from(kubegraft()), self.0.path());
        command.args(args).current_dir(dir).env("DOCKER_CONFIG", dir).env("PATH", dir);
        let output = command.output().await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() {
            return Ok(stdout);
        }
        assert_eq!((output.status.code(), &*stdout, stderr.lines().count()), (Some(1), "", 1), "{stderr}");
        Err(stderr)
    }

    async fn push(&self, reference: &str, flags: &[&str]) -> Result<String, String> {
        self.run(&[&["push", component("widget").to_str().unwrap(), reference], flags].concat()).await
    }

    /// Succeeds only by finding the widget plugin, and returns the reference that it was found at.
    async fn inspect(&self, reference: &str, flags: &[&str]) -> Result<String, String> {
        let printed = self.run(&[&["inspect", reference, "--output=json"], flags].concat()).await?;
        let report: Value = serde_json::from_str(&printed).unwrap();
        assert_eq!(report["digest"], widget_digest());
        Ok(report["reference"].as_str().unwrap_or_default().to_owned())
    }
}

fn widget_digest() -> String {
    Module::from(component("widget")).digest()
}

/// A registry that holds the widget plugin, and its reference there.
async fn stocked(options: Options) -> (Registry, String) {
    let registry = Registry::start(options).await;
    registry.push(&component("widget"), "team/widget:1").await;
    let reference = registry.reference("team/widget:1");
    (registry, reference)
}

#[track_caller]
fn assert_fails(result: Result<String, String>, parts: &[&str]) -> String {
    let error = result.unwrap_err();
    assert!(parts.iter().all(|part| error.contains(part)), "expected {parts:?} in {error}");
    error
}
