//! The main loop: run a task or move the clock, then check the journal's new entries and react.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use leveret_core::Time;
use leveret_core::consumer::Phase;

use super::Sim;
use crate::FailureKind;
use crate::checkers::{self, liveness};
use crate::choice::ChoiceKind;
use crate::clock::earlier;
use crate::executor::{self, LookAhead, TaskId, TaskKind};
use crate::journal::{Entry, Event};
use crate::panics::{self, Panic};
use crate::problem::{Problem, STAY_INSIDE};

/// The most entries in a journal, which keeps a run within about half a gigabyte.
const MOST_ENTRIES: usize = 4_000_000;
/// A run counts as stuck after this many entries with no message finished.
const MOST_ENTRIES_WITHOUT_PROGRESS: usize = 400_000;
/// The broker's timers are shorter than this, except the ack timeout and a long time to live.
const LONGEST_BROKER_WAIT: Duration = Duration::from_secs(600);

impl Sim {
    /// Runs until every replica is consuming and every message is finished, retries included,
    /// however much time that takes. It panics with what is pending if the run gets stuck.
    ///
    /// Background tasks then get [some time](Self::set_task_time) to do their work.
    ///
    /// A queue that is paused in every replica keeps its messages, and the timeline says so.
    pub fn run(&mut self) {
        self.run_within_budget("the work to be finished", |sim, idle| idle && sim.is_drained());
        self.check_store_at_rest();
        for text in self.paused_backlog() {
            self.shared.write(Event::Note { worker: None, text });
        }
        self.catch_up();
    }

    fn paused_backlog(&self) -> Vec<String> {
        let paused = self.facts.live_subscriptions().filter(|own| own.controls.paused);
        let names: BTreeSet<_> = paused.map(|own| own.queue.as_str()).collect();
        let told = names.into_iter().filter_map(|name| {
            let waiting = self.depth(name)?.ready;
            (waiting > 0).then(|| format!("{name:?} is paused, so {waiting} messages stay in it"))
        });
        told.collect()
    }

    /// Runs until nothing is left to do but wait for a timer: a handler's sleep, a retry's delay,
    /// a backoff. The clock moves only as far as frames need to cross the network.
    pub fn run_until_idle(&mut self) {
        self.run_within_budget("the services to fall idle", |sim, idle| {
            let arriving = sim.with_net(|net| {
                net.next_deadline().is_some_and(|due| due <= sim.now + net.delays.base)
            });
            let arriving = arriving || sim.database.as_ref().is_some_and(|it| it.is_busy());
            idle && !arriving && !sim.executor.has_overdue_tasks()
        });
    }

    /// Runs until `condition` holds, which is tried after every step. It panics with what is
    /// pending if that never comes.
    pub fn run_until(&mut self, mut condition: impl FnMut(&Self) -> bool) {
        self.run_within_budget("the condition of run_until", |sim, _| {
            sim.executor.resume_scenario();
            condition(sim)
        });
    }

    /// Runs for this long on the simulator's clock.
    pub fn advance(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.task_time.restart(self.now);
        self.catch_up();
        loop {
            while self.run_one_task() {}
            if self.now >= end {
                return self.executor.resume_scenario();
            }
            self.move_clock(self.next_deadline().map_or(end, |due| due.min(end)));
        }
    }

