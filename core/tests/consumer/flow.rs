//! A machine at work for a long time, over a link with a round trip. No observer watches it, so
//! that a run can have many messages.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use leveret_core::channel::{ChannelEvent, Command, Generation, Role, Step, Target};
use leveret_core::consumer::{
    Action, Address, Arrival, Bottleneck, Cause, Consumer, Input, Key, Publication, SlotUpdate,
    Verdict,
};
use leveret_core::{Confirm, FaultKind, Settlement, Tag, Time};

use crate::harness::event;
use crate::script::settings::{parse, span};

#[derive(Clone, Copy, Debug)]
struct Message {
    id: u64,
    attempt: u32,
    returns: u32,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    ToMachine(Input),
    Deliver(Arrival, Message),
    /// With the prefetch count in force.
    ToBroker(Action, u16),
    Enqueue(Message),
    Produce(Duration),
    Wake,
}

/// A classic queue that counts each message's returns as a quorum queue does, and its consumer.
pub(crate) struct Flow {
    machine: Consumer,
    now: Time,
    events: BTreeMap<(Time, u64), Event>,
    serial: u64,
    wakes_at: Option<Time>,
    slots: HashMap<usize, Message>,

    ready: VecDeque<Message>,
    unacked: BTreeMap<Tag, Message>,
    produced: u64,
    last_tag: u64,
    consumer: Option<(Generation, u16)>,

    pub(crate) round_trip: Duration,
    pub(crate) handler_time: Duration,
    pub(crate) confirm_time: Duration,
    pub(crate) timer_lag: Duration,
    pub(crate) keys: u64,
    /// From a message's number.
    pub(crate) verdict: fn(u64) -> Verdict,
    pub(crate) started: u64,
    pub(crate) most_returns: u32,
}

pub(crate) const ERROR: Verdict = Verdict::Retry { cause: Cause::Error, after: None };
pub(crate) const REPLY: Verdict = Verdict::Reply(Address::Fixed);

impl Flow {
    /// `options` are those of a story.
    pub(crate) fn new(options: &str, backlog: u64) -> Self {
        let mut flow = Self {
            machine: Consumer::new(parse(options), 7),
            now: Time::ZERO,
            events: BTreeMap::new(),
            serial: 0,
            wakes_at: None,
            slots: HashMap::new(),
            ready: (0..backlog).map(|id| Message { id, attempt: 1, returns: 0 }).collect(),
            unacked: BTreeMap::new(),
            produced: backlog,
            last_tag: 0,
            consumer: None,
            round_trip: span("2ms"),
            handler_time: span("1ms"),
            confirm_time: Duration::ZERO,
            timer_lag: Duration::ZERO,
            keys: u64::MAX,
            verdict: |_| Verdict::Ack,
            started: 0,
            most_returns: 0,
        };
        flow.after(Duration::ZERO, Event::Wake);
        flow
    }

    pub(crate) fn machine(&self) -> &Consumer {
        &self.machine
    }

    /// The messages that the broker could give to another consumer.
    pub(crate) fn backlog(&self) -> usize {
        self.ready.len()
    }

    pub(crate) fn produce_every(&mut self, interval: &str) {
        self.after(Duration::ZERO, Event::Produce(span(interval)));
    }

    pub(crate) fn give(&mut self, input: Input) {
        self.after(Duration::ZERO, Event::ToMachine(input));
    }

