//! The plugin's surroundings, apart from clusters.

pub mod event;
pub mod http;
pub mod keys;
pub mod listen;
pub mod log;
mod metric;
pub mod random;
pub mod state;
pub mod time;

use std::sync::OnceLock;

pub(crate) use metric::Declaration as MetricDeclaration;
pub use metric::Metric;

static NAMESPACE: OnceLock<String> = OnceLock::new();

/// The plugin's own namespace: that of its Plugin object, or of the kubeconfig's context.
pub fn namespace() -> &'static str {
    NAMESPACE.get_or_init(crate::host::namespace)
}

/// `describe` is given the namespace, and may not ask the host for it.
pub(crate) fn set_namespace(namespace: String) {
    NAMESPACE.get_or_init(|| namespace);
}
