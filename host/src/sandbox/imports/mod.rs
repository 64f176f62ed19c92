//! The host's side of the WIT imports: each turns its arguments into an [`Ask`].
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
    component::{HasSelf, Linker, Resource},
};

use super::{
    bindings::{FullController, kube::Page, listener::Server, types},
    guest::Guest,
};
use crate::{
    api,
    journal::{Answer, Ask, Place},
    model::{Key, Kind},
};

pub(super) fn linker(engine: &Engine) -> anyhow::Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    http::add_to_linker(&mut linker)?;
    FullController::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    Server::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    Ok(linker)
}

type Reply<T> = wasmtime::Result<Result<T, types::Error>>;

/// What an import returns for the answers that it can get.
trait FromAnswer: Sized {
    fn from_answer(answer: Answer) -> Option<Self>;
}

macro_rules! from_answer {
    ($($type:ty { $($answer:pat => $value:expr),+ })+) => {$(
        impl FromAnswer for $type {
            fn from_answer(answer: Answer) -> Option<Self> {
                match answer {
                    $($answer => Some($value),)+
                    _ => None,
                }
            }
        }
    )+};
}

from_answer! {
    () { Answer::Done => () }
    bool { Answer::Committed(is_committed) => is_committed }
    Place { Answer::Cluster(place) => place }
    Vec<u8> { Answer::Bytes(bytes) => bytes.into() }
    Option<Vec<u8>> { Answer::Bytes(bytes) => Some(bytes.into()), Answer::Absent => None }
    Vec<String> { Answer::Keys(keys) => keys }
    Vec<(String, Vec<u8>)> { Answer::Entries(all) => all.into_iter().map(|(key, it)| (key, it.into())).collect() }
    Page { Answer::Page { items, next } => Page { items: items.into_iter().map(Into::into).collect(), next } }
}

impl Guest {
    async fn try_ask<T: FromAnswer>(&mut self, ask: Ask) -> wasmtime::Result<Result<T, api::Error>> {
        match self.call.ask(ask).await? {
            Answer::Error(error) => Ok(Err(error)),
            answer => {
                let unfit = || wasmtime::format_err!("the trace has an answer that does not fit its call");
                T::from_answer(answer).map(Ok).ok_or_else(unfit)
            }
        }
    }

    async fn ask<T: FromAnswer>(&mut self, ask: Ask) -> Reply<T> {
        Ok(self.try_ask(ask).await?.map_err(|api::Error { code, reason, message, details }| types::Error {
            code,
            reason,
            message,
            details: details.map(|details| details.get().into()),
        }))
    }

    /// For an import that has no way to return an error.
    async fn ask_or_trap<T: FromAnswer>(&mut self, ask: Ask) -> wasmtime::Result<T> {
        Ok(self.try_ask(ask).await??)
    }

    fn place(&self, cluster: &Resource<Place>) -> wasmtime::Result<Place> {
        Ok(self.table.get(cluster)?.clone())
    }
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
