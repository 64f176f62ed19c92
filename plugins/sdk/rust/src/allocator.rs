//! The instance's allocator.
//!
//! Growing a Wasm memory costs the host a system call, and another to shrink it for the next call,
//! which interrupts every core. So the heap begins with room that the memory has from the start.

#![expect(unsafe_code, reason = "an allocator deals in raw memory")]

use std::{alloc::Layout, arch::wasm32::memory_grow, mem::MaybeUninit, ptr::NonNull};

use talc::{
    base::{Talc, binning::Binning},
    cell::TalcSyncCell,
    source::Source,
    wasm::WasmBinning,
};

const PAGE: usize = 64 << 10;
/// Enough for most reconciles. What a call does not touch costs nothing.
const FIRST_HEAP: usize = 4 * PAGE;
/// More than the allocator's own tags and tables take of a new heap.
const OVERHEAD: usize = 4096;

#[global_allocator]
static ALLOCATOR: TalcSyncCell<Heaps, WasmBinning> = TalcSyncCell::new_wasm(Heaps { end: None });

#[derive(Debug)]
struct Heaps {
    /// Of the latest heap. None before the first.
    end: Option<NonNull<u8>>,
}

// SAFETY: `acquire` allocates nothing.
unsafe impl Source for Heaps {
    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> Result<(), ()> {
        static mut FIRST: [MaybeUninit<u8>; FIRST_HEAP] = [MaybeUninit::uninit(); FIRST_HEAP];

        let end = match talc.source.end {
            // SAFETY: nothing else can name `FIRST`, and once it is claimed `end` is set for good.
            None => unsafe { talc.claim((&raw mut FIRST).cast(), FIRST_HEAP) },
            Some(end) => {
                let pages = layout.size().saturating_add(layout.align() + OVERHEAD).div_ceil(PAGE);
                let base = memory_grow::<0>(pages).checked_mul(PAGE).ok_or(())? as *mut u8;
                // A full memory ends at an address that wraps to 0, so its last byte is left out.
                let bytes = (pages * PAGE).min(usize::MAX - base.addr());
                // SAFETY: the pages are new, so nothing else has them. They extend only a heap that they adjoin.
                unsafe {
                    if end.as_ptr() == base {
                        Some(talc.extend(end, base.wrapping_add(bytes)))
                    } else {
                        talc.claim(base, bytes)
                    }
                }
            }
        };
        talc.source.end = Some(end.ok_or(())?);
        Ok(())
    }
}
