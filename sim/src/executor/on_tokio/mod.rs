//! A tokio runtime for each process, and one for the scenario, all on virtual time.
//!
//! The executor polls a process's tasks inside that process's runtime, so the timers that they set
//! and the tasks that they spawn belong to it. A runtime that is no longer stepped is frozen or dead.
//!
//! tokio does not tell when its next timer is due. It can only move a paused clock to that timer
//! and fire it, and no clock goes back. So the runtimes look ahead in turns, one step at a time.
//! Each timer is found at its exact time, but a runtime that had its turn earlier may by then be
//! up to one step further. Its process is not run until the simulator's clock has caught up.

mod ambient;
mod blocking;
mod paused;

use std::any::Any;
use std::cell::Cell;
use std::task::Waker;
use std::time::Duration;

use leveret_core::Time;
use tokio::runtime::Handle;

use self::ambient::Ambient;
use self::paused::{Nested, PausedRuntime};
use super::{CANNOT_STEP, LookAhead, Woken};
use crate::journal::ProcessId;

/// A runtime's `Instant`s count from the real moment when it was built. This many are built at
/// once, so that those of different processes agree to well within a millisecond.
const BUILT_TOGETHER: u8 = 8;

/// A step is this part of the time for which no message has moved, and at least so many
/// milliseconds.
const FINE_STEP: (u64, u64) = (128, 1);
const COARSE_STEP: (u64, u64) = (4, 8);
/// With coarse steps, a runtime that shows no sign of having timers may lag this many ticks.
const IDLE_LAG: u64 = 64;

/// A runtime that is in use.
struct Entry {
    /// It is `None` for the scenario's.
    owner: Option<ProcessId>,
    runtime: PausedRuntime,
    /// Wakes the executor's task that stands for this runtime's tasks.
    waker: Waker,
    /// That task has been woken, and has not yet found that none of them can run.
    is_woken: Cell<bool>,
    is_frozen: bool,
    /// How many of its owner's tasks may be waiting for a timer. Those of `tokio::spawn` do not count.
    waiters: usize,
    /// One of its timers has woken a task that `waiters` did not count, such as another process's.
    /// So it is never left to lag again.
    has_hidden_timers: Cell<bool>,
}

impl Entry {
    #[inline]
    fn shows_timers(&self) -> bool {
        self.waiters > 0 || self.has_hidden_timers.get() || self.runtime.tasks() > 0
    }

    fn wake(&self) {
        self.is_woken.set(true);
        self.waker.wake_by_ref();
    }
}

pub(super) struct Runtimes {
    /// In the order in which they look ahead.
    entries: Vec<Entry>,
    /// The last is used first.
    spares: Vec<PausedRuntime>,
    built: u8,
    has_sockets: bool,
    scenario: Handle,
    /// It is absent if the test is in a tokio runtime of its own.
    ambient: Option<Ambient>,
    is_nested: Cell<bool>,
    /// How far tokio's clocks are behind the simulator's.
    suspended_nanos: u64,
    /// No runtime's clock is later than this.
    furthest: Time,
}

/// The scenario's runtime, for use on any thread.
pub(super) struct ScenarioContext(Handle);

impl ScenarioContext {
    pub(super) fn within(&self, code: impl FnOnce()) {
        let _entered = self.0.enter();
        code();
    }
}

impl Runtimes {
    pub(super) fn new() -> Self {
        let mut spares = PausedRuntime::build_together(BUILT_TOGETHER, false);
        let scenario = spares[0].handle().clone();
        spares.reverse();
        Self {
            entries: Vec::new(),
            spares,
            built: BUILT_TOGETHER,
            has_sockets: false,
            ambient: Ambient::enter(&scenario),
            scenario,
            is_nested: Cell::new(false),
            suspended_nanos: 0,
            furthest: Time::ZERO,
        }
    }

