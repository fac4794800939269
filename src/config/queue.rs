use std::hash::Hash;
use std::time::Duration;

use leveret_core::message::{Message, Value};

use super::given::{Section, whole};
use super::{Binding, Breaker, OnFailure, Partition, Partitioner, QueueType, Retention, Retry};

/// The settings of one queue.
///
/// ```
/// use leveret::config::{Partition, Queue, QueueType};
///
/// let queue = Queue::new("payments")
///     .queue_type(QueueType::Quorum)
///     .concurrency(16)
///     .prefetch_count(64)
///     .single_active_consumer(true)
///     .partition_by(Partition::header("account"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Queue(pub(super) Section);

/// Who declares a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// Leveret declares the queue and its bindings.
    #[default]
    Managed,
    /// Someone else does. Leveret declares only the retry buckets and the dead-letter queue.
    External,
}

impl Topology {
    pub(super) const fn name(self) -> &'static str {
        match self {
            Self::Managed => "managed",
            Self::External => "external",
        }
    }
}

impl Queue {
    /// The defaults, for the queue `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self(Section::default().with("name", name.into()))
    }

    /// The most handlers at once, from 1 to 1,024. The default is 1.
    pub fn concurrency(self, handlers: impl TryInto<i64>) -> Self {
        Self(self.0.with("concurrency", whole(handlers)))
    }

    /// The most unacknowledged deliveries, from 1 to 4,096. The default is 10.
    pub fn prefetch_count(self, deliveries: impl TryInto<i64>) -> Self {
        Self(self.0.with("prefetch_count", whole(deliveries)))
    }

    /// The most deliveries that dispatch looks at, from 1 to the default, `prefetch_count`.
    pub fn delivery_buffer_capacity(self, deliveries: impl TryInto<i64>) -> Self {
        Self(self.0.with("delivery_buffer_capacity", whole(deliveries)))
    }

    /// A longer body is refused unread. It is at most 16 MiB, and the default is 1 MiB.
    pub fn max_message_size_bytes(self, bytes: i64) -> Self {
        Self(self.0.with("max_message_size_bytes", bytes))
    }

    /// A handler that runs longer is dropped, and its outcome is a retry. The default is no limit.
    pub fn handler_timeout(self, timeout: Duration) -> Self {
        Self(self.0.with("handler_timeout", timeout))
    }

    /// How long handlers may run on after their channel is lost. The default is 5 seconds.
    pub fn recovery_grace(self, grace: Duration) -> Self {
        Self(self.0.with("recovery_grace", grace))
    }

    /// The type of the queue and of its dead-letter queue. A file calls this `type`.
    pub fn queue_type(self, queue_type: QueueType) -> Self {
        Self(self.0.with("type", queue_type.name()))
    }

    /// How often a quorum queue redelivers a message before dead-lettering it. The default is 20.
    pub fn delivery_limit(self, redeliveries: impl TryInto<i64>) -> Self {
        Self(self.0.with("delivery_limit", whole(redeliveries)))
    }

    /// Makes a classic queue a priority queue, whose highest priority is from 1 to 255.
    pub fn max_priority(self, priority: impl TryInto<i64>) -> Self {
        Self(self.0.with("max_priority", whole(priority)))
    }

    /// Who declares the queue.
    pub fn topology(self, topology: Topology) -> Self {
        Self(self.0.with("topology", topology.name()))
    }

    /// Who looks after a failed delivery. The default is [`OnFailure::Handoff`].
    pub fn on_failure(self, policy: OnFailure) -> Self {
        let name = if policy == OnFailure::Reject { "reject" } else { "handoff" };
        Self(self.0.with("on_failure", name))
    }

    /// Adds a binding.
    pub fn binding(self, binding: Binding) -> Self {
        Self(self.0.push("bindings", binding.0))
    }

    /// Adds a queue argument that has no key of its own, such as `x-message-ttl`.
    pub fn argument(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Self(self.0.with_inner("arguments", name, value.into()))
    }

    /// Whether the broker gives the queue to one replica at a time. The default is `false`.
    pub fn single_active_consumer(self, single: bool) -> Self {
        Self(self.0.with("single_active_consumer", single))
    }

    /// Handles the deliveries of one key one at a time, in order.
    pub fn partition_by(self, partition: Partition) -> Self {
        Self(self.0.with("partition_by", partition.0))
    }

    /// Like [`partition_by`](Self::partition_by), with a key that `key` works out. It runs as each
    /// delivery arrives, so it should be quick. A delivery with no key is unordered.
    ///
    /// ```
    /// let queue = leveret::config::Queue::new("events")
    ///     .partition_with(|message| message.routing_key.split('.').nth(1)?.parse::<u64>().ok());
    /// ```
    pub fn partition_with<K: Hash>(
        self,
        key: impl Fn(&Message) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.with("partition_by", Partitioner::with(key)))
    }

    /// The most messages that start in a second, from 0.01 to 1,000,000, in each replica. The
    /// default is no limit.
    pub fn rate_limit(self, per_second: impl Into<f64>) -> Self {
        Self(self.0.with("rate_limit", per_second.into()))
    }

    /// How many messages the rate limit lets start at once after a lull, from 1 to 4,096. The
    /// default is 1.
    pub fn rate_burst(self, messages: impl TryInto<i64>) -> Self {
        Self(self.0.with("rate_burst", whole(messages)))
    }

    /// Turns the breaker on.
    pub fn breaker(self, breaker: Breaker) -> Self {
        Self(self.0.with("breaker", breaker.0))
    }

    /// How failed deliveries are tried again.
    pub fn retry(self, retry: Retry) -> Self {
        Self(self.0.with("retry", retry.0))
    }

    /// How much the queue, its buckets and its dead-letter queue may hold.
    pub fn retention(self, retention: Retention) -> Self {
        Self(self.0.with("retention", retention.0))
    }
}
