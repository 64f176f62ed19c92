//! Randomness that is fit for keys and passwords.

use crate::host;

/// Fills a buffer with random bytes.
pub fn fill(mut buffer: &mut [u8]) {
    // The host caps one request, and may return less than was asked for.
    const CHUNK: usize = 4096;
    while !buffer.is_empty() {
        let bytes = host::random_bytes(buffer.len().min(CHUNK) as u64);
        let (filled, rest) = buffer.split_at_mut(bytes.len());
        filled.copy_from_slice(&bytes);
        buffer = rest;
    }
}

/// A random number.
pub fn u64() -> u64 {
    host::random_u64()
}
