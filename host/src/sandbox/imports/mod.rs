//! The host's side of the WIT imports: thin adapters onto [`crate::capabilities`].
//!
//! An import returns two layers. The outer error traps, and the inner one goes to the guest.

mod charts;
mod http;
mod keys;
mod kube;
mod listeners;
mod runtime;
mod state;

use wasmtime::{
    Engine,
    component::{HasSelf, Linker},
};

use super::{
    bindings::{FullController, listener::Server, types},
    guest::Guest,
};
use crate::{
    api,
    model::{Key, Kind},
};

pub(super) fn linker(engine: &Engine) -> anyhow::Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    FullController::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    Server::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    Ok(linker)
}

type Reply<T> = wasmtime::Result<Result<T, types::Error>>;

fn reply<T>(result: Result<T, api::Error>) -> Reply<T> {
    Ok(result.map_err(|api::Error { code, reason, message, details }| types::Error {
        code,
        reason,
        message,
        details: details.map(|details| details.get().into()),
    }))
}

impl types::Host for Guest {}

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
