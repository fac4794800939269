//! Makes `spawn_blocking` deterministic. Its closures run on a real thread, but only between two
//! polls and while the simulator waits, so they take no virtual time.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::executor::BLOCKS_FOR_EVER;
use crate::executor::wakers::{AWAITED_BY, this_thread};
use crate::lock;

/// How long either thread waits for the other, in real time.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Holds a runtime's one blocking thread at its start. The thread ends once it has no closure left.
#[derive(Default)]
pub(super) struct BlockingGate {
    is_requested: AtomicBool,
    /// The thread that last opened it.
    opener: AtomicUsize,
    is_open: Mutex<bool>,
    changed: Condvar,
}

impl BlockingGate {
    /// tokio calls this on the simulator's thread, for the name of the thread that it starts.
    pub(super) fn on_thread_requested(&self) -> String {
        self.is_requested.store(true, Ordering::Relaxed);
        "leveret-sim-blocking".into()
    }

    pub(super) fn on_thread_start(&self) {
        AWAITED_BY.set(self.wait_until(true).then(|| self.opener.load(Ordering::Relaxed)));
    }

    pub(super) fn on_thread_stop(&self) {
        self.set(false);
    }

    #[inline]
    pub(super) fn is_requested(&self) -> bool {
        self.is_requested.load(Ordering::Relaxed)
    }

    /// Lets the closures that have been spawned run, and waits until they have.
    #[inline]
    pub(super) fn finish_work(&self) {
        if self.is_requested() {
            self.open();
            assert!(self.wait_until(false), "{BLOCKS_FOR_EVER} in {LONGEST_WAIT:?}");
        }
    }

    pub(super) fn open(&self) {
        if self.is_requested.swap(false, Ordering::Relaxed) {
            self.opener.store(this_thread(), Ordering::Relaxed);
            self.set(true);
        }
    }

    fn set(&self, is_open: bool) {
        *lock(&self.is_open) = is_open;
        self.changed.notify_all();
    }

    fn wait_until(&self, is_open: bool) -> bool {
        let waited =
            self.changed.wait_timeout_while(lock(&self.is_open), LONGEST_WAIT, |it| *it != is_open);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}
