//! Which tasks belong to a process, and how they freeze and end together.

use leveret_core::port::BoxFuture;

use super::{Executor, TaskId, TaskKind, Work};
use crate::journal::ProcessId;
use crate::panics;

pub(super) struct Process {
    /// How many of its tasks have not ended, without tokio's.
    pub(super) tasks: usize,
    /// The kind of the tasks that it spawns.
    spawns: TaskKind,
    /// While it is frozen, its tasks that could run.
    pub(super) frozen: Option<Vec<TaskId>>,
    is_killed: bool,
}

impl Executor {
    pub(crate) fn add_process(&mut self, spawns: TaskKind) -> ProcessId {
        let process = self.processes.len();
        self.processes.push(Process { tasks: 0, spawns, frozen: None, is_killed: false });
        self.add_tokio_runtime(Some(process));
        process
    }

    /// Calls `code` as part of the process, so that what it spawns on tokio belongs to that.
    pub(crate) fn within<T>(&self, process: ProcessId, code: impl FnOnce() -> T) -> T {
        self.tokio.within(Some(process), self.clock.now(), code)
    }

    /// Takes a future that was given to the process's `Runtime`.
    pub(super) fn adopt(&mut self, process: ProcessId, future: BoxFuture<()>) {
        match self.processes[process] {
            Process { is_killed: true, .. } => self.remains.futures.push(future),
            Process { spawns, .. } => self.spawn(process, spawns, Work::Send(future)),
        }
    }

    /// A process's live tasks, oldest first, without tokio's.
    fn tasks_of(&self, process: ProcessId) -> impl Iterator<Item = TaskId> {
        (0..self.tasks.len()).filter(move |&id| {
            let task = &self.tasks[id];
            task.process == Some(process) && task.work.is_some() && task.kind != TaskKind::Tokio
        })
    }

    pub(crate) fn count_tasks(&self, process: ProcessId) -> usize {
        self.processes[process].tasks + self.tokio.count_tasks(process)
    }

    pub(crate) fn first_worker(&self, process: ProcessId) -> Option<TaskId> {
        self.tasks_of(process).find(|&id| self.tasks[id].kind == TaskKind::Worker)
    }

    pub(crate) fn has_killed_tasks(&self) -> bool {
        !self.remains.is_empty()
    }

    /// Returns whether that is a change.
    pub(crate) fn set_frozen(&mut self, process: ProcessId, is_frozen: bool) -> bool {
        let frozen = &mut self.processes[process].frozen;
        if frozen.is_some() == is_frozen {
            return false;
        }
        self.runnable.extend(frozen.take().into_iter().flatten());
        *frozen = is_frozen.then(Vec::new);
        self.frozen_processes = self.processes.iter().filter(|it| it.frozen.is_some()).count();
        self.tokio.set_frozen(process, is_frozen);
        true
    }

    /// Ends a process's tasks, and keeps their futures so that no destructor runs.
    pub(crate) fn kill(&mut self, process: ProcessId) {
        self.set_frozen(process, false);
        self.processes[process].is_killed = true;
        for id in Vec::from_iter(self.tasks_of(process)) {
            // Each takes one more turn, in which it does nothing. Saved traces count those turns.
            self.tasks[id].waker.wake_by_ref();
            match self.take_work(id) {
                Some(Work::Send(future)) => self.remains.futures.push(future),
                Some(Work::Local(future)) => self.remains.local.push(Box::new(future)),
                Some(Work::Tokio) | None => {}
            }
        }
        self.remains.runtimes.extend(self.tokio.remove(process));
        self.clock.cancel_timers(|task| self.tasks[task].process == Some(process));
    }

    /// Drops a process's tasks, whose destructors run.
    pub(crate) fn drop_process(&mut self, process: ProcessId) {
        self.set_frozen(process, false);
        Vec::from_iter(self.tasks_of(process)).into_iter().for_each(|id| self.drop_task(id));
    }

    /// Drops a task. After a process's last, tokio's are dropped too, as when `main` returns.
    pub(crate) fn drop_task(&mut self, id: TaskId) {
        let (Some(process), Some(work)) = (self.tasks[id].process, self.take_work(id)) else {
            return;
        };
        let _ = panics::catch(|| self.within(process, || drop(work)));
        if self.processes[process].tasks == 0 {
            let _ = panics::catch(|| drop(self.tokio.remove(process)));
        }
    }

    fn take_work(&mut self, id: TaskId) -> Option<Work> {
        let task = &mut self.tasks[id];
        let work = task.work.take_if(|_| task.kind != TaskKind::Tokio)?;
        if std::mem::take(&mut task.may_wait_on_tokio) {
            self.waiting_on_others -= 1;
            self.tokio.count_waiter(task.process, false);
        }
        self.service_tasks -= usize::from(task.kind == TaskKind::Background);
        self.processes[task.process?].tasks -= 1;
        Some(work)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        let (remains, context) = (std::mem::take(&mut self.remains), self.tokio.scenario_context());
        // Shrinking would leak more sockets than a process may have open.
        if self.has_panicked && !self.has_sockets || std::thread::panicking() {
            // The assertion may have poisoned a lock. Two destructors of one future that both
            // panicked on that would abort the program, and hide the failure.
            std::mem::forget(remains);
        } else if self.is_scenario_over || remains.is_empty() {
            remains.drop_here(&context);
        } else {
            remains.drop_on_a_thread(context);
        }
        (0..self.tasks.len()).for_each(|id| self.drop_task(id));
        let _ = panics::catch(|| self.tokio.shut_down());
        let _ = panics::catch(|| drop(self.take_spawned()));
    }
}
