//! Runs tasks on virtual time. The [`Executor`]'s owner decides which task runs next and when the
//! clock moves.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use leveret_core::Time;
use leveret_core::port::{BoxFuture, Runtime};

use crate::choice::SplitMix64;
use crate::clock::Clock;
use crate::journal::ProcessId;
use crate::{lock, panics};

pub(crate) type TaskId = usize;

/// One process's [`Runtime`].
pub(crate) struct ProcessRuntime {
    pub(crate) clock: Arc<Clock>,
    pub(crate) process: ProcessId,
    /// Only its seed is in the choice log, so shrinking can never make two random ids equal.
    pub(crate) random: Mutex<SplitMix64>,
}

impl Runtime for ProcessRuntime {
    fn now(&self) -> Time {
        self.clock.now()
    }

    fn sleep_until(&self, deadline: Time) -> BoxFuture<()> {
        Box::pin(self.clock.sleep_until(deadline))
    }

    fn spawn(&self, task: BoxFuture<()>) {
        lock(&self.clock.spawned).push((self.process, task));
        self.clock.has_spawned.store(true, Ordering::Relaxed);
    }

    fn random(&self) -> u64 {
        lock(&self.random).next()
    }

    fn preempts(&self) -> bool {
        self.clock.preempting.load(Ordering::Relaxed)
    }
}

struct RunQueue {
    /// The tasks that were woken since the executor last looked.
    woken: Mutex<VecDeque<TaskId>>,
    has_woken: AtomicBool,
    thread: usize,
    woken_from_other_thread: AtomicBool,
}

struct TaskWaker {
    task: TaskId,
    queued: AtomicBool,
    queue: Arc<RunQueue>,
}

/// A number that no other living thread has.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if this_thread() != self.queue.thread {
            self.queue.woken_from_other_thread.store(true, Ordering::Relaxed);
        } else if !self.queued.load(Ordering::Relaxed) {
            self.queued.store(true, Ordering::Relaxed);
            lock(&self.queue.woken).push_back(self.task);
            self.queue.has_woken.store(true, Ordering::Relaxed);
        }
    }
}

struct Task {
    process: ProcessId,
    future: Pin<Box<dyn Future<Output = ()>>>,
    task_waker: Arc<TaskWaker>,
    waker: Waker,
}

pub(crate) struct Executor {
    clock: Arc<Clock>,
    queue: Arc<RunQueue>,
    runnable: VecDeque<TaskId>,
    tasks: Vec<Option<Task>>,
}

impl Executor {
    pub(crate) fn new(clock: Arc<Clock>) -> Self {
        let (woken, has_woken, woken_from_other_thread) = Default::default();
        let queue = RunQueue { woken, has_woken, thread: this_thread(), woken_from_other_thread };
        Self { clock, queue: Arc::new(queue), runnable: VecDeque::new(), tasks: Vec::new() }
    }

    pub(crate) fn spawn(&mut self, process: ProcessId, future: Pin<Box<dyn Future<Output = ()>>>) {
        let (task, queue) = (self.tasks.len(), Arc::clone(&self.queue));
        let task_waker = Arc::new(TaskWaker { task, queued: AtomicBool::new(false), queue });
        let waker = Waker::from(Arc::clone(&task_waker));
        waker.wake_by_ref();
        self.tasks.push(Some(Task { process, future, task_waker, waker }));
    }

    #[inline]
    pub(crate) fn runnable(&mut self) -> usize {
        if self.queue.has_woken.load(Ordering::Relaxed) {
            self.take_woken();
        }
        self.runnable.len()
    }

    fn take_woken(&mut self) {
        self.queue.has_woken.store(false, Ordering::Relaxed);
        let mut woken = lock(&self.queue.woken);
        if self.runnable.is_empty() {
            std::mem::swap(&mut self.runnable, &mut woken);
        } else {
            self.runnable.append(&mut woken);
        }
    }

    pub(crate) fn was_woken_from_other_thread(&self) -> bool {
        self.queue.woken_from_other_thread.load(Ordering::Relaxed)
    }

    /// A process's live tasks, oldest first.
    pub(crate) fn tasks_of(&self, process: ProcessId) -> impl Iterator<Item = TaskId> {
        let owned = move |task: &Task| task.process == process;
        (0..self.tasks.len()).filter(move |&id| self.tasks[id].as_ref().is_some_and(owned))
    }

    pub(crate) fn process_of(&self, task: TaskId) -> Option<ProcessId> {
        self.tasks[task].as_ref().map(|task| task.process)
    }

    /// Removes a runnable task. `pick` gets their count and returns an index, where 0 is the task
    /// that has waited longest.
    #[inline]
    pub(crate) fn next(&mut self, pick: impl FnOnce(u32) -> u32) -> Option<TaskId> {
        let position = match self.runnable() {
            0 | 1 => 0,
            count => pick(count.try_into().unwrap_or(u32::MAX)) as usize,
        };
        if position == 0 { self.runnable.pop_front() } else { self.runnable.remove(position) }
    }

    pub(crate) fn poll(&mut self, id: TaskId) -> Result<(), panics::Panic> {
        let Some(task) = &mut self.tasks[id] else { return Ok(()) };
        task.task_waker.queued.store(false, Ordering::Relaxed);
        self.clock.current.store(id, Ordering::Relaxed);
        self.clock.polling.store(true, Ordering::Relaxed);
        let mut cx = Context::from_waker(&task.waker);
        let polled = panics::catch(|| task.future.as_mut().poll(&mut cx));
        self.clock.polling.store(false, Ordering::Relaxed);
        if polled?.is_ready() {
            self.drop_task(id);
        }
        if self.clock.has_spawned.load(Ordering::Relaxed) {
            for (process, future) in self.take_spawned() {
                self.spawn(process, future);
            }
        }
        Ok(())
    }

    /// Drops a task. Its destructors run even in a simulated crash, because Rust cannot skip them.
    pub(crate) fn drop_task(&mut self, id: TaskId) {
        let task = self.tasks[id].take();
        let _ = panics::catch(|| drop(task));
    }

    fn take_spawned(&self) -> Vec<(ProcessId, BoxFuture<()>)> {
        self.clock.has_spawned.store(false, Ordering::Relaxed);
        std::mem::take(&mut lock(&self.clock.spawned))
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        (0..self.tasks.len()).for_each(|id| self.drop_task(id));
        drop(self.take_spawned());
    }
}
