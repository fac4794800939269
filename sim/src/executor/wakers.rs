//! The tasks' wakers, and the queue that they put tasks in.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Wake;

use super::{Task, TaskId};

thread_local! {
    /// The thread of the simulator that waits while this one works, so that its wakes come in a
    /// fixed order.
    pub(super) static AWAITED_BY: Cell<Option<usize>> = const { Cell::new(None) };
}

/// A number that no other living thread has.
pub(super) fn this_thread() -> usize {
    AWAITED_BY.with(|mark| std::ptr::from_ref(mark).addr())
}

/// Ends the list of woken tasks.
const NO_TASK: TaskId = TaskId::MAX;

/// The tasks that were woken since the executor last looked, as a list that runs through their
/// wakers. It needs no lock: only the simulator's thread adds to it, or a blocking thread while the
/// simulator waits for that.
pub(super) struct WokenTasks {
    latest: AtomicUsize,
    thread: usize,
    from_other_thread: AtomicBool,
}

impl WokenTasks {
    pub(super) fn new() -> Arc<Self> {
        let (latest, from_other_thread) = (NO_TASK.into(), false.into());
        Arc::new(Self { latest, thread: this_thread(), from_other_thread })
    }

    pub(super) fn waker(self: &Arc<Self>, task: TaskId) -> Arc<TaskWaker> {
        let (is_queued, woken_before) = (false.into(), NO_TASK.into());
        Arc::new(TaskWaker { task, is_queued, woken_before, woken: Arc::clone(self) })
    }

    /// Moves them to the end of `queue`, in the order that they were woken.
    #[inline]
    pub(super) fn move_to(&self, queue: &mut VecDeque<TaskId>, tasks: &[Task]) {
        let (mut task, first) = (self.latest.load(Ordering::Relaxed), queue.len());
        if task == NO_TASK {
            return;
        }
        self.latest.store(NO_TASK, Ordering::Relaxed);
        while task != NO_TASK {
            queue.push_back(task);
            task = tasks[task].task_waker.woken_before.load(Ordering::Relaxed);
        }
        // The list is newest first, so what was added is reversed.
        let end = queue.len();
        (0..(end - first) / 2).for_each(|step| queue.swap(first + step, end - 1 - step));
    }

    #[inline]
    pub(super) fn had_wake_from_other_thread(&self) -> bool {
        self.from_other_thread.load(Ordering::Relaxed)
    }
}

pub(super) struct TaskWaker {
    task: TaskId,
    is_queued: AtomicBool,
    /// The task that was woken just before this one.
    woken_before: AtomicUsize,
    woken: Arc<WokenTasks>,
}

impl TaskWaker {
    /// Marks the task as queued, and returns whether it was not.
    #[inline]
    pub(super) fn enqueue(&self) -> bool {
        let was_queued = self.is_queued.load(Ordering::Relaxed);
        self.is_queued.store(true, Ordering::Relaxed);
        !was_queued
    }

    #[inline]
    pub(super) fn dequeue(&self) {
        self.is_queued.store(false, Ordering::Relaxed);
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if this_thread() != self.woken.thread && AWAITED_BY.get() != Some(self.woken.thread) {
            self.woken.from_other_thread.store(true, Ordering::Relaxed);
        } else if self.enqueue() {
            self.woken_before.store(self.woken.latest.load(Ordering::Relaxed), Ordering::Relaxed);
            self.woken.latest.store(self.task, Ordering::Relaxed);
        }
    }
}
