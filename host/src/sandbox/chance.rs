//! Gives an instance the clocks and random values of its call's journal.

use std::{convert::Infallible, time::Duration};

use getrandom::rand_core::TryRng;
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtxBuilder};

use crate::journal::Chance;

pub(super) fn provide(wasi: &mut WasiCtxBuilder, chance: &Chance) {
    wasi.wall_clock(Clock(chance.clone()))
        .monotonic_clock(Clock(chance.clone()))
        .secure_random(Dice(chance.random("secure")))
        .insecure_random(Dice(chance.random("insecure")))
        .insecure_random_seed(u128::from_le_bytes(Dice(chance.random("seed")).take()));
}

struct Clock(Chance);

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        self.0.since_epoch()
    }
}

impl HostMonotonicClock for Clock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.0.elapsed()
    }
}

struct Dice<I>(I);

impl<I: Iterator<Item = u8>> Dice<I> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.0.next().expect("the stream is endless"))
    }
}

impl<I: Iterator<Item = u8>> TryRng for Dice<I> {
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
