//! A runtime on the calling thread, so that a run's cost is the same every time.

use std::future::pending;
use std::hint::black_box;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use leveret_core::Time;
use leveret_core::port::{BoxFuture, Runtime};

const NANOS_BETWEEN_READINGS: u64 = 100;

#[derive(Clone)]
pub(crate) struct OneThread(Arc<Shared>);

struct Shared {
    started: Instant,
    nanos: AtomicU64,
    spawned: Mutex<Vec<BoxFuture<()>>>,
}

impl OneThread {
    pub(crate) fn new() -> Self {
        let (nanos, spawned) = Default::default();
        Self(Arc::new(Shared { started: Instant::now(), nanos, spawned }))
    }

    /// Polls `main` and the spawned tasks in turn, each when it has been woken. No timer ever fires.
    pub(crate) fn block_on<T>(&self, main: impl Future<Output = T>) -> T {
        let flags = [true, false].map(|is_woken| Arc::new(Flag(is_woken.into())));
        let [for_main, for_tasks] = flags.clone().map(Waker::from);
        let (mut main, mut tasks) = (pin!(main), FuturesUnordered::new());
        loop {
            if flags[0].0.swap(false, Relaxed)
                && let Poll::Ready(output) = main.poll_unpin(&mut Context::from_waker(&for_main))
            {
                return output;
            }
            tasks.extend(self.0.spawned.lock().unwrap().drain(..));
            flags[1].0.store(false, Relaxed);
            let mut cx = Context::from_waker(&for_tasks);
            while tasks.poll_next_unpin(&mut cx) == Poll::Ready(Some(())) {}
            assert!(flags.iter().any(|flag| flag.0.load(Relaxed)), "the service has stalled");
        }
    }
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Runtime for OneThread {
    /// Reads the system's clock, to cost what a real runtime does, but ignores the reading: under
    /// callgrind it would end every time slice fifty times too soon.
    fn now(&self) -> Time {
        black_box(Time::ZERO + self.0.started.elapsed());
        Time::ZERO + Duration::from_nanos(self.0.nanos.fetch_add(NANOS_BETWEEN_READINGS, Relaxed))
    }

    fn sleep_until(&self, _: Time) -> BoxFuture<()> {
        Box::pin(pending())
    }

    fn spawn(&self, task: BoxFuture<()>) {
        self.0.spawned.lock().unwrap().push(task);
    }

    fn random(&self) -> u64 {
        0
    }
}
