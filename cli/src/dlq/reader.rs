//! Reads a queue from its head, and requeues in order whatever was not removed.
//!
//! Messages are read a prefetch window at a time. A window with unacked messages keeps its own
//! channel until the end, because only closing a channel keeps the order on every queue type: a
//! quorum queue shuffles what `basic.get` took, and on RabbitMQ 3 may put a nack at the tail.

use std::time::{Duration, Instant};

use async_io::Timer;
use leveret::inspect::is_quorum_redelivery;
use leveret_core::message::Message;
use leveret_core::port::{Event, Fault, Request, Withheld};
use leveret_core::{FaultKind, Settlement, Tag};

use super::Session;
use super::connection::{TimedChannel, timed_out};
use crate::output::note;

/// The most messages that the broker is made to keep unacknowledged.
const MAX_UNACKED: u32 = 100_000;
/// RabbitMQ allows a connection 2,047 channels by default.
const MAX_CHANNELS: usize = 1000;
const MIN_WINDOW: u16 = 8;
const MAX_WINDOW: u16 = 500;
/// The target for the sum of a window's bodies, estimated from the previous window's largest.
const WINDOW_BYTES: u64 = 32 << 20;
/// How long a window waits for a delivery before it asks whether any are left.
const IDLE_WAIT: Duration = Duration::from_millis(250);

pub(super) struct DeadLetter {
    /// Counts from 1, at the head of the queue.
    pub(super) position: u32,
    pub(super) tag: Tag,
    pub(super) content: Result<Message, Withheld>,
}

pub(super) struct Reader<'a> {
    session: &'a Session<'a>,
    /// How many have been delivered.
    pub(super) seen: u32,
    windows: Vec<Window>,
    next_size: u16,
    is_drained: bool,
    /// The next messages may have been requeued before, as the last delivery was.
    expects_redeliveries: bool,
    has_removed: bool,
}

struct Window {
    channel: TimedChannel,
    /// The unacked deliveries, oldest first.
    held: Vec<Tag>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(session: &'a Session<'a>) -> Self {
        Self {
            session,
            seen: 0,
            windows: Vec::new(),
            next_size: MIN_WINDOW,
            is_drained: false,
            expects_redeliveries: false,
            has_removed: false,
        }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.is_drained || self.seen >= self.session.total
    }

    /// Whether the limits on unacked messages and on channels allow another window.
    pub(super) fn has_room(&self) -> bool {
        let held: usize = self.windows.iter().map(|window| window.held.len()).sum();
        held < MAX_UNACKED as usize && self.windows.len() < MAX_CHANNELS
    }

    /// Acks messages of the latest window. Its consumer is cancelled, so no more are delivered.
    pub(super) fn remove(&mut self, tags: &mut [Tag]) {
        let Some(Window { channel, held }) = self.windows.last_mut() else { return };
        tags.sort_unstable();
        let (run, rest) =
            tags.split_at(held.iter().zip(&*tags).take_while(|(a, b)| a == b).count());
        let acks = run.last().map(|&tag| (tag, true));
        for (tag, multiple) in acks.into_iter().chain(rest.iter().map(|&tag| (tag, false))) {
            channel.port.settle(Settlement::Ack { tag, multiple });
        }
        held.retain(|tag| tags.binary_search(tag).is_err());
        self.has_removed |= !tags.is_empty();
    }

    /// Requeues every unacked message, in order.
    pub(super) async fn finish(mut self) -> Result<(), Fault> {
        if self.has_removed {
            self.flush_acks().await?;
        }
        // A quorum queue puts a requeued message behind those that were requeued before, so the
        // order holds only if all of those are read too.
        while self.expects_redeliveries && !self.is_at_end() {
            if !self.has_room() {
                note("too many messages have been looked at before to keep this queue's order");
                break;
            }
            self.read(u32::MAX, drop).await?;
        }
        let mut counter = self.session.connection.open().await?;
        let mut can_count = self.session.consumers == 0;
        for Window { channel, held } in std::mem::take(&mut self.windows) {
            let before = counter.count(&self.session.dlq).await?.0;
            channel.close().await?;
            let expected = u64::from(before) + held.len() as u64;
            can_count = can_count && self.wait_for_requeue(&mut counter, expected).await?;
        }
        counter.close().await
    }

