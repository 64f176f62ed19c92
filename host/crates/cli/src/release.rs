//! `kubegraft release`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use futures::{StreamExt, stream};
use kubegraft_api::{
    Error,
    model::{LabelSelector, printable},
};
use kubegraft_informer::client::Client;
use kubegraft_operator::{
    FinalizerScope, PluginObject,
    release::{awaits_release, granted_cluster, release_plugin, suspend},
    webhooks::{has_webhooks, remove_webhooks},
};

use super::{ClusterFlags, HOST_NAMESPACE, print, run::named_file, status::take};

const AT_ONCE: usize = 8;

#[derive(Args)]
pub(super) struct Release {
    /// The Plugin whose status lists the finalizers. If it is being deleted, this stops it and lets it go
    plugin: String,
    /// The host's namespace
    #[arg(long, short, visible_alias = "host-namespace", default_value = HOST_NAMESPACE)]
    namespace: String,
    /// Only list the objects that carry them
    #[arg(long)]
    dry_run: bool,
    /// Leave its CRDs calling a conversion webhook, which fails until the plugin is installed again
    #[arg(long)]
    keep_conversions: bool,
    /// Release only the objects with these labels
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<LabelSelector>,
    /// Take off this one instead, for a Plugin that is gone. The host logs these when one is removed
    #[arg(long, value_name = "NAME,APIVERSION/KIND[,namespace=NAME][,cluster=NAME][,namespaceSelector=LABELS]")]
    finalizer: Vec<FinalizerScope>,
    /// Another cluster that the finalizers are in [default: as the Plugin is granted it]
    #[arg(long, value_name = "NAME=KUBECONFIG", value_parser = named_file)]
    cluster: Vec<(String, PathBuf)>,
    #[command(flatten)]
    home: ClusterFlags,
}

/// What there is to release.
struct Target {
    /// None if the finalizers are given.
    plugin: Option<PluginObject>,
    finalizers: Vec<FinalizerScope>,
    /// Those that another Plugin uses too.
    shared: Vec<FinalizerScope>,
}

impl Release {
    pub async fn execute(self) -> Result<()> {
        let home = self.home.connect().await?;
        let target = self.target(&home).await?;
        // Where a finalizer is shared, the selector says which objects are this plugin's. Otherwise it chooses only some.
        let is_partial = target.shared.is_empty() && self.selector.as_ref().is_some_and(|labels| !labels.is_empty());
        let is_held =
            |plugin: &&PluginObject| awaits_release(plugin) || (plugin.is_terminating && has_webhooks(plugin));
        let Some(deleted) = target.plugin.as_ref().filter(is_held).filter(|_| !is_partial) else {
            if target.plugin.as_ref().is_some_and(|plugin| plugin.status.is_ready()) {
                let name = &self.plugin;
                eprintln!("warning: {name} is running, and will put its finalizers back; set spec.suspend first");
            }
            return self.release_objects(&home, &target).await;
        };
        if self.dry_run {
            self.release_objects(&home, &target).await?;
            return Ok(print(&format!("would release Plugin {}\n", self.plugin))?);
        }
        suspend(&home, &self.namespace, deleted).await.context("cannot suspend the plugin")?;
        self.release_objects(&home, &target).await?;
        for finalizer in target.finalizers.iter().filter(|finalizer| !target.shared.contains(finalizer)) {
            let client = self.client(&home, finalizer, Some(deleted)).await?;
            if let Some(object) = finalizer.carriers(&client, LabelSelector::default()).await?.first() {
                let what = format!("{} {} still carries {}", finalizer.kind, object.key, finalizer.name);
                bail!("{}, so the Plugin stays; run this again, and have any --selector include it", printable(&what));
            }
        }
        if has_webhooks(deleted) {
            let rewriter = (!self.keep_conversions).then_some(&home);
            remove_webhooks(&home, rewriter, &self.namespace, deleted).await.map_err(|error| match rewriter {
                Some(_) => anyhow::anyhow!(
                    "{error:#}; if no host is left to convert, pass --keep-conversions, and install the host and the \
                     plugin again to get at the objects"
                ),
                None => error,
            })?;
        }
        release_plugin(&home, &self.namespace, deleted).await?;
        Ok(print(&format!("released Plugin {}\n", self.plugin))?)
    }

