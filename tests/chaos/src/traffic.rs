//! The producer of the stream, and the readers of replies and dead letters. They are plain lapin.

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use async_io::Timer;
use futures_lite::future::FutureExt;
use futures_lite::stream::StreamExt;
use leveret_testkit::fields::header;
use leveret_testkit::lapin::message::Delivery;
use leveret_testkit::lapin::options::{BasicAckOptions, BasicPublishOptions};
use leveret_testkit::lapin::types::AMQPValue;
use leveret_testkit::lapin::{self, BasicProperties, Channel, Confirmation};

use crate::cluster::{Cluster, lock};
use crate::script::{self, QUEUES, REPLIES};

const TICK: Duration = Duration::from_millis(20);
const MAX_BATCH: u32 = 500;
/// The producer waits for the drills beyond this, or a time to resume would measure the backlog.
const MAX_BACKLOG: usize = 1000;
const PERSISTENT: u8 = 2;

pub(crate) struct Traffic<'a> {
    cluster: &'a Cluster,
    /// The producer holds this while it publishes, so taking it pauses the stream.
    pub(crate) send_lock: Mutex<()>,
    pub(crate) is_producing: AtomicBool,
    is_collecting: AtomicBool,
}

impl<'a> Traffic<'a> {
    pub(crate) fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            send_lock: Mutex::new(()),
            is_producing: true.into(),
            is_collecting: true.into(),
        }
    }

    /// An unconfirmed message is not sent again, and does not count as lost.
    pub(crate) fn produce(&self, per_second: u32) {
        let (mut node, mut client) = (0, self.cluster.client(0));
        let mut last = Instant::now();
        loop {
            thread::sleep(TICK);
            let _sending = lock(&self.send_lock);
            if !self.is_producing.load(Ordering::SeqCst) {
                return;
            }
            let due = u32::try_from((last.elapsed() * per_second).as_secs()).unwrap_or(MAX_BATCH);
            let totals = self.cluster.ledger().totals;
            if due == 0 || totals.confirmed > totals.begun + MAX_BACKLOG {
                continue;
            }
            last = Instant::now();
            let ids = self.cluster.ledger().issue(due.min(MAX_BATCH) as usize);
            if client
                .try_call(async |channel| self.send(channel, ids).or(time_out()).await)
                .is_err()
            {
                node += 1;
                client = self.cluster.client(node);
            }
        }
    }

    async fn send(&self, channel: &Channel, ids: Range<usize>) -> lapin::Result<()> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_reply_to(REPLIES.into());
        let mut publishes = Vec::new();
        for id in ids.clone() {
            let (queue, body) = (QUEUES[script::queue_of(id)], script::body(id).to_string());
            let (to, properties) = (queue.into(), properties.clone());
            publishes.push(
                channel.basic_publish("".into(), to, options, body.as_bytes(), properties).await?,
            );
        }
        for (id, confirm) in ids.zip(publishes) {
            if confirm.await? == Confirmation::Ack(None) {
                self.cluster.ledger().confirmed(id);
            }
        }
        Ok(())
    }

    /// Records each message of the reply queue or a dead-letter queue, and only then acks it.
    pub(crate) fn collect(&self, queue: &str) {
        for node in (0..).take_while(|_| self.is_collecting.load(Ordering::SeqCst)) {
            let client = self.cluster.client(node);
            let opened = client.try_call(async |channel| {
                let subscribe = async {
                    channel.basic_qos(1000, Default::default()).await?;
                    let (options, arguments) = Default::default();
                    channel.basic_consume(queue.into(), "".into(), options, arguments).await
                };
                Ok((channel.clone(), subscribe.or(time_out()).await?))
            });
            if let Ok((channel, consumer)) = opened {
                async_io::block_on(self.read(queue, &channel, consumer));
            }
            thread::sleep(TICK);
        }
    }

    async fn read(&self, queue: &str, channel: &Channel, mut consumer: lapin::Consumer) {
        while self.is_collecting.load(Ordering::SeqCst) && channel.status().connected() {
            Timer::after(TICK).await;
            let mut last_tag = None;
            while let Some(next) = futures_lite::future::poll_once(consumer.next()).await {
                let Some(Ok(message)) = next else { return };
                self.record(queue, &message);
                last_tag = Some(message.delivery_tag);
            }
            if let Some(tag) = last_tag {
                // The first poll queues the frame. If it is lost, the messages come again.
                let ack = channel.basic_ack(tag, BasicAckOptions { multiple: true });
                futures_lite::future::poll_once(ack).await;
            }
        }
    }

    fn record(&self, queue: &str, message: &Delivery) {
        let body = serde_json::from_slice::<serde_json::Value>(&message.data).unwrap_or_default();
        let mut ledger = self.cluster.ledger();
        match body["id"].as_u64().and_then(|id| usize::try_from(id).ok()) {
            Some(id) if queue == REPLIES => ledger.replied(id),
            Some(id) if body == script::body(id) => {
                let reason =
                    header(message, "x-leveret-reason").and_then(AMQPValue::as_long_string);
                let tries =
                    header(message, "x-leveret-attempt").and_then(AMQPValue::as_long_long_int);
                ledger.dead_lettered(id, reason.map(ToString::to_string).as_deref(), tries);
            }
            _ => ledger.report_violation(format!("{queue} has a body that nobody sent: {body}")),
        }
    }

    pub(crate) fn stop(&self) {
        self.is_producing.store(false, Ordering::SeqCst);
        self.is_collecting.store(false, Ordering::SeqCst);
    }
}

/// Fails after 30 seconds, since lapin's calls have no timeout.
async fn time_out<T>() -> lapin::Result<T> {
    Timer::after(Duration::from_secs(30)).await;
    Err(io::Error::from(io::ErrorKind::TimedOut).into())
}
