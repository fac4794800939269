//! The main loop: run a task or move the clock, then check the journal's new entries and react.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use leveret_core::Time;

use super::Sim;
use crate::FailureKind;
use crate::checkers::{self, liveness};
use crate::choice::ChoiceKind;
use crate::clock::earlier;
use crate::journal::{Entry, Event, Results};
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
    /// A queue that is paused in every replica keeps its messages, and the timeline says so.
    pub fn run(&mut self) {
        self.run_within_budget("the work to be finished", |sim, idle| idle && sim.is_drained());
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
            idle && !arriving
        });
    }

    /// Runs until `condition` holds, which is tried after every step. It panics with what is
    /// pending if that never comes.
    pub fn run_until(&mut self, mut condition: impl FnMut(&Self) -> bool) {
        self.run_within_budget("the condition of run_until", |sim, _| condition(sim));
    }

    /// Runs for this long on the simulator's clock.
    pub fn advance(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.catch_up();
        loop {
            while self.run_one_task() {}
            if self.now >= end {
                return;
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
        self.catch_up();
        let mut progress = (self.now, self.entries);
        while !done(self, false) {
            if self.run_one_task() {
                continue;
            }
            if done(self, true) {
                return;
            }
            if self.facts.last_progress > progress.0 {
                progress = (self.facts.last_progress, self.entries);
            }
            let in_budget = |&due: &Time| {
                due <= progress.0 + self.patience
                    && self.entries - progress.1 < MOST_ENTRIES_WITHOUT_PROGRESS
            };
            let due = self.next_deadline();
            let far_off = due.is_none_or(|due| due > self.now + LONGEST_BROKER_WAIT);
            let unwakeable = far_off.then(|| self.unwakeable_handler()).flatten();
            match due.filter(in_budget) {
                Some(due) if unwakeable.is_none() => self.move_clock(due),
                _ => {
                    let cause = unwakeable.or_else(|| self.unread_error());
                    self.fail(cause.unwrap_or_else(|| self.stuck(goal, progress.0)));
                }
            }
        }
    }

    pub(super) fn is_drained(&self) -> bool {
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
    }

    /// Polls one task. It returns false if none can run.
    pub(super) fn run_one_task(&mut self) -> bool {
        let choices = &self.shared.choices;
        let next = self.executor.next(|runnable| match self.scheduling.shuffles {
            true => choices.below(ChoiceKind::Schedule, runnable),
            false => 0,
        });
        let Some(task) = next else {
            // The idle checks can give a new answer only if a task has run or a shutdown's deadline
            // nears.
            let is_stopping = || self.facts.processes.iter().any(|p| p.alive && p.stopping);
            if std::mem::take(&mut self.polled_since_idle) || is_stopping() {
                self.read_idle();
            }
            return false;
        };
        let lag = (self.scheduling.lag_odds > 0
            && choices.one_in(ChoiceKind::Schedule, self.scheduling.lag_odds))
        .then(|| Duration::from_micros(100 << choices.below(ChoiceKind::Schedule, 10)));

        let polled = self.executor.poll(task);
        self.catch_up();
        self.polls_at_this_instant += 1;
        self.polled_since_idle = true;
        if let Err(panic) = polled {
            let replica = self.executor.process_of(task).map(|id| self.facts.processes[id].replica);
            let kind = match replica.is_some_and(|replica| self.replicas[replica].is_task()) {
                true => FailureKind::Assertion,
                false => FailureKind::Service,
            };
            self.fail(Problem::panicked(kind, panic));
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

    #[inline]
    pub(super) fn next_deadline(&self) -> Option<Time> {
        let action = self.scheduled.front().map(|&(due, _)| due);
        earlier(earlier(self.shared.clock.next_deadline(), self.shared.net.next_deadline()), action)
    }

    pub(super) fn move_clock(&mut self, to: Time) {
        if to > self.now {
            (self.now, self.polls_at_this_instant) = (to, 0);
        }
        self.shared.net.advance(self.now);
        self.shared.clock.advance(self.now);
        self.catch_up();
    }

    /// Checks the new journal entries and runs the actions that are due, until neither is left.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        loop {
            if self.shared.has_unread() {
                self.read_new_entries();
            }
            if !self.run_due_action() && !self.produce() {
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

    fn read_new_entries(&mut self) {
        let mut new_entries = std::mem::take(&mut self.new_entries);
        self.shared.read_into(&mut new_entries);
        for (position, entry) in new_entries.iter().enumerate() {
            if let Err(problem) = self.read(entry) {
                self.journal.extend_from_slice(&new_entries[..=position]);
                self.fail(*problem);
            }
        }
        if !self.keeps_all {
            new_entries.retain(|(_, event)| !matches!(event, Event::Observed { .. }));
        }
        self.journal.append(&mut new_entries);
        self.new_entries = new_entries;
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
        self.entries += 1;
        checkers::check_and_apply(&mut self.facts, entry)?;
        if let Event::JobEnded { results, .. } = &entry.1
            && let Some(error) = missing_reactor(results)
        {
            return Err(
                Problem::escaped(format_args!("a handler called into tokio: {error}")).into()
            );
        }
        self.producer.observe(&entry.1);
        self.react(&entry.1);
        Ok(())
    }

    /// Finds a handler that waits although no simulated timer or message is left to wake it.
    fn unwakeable_handler(&self) -> Option<Problem> {
        let facts = &self.facts;
        if self.shared.clock.next_deadline().is_some() || !self.scheduled.is_empty() {
            return None;
        }
        let &job = facts.live_subscriptions().find_map(|own| own.running.first())?;
        let nothing_can_wake = self.with_net(|net| {
            let mut backlog = liveness::backlog(facts, net);
            net.is_quiet()
                && !backlog
                    .any(|(name, _)| facts.subscriptions.iter().any(|own| own.has_bucket(name)))
        });
        let &delivery = facts.jobs[job].deliveries.first().filter(|_| nothing_can_wake)?;
        let text = format!(
            "the handler of {} waits, and no simulated timer or message is left to wake it. It is \
             deadlocked, or waits for something outside the simulator.\n{STAY_INSIDE}",
            facts.name(delivery)
        );
        Some(Problem::new(FailureKind::Escaped, text))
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
        Problem::new(FailureKind::Stuck, text)
    }
}

/// Finds tokio's "no reactor" panic. Leveret turns a handler's panic into a retry, which would hide
/// it.
fn missing_reactor(results: &Results) -> Option<&str> {
    let mut errors = results.iter().filter_map(|(_, error)| error.as_deref());
    errors.find(|error| error.contains("the context of a Tokio"))
}
