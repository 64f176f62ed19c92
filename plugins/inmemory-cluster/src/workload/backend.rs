//! All that the API server needs from outside.

use kubegraft_sdk::{
    Result,
    jiff::Timestamp,
    random,
    state::raw::{self, Entry},
    time,
};

/// The plugin's `state`, a clock and a die.
pub trait Backend {
    fn get(&self, key: &str) -> Option<Vec<u8>>;
    fn scan(&self, prefix: &str) -> Vec<(String, Vec<u8>)>;
    fn commit(&self, expected: &[Entry], changes: &[Entry]) -> Result<bool>;
    fn now(&self) -> Timestamp;
    fn random(&self) -> u64;
}

/// The real ones.
pub struct Host;

impl Backend for Host {
    fn get(&self, key: &str) -> Option<Vec<u8>> {
        raw::get(key)
    }

    fn scan(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        raw::scan(prefix)
    }

    fn commit(&self, expected: &[Entry], changes: &[Entry]) -> Result<bool> {
        raw::commit(expected, changes)
    }

    fn now(&self) -> Timestamp {
        time::now()
    }

    fn random(&self) -> u64 {
        random::u64()
    }
}
