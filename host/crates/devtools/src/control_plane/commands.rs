//! How each program of a control plane is run. Relative paths are in the control plane's directory.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::{ControlPlane, ControlPlaneOptions};
use crate::{Tool, announce, fetch::pins};

/// etcd has no authentication, so it listens on a socket in the private directory, not on a port.
/// It insists on the form `host:port` all the same.
pub const ETCD_SOCKET: &str = "etcd:0";
pub const ETCD_DATA: &str = "etcd-data";
pub const AUDIT_LOG: &str = "audit.log";

/// Where the programs are.
pub struct Programs {
    etcd: PathBuf,
    api_server: PathBuf,
    controller_manager: Option<PathBuf>,
}

impl Programs {
    pub async fn locate() -> Result<Self> {
        let etcd = Tool::Etcd.locate().await?;
        let api_server = Tool::ApiServer.locate().await?;
        let controller_manager = match Tool::ControllerManager.locate().await {
            Ok(path) => Some(path),
            // A machine without pinned builds usually has only envtest's assets, which lack this program.
            Err(error) if !pins::SUPPORTED => {
                announce(format_args!("Owned objects and deleted namespaces will not be cleaned up: {error:#}"));
                None
            }
            Err(error) => return Err(error),
        };
        Ok(Self { etcd, api_server, controller_manager })
    }

    pub fn etcd(&self) -> Command {
        let mut command = Command::new(&self.etcd);
        // etcd refuses to start when an ETCD_* variable names a flag that is also given.
        command.env_clear().envs(
            std::env::vars_os()
                .filter(|(name, _)| name == "ETCD_UNSUPPORTED_ARCH" || !name.as_encoded_bytes().starts_with(b"ETCD_")),
        );
        command.args([
            &format!("--listen-client-urls=unix://{ETCD_SOCKET}"),
            &format!("--advertise-client-urls=unix://{ETCD_SOCKET}"),
            "--listen-peer-urls=unix://etcd-peer:0",
            "--initial-advertise-peer-urls=unix://etcd-peer:0",
            "--initial-cluster=default=unix://etcd-peer:0",
            &format!("--data-dir={ETCD_DATA}"),
            "--unsafe-no-fsync",
            // A lone member still waits out part of an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=200",
        ]);
        command
    }

    pub fn api_server(&self, port: u16, options: &ControlPlaneOptions) -> Command {
        let mut command = Command::new(&self.api_server);
        command.args([
            &format!("--etcd-servers=unix://{ETCD_SOCKET}"),
            &format!("--secure-port={port}"),
            &format!("--service-cluster-ip-range={}", ControlPlane::SERVICES),
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--authorization-mode=RBAC",
            // OpenShift enables this, so a plugin that lacks a rule which it demands fails here too.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-account.pub",
            "--service-account-signing-key-file=service-account.key",
            // The pinned etcd cannot report a watch's progress. With this gate on, every watch that
            // starts without a resourceVersion would fail.
            "--feature-gates=WatchList=false",
        ]);
        match options.node {
            Some(address) => command.args([
                "--bind-address=0.0.0.0",
                &format!("--advertise-address={address}"),
                "--kubelet-preferred-address-types=InternalIP",
            ]),
            None => command.args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ]),
        };
        if options.audit_policy.is_some() {
            command.args([
                "--audit-policy-file=audit-policy.json",
                &format!("--audit-log-path={AUDIT_LOG}"),
                "--audit-log-mode=blocking",
                // The size is in megabytes. The file must never be rotated while a test reads it.
                "--audit-log-maxsize=1000000",
            ]);
        }
        command
    }

    pub fn controller_manager(&self, kubeconfig: &Path, options: &ControlPlaneOptions) -> Option<Command> {
        let mut command = Command::new(self.controller_manager.as_ref().filter(|_| !options.is_without_controllers)?);
        command.arg("--kubeconfig").arg(kubeconfig).args([
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            "--flex-volume-plugin-dir=flex-volumes",
        ]);
        if options.node.is_none() {
            command.arg("--controllers=garbagecollector,namespace,serviceaccount,clusterrole-aggregation");
        }
        Some(command)
    }
}
