//! Keeps a greeting for each Starter in a ConfigMap of the same name.

#[cfg(test)]
mod tests;
mod types;

use kubegraft_sdk::{k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use types::Starter;

plugin!(describe, crds = [include_str!("../crds/starters.yaml")]);

/// What the plugin watches, and what it may write. The host refuses anything else.
fn describe(_: &NoConfig) -> Result<Manifest<'_>> {
    let controller = Controller::new("starter", Watch::of::<Starter>(), reconcile).owns::<ConfigMap>();
    Ok(Manifest::new().controller(controller).rules([
        Rule::of::<Starter>([Verb::Patch]).subresource("status"),
        // Some clusters demand this of whoever makes a Starter an object's controller.
        Rule::of::<Starter>([Verb::Update]).subresource("finalizers"),
        Rule::of::<ConfigMap>([Verb::Create, Verb::Patch]),
    ]))
}

/// Runs whenever a Starter or its ConfigMap changes. An error is retried with backoff.
fn reconcile(key: &Key) -> Result<Action> {
    let api = Api::<Starter>::home();
    let Some(mut object) = api.get_opt(key)?.filter(|object| !object.is_deleting()) else {
        // The garbage collector deletes the ConfigMap with its owner.
        return Ok(Action::Done);
    };
    let existing = Api::<ConfigMap>::home().get_opt(key)?;
    ensure!(existing.is_none_or(|map| map.is_controlled_by(&object)), "ConfigMap {key} is someone else's; rename one");
    let greeting = format!("Hello, {}!", object.spec.name);

    let mut map = ConfigMap {
        metadata: key.metadata(),
        data: Some([("greeting".into(), greeting.clone())].into()),
        ..ConfigMap::default()
    };
    map.set_controller(&object)?;
    Api::home().force().apply(&map)?;

    let ready = ConditionUpdate::new("Ready", true, "Greeted");
    let generation = object.metadata.generation;
    object.status.conditions.set(ready.observed_generation(generation));
    object.status.greeting = greeting;
    api.patch_status(&mut object)?;
    Ok(Action::Done)
}
