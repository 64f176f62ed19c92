//! `kubegraft:controller/state`.

use wasmtime::Result;

use super::Reply;
use crate::{
    journal::{Ask, Blob},
    sandbox::{bindings::state, guest::Guest},
};

impl state::Host for Guest {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>> {
        self.ask_or_trap(Ask::GetState { key }).await
    }

    async fn keys(&mut self, prefix: String) -> Result<Vec<String>> {
        self.ask_or_trap(Ask::ListState { prefix }).await
    }

    async fn compare_and_swap(&mut self, key: String, old: Option<Vec<u8>>, new: Option<Vec<u8>>) -> Reply<bool> {
        self.commit(vec![(key.clone(), old)], vec![(key, new)]).await
    }

    async fn scan(&mut self, prefix: String) -> Result<Vec<(String, Vec<u8>)>> {
        self.ask_or_trap(Ask::ScanState { prefix }).await
    }

    async fn commit(&mut self, expected: Vec<state::Entry>, changes: Vec<state::Entry>) -> Reply<bool> {
        let [expected, changes] = [expected, changes]
            .map(|entries| entries.into_iter().map(|(key, value)| (key, value.map(Blob::from))).collect());
        self.ask(Ask::CommitState { expected, changes }).await
    }

    async fn delete_prefix(&mut self, prefix: String) -> Result<()> {
        self.ask_or_trap(Ask::ClearState { prefix }).await
    }
}
