//! Declares what belongs to a whole service and to none of its queues, such as its own exchanges.

use alloc::vec::Vec;

use super::{Ask, Next, Part, Pass, Topology};
use crate::channel::{ChannelEvent, Command, Generation, Lifecycle, Purpose, Step, Timeouts};
use crate::port::{Answer, Fault, Request};
use crate::{FaultKind, Time};

/// How far a [`Declarer`] has come. Nothing consumes or publishes until it is `Declared`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeclarerState {
    Declaring,
    /// The last attempt met a refusal that only an operator can mend. It is tried again all the same.
    Refused,
    #[default]
    Declared,
}

/// Something for the driver to do.
#[derive(Clone, Debug, PartialEq)]
pub enum DeclarerAction {
    Channel(Generation, Command),
    /// Send this on the channel.
    Send(Request),
    /// Tell the operator that an attempt has failed.
    Report(FailedAttempt),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedAttempt {
    pub step: Step,
    /// It is absent if the step timed out.
    pub fault: Option<Fault>,
    pub is_terminal: bool,
}

/// Opens a channel, takes a [`Topology`] through it, and closes it, with a backoff after each failure.
/// From then on the topology is the periodic check's.
#[derive(Debug)]
pub struct Declarer {
    pub topology: Topology,
    lifecycle: Lifecycle,
    state: DeclarerState,
    ask: Option<Ask>,
    is_sent: bool,
    is_complete: bool,
    failed: Option<FailedAttempt>,
}

impl Declarer {
    /// With no requests, it has nothing to do. It takes at most 65,535.
    pub fn new(requests: Vec<(Request, Part)>, timeouts: &Timeouts, seed: u64) -> Self {
        let declarations = u16::try_from(requests.len()).unwrap_or(u16::MAX);
        let is_complete = requests.is_empty();
        Self {
            topology: Topology::of_service(requests),
            lifecycle: Lifecycle::new(Purpose::Declaring { declarations }, timeouts, seed),
            state: if is_complete { DeclarerState::Declared } else { DeclarerState::Declaring },
            ask: None,
            is_sent: false,
            is_complete,
            failed: None,
        }
    }

    pub fn state(&self) -> DeclarerState {
        self.state
    }

    /// Takes an event of its channel, with the fault that ended the channel if one did. An answer
    /// to a request is a `StepDone`.
    pub fn handle(
        &mut self,
        now: Time,
        generation: Generation,
        event: ChannelEvent,
        fault: Option<Fault>,
    ) {
        if !self.lifecycle.is_current(generation) {
            return;
        }
        match (event, fault) {
            (ChannelEvent::StepDone, _) => self.on_step_done(now),
            (ChannelEvent::Ended(_), Some(fault)) => {
                let next = match self.ask.take() {
                    Some(ask) => match self.topology.on_refusal(now, &ask, fault) {
                        Next::Later(fault) if fault.kind() == FaultKind::PreconditionFailed => {
                            Next::Stop(fault)
                        }
                        next => next,
                    },
                    None => Next::Later(fault),
                };
                self.on_ended(now, next);
            }
            (ChannelEvent::LoginRefused | ChannelEvent::Refused(_), Some(fault)) => {
                self.on_ended(now, Next::Stop(fault))
            }
            _ => {}
        }
    }

    pub fn poll_action(&mut self, now: Time) -> Option<DeclarerAction> {
        if self.lifecycle.timeout().is_some_and(|time| time <= now) {
            self.note_failure(None, false);
            self.lifecycle.on_timeout(now);
        }
        if let Some(failed) = self.failed.take() {
            return Some(DeclarerAction::Report(failed));
        }
        if self.reopens_at().is_some_and(|time| time <= now) {
            self.lifecycle.open();
        }
        while let Some(command) = self.lifecycle.poll_command(now) {
            let Command::Step(Step::Declare(index)) = command else {
                return Some(DeclarerAction::Channel(self.lifecycle.generation(), command));
            };
            (self.ask, self.is_sent) = (self.topology.first_ask(Pass::Open, index.into()), false);
            if self.ask.is_none() {
                self.on_step_done(now);
            }
        }
        // The channel is closed first, since a queue may need its place under `channel_max`.
        if self.is_complete && self.lifecycle.is_down() {
            self.state = DeclarerState::Declared;
        }
        let ask = self.ask.as_ref().filter(|_| !core::mem::replace(&mut self.is_sent, true))?;
        Some(DeclarerAction::Send(Request::clone(&ask.request)))
    }

    /// When to poll again if nothing happens before.
    pub fn deadline(&self) -> Option<Time> {
        self.lifecycle.timeout().or(self.reopens_at())
    }

    fn reopens_at(&self) -> Option<Time> {
        self.lifecycle.reopens_at().filter(|_| !self.is_complete)
    }

    fn on_step_done(&mut self, now: Time) {
        if let Some(ask) = self.ask.take() {
            (self.ask, self.is_sent) = (self.topology.on_answer(&ask, &Answer::Done), false);
        }
        if self.ask.is_none()
            && self.lifecycle.on_step_done(now).is_some()
            && self.lifecycle.is_up()
        {
            self.is_complete = true;
            self.topology.on_consuming();
            self.lifecycle.close_by_choice(now);
        }
    }

    fn on_ended(&mut self, now: Time, next: Next) {
        match next {
            Next::Reopen => return self.lifecycle.reopen(now),
            Next::Later(fault) => self.note_failure(Some(fault), false),
            Next::Stop(fault) => self.note_failure(Some(fault), true),
        }
        self.lifecycle.on_ended(now);
    }

    /// The end of a channel that was already closing is no failure.
    fn note_failure(&mut self, fault: Option<Fault>, is_terminal: bool) {
        self.ask = None;
        if let Some(step) = self.lifecycle.awaited_step() {
            self.failed = Some(FailedAttempt { step, fault, is_terminal });
            self.state =
                if is_terminal { DeclarerState::Refused } else { DeclarerState::Declaring };
        }
    }
}