    /// Runs until `done` holds, or fails if the run is stuck. The second argument of `done` is true
    /// when no task can run.
    pub(super) fn run_within_budget(
        &mut self,
        goal: &str,
        mut done: impl FnMut(&Self, bool) -> bool,
    ) {
        self.task_time.restart(self.now);
        self.catch_up();
        let mut progress = (self.now, self.entries);
        while !done(self, false) {
            if self.run_one_task() {
                continue;
            }
            if done(self, true) {
                break;
            }
            if let Some(end) = self.task_time.take_wait() {
                progress = (self.now, self.entries);
                self.move_clock(self.next_deadline().map_or(end, |due| due.min(end)));
                continue;
            }
            if self.jump_in_outage() {
                continue;
            }
            if self.facts.last_progress > progress.0 {
                progress = (self.facts.last_progress, self.entries);
            }
            let budget_end =
                progress.0.max(self.outages.end) + self.patience + self.facts.longest_delay;
            let has_entries_left = self.entries - progress.1 < MOST_ENTRIES_WITHOUT_PROGRESS;
            let due = earlier(self.next_deadline(), self.end_of_watch());
            let tokio_due = self.look_ahead(due.map_or(budget_end, |due| due.min(budget_end)));
            let due = tokio_due.or(due);
            let far_off = due.is_none_or(|due| due > self.now + LONGEST_BROKER_WAIT);
            let unwakeable = (far_off && tokio_due.is_none()).then(|| self.unwakeable_handler());
            match (due.filter(|&due| due <= budget_end && has_entries_left), unwakeable.flatten()) {
                (Some(due), None) => self.set_clock(due),
                (_, unwakeable) => {
                    let cause = unwakeable.or_else(|| self.unread_error());
                    self.fail(cause.unwrap_or_else(|| self.stuck(goal, progress.0)));
                }
            }
        }
        self.executor.resume_scenario();
    }

    /// Whether the work is finished, and background tasks have had their time.
    pub(super) fn is_drained(&self) -> bool {
        self.has_no_work() && self.have_tasks_had_their_time()
    }

    pub(super) fn has_no_work(&self) -> bool {
        // The producer may be waiting for a stopped or paused replica to declare a queue or make
        // room in it. The run does not wait for such messages.
        let is_down = |id: usize| !self.replicas[id].is_task() && !self.is_running(id);
        let some_replica_is_away = || {
            (0..self.replicas.len()).any(is_down)
                || self.facts.live_subscriptions().any(|own| own.controls.paused)
        };
        self.scheduled.is_empty()
            && liveness::is_at_rest(&self.facts)
            && (self.producer.is_done() || some_replica_is_away())
            && self.unfinished_tasks().next().is_none()
            && self.with_net(|net| liveness::is_drained(&self.facts, net))
            && !self.is_paused_by_store()
    }

    /// Polls one task. It returns false if none can run.
    pub(super) fn run_one_task(&mut self) -> bool {
        let choices = &self.shared.choices;
        let next = self.executor.next(self.rounds > 0, |runnable| match self.scheduling.shuffles {
            true => choices.below(ChoiceKind::Schedule, runnable),
            false => 0,
        });
        let Some(task) = next else {
            // The idle checks can give a new answer only if a task has run or a shutdown's deadline
            // nears.
            let is_stopping = || self.facts.processes.iter().any(|p| p.alive && p.stopping);
            if !self.executor.has_overdue_tasks()
                && (std::mem::take(&mut self.polled_since_idle) || is_stopping())
            {
                self.read_idle();
            }
            return false;
        };
        let lag = (self.scheduling.lag_odds > 0
            && choices.one_in(ChoiceKind::Schedule, self.scheduling.lag_odds))
        .then(|| Duration::from_micros(100 << choices.below(ChoiceKind::Schedule, 10)));

        let kind = self.executor.kind_of(task);
        let polled = match kind {
            TaskKind::Background | TaskKind::Tokio => self.poll_background(task),
            _ => self.executor.poll(task),
        };
        let misuse = panics::take_tokio_misuse();
        if polled.is_err() || misuse.is_some() {
            self.fail_in_task(task, misuse, polled.err());
        }
        if self.database.is_some() {
            self.read_database_clients(task);
        }
        self.catch_up();
        self.polls_at_this_instant += 1;
        match kind {
            TaskKind::Background | TaskKind::Tokio => self.count_background_poll(),
            _ => self.polled_since_idle = true,
        }
        if let Err(problem) = liveness::check_spin(self.polls_at_this_instant) {
            self.fail(problem);
        }
        // This models a busy machine, where time passes while tasks wait to run.
        if let Some(lag) = lag.filter(|_| self.executor.runnable() > 0) {
            let end = self.now + lag;
            while self.now < end {
                self.move_clock(self.next_deadline().map_or(end, |due| due.min(end)));
            }
        }
        true
    }

