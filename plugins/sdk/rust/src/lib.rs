//! Write a Kubernetes controller as a kubegraft plugin.
//!
//! A plugin is a `cdylib` with a function that returns its [`Manifest`]: what it watches, what it
//! may do, and which functions to call. [`plugin!`] exports it. This one labels every Namespace
//! with a team that its config names:
//!
//! ```
//! use kubegraft_sdk::{k8s_openapi::api::core::v1::Namespace, prelude::*};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Config {
//!     /// The team of a Namespace that names none.
//!     team: String,
//! }
//!
//! plugin!(describe);
//!
//! fn describe(config: &Config) -> Result<Manifest<'_>> {
//!     let controller = Controller::new("team", Watch::of::<Namespace>(), |key| reconcile(key, config));
//!     Ok(Manifest::new().controller(controller).rule(Rule::of::<Namespace>([Verb::Patch])))
//! }
//!
//! fn reconcile(key: &Key, config: &Config) -> Result<Action> {
//!     let namespaces = Api::<Namespace>::home();
//!     let Some(mut namespace) = namespaces.get_opt(key)? else { return Ok(Action::Done) };
//!     if namespace.label("team").is_none() {
//!         namespace.set_label("team", &config.team);
//!     }
//!     // Sends only what changed, and nothing if nothing did.
//!     namespaces.patch(&mut namespace).context("labelling the namespace")?;
//!     Ok(Action::Done)
//! }
//! # fn main() {}
//! ```
//!
//! By default a call runs in a fresh instance, so a `static` remembers nothing; [`state`] does. Calls
//! block instead of awaiting. Take the time from [`time`] and random bytes from [`random`], since `std`
//! has neither on `wasm32-unknown-unknown`. [`testing`] runs a plugin in a native unit test, and
//! [`webhook`] defaults, validates and converts objects for the API server.

#[cfg(all(target_family = "wasm", feature = "allocator"))]
mod allocator;
mod api;
mod config;
pub mod discovery;
mod error;
mod export;
mod host;
mod json;
mod manifest;
mod object;
#[cfg(feature = "pki")]
pub mod pki;
mod runtime;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
pub mod webhook;

pub use anyhow::{self, Context, Error, Result, bail, ensure};
pub use jiff;
pub use k8s_openapi::{
    self,
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, OwnerReference},
};
pub use serde_json;

pub use crate::{
    api::{
        Api, ApiResource, Change, Chart, Client, DeleteParams, FieldIndex, FieldValidation, ListParams, Patch,
        Propagation, Release, Releases, Stored,
    },
    config::NoConfig,
    error::{ApiError, ErrorExt, ResultExt},
    manifest::{Action, Controller, Filter, LabelMapping, Manifest, Rule, Verb, Watch, WatchEvent},
    object::{ConditionUpdate, Conditions, DynamicObject, Key, Kind, Object, Resource},
    runtime::{Metric, event, http, keys, listen, log, namespace, plugin_name, random, state, time},
};

/// What most plugins need: `use kubegraft_sdk::prelude::*`.
pub mod prelude {
    pub use crate::{
        Action, Api, Client, Condition, ConditionUpdate, Conditions, Context, Controller, DynamicObject, Error,
        ErrorExt, Filter, Key, Kind, ListParams, Manifest, NoConfig, Object, ObjectMeta, Result, ResultExt, Rule,
        Stored, Verb, Watch, WatchEvent, bail, custom_resource, ensure, log, plugin,
    };
}

mod sealed {
    /// Keeps a trait from being implemented elsewhere, so that it can gain methods.
    pub trait Sealed {}
}

/// What the macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        export::{Definition, Exports, Plugin},
        host::{bindings, listener_bindings},
        runtime::listen::export::Serves,
    };
}
