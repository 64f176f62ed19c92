//! Reads a Widget and does nothing else, for the benchmark of one call.

mod widget;

use kubegraft_sdk::prelude::*;
use widget::Widget;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Config {
    reuse: bool,
    /// Changing it has every Widget read again.
    #[serde(rename = "pass")]
    _pass: u32,
}

plugin!(describe);

fn describe(config: &Config) -> Result<Manifest<'_>> {
    let read = |key: &Key| Api::<Widget>::home().get(key).map(|_| Action::Done);
    Ok(Manifest::new().controller(Controller::new("reader", Watch::of::<Widget>(), read)).reuse_instances(config.reuse))
}
