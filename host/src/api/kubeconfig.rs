//! Finds credentials the way kubectl does.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::Client;
use crate::{
    file::read_at_most,
    interface::{Size, document},
};

/// Thousands of clusters, with their certificates.
const MAX_KUBECONFIG: Size = Size(64 << 20);

impl Client {
    /// Uses the given kubeconfig file, else `$KUBECONFIG` or `~/.kube/config`, else the pod's
    /// ServiceAccount. The file is the operator's own, so `exec` and file paths in it work.
    pub async fn from_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let files = match path {
            Some(path) => vec![path.to_owned()],
            None => {
                let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
                let listed = listed.map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
                let default = || dirs::home_dir().map(|home| home.join(".kube/config")).into_iter().collect();
                listed.unwrap_or_else(default).into_iter().filter(|file| file.exists()).collect()
            }
        };
        if files.is_empty() {
            let config = kube::Config::incluster().map_err(|_| {
                anyhow!("found no kubeconfig and this is not a pod; pass --kubeconfig, or try `kubegraft dev`")
            })?;
            return Self::new(config);
        }
        let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
        let load = async {
            let mut merged = Kubeconfig::default();
            for file in &files {
                merged = merged.merge(read(file).await?).map_err(without_content)?;
            }
            Self::new(select(merged, context).await?)
        };
        load.await.with_context(|| format!("cannot use the kubeconfig {}", names.join(", ")))
    }
}

async fn read(file: &Path) -> Result<Kubeconfig> {
    let bytes = read_at_most(file, MAX_KUBECONFIG).await?;
    // kube would panic on it.
    ensure!(
        !matches!(&*bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] if bytes.len() % 2 == 1),
        "it is cut short; copy it again"
    );
    // Only from its path are the paths in it resolved, but a pipe cannot be read twice.
    let parsed = if file.is_file() {
        Kubeconfig::read_from(file)
    } else {
        Kubeconfig::from_yaml(&String::from_utf8_lossy(&bytes))
    };
    parsed.map_err(without_content)
}

pub(super) async fn select(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<kube::Config> {
    let known: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    match context.or(kubeconfig.current_context.as_deref()).filter(|name| !name.is_empty()) {
        _ if known.is_empty() => bail!("it has no contexts; check that this is the right file"),
        None => bail!("it has no current-context; set one of `{}`", known.join("`, `")),
        Some(name) if !known.contains(&name) => bail!("it has no context `{name}`{}", document::suggest(name, &known)),
        Some(_) => {}
    }
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(without_content)
}

/// kube's parse errors quote the file, credentials and all.
fn without_content(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(error) => {
            let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            anyhow!("it is not a valid kubeconfig{}", place.unwrap_or_default())
        }
        KubeconfigError::ReadConfig(error, _) => error.into(),
        other => anyhow!(other.to_string()),
    }
}
