//! Where plugins come from.

mod changes;
mod config;
mod crds;
mod files;
pub(crate) mod oci;

pub(crate) use changes::{Changes, Notifier};
pub(crate) use config::{ConfigFiles, read_config};
pub(crate) use files::{Admission, Admissions, LocalPlugins, plugin_name};
