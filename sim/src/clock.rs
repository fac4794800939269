//! Virtual time, and the timers that wait on it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use leveret_core::Time;
use leveret_core::port::BoxFuture;

use crate::executor::TaskId;
use crate::journal::ProcessId;
use crate::lock;

/// The time, the timers and the spawned futures, which tasks share with their executor.
#[derive(Default)]
pub(crate) struct Clock {
    // These are read after every poll, so they are atomics and need no lock.
    now_nanos: AtomicU64,
    next_deadline: Deadline,
    pub(crate) current: AtomicUsize,
    pub(crate) polling: AtomicBool,
    pub(crate) has_spawned: AtomicBool,
    /// Whether other tasks run between a handler's end and its report.
    pub(crate) preempting: AtomicBool,
    pub(crate) spawned: Mutex<Vec<(ProcessId, BoxFuture<()>)>>,
    timers: Mutex<Timers>,
}

#[derive(Default)]
struct Timers {
    /// Sorted by deadline. Timers with the same deadline fire in the order that they were set.
    waiting: VecDeque<((Time, u64), Waker)>,
    ever_set: u64,
}

impl Timers {
    fn find(&self, key: (Time, u64)) -> Result<usize, usize> {
        self.waiting.binary_search_by_key(&key, |&(key, _)| key)
    }

    fn next(&self) -> Option<Time> {
        self.waiting.front().map(|&((due, _), _)| due)
    }
}

/// A copy of a deadline that is behind a lock, so that it can be read without taking the lock.
#[derive(Default)]
pub(crate) struct Deadline {
    /// The deadline in nanoseconds plus one, so that 0 can mean no deadline.
    nanos: AtomicU64,
}

impl Deadline {
    #[inline]
    pub(crate) fn get(&self) -> Option<Time> {
        self.nanos.load(Ordering::Relaxed).checked_sub(1).map(Time::from_nanos)
    }

    #[inline]
    pub(crate) fn set(&self, deadline: Option<Time>) {
        let nanos = deadline.map_or(0, |due| due.as_nanos().saturating_add(1));
        self.nanos.store(nanos, Ordering::Relaxed);
    }
}

#[inline]
pub(crate) fn earlier(one: Option<Time>, other: Option<Time>) -> Option<Time> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

/// Identifies a waker. The id is unique for as long as a clone of the waker is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct WakerId(usize, usize);

impl WakerId {
    #[inline]
    pub(crate) fn of(waker: &Waker) -> Self {
        Self(waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr())
    }
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Time {
        Time::from_nanos(self.now_nanos.load(Ordering::Relaxed))
    }

    /// The task that is being polled, or was last.
    pub(crate) fn current_task(&self) -> TaskId {
        self.current.load(Ordering::Relaxed)
    }

    /// Whether the code that runs now is a task's, and not the scenario's own.
    pub(crate) fn is_polling(&self) -> bool {
        self.polling.load(Ordering::Relaxed)
    }

    pub(crate) fn sleep_until(self: &Arc<Self>, deadline: Time) -> Sleep {
        Sleep { clock: Arc::clone(self), deadline, timer: None }
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.next_deadline.get()
    }

    pub(crate) fn advance(&self, now: Time) {
        self.now_nanos.store(now.as_nanos(), Ordering::Relaxed);
        while self.next_deadline().is_some_and(|due| due <= now) {
            let fired = self.with_timers(|timers| timers.waiting.pop_front());
            fired.into_iter().for_each(|(_, waker)| waker.wake());
        }
    }

    /// `act` should return any waker that it removes, so that it is dropped or woken outside the
    /// lock.
    fn with_timers<T>(&self, act: impl FnOnce(&mut Timers) -> T) -> T {
        let mut timers = lock(&self.timers);
        let result = act(&mut timers);
        self.next_deadline.set(timers.next());
        result
    }
}

pub(crate) struct Sleep {
    clock: Arc<Clock>,
    deadline: Time,
    timer: Option<(u64, WakerId)>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { clock, deadline, timer } = &mut *self;
        if clock.now() >= *deadline {
            *timer = None;
            return Poll::Ready(());
        }
        let waker = WakerId::of(cx.waker());
        if timer.is_none_or(|(_, known)| known != waker) {
            clock.with_timers(|timers| {
                timers.ever_set += 1;
                let number = timer.map_or(timers.ever_set, |(number, _)| number);
                *timer = Some((number, waker));
                let key = (*deadline, number);
                match timers.find(key) {
                    Ok(position) => timers.waiting[position].1.clone_from(cx.waker()),
                    Err(position) => timers.waiting.insert(position, (key, cx.waker().clone())),
                }
            });
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let Some((number, _)) = self.timer else { return };
        self.clock.with_timers(|timers| {
            timers
                .find((self.deadline, number))
                .map(|position| timers.waiting.remove(position))
                .ok()
        });
    }
}