    pub(crate) fn run(&mut self, time: &str) {
        let end = self.now + span(time);
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            let event = next.remove();
            self.happen(event);
        }
        self.now = end;
    }

    /// How many of a hundred readings give this diagnosis, once the flow has settled.
    pub(crate) fn readings_of(&mut self, bottleneck: Bottleneck) -> usize {
        self.run("1s");
        let mut read = || {
            self.run("13700us");
            self.machine.diagnose(self.now)
        };
        (0..100).filter(|_| read() == bottleneck).count()
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.serial += 1;
        self.events.insert((self.now + delay, self.serial), event);
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::ToMachine(input) => drop(self.machine.handle(self.now, input)),
            Event::Deliver(arrival, message) => {
                let update = self.machine.handle(self.now, Input::Delivered(arrival));
                if let SlotUpdate::Keep(slot) = update {
                    self.slots.insert(slot.index(), message);
                }
            }
            Event::Wake => self.wakes_at = self.wakes_at.filter(|&time| time > self.now),
            Event::ToBroker(action, prefetch_count) => {
                self.serve(action, prefetch_count);
                return self.deliver();
            }
            Event::Enqueue(message) => {
                self.ready.push_back(message);
                return self.deliver();
            }
            Event::Produce(interval) => {
                self.produced += 1;
                self.after(interval, event);
                let message = Message { id: self.produced, attempt: 1, returns: 0 };
                return self.happen(Event::Enqueue(message));
            }
        }
        self.poll_all();
    }

    fn poll_all(&mut self) {
        while let Some(action) = self.machine.poll_action(self.now) {
            if let Action::Publish { slot, publication, .. } = action
                && let Publication::Copy { target: Target::Bucket(_), .. } = publication
            {
                let message = self.slots[&slot.index()];
                let copy = Message { attempt: message.attempt + 1, returns: 0, ..message };
                self.after(span("5s"), Event::Enqueue(copy));
            }
            let prefetch_count = self.machine.status().limits.prefetch_count.get();
            self.after(self.round_trip / 2, Event::ToBroker(action, prefetch_count));
        }
        let mut tickets = Vec::new();
        while self.machine.claimable(self.now) > 0 {
            self.machine.claim(self.now, |ticket| tickets.push(ticket));
        }
        for ticket in tickets {
            self.started += 1;
            let verdict = (self.verdict)(self.slots[&ticket.slot.index()].id);
            self.after(
                self.handler_time,
                Event::ToMachine(Input::Finished { ticket, verdict, output_bytes: 0 }),
            );
        }
        if let Some((due, _)) = self.machine.deadline(self.now)
            && self.wakes_at.is_none_or(|set| due + self.timer_lag < set)
        {
            self.wakes_at = Some(due + self.timer_lag);
            self.after(due.since(self.now) + self.timer_lag, Event::Wake);
        }
    }

    fn serve(&mut self, action: Action, prefetch_count: u16) {
        let back = self.round_trip / 2;
        match action {
            Action::Settle { settlement: Settlement::Ack { tag, multiple: true }, .. } => {
                self.unacked.retain(|&other, _| other > tag);
            }
            Action::Settle { settlement: Settlement::Reject { tag, requeue: true }, .. } => {
                let mut message = self.unacked.remove(&tag).unwrap();
                message.returns += 1;
                self.most_returns = self.most_returns.max(message.returns);
                self.ready.push_front(message);
            }
            Action::Settle { settlement: Settlement::Ack { tag, .. }, .. } => {
                self.unacked.remove(&tag).unwrap();
            }
            Action::Publish { id, generation, .. } => {
                let confirmed =
                    event(Role::Publisher, generation, ChannelEvent::Confirmed(id, Confirm::Taken));
                self.after(back + self.confirm_time, Event::ToMachine(confirmed));
            }
            Action::Channel { role, generation, command: Command::Step(step) } => {
                self.after(back, Event::ToMachine(event(role, generation, ChannelEvent::StepDone)));
                if step == Step::Consume {
                    (self.consumer, self.last_tag) = (Some((generation, prefetch_count)), 0);
                } else if step == Step::Cancel {
                    self.consumer = None;
                }
            }
            Action::Channel { role: role @ Role::Consumer, generation, .. } => {
                self.consumer = None;
                while let Some((_, mut message)) = self.unacked.pop_last() {
                    message.returns += 1;
                    self.most_returns = self.most_returns.max(message.returns);
                    self.ready.push_front(message);
                }
                let ended = event(role, generation, ChannelEvent::Ended(FaultKind::Requested));
                self.after(back, Event::ToMachine(ended));
            }
            Action::Forget(_) | Action::DropHandlers => {}
            _ => panic!("a flow does not lead to {action:?}"),
        }
    }

    fn deliver(&mut self) {
        while let Some((generation, prefetch_count)) = self.consumer
            && self.unacked.len() < prefetch_count.into()
            && let Some(message) = self.ready.pop_front()
        {
            self.last_tag += 1;
            let (tag, key) = (Tag(self.last_tag), Some(Key(message.id % self.keys)));
            self.unacked.insert(tag, message);
            let arrival = Arrival {
                generation,
                tag,
                bytes: 1,
                key,
                attempt: message.attempt,
                returns: message.returns,
            };
            self.after(self.round_trip / 2, Event::Deliver(arrival, message));
        }
    }
}
