//! Where plugins come from.

mod changes;
mod config;
mod crds;
mod files;
pub(crate) mod oci;

pub(crate) use changes::Notifier;
pub(crate) use config::{ConfigFiles, read_config};
pub(crate) use files::{LocalPlugins, plugin_name, read_at_most};
