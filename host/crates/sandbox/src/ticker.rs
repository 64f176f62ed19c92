//! Advances the engine's epoch, which makes running guests yield.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::Engine;

/// A guest holds a thread of the runtime for at most this long before it yields.
pub(super) const TICK: Duration = Duration::from_millis(2);

/// While calls are short and frequent, the ticker only looks this often whether one has lasted. Waking it for each
/// would cost more than a tenth of a short call.
const LOOK_EVERY: Duration = Duration::from_millis(8);

/// The ticker has a thread of its own, since spinning guests could keep a task from ever running. It sleeps while no
/// call is in flight.
pub(super) struct Ticker {
    calls: Arc<Calls>,
    thread: Thread,
}

#[derive(Default)]
struct Calls {
    in_flight: AtomicUsize,
    /// Whether one has begun since the ticker last looked. While this is set, the ticker does not park.
    is_recent: AtomicBool,
}

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Self> {
        let calls = Arc::<Calls>::default();
        let watched = Arc::downgrade(&calls);
        let run = move || {
            let look = |calls: Arc<Calls>| {
                let is_busy = calls.in_flight.load(Ordering::SeqCst) > 0;
                (is_busy, is_busy || calls.is_recent.swap(false, Ordering::SeqCst))
            };
            while let Some(seen) = watched.upgrade().map(look) {
                match seen {
                    (true, _) => thread::sleep(TICK),
                    (false, true) => thread::sleep(LOOK_EVERY),
                    (false, false) => {
                        thread::park();
                        thread::sleep(TICK);
                    }
                }
                engine.increment_epoch();
            }
        };
        Ok(Self { calls, thread: thread::Builder::new().name("epoch".into()).spawn(run)?.thread().clone() })
    }

    /// Keeps the epoch advancing until the guard is dropped.
    pub fn keep_ticking(&self) -> Ticking<'_> {
        self.calls.in_flight.fetch_add(1, Ordering::SeqCst);
        if !self.calls.is_recent.swap(true, Ordering::SeqCst) {
            self.thread.unpark();
        }
        Ticking(self)
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // The thread must find the count gone when it wakes.
        self.calls = Arc::default();
        self.thread.unpark();
    }
}

pub(super) struct Ticking<'a>(&'a Ticker);

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.calls.in_flight.fetch_sub(1, Ordering::SeqCst);
    }
}
