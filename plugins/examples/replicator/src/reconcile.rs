//! Brings the copies of one source into line with it.

use kubegraft_sdk::{Change, event, prelude::*};

use crate::{
    config::Config,
    copy,
    report::{Report, Step},
    targets::{self, Targets},
};

pub fn reconcile(kind: Kind, key: &Key, config: &Config) -> Result<Action> {
    let api = Client::home().dynamic(kind);
    let namesakes = ListParams::default().fields(format!("metadata.name={}", key.name));
    // Live, since a stale answer here would delete copies or spread old data.
    let source = api.clone().live().get_opt(key)?.map(Stored::into_inner);
    let source = source.filter(|source| source.annotation(targets::TO).is_some());
    let Targets { namespaces: mut wanted, mistake, refused } = match &source {
        Some(source) => plan(source, config)?,
        None => Targets::default(),
    };
    let mut report = Report::new(api.kind());

    // One page at a time: a large object's copies need not fit in memory together.
    let origin = key.namespace.as_deref().unwrap_or_default();
    for copy in api.iter(&namesakes.clone().labels(format!("{}={origin}", copy::SOURCE_NAMESPACE))) {
        let copy = copy?;
        if copy::source_of(&copy).is_none() {
            continue;
        }
        let namespace = copy.namespace().unwrap_or_default().to_owned();
        let source = source.as_ref().filter(|_| wanted.remove(&namespace));
        if source.is_none() || mistake.is_none() {
            report.note(&namespace, maintain(&api, copy, source, config));
        }
    }

    let Some(source) = &source else { return report.finish(None) };
    if mistake.is_none() && !wanted.is_empty() {
        for other in api.clone().metadata_only().iter(&namesakes) {
            let other = other?;
            let namespace = other.namespace().unwrap_or_default();
            // One of our own copies that the list above lacked will wake this key.
            if wanted.remove(namespace) && copy::source_of(&other).as_ref() != Some(key) {
                report.note(namespace, Ok(Step::Blocked));
            }
        }
        for namespace in &wanted {
            report.note(namespace, create(&api, source, namespace, config));
        }
    }
    if let Some(mistake) = mistake {
        event::warning(
            source,
            "InvalidAnnotation",
            &format!("no copy is added or updated until this is fixed: {mistake:#}"),
        );
    }
    refused.iter().for_each(|namespace| report.note(namespace, Ok(Step::Refused)));
    report.finish(Some(source))
}

fn plan(source: &DynamicObject, config: &Config) -> Result<Targets> {
    let Some(objection) = copy::objection_to(source) else { return targets::of(source, config) };
    event::warning(source, "NotCopyable", &objection);
    Ok(Targets::default())
}

/// Updates a copy, or deletes one that has no source to follow. Each write is tied to the version
/// that was read, so none reaches a copy that someone has just made their own.
fn maintain(
    api: &Api<DynamicObject>,
    mut copy: Stored<DynamicObject>,
    source: Option<&DynamicObject>,
    config: &Config,
) -> Result<Step> {
    if copy.is_deleting() {
        return Ok(Step::None);
    }
    let Some(source) = source else {
        return Ok(if api.delete_if_unchanged(&copy)? { Step::Deleted } else { Step::None });
    };
    if copy::is_frozen_apart(&copy, source) {
        api.delete_if_unchanged(&copy)?;
        return create(api, source, copy.namespace().unwrap_or_default(), config);
    }
    copy::refresh(&mut copy, source, config);
    Ok(if api.update(&mut copy)? == Change::Unchanged { Step::None } else { Step::Updated })
}

/// If the name is taken after all, the object that has it wakes this key.
fn create(api: &Api<DynamicObject>, source: &DynamicObject, namespace: &str, config: &Config) -> Result<Step> {
    let created = api.create(&copy::new(source, namespace, config)).ignore_already_exists()?;
    Ok(created.map_or(Step::None, |_| Step::Created))
}
