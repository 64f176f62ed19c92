//! Turns the host's calls into calls of the functions that a manifest names.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    Action, Context, Error, ErrorExt, Key, Manifest, Result, WatchEvent, config,
    host::{
        self,
        bindings::exports::kubegraft::controller::{
            lifecycle,
            reconciler::{self, Outcome},
            router::{self, Cause},
            webhooks,
        },
    },
    json, log, runtime,
};

/// Makes the crate a plugin. Its name, version and description come from `Cargo.toml`.
///
/// The argument is a `fn(&Config) -> Result<Manifest>`. `Config` is [`NoConfig`](crate::NoConfig),
/// or any type that derives `Deserialize` and `JsonSchema`; a key that it lacks is refused. The
/// function runs at the start of every call, to find the handler, so it should only check the config
/// and build the manifest. It can reach neither a cluster nor `state`.
///
/// `plugin!(describe, crds = [include_str!("../crds/widgets.yaml")])` also brings
/// CustomResourceDefinitions, as YAML. A last argument `handler = Type` exports a
/// [`Handler`](crate::listen::Handler) for the plugin's listeners.
///
/// It defines the unit struct `KubegraftPlugin`, which names the plugin to the [test kit](crate::testing).
#[macro_export]
macro_rules! plugin {
    ($describe:expr $(, crds = [$($crd:expr),* $(,)?])? $(, handler = $handler:ty)? $(,)?) => {
        /// This crate's plugin, for the SDK's `TestHost`.
        pub struct KubegraftPlugin;

        impl $crate::__private::Definition for KubegraftPlugin {
            fn plugin() -> impl $crate::__private::Exports {
                $crate::__private::Plugin {
                    name: ::core::env!("CARGO_PKG_NAME"),
                    version: ::core::env!("CARGO_PKG_VERSION"),
                    description: ::core::env!("CARGO_PKG_DESCRIPTION"),
                    crds: &[$($($crd),*)?],
                    describe: $describe,
                }
            }
        }

        // A native linker refuses the exports' names.
        #[cfg(target_family = "wasm")]
        $crate::__private::bindings::export!(KubegraftPlugin with_types_in $crate::__private::bindings);

        $(
            impl $crate::__private::Serves for KubegraftPlugin {
                type Handler = $handler;
            }

            #[cfg(target_family = "wasm")]
            $crate::__private::listener_bindings::export_handler!(
                KubegraftPlugin with_types_in $crate::__private::listener_bindings
            );
        )?
    };
}

/// What [`plugin!`] was told.
pub struct Plugin<C> {
    /// The package's name.
    pub name: &'static str,
    /// The package's version.
    pub version: &'static str,
    /// The package's description.
    pub description: &'static str,
    /// YAML documents.
    pub crds: &'static [&'static str],
    /// Builds the manifest.
    pub describe: fn(&C) -> Result<Manifest<'_>>,
}

/// A [`Plugin`], whatever its config's type.
pub trait Exports {
    /// The document that `info` returns.
    fn info(&self) -> Vec<u8>;
    /// Runs `call` on the manifest for a config.
    fn with_manifest<T>(&self, config: &[u8], call: impl FnOnce(&Manifest) -> Result<T>) -> Result<T>;
}

impl<C: DeserializeOwned + JsonSchema> Exports for Plugin<C> {
    fn info(&self) -> Vec<u8> {
        let Self { name, version, description, crds, .. } = self;
        let schema = config::schema::<C>();
        json!({"name": name, "version": version, "description": description, "configSchema": schema, "crds": crds})
            .to_string()
            .into_bytes()
    }

    fn with_manifest<T>(&self, config: &[u8], call: impl FnOnce(&Manifest) -> Result<T>) -> Result<T> {
        let config = json::decode(config)?;
        call(&(self.describe)(&config)?)
    }
}

/// Implemented by [`plugin!`].
pub trait Definition {
    /// The crate's plugin.
    fn plugin() -> impl Exports;
}

fn enter<D: Definition>() -> impl Exports {
    log_panics();
    D::plugin()
}

/// What every export does first. A panic aborts the instance, and its trap would not say why.
pub(crate) fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        match panic.location() {
            Some(place) => log::error(format_args!("panicked at {place}: {message}"), &[]),
            None => log::error(format_args!("panicked: {message}"), &[]),
        }
    }));
}

fn handle<D: Definition, T>(call: impl FnOnce(&Manifest) -> Result<T>) -> Result<T, host::Failure> {
    enter::<D>().with_manifest(&host::config(), call).map_err(failure)
}

fn failure(error: Error) -> host::Failure {
    let message = format!("{error:#}");
    if error.is_terminal() { host::Failure::Terminal(message) } else { host::Failure::Retry(message) }
}

impl<D: Definition> reconciler::Guest for D {
    fn info() -> Vec<u8> {
        enter::<D>().info()
    }

    fn describe(config: Vec<u8>, namespace: String) -> Result<Vec<u8>, String> {
        runtime::set_namespace(namespace.leak());
        enter::<D>().with_manifest(&config, |manifest| manifest.to_json()).map_err(|error| format!("{error:#}"))
    }

    fn reconcile(controller: String, key: host::Key) -> Result<Outcome, host::Failure> {
        let key = Key { namespace: key.namespace, name: key.name };
        Ok(match handle::<D, _>(|manifest| manifest.reconcile(&controller, &key))? {
            Action::Done => Outcome::Done,
            Action::Requeue => Outcome::Requeue,
            Action::RequeueAfter(delay) => {
                Outcome::RequeueAfterMs(delay.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
            }
        })
    }
}

impl<D: Definition> lifecycle::Guest for D {
    fn start() -> Result<(), host::Failure> {
        handle::<D, _>(|manifest| manifest.start())
    }
}

impl<D: Definition> router::Guest for D {
    fn route(
        watch: String,
        cause: Cause,
        old: Option<Vec<u8>>,
        new: Option<Vec<u8>>,
    ) -> Result<Vec<host::Key>, host::Failure> {
        handle::<D, _>(|manifest| {
            let event = match cause {
                Cause::Listed => new.map(WatchEvent::Listed),
                Cause::Added => new.map(WatchEvent::Added),
                Cause::Changed => old.zip(new).map(|(old, new)| WatchEvent::Changed { old, new }),
                Cause::Deleted => old.map(WatchEvent::Deleted),
            };
            let keys = manifest.route(&watch, event.context("the host sent an event without its object")?)?;
            Ok(keys.iter().map(Key::to_host).collect())
        })
    }
}

impl<D: Definition> webhooks::Guest for D {
    fn admit(webhook: String, request: Vec<u8>) -> Result<Vec<u8>, String> {
        handle::<D, _>(|manifest| manifest.admit(&webhook, &request)).map_err(message)
    }

    fn convert(objects: Vec<Vec<u8>>, api_version: String) -> Result<Vec<Vec<u8>>, String> {
        handle::<D, _>(|manifest| manifest.convert(&objects, &api_version)).map_err(message)
    }
}

/// Nothing retries a webhook, so it makes no difference whether its error is terminal.
fn message(failure: host::Failure) -> String {
    let (host::Failure::Retry(message) | host::Failure::Terminal(message)) = failure;
    message
}
