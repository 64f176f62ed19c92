//! The JSON documents that cross the plugin interface. Their schemas in `wit/schemas/` are generated
//! from these types.

mod address;
mod admission;
mod chart;
mod check;
pub mod document;
mod info;
mod limits;
mod listen;
mod manifest;
mod options;
mod process;
pub mod prompt;
mod read;
mod resource;
mod rule;
mod schema_cost;
mod watch;
mod webhook;

pub use address::{ChartRepo, Origin};
pub use admission::{Admission, FieldError};
pub use chart::{Chart, Release};
pub use info::Info;
pub use limits::{ByteSize, GoDuration, Limits, MAX_MODULE};
pub use listen::{ClientCertificate, Connection, Listen, ListenerOptions, PortRange, Tls};
pub use manifest::{Capabilities, Controller, Finalizer, Manifest, Metric, MetricKind};
pub use options::{ConnectOptions, IndexLookup, Options, Propagation};
pub use process::{Process, expand};
pub use read::Read;
pub use resource::Resource;
pub use rule::{Access, Rule, Verb};
pub use watch::{Filter, Mapping, Watch};
pub use webhook::{
    Conversion, FailurePolicy, MatchCondition, Operation, Webhook, WebhookKind, WebhookRule, qualified_resource,
};

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Says what is wrong with a text, and what to write instead.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub String);
