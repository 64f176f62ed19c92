//! A Cluster API infrastructure provider whose clusters exist only in memory.
//!
//! Each InMemoryCluster gets a resource group, to hold its objects, and a listener, which reserves
//! the port of its API server. Both live in the plugin's `state`.

mod config;
mod groups;
mod kinds;
mod mux;
mod ports;
mod reconcile;
mod restore;
mod route;

use std::time::Duration;

use kubegraft_sdk::prelude::*;

use crate::{
    config::Config,
    kinds::{Cluster, FINALIZER, InMemoryCluster, PAUSED_ANNOTATION, WATCH_FILTER_LABEL},
};

plugin!(describe, crds = [include_str!("../crds/inmemoryclusters.yaml")]);

fn describe(config: &Config) -> Result<Manifest<'_>> {
    config.check()?;
    let primary = filtered(Watch::of::<InMemoryCluster>(), config);
    let clusters = filtered(Watch::of::<Cluster>(), config).route("clusters", |event| Ok(route::cluster_event(&event)));
    let controller = Controller::new("inmemorycluster", primary, |key| reconcile::reconcile(key, config))
        .watch(clusters)
        .workers(10)
        .resync(Duration::from_secs(600));
    let patch = Rule::of::<InMemoryCluster>([Verb::Patch]).namespace(config.namespace());
    Ok(Manifest::new()
        .controller(controller)
        .on_start(|| restore::restore(config))
        .finalizer(FINALIZER, Kind::of::<InMemoryCluster>())
        .rule(patch.clone())
        .rule(patch.subresource("status")))
}

/// The label filters events and is no selector, since an object without it must stay readable.
fn filtered<'a>(watch: Watch<'a>, config: &Config) -> Watch<'a> {
    let unpaused = Filter::LacksAnnotation { key: PAUSED_ANNOTATION.into() };
    let watch = watch.namespace(config.namespace()).filter(unpaused).untracked();
    match config.watch_filter.as_str() {
        "" => watch,
        value => watch.filter(Filter::MatchesLabels { selector: format!("{WATCH_FILTER_LABEL}={value}") }),
    }
}
