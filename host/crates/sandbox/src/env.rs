//! A call's clocks and random values, in a form that can be given to another call.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use getrandom::rand_core::TryRng;
use jiff::Timestamp;
use kubegraft_api::model::Key;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtxBuilder};

/// A call keeps at most this many readings of its clocks. A replay makes up the later ones.
const MAX_READINGS: usize = 100_000;

/// Clones share their clocks.
#[derive(Clone)]
pub struct RecordedEnv {
    pub seed: [u8; 32],
    pub began: Timestamp,
    /// Each is in nanoseconds since `began`. Both clocks replay these, and add to them once they are past the end.
    readings: Arc<Mutex<Vec<u64>>>,
    cursor: Arc<Mutex<Cursor>>,
    /// Whether the time of day stays at `began`.
    is_frozen: bool,
}

/// How many of the readings a call has been given.
struct Cursor {
    replayed: usize,
    last: u64,
    last_read: Instant,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { replayed: 0, last: 0, last_read: Instant::now() }
    }
}

impl RecordedEnv {
    /// Uses the real clocks, and a seed that nobody can guess.
    pub fn real() -> Self {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).expect("the system has randomness");
        Self::recorded(seed, Timestamp::now(), Vec::new())
    }

    /// Stops the time of day, so that two calls write the same time however often each looks at the clock.
    pub fn frozen() -> Self {
        Self::real().freeze()
    }

    pub fn recorded(seed: [u8; 32], began: Timestamp, readings: Vec<u64>) -> Self {
        Self { seed, began, readings: Arc::new(Mutex::new(readings)), cursor: Arc::default(), is_frozen: false }
    }

    /// Has the time of day stay at `began`.
    pub fn freeze(self) -> Self {
        Self { is_frozen: true, ..self }
    }

    /// Keeps the time of day, and gives the key random values and readings of its own.
    pub fn for_key(&self, key: &Key) -> Self {
        let seed = Sha256::new_with_prefix(self.seed).chain_update(key.to_string()).finalize().into();
        Self { is_frozen: self.is_frozen, ..Self::recorded(seed, self.began, Vec::new()) }
    }

    /// Returns a copy that starts again from the first reading. The copies share the readings that any of them adds.
    pub fn rewound(&self) -> Self {
        Self { cursor: Arc::default(), ..self.clone() }
    }

    pub fn readings(&self) -> Vec<u64> {
        self.readings.lock().clone()
    }

    /// Returns the nanoseconds since `began`, which never decrease.
    pub fn elapsed(&self) -> u64 {
        let mut cursor = self.cursor.lock();
        let mut readings = self.readings.lock();
        let now = Instant::now();
        let passed = (now - std::mem::replace(&mut cursor.last_read, now)).as_nanos() as u64;
        let replayed = readings.get(cursor.replayed).copied();
        cursor.last = replayed.unwrap_or(cursor.last.saturating_add(passed)).max(cursor.last);
        if replayed.is_none() && readings.len() < MAX_READINGS {
            readings.push(cursor.last);
        }
        cursor.replayed += 1;
        cursor.last
    }

    pub fn since_epoch(&self) -> Duration {
        let elapsed = if self.is_frozen { 0 } else { self.elapsed() };
        self.began.as_duration().unsigned_abs() + Duration::from_nanos(elapsed)
    }

    /// Returns endless bytes that are fit for keys. They are SHA-256 in counter mode, so no update of a library can
    /// change them under a stored trace. Streams with different names are independent.
    pub fn random(&self, stream: &'static str) -> impl Iterator<Item = u8> + Send + use<> {
        let keyed = Sha256::new_with_prefix(self.seed).chain_update(stream);
        (0_u64..).flat_map(move |block| <[u8; 32]>::from(keyed.clone().chain_update(block.to_le_bytes()).finalize()))
    }
}

/// Gives an instance these clocks and random values.
pub(super) fn provide(wasi: &mut WasiCtxBuilder, env: &RecordedEnv) {
    wasi.wall_clock(env.clone())
        .monotonic_clock(env.clone())
        .secure_random(SeededRng(env.random("secure")))
        .insecure_random(SeededRng(env.random("insecure")))
        .insecure_random_seed(u128::from_le_bytes(SeededRng(env.random("seed")).take()));
}

impl HostWallClock for RecordedEnv {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        self.since_epoch()
    }
}

impl HostMonotonicClock for RecordedEnv {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.elapsed()
    }
}

struct SeededRng<I>(I);

impl<I: Iterator<Item = u8>> SeededRng<I> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.0.next().expect("the stream is endless"))
    }
}

impl<I: Iterator<Item = u8>> TryRng for SeededRng<I> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_le_bytes(self.take()))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_le_bytes(self.take()))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill_with(|| self.take::<1>()[0]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewound_one_repeats_itself_and_then_goes_on() {
        let sample = |it: &RecordedEnv| (it.elapsed(), it.since_epoch(), it.random("a").take(40).collect::<Vec<_>>());
        let first = RecordedEnv::real();
        let seen = sample(&first);
        let again = first.rewound();
        assert_eq!(sample(&again), seen);
        assert!(again.since_epoch() >= seen.1);
        assert_ne!(sample(&RecordedEnv::real()).2, seen.2);
        assert_ne!(first.random("b").take(40).collect::<Vec<_>>(), seen.2);
    }
}
