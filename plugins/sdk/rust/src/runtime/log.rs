//! Lines in the host's log, which adds the plugin, controller, key and reconcile id.
//!
//! ```no_run
//! kubegraft_sdk::log::info("reserved a port", &[("port", &20000), ("listener", &"default/c1")]);
//! ```

use std::fmt::Display;

use crate::host::{self, Level};

/// The names and values that go with a message.
pub type Fields<'a> = &'a [(&'a str, &'a dyn Display)];

/// Logs a detail that is hidden by default.
pub fn debug(message: impl Display, fields: Fields) {
    write(Level::Debug, &message, fields);
}

/// Logs something that the plugin did.
pub fn info(message: impl Display, fields: Fields) {
    write(Level::Info, &message, fields);
}

/// Logs a problem that the plugin worked around.
pub fn warn(message: impl Display, fields: Fields) {
    write(Level::Warn, &message, fields);
}

/// Logs a failure. The host already logs an error that a handler returns.
pub fn error(message: impl Display, fields: Fields) {
    write(Level::Error, &message, fields);
}

fn write(level: Level, message: &dyn Display, fields: Fields) {
    // The alternate form gives an error's causes too.
    let fields: Vec<_> = fields.iter().map(|(name, value)| ((*name).to_owned(), format!("{value:#}"))).collect();
    host::log(level, &format!("{message:#}"), &fields);
}
