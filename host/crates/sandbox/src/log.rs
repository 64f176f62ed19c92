//! Writes a plugin's lines to the host's log.

use std::sync::Arc;

use kubegraft_api::model::clip;
use parking_lot::Mutex;
use tracing::Level;

const MAX_LINES_PER_CALL: usize = 1000;
const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_FIELDS: usize = 32;
const MAX_FIELD_BYTES: usize = 1 << 10;
/// This field may be as long as a message.
const BACKTRACE: &str = "backtrace";

/// The log of one call. Clones share its limits.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<LogState>>);

#[derive(Default)]
struct LogState {
    is_muted: bool,
    lines: usize,
    last_error: Option<String>,
    first_on_stderr: Option<String>,
}

impl Log {
    pub fn muted() -> Self {
        Self(Arc::new(Mutex::new(LogState { is_muted: true, ..LogState::default() })))
    }

    pub fn is_muted(&self) -> bool {
        self.0.lock().is_muted
    }

    /// The last line, if it was an error.
    pub fn last_error(&self) -> Option<String> {
        self.0.lock().last_error.clone()
    }

    /// A program that exits says why here first, and then prints its usage or its stack.
    pub fn first_on_stderr(&self) -> Option<String> {
        self.0.lock().first_on_stderr.clone()
    }

    /// Logs a line of the guest's stdout or stderr.
    pub(crate) fn write_output(&self, stream: &str, line: &str) {
        if stream == "stderr" {
            self.0.lock().first_on_stderr.get_or_insert_with(|| clip(line, MAX_FIELD_BYTES));
        }
        self.write(Level::INFO, line, &[("stream".to_owned(), stream.to_owned())]);
    }

    pub fn write(&self, level: Level, message: &str, fields: &[(String, String)]) {
        if level >= Level::DEBUG && !tracing::enabled!(Level::DEBUG) {
            return;
        }
        let earlier = {
            let mut state = self.0.lock();
            state.last_error = (level == Level::ERROR).then(|| clip(message, MAX_FIELD_BYTES));
            if state.is_muted {
                return;
            }
            state.lines += 1;
            state.lines - 1
        };
        match earlier {
            ..MAX_LINES_PER_CALL => {}
            MAX_LINES_PER_CALL => {
                return tracing::warn!("this call logged {MAX_LINES_PER_CALL} lines; the rest are dropped");
            }
            _ => return,
        }
        let limit = |key: &str| if key == BACKTRACE { MAX_TEXT_BYTES } else { MAX_FIELD_BYTES };
        let message = clip(message, MAX_TEXT_BYTES);
        let fields = fields.iter().take(MAX_FIELDS).map(|(key, value)| (clip(key, 128), clip(value, limit(key))));
        let fields: serde_json::Value = fields.collect();
        let fields = fields.as_object().is_some_and(|fields| !fields.is_empty()).then(|| fields.to_string());
        let fields = fields.as_deref();
        match level {
            Level::ERROR => tracing::error!(fields, "{message}"),
            Level::WARN => tracing::warn!(fields, "{message}"),
            Level::INFO => tracing::info!(fields, "{message}"),
            _ => tracing::debug!(fields, "{message}"),
        }
    }

    pub fn warn(&self, message: &str) {
        self.write(Level::WARN, message, &[]);
    }
}
