//! The machine and the broker together, and every move that either can make.

use leveret_core::channel::{ChannelEvent, Command, Role, Step, Target};
use leveret_core::consumer::{
    Action, Arrival, Cause, Control, Input, Intake, Key, Publication, Ticket, Timer, Verdict,
};
use leveret_core::{Confirm, FaultKind, PublishId};

use super::Search;
use super::broker::{Broker, Message};
use crate::harness::{Checked, Event, Harness, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    /// The caller polls and claims. Any number of other moves may come first.
    PollAll,
    /// The broker answers a request or a close, or all the steps of an opening.
    Answer(Role),
    Deliver,
    Finish(Ticket),
    Confirm(PublishId),
    /// The client hears of a cut.
    Notice,
    /// A backoff, a retry delay, a batch's wait, a hold or the breaker's pause ends.
    Wait,
    Resume,
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Fail(Ticket),
    Return(PublishId),
    /// The broker requeues everything, and what the client writes is lost.
    Cut,
    CutPublisher,
    Cancel,
    /// Whatever the machine waits for comes too late.
    Hang,
    Shutdown,
    Control(Control),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct World {
    pub(super) harness: Harness,
    broker: Broker,
    /// The latest generation's messages, by tag.
    delivered: Vec<Message>,
    /// The message whose ticket last named each slot.
    slots: Vec<Option<Message>>,
    /// Each unconfirmed publish, with how many of its messages the broker has yet to take.
    published: Vec<(PublishId, Publication, Message, u16)>,
    cut: bool,
    needs_poll: bool,
    faults_left: u8,
    /// With this in the state no run can revisit one, so if the search ends, every run ends.
    moves: u32,
    pub(super) broken: Option<&'static str>,
}

impl World {
    pub(super) fn new(search: &Search) -> Self {
        Self {
            harness: Harness::new(search.settings.clone(), 7),
            broker: Broker::new(search.messages),
            delivered: Vec::new(),
            slots: vec![None; search.settings.prefetch_count.get().into()],
            published: Vec::new(),
            cut: false,
            needs_poll: true,
            faults_left: search.faults,
            moves: 0,
            broken: None,
        }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.broker.is_drained() && self.broker.consuming && self.harness.observer.open_count() == 0
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.harness.machine.is_stopped() && !self.broker.has_unacked()
    }

    pub(super) fn healthy_moves(&self) -> Vec<Move> {
        let observer = &self.harness.observer;
        let can_answer = |role| observer.channel(role).answer().is_some();
        let delay = matches!(
            self.timer(),
            Some(
                Timer::Backoff(_)
                    | Timer::RetryDelay(_)
                    | Timer::Stall
                    | Timer::Batch
                    | Timer::Return
                    | Timer::Breaker
            )
        );
        let possible = [
            (Move::PollAll, self.needs_poll),
            (Move::Answer(Role::Consumer), can_answer(Role::Consumer) && !self.cut),
            (Move::Answer(Role::Publisher), can_answer(Role::Publisher)),
            (Move::Deliver, self.broker.can_deliver(observer.settings.prefetch_count.get().into())),
            (Move::Notice, self.cut),
            (Move::Wait, delay),
            (Move::Resume, observer.intake() == Intake::Paused),
        ];
        let moves: Vec<_> = (possible.into_iter().filter_map(|(it, can)| can.then_some(it)))
            .chain(observer.jobs.tickets().map(Move::Finish))
            .chain(observer.unconfirmed().into_iter().map(Move::Confirm))
            .collect();
        // A publish can be left waiting for a backoff that ends after some timeout.
        let publishing = || self.harness.machine.status().stages.publishing > 0;
        if moves.is_empty() && self.timer().is_some() && publishing() {
            vec![Move::Wait]
        } else {
            moves
        }
    }

    pub(super) fn faults(&self, search: &Search, healthy: &[Move]) -> Vec<Fault> {
        if self.faults_left == 0 || self.harness.machine.is_stopped() {
            return Vec::new();
        }
        let observer = &self.harness.observer;
        let possible = [
            (Fault::Cut, observer.consumer.is_up() && !self.cut),
            (Fault::CutPublisher, observer.publisher.is_up()),
            (Fault::Cancel, self.broker.consuming),
            (Fault::Hang, self.timer().is_some() && !healthy.contains(&Move::Wait)),
            (Fault::Shutdown, !observer.is_stopping()),
        ];
        (possible.into_iter().filter_map(|(it, possible)| possible.then_some(it)))
            .chain(observer.jobs.tickets().map(Fault::Fail))
            .chain(observer.unconfirmed().into_iter().map(Fault::Return))
            .chain(search.controls.iter().copied().map(Fault::Control))
            .collect()
    }

    pub(super) fn make(&mut self, search: &Search, chosen: Move) -> Checked {
        self.moves += 1;
        ensure(self.moves < 500, "every run ends")?;
        let consumer = &self.harness.observer.consumer;
        match chosen {
            Move::PollAll => return self.poll_all(),
            Move::Answer(role) => self.answer(role)?,
            Move::Deliver => {
                let (tag, message) = self.broker.deliver();
                self.delivered.push(message);
                let (generation, key) = (consumer.generation, Some(key(message.id)));
                let arrival = Arrival {
                    generation,
                    tag,
                    bytes: 1,
                    key,
                    attempt: message.attempt,
                    returns: 0,
                };
                self.harness.handle(Input::Delivered(arrival))?;
            }
            Move::Finish(ticket) => {
                let Message { id, .. } = self.message(ticket);
                self.broker.done[id] |= search.success == Verdict::Ack;
                self.harness.handle(Input::Finished {
                    ticket,
                    verdict: search.success,
                    output_bytes: 0,
                })?;
            }
            Move::Confirm(id) => self.confirm(id, Confirm::Taken)?,
            Move::Notice => {
                self.cut = false;
                self.harness.handle(consumer.end(FaultKind::Disconnected))?;
            }
            Move::Wait => self.wait(),
            Move::Resume => self.harness.handle(Input::Control(Control::Resume))?,
            Move::Fault(fault) => self.inject(fault)?,
        }
        // Polling is a move of its own only when it would do something.
        let action = self.harness.machine.clone().poll_action(self.harness.now);
        self.needs_poll = search.lazy && (action.is_some() || self.harness.claimable() > 0);
        self.harness.history.clear();
        if self.needs_poll { Ok(()) } else { self.poll_all() }
    }

    fn inject(&mut self, fault: Fault) -> Checked {
        self.faults_left -= 1;
        let observer = &self.harness.observer;
        let input = match fault {
            Fault::Fail(ticket) => {
                let verdict = Verdict::Retry { cause: Cause::Error, after: None };
                Input::Finished { ticket, verdict, output_bytes: 0 }
            }
            Fault::Return(id) => return self.confirm(id, Confirm::Returned),
            Fault::Cut => {
                self.cut = true;
                self.broker.close_channel();
                return Ok(());
            }
            Fault::CutPublisher => observer.publisher.end(FaultKind::Disconnected),
            Fault::Cancel => {
                self.broker.consuming = false;
                observer.consumer.event(ChannelEvent::Cancelled)
            }
            Fault::Hang => {
                self.wait();
                return Ok(());
            }
            Fault::Shutdown => Input::Shutdown,
            Fault::Control(control) => Input::Control(control),
        };
        self.harness.handle(input)
    }

    fn timer(&self) -> Option<Timer> {
        self.harness
            .machine
            .deadline(self.harness.now)
            .filter(|_| !self.needs_poll)
            .map(|(_, why)| why)
    }

    fn wait(&mut self) {
        self.harness.now = self.harness.deadline().expect("there is a timer");
    }

    fn message(&self, ticket: Ticket) -> Message {
        self.delivered[usize::try_from(ticket.tag.0 - 1).expect("tags are small")]
    }

    fn answer(&mut self, role: Role) -> Checked {
        while let Some(input) = self.harness.observer.channel(role).answer() {
            let step = self.harness.observer.channel(role).asked();
            match (role, step) {
                (Role::Consumer, None) => self.broker.close_channel(),
                (_, Some(Step::Consume)) => self.broker.consuming = true,
                (_, Some(Step::Cancel)) => self.broker.consuming = false,
                _ => {}
            }
            self.harness.handle(input)?;
            if !matches!(step, Some(Step::Connect | Step::OpenChannel | Step::Qos)) {
                break;
            }
            self.poll_all()?;
        }
        Ok(())
    }

    fn confirm(&mut self, id: PublishId, confirm: Confirm) -> Checked {
        let sent = self.published.iter_mut().find(|sent| sent.0 == id.part(0));
        let (_, publication, message, untaken) = sent.expect("it was published");
        *untaken -= u16::from(confirm == Confirm::Taken);
        match (publication, untaken) {
            (Publication::Copy { target: Target::Bucket(_), .. }, 0) => self.broker.retry(*message),
            (_, 0) => self.broker.done[message.id] = true,
            _ => {}
        }
        self.harness
            .handle(self.harness.observer.publisher.event(ChannelEvent::Confirmed(id, confirm)))
    }

    fn poll_all(&mut self) -> Checked {
        self.needs_poll = false;
        self.harness.poll_all()?;
        for (_, event) in std::mem::take(&mut self.harness.history) {
            match event {
                Event::Job(tickets) => tickets.into_iter().try_for_each(|it| self.start(it))?,
                Event::Action(action) => self.carry_out(action)?,
                Event::Input(..) => {}
            }
        }
        let unconfirmed = self.harness.observer.unconfirmed();
        self.published.retain(|sent| unconfirmed.iter().any(|id| id.part(0) == sent.0));
        Ok(())
    }

    fn start(&mut self, ticket: Ticket) -> Checked {
        let message = self.message(ticket);
        self.slots[ticket.slot.index()] = Some(message);
        let in_order = (0..message.id).all(|id| key(id) != key(message.id) || self.broker.done[id]);
        ensure(
            in_order || !self.harness.observer.settings.keyed,
            "a key's order outlives its generation",
        )
    }

    fn carry_out(&mut self, action: Action) -> Checked {
        match action {
            Action::Settle { settlement, .. } if !self.cut => self.broker.settle(settlement)?,
            Action::Publish { id, slot, publication, .. } => {
                let message = self.slots[slot.index()].ok_or("a publish follows a ticket")?;
                self.published.push((id, publication, message, publication.messages().get()));
            }
            Action::Channel { role: Role::Consumer, command, .. } => match command {
                Command::Step(Step::Connect) => {
                    self.delivered.clear();
                    self.slots.fill(None);
                }
                Command::Step(_) => {}
                Command::Close => self.broker.consuming = false,
                Command::Abort => self.broker.close_channel(),
            },
            _ => {}
        }
        Ok(())
    }
}

/// The third message has a key of its own, and the others share one.
fn key(id: usize) -> Key {
    Key(u64::from(id == 2))
}
