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
        let context = self.call.context()?;
        reply(context.belongings.state.compare_and_swap(key, old.as_deref(), new, context.manifest.limits.state))
    }

    fn delete_prefix(&mut self, prefix: String) -> Result<()> {
        self.call.context()?.belongings.state.delete_prefix(&prefix);
        Ok(())
    }
}