    /// `misuse` is a panic of tokio's. Leveret or tokio may have caught it, which would hide it.
    #[cold]
    fn fail_in_task(&mut self, task: TaskId, misuse: Option<Panic>, panic: Option<Panic>) -> ! {
        self.read_new_entries();
        let (who, kind) = match self.executor.kind_of(task) {
            TaskKind::Worker => ("a handler", FailureKind::Service),
            TaskKind::Service { .. } => ("the service", FailureKind::Service),
            TaskKind::Background | TaskKind::Tokio => ("a task", FailureKind::Service),
            TaskKind::Scenario => ("a task", FailureKind::Assertion),
        };
        let escape = misuse.and_then(|misuse| Problem::tokio_misuse(who, &misuse.message));
        self.fail(escape.unwrap_or_else(|| Problem::panicked(kind, panic.unwrap_or_default())))
    }

    /// When something next happens by itself. Only [`look_ahead`](Self::look_ahead) finds tokio's
    /// timers.
    #[inline]
    pub(super) fn next_deadline(&self) -> Option<Time> {
        let action = self.scheduled.front().map(|&(due, _)| due);
        let action = earlier(action, self.database.as_ref().and_then(|it| it.next_deadline()));
        earlier(earlier(self.executor.next_deadline(), self.shared.net.next_deadline()), action)
    }

    /// Whether something may happen by itself before `end` has passed.
    pub(super) fn has_timer_by(&self, end: Time) -> bool {
        self.next_deadline().is_some_and(|due| due <= end)
            || self.now < end && self.executor.may_have_tokio_timers()
    }

    /// The time of tokio's first timer up to `limit`. The clock must then move to that time, or to
    /// `limit` if there is none.
    #[inline]
    fn look_ahead(&mut self, limit: Time) -> Option<Time> {
        let quiet_since = self.quiet_since();
        self.executor.look_ahead(LookAhead { limit, quiet_since, is_coarse: self.rounds > 0 })
    }

    /// Moves the clock to `to`, or only as far as tokio's first timer before that.
    pub(super) fn move_clock(&mut self, to: Time) {
        let to = self.look_ahead(to).unwrap_or(to);
        self.set_clock(to);
    }

    /// Moves the clock past any timers, which then fire late. tokio's clocks leave out `unseen`, as
    /// on a suspended machine.
    pub(super) fn skip_clock(&mut self, to: Time, unseen: Duration) {
        self.executor.suspend_tokio(unseen);
        self.set_clock(to);
    }

    #[inline]
    fn set_clock(&mut self, to: Time) {
        if to > self.now {
            (self.now, self.polls_at_this_instant) = (to, 0);
        }
        self.shared.net.advance(self.now);
        self.executor.advance(self.now);
        self.catch_up();
    }

