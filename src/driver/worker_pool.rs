//! A queue's workers: which are idle, and how each is signalled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Poll, Waker};

use futures_util::task::AtomicWaker;

/// What a worker is told. It is set under the queue's lock, so it is never meant for a job that the
/// worker has already reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    /// There may be a job to claim.
    Claim = 1,
    /// Drop the handler, which has timed out.
    TimeOut,
    /// Drop the handler, whose delivery is given up.
    Drop,
}

/// One worker's latest [`Signal`], and its waker.
#[derive(Default)]
pub(super) struct WorkerSignal {
    signal: AtomicU8,
    pub(super) waker: AtomicWaker,
}

impl WorkerSignal {
    pub(super) fn set(&self, signal: Option<Signal>) {
        self.signal.store(signal.map_or(0, |signal| signal as u8), Ordering::Release);
    }

    pub(super) fn get(&self) -> Option<Signal> {
        let signal = self.signal.load(Ordering::Acquire);
        [Signal::Claim, Signal::TimeOut, Signal::Drop].into_iter().find(|&it| it as u8 == signal)
    }

    pub(super) fn poll(&self, waker: &Waker) -> Poll<Signal> {
        self.waker.register(waker);
        self.get().map_or(Poll::Pending, Poll::Ready)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WorkerId(usize);

/// What is left to do for a worker.
pub(super) enum Wakeup {
    Wake(Arc<WorkerSignal>),
    Spawn(WorkerId, Arc<WorkerSignal>),
}

/// Workers are spawned as they are needed, up to one for each permit, and last as long as the queue.
#[derive(Default)]
pub(super) struct WorkerPool {
    signals: Vec<Arc<WorkerSignal>>,
    /// The last to become idle is the first to be woken, since its thread is likeliest to be awake.
    idle: Vec<WorkerId>,
    /// How many workers will try to claim a job without being woken again.
    claiming: usize,
    is_closed: bool,
    /// The driver takes these, and carries them out once the queue's lock is released.
    pub(super) wakeups: Vec<Wakeup>,
}

impl WorkerPool {
    /// Wakes or spawns workers until one will try to claim each of `jobs`.
    pub(super) fn wake_for(&mut self, jobs: usize, most: usize) {
        while self.claiming < jobs {
            if let Some(worker) = self.idle.pop() {
                self.signal(worker, Signal::Claim);
            } else if self.signals.len() < most {
                let signal = Arc::<WorkerSignal>::default();
                self.wakeups.push(Wakeup::Spawn(WorkerId(self.signals.len()), Arc::clone(&signal)));
                self.signals.push(signal);
            } else {
                break;
            }
            self.claiming += 1;
        }
    }

    pub(super) fn signal(&mut self, worker: WorkerId, signal: Signal) {
        self.signals[worker.0].set(Some(signal));
        self.wakeups.push(Wakeup::Wake(Arc::clone(&self.signals[worker.0])));
    }

    /// Idle workers get the signal too, and only try to claim a job.
    pub(super) fn drop_handlers(&mut self) {
        self.claiming += self.idle.drain(..).len();
        (0..self.signals.len()).for_each(|worker| self.signal(WorkerId(worker), Signal::Drop));
    }

    /// Ends every worker.
    pub(super) fn close(&mut self) -> Vec<Wakeup> {
        self.is_closed = true;
        self.drop_handlers();
        std::mem::take(&mut self.wakeups)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// A worker that was woken, spawned or had yielded is now trying to claim.
    pub(super) fn on_woken(&mut self) {
        self.claiming -= 1;
    }

    /// A worker lets other tasks run, and comes back by itself.
    pub(super) fn on_yield(&mut self) {
        self.claiming += 1;
    }

    pub(super) fn on_idle(&mut self, worker: WorkerId) {
        self.idle.push(worker);
    }
}
