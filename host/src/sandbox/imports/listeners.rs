//! `kubegraft:listener/listeners`.

use crate::{
    api,
    journal::Ask,
    sandbox::{bindings::listener::listeners, guest::Guest},
};

type Reply = wasmtime::Result<Result<(), listeners::Error>>;

fn to_guest(api::Error { reason, message, .. }: api::Error) -> listeners::Error {
    listeners::Error { reason, message }
}

impl listeners::Host for Guest {
    async fn open(&mut self, name: String, options: Vec<u8>) -> Reply {
        Ok(self.try_ask(Ask::OpenListener { name, options: options.into() }).await?.map_err(to_guest))
    }

    async fn close(&mut self, name: String) -> Reply {
        Ok(self.try_ask(Ask::CloseListener { name }).await?.map_err(to_guest))
    }
}
