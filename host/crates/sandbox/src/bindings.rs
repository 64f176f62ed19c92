//! Code generated from `wit/`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "program",
    imports: {
        "kubegraft:controller/runtime.config": trappable,
        "kubegraft:controller/runtime.namespace": trappable,
        "kubegraft:controller/runtime.plugin-name": trappable,
        "kubegraft:controller/runtime.log": trappable,
        "kubegraft:controller/runtime.measure": trappable,
        "kubegraft:controller/manager.enqueue": trappable,
        "kubegraft:controller/manager.export-metrics": trappable,
        "kubegraft:controller/manager.indexed": trappable,
        default: async | trappable,
    },
    exports: { default: async },
    with: { "kubegraft:controller/kube.cluster": kubegraft_api::model::ClusterRef },
});

pub mod listener {
    wasmtime::component::bindgen!({
        path: "wit/listener",
        world: "server",
        imports: { default: async | trappable },
        exports: { default: async },
    });

    pub use self::{exports::kubegraft::listener::handler, kubegraft::listener::listeners};
}

use kubegraft_api::model::{Key, Kind};

pub use self::{exports::kubegraft::controller::*, kubegraft::controller::*};

impl From<types::Kind> for Kind {
    fn from(types::Kind { api_version, kind }: types::Kind) -> Self {
        Self { api_version, kind }
    }
}

impl From<types::Key> for Key {
    fn from(key: types::Key) -> Self {
        Self::new(key.namespace.as_deref(), &key.name)
    }
}
