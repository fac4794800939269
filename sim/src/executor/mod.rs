//! Runs tasks on virtual time. The [`Executor`]'s owner decides which task runs next and when the
//! clock moves.

mod process_runtime;
mod processes;
mod remains;
#[cfg_attr(feature = "tokio", path = "on_tokio/mod.rs")]
#[cfg_attr(not(feature = "tokio"), path = "no_tokio.rs")]
mod tokio;
mod wakers;

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use leveret_core::Time;
use leveret_core::port::BoxFuture;
pub(crate) use process_runtime::ProcessRuntime;

use self::processes::Process;
use self::remains::Remains;
use self::tokio::Runtimes;
use self::wakers::{TaskWaker, WokenTasks};
use crate::clock::{Clock, earlier};
use crate::journal::ProcessId;
use crate::{lock, panics};

pub(crate) type TaskId = usize;

// The simulator panics with these two where tokio's tasks cannot go on.
pub(crate) const CANNOT_STEP: &str = "the simulator cannot run the task that was spawned";
pub(crate) const BLOCKS_FOR_EVER: &str = "a closure of spawn_blocking has not returned";

pub(crate) const INSIDE_TOKIO: &str = "This Sim runs inside a tokio runtime, where it cannot drive \
    tokio's timers and tasks. Make the test a plain #[test], and not a #[tokio::test].";

/// The executor holds two clones of a task's waker. The driver holds one more for each task that
/// it spawns, with which it interrupts that task.
const KNOWN_WAKER_CLONES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskKind {
    /// A service's own future.
    Service {
        polls_user_code: bool,
    },
    Worker,
    /// A task of `Service::task`.
    Background,
    /// A task of a process that `Sim::spawn` started.
    Scenario,
    /// It stands for the tasks of one tokio runtime, and runs one of them each time.
    Tokio,
}

pub(crate) enum Work {
    Send(BoxFuture<()>),
    Local(Pin<Box<dyn Future<Output = ()>>>),
    Tokio,
}

struct Task {
    /// It is `None` for the tokio tasks that the scenario has spawned itself.
    process: Option<ProcessId>,
    kind: TaskKind,
    /// It is `None` once the task has ended.
    work: Option<Work>,
    /// Something that the simulator does not know has its waker, and that may be a tokio timer.
    may_wait_on_tokio: bool,
    task_waker: Arc<TaskWaker>,
    waker: Waker,
}

/// How far to look for tokio's next timer.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
pub(crate) struct LookAhead {
    pub(crate) limit: Time,
    /// The steps grow with the time since then.
    pub(crate) quiet_since: Time,
    /// Whether to take larger steps, which is faster and can delay a task more.
    pub(crate) is_coarse: bool,
}

/// What the timers of one tokio runtime have woken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Woken {
    Nothing,
    OwnProcess,
    OtherProcess,
}

pub(crate) struct Executor {
    clock: Arc<Clock>,
    woken: Arc<WokenTasks>,
    runnable: VecDeque<TaskId>,
    /// Tasks that are woken and may not run before their time, earliest first.
    postponed: VecDeque<(Time, TaskId)>,
    /// Until then, some task is postponed although it could run.
    overdue_until: Time,
    tasks: Vec<Task>,
    processes: Vec<Process>,
    frozen_processes: usize,
    /// How many tasks have `may_wait_on_tokio`.
    waiting_on_others: usize,
    service_tasks: usize,
    tokio: Runtimes,
    /// How often a task of tokio's has run, or one of its timers has woken another task.
    pub(crate) tokio_wakes: u64,
    remains: Remains,
    has_sockets: bool,
    /// The scenario's function has returned or unwound, so it holds no lock.
    pub(crate) is_scenario_over: bool,
    pub(crate) has_panicked: bool,
}

impl Executor {
    pub(crate) fn new(clock: Arc<Clock>) -> Self {
        panics::take_tokio_misuse();
        let mut executor = Self {
            clock,
            woken: WokenTasks::new(),
            runnable: VecDeque::new(),
            postponed: VecDeque::new(),
            overdue_until: Time::ZERO,
            tasks: Vec::with_capacity(16),
            processes: Vec::new(),
            frozen_processes: 0,
            waiting_on_others: 0,
            service_tasks: 0,
            tokio: Runtimes::new(),
            tokio_wakes: 0,
            remains: Remains::default(),
            has_sockets: false,
            is_scenario_over: false,
            has_panicked: false,
        };
        executor.add_tokio_runtime(None);
        executor
    }

    fn add_task(&mut self, process: Option<ProcessId>, kind: TaskKind, work: Work) -> &Waker {
        let (id, work) = (self.tasks.len(), Some(work));
        let task_waker = self.woken.waker(id);
        let waker = Waker::from(Arc::clone(&task_waker));
        self.tasks.push(Task { process, kind, work, may_wait_on_tokio: false, task_waker, waker });
        &self.tasks[id].waker
    }

