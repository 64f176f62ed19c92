//! What the native provisioner's certificates say. Signatures are checked by `ring`, which the plugin
//! does not use.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use x509_cert::{
    Certificate, SubjectPublicKeyInfo,
    der::{
        DecodePem, Encode,
        oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH},
        pem,
    },
    ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages, SubjectAltName, name::GeneralName},
};

use super::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Parses a certificate, and checks that `key` is its RSA-2048 key.
fn certified(certificate: &str, key: &str) -> Certificate {
    let certificate = Certificate::from_pem(certificate).unwrap();
    assert_is_pair(certificate.tbs_certificate().subject_public_key_info(), key);
    certificate
}

fn assert_is_pair(public: &SubjectPublicKeyInfo, key: &str) {
    let (label, der) = pem::decode_vec(key.as_bytes()).unwrap();
    let key = RsaKeyPair::from_der(&der).unwrap();
    assert_eq!((label, key.public().modulus_len() * 8), ("RSA PRIVATE KEY", 2048));
    assert_eq!(key.public().as_ref(), public.subject_public_key.raw_bytes());
}

async fn stored(tenant: &Tenant, name: &str) -> Certificate {
    certified(&tenant.secret(name, "tls.crt").await, &tenant.secret(name, "tls.key").await)
}

pub async fn kubeconfig(tenant: &Tenant, name: &str) -> Value {
    serde_saphyr::from_str(&tenant.secret(name, name).await).unwrap()
}

/// Those of the API server, etcd, the controller manager and the administrator, each verified.
async fn leaves(tenant: &Tenant) -> Vec<Certificate> {
    let root = stored(tenant, "root-ca").await;
    let mut leaves = vec![stored(tenant, "apiserver-ca").await, stored(tenant, "etcd-ca").await];
    for name in ["controller-manager-kubeconfig", "admin-kubeconfig"] {
        let config = kubeconfig(tenant, name).await;
        let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        assert_eq!(Certificate::from_pem(decoded(&cluster["certificate-authority-data"])).unwrap(), root);
        leaves.push(certified(&decoded(&user["client-certificate-data"]), &decoded(&user["client-key-data"])));
    }
    let root_key = root.tbs_certificate().subject_public_key_info().subject_public_key.raw_bytes();
    for certificate in leaves.iter().chain([&root]) {
        let signed = certificate.tbs_certificate();
        assert_eq!(signed.issuer(), root.tbs_certificate().subject());
        let verifier = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, root_key);
        verifier.verify(&signed.to_der().unwrap(), certificate.signature().raw_bytes()).unwrap();
    }
    leaves
}

fn alternative_names(certificate: &Certificate) -> String {
    let names = certificate.tbs_certificate().get_extension::<SubjectAltName>().unwrap();
    let show = |name| match name {
        GeneralName::DnsName(name) => name.to_string(),
        GeneralName::IpAddress(address) => format!("{:?}", address.as_bytes()),
        other => panic!("{other:?}"),
    };
    names.into_iter().flat_map(|(_, names)| names.0).map(show).collect::<Vec<_>>().join(" ")
}

fn days_left(certificate: &Certificate) -> u64 {
    let end = certificate.tbs_certificate().validity().not_after.to_unix_duration();
    (end + DAY / 2 - SystemTime::now().duration_since(UNIX_EPOCH).unwrap()).as_secs() / DAY.as_secs()
}

/// Gives a tenant its root namespace and a `root-ca`, before the plugin sees it.
async fn supply_root(tenant: &Tenant, certificate: &str, key: &str) -> Value {
    tenant.home.create(Kind::NAMESPACE.object(&tenant.root, json!({}))).await;
    let fields = json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": certificate, "tls.key": key}});
    tenant.home.create(Kind::SECRET.object(&tenant.in_root("root-ca"), fields)).await
}

/// A tenant whose Secrets others can borrow. No host runs afterwards.
async fn donor(scene: &Scene) -> Tenant {
    let host = scene.start().await;
    let donor = scene.tenant("donor", json!({})).await;
    donor.stateful_set("etcd").await;
    host.stop().await;
    donor
}

