//! Several messages as a handler's outcome.

use std::fmt;
use std::num::NonZeroU16;

use leveret_core::consumer::{Address, Cause, PublishFailure, Verdict};
use leveret_core::publish::MAX_PARTS;

use super::{Detail, Encoder, IntoOutcome, Outcome, Reply};
use crate::broker::Outgoing;
use crate::codec::{CodecError, Encode, Json};
use crate::publisher::{Publish, UNSENDABLE};

/// A message that waits for the subscriber's codec.
type Part<C> = Box<dyn FnOnce(&mut Encoder<'_, C>) -> Result<Outgoing, CodecError> + Send>;

/// Messages to publish before the delivery is acked. `C` is the subscriber's codec.
///
/// The handler's permit is free while they await their confirms. If the broker refuses or returns
/// one, the delivery is retried, and **those that did arrive are then published again**. More than
/// 1,024, counting the reply, dead-letter the delivery with none sent, as does one that cannot be
/// encoded.
///
/// ```
/// use leveret::prelude::*;
///
/// async fn ship(order_id: u64) -> Emit {
///     Emit::new()
///         .publish(Publish::to_exchange("shop", "order.shipped", order_id))
///         .publish(Publish::to_queue("mail", format!("Order {order_id} is on its way")))
///         .reply(Reply::new(true))
/// }
///
/// async fn split(lines: Vec<String>) -> Emit {
///     lines.into_iter().map(|line| Publish::to_queue("lines", line)).collect()
/// }
/// ```
#[must_use = "the messages are sent when the handler returns them"]
pub struct Emit<C = Json> {
    parts: Vec<Part<C>>,
    reply: Option<Part<C>>,
}

impl<C> Emit<C> {
    /// No messages, which is a plain ack.
    pub fn new() -> Self {
        Self { parts: Vec::new(), reply: None }
    }

    /// Adds a message. They are published in this order.
    pub fn publish<T: Send + 'static>(mut self, message: Publish<T>) -> Self
    where
        C: Encode<T>,
    {
        self.extend([message]);
        self
    }

    /// Sets the reply, which follows the other messages, and is addressed as any [`Reply`] is.
    pub fn reply<T: Send + 'static>(mut self, reply: Reply<T>) -> Self
    where
        C: Encode<T>,
    {
        self.reply = Some(Box::new(|encoder| reply.encode(encoder)));
        self
    }

    fn encode(self, encoder: &mut Encoder<'_, C>) -> Result<Vec<Outgoing>, String> {
        let count = self.parts.len() + usize::from(self.reply.is_some());
        if count > MAX_PARTS.into() {
            return Err(format!("the handler emits {count} messages, and the most is {MAX_PARTS}"));
        }
        let encode = |(number, part): (usize, Part<C>)| match part(encoder) {
            Err(error) => Err(format!("emitted message {number} cannot be encoded: {error}")),
            // Only the connection knows how large a frame is.
            Ok(it) if !it.message.is_sendable(usize::MAX) => {
                Err(format!("{it} cannot be sent: {UNSENDABLE}"))
            }
            Ok(outgoing) => Ok(outgoing),
        };
        (1..).zip(self.parts.into_iter().chain(self.reply)).map(encode).collect()
    }
}

impl<C> IntoOutcome<C> for Emit<C> {
    fn into_outcome(self, encoder: &mut Encoder<'_, C>) -> Outcome {
        let reply = self.reply.as_ref().map(|_| Address::Missing);
        match self.encode(encoder) {
            Ok(messages) => emitting(messages, reply),
            Err(why) => Outcome::failed_for_good(Cause::Reply(PublishFailure::Unsendable), &why),
        }
    }
}

/// The outcome that publishes these, of which there are at most [`MAX_PARTS`].
pub(super) fn emitting(messages: Vec<Outgoing>, reply: Option<Address>) -> Outcome {
    match NonZeroU16::new(messages.len().try_into().unwrap_or(u16::MAX)) {
        Some(count) => Outcome {
            verdict: Verdict::Emit { messages: count, reply },
            detail: Detail::Emit(messages),
        },
        None => Outcome::plain(reply.map_or(Verdict::Ack, Verdict::Reply)),
    }
}

impl<C: Encode<T>, T: Send + 'static> Extend<Publish<T>> for Emit<C> {
    fn extend<I: IntoIterator<Item = Publish<T>>>(&mut self, messages: I) {
        self.parts.extend(messages.into_iter().map(|message| -> Part<C> {
            Box::new(|encoder| message.encode(encoder.codec, encoder.fresh_buffer()))
        }));
    }
}

impl<C: Encode<T>, T: Send + 'static> FromIterator<Publish<T>> for Emit<C> {
    fn from_iter<I: IntoIterator<Item = Publish<T>>>(messages: I) -> Self {
        let mut emit = Self::new();
        emit.extend(messages);
        emit
    }
}

impl<C> Default for Emit<C> {
    fn default() -> Self {
        Self::new()
    }
}

impl<C> fmt::Debug for Emit<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (messages, has_reply) = (self.parts.len(), self.reply.is_some());
        f.debug_struct("Emit").field("messages", &messages).field("has_reply", &has_reply).finish()
    }
}
