//! A publisher with a clock, whose actions read as text.

use std::collections::BTreeMap;
use std::time::Duration;

use leveret_core::channel::{ChannelEvent, Command, Generation, Purpose, Timeouts};
use leveret_core::publish::publisher::{Action, Admission, MessageId, Publisher};
use leveret_core::{Confirm, FaultKind, PublishId, Time};

pub(crate) struct Harness {
    pub(crate) publisher: Publisher,
    pub(crate) now: Time,
    purpose: Purpose,
    generation: Generation,
    /// The id under which each message was last sent.
    pub(crate) sent_as: BTreeMap<MessageId, PublishId>,
}

impl Harness {
    pub(crate) fn new(purpose: Purpose, window: u16) -> Self {
        let publisher =
            Publisher::new(purpose, window.try_into().unwrap(), &Timeouts::default(), 7);
        Self {
            publisher,
            now: Time::ZERO,
            purpose,
            generation: Generation(0),
            sent_as: BTreeMap::new(),
        }
    }

    /// It has messages 1 to `messages`, and has sent as many as it may.
    pub(crate) fn sending(purpose: Purpose, window: u16, messages: u64) -> Self {
        let mut harness = Self::new(purpose, window);
        (1..=messages).for_each(|id| _ = harness.submit(id));
        harness.connect();
        harness
    }

    pub(crate) fn submit(&mut self, id: u64) -> Admission {
        self.submit_bytes(id, 1)
    }

    pub(crate) fn submit_bytes(&mut self, id: u64, bytes: u32) -> Admission {
        let timeout = (self.purpose == Purpose::Calling).then_some(Duration::from_secs(30));
        self.publisher.submit(self.now, MessageId(id), bytes, timeout)
    }

    pub(crate) fn poll(&mut self) -> Option<Action> {
        let action = self.publisher.poll_action(self.now)?;
        match action {
            Action::Channel { generation, .. } => self.generation = generation,
            Action::Publish { message, id } => drop(self.sent_as.insert(message, id)),
            _ => {}
        }
        Some(action)
    }

    /// All that is due.
    pub(crate) fn actions(&mut self) -> String {
        let words = std::iter::from_fn(|| self.poll()).map(|action| match action {
            Action::Place(id) => format!("place {}", id.0),
            Action::Publish { message: id, .. } => format!("publish {}", id.0),
            Action::Finish { message: id, result, was_sent: true } => {
                format!("{} {result:?}", id.0)
            }
            Action::Finish { message: id, result, .. } => format!("{} {result:?} unsent", id.0),
            Action::Channel { command: Command::Step(step), .. } => format!("{step:?}"),
            Action::Channel { command, .. } => format!("{command:?}"),
        });
        words.collect::<Vec<_>>().join(", ")
    }

    /// Waits out the backoff, opens a channel, and gives what follows.
    pub(crate) fn connect(&mut self) -> String {
        let mut actions = self.actions();
        if actions.is_empty() {
            actions = self.wait();
        }
        assert_eq!(actions, "Connect");
        while ["Connect", "OpenChannel", "Confirms", "Consume"].contains(&actions.as_str()) {
            actions = self.step_done();
        }
        actions
    }

    pub(crate) fn wait(&mut self) -> String {
        self.now = self.publisher.deadline().expect("there is something to wait for");
        self.actions()
    }

    pub(crate) fn pass(&mut self, seconds: u64) -> String {
        self.now = self.now + Duration::from_secs(seconds);
        self.actions()
    }

    pub(crate) fn step_done(&mut self) -> String {
        self.handle(ChannelEvent::StepDone)
    }

    pub(crate) fn confirm(&mut self, id: u64, confirm: Confirm) -> String {
        self.handle(ChannelEvent::Confirmed(self.sent_as[&MessageId(id)], confirm))
    }

    pub(crate) fn end(&mut self, fault: FaultKind) -> String {
        self.handle(ChannelEvent::Ended(fault))
    }

    pub(crate) fn block(&mut self, blocked: bool) -> String {
        self.handle(ChannelEvent::Blocked(blocked))
    }

    pub(crate) fn handle(&mut self, event: ChannelEvent) -> String {
        self.publisher.handle(self.now, self.generation, event);
        self.actions()
    }
}
