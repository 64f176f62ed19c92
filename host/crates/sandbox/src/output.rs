//! Sends a guest's stdout and stderr to the log, line by line.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::{
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamError, StreamResult},
};

use crate::Log;

/// A longer line is logged in pieces.
const MAX_LINE_BYTES: usize = 8 << 10;
const MAX_WRITE_BYTES: usize = 64 << 10;

/// A guest's write to this never blocks or fails. Lines past the call's limit are dropped.
#[derive(Clone)]
pub(super) struct Output(Arc<Mutex<Lines>>);

struct Lines {
    log: Log,
    stream: &'static str,
    partial: Vec<u8>,
}

impl Output {
    pub fn new(log: Log, stream: &'static str) -> Self {
        Self(Arc::new(Mutex::new(Lines { log, stream, partial: Vec::new() })))
    }

    pub fn set_log(&self, log: Log) {
        self.0.lock().log = log;
    }

    /// Logs what was written after the last line break.
    pub fn end_line(&self) {
        self.0.lock().emit();
    }

    fn push(&self, bytes: &[u8]) {
        let mut lines = self.0.lock();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n').flat_map(|line| line.chunks(MAX_LINE_BYTES)) {
            if lines.partial.len() + piece.len() > MAX_LINE_BYTES {
                lines.emit();
            }
            lines.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                lines.emit();
            }
        }
    }
}

impl Lines {
    fn emit(&mut self) {
        let line = self.partial.trim_ascii_end();
        if !line.is_empty() {
            self.log.write_output(self.stream, &String::from_utf8_lossy(line));
        }
        self.partial.clear();
    }
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > MAX_WRITE_BYTES {
            return Err(StreamError::trap("it wrote more than `check-write` permits"));
        }
        self.push(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Output {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.push(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