    /// The scenario's runtime must be added first.
    pub(super) fn add(&mut self, owner: Option<ProcessId>, waker: Waker) {
        let runtime = self.spares.pop().unwrap_or_else(|| {
            self.built = self.built.wrapping_add(1);
            PausedRuntime::new(self.built, self.has_sockets)
        });
        let (is_woken, is_frozen, waiters, has_hidden_timers) = Default::default();
        let entry =
            Entry { owner, runtime, waker, is_woken, is_frozen, waiters, has_hidden_timers };
        self.entries.insert(0, entry);
    }

    /// Returns the process's runtime if it has tasks, which end when that is dropped.
    pub(super) fn remove(&mut self, process: ProcessId) -> Option<Box<dyn Any + Send>> {
        let position = self.entries.iter().position(|entry| entry.owner == Some(process))?;
        let Entry { runtime, is_woken, .. } = self.entries.remove(position);
        if runtime.tasks() > 0 || is_woken.get() {
            return Some(Box::new(runtime));
        }
        // A runtime that has had sockets may still have some, in the futures of a killed process.
        if !self.has_sockets {
            self.spares.push(runtime);
        }
        None
    }

    #[cfg(feature = "postgres")]
    pub(super) fn allow_sockets(&mut self) -> bool {
        self.has_sockets = true;
        self.spares = PausedRuntime::build_together(BUILT_TOGETHER, true);
        self.ambient.is_some()
    }

    #[cfg(feature = "postgres")]
    pub(super) fn poll_sockets(&self, process: ProcessId) {
        if let Some(entry) = self.entry(Some(process)) {
            entry.runtime.has_socket_event.set(true);
            entry.wake();
        }
    }

    pub(super) fn shut_down(&mut self) {
        self.entries.clear();
    }

    pub(super) fn scenario_context(&self) -> ScenarioContext {
        ScenarioContext(self.scenario.clone())
    }

