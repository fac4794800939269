//! A consumer whose every call is checked.
//!
//! This folder needs only `leveret-core` and `postcard` with `alloc`, so a fuzz target can include
//! this file by `#[path]` and call [`run_bytes`].

mod channel;
mod delivery;
mod intake;
mod jobs;
mod ledger;
mod moves;
mod observer;
mod publishes;
mod run;

use leveret_core::Time;
use leveret_core::channel::{ChannelEvent, Generation, Role};
use leveret_core::consumer::{Action, Consumer, Input, Settings, SlotUpdate, Ticket};

pub(crate) use self::moves::{MOVE_BYTES, SETTINGS_BYTES};
pub(crate) use self::observer::Observer;
pub(crate) use self::run::{Run, run_bytes};

/// More actions than this at one moment, or more moves than this to recover, is a loop.
const BUDGET: usize = 300;

/// The error is the rule that was broken.
pub(crate) type Checked<T = ()> = Result<T, &'static str>;

pub(crate) fn ensure(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

pub(crate) fn event(role: Role, generation: Generation, event: ChannelEvent) -> Input {
    Input::Channel { role, generation, event }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Event {
    Input(Input, SlotUpdate),
    Action(Action),
    Job(Vec<Ticket>),
}

/// A machine, its clock, and an observer that sees every call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Harness {
    pub(crate) machine: Consumer,
    pub(crate) observer: Observer,
    pub(crate) now: Time,
    pub(crate) history: Vec<(Time, Event)>,
}

impl Harness {
    pub(crate) fn new(settings: Settings, seed: u64) -> Self {
        let machine = Consumer::new(settings.clone(), seed);
        Self { machine, observer: Observer::new(settings), now: Time::ZERO, history: Vec::new() }
    }

    pub(crate) fn handle(&mut self, input: Input) -> Checked {
        let update = self.machine.handle(self.now, input);
        self.history.push((self.now, Event::Input(input, update)));
        self.observer.saw_input(self.now, input, update)?;
        self.audit()
    }

    pub(crate) fn poll(&mut self) -> Checked<Option<Action>> {
        let action = self.machine.poll_action(self.now);
        self.history.extend(action.map(|action| (self.now, Event::Action(action))));
        self.observer.saw_intake(self.now, self.machine.status().intake)?;
        // These actions can come before a later timer that is also due has been looked at.
        let is_early =
            matches!(action, Some(Action::Forget(_) | Action::TimeOut(_) | Action::DropHandlers));
        self.observer.saw_time(self.now, self.machine.deadline(self.now).filter(|_| is_early));
        self.observer.saw_poll(self.now, action)?;
        self.audit()?;
        if action.is_none() {
            self.observer.saw_rest(self.now, self.deadline(), self.machine.is_stopped())?;
            self.observer.saw_claimable(self.now, self.deadline(), self.claimable())?;
        }
        Ok(action)
    }

    /// Whether a job has started.
    pub(crate) fn claim(&mut self) -> Checked<bool> {
        let claimable = self.claimable();
        let (quiet, deadline) = (self.machine.claims_are_quiet(), self.deadline());
        let mut tickets = Vec::new();
        self.machine.claim(self.now, |ticket| tickets.push(ticket));
        let after = (self.deadline(), self.claimable());
        ensure(
            !quiet || after == (deadline, claimable.saturating_sub(1)),
            "a quiet claim is no news",
        )?;
        ensure(
            tickets.is_empty() == (claimable == 0),
            "claimable is 0 just when a claim is empty",
        )?;
        if tickets.is_empty() {
            return Ok(false);
        }
        self.history.push((self.now, Event::Job(tickets.clone())));
        self.observer.saw_claim(self.now, &tickets)?;
        self.audit()?;
        Ok(true)
    }

    /// Polls and claims until there is nothing more, as a prompt caller does.
    pub(crate) fn poll_all(&mut self) -> Checked {
        for _ in 0..BUDGET {
            if self.poll()?.is_none() && !self.claim()? {
                return self.check_soundness();
            }
        }
        Err("10: no loop spins without time passing")
    }

    /// This is too slow to follow every call of a search.
    fn check_soundness(&self) -> Checked {
        ensure(self.machine.is_sound(), "the machine is sound")
    }

    fn audit(&self) -> Checked {
        self.observer.audit(&self.machine.status())?;
        self.observer.audit_age(self.machine.oldest_arrival())
    }

    pub(crate) fn claimable(&self) -> u16 {
        self.machine.claimable(self.now)
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.machine.deadline(self.now).map(|(time, _)| time)
    }
}
