//! Following a host's JSON log.

use std::{fs::File, io::Read, path::Path};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::OrFail;

/// A log file that is still being written.
pub struct Log(Mutex<Reader>);

struct Reader {
    file: File,
    /// The start of a line whose end has not been written yet.
    unfinished: Vec<u8>,
    lines: Vec<Value>,
}

impl Log {
    pub fn open(path: &Path) -> Self {
        let file = File::open(path).or_fail("open the host's log");
        Self(Mutex::new(Reader { file, unfinished: Vec::new(), lines: Vec::new() }))
    }

    /// The lines so far that pass `filter`. One that is not a JSON object becomes a lone `message`.
    pub fn select(&self, filter: impl Fn(&Value) -> bool) -> Vec<Value> {
        let Reader { file, unfinished, lines } = &mut *self.0.lock();
        file.read_to_end(unfinished).or_fail("read the host's log");
        let end = unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
        let parse = |line: &str| serde_json::from_str(line).map_or_else(|_| json!({"message": line}), Value::Object);
        lines.extend(String::from_utf8_lossy(unfinished.drain(..end).as_slice()).lines().map(parse));
        lines.iter().filter(|line| filter(line)).cloned().collect()
    }
}
