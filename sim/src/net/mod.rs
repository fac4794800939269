//! The [`Transport`](leveret_core::port::Transport) port over the broker model.
//!
//! A connection is two first-in, first-out pipes. When it is cut they lose their last frames, and
//! each end notices after a delay of its own. Nothing here runs by itself: whoever owns the clock
//! calls [`Net::advance`] whenever it moves, and no later than [`Net::next_deadline`]. A frame with
//! no delay arrives within the call that sends it.

mod client;
mod connection;
mod faults;
mod freezing;
mod port;
mod state;
#[cfg(test)]
mod tests;

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use leveret_core::Time;
use leveret_core::port::{ConnectOptions, Runtime};

pub use connection::Direction;
pub use faults::{Step, StepFault};
pub use port::NetTransport;
pub use state::NetState;

use crate::broker::{Broker, Record, ReplicaId};
use crate::clock::Deadline;

/// Leveret says what a connection is for at the end of its name.
pub(crate) fn is_for_publishing(options: &ConnectOptions) -> bool {
    options.name.ends_with("publishing")
}

/// A shared handle to a [`NetState`].
#[derive(Clone)]
pub struct Net(Arc<SharedNet>);

struct SharedNet {
    state: Mutex<NetState>,
    /// The embedded broker's real clock. It moves between calls, so each call reads it.
    clock: Option<Arc<dyn Runtime>>,

    // These copies are written under the lock, so that frequent reads need not take it.
    next_deadline: Deadline,
    has_records: AtomicBool,
    /// Counts the calls that have woken or dropped a waker.
    wake_count: AtomicU64,
}

impl Net {
    /// A network around `broker`, with no delays, on a clock that only [`Self::advance`] moves.
    pub fn new(broker: Broker) -> Self {
        Self::on_clock(broker, None)
    }

    pub(crate) fn on_clock(broker: Broker, clock: Option<Arc<dyn Runtime>>) -> Self {
        let (state, (next_deadline, has_records, wake_count)) =
            (Mutex::new(NetState::new(broker)), Default::default());
        let net =
            Self(Arc::new(SharedNet { state, clock, next_deadline, has_records, wake_count }));
        net.unlock(net.lock());
        net
    }

    /// A transport whose connections belong to `replica`.
    pub fn transport(&self, replica: ReplicaId) -> NetTransport {
        NetTransport { net: self.clone(), replica }
    }

    /// Runs `act` under the lock, sends the frames that it caused, and then wakes whoever they
    /// are for. `act` must not use or drop a connection or a channel.
    #[inline]
    pub fn with<T>(&self, act: impl FnOnce(&mut NetState) -> T) -> T {
        let mut state = self.lock();
        let result = act(&mut state);
        self.unlock(state);
        result
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, NetState> {
        let now = self.0.clock.as_ref().map(|clock| clock.now());
        let mut state = crate::lock(&self.0.state);
        if let Some(now) = now {
            state.advance(now);
        }
        state
    }

    fn unlock(&self, mut state: MutexGuard<'_, NetState>) {
        state.flush();
        self.0.next_deadline.set(state.next_deadline());
        self.0.has_records.store(!state.broker.ledger().records().is_empty(), Ordering::Relaxed);
        if !state.wakers.is_empty() {
            self.0.wake_count.store(self.wake_count() + 1, Ordering::Release);
            let wakers = mem::take(&mut state.wakers);
            drop(state);
            wakers.wake();
        }
    }

    /// Moves the clock forward to `now`.
    pub fn advance(&self, now: Time) {
        self.with(|state| state.advance(now));
    }

    /// When something next happens by itself.
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        self.0.next_deadline.get()
    }

    /// Whether the ledger has records that nobody has taken.
    #[inline]
    pub(crate) fn has_records(&self) -> bool {
        self.0.has_records.load(Ordering::Relaxed)
    }

    /// Takes the ledger's records, oldest first.
    #[inline]
    pub(crate) fn take_records(&self, mut each: impl FnMut(Time, Record)) {
        let mut state = crate::lock(&self.0.state);
        state.broker.ledger().drain().for_each(|(time, record)| each(time, record));
        self.0.has_records.store(false, Ordering::Relaxed);
    }

    /// If this count has not changed, every waker that was registered is still registered.
    fn wake_count(&self) -> u64 {
        self.0.wake_count.load(Ordering::Acquire)
    }
}
