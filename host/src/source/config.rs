//! Config files, and which plugin gets which keys.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};
use tokio::sync::watch;

use super::files::read_at_most;
use crate::interface::{Info, Size, document};

/// What a Plugin object could hold.
const MAX_CONFIG: Size = Size(1 << 20);

/// Reads a YAML or JSON config. An empty file is an empty config.
pub(crate) async fn read_config(path: &Path) -> Result<Map<String, Value>> {
    let read = async {
        let mut documents = document::from_yaml(&read_at_most(path, MAX_CONFIG).await?)?;
        match (documents.pop(), documents.len()) {
            (None, _) => Ok(Map::new()),
            (Some(Value::Object(config)), 0) => Ok(config),
            (Some(_), 0) => bail!("it must hold `key: value` pairs"),
            (Some(_), others) => bail!("it holds {} documents; keep one", others + 1),
        }
    };
    read.await.with_context(|| format!("cannot use the config {}", path.display()))
}

/// The config files of a command line.
#[derive(Default)]
pub(crate) struct ConfigFiles {
    /// For all plugins.
    pub shared: Option<PathBuf>,
    /// For one plugin each, over the shared file's keys.
    pub own: BTreeMap<String, PathBuf>,
}

impl ConfigFiles {
    pub(super) fn of<'a>(&'a self, plugin: &str) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
        self.shared.iter().chain(self.own.get(plugin))
    }
}

/// The config keys that a plugin's schema lists.
#[derive(Clone)]
enum Keys {
    Loading,
    /// Its module has never loaded.
    Unknown,
    Known(Vec<String>),
}

/// Hands each plugin its config. Plugins refuse keys that they don't know, so a key in the shared
/// file is withheld from those that don't list it, unless no plugin does.
pub(super) struct Configs {
    pub files: ConfigFiles,
    keys: watch::Sender<BTreeMap<String, Keys>>,
}

impl Configs {
    pub fn new(files: ConfigFiles, plugins: impl Iterator<Item = String>) -> Self {
        Self { files, keys: watch::Sender::new(plugins.map(|plugin| (plugin, Keys::Loading)).collect()) }
    }

    /// Call after each attempt to load a plugin's module.
    pub fn learn(&self, plugin: &str, info: Option<&Info>) {
        self.keys.send_modify(|all| match (all.get_mut(plugin), info) {
            (Some(keys), Some(info)) => {
                *keys = Keys::Known(info.config_keys().into_iter().map(str::to_owned).collect())
            }
            (Some(keys @ Keys::Loading), None) => *keys = Keys::Unknown,
            _ => {}
        });
    }

    pub async fn read(&self, plugin: &str, info: &Info) -> Result<Value> {
        let mut config = Map::new();
        if let Some(path) = &self.files.shared {
            config = read_config(path).await?;
            let own = info.config_keys();
            if info.config_schema.is_some() && config.keys().any(|key| !own.contains(&key.as_str())) {
                let loaded = |all: &BTreeMap<_, _>| !all.values().any(|keys| matches!(keys, Keys::Loading));
                let all = self.keys.subscribe().wait_for(loaded).await?.clone();
                let is_anothers = |key: &String| {
                    all.values().any(|keys| !matches!(keys, Keys::Known(listed) if !listed.contains(key)))
                };
                config.retain(|key, _| own.contains(&key.as_str()) || !is_anothers(key));
            }
        }
        if let Some(path) = self.files.own.get(plugin) {
            config.extend(read_config(path).await?);
        }
        Ok(config.into())
    }
}
