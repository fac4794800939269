//! One tokio runtime with a paused clock, which does nothing but what it is told, a step at a time.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use leveret_core::Time;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeMetrics};
use tokio::time::Instant;

use super::blocking::BlockingGate;
use crate::{lock, panics};

/// tokio counts its timers in whole milliseconds.
const TICK_NANOS: u64 = 1_000_000;

#[inline]
pub(super) fn tick_of(clock: Time) -> u64 {
    clock.as_nanos() / TICK_NANOS
}

#[inline]
pub(super) fn start_of(tick: u64) -> Time {
    Time::from_nanos(tick * TICK_NANOS)
}

/// The thread is in another runtime's `block_on`, so this one cannot be stepped.
#[derive(PartialEq)]
pub(super) struct Nested;

/// What the runtime's callbacks and its marker task share with it.
#[derive(Default)]
struct Shared {
    /// It is woken once the clock has moved on from that instant.
    clock_watcher: Mutex<Option<(Instant, Waker)>>,
    has_marker_run: AtomicBool,
    blocking: BlockingGate,
}

/// tokio does not tell whether a task is ready. So an empty task, the marker, joins its queue. If
/// nothing else has happened by the time that the marker runs, the queue is empty.
#[derive(Clone, Copy, PartialEq)]
enum Marker {
    Absent,
    Last,
    MayBeFollowed,
}

pub(super) struct PausedRuntime {
    /// It is taken only to be dropped.
    runtime: Option<Runtime>,
    handle: Handle,
    metrics: RuntimeMetrics,
    shared: Arc<Shared>,
    started: Instant,
    clock: Cell<Time>,
    /// The timers up to this tick have fired.
    tick: Cell<u64>,
    marker: Cell<Marker>,
    /// One of its sockets has become ready since it last ran a task.
    pub(super) has_socket_event: Cell<bool>,
}

