//! Code generated from `wit/`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "full-controller",
    imports: {
        "kubegraft:controller/kube": async | trappable,
        "kubegraft:controller/charts": async | trappable,
        "kubegraft:controller/keys": async | trappable,
        default: trappable,
    },
    exports: { default: async },
    with: { "kubegraft:controller/kube.cluster": crate::capabilities::Cluster },
});

pub(super) use self::{
    exports::kubegraft::controller::{lifecycle, reconciler, router},
    kubegraft::controller::{charts, keys, kube, runtime, state, types},
};
pub(crate) use types::Failure;
