//! `kubegraft:controller/state`.

use wasmtime::Result;

use super::{Reply, reply};
use crate::sandbox::{bindings::state, guest::Guest};

impl state::Host for Guest {
    fn get(&mut self, key: String) -> Result<Option<Vec<u8>>> {
        Ok(self.call.context()?.belongings.state.get(&key))
    }

    fn keys(&mut self, prefix: String) -> Result<Vec<String>> {
        Ok(self.call.context()?.belongings.state.keys(&prefix))
    }

    fn compare_and_swap(&mut self, key: String, old: Option<Vec<u8>>, new: Option<Vec<u8>>) -> Reply<bool> {
        self.commit(vec![(key.clone(), old)], vec![(key, new)])
    }

    fn scan(&mut self, prefix: String) -> Result<Vec<(String, Vec<u8>)>> {
        let context = self.call.context()?;
        Ok(context.belongings.state.scan(&prefix, context.manifest.limits.memory)?)
    }

    fn commit(&mut self, expected: Vec<state::Entry>, changes: Vec<state::Entry>) -> Reply<bool> {
        let context = self.call.context()?;
        reply(context.belongings.state.commit(&expected, changes, context.manifest.limits.state))
    }

    fn delete_prefix(&mut self, prefix: String) -> Result<()> {
        self.call.context()?.belongings.state.delete_prefix(&prefix);
        Ok(())
    }
}