impl PausedRuntime {
    /// `number` seeds tokio's random choices, where that can be done.
    #[cfg_attr(not(all(tokio_unstable, feature = "postgres")), allow(unused_variables))]
    pub(super) fn new(number: u8, has_sockets: bool) -> Self {
        let shared = Arc::<Shared>::default();
        let [watched, asked, started, stopped] = [(); 4].map(|()| Arc::clone(&shared));
        let mut builder = Builder::new_current_thread();
        builder.enable_time().start_paused(true);
        #[cfg(feature = "postgres")]
        if has_sockets {
            builder.enable_io();
        }
        // The future of `block_on` is polled after each task, and tasks woken from outside go first.
        builder.event_interval(1).global_queue_interval(1);
        builder.on_thread_unpark(move || {
            let watcher = lock(&watched.clock_watcher).take_if(|it| it.0 != Instant::now());
            watcher.into_iter().for_each(|(_, waker)| waker.wake());
        });
        builder.max_blocking_threads(1).thread_keep_alive(Duration::ZERO);
        builder.thread_name_fn(move || asked.blocking.on_thread_requested());
        builder.on_thread_start(move || started.blocking.on_thread_start());
        builder.on_thread_stop(move || stopped.blocking.on_thread_stop());
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&[number]));
        let runtime = builder.build().expect("a runtime needs nothing but a few file descriptors");
        let handle = runtime.handle().clone();
        let started = {
            let _entered = handle.enter();
            Instant::now()
        };
        Self {
            runtime: Some(runtime),
            metrics: handle.metrics(),
            handle,
            shared,
            started,
            clock: Cell::default(),
            tick: Cell::new(0),
            marker: Cell::new(Marker::Absent),
            has_socket_event: Cell::new(false),
        }
    }

    /// Runtimes whose clocks start within a tick. It tries again if the thread was interrupted.
    pub(super) fn build_together(count: u8, has_sockets: bool) -> Vec<Self> {
        let mut tries = 0;
        loop {
            let all = Vec::from_iter((0..count).map(|number| Self::new(number, has_sockets)));
            tries += 1;
            if (all[all.len() - 1].started - all[0].started).as_millis() == 0 || tries == 5 {
                return all;
            }
        }
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(super) fn clock(&self) -> Time {
        self.clock.get()
    }

    #[inline]
    pub(super) fn tick(&self) -> u64 {
        self.tick.get()
    }

    #[inline]
    pub(super) fn tasks(&self) -> usize {
        self.metrics.num_alive_tasks() - usize::from(self.marker.get() != Marker::Absent)
    }

    /// Whether it has no task, not even the marker.
    pub(super) fn is_empty(&self) -> bool {
        self.metrics.num_alive_tasks() == 0
    }

    /// Whether a task has been spawned or woken from outside the runtime's own steps.
    #[inline]
    pub(super) fn has_new_work(&self) -> bool {
        self.metrics.global_queue_depth() > 0 || self.shared.blocking.is_requested()
    }

    #[inline]
    pub(super) fn finish_blocking_work(&self) {
        self.shared.blocking.finish_work();
    }

    /// Moves the clock forward, and fires no timer. The runtime must have been entered.
    #[inline]
    fn set_clock(&self, to: Time) {
        if to > self.clock.get() {
            // `advance` moves the clock in its first poll, and then only yields.
            tokio::time::advance(to.since(self.clock.replace(to))).now_or_never();
        }
    }

    #[inline]
    pub(super) fn within<T>(&self, now: Time, may_block: bool, code: impl FnOnce() -> T) -> T {
        let _entered = self.handle.enter();
        self.set_clock(now);
        // Only `block_on` gives the thread the runtime's seeded random numbers.
        if cfg!(tokio_unstable) && may_block {
            self.handle.block_on(async { code() })
        } else {
            code()
        }
    }

    /// Polls `step` before the runtime does anything, and again each time that it is woken.
    fn step<T>(&self, step: impl Future<Output = T>) -> Result<T, Nested> {
        let runtime = self.runtime.as_ref().ok_or(Nested)?;
        panics::catch(|| runtime.block_on(step)).map_err(|_| Nested)
    }

    /// Runs the task that has been ready for longest. Returns `false` if none is.
    pub(super) fn run_one_task(&self, now: Time) -> Result<bool, Nested> {
        let mut has_started = false;
        self.step(poll_fn(|cx| {
            if std::mem::replace(&mut has_started, true) {
                // tokio fires the timers that are due after each task, and polls its sockets.
                let tick = tick_of(self.clock.get());
                let may_have_fired =
                    (self.tick.replace(tick) != tick) | self.has_socket_event.take();
                if !self.shared.has_marker_run.swap(false, Ordering::Relaxed) {
                    if self.marker.get() == Marker::Last {
                        self.marker.set(Marker::MayBeFollowed);
                    }
                    return Poll::Ready(true);
                }
                if self.marker.replace(Marker::Absent) == Marker::Last && !may_have_fired {
                    return Poll::Ready(false);
                }
            }
            self.set_clock(now);
            if self.marker.get() == Marker::Absent && self.metrics.global_queue_depth() == 0 {
                let shared = Arc::clone(&self.shared);
                tokio::spawn(async move { shared.has_marker_run.store(true, Ordering::Relaxed) });
                self.marker.set(Marker::Last);
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        }))
    }

    /// Fires the timers that are due by `now`. If those have fired, it moves the clock to the next
    /// tick that may have a timer, up to `last_tick`, and fires that. No task may be ready.
    pub(super) fn fire_next_timers(&self, now: Time, last_tick: u64) -> Result<(), Nested> {
        let (last, is_behind) = (start_of(last_tick), self.tick.get() < tick_of(now));
        if is_behind || last_tick == self.tick.get() + 1 {
            let entered = self.handle.enter();
            self.set_clock(if is_behind { now } else { last });
            drop(entered);
            // tokio fires the timers that are due before it polls a future again.
            self.step(pending_once(Waker::wake_by_ref))?;
        } else {
            self.step(async {
                // With nothing to run, tokio moves a paused clock to its next timer by itself.
                let no_further = tokio::time::sleep_until(self.started + last.since(Time::ZERO));
                let mut no_further = pin!(no_further);
                let _ = no_further.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                let watch = |waker: &Waker| {
                    *lock(&self.shared.clock_watcher) = Some((Instant::now(), waker.clone()));
                };
                pending_once(watch).await;
                self.clock.set(Time::ZERO + (Instant::now() - self.started));
            })?;
        }
        self.tick.set(tick_of(self.clock.get()));
        Ok(())
    }
}

/// Gives its waker to `register`, and ends when it is polled again.
fn pending_once(register: impl FnOnce(&Waker)) -> impl Future<Output = ()> {
    let mut register = Some(register);
    poll_fn(move |cx| {
        let Some(register) = register.take() else { return Poll::Ready(()) };
        register(cx.waker());
        Poll::Pending
    })
}

impl Drop for PausedRuntime {
    fn drop(&mut self) {
        self.shared.blocking.open();
        // A plain drop waits for the blocking thread, and panics inside another runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