    async fn release_objects(&self, home: &Client, Target { plugin, finalizers, .. }: &Target) -> Result<()> {
        let verb = if self.dry_run { "would release" } else { "released" };
        let mut released = 0;
        let mut failed = 0;
        let mut fail = |what: &str, error: &dyn std::fmt::Display| {
            failed += 1;
            eprintln!("{}", printable(&format!("cannot release {what}: {error:#}")));
        };
        for finalizer in finalizers {
            let found = async {
                let client = self.client(home, finalizer, plugin.as_ref()).await?;
                anyhow::Ok((finalizer.carriers(&client, self.selector.clone().unwrap_or_default()).await?, client))
            };
            let Ok((objects, client)) = found.await.inspect_err(|error| fail(&finalizer.to_string(), error)) else {
                continue;
            };
            let keys: Vec<_> = objects.into_iter().map(|object| object.key).collect();
            let release =
                async |key| (key, if self.dry_run { Ok(None) } else { finalizer.release(&client, key).await });
            let mut outcomes = stream::iter(&keys).map(release).buffered(AT_ONCE);
            while let Some((key, outcome)) = outcomes.next().await {
                let what = format!("{} {key} from {}", finalizer.kind, finalizer.name);
                if outcome.inspect_err(|error| fail(&what, error)).is_ok() {
                    released += 1;
                    print(&format!("{verb} {}\n", printable(&what)))?;
                }
            }
        }
        ensure!(failed == 0, "some finalizers remain; mend what is said above, and run this again");
        Ok(print(if released == 0 { "No object carries its finalizers.\n" } else { "" })?)
    }

    async fn target(&self, home: &Client) -> Result<Target> {
        let is_given = !self.finalizer.is_empty();
        let mut others = match PluginObject::list(home, &self.namespace).await {
            // All of kubegraft may have been uninstalled.
            Err(error) if is_given && error.downcast_ref().is_some_and(Error::is_not_served) => Vec::new(),
            listed => listed?,
        };
        let plugin = (!is_given).then(|| take(&mut others, &self.plugin, &self.namespace)).transpose();
        let plugin = plugin.map_err(|error| anyhow!("{error}; for one that was deleted, pass --finalizer"))?;
        let listed = plugin.iter().flat_map(|plugin| &plugin.status.finalizers);
        let finalizers: Vec<_> = self.finalizer.iter().chain(listed).cloned().collect();

        let mut shared = Vec::new();
        for finalizer in &finalizers {
            let user = user_of(finalizer, &others, home).await.context("cannot list the namespaces")?;
            let Some(other) = user else { continue };
            ensure!(
                self.selector.is_some(),
                "the Plugin {other} uses {finalizer} too, and would lose its objects' finalizers; \
                 choose the objects with --selector, or all with --selector=''"
            );
            shared.push(finalizer.clone());
        }
        Ok(Target { plugin, finalizers, shared })
    }

    async fn client(&self, home: &Client, finalizer: &FinalizerScope, plugin: Option<&PluginObject>) -> Result<Client> {
        let Some(name) = &finalizer.cluster else { return Ok(home.clone()) };
        let fix = || format!("pass --cluster {name}=KUBECONFIG");
        match (self.cluster.iter().find(|(given, _)| given == name), plugin) {
            (Some((_, kubeconfig)), _) => Client::from_kubeconfig(Some(kubeconfig), None).await,
            (None, Some(plugin)) => granted_cluster(home, &self.namespace, plugin, name).await.with_context(fix),
            (None, None) => bail!(fix()),
        }
    }
}

/// Returns the name of one of `plugins` that may use the finalizer on the same objects.
async fn user_of<'a>(
    finalizer: &FinalizerScope,
    plugins: &'a [PluginObject],
    home: &Client,
) -> Result<Option<&'a str>, Error> {
    for plugin in plugins {
        for theirs in &plugin.status.finalizers {
            if theirs.overlaps_now(finalizer, home).await? {
                return Ok(Some(plugin.name.as_str()));
            }
        }
    }
    Ok(None)
}
