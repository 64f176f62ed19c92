//! `kubegraft:listener/listeners`.

use crate::{
    capabilities::listen,
    sandbox::{bindings::listener::listeners, guest::Guest},
};

fn to_guest(listen::Error { reason, message }: listen::Error) -> listeners::Error {
    listeners::Error { reason: reason.to_owned(), message }
}

impl listeners::Host for Guest {
    fn open(&mut self, name: String, options: Vec<u8>) -> Result<(), listeners::Error> {
        self.call.open_listener(&name, &options).map_err(to_guest)
    }

    fn close(&mut self, name: String) -> Result<(), listeners::Error> {
        self.call.close_listener(&name).map_err(to_guest)
    }
}
