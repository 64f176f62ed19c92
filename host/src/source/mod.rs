//! Where modules come from: files that change, and registries.

mod changes;
pub(crate) mod oci;

pub(crate) use changes::{Changes, Notifier};
