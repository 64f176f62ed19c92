//! `kubegraft:controller/keys`.

use super::{Reply, reply};
use crate::sandbox::{bindings::keys, guest::Guest};

impl keys::Host for Guest {
    async fn generate_rsa(&mut self, bits: u32) -> Reply<Vec<u8>> {
        reply(self.call.generate_rsa(bits).await)
    }
}
