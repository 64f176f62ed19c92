//! The six Secrets that a control plane mounts.

use std::net::{IpAddr, Ipv4Addr};

use base64::{Engine, prelude::BASE64_STANDARD};
use kubegraft_sdk::{
    k8s_openapi::api::core::v1::Secret,
    pki::{
        self, Authority, Holder, Pair,
        x509_cert::{
            der::{
                asn1::Ia5String,
                oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH},
            },
            ext::pkix::name::GeneralName,
        },
    },
    prelude::*,
};
use serde_json::json;

use super::blueprint::Blueprint;
use crate::{
    kinds::VirtualCluster,
    objects::{ADMIN_KUBECONFIG, get_or_create, secret, secret_text},
    root_namespace,
};

const ROOT: &str = "root-ca";
const API_SERVER: &str = "apiserver-ca";
const ETCD: &str = "etcd-ca";
const CONTROLLER_MANAGER: &str = "controller-manager-kubeconfig";
const SERVICE_ACCOUNT: &str = "serviceaccount-rsa";
/// The only Secrets that the provisioner may read.
pub const NAMES: [&str; 6] = [ROOT, API_SERVER, ETCD, CONTROLLER_MANAGER, ADMIN_KUBECONFIG, SERVICE_ACCOUNT];

const ROOT_SUBJECT: &str = "CN=kubernetes,O=kubernetes-sig.kubernetes-sigs/multi-tenancy.virtualcluster";
const ROOT_DAYS: u64 = 3650;
const DEFAULT_DAYS: u64 = 365;

/// Creates those that do not exist. The root is stored first and every leaf is signed by the stored
/// one, so an attempt that stops half way leaves nothing that the next cannot finish.
pub fn create_missing(cluster: &VirtualCluster, blueprint: &Blueprint, domain: &str) -> Result<()> {
    let namespace = root_namespace::name(cluster);
    let secrets = Api::<Secret>::home();
    let ensure =
        |name, make: &dyn Fn() -> Result<Secret>| get_or_create(&secrets, &Key::namespaced(&namespace, name), make);

    let root = ensure(ROOT, &|| pki::generate_root(ROOT_SUBJECT, ROOT_DAYS).map(tls_secret))?;
    // Most passes only wait for a StatefulSet, and need no key.
    let issuer = || Issuer::new(&root, cluster);

    let api_server = format!("{}.{namespace}", blueprint.api_server_service);
    ensure(API_SERVER, &|| {
        let in_cluster = ["", ".default", ".default.svc", &format!(".default.svc.{domain}")];
        let hosts = in_cluster.map(|suffix| format!("kubernetes{suffix}"));
        let hosts = [&hosts[..], &[api_server.clone(), cluster.name().into()]].concat();
        issuer()?.server(&namespace, dns_names(&hosts)?)
    })?;
    ensure(ETCD, &|| {
        let mut names = dns_names(&blueprint.etcd_hosts)?;
        names.push(IpAddr::from(Ipv4Addr::LOCALHOST).into());
        issuer()?.server("kube-etcd", names)
    })?;
    for (name, user, group) in [
        (CONTROLLER_MANAGER, "system:kube-controller-manager", None),
        (ADMIN_KUBECONFIG, "admin", Some("system:masters")),
    ] {
        ensure(name, &|| Ok(secret("Opaque", [(name, issuer()?.kubeconfig(&api_server, user, group)?)])))?;
    }
    ensure(SERVICE_ACCOUNT, &|| pki::generate_key_pair().map(tls_secret))?;
    Ok(())
}

/// Issues one VirtualCluster's credentials.
struct Issuer<'a> {
    authority: Authority,
    cluster: &'a str,
    days: u64,
}

impl<'a> Issuer<'a> {
    fn new(root: &Secret, cluster: &'a VirtualCluster) -> Result<Self> {
        let [certificate, key] = ["tls.crt", "tls.key"].map(|key| secret_text(root, key).unwrap_or_default());
        let authority = Authority::from_pem(certificate, key).with_context(|| {
            format!("Secret {} cannot sign; correct it, or delete its namespace to start afresh", root.key())
        })?;
        let days = cluster.spec.pki_expire_days.try_into().ok().filter(|&days| days > 0).unwrap_or(DEFAULT_DAYS);
        Ok(Self { authority, cluster: cluster.name(), days })
    }

    /// Servers are clients too: the API server of etcd, and etcd of its peers.
    fn server(&self, common_name: &str, alternative_names: Vec<GeneralName>) -> Result<Secret> {
        let subject = &format!("CN={common_name}");
        let holder = Holder::new(subject, &[ID_KP_SERVER_AUTH, ID_KP_CLIENT_AUTH]).alternative_names(alternative_names);
        self.authority.issue(holder, self.days).map(tls_secret)
    }

    fn kubeconfig(&self, host: &str, user: &str, group: Option<&str>) -> Result<String> {
        let subject = &group.map_or_else(|| format!("CN={user}"), |group| format!("CN={user},O={group}"));
        let holder = Holder::new(subject, &[ID_KP_CLIENT_AUTH]);
        let Pair { public, private, .. } = self.authority.issue(holder, self.days)?;
        let [root, certificate, key] =
            [self.authority.certificate_pem()?, public, private].map(|pem| BASE64_STANDARD.encode(pem));
        // Quoted, since YAML would read a VirtualCluster called `123` or `no` as something else.
        let (cluster, user) = (json!(self.cluster), json!(user));
        Ok(format!(
            "apiVersion: v1
kind: Config
clusters:
- name: {cluster}
  cluster:
    server: https://{host}:6443
    certificate-authority-data: {root}
users:
- name: {user}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
contexts:
- name: default
  context:
    cluster: {cluster}
    user: {user}
current-context: default
"
        ))
    }
}

fn tls_secret(Pair { public, private, .. }: Pair) -> Secret {
    secret("kubernetes.io/tls", [("tls.crt", public), ("tls.key", private)])
}

fn dns_names(hosts: &[String]) -> Result<Vec<GeneralName>> {
    hosts.iter().map(|host| Ok(GeneralName::DnsName(Ia5String::new(host)?))).collect()
}
