//! The handlers that have started, until their tickets come back.

use leveret_core::Time;
use leveret_core::consumer::{Settings, SlotId, Ticket};

use super::{Checked, ensure};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Job {
    tickets: Vec<Ticket>,
    last: Ticket,
    timeout: Option<Time>,
    /// One ticket of a batch is back, so its handler has ended.
    ended: bool,
    dropped: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Jobs(Vec<Job>);

impl Jobs {
    /// The tickets that are out, oldest first.
    pub(crate) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.0.iter().flat_map(|job| job.tickets.iter().copied())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn running(&self) -> usize {
        self.0.iter().filter(|job| !job.ended).count()
    }

    pub(super) fn start(&mut self, now: Time, settings: &Settings, tickets: &[Ticket]) -> Checked {
        ensure(self.running() < settings.concurrency.get().into(), "1: running ≤ concurrency")?;
        ensure(tickets.len() <= settings.batch.size.get().into(), "a batch keeps to its size")?;
        let timeout = settings.timeouts.handler.map(|timeout| now + timeout);
        let last = *tickets.last().ok_or("a job has a member")?;
        self.0.push(Job { tickets: tickets.to_vec(), last, timeout, ended: false, dropped: false });
        Ok(())
    }

    pub(super) fn ends_its_job(&self, ticket: Ticket) -> bool {
        self.0.iter().any(|job| job.last == ticket)
    }

    /// Whether the ticket was out.
    pub(super) fn take_back(&mut self, ticket: Ticket) -> bool {
        let Some(job) = self.0.iter_mut().find(|job| job.tickets.contains(&ticket)) else {
            return false;
        };
        job.ended = true;
        job.tickets.retain(|&other| other != ticket);
        self.0.retain(|job| !job.tickets.is_empty());
        true
    }

    pub(super) fn time_out(&mut self, now: Time, slot: SlotId) -> Checked {
        let job = self.0.iter_mut().find(|job| job.tickets.iter().any(|it| it.slot == slot));
        let timeout = job.and_then(|job| job.timeout.take());
        ensure(timeout.is_some_and(|time| time <= now), "a handler times out once, and not early")
    }

    pub(super) fn drop_all(&mut self) {
        self.0.iter_mut().for_each(|job| job.dropped = true);
    }

    /// When a running handler must next be timed out or dropped.
    pub(super) fn wake_by(&self, drop_at: Option<Time>) -> Option<Time> {
        let running = self.0.iter().filter(|job| !job.ended);
        running.flat_map(|job| [job.timeout, drop_at.filter(|_| !job.dropped)]).flatten().min()
    }
}
