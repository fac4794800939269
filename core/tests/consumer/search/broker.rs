//! A queue, its one consumer, and what has become of each message.

use leveret_core::{Settlement, Tag};

use crate::harness::{Checked, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Message {
    pub(super) id: usize,
    pub(super) attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Broker {
    ready: Vec<Message>,
    unacked: Vec<(Tag, Message)>,
    last_tag: u64,
    pub(super) consuming: bool,
    /// For each message, whether its work is done or it is in the dead-letter queue.
    pub(super) done: Vec<bool>,
}

impl Broker {
    pub(super) fn new(messages: usize) -> Self {
        Self {
            ready: (0..messages).map(|id| Message { id, attempt: 1 }).collect(),
            unacked: Vec::new(),
            last_tag: 0,
            consuming: false,
            done: vec![false; messages],
        }
    }

    pub(super) fn can_deliver(&self, prefetch_count: usize) -> bool {
        self.consuming && !self.ready.is_empty() && self.unacked.len() < prefetch_count
    }

    pub(super) fn deliver(&mut self) -> (Tag, Message) {
        self.last_tag += 1;
        let delivery = (Tag(self.last_tag), self.ready.remove(0));
        self.unacked.push(delivery);
        delivery
    }

    pub(super) fn settle(&mut self, settlement: Settlement) -> Checked {
        let (tag, multiple, requeue) = match settlement {
            Settlement::Ack { tag, multiple } => (tag, multiple, false),
            Settlement::Reject { tag, requeue } | Settlement::Nack { tag, requeue } => {
                (tag, false, requeue)
            }
        };
        let place = self.unacked.iter().position(|&(other, _)| other == tag);
        let place = place.ok_or("the broker closes the channel for an unknown tag")?;
        let (_, message) = self.unacked.remove(place);
        if requeue {
            self.requeue(message);
        } else if multiple {
            self.unacked.drain(..place);
        }
        let held = |id| {
            self.ready.iter().chain(self.unacked.iter().map(|(_, it)| it)).any(|it| it.id == id)
        };
        ensure((0..self.done.len()).all(|id| self.done[id] || held(id)), "no message is lost")
    }

    /// A bucket's delay is the search's own freedom to deliver late.
    pub(super) fn retry(&mut self, message: Message) {
        self.ready.push(Message { attempt: message.attempt + 1, ..message });
    }

    pub(super) fn close_channel(&mut self) {
        for (_, message) in std::mem::take(&mut self.unacked) {
            self.requeue(message);
        }
        (self.consuming, self.last_tag) = (false, 0);
    }

    pub(super) fn has_unacked(&self) -> bool {
        !self.unacked.is_empty()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.ready.is_empty() && !self.has_unacked() && !self.done.contains(&false)
    }

    /// A classic queue puts it back in its old place.
    fn requeue(&mut self, message: Message) {
        self.ready.push(message);
        self.ready.sort_by_key(|message| (message.attempt, message.id));
    }
}
