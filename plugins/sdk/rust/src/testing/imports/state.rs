//! The interface `state`.

use crate::{ApiError, host::Error, state::raw::Entry, testing::world::with};

/// What the host charges for an entry, beyond its key and value.
const ENTRY_BYTES: usize = 96;

pub fn get(key: &str) -> Option<Vec<u8>> {
    with(|world, _| world.state.get(key).cloned())
}

pub fn scan(prefix: &str) -> Vec<(String, Vec<u8>)> {
    with(|world, _| world.state.clone()).into_iter().filter(|(key, _)| key.starts_with(prefix)).collect()
}

pub fn keys(prefix: &str) -> Vec<String> {
    scan(prefix).into_iter().map(|(key, _)| key).collect()
}

pub fn delete_prefix(prefix: &str) {
    with(|world, _| world.state.retain(|key, _| !key.starts_with(prefix)));
}

pub fn compare_and_swap(key: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> Result<bool, Error> {
    commit(&[(key.into(), old.map(Vec::from))], &[(key.into(), new.map(Vec::from))])
}

pub fn commit(expected: &[Entry], changes: &[Entry]) -> Result<bool, Error> {
    with(|world, _| {
        if expected.iter().any(|(key, value)| world.state.get(key) != value.as_ref()) {
            return Ok(false);
        }
        let mut state = world.state.clone();
        for (key, value) in changes.iter().cloned() {
            match value {
                Some(value) => state.insert(key, value),
                None => state.remove(&key),
            };
        }
        let limit = world.manifest.state_limit();
        if state.iter().map(|(key, value)| ENTRY_BYTES + key.len() + value.len()).sum::<usize>() > limit {
            let message = format!("the state would exceed its {limit} bytes; store less, or raise `state_limit`");
            return Err(ApiError::new(507, "InsufficientStorage", message).into());
        }
        world.state = state;
        Ok(true)
    })
}
