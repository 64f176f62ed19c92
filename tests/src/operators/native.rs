//! Runs an operator as its own process, with the CRDs and the webhook configurations of its own YAML.

use std::{fs, net::TcpListener, path::Path, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use super::Operator;
use crate::{Cluster, Host, Value, eventually, helm, json, kubectl, parse_yaml, succeed, webhooks::WebhookClient};

/// An operator's own program, which runs as an administrator.
pub struct Native {
    /// Its process.
    pub process: Host,
    _files: TempDir,
}

impl Native {
    /// `flags` are added to its usual ones.
    pub async fn start(operator: &Operator, program: &Path, cluster: &Cluster, flags: &str) -> Self {
        let files = tempfile::tempdir().unwrap();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(files.path().join("tls.crt"), made.cert.pem()).unwrap();
        fs::write(files.path().join("tls.key"), made.signing_key.serialize_pem()).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let lead_here = |config: &mut Value| {
            let url = format!("https://{address}{}", config["service"]["path"].as_str().unwrap());
            *config = json!({"url": url, "caBundle": BASE64_STANDARD.encode(made.cert.pem())});
        };

        let yaml = operator.source.join(operator.yaml);
        let rendered = match yaml.join("Chart.yaml").exists() {
            true => helm(["template".as_ref(), operator.program.as_ref(), yaml.as_os_str()]).await,
            false => succeed(kubectl(cluster).await.arg("kustomize").arg(yaml)),
        };
        for mut object in parse_yaml(&rendered) {
            if object["kind"] == "CustomResourceDefinition" {
                object.pointer_mut("/spec/conversion/webhook/clientConfig").into_iter().for_each(lead_here);
                cluster.install_crd(object).await;
            } else if let Some(webhooks) = object.get_mut("webhooks").and_then(Value::as_array_mut) {
                webhooks.iter_mut().for_each(|webhook| lead_here(&mut webhook["clientConfig"]));
                cluster.create(object).await;
            }
        }

        let mut command = Command::new(program);
        command.args((operator.native_args)(address.port(), files.path()).split(' ')).args(flags.split_whitespace());
        command.envs(operator.native_env.iter().copied());
        command.env("KUBECONFIG", cluster.add_admin("native")).env("NO_PROXY", "127.0.0.1");
        let (process, ca) = (Host::from_command(command), made.cert.pem());
        eventually("its webhook server", async || WebhookClient::connect(address, "127.0.0.1", &ca, None).await).await;
        Self { process, _files: files }
    }
}
