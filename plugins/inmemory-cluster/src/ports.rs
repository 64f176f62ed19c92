//! Which ports are reserved, and which to give out next.

use std::{collections::BTreeMap, ops::RangeInclusive};

use kubegraft_sdk::prelude::*;
use serde::{Deserialize, Serialize};

const PORTS_PER_WORD: u16 = 64;

/// A bit for each port, so that thousands of clusters take under 2 KB to load and store.
#[derive(Default, Deserialize, Serialize)]
pub struct Ports {
    /// The highest port ever reserved. A freed port rests until this reaches the end of the range.
    highest: u16,
    words: BTreeMap<u16, u64>,
}

impl Ports {
    /// Reserves `wanted`, or else the next port never used, or else the lowest free one.
    pub fn reserve(&mut self, range: &RangeInclusive<u16>, wanted: Option<i64>) -> Result<u16> {
        let (min, max) = (*range.start(), *range.end());
        let port = match wanted {
            Some(wanted) => u16::try_from(wanted).ok().filter(|port| range.contains(port)).with_context(|| {
                format!("port {wanted} is outside the {min}-{max} range; change it, or minPort and maxPort")
            })?,
            None if self.highest < max => min.max(self.highest + 1),
            None => (min..=max)
                .find(|&port| !self.is_reserved(port))
                .with_context(|| format!("no more free ports in the {min}-{max} range"))?,
        };
        ensure!(!self.is_reserved(port), "there are two or more clusters using port {port}");
        *self.word(port) |= bit(port);
        self.highest = self.highest.max(port);
        Ok(port)
    }

    pub fn free(&mut self, port: u16) {
        *self.word(port) &= !bit(port);
    }

    fn is_reserved(&self, port: u16) -> bool {
        self.words.get(&(port / PORTS_PER_WORD)).is_some_and(|word| word & bit(port) != 0)
    }

    fn word(&mut self, port: u16) -> &mut u64 {
        self.words.entry(port / PORTS_PER_WORD).or_default()
    }
}

fn bit(port: u16) -> u64 {
    1 << (port % PORTS_PER_WORD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_range_is_small_to_store_and_its_freed_ports_are_reused() {
        let (mut ports, range) = (Ports::default(), 20000..=24000);
        for expected in range.clone() {
            assert_eq!(ports.reserve(&range, None).unwrap(), expected);
        }
        let stored = serde_json::to_vec(&ports).unwrap();
        assert!(stored.len() < 2000, "{}", stored.len());

        let mut ports: Ports = serde_json::from_slice(&stored).unwrap();
        ports.free(23999);
        ports.free(21234);
        assert_eq!([(); 3].map(|()| ports.reserve(&range, None).ok()), [Some(21234), Some(23999), None]);
    }

    #[test]
    fn ports_that_a_preset_skipped_are_given_out_last() {
        let (mut ports, range) = (Ports::default(), 1..=4);
        let given = [Some(3), None, None, Some(1), None].map(|wanted| ports.reserve(&range, wanted).ok());
        assert_eq!(given, [Some(3), Some(4), Some(1), None, Some(2)]);
    }

    #[test]
    fn a_new_config_may_move_the_range_either_way() {
        let mut ports = Ports::default();
        let given = [10..=19, 30..=39, 10..=19].map(|range| ports.reserve(&range, None).unwrap());
        assert_eq!(given, [10, 30, 11]);
    }
}
