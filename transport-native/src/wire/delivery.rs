//! A delivery as its bytes came, in one buffer.
//!
//! The task that polls it makes the message. A message is hundreds of bytes wide and owns several
//! strings, all of which would otherwise cross from the connection's thread to another core.

use bytes::Buf;
use leveret_core::Tag;
use leveret_core::message::{Bytes, Delivery, Message, short_string};
use leveret_core::port::{Flaw, Withheld};

use super::fields::Unread;
use super::properties;

/// A body of up to this size gets its room at once. A longer one gets it as it arrives.
const SMALL_BODY_BYTES: usize = 1024;
/// The body is aligned as a buffer of its own would be, for codecs that read it in place.
const BODY_ALIGNMENT: usize = 16;

#[derive(Debug, PartialEq)]
pub(crate) struct RawDelivery {
    tag: Tag,
    redelivered: bool,
    /// The exchange and the routing key as short strings, the properties, padding, and the body.
    bytes: Vec<u8>,
    properties_end: usize,
    body_bytes: u64,
}

impl RawDelivery {
    /// `head` is the address and the properties, and `body_bytes` the size that was announced.
    pub(super) fn new(tag: Tag, redelivered: bool, head: [&[u8]; 2], body_bytes: u64) -> Self {
        let properties_end = head[0].len() + head[1].len();
        let mut raw = Self { tag, redelivered, bytes: Vec::new(), properties_end, body_bytes };
        raw.bytes.reserve_exact(raw.whole_length().min(raw.body_start() + SMALL_BODY_BYTES));
        head.into_iter().for_each(|part| raw.bytes.extend_from_slice(part));
        raw.bytes.resize(raw.body_start(), 0);
        raw
    }

    pub(super) fn add_body(&mut self, part: &[u8]) {
        let length = self.bytes.len() + part.len();
        if length > self.bytes.capacity() {
            // The buffer grows with what has arrived, and never beyond the announced size.
            let capacity = self.whole_length().min(length.saturating_mul(4));
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(part);
    }

    #[inline]
    pub(crate) fn read(self) -> Result<Delivery, Withheld> {
        let Self { tag, redelivered, body_bytes, .. } = self;
        let withheld = |flaw| Withheld::new(tag, body_bytes, flaw);
        let mut head = Unread(&self.bytes[..self.properties_end]);
        let (exchange, key) = head.address().map_err(withheld)?;
        let (Ok(exchange), Ok(key)) = (str::from_utf8(exchange), str::from_utf8(key)) else {
            return Err(withheld(Flaw::AddressNotUtf8));
        };
        let (exchange, routing_key) = (exchange.into(), short_string::from_utf8(key.into()));
        let properties = properties::read(head).map_err(withheld)?;
        let (body_start, mut body) = (self.body_start(), Bytes::from(self.bytes));
        body.advance(body_start);
        Ok(Delivery {
            tag,
            redelivered,
            message: Message { exchange, routing_key, properties, body },
        })
    }

    fn body_start(&self) -> usize {
        self.properties_end.next_multiple_of(BODY_ALIGNMENT)
    }

    fn whole_length(&self) -> usize {
        self.body_start().saturating_add(self.body_bytes.try_into().unwrap_or(usize::MAX))
    }
}
