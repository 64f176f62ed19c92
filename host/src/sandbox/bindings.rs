//! Code generated from `wit/`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "full-controller",
    imports: {
        "kubegraft:controller/kube": async | trappable,
        "kubegraft:controller/charts": async | trappable,
        "kubegraft:controller/keys": async | trappable,
        "kubegraft:controller/state": async | trappable,
        "kubegraft:controller/runtime.event": async | trappable,
        default: trappable,
    },
    exports: { default: async },
    with: { "kubegraft:controller/kube.cluster": crate::journal::Place },
});

pub(super) mod listener {
    wasmtime::component::bindgen!({
        path: "wit/listener",
        world: "server",
        imports: { default: async | trappable },
        exports: { default: async },
    });

    pub(in crate::sandbox) use self::{exports::kubegraft::listener::handler, kubegraft::listener::listeners};
}

pub(super) use self::{
    exports::kubegraft::controller::{lifecycle, reconciler, router},
    kubegraft::controller::{charts, keys, kube, runtime, state, types},
};
pub(crate) use reconciler::Outcome as Next;
pub(crate) use types::Failure;
