//! A real, throwaway Kubernetes control plane, made of local processes.

mod commands;
mod pki;

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use self::{
    commands::{AUDIT_LOG, ETCD_DATA, ETCD_SOCKET, Programs},
    pki::Authority,
};
use super::{Process, ProcessGroup, Tool};

/// This is generous, since a machine that is also compiling can take ten times the usual few seconds.
const READY_TIMEOUT: Duration = Duration::from_secs(120);
const PORT_ATTEMPTS: u32 = 5;
const ETCD_BACKUP: &str = "etcd-backup";

/// How to start a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
pub struct ControlPlaneOptions {
    /// An `audit.k8s.io/v1` Policy for [`ControlPlane::audit_log`]. Default: nothing is audited.
    pub audit_policy: Option<Value>,
    /// Prepares for a node at this address of this machine: every controller runs, and the API server
    /// listens on every interface. Use it only in a network namespace of your own.
    pub node: Option<Ipv4Addr>,
    /// Leaves out kube-controller-manager, as envtest does.
    pub is_without_controllers: bool,
}

/// etcd, kube-apiserver, and the controllers that collect garbage and manage namespaces. It has no
/// node, so no Pod runs.
///
/// Its processes and files are gone once it is dropped or this process ends, however that happens.
/// It belongs to no async runtime, so tests can share one.
pub struct ControlPlane {
    processes: Mutex<Vec<Process>>,
    options: ControlPlaneOptions,
    process_group: ProcessGroup,
    authority: Authority,
    port: u16,
    kubeconfig: PathBuf,
}

impl ControlPlane {
    /// The group whose members may do anything.
    pub const ADMINS: &str = "system:masters";
    /// Where Services get their addresses. The first is the API server's.
    pub const SERVICES: &str = "10.96.0.0/16";

    /// Starts one, fetching any program that is missing, and waits until it is ready.
    pub async fn start() -> Result<Self> {
        Self::start_with(ControlPlaneOptions::default()).await
    }

    /// As [`start`](Self::start), with options.
    pub async fn start_with(options: ControlPlaneOptions) -> Result<Self> {
        let programs = Programs::locate().await?;
        let mut attempt = 1;
        loop {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            match Self::start_on(port, &programs, &options).await {
                // The port was free a moment ago, but nothing held it for the API server.
                Err(error) if attempt < PORT_ATTEMPTS && is_port_taken(&error) => attempt += 1,
                result => return result.context("cannot start a control plane"),
            }
        }
    }

