//! Publishes to the broker and inspects it without a connection. Declarations are in `topology`.

use std::iter::from_fn;
use std::sync::Arc;

use leveret_core::Confirm;
use leveret_core::message::Message;
use leveret_core::port::{Fault, Flaw};

use super::ready::QueuedMessage;
use super::{Broker, ChannelId, ConnectionId, MessageId, QueueId, Record, flaw_of};

/// How much a queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Depth {
    /// Messages that wait for a consumer.
    pub ready: usize,
    /// Messages that are delivered and not yet settled.
    pub unacked: usize,
    /// Dead letters that it keeps until their route takes them.
    pub held: usize,
    /// Its consumers, standbys included.
    pub consumers: usize,
}

impl Depth {
    /// All of its messages.
    #[must_use]
    pub fn messages(self) -> usize {
        self.ready + self.unacked + self.held
    }
}

/// A message in a queue.
#[derive(Clone, Debug, PartialEq)]
pub struct MessageInQueue {
    pub id: MessageId,
    pub message: Arc<Message>,
    /// How often it has been delivered and has come back.
    pub returns: u32,
}

impl MessageInQueue {
    fn of(entry: &QueuedMessage) -> Self {
        Self { id: entry.id, message: Arc::clone(&entry.message), returns: entry.returns }
    }
}

impl Broker {
    /// A mandatory publish that no fault or alarm affects, and that may name any `user_id`. Its
    /// headers may nest deeper than Leveret reads, as another client's can.
    pub fn publish(&mut self, message: impl Into<Arc<Message>>) -> Result<Confirm, Fault> {
        self.publish_numbered(message.into(), None)
    }

    pub(crate) fn publish_numbered(
        &mut self,
        message: Arc<Message>,
        number: Option<usize>,
    ) -> Result<Confirm, Fault> {
        let frame_max = self.settings.frame_max;
        if !message.is_sendable(frame_max)
            && flaw_of(&message.properties, frame_max) != Some(Flaw::NestedTooDeep)
        {
            return Ok(Confirm::Unsendable);
        }
        self.check_message(&message, None)?;
        let publication = self.new_publication_id();
        self.record(Record::Published {
            publication,
            channel: None,
            content: Arc::clone(&message),
            mandatory: true,
            number,
        });
        let outcome = self.distribute(publication, message);
        self.run_queues();
        Ok(outcome)
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    /// The queue that has this name now.
    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.queue_ids.get(name).copied()
    }

    /// This works for a deleted queue too.
    pub fn queue_name(&self, queue: QueueId) -> &str {
        &self.queues[queue].name
    }

    /// The queues that exist, by name.
    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.queue_ids.values().copied()
    }

    pub fn depth(&self, queue: QueueId) -> Depth {
        let queue = &self.queues[queue];
        Depth {
            ready: queue.ready.len().try_into().unwrap_or(usize::MAX),
            unacked: queue.unacked,
            held: queue.held.len(),
            consumers: queue.consumers.len(),
        }
    }

    /// The messages that wait, in the order that they would be delivered.
    pub fn ready(&self, queue: QueueId) -> Vec<MessageInQueue> {
        let mut ready = self.queues[queue].ready.clone();
        from_fn(|| ready.pop()).map(|entry| MessageInQueue::of(&entry)).collect()
    }

    /// The messages that are delivered and not settled, by channel and then by tag.
    pub fn unacked(&self, queue: QueueId) -> Vec<MessageInQueue> {
        let all = self.channels.iter().flat_map(|channel| &channel.unacked);
        all.filter(|open| open.queue == queue).map(|open| MessageInQueue::of(&open.entry)).collect()
    }

    /// The channels that consume from a queue. A single active consumer comes first.
    pub fn consumers(&self, queue: QueueId) -> impl Iterator<Item = ChannelId> {
        self.queues[queue].consumers.iter().copied()
    }

    /// The connections that the broker believes to be open.
    pub fn open_connections(&self) -> impl Iterator<Item = ConnectionId> {
        (0..self.connections.len()).map(ConnectionId).filter(|&id| self.connections[id].open)
    }

    /// The channels that the broker believes to be open.
    pub fn open_channels(&self) -> impl Iterator<Item = ChannelId> {
        (0..self.channels.len()).map(ChannelId).filter(|&id| self.channels[id].open)
    }

    pub fn connection_of(&self, channel: ChannelId) -> ConnectionId {
        self.channels[channel].connection
    }
}