    #[inline]
    fn entry(&self, owner: Option<ProcessId>) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.owner == owner)
    }

    /// What tokio's clocks read at `time`.
    #[inline]
    fn reading(&self, time: Time) -> Time {
        Time::from_nanos(time.as_nanos().saturating_sub(self.suspended_nanos))
    }

    /// The simulator's time that a runtime's clock has reached.
    #[inline]
    fn time_at(&self, entry: &Entry) -> Time {
        Time::from_nanos(entry.runtime.clock().as_nanos().saturating_add(self.suspended_nanos))
    }

    /// Calls `code` in the owner's runtime, with its clock at `now`.
    #[inline]
    pub(super) fn within<T>(
        &self,
        owner: Option<ProcessId>,
        now: Time,
        code: impl FnOnce() -> T,
    ) -> T {
        let Some(Entry { runtime, .. }) = self.entry(owner) else { return code() };
        let result = runtime.within(self.reading(now), self.ambient.is_some(), code);
        runtime.finish_blocking_work();
        result
    }

    /// Returns whether one was ready.
    pub(super) fn run_one_task(&mut self, owner: Option<ProcessId>, now: Time) -> bool {
        let Some(entry) = self.entry(owner) else { return false };
        entry.runtime.finish_blocking_work();
        let Ok(has_run) = entry.runtime.run_one_task(self.reading(now)) else {
            panic!("{CANNOT_STEP}")
        };
        entry.runtime.finish_blocking_work();
        entry.is_woken.set(false);
        if has_run {
            if !entry.runtime.is_empty() {
                entry.wake();
            }
            self.look_first_at(owner);
        }
        has_run
    }

    /// Wakes the executor's task for each runtime in which a task has been woken from outside.
    #[inline]
    pub(super) fn wake_ready(&self) {
        for entry in &self.entries {
            if !entry.is_woken.get() && entry.runtime.has_new_work() {
                entry.wake();
            }
        }
    }

    #[inline]
    pub(super) fn has_tasks(&self) -> bool {
        self.entries.iter().any(|entry| entry.runtime.tasks() > 0)
    }

    pub(super) fn count_tasks(&self, process: ProcessId) -> usize {
        self.entry(Some(process)).map_or(0, |entry| entry.runtime.tasks())
    }

    /// Whether the simulator has found itself inside another runtime, where it cannot step these.
    pub(super) fn is_nested(&self) -> bool {
        self.is_nested.get()
    }

    pub(super) fn set_frozen(&mut self, process: ProcessId, is_frozen: bool) {
        let own = self.entries.iter_mut().filter(|entry| entry.owner == Some(process));
        own.for_each(|entry| entry.is_frozen = is_frozen);
    }

    pub(super) fn set_scenario_clock(&self, now: Time) {
        self.within(None, now, || ());
    }

    #[inline]
    pub(super) fn is_ahead_of(&self, now: Time) -> bool {
        self.furthest > now
    }

    pub(super) fn time_of(&self, owner: Option<ProcessId>) -> Option<Time> {
        Some(self.time_at(self.entry(owner)?))
    }

    pub(super) fn suspend(&mut self, span: Duration) {
        self.suspended_nanos = (Time::from_nanos(self.suspended_nanos) + span).as_nanos();
        self.furthest = self.furthest + span;
    }

    /// One of the owner's tasks has begun to wait for what may be a timer, or has stopped.
    #[inline]
    pub(super) fn count_waiter(&mut self, owner: Option<ProcessId>, has_begun: bool) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.owner == owner) {
            entry.waiters = if has_begun { entry.waiters + 1 } else { entry.waiters - 1 };
        }
    }

    /// The owner may have set a timer. The first runtime to look ahead stops the others at its
    /// timer, so that none of them gets ahead.
    #[inline]
    pub(super) fn look_first_at(&mut self, owner: Option<ProcessId>) {
        if let Some(position) = self.entries.iter().position(|entry| entry.owner == owner) {
            (0..position).rev().for_each(|index| self.entries.swap(index, index + 1));
        }
    }

    /// Fires timers up to the first that wakes a task, and returns its time. Each time that a
    /// runtime has moved, `take_woken` is given its owner and its time.
    pub(super) fn look_ahead(
        &mut self,
        now: Time,
        LookAhead { limit, quiet_since, is_coarse }: LookAhead,
        mut take_woken: impl FnMut(Option<ProcessId>, Time) -> Woken,
    ) -> Option<Time> {
        let tick_at = |time| paused::tick_of(self.reading(time));
        let (start, mut last, quiet_since) = (tick_at(now), tick_at(limit), tick_at(quiet_since));
        let (part, least) = if is_coarse { COARSE_STEP } else { FINE_STEP };
        let (mut first, mut end, mut furthest) = (None, start, self.furthest);
        while !self.is_nested() {
            for entry in self.entries.iter().filter(|entry| !entry.is_frozen) {
                let tick = entry.runtime.tick();
                if tick >= end {
                    continue;
                }
                let shows_timers = entry.shows_timers();
                let is_lazy = is_coarse && !shows_timers;
                if is_lazy && (end == start || end < tick + IDLE_LAG) {
                    continue;
                }
                // A runtime that is left to lag jumps to the end, and fires any timers late.
                let due = if is_lazy { paused::start_of(end) } else { self.reading(now) };
                // tokio would run the tasks that are ready before it looked at its timers.
                while entry.runtime.tick() < end && !entry.is_woken.get() && !self.is_nested() {
                    let fired = entry.runtime.fire_next_timers(due, end);
                    self.is_nested.set(fired == Err(Nested));
                    // Whether a timer has woken one of tokio's own tasks shows only by running them.
                    if entry.runtime.tasks() > 0 {
                        entry.wake();
                    }
                    self.wake_ready();
                    let time = self.time_at(entry);
                    furthest = furthest.max(time);
                    let woken = take_woken(entry.owner, time);
                    if woken != Woken::Nothing {
                        let was_hidden = woken == Woken::OtherProcess || !shows_timers;
                        entry.has_hidden_timers.update(|has| has || was_hidden);
                        (first, last, end) =
                            (Some(time), entry.runtime.tick(), entry.runtime.tick());
                    }
                }
            }
            if end >= last {
                break;
            }
            end = last.min(end + (end.saturating_sub(quiet_since) / part).max(least));
        }
        self.furthest = furthest;
        first
    }
}