    /// An administrator's kubeconfig. It refers to no other file.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a kubeconfig for another user, who has the rights of `group` and those that RBAC adds.
    pub fn add_user(&self, user: &str, group: Option<&str>) -> Result<PathBuf> {
        let identity = self.authority.issue_user(user, group)?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "kubegraft-dev", "cluster": {
                "server": self.url(),
                "certificate-authority-data": BASE64_STANDARD.encode(self.authority.certificate()),
            }}],
            "users": [{"name": user, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(identity.certificate),
                "client-key-data": BASE64_STANDARD.encode(identity.key),
            }}],
            "contexts": [{"name": "kubegraft-dev", "context": {"cluster": "kubegraft-dev", "user": user}}],
            "current-context": "kubegraft-dev",
        });
        let file_stem: String = form_urlencoded::byte_serialize(user.as_bytes()).collect();
        self.process_group.write(&format!("{file_stem}.kubeconfig"), format!("{kubeconfig:#}\n"))
    }

    /// The API server's address.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// The audit log, one JSON event a line. It exists only if an audit policy was given.
    pub fn audit_log(&self) -> PathBuf {
        self.process_group.dir().join(AUDIT_LOG)
    }

    /// Kills the API server. [`restart_api_server`](Self::restart_api_server) starts another.
    pub fn stop_api_server(&self) {
        self.processes.lock().retain(|process| process.name() != Tool::ApiServer.name());
    }

    /// Kills the API server, and starts another on the same port and the same etcd.
    pub async fn restart_api_server(&self) -> Result<()> {
        let programs = Programs::locate().await?;
        self.stop_api_server();
        self.launch_api_server(&programs).await
    }

    /// Copies etcd's files, while it is stopped, for one later [`restore_etcd`](Self::restore_etcd).
    pub fn back_up_etcd(&self) -> Result<()> {
        let processes = self.processes.lock();
        let etcd = processes.iter().find(|process| process.name() == Tool::Etcd.name()).context("etcd does not run")?;
        etcd.signal(Signal::STOP)?;
        let copied =
            Command::new("cp").args(["-R", ETCD_DATA, ETCD_BACKUP]).current_dir(self.process_group.dir()).status();
        etcd.signal(Signal::CONT)?;
        ensure!(copied?.success(), "cannot copy etcd's files");
        Ok(())
    }

    /// Kills the API server and etcd, and starts both again on the backup. That takes resourceVersions back in time.
    pub async fn restore_etcd(&self) -> Result<()> {
        let programs = Programs::locate().await?;
        self.processes.lock().retain(|process| ![Tool::Etcd.name(), Tool::ApiServer.name()].contains(&process.name()));
        let dir = self.process_group.dir();
        fs::remove_file(dir.join(ETCD_SOCKET))?;
        fs::remove_dir_all(dir.join(ETCD_DATA))?;
        fs::rename(dir.join(ETCD_BACKUP), dir.join(ETCD_DATA))?;
        self.launch_etcd(&programs).await?;
        self.launch_api_server(&programs).await
    }

    /// Ends its processes and removes its files, as dropping it does, without blocking the runtime.
    pub async fn stop(self) {
        let _ = tokio::task::spawn_blocking(|| drop(self)).await;
    }

    async fn start_on(port: u16, programs: &Programs, options: &ControlPlaneOptions) -> Result<Self> {
        let mut plane = Self {
            processes: Mutex::default(),
            options: options.clone(),
            process_group: ProcessGroup::new("cluster")?,
            authority: Authority::generate()?,
            port,
            kubeconfig: PathBuf::new(),
        };
        plane.kubeconfig = plane.add_user("admin", Some(Self::ADMINS))?;
        plane.write_server_files()?;
        plane.launch_etcd(programs).await?;
        plane.launch_api_server(programs).await?;
        let kubeconfig = plane.add_user("kube-controller-manager", Some(Self::ADMINS))?;
        if let Some(command) = programs.controller_manager(&kubeconfig, options) {
            let client = plane.client().await?;
            let has_default_account = || get(&client, "/api/v1/namespaces/default/serviceaccounts/default");
            plane.launch(Tool::ControllerManager, command, has_default_account).await?;
        }
        Ok(plane)
    }

    async fn launch_etcd(&self, programs: &Programs) -> Result<()> {
        let socket = self.process_group.dir().join(ETCD_SOCKET);
        self.launch(Tool::Etcd, programs.etcd(), || async { Ok(socket.metadata().map(drop)?) }).await
    }

    async fn launch_api_server(&self, programs: &Programs) -> Result<()> {
        let client = self.client().await?;
        self.launch(Tool::ApiServer, programs.api_server(self.port, &self.options), || get(&client, "/readyz")).await
    }

    fn write_server_files(&self) -> Result<()> {
        let server = self.authority.issue_server()?;
        let token_key = rcgen::KeyPair::generate()?;
        self.process_group.write("ca.crt", self.authority.certificate())?;
        self.process_group.write("server.crt", server.certificate)?;
        self.process_group.write("server.key", server.key)?;
        self.process_group.write("service-account.key", token_key.serialize_pem())?;
        self.process_group.write("service-account.pub", token_key.public_key_pem())?;
        if let Some(policy) = &self.options.audit_policy {
            self.process_group.write("audit-policy.json", policy.to_string())?;
        }
        Ok(())
    }

    async fn client(&self) -> Result<kube::Client> {
        let kubeconfig = Kubeconfig::read_from(&self.kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(config.try_into()?)
    }

    /// Starts a program and polls `probe` until it passes. Fails at once if any program exits.
    async fn launch<F>(&self, tool: Tool, mut command: Command, probe: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        command.current_dir(self.process_group.dir());
        self.processes.lock().push(self.process_group.spawn(tool.name(), &mut command)?);
        let deadline = Instant::now() + READY_TIMEOUT;
        loop {
            let outcome = timeout(Duration::from_secs(5), probe()).await.unwrap_or_else(|late| Err(late.into()));
            for process in self.processes.lock().iter() {
                if let Some(status) = process.exit_status() {
                    bail!("{} ended with {status}. Its log ends:\n{}", process.name(), process.log_tail(20));
                }
            }
            let Err(error) = outcome else { return Ok(()) };
            if Instant::now() >= deadline {
                let log = self.processes.lock().last().map(|process| process.log_tail(20)).unwrap_or_default();
                bail!("{} was not ready within {READY_TIMEOUT:?}: {error:#}. Its log ends:\n{log}", tool.name());
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn get(client: &kube::Client, path: &str) -> Result<()> {
    Ok(client.request_text(http::Request::get(path).body(Vec::new())?).await.map(drop)?)
}

fn is_port_taken(error: &anyhow::Error) -> bool {
    error.to_string().contains("address already in use")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lost_port_is_told_from_other_failures_by_the_log() {
        let programs = Programs::locate().await.unwrap();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let error = ControlPlane::start_on(port, &programs, &ControlPlaneOptions::default()).await.err().unwrap();
        assert!(is_port_taken(&error), "{error:#}");

        let options = ControlPlaneOptions { audit_policy: Some(json!({"kind": "Nonsense"})), ..Default::default() };
        let error = ControlPlane::start_with(options).await.err().unwrap();
        let message = format!("{error:#}");
        assert!(message.contains("kube-apiserver ended with") && message.contains("audit policy"), "{message}");
    }
}