#[tokio::test]
async fn each_certificate_names_its_holder_and_its_uses() {
    let scene = Scene::new().await;
    let three_members = json!({"spec": {"etcd": {"statefulset": {"spec": {"replicas": 3}}}}});
    scene.home.patch(CLUSTER_VERSION, VERSION, three_members).await;
    let _host = scene.start().await;
    // Unquoted in a kubeconfig, this name would be a number.
    let tenant = scene.tenant("123", json!({"spec": {"clusterDomain": "blue.example", "pkiExpireDays": 30}})).await;
    tenant.stateful_set("etcd").await;

    let root = stored(&tenant, "root-ca").await;
    let signed = root.tbs_certificate();
    let usage = KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment;
    assert_eq!(
        signed.subject().to_string(),
        "CN=kubernetes,O=kubernetes-sig.kubernetes-sigs/multi-tenancy.virtualcluster"
    );
    assert!(signed.get_extension::<BasicConstraints>().unwrap().unwrap().1.ca);
    assert_eq!(signed.get_extension().unwrap(), Some((true, KeyUsage(usage | KeyUsages::KeyCertSign))));
    assert_eq!(days_left(&root), 3650);

    let in_cluster = "kubernetes kubernetes.default kubernetes.default.svc kubernetes.default.svc.blue.example";
    let (both, client) = (&[ID_KP_SERVER_AUTH, ID_KP_CLIENT_AUTH][..], &[ID_KP_CLIENT_AUTH][..]);
    let expected = [
        (&*format!("CN={}", tenant.root), &*format!("{in_cluster} apiserver-svc.{} 123", tenant.root), both),
        ("CN=kube-etcd", "etcd-0.etcd etcd-1.etcd etcd-2.etcd etcd [127, 0, 0, 1]", both),
        ("CN=system:kube-controller-manager", "", client),
        ("CN=admin,O=system:masters", "", client),
    ];
    let mut keys = vec![signed.subject_public_key_info().clone()];
    for (certificate, (subject, names, purposes)) in leaves(&tenant).await.iter().zip(expected) {
        let leaf = certificate.tbs_certificate();
        assert_eq!((&*leaf.subject().to_string(), &*alternative_names(certificate)), (subject, names));
        assert_eq!(leaf.get_extension::<ExtendedKeyUsage>().unwrap().unwrap().1.0, purposes);
        assert_eq!(leaf.get_extension().unwrap(), Some((true, KeyUsage(usage))));
        assert_eq!(leaf.get_extension::<BasicConstraints>().unwrap(), None);
        assert_eq!((leaf.validity().not_before, days_left(certificate)), (signed.validity().not_before, 30));
        keys.push(leaf.subject_public_key_info().clone());
    }
    keys.push(SubjectPublicKeyInfo::from_pem(tenant.secret("serviceaccount-rsa", "tls.crt").await).unwrap());
    assert_is_pair(&keys[5], &tenant.secret("serviceaccount-rsa", "tls.key").await);
    assert!((1..keys.len()).all(|index| !keys[..index].contains(&keys[index])), "a key is used twice");

    let admin = kubeconfig(&tenant, "admin-kubeconfig").await;
    assert_eq!(admin["clusters"][0]["cluster"]["server"], format!("https://apiserver-svc.{}:6443", tenant.root));
    assert_eq!(admin["contexts"], json!([{"name": "default", "context": {"cluster": "123", "user": "admin"}}]));
}

#[tokio::test]
async fn scenario_6_a_stored_root_is_kept_and_signs_every_leaf() {
    let scene = Scene::new().await;
    let donor = donor(&scene).await;
    assert!(leaves(&donor).await.iter().all(|leaf| days_left(leaf) == 365));
    let tenant = scene.tenant(NAME, json!({"spec": {"pkiExpireDays": 9_000_000_000_000_000_i64}})).await;
    let (certificate, key) = (donor.secret("root-ca", "tls.crt").await, donor.secret("root-ca", "tls.key").await);
    let root = supply_root(&tenant, &certificate, &key).await;

    let _host = scene.start().await;
    tenant.stateful_set("etcd").await;
    assert_eq!(scene.home.get(Kind::SECRET, &tenant.in_root("root-ca")).await, root);
    let lifetime = *certified(&certificate, &key).tbs_certificate().validity();
    for leaf in leaves(&tenant).await {
        assert_eq!(*leaf.tbs_certificate().validity(), lifetime, "a leaf never outlasts its root");
    }
}

#[tokio::test]
async fn a_root_that_cannot_sign_is_explained_and_never_quoted() {
    let scene = Scene::new().await;
    let donor = donor(&scene).await;
    let (root, leaf) = (donor.secret("root-ca", "tls.crt").await, donor.secret("etcd-ca", "tls.crt").await);
    let leaf_key = donor.secret("etcd-ca", "tls.key").await;
    let mut cases = Vec::new();
    for (name, certificate, key, problem) in [
        ("garbled", "hunter2", "hunter2", "tls.crt is not one PEM certificate"),
        ("keyless", &root, "hunter2", "tls.key is not an RSA private key in PEM"),
        ("mismatched", &root, &leaf_key, "tls.key is not the key of tls.crt"),
        ("leaf", &leaf, &leaf_key, "tls.crt is not a CA's certificate"),
    ] {
        let tenant = scene.tenant(name, json!({})).await;
        supply_root(&tenant, certificate, key).await;
        cases.push((tenant, problem));
    }

    let host = scene.start().await;
    for (tenant, problem) in cases {
        let advice =
            format!("Secret {}/root-ca cannot sign; correct it, or delete its namespace to start afresh", tenant.root);
        assert_eq!(tenant.failure().await, format!("{advice}: {problem}"));
        assert_eq!(tenant.names(Kind::SECRET).await, ["root-ca"]);
        tenant.assert_hides(&host, &["hunter2", leaf_key.lines().nth(10).unwrap()]).await;
    }
}
