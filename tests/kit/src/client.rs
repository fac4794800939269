use std::sync::{Mutex, PoisonError};

use futures_lite::stream::StreamExt;
use lapin::message::Delivery;
use lapin::options::{
    BasicConsumeOptions, BasicGetOptions, BasicPublishOptions, ExchangeDeclareOptions,
    QueueDeclareOptions,
};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::FieldTable;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ErrorKind, ExchangeKind, Queue, Result,
};

use crate::{eventually, in_time};

/// A client straight on lapin, which shares no code with what it checks.
///
/// It reconnects after a broker restart. All that it declares is durable.
#[derive(Debug)]
pub struct Client {
    url: String,
    session: Mutex<Option<(Connection, Channel)>>,
}

impl Client {
    /// A client of the broker at `url`, such as a proxy's. It connects at its first call.
    #[must_use]
    pub fn connect(url: &str) -> Self {
        Self { url: url.into(), session: Mutex::new(None) }
    }

    /// Runs any calls on a channel in confirm mode. After an error the next gets a new one.
    ///
    /// # Errors
    ///
    /// Those of `calls`.
    #[track_caller]
    pub fn try_call<T>(&self, calls: impl AsyncFnOnce(&Channel) -> Result<T>) -> Result<T> {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        in_time("the test client's call", async {
            let (connection, channel) = match session.take() {
                Some(open) if open.1.status().connected() => open,
                _ => {
                    let connection = Connection::connect(&self.url, Default::default()).await?;
                    let channel = connection.create_channel().await?;
                    channel.confirm_select(Default::default()).await?;
                    (connection, channel)
                }
            };
            let output = calls(&channel).await?;
            *session = Some((connection, channel));
            Ok(output)
        })
    }

    /// As [`try_call`](Self::try_call), for calls that must succeed.
    #[track_caller]
    pub fn call<T>(&self, calls: impl AsyncFnOnce(&Channel) -> Result<T>) -> T {
        self.try_call(calls).expect("the test client's call succeeds")
    }

    /// Declares a classic queue.
    #[track_caller]
    pub fn declare(&self, queue: &str) {
        self.declare_with(queue, FieldTable::default());
    }

    /// Declares a queue with arguments.
    #[track_caller]
    pub fn declare_with(&self, queue: &str, arguments: FieldTable) {
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        self.call(async |channel| channel.queue_declare(queue.into(), options, arguments).await);
    }

    /// Declares an exchange.
    #[track_caller]
    pub fn declare_exchange(&self, exchange: &str, kind: ExchangeKind) {
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.call(async |channel| {
            channel.exchange_declare(exchange.into(), kind, options, Default::default()).await
        });
    }

    /// Binds a queue.
    #[track_caller]
    pub fn bind(&self, queue: &str, exchange: &str, key: &str) {
        let (queue, exchange, key) = (queue.into(), exchange.into(), key.into());
        self.call(async |channel| {
            channel.queue_bind(queue, exchange, key, Default::default(), Default::default()).await
        });
    }

    /// Deletes a queue, whatever it holds.
    #[track_caller]
    pub fn delete(&self, queue: &str) {
        self.call(async |channel| channel.queue_delete(queue.into(), Default::default()).await);
    }

    /// Publishes a body with no properties to a queue, and waits until the queue has it.
    #[track_caller]
    pub fn publish(&self, queue: &str, body: impl AsRef<[u8]>) {
        self.publish_all(queue, [body]);
    }

    /// As [`publish`](Self::publish), with one wait for them all.
    #[track_caller]
    pub fn publish_all(&self, queue: &str, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.send("", queue, &BasicProperties::default(), bodies);
    }

    /// Publishes to any address, and waits until a queue has it.
    #[track_caller]
    pub fn publish_with(
        &self,
        exchange: &str,
        key: &str,
        properties: BasicProperties,
        body: impl AsRef<[u8]>,
    ) {
        self.send(exchange, key, &properties, [body]);
    }

    /// Publishes to any address, and says whether the broker acked it, routed or not.
    #[track_caller]
    pub fn offer(
        &self,
        exchange: &str,
        key: &str,
        properties: BasicProperties,
        body: &str,
    ) -> bool {
        let (to, key, options) = (exchange.into(), key.into(), BasicPublishOptions::default());
        let confirm = self.call(async |channel| {
            channel.basic_publish(to, key, options, body.as_bytes(), properties).await?.await
        });
        confirm.is_ack()
    }

    #[track_caller]
    fn send(
        &self,
        exchange: &str,
        key: &str,
        properties: &BasicProperties,
        bodies: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        self.call(async |channel| {
            let mut confirms = Vec::new();
            for body in bodies {
                let (to, body, properties) = (exchange.into(), body.as_ref(), properties.clone());
                confirms
                    .push(channel.basic_publish(to, key.into(), options, body, properties).await?);
            }
            for confirm in confirms {
                assert_eq!(confirm.await?, Confirmation::Ack(None), "no queue took it at {key:?}");
            }
            Ok(())
        });
    }

    /// Removes the queue's first message, if it has one.
    #[track_caller]
    pub fn get(&self, queue: &str) -> Option<Delivery> {
        let options = BasicGetOptions { no_ack: true };
        let got = self.call(async |channel| channel.basic_get(queue.into(), options).await);
        got.map(|got| got.delivery)
    }

    /// Waits for a message in the queue, and removes it.
    #[track_caller]
    pub fn take(&self, queue: &str) -> Delivery {
        let mut got = None;
        eventually(&format!("{queue} has a message"), || {
            got = self.get(queue);
            got.is_some()
        });
        got.expect("the wait ended")
    }

    /// Removes all that is ready in the queue.
    #[track_caller]
    pub fn drain(&self, queue: &str) -> Vec<Delivery> {
        std::iter::from_fn(|| self.get(queue)).collect()
    }

    /// As [`drain`](Self::drain), for many messages and no other consumer. It gives the bodies.
    #[track_caller]
    pub fn consume_ready(&self, queue: &str) -> Vec<Vec<u8>> {
        let ready = self.depth(queue) as usize;
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        self.call(async |channel| {
            let consumer =
                channel.basic_consume(queue.into(), "".into(), options, Default::default()).await?;
            let bodies = consumer.clone().take(ready).map(|next| next.map(|got| got.data));
            let bodies = bodies.try_collect().await;
            channel.basic_cancel(consumer.tag(), Default::default()).await?;
            bodies
        })
    }

    /// Whether the queue exists.
    #[track_caller]
    pub fn exists(&self, queue: &str) -> bool {
        self.check(queue).is_some()
    }

    /// The queue's ready messages, which leaves out the unacked.
    #[track_caller]
    pub fn depth(&self, queue: &str) -> u32 {
        self.check(queue).expect("the queue exists").message_count()
    }

    /// The queue's consumers. A queue that does not exist has none.
    #[track_caller]
    pub fn consumers(&self, queue: &str) -> u32 {
        self.check(queue).map_or(0, |queue| queue.consumer_count())
    }

    #[track_caller]
    fn check(&self, queue: &str) -> Option<Queue> {
        const NOT_FOUND: AMQPErrorKind = AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND);
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        let found = self.try_call(async |channel| {
            channel.queue_declare(queue.into(), options, Default::default()).await
        });
        match found.as_ref().map_err(lapin::Error::kind) {
            Err(ErrorKind::ProtocolError(refusal)) if *refusal.kind() == NOT_FOUND => None,
            _ => Some(found.expect("the queue can be checked")),
        }
    }
}
