//! `kubegraft:controller/keys`.

use super::Reply;
use crate::{
    journal::Ask,
    sandbox::{bindings::keys, guest::Guest},
};

impl keys::Host for Guest {
    async fn generate_rsa(&mut self, bits: u32) -> Reply<Vec<u8>> {
        self.ask(Ask::GenerateRsa { bits }).await
    }
}