    fn add_tokio_runtime(&mut self, process: Option<ProcessId>) {
        if cfg!(feature = "tokio") {
            let waker = self.add_task(process, TaskKind::Tokio, Work::Tokio).clone();
            self.tokio.add(process, waker);
        }
    }

    pub(crate) fn spawn(&mut self, process: ProcessId, kind: TaskKind, work: Work) {
        self.processes[process].tasks += 1;
        self.add_task(Some(process), kind, work).wake_by_ref();
    }

    /// The task is one of `Service::task`, and no worker.
    pub(crate) fn mark_as_background(&mut self, id: TaskId) {
        self.tasks[id].kind = TaskKind::Background;
        self.service_tasks += usize::from(self.tasks[id].work.is_some());
    }

    pub(crate) fn has_service_tasks(&self) -> bool {
        self.service_tasks > 0
    }

    /// The tasks of `Service::task` that have not ended.
    #[cfg(feature = "postgres")]
    pub(crate) fn service_tasks(&self) -> impl Iterator<Item = TaskId> {
        let is_meant = |task: &Task| task.kind == TaskKind::Background && task.work.is_some();
        (0..self.tasks.len()).filter(move |&id| is_meant(&self.tasks[id]))
    }

    /// Lets the processes that start from now on use tokio's sockets. It returns false inside a
    /// runtime of the test's own.
    #[cfg(feature = "postgres")]
    pub(crate) fn allow_sockets(&mut self) -> bool {
        self.has_sockets = true;
        self.tokio.allow_sockets()
    }

    /// Makes the process's runtime look at its sockets.
    #[cfg(feature = "postgres")]
    pub(crate) fn poll_sockets(&self, process: ProcessId) {
        self.tokio.poll_sockets(process);
    }

    pub(crate) fn has_tokio_tasks(&self) -> bool {
        self.tokio.has_tasks()
    }

    #[inline]
    pub(crate) fn may_have_tokio_timers(&self) -> bool {
        self.waiting_on_others > 0 || self.tokio.has_tasks()
    }

    pub(crate) fn is_inside_tokio(&self) -> bool {
        self.tokio.is_nested()
    }

    #[inline]
    pub(crate) fn has_overdue_tasks(&self) -> bool {
        self.clock.now() < self.overdue_until
    }

    #[inline]
    pub(crate) fn was_woken_from_other_thread(&self) -> bool {
        self.woken.had_wake_from_other_thread()
    }

    pub(crate) fn process_of(&self, task: TaskId) -> Option<ProcessId> {
        self.tasks[task].process
    }

    #[inline]
    pub(crate) fn kind_of(&self, task: TaskId) -> TaskKind {
        self.tasks[task].kind
    }

    #[inline]
    pub(crate) fn runnable(&mut self) -> usize {
        self.tokio.wake_ready();
        self.woken.move_to(&mut self.runnable, &self.tasks);
        if self.frozen_processes > 0 || self.tokio.is_ahead_of(self.clock.now()) {
            self.set_aside();
        }
        self.runnable.len()
    }

    /// Takes out the tasks whose process is frozen, or has a tokio clock that is ahead.
    fn set_aside(&mut self) {
        let now = self.clock.now();
        self.runnable.retain(|&id| {
            let owner = self.tasks[id].process;
            if let Some(held) = owner.and_then(|it| self.processes[it].frozen.as_mut()) {
                held.push(id);
                return false;
            }
            let Some(time) = self.tokio.time_of(owner).filter(|&time| time > now) else {
                return true;
            };
            postpone(&mut self.postponed, time, id);
            self.overdue_until = self.overdue_until.max(time);
            false
        });
    }

    /// Removes a runnable task. `pick` gets their count and returns an index, where 0 is the task
    /// that has waited longest. `is_coarse` is that of [`LookAhead`].
    #[inline]
    pub(crate) fn next(
        &mut self,
        is_coarse: bool,
        pick: impl FnOnce(u32) -> u32,
    ) -> Option<TaskId> {
        let mut count = self.runnable();
        // tokio fires a timer that is already due only when it is asked to.
        let now = self.clock.now();
        let no_further = LookAhead { limit: now, quiet_since: now, is_coarse };
        if count == 0 && self.look_ahead(no_further).is_some() {
            self.advance(now);
            count = self.runnable();
        }
        match count {
            0 | 1 => self.runnable.pop_front(),
            _ => self.runnable.remove(pick(count.try_into().unwrap_or(u32::MAX)) as usize),
        }
    }

