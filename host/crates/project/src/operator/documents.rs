//! Reads the YAML that deploys an operator: plain files, a kustomization or a Helm chart.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use kubegraft_api::interface::document;
use kubegraft_devtools::Tool;
use serde_json::Value;

use super::{Layout, items, text};
use crate::build::BuildEnv;

const KUBEBUILDER: &str = "config/default";
const KUBEBUILDER_CRDS: &str = "config/crd";
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// A plugin takes these in, or the host has its own in their place.
const ACCOUNTED_FOR: [&str; 18] = [
    "Certificate",
    "ClusterRole",
    "ClusterRoleBinding",
    "ConfigMap",
    "CustomResourceDefinition",
    "Deployment",
    "Issuer",
    "MutatingWebhookConfiguration",
    "Namespace",
    "NetworkPolicy",
    "PodDisruptionBudget",
    "Role",
    "RoleBinding",
    "Secret",
    "Service",
    "ServiceAccount",
    "ServiceMonitor",
    "ValidatingWebhookConfiguration",
];

pub(super) struct Documents {
    /// All objects of the paths that have the roles.
    pub rbac: Vec<Value>,
    pub crds: Vec<Value>,
    pub webhooks: Vec<Value>,
}

impl Documents {
    pub async fn load(build_env: &BuildEnv<'_>, layout: &Layout, name: &str) -> Result<Self> {
        let namespace = layout.chart_namespace.as_deref().unwrap_or("default");
        let load_all = async |flag: &str, paths: &[PathBuf]| {
            let mut all = Vec::new();
            for path in paths {
                let loaded = load(build_env, &build_env.project.join(path), name, namespace).await;
                all.extend(loaded.with_context(|| format!("cannot use {flag}{}", path.display()))?);
            }
            anyhow::Ok(all)
        };
        let has_usual = has_kustomization(&build_env.project.join(KUBEBUILDER));
        ensure!(
            has_usual || !layout.rbac.is_empty(),
            "it has no kustomization in {KUBEBUILDER}; pass --rbac with the file, folder or Helm chart that has its roles"
        );
        let needs_usual =
            has_usual && [&layout.rbac, &layout.crds, &layout.webhooks].iter().any(|paths| paths.is_empty());
        let usual = load_all("", &Vec::from_iter(needs_usual.then(|| KUBEBUILDER.into()))).await?;
        let rbac = if layout.rbac.is_empty() { usual.clone() } else { load_all("--rbac ", &layout.rbac).await? };

        let of_kind = async |flag: &str, paths: &[PathBuf], kind: &str| {
            let is_wanted = |object: &&Value| text(&object["kind"]).ends_with(kind);
            let given = load_all(flag, paths).await?;
            ensure!(paths.is_empty() || given.iter().any(|it| is_wanted(&it)), "what {flag}names has no {kind}");
            let found =
                [&given, &usual, &rbac].map(|objects| Vec::from_iter(objects.iter().filter(is_wanted).cloned()));
            Ok(found.into_iter().find(|objects| !objects.is_empty()).unwrap_or_default())
        };
        let mut crds = of_kind("--crds ", &layout.crds, "CustomResourceDefinition").await?;
        // Some projects install their CRDs as a step of its own.
        if crds.is_empty() && has_kustomization(&build_env.project.join(KUBEBUILDER_CRDS)) {
            crds = load_all("", &[KUBEBUILDER_CRDS.into()]).await?;
            crds.retain(|object| object["kind"] == "CustomResourceDefinition");
        }
        let webhooks = of_kind("--webhooks ", &layout.webhooks, "WebhookConfiguration").await?;
        Ok(Self { rbac, crds, webhooks })
    }

    /// The kinds of the objects that nothing installs in the operator's place.
    pub fn unused_kinds(&self) -> impl Iterator<Item = &str> {
        self.rbac.iter().map(|object| text(&object["kind"])).filter(|kind| !ACCOUNTED_FOR.contains(kind))
    }
}

fn has_kustomization(folder: &Path) -> bool {
    KUSTOMIZATIONS.iter().any(|file| folder.join(file).is_file())
}

async fn load(build_env: &BuildEnv<'_>, path: &Path, name: &str, namespace: &str) -> Result<Vec<Value>> {
    let run = async |tool: Tool, args: &[&str]| {
        let mut command = Command::new(tool.locate().await?);
        command.args(args).arg(path);
        parse(&build_env.output(&format!("{} {}", tool.name(), args[0]), command).await?)
    };
    if has_kustomization(path) {
        return run(Tool::Kubectl, &["kustomize", "--load-restrictor=LoadRestrictionsNone"]).await;
    }
    if path.join("Chart.yaml").is_file() {
        return run(
            Tool::Helm,
            &[
                "template",
                "--include-crds",
                "--skip-tests",
                &format!("--namespace={namespace}"),
                &format!("{name:.53}"),
            ],
        )
        .await;
    }
    let mut files = match path.read_dir() {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?,
        Err(_) if path.is_file() => return parse(&fs::read(path)?),
        Err(_) => bail!("there is no such file or folder in the project"),
    };
    files.retain(|file| file.extension().is_some_and(|it| ["json", "yaml", "yml"].iter().any(|known| it == *known)));
    files.sort();
    let read = |file: &PathBuf| parse(&fs::read(file)?).with_context(|| format!("in {}", file.display()));
    Ok(files.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
}

fn parse(yaml: &[u8]) -> Result<Vec<Value>> {
    let flattened = |it: Value| if it["kind"] == "List" { items(&it["items"]).cloned().collect() } else { vec![it] };
    Ok(document::from_crd_yaml(yaml)?.into_iter().flat_map(flattened).filter(|it| it["kind"].is_string()).collect())
}
