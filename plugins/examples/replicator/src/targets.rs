//! Which namespaces get a copy: those that the source asks for, and that may be sent one.

use std::collections::BTreeSet;

use kubegraft_sdk::{k8s_openapi::api::core::v1::Namespace, prelude::*};

use crate::{config::Config, pattern};

/// On a source: the namespaces to copy it to.
pub const TO: &str = "replicator.kubegraft.io/to";
/// On a source: a label selector that those namespaces must match too.
pub const SELECTOR: &str = "replicator.kubegraft.io/selector";
/// On a namespace: the namespaces that may send it copies.
pub const ACCEPT_FROM: &str = "replicator.kubegraft.io/accept-from";

#[derive(Default)]
pub struct Targets {
    pub namespaces: BTreeSet<String>,
    /// Named in full, and closed to the source.
    pub refused: Vec<String>,
    /// What is wrong with the source's annotations. `namespaces` then has all that are open to it,
    /// whose copies stay as they are: a typing error must neither delete one nor send data to it.
    pub mistake: Option<Error>,
}

pub fn of(source: &impl Object, config: &Config) -> Result<Targets> {
    let api = Api::<Namespace>::home().metadata_only();
    let patterns = pattern::split(source.annotation(TO).unwrap_or_default());
    let selected = ListParams::default().labels(source.annotation(SELECTOR).unwrap_or_default());
    let (namespaces, mistake) = match (pattern::check_namespaces(&patterns), api.list(&selected)) {
        (Ok(()), Ok(namespaces)) => (namespaces, None),
        (_, Err(error)) if !error.is_bad_request() => return Err(error.context("listing namespaces")),
        (Err(error), _) => (api.list(&ListParams::default())?, Some(error.context(TO))),
        (_, Err(error)) => (api.list(&ListParams::default())?, Some(error.context(SELECTOR))),
    };

    let mut targets = Targets { mistake, ..Targets::default() };
    let origin = source.namespace().unwrap_or_default();
    for namespace in namespaces.iter().filter(|namespace| namespace.name() != origin && !namespace.is_deleting()) {
        let name = namespace.name();
        if !is_open(namespace, origin, config) {
            // A wildcard would tell the source's readers the names of other tenants' namespaces.
            targets.refused.extend(patterns.contains(&name).then(|| name.to_owned()));
        } else if targets.mistake.is_some() || pattern::any_matches(&patterns, name) {
            targets.namespaces.insert(name.into());
        }
    }
    Ok(targets)
}

/// Without consent, whoever can write a ConfigMap anywhere could plant one where a Pod awaits it.
fn is_open(namespace: &impl Object, origin: &str, config: &Config) -> bool {
    let accepted = pattern::split(namespace.annotation(ACCEPT_FROM).unwrap_or_default());
    !pattern::any_matches(&config.excluded_namespaces, namespace.name())
        && (pattern::any_matches(&config.trusted_namespaces, origin) || pattern::any_matches(&accepted, origin))
}
