//! Memory that a plugin's calls share.

use std::{collections::BTreeMap, ops::Bound};

use parking_lot::Mutex;

use crate::{api::Error, interface::Size};

/// Charged for each entry, so that empty ones are not free.
const ENTRY_OVERHEAD: usize = 96;

#[derive(Default)]
pub(crate) struct State(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    values: BTreeMap<String, Box<[u8]>>,
    bytes: usize,
}

fn cost(key: &str, value: Option<&[u8]>) -> usize {
    value.map_or(0, |value| key.len() + value.len() + ENTRY_OVERHEAD)
}

impl Entries {
    fn keys(&self, prefix: &str) -> Vec<String> {
        let from_prefix = self.values.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from_prefix.map(|(key, _)| key).take_while(|key| key.starts_with(prefix)).cloned().collect()
    }
}

impl State {
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.0.lock().values.get(key).map(|value| value.to_vec())
    }

    pub fn keys(&self, prefix: &str) -> Vec<String> {
        self.0.lock().keys(prefix)
    }

    /// Shrinking is always allowed, so that a revision with a lower limit can get back under it.
    pub fn compare_and_swap(
        &self,
        key: String,
        old: Option<&[u8]>,
        new: Option<Vec<u8>>,
        limit: Size,
    ) -> Result<bool, Error> {
        let mut entries = self.0.lock();
        if entries.values.get(&key).map(|value| &**value) != old {
            return Ok(false);
        }
        let bytes = entries.bytes - cost(&key, old) + cost(&key, new.as_deref());
        if bytes > entries.bytes && bytes as u64 > limit.0 {
            let message =
                format_args!("the plugin's state would pass its limit of {limit}; delete some, or raise limits.state");
            return Err(Error::new(507, "InsufficientStorage", message));
        }
        entries.bytes = bytes;
        match new {
            Some(value) => entries.values.insert(key, value.into()),
            None => entries.values.remove(&key),
        };
        Ok(true)
    }

    pub fn delete_prefix(&self, prefix: &str) {
        let mut entries = self.0.lock();
        for key in entries.keys(prefix) {
            let value = entries.values.remove(&key);
            entries.bytes -= cost(&key, value.as_deref());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_needs_the_current_value_and_room() {
        let state = State::default();
        let swap = |key: &str, old: Option<&[u8]>, new: &[u8], limit| {
            state.compare_and_swap(key.into(), old, Some(new.into()), Size(limit))
        };
        assert!(swap("a/1", None, b"one", 300).unwrap());
        assert!(!swap("a/1", None, b"two", 300).unwrap());
        assert!(swap("b", None, b"", 300).unwrap());
        assert_eq!(swap("a/2", None, &[0; 100], 300).unwrap_err().code, 507);
        assert!(swap("a/1", Some(b"one"), b"1", 0).unwrap());
        assert_eq!((state.keys("a/"), state.get("a/1")), (vec!["a/1".into()], Some(b"1".into())));

        state.delete_prefix("a/");
        assert!(swap("a/2", None, &[0; 100], 300).unwrap());
        assert_eq!(state.keys(""), ["a/2", "b"]);
    }
}
