//! Every import. Nothing else in the SDK reaches outside the instance, so whatever replaces this
//! module replaces the host. Off WebAssembly it compiles, and calling it panics.

#[allow(missing_docs, unsafe_code, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "full-controller", pub_export_macro: true });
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
    charts,
    keys::generate_rsa,
    kube::{Cluster, PatchType},
    runtime::{Level, Severity, config, event, log, measure, namespace},
    state,
    types::{Error, Failure, Key, Kind},
};
pub(crate) use listener_bindings::{exports::kubegraft::listener::handler, kubegraft::listener::listeners};
pub(crate) use wasip2::{
    clocks::{
        monotonic_clock::{now as monotonic_nanos, subscribe_duration as timer},
        wall_clock::now as wall_clock,
    },
    http, io,
    random::random::{get_random_bytes as random_bytes, get_random_u64 as random_u64},
};