    /// Waits until the queue has every ack. A broker's channel delays acks while a quorum queue is
    /// busy, and loses them if it closes. A new subscription is answered only after them.
    async fn flush_acks(&mut self) -> Result<(), Fault> {
        if let Some(window) = self.windows.last_mut() {
            window.channel.count(&self.session.dlq).await?;
        }
        if self.windows.iter().any(|window| !window.held.is_empty()) {
            self.read(1, drop).await?;
        }
        Ok(())
    }

    /// Waits until the queue has `expected` messages, since it requeues after the close is
    /// answered.
    async fn wait_for_requeue(
        &self,
        counter: &mut TimedChannel,
        expected: u64,
    ) -> Result<bool, Fault> {
        let started = Instant::now();
        while u64::from(counter.count(&self.session.dlq).await?.0) < expected {
            if started.elapsed() > self.session.connection.step_timeout {
                note(format_args!(
                    "fewer messages are back in {:?} than were given back: it has another \
                     consumer, or a limit that discards them",
                    self.session.dlq
                ));
                return Ok(false);
            }
            Timer::after(started.elapsed().min(IDLE_WAIT)).await;
        }
        Ok(true)
    }

    /// Gives `visit` each message of the next window, which has at most `most` messages.
    pub(super) async fn read(
        &mut self,
        most: u32,
        mut visit: impl FnMut(DeadLetter),
    ) -> Result<(), Fault> {
        let most = most.min(self.session.total.saturating_sub(self.seen));
        let size = most.try_into().unwrap_or(u16::MAX).clamp(1, self.next_size);
        let mut window = match self.windows.pop_if(|window| window.held.is_empty()) {
            Some(empty) => empty,
            None => Window { channel: self.session.connection.open().await?, held: Vec::new() },
        };
        let mut largest_body = 1;
        let mut receive = |held: &mut Vec<Tag>, event| {
            let (tag, body_bytes, content) = match event {
                Event::Delivered(delivery) => {
                    self.expects_redeliveries = is_quorum_redelivery(&delivery);
                    (delivery.tag, delivery.message.body.len() as u64, Ok(delivery.message))
                }
                Event::Withheld(withheld) => {
                    // Its headers are unknown, and reading one more window does no harm.
                    self.expects_redeliveries = true;
                    (withheld.tag, withheld.body_bytes, Err(withheld))
                }
                Event::Cancelled => {
                    return Err(Fault::new(FaultKind::NotFound, "the queue was deleted"));
                }
                _ => return Ok(()),
            };
            held.push(tag);
            largest_body = largest_body.max(body_bytes);
            self.seen = self.seen.saturating_add(1);
            // Messages that arrived after the command started are not shown.
            if self.seen <= self.session.total {
                visit(DeadLetter { position: self.seen, tag, content });
            }
            Ok(())
        };

        let Window { channel, held } = &mut window;
        channel.port.limit_bodies(self.session.target.max_body_bytes);
        channel.ask(Request::Qos { prefetch_count: size }).await?;
        channel.ask(Request::Consume { queue: self.session.dlq.clone(), no_ack: false }).await?;
        let (mut last_heard, mut is_empty) = (Instant::now(), false);
        while held.len() < size.into() {
            match channel.next(IDLE_WAIT).await? {
                Some(event) => {
                    (last_heard, is_empty) = (Instant::now(), false);
                    receive(held, event)?;
                }
                // The queue is empty, and a second wait has let the last deliveries arrive.
                None if is_empty => break,
                None if last_heard.elapsed() > self.session.connection.step_timeout + IDLE_WAIT => {
                    return Err(timed_out(self.session.connection.step_timeout));
                }
                None => is_empty = channel.count(&self.session.dlq).await?.0 == 0,
            }
        }
        channel.ask(Request::Cancel).await?;
        while let Some(event) = channel.early.pop_front() {
            receive(held, event)?;
        }

        self.is_drained |= held.len() < size.into();
        let fitting = u16::try_from(WINDOW_BYTES / largest_body).unwrap_or(u16::MAX);
        self.next_size = fitting.min(self.next_size * 4).clamp(MIN_WINDOW, MAX_WINDOW);
        self.windows.push(window);
        Ok(())
    }
}