    /// Checks the new journal entries and runs the actions that are due, until neither is left.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        loop {
            if self.shared.has_unread() {
                self.read_new_entries();
            }
            if !self.run_due_action()
                && !self.produce()
                && (self.database.is_none() || !self.step_database())
            {
                break;
            }
        }
        if self.executor.was_woken_from_other_thread() || self.entries > MOST_ENTRIES {
            self.give_up();
        }
    }

    #[cold]
    fn give_up(&mut self) -> ! {
        if self.executor.was_woken_from_other_thread() {
            self.fail(Problem::escaped("a handler was woken from another thread."));
        }
        let text = format!("the run is too long: it has had {MOST_ENTRIES} events");
        self.fail(Problem::new(FailureKind::Stuck, text))
    }

    pub(super) fn read_new_entries(&mut self) {
        let mut journal = std::mem::take(&mut self.journal);
        let first_new = journal.len();
        self.shared.read_into(&mut journal);
        let (mut kept, mut result) = (first_new, Ok(()));
        for position in first_new..journal.len() {
            result = self.read(&journal[position]);
            let is_kept = match &journal[position].1 {
                // A status is dropped once it is checked. But a timeline must know that a subscription
                // has stopped, to follow the next of its queue.
                Event::Observed { status, .. } if result.is_ok() => {
                    self.keeps_all || status.phase == Phase::Stopped
                }
                _ => true,
            };
            if is_kept && kept < position {
                journal.swap(kept, position);
            }
            kept += usize::from(is_kept);
            if result.is_err() {
                break;
            }
        }
        journal.truncate(kept);
        self.journal = journal;
        if let Err(problem) = result {
            self.fail(*problem);
        }
    }

    fn read_idle(&mut self) {
        let entry = (self.now, Event::Idle);
        self.entries += 1;
        if let Err(problem) = checkers::check_and_apply(&mut self.facts, &entry) {
            self.fail(*problem);
        }
        if self.keeps_all {
            self.journal.push(entry);
        }
    }

    #[inline(always)]
    fn read(&mut self, entry: &Entry) -> Result<(), Box<Problem>> {
        // Each round shows its status, even one that has changed nothing.
        self.entries += usize::from(!matches!(entry.1, Event::Observed { .. }));
        checkers::check_and_apply(&mut self.facts, entry)?;
        if let Event::JobEnded { results, .. } = &entry.1
            && let Some(problem) = (results.iter())
                .find_map(|(_, error)| Problem::tokio_misuse("a handler", error.as_deref()?))
        {
            return Err(problem.into());
        }
        if let Some(database) = &mut self.database {
            database.check(&self.facts, entry)?;
        }
        self.producer.observe(&entry.1);
        self.react(&entry.1);
        Ok(())
    }

    /// Finds a handler that waits although no simulated timer or message is left to wake it.
    fn unwakeable_handler(&self) -> Option<Problem> {
        let facts = &self.facts;
        if self.executor.next_deadline().is_some()
            || !self.scheduled.is_empty()
            || self.database.as_ref().is_some_and(|it| it.next_deadline().is_some())
        {
            return None;
        }
        let &job = facts.live_subscriptions().find_map(|own| own.running.first())?;
        let nothing_can_wake = self.with_net(|net| {
            let mut backlog = liveness::backlog(facts, net);
            net.is_quiet()
                && !backlog
                    .any(|(name, _)| facts.subscriptions.iter().any(|own| own.waits_in(name)))
        });
        let &delivery = facts.jobs[job].deliveries.first().filter(|_| nothing_can_wake)?;
        let text = format!(
            "the handler of {} waits, and no simulated timer or message is left to wake it. It is \
             deadlocked, or waits for something outside the simulator.{}\n{STAY_INSIDE}",
            facts.name(delivery),
            self.causes_of_waiting()
        );
        Some(Problem::new(FailureKind::Escaped, text))
    }

    /// What this run has had that can leave a task waiting for ever, each on a new line.
    fn causes_of_waiting(&self) -> String {
        const CRASH: &str = "A crash runs no destructors, so a lock that the dead replica held or \
            waited for stays taken. If a server would release it, see \
            Sim::set_destructors_in_crashes.";
        let causes = [
            (self.executor.has_killed_tasks(), CRASH),
            (self.executor.is_inside_tokio(), executor::INSIDE_TOKIO),
        ];
        let applying = causes.iter().filter(|(applies, _)| *applies);
        self.database_waits() + &String::from_iter(applying.flat_map(|(_, text)| ["\n", text]))
    }

    fn stuck(&self, goal: &str, since: Time) -> Problem {
        let mut text = format!(
            "stuck waiting for {goal}: no message has been finished since {:?}. Pending:",
            since.since(Time::ZERO)
        );
        let heading = text.len();
        self.with_net(|net| {
            for (name, depth) in liveness::backlog(&self.facts, net) {
                let crate::Depth { ready, unacked, held, .. } = depth;
                let _ = write!(
                    text,
                    "\n  {name:?} has {ready} ready, {unacked} unsettled and {held} expired messages"
                );
            }
        });
        let tasks =
            self.unfinished_tasks().map(|id| format!("the task of replica {id} has not ended"));
        let lines = self.paused_backlog().into_iter().chain(self.producer.pending()).chain(tasks);
        text.extend(lines.map(|line| format!("\n  {line}")));
        for replica in (0..self.replicas.len()).filter(|&replica| self.is_running(replica)) {
            let queues = self.snapshot(replica).queues.into_iter();
            for queue in queues.filter(|queue| !queue.ready || queue.deliveries.open() > 0) {
                let _ = write!(text, "\n  replica {replica}: {queue}");
            }
        }
        if text.len() == heading {
            text += " nothing.";
        }
        Problem::new(FailureKind::Stuck, text + &self.causes_of_waiting())
    }
}
