//! Every import. Nothing else in the SDK reaches outside the instance. Off WebAssembly, the test kit
//! stands in for the host, apart from HTTP, which panics.

#[allow(missing_docs, unsafe_code, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "program", pub_export_macro: true });
}

/// Apart from the others, so that only a plugin that listens has this world.
#[allow(missing_docs, unsafe_code, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub mod listener_bindings {
    wit_bindgen::generate!({
        path: "wit/listener",
        world: "server",
        pub_export_macro: true,
        export_macro_name: "export_handler",
    });
}

pub(crate) use bindings::kubegraft::controller::{
    kube::{Page, PatchType},
    runtime::{Level, Severity},
    types::{Error, Failure, Key, Kind},
};
pub(crate) use listener_bindings::exports::kubegraft::listener::handler;
pub(crate) use wasip2::{clocks::monotonic_clock::subscribe_duration as timer, http, io};

#[cfg(target_family = "wasm")]
pub(crate) use self::imports::*;
#[cfg(not(target_family = "wasm"))]
pub(crate) use crate::testing::imports::*;

#[cfg(target_family = "wasm")]
mod imports {
    pub(crate) use wasip2::{
        clocks::{monotonic_clock::now as monotonic_nanos, wall_clock::now as wall_clock},
        random::random::{get_random_bytes as random_bytes, get_random_u64 as random_u64},
    };

    pub(crate) use super::bindings::kubegraft::controller::{
        charts,
        keys::generate_rsa,
        kube::Cluster,
        manager::{discovery, indexed},
        runtime::{config, event, log, measure, namespace, plugin_name},
        state,
    };
    pub(crate) use super::listener_bindings::kubegraft::listener::listeners;
}
