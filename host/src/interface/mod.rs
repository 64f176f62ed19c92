//! The JSON documents that cross the plugin interface. Their schemas in `wit/schemas/` are generated
//! from these types.

mod address;
mod chart;
mod check;
pub(crate) mod document;
mod info;
mod limits;
mod listen;
mod manifest;
mod options;
mod rule;
mod schema_cost;
mod watch;

pub use address::{ChartRepo, Origin};
pub(crate) use chart::{Chart, Release};
pub use info::Info;
pub use limits::{Limits, Size, Span};
pub(crate) use listen::{Connection, ListenerOptions, Tls};
pub use listen::{Listen, PortRange};
pub use manifest::{Capabilities, Controller, Finalizer, Manifest, Metric, MetricKind};
pub(crate) use options::{ConnectOptions, Options};
pub(crate) use rule::Access;
pub use rule::{Rule, Verb};
pub use watch::{Filter, Mapping, Watch};

pub use crate::model::{FieldSelector, LabelSelector};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
