//! Defaults, validates and converts Gadgets, and reports where to reach each.

mod admission;
#[cfg(test)]
mod tests;
mod v1;
mod v2;

use kubegraft_sdk::{
    prelude::*,
    webhook::{Conversion, Webhook},
};
use v2::Gadget;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// The port of a Gadget that names none.
    default_port: i32,
    /// The most replicas that a Gadget may have.
    max_replicas: i32,
}

impl Default for Config {
    fn default() -> Self {
        Self { default_port: 8080, max_replicas: 10 }
    }
}

plugin!(describe, crds = [include_str!("../crds/gadgets.yaml")]);

fn describe(config: &Config) -> Result<Manifest<'_>> {
    let default = Webhook::defaulter("default", |gadget, _| admission::default(gadget, config));
    let validate = Webhook::validator("validate", |attempt, _| admission::validate(&attempt, config));
    Ok(Manifest::new()
        .webhook(default)
        .webhook(validate.on_delete())
        .conversion(Conversion::<Gadget>::hub().spoke(v1::to_hub, v1::from_hub))
        // The watch also brings the validator its right to `get`, and a cache to get from.
        .controller(Controller::new("gadget", Watch::of::<Gadget>(), |key| reconcile(key, config)))
        .rule(Rule::of::<Gadget>([Verb::Patch]).subresource("status")))
}

fn reconcile(key: &Key, config: &Config) -> Result<Action> {
    let gadgets = Api::<Gadget>::home();
    let Some(mut gadget) = gadgets.get_opt(key)? else { return Ok(Action::Done) };
    // A Gadget from before the webhooks may lack its host or its port.
    let Some(v2::Spec { host: Some(host), port, .. }) = &gadget.spec else { return Ok(Action::Done) };
    let url = format!("http://{host}:{}", port.unwrap_or(config.default_port));
    gadget.status.get_or_insert_default().url = Some(url);
    gadgets.patch_status(&mut gadget)?;
    Ok(Action::Done)
}
