//! Checks the invariants from the inputs, tickets and actions alone. A rule's number is that of
//! its invariant in `docs/architecture.md`.

mod actions;
mod inputs;
mod rest;

use leveret_core::channel::{Role, Target};
use leveret_core::consumer::{Intake, Settings, Status, Terminal, Ticket};
use leveret_core::{PublishId, Time};

use super::channel::Channel;
use super::intake::IntakeModel;
use super::jobs::Jobs;
use super::ledger::Ledger;
use super::publishes::InFlight;
use super::{Checked, ensure};

/// A generation that is to be left is kept until it is this old, at most.
const LONGEST_HOLD: std::time::Duration = std::time::Duration::from_secs(20 * 60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Observer {
    /// With the limits in force.
    pub(crate) settings: Settings,
    intake: IntakeModel,
    pub(crate) consumer: Channel,
    pub(crate) publisher: Channel,
    pub(crate) jobs: Jobs,
    in_flight: InFlight,
    /// The queues that have returned a copy.
    missing: Vec<Target>,
    ledger: Ledger,
    /// When the latest generation was lost.
    lost_at: Option<Time>,
    forget_due: bool,
    /// When a shutdown must be over.
    stop_by: Option<Time>,
    cancelled: bool,
    terminal: Option<Terminal>,
}

impl Observer {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            intake: IntakeModel::new(&settings),
            settings,
            consumer: Channel::new(Role::Consumer),
            publisher: Channel::new(Role::Publisher),
            jobs: Jobs::default(),
            in_flight: InFlight::default(),
            missing: Vec::new(),
            ledger: Ledger::default(),
            lost_at: None,
            forget_due: false,
            stop_by: None,
            cancelled: false,
            terminal: None,
        }
    }

    pub(crate) fn channel(&self, role: Role) -> &Channel {
        if role == Role::Consumer { &self.consumer } else { &self.publisher }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop_by.is_some()
    }

    pub(crate) fn intake(&self) -> Intake {
        self.intake.intake(&self.settings)
    }

    /// The end of the breaker's pause shows in no action.
    pub(super) fn saw_intake(&mut self, now: Time, intake: Intake) -> Checked {
        if matches!(intake, Intake::Open | Intake::Resizing)
            && self.idle_probe_ends().is_some_and(|time| time <= now)
        {
            self.intake.reset();
        }
        let ended = self.intake.probes_at.take_if(|_| intake == Intake::Probing);
        if ended.is_some() {
            self.intake.probing_from = now;
        }
        ensure(ended.is_none_or(|time| time <= now), "the breaker does not probe early")
    }

    /// When a probe that has nothing to try is given up.
    fn idle_probe_ends(&self) -> Option<Time> {
        let is_idle = self.intake() == Intake::Probing && self.open_count() == 0;
        let wait = self.settings.breaker?.max_pause.max(std::time::Duration::from_secs(1));
        self.consumer
            .up_at
            .filter(|_| is_idle && self.consumer.is_up())
            .map(|since| since.max(self.intake.probing_from) + wait)
    }

    pub(crate) fn open_count(&self) -> usize {
        self.ledger.open.len()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.consumer.is_up() && self.open_count() < self.settings.prefetch_count.get().into()
    }

    pub(crate) fn next_tag(&self) -> u64 {
        self.ledger.last_tag + 1
    }

    pub(super) fn saw_claim(&mut self, now: Time, tickets: &[Ticket]) -> Checked {
        ensure(!self.is_stopping(), "6: no handler starts after a stop")?;
        let live = |ticket: &Ticket| ticket.generation == self.consumer.generation;
        ensure(tickets.iter().all(live), "a ticket is of the live generation")?;
        self.intake.start(now, &self.settings, tickets.len(), self.jobs.len() == 0)?;
        self.jobs.start(now, &self.settings, tickets)?;
        self.ledger.start(now, &self.settings, tickets)
    }

    /// Compares the machine's account of itself with the observer's own.
    pub(super) fn audit(&self, status: &Status) -> Checked {
        self.ledger.audit(status)?;
        let stages = &status.stages;
        ensure(stages.open() <= self.settings.prefetch_count.get(), "1: open ≤ prefetch count")?;
        ensure(stages.buffered <= self.settings.buffer_capacity.get(), "1: buffered ≤ capacity")?;
        let permits = self.jobs.running()..=self.jobs.len();
        ensure(permits.contains(&status.jobs.into()), "the status counts the jobs")?;
        let running = self.jobs.tickets().count();
        ensure(running == usize::from(stages.running), "the status counts the tickets")?;
        let (limits, settings) = (&status.limits, &self.settings);
        ensure(
            (limits.concurrency, limits.prefetch_count, limits.buffer_capacity, limits.rate_limit)
                == (
                    settings.concurrency,
                    settings.prefetch_count,
                    settings.buffer_capacity,
                    settings.rate_limit,
                ),
            "the status shows the limits in force",
        )?;
        let intake = (status.intake, status.counters.breaker_trips);
        ensure(intake == (self.intake(), self.intake.trips), "the status shows the intake")?;
        let own = (self.consumer.generation, self.stop_by, self.terminal);
        ensure(status.stopping == self.is_stopping(), "the status shows a stop")?;
        ensure(
            own == (status.generation, status.stop_deadline, status.terminal),
            "the status is true",
        )
    }

    pub(super) fn audit_age(&self, oldest_arrival: Option<Time>) -> Checked {
        let own = self.ledger.open.first().map(|delivery| delivery.arrived.0);
        ensure(!self.consumer.is_up() || own == oldest_arrival, "the oldest arrival is true")
    }

    /// Every message that the publishing channel has yet to confirm.
    pub(crate) fn unconfirmed(&self) -> Vec<PublishId> {
        self.in_flight.sent.iter().flat_map(|sent| sent.awaited.clone()).collect()
    }

    fn confirm_deadline(&self) -> Option<Time> {
        self.in_flight
            .deadline(self.settings.timeouts.confirm)
            .filter(|_| !self.publisher.is_blocked)
    }

    /// Whether the generation is to be closed though nothing is wrong with it.
    fn is_leaving(&self) -> bool {
        !self.is_stopping()
            && (self.intake.is_draining || !matches!(self.intake(), Intake::Open | Intake::Probing))
    }

    fn is_out_of_time(&self, now: Time) -> bool {
        self.stop_by.is_some_and(|time| time <= now)
    }

    fn lose_consumer(&mut self, now: Time) {
        if self.consumer.is_up() {
            self.ledger.abandon();
            self.missing.clear();
            self.intake.is_draining = false;
            (self.lost_at, self.forget_due) = (Some(now), true);
        }
        self.consumer.leave();
    }

    /// What was in flight is owed again, and no attempt is spent.
    fn lose_publisher(&mut self) {
        self.in_flight.clear();
        self.ledger.open.iter_mut().for_each(|it| it.has_failed |= it.sent.take().is_some());
    }

    /// When running handlers have had all the time that they get.
    fn drop_at(&self) -> Option<Time> {
        let grace = self.lost_at.map(|time| time + self.settings.timeouts.recovery_grace);
        grace.into_iter().chain(self.stop_by).min()
    }
}
