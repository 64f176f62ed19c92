//! The kubeconfig for clients inside the hosting cluster.
//!
//! A kubeconfig holds a private key, and errors go into the plane's status, so none may quote it.

use kubegraft_sdk::{
    anyhow::anyhow,
    k8s_openapi::{ByteString, api::core::v1::Secret},
    prelude::*,
};
use serde_json::Value;

use crate::{chart::RELEASE, plane::ControlPlane, status::SecretRef};

/// The Secret that vcluster's syncer writes.
pub const SECRET: &str = "vc-vcluster";
/// The key of the syncer's kubeconfig, which has the external address.
pub const KEY: &str = "config";
const IN_CLUSTER_KEY: &str = "config-incluster";

/// Where a plane's kubeconfigs are, or will be.
pub fn reference(plane: &ControlPlane) -> SecretRef {
    let namespace = plane.system_namespace();
    SecretRef { namespace, name: SECRET.into(), key: KEY.into(), in_cluster_key: IN_CLUSTER_KEY.into() }
}

/// Stores a copy of the syncer's kubeconfig that leads to the vcluster's Service.
pub fn ensure_in_cluster(plane: &ControlPlane) -> Result<()> {
    let (secrets, key) = (Api::<Secret>::home(), plane.child(SECRET));
    let secret = secrets.get_opt(&key).with_context(|| format!("getting Secret {key}"))?;
    let mut secret = secret.with_context(|| format!("Secret {key} does not exist yet; vcluster's syncer writes it"))?;
    let data = secret.data.get_or_insert_default();
    let external =
        data.get(KEY).with_context(|| format!("Secret {key} has no key {KEY:?}; vcluster's syncer writes it"))?;
    let server = format!("https://{RELEASE}.{}", plane.system_namespace());
    let in_cluster = with_server(&external.0, &server).map_err(|problem| {
        anyhow!("key {KEY:?} of Secret {key} is not a kubeconfig: {problem}; delete it, and the syncer writes another")
    })?;
    data.insert(IN_CLUSTER_KEY.into(), ByteString(in_cluster.into_bytes()));
    secrets.patch(&mut secret).with_context(|| format!("updating Secret {key}"))?;
    Ok(())
}

fn with_server(yaml: &[u8], server: &str) -> Result<String> {
    let mut kubeconfig = parse(yaml)?;
    let clusters = kubeconfig.get_mut("clusters").and_then(Value::as_array_mut).filter(|list| !list.is_empty());
    for (index, entry) in clusters.context("it lists no clusters")?.iter_mut().enumerate() {
        let cluster = entry.get_mut("cluster").and_then(Value::as_object_mut);
        let cluster = cluster.with_context(|| format!("clusters[{index}].cluster is not a mapping"))?;
        cluster.insert("server".into(), server.into());
    }
    serde_saphyr::to_string(&kubeconfig).ok().context("it cannot be written as YAML")
}

fn parse(yaml: &[u8]) -> Result<Value> {
    // Far above any kubeconfig, and far below what would exhaust the sandbox once aliases expand.
    let budget = serde_saphyr::budget! { max_depth: 32, max_nodes: 20_000, max_total_scalar_bytes: 2 << 20 };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false, strict_booleans: true };
    serde_saphyr::from_slice_with_options(yaml, options).map_err(|error| match error.location() {
        Some(at) => anyhow!("its YAML is malformed or too large at line {}, column {}", at.line(), at.column()),
        None => anyhow!("its YAML is malformed or too large"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn error(yaml: impl AsRef<[u8]>) -> String {
        format!("{:#}", with_server(yaml.as_ref(), "new").unwrap_err())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_the_servers_change(token in "[ -~]{0,200}|[A-Za-z0-9+/]{400}==|yes|null|1e3|0x1F|007|true") {
            let kubeconfig = |a, b| json!({
                "clusters": [{"name": "a", "cluster": {"server": a, "future": 1}}, {"name": "b", "cluster": {"server": b}}],
                "users": [{"name": "u", "user": {"token": token}}],
                "preferences": {},
            });
            let rewritten = with_server(kubeconfig("one", "two").to_string().as_bytes(), "new").unwrap();
            prop_assert_eq!(parse(rewritten.as_bytes()).unwrap(), kubeconfig("new", "new"));
        }

        #[test]
        fn no_error_quotes_its_input(pieces in prop::collection::vec(r#"hunter2|clusters|: |- |\n|[ "'*&!\[\]{}]"#, 0..12)) {
            prop_assert!(!error(pieces.concat()).contains("hunter2"));
        }
    }

    #[test]
    fn an_error_says_where_and_not_what() {
        assert!(error("a: 1\nb: *hunter2").starts_with("its YAML is malformed or too large at line 2, column "));
        assert_eq!(error(b"\xff\xfehunter2"), "its YAML is malformed or too large");
        assert_eq!(error("hunter2"), "it lists no clusters");
        assert_eq!(error("clusters: [{cluster: {}}, hunter2]"), "clusters[1].cluster is not a mapping");
    }

    #[test]
    fn nesting_and_aliases_are_bounded() {
        let aliases = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(50));
        for yaml in ["[".repeat(100_000), "- ".repeat(100_000), aliases] {
            assert!(error(yaml).starts_with("its YAML is malformed or too large"));
        }
    }
}
