//! Certificates from outside, the API server's own certificate, and a CA that is deleted.

use std::{fs, path::Path};

use kubegraft_tests::{
    Kind, eventually, json, temp_file,
    webhooks::{WebhookClient, admission_review},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use super::{MAP, Scene, assert_contains};

struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Returns a certificate and its key.
    fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (
            CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }

    /// Fills a folder as the kubelet does with cert-manager's Secret.
    fn fill(&self, dir: &Path, name: &str) {
        let (certificate, key) = self.issue(name);
        let data = tempfile::tempdir_in(dir).unwrap().keep();
        for (file, text) in [("ca.crt", self.0.pem()), ("tls.crt", certificate), ("tls.key", key)] {
            fs::write(data.join(file), text).unwrap();
            let _ = std::os::unix::fs::symlink(Path::new("..data").join(file), dir.join(file));
        }
        std::os::unix::fs::symlink(data, dir.join("..new")).unwrap();
        fs::rename(dir.join("..new"), dir.join("..data")).unwrap();
    }
}

#[tokio::test]
async fn a_mounted_certificate_is_renewed_and_its_ca_replaced_with_no_failed_handshake() {
    let scene = Scene::shared().await;
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (first, second) = (Ca::new("first"), Ca::new("second"));
    scene.apply_probe(&scene.probe_config(json!({})), &[]).await;
    let mut hosts = Vec::new();
    for dir in &dirs {
        first.fill(dir.path(), &scene.server_name());
        let replica = scene.replica().args(["--leader-elect", "--webhook-cert-path"]).args([dir.path()]);
        hosts.push(scene.start("probe", replica).await);
    }
    assert_eq!(scene.registration("probe").await.0.trim(), first.0.pem().trim());
    assert_eq!(scene.tag_of("a").await, "first");

    // The standby's kubelet is the first to notice, and the leader's files still have the old CA.
    second.fill(dirs[1].path(), &scene.server_name());
    eventually("the standby to present the new certificate", async || {
        for _replica in 0..2 {
            scene.connect(&scene.registration("probe").await.0).await.unwrap();
        }
        let address = super::Service::address_of(&hosts[1]).await;
        WebhookClient::connect(address, &scene.server_name(), &second.0.pem(), None).await
    })
    .await;
    assert_eq!(scene.tag_of("b").await, "first");

    fs::write(dirs[0].path().join("tls.key"), "half a key").unwrap();
    hosts[0].wait_log_containing(json!({"message": "the webhook server has a problem"}), "error", "tls.key").await;
    for _replica in 0..2 {
        scene.connect(&scene.registration("probe").await.0).await.unwrap();
    }
}

#[tokio::test]
async fn with_a_client_ca_a_token_is_not_enough() {
    let scene = Scene::shared().await;
    let (clients, others) = (Ca::new("clients"), Ca::new("others"));
    let file = temp_file(clients.0.pem());
    scene.apply_probe(&scene.probe_config(json!({})), &[]).await;
    let _host = scene.start("probe", scene.replica().args(["--webhook-client-ca"]).args([&file])).await;
    let (ca, path) = scene.registration("probe").await;
    let review = admission_review(&MAP.object(&scene.key("a"), json!({})), "configmaps").to_string();
    let post = async |identity: Option<(String, String)>| {
        let identity = identity.as_ref().map(|(certificate, key)| (certificate.as_str(), key.as_str()));
        let mut client = WebhookClient::connect(scene.service.address, &scene.server_name(), &ca, identity).await?;
        client.post(&path, review.clone()).await
    };
    assert_eq!(post(Some(clients.issue("kube-apiserver"))).await.unwrap().code, 200);
    assert!(post(Some(others.issue("kube-apiserver"))).await.is_err());
    assert!(post(None).await.is_err());
}

#[tokio::test]
async fn deleting_the_secret_begins_a_rotation() {
    let scene = Scene::shared().await;
    let _host = scene.start_probe(&scene.probe_config(json!({})), &[]).await;
    let (old, _) = scene.registration("probe").await;
    scene.cluster().delete(Kind::SECRET, &scene.site.key("kubegraft-webhooks-ca")).await;
    let bundle = eventually("a second CA", async || {
        Some(scene.registration("probe").await.0).filter(|bundle| *bundle != old).ok_or("the old one")
    })
    .await;
    assert_contains(&bundle, &old);
    assert_eq!(scene.tag_of("a").await, "first");
}