    pub(crate) fn poll(&mut self, id: TaskId) -> Result<(), panics::Panic> {
        let Self { tasks, clock, tokio, tokio_wakes, .. } = self;
        let Task { work: Some(work), process, kind, task_waker, waker, .. } = &mut tasks[id] else {
            return Ok(());
        };
        task_waker.dequeue();
        clock.begin_poll(id, waker);
        // Setting tokio's clock takes time, and Leveret's own code never reads it.
        let reads_tokio_clock = *kind != TaskKind::Service { polls_user_code: false };
        let now = if reads_tokio_clock { clock.now() } else { Time::ZERO };
        let mut cx = Context::from_waker(waker);
        let polled = panics::catch(|| match work {
            Work::Send(future) => tokio.within(*process, now, || future.as_mut().poll(&mut cx)),
            Work::Local(future) => tokio.within(*process, now, || future.as_mut().poll(&mut cx)),
            Work::Tokio => {
                *tokio_wakes += u64::from(tokio.run_one_task(*process, now));
                Poll::Pending
            }
        });
        clock.end_poll();
        match polled? {
            Poll::Ready(()) => self.drop_task(id),
            Poll::Pending => self.note_wait(id),
        }
        if self.clock.has_spawned.load(Ordering::Relaxed) {
            for (process, future) in self.take_spawned() {
                self.adopt(process, future);
            }
        }
        Ok(())
    }

    #[inline]
    fn note_wait(&mut self, id: TaskId) {
        let task = &mut self.tasks[id];
        let may_wait = match task.kind {
            TaskKind::Service { polls_user_code } => polls_user_code,
            TaskKind::Worker | TaskKind::Background => {
                Arc::strong_count(&task.task_waker) > KNOWN_WAKER_CLONES
            }
            TaskKind::Scenario => true,
            TaskKind::Tokio => false,
        };
        if std::mem::replace(&mut task.may_wait_on_tokio, may_wait) != may_wait {
            self.waiting_on_others += usize::from(may_wait);
            self.waiting_on_others -= usize::from(!may_wait);
            self.tokio.count_waiter(task.process, may_wait);
        }
        if may_wait {
            self.tokio.look_first_at(task.process);
        }
    }

    fn take_spawned(&self) -> Vec<(ProcessId, BoxFuture<()>)> {
        self.clock.has_spawned.store(false, Ordering::Relaxed);
        std::mem::take(&mut lock(&self.clock.spawned))
    }

    /// When a timer next fires or a postponed task can run.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        earlier(self.clock.next_deadline(), self.postponed.front().map(|&(time, _)| time))
    }

    /// Moves the clock, and wakes the tasks that are due.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        self.clock.advance(now, |task| {
            self.woken.move_to(&mut self.runnable, &self.tasks);
            if self.tasks[task].task_waker.enqueue() {
                self.runnable.push_back(task);
            }
        });
        while let Some(&(_, task)) = self.postponed.front().filter(|&&(time, _)| time <= now) {
            self.postponed.pop_front();
            self.runnable.push_back(task);
        }
    }

    /// Moves tokio's clocks to their first timer, and returns its time. The tasks that timers wake
    /// are postponed until the simulator's clock has caught up.
    #[inline]
    pub(crate) fn look_ahead(&mut self, how: LookAhead) -> Option<Time> {
        let is_needed = cfg!(feature = "tokio") && self.may_have_tokio_timers();
        if is_needed { self.fire_tokio_timers(how) } else { None }
    }

    fn fire_tokio_timers(&mut self, how: LookAhead) -> Option<Time> {
        let before = self.runnable();
        self.tokio.look_ahead(self.clock.now(), how, |owner, time| {
            self.woken.move_to(&mut self.runnable, &self.tasks);
            let mut woken = Woken::Nothing;
            for id in self.runnable.drain(before..) {
                let Task { process, kind, .. } = self.tasks[id];
                woken = woken.max(if process == owner {
                    Woken::OwnProcess
                } else {
                    Woken::OtherProcess
                });
                self.tokio_wakes += u64::from(kind != TaskKind::Tokio);
                postpone(&mut self.postponed, time, id);
            }
            woken
        })
    }

    /// tokio's clocks will not count the next `span`.
    pub(crate) fn suspend_tokio(&mut self, span: Duration) {
        self.tokio.suspend(span);
    }

    /// Brings the scenario's tokio clock up to date, before the scenario's own code runs.
    #[inline]
    pub(crate) fn resume_scenario(&self) {
        self.tokio.set_scenario_clock(self.clock.now());
    }
}

fn postpone(postponed: &mut VecDeque<(Time, TaskId)>, time: Time, task: TaskId) {
    postponed.insert(postponed.partition_point(|&(other, _)| other <= time), (time, task));
}
