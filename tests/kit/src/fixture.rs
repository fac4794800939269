//! The queue, proxy and client that a live test starts from.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::thread;

use lapin::BasicProperties;
use lapin::message::Delivery;
use leveret_core::Settlement;

use crate::{Broker, Client, Drill, ExclusiveBroker, Proxy, eventually_eq};

/// A config line for a test that needs no retry buckets, which are slow to declare.
pub const NO_RETRIES: &str = "retry.attempts = 0";

/// Names for one test's queues, and ways to reach the broker. Dropping it deletes the queues.
#[derive(Debug)]
pub struct Fixture<B = Broker> {
    /// The main queue, which does not exist until the test or its service declares it.
    pub queue: String,
    /// Its dead-letter queue.
    pub dlq: String,
    /// Goes straight to the broker.
    pub client: Client,
    /// Stands between the service and the broker.
    pub proxy: Proxy,
    /// The lease on the broker.
    pub broker: B,
}

/// How a delivery was settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they have the protocol's names")]
pub enum Settled {
    Ack,
    Reject,
    RejectRequeue,
    Nack,
    NackRequeue,
}

impl Fixture {
    /// A fixture on a broker that other tests use too.
    #[must_use]
    pub fn shared() -> Self {
        Self::on(Broker::shared(), |broker| broker)
    }
}

impl Fixture<ExclusiveBroker> {
    /// A fixture on a broker that no other test uses meanwhile.
    #[must_use]
    pub fn exclusive() -> Self {
        Self::on(Broker::exclusive(), |broker| broker)
    }
}

impl<B> Fixture<B> {
    fn on(lease: B, broker: fn(&B) -> &Broker) -> Self {
        let broker = broker(&lease);
        let (queue, client, proxy) = (broker.name("live"), broker.client(), broker.proxy());
        Self { dlq: format!("{queue}.dlq"), queue, client, proxy, broker: lease }
    }

    /// The name of the retry bucket with that delay.
    pub fn bucket(&self, delay_ms: u64) -> String {
        format!("{}.retry.{delay_ms}", self.queue)
    }

    /// A config file. Its lines are the queue's, except for `connection.*` and `service.*`.
    pub fn toml(&self, lines: &[&str]) -> String {
        let (top, queue): (Vec<_>, Vec<_>) = (lines.iter().copied())
            .partition(|line| line.starts_with("connection.") || line.starts_with("service."));
        let (url, top, queue) = (self.proxy.url(), top.join("\n"), queue.join("\n"));
        format!("connection.url = {url:?}\n{top}\n{}\n{queue}\n", entry(&self.queue))
    }

    /// Starts the drill on [`toml`](Self::toml), and waits until it is ready.
    #[track_caller]
    pub fn drill(&self, lines: &[&str]) -> Drill {
        self.launch(lines).ready()
    }

    /// Starts the drill without waiting for it.
    pub fn launch(&self, lines: &[&str]) -> Drill {
        Drill::launch(&self.toml(lines), &[])
    }

    /// Publishes the bodies to the main queue.
    #[track_caller]
    pub fn send(&self, bodies: impl IntoIterator<Item = impl Display>) {
        self.client.publish_all(&self.queue, bodies.into_iter().map(|body| body.to_string()));
    }

    /// Publishes one message to the main queue.
    #[track_caller]
    pub fn send_with(&self, properties: BasicProperties, body: impl Display) {
        self.client.publish_with("", &self.queue, properties, body.to_string());
    }

    /// How the service has settled each delivery, ordered by connection, channel and tag.
    #[track_caller]
    pub fn settled(&self) -> Vec<Settled> {
        let mut settled = BTreeMap::new();
        for sent in self.proxy.settlements() {
            let (tag, how) = match sent.settlement {
                Settlement::Ack { tag, .. } => (tag, Settled::Ack),
                Settlement::Reject { tag, requeue: false } => (tag, Settled::Reject),
                Settlement::Reject { tag, requeue: true } => (tag, Settled::RejectRequeue),
                Settlement::Nack { tag, requeue: false } => (tag, Settled::Nack),
                Settlement::Nack { tag, requeue: true } => (tag, Settled::NackRequeue),
            };
            let place = |tag| (sent.connection, sent.channel, tag);
            assert_eq!(settled.insert(place(tag.0), how), None, "{sent:?} settles a second time");
            if let Settlement::Ack { multiple: true, .. } = sent.settlement {
                for earlier in 1..tag.0 {
                    settled.entry(place(earlier)).or_insert(Settled::Ack);
                }
            }
        }
        settled.into_values().collect()
    }

    /// Waits until [`settled`](Self::settled) is exactly `expected`.
    #[track_caller]
    pub fn wait_for_settled(&self, expected: &[Settled]) {
        eventually_eq("the deliveries are settled", expected.to_vec(), || self.settled());
    }

    /// Waits until `queue` has `depth` ready messages.
    #[track_caller]
    pub fn wait_for_depth(&self, queue: &str, depth: u32) {
        eventually_eq(&format!("{queue} has that depth"), depth, || self.client.depth(queue));
    }

    /// Waits until the queue has `COUNT` messages, and removes them.
    #[track_caller]
    pub fn take<const COUNT: usize>(&self, queue: &str) -> [Delivery; COUNT] {
        self.wait_for_depth(queue, COUNT.try_into().unwrap());
        self.client.drain(queue).try_into().unwrap()
    }
}

/// Deletes the queues, because idle quorum queues would slow the tests that follow.
impl<B> Drop for Fixture<B> {
    fn drop(&mut self) {
        if !thread::panicking() {
            let mut queues = self.proxy.declared_queues();
            queues.extend([self.queue.clone(), self.dlq.clone()]);
            queues.iter().for_each(|queue| self.client.delete(queue));
        }
    }
}

/// The start of a queue's entry in a config file.
#[must_use]
pub fn entry(queue: &str) -> String {
    format!("[[queue]]\nname = {queue:?}")
}
