//! Turns the broker's bytes, cut anywhere, into whole methods and messages.
//!
//! Each message is copied into a buffer of its own, so one that a handler keeps holds no other
//! memory. A body over its channel's limit is skipped as it arrives.

use std::collections::BTreeMap;
use std::mem;

use leveret_core::message::short_string;
use leveret_core::port::{Answer, Flaw, Withheld};

use super::fields::Unread;
use super::incoming::{Envelope, Incoming, Method, read_method};
use super::{
    BASIC, BODY, ChannelId, FRAME_END, FRAME_OVERHEAD_BYTES, HEADER, HEARTBEAT, METHOD,
    PREFIX_BYTES, RawDelivery, Violation, properties,
};
use crate::confirms::Fingerprinter;

/// A content header's class, weight and body size.
const HEADER_LEAD_BYTES: usize = 12;
/// No frame of a handshake comes near this.
const HANDSHAKE_FRAME_MAX: u32 = 128 << 10;
const TOO_LARGE: Violation = Violation("a frame that is larger than frame_max");
const MISPLACED: Violation = Violation("the frames of a message in the wrong order");

/// The longest body that each channel takes. A channel that was never opened has no entry.
pub(crate) type BodyLimits = BTreeMap<ChannelId, u64>;

pub(crate) struct Reader {
    pub(crate) frame_max: u32,
    /// What has been read, for the caller to take.
    pub(crate) ready: Vec<(ChannelId, Incoming)>,
    /// The start of a frame, if the last bytes ended inside one.
    partial: Vec<u8>,
    /// A frame that is not collected: its channel, and the bytes that are left of its payload.
    streaming: Option<(ChannelId, usize)>,
    /// At most one for each channel. Frames of different channels may interleave.
    messages: Vec<Unfinished>,
    /// The last message's buffer for its address, which the next one uses again.
    spare: Vec<u8>,
}

struct Unfinished {
    channel: ChannelId,
    envelope: Envelope,
    address: Vec<u8>,
    /// It is absent until the content header has come.
    content: Option<Content>,
    body_bytes: u64,
    /// How much of the body no frame has announced yet.
    missing_bytes: u64,
}

enum Content {
    Kept(RawDelivery),
    Returned(Fingerprinter),
    Skipped(Flaw),
}

impl Reader {
    pub(crate) fn new() -> Self {
        let (ready, partial, streaming, messages, spare) = Default::default();
        Self { frame_max: HANDSHAKE_FRAME_MAX, ready, partial, streaming, messages, spare }
    }

    /// After an error, nothing more can be read.
    pub(crate) fn read(&mut self, mut bytes: &[u8], limits: &BodyLimits) -> Result<(), Violation> {
        while !bytes.is_empty() {
            if let Some((channel, left)) = self.streaming {
                self.stream(channel, left, &mut bytes)?;
            } else if self.partial.is_empty()
                && let Some(frame) = bytes.split_off(..self.wanted_bytes(bytes)?)
            {
                self.on_frame(frame, limits)?;
            } else {
                // Less may be wanted than has been kept, if `frame_max` has fallen meanwhile.
                let missing = self.wanted_bytes(&self.partial)?.checked_sub(self.partial.len());
                let missing = missing.ok_or(TOO_LARGE)?;
                self.partial.extend_from_slice(take_up_to(missing, &mut bytes));
                if self.partial.len() == self.wanted_bytes(&self.partial)? {
                    let frame = mem::take(&mut self.partial);
                    self.on_frame(&frame, limits)?;
                }
            }
        }
        Ok(())
    }

    /// How much of the frame that starts with these bytes is needed in one piece.
    fn wanted_bytes(&self, start: &[u8]) -> Result<usize, Violation> {
        let Some(&[kind, _, _, size @ ..]) = start.first_chunk::<PREFIX_BYTES>() else {
            return Ok(PREFIX_BYTES);
        };
        let size = u32::from_be_bytes(size) as usize;
        match kind {
            BODY => Ok(PREFIX_BYTES),
            METHOD | HEADER | HEARTBEAT if self.fits(size) => Ok(size + FRAME_OVERHEAD_BYTES),
            // RabbitMQ sends such a frame when dead-lettering has grown the headers.
            HEADER => Ok(PREFIX_BYTES + HEADER_LEAD_BYTES),
            METHOD | HEARTBEAT => Err(TOO_LARGE),
            _ => Err(Violation("bytes that are not AMQP 0-9-1 (is this the broker's AMQP port?)")),
        }
    }

    fn fits(&self, payload_bytes: usize) -> bool {
        payload_bytes <= self.frame_max as usize - FRAME_OVERHEAD_BYTES
    }

    /// `frame` has the length that [`wanted_bytes`](Self::wanted_bytes) gives.
    fn on_frame(&mut self, frame: &[u8], limits: &BodyLimits) -> Result<(), Violation> {
        let (&[kind, high, low, size @ ..], mut payload) =
            frame.split_first_chunk::<PREFIX_BYTES>().ok_or(MISPLACED)?;
        let (channel, size) = (u16::from_be_bytes([high, low]), u32::from_be_bytes(size) as usize);
        if kind == BODY || !self.fits(size) {
            self.streaming = Some((channel, size - payload.len()));
        } else {
            check_end(payload.split_off_last())?;
        }
        let place = self.messages.iter().position(|message| message.channel == channel);
        match (kind, place.map(|place| &mut self.messages[place])) {
            (HEARTBEAT, _) => {}
            (METHOD, None) => self.on_method(channel, payload, limits)?,
            (HEADER, Some(message @ Unfinished { content: None, .. })) => {
                let limit = limits.get(&channel).copied().unwrap_or(0);
                message.on_header(Unread(payload), payload.len() == size, limit)?;
                if self.streaming.is_none() {
                    self.finish_if_whole(channel);
                }
            }
            (BODY, Some(Unfinished { content: Some(_), missing_bytes, .. })) => {
                *missing_bytes = (missing_bytes.checked_sub(size as u64))
                    .ok_or(Violation("a body that is longer than it announced"))?;
            }
            _ => return Err(MISPLACED),
        }
        Ok(())
    }

    fn on_method(
        &mut self,
        channel: ChannelId,
        payload: &[u8],
        limits: &BodyLimits,
    ) -> Result<(), Violation> {
        match read_method(Unread(payload)) {
            Ok(Method::Alone(incoming)) => self.ready.push((channel, incoming)),
            Ok(Method::WithMessage(..)) if !limits.contains_key(&channel) => {
                return Err(Violation("a message on a channel that is not open"));
            }
            Ok(Method::WithMessage(envelope, bytes)) => {
                let mut address = mem::take(&mut self.spare);
                bytes.clone_into(&mut address);
                let (content, body_bytes, missing_bytes) = Default::default();
                let message =
                    Unfinished { channel, envelope, address, content, body_bytes, missing_bytes };
                self.messages.push(message);
            }
            Ok(Method::Unknown) => return Err(Violation("a method that a client does not take")),
            Err(_) => return Err(Violation("a method that ends too soon")),
        }
        Ok(())
    }

    fn stream(
        &mut self,
        channel: ChannelId,
        left: usize,
        bytes: &mut &[u8],
    ) -> Result<(), Violation> {
        let payload = take_up_to(left, bytes);
        if let Some(message) = self.messages.iter_mut().find(|message| message.channel == channel) {
            message.on_body(payload);
        }
        let end = bytes.split_off_first();
        self.streaming = end.is_none().then_some((channel, left - payload.len()));
        if end.is_some() {
            check_end(end)?;
            self.finish_if_whole(channel);
        }
        Ok(())
    }

    fn finish_if_whole(&mut self, channel: ChannelId) {
        let is_whole = |it: &Unfinished| it.channel == channel && it.missing_bytes == 0;
        if let Some(place) = self.messages.iter().position(is_whole) {
            let mut message = self.messages.swap_remove(place);
            self.spare = mem::take(&mut message.address);
            self.ready.push((channel, message.finish()));
        }
    }
}

impl Unfinished {
    fn on_header(
        &mut self,
        mut unread: Unread<'_>,
        fits: bool,
        limit: u64,
    ) -> Result<(), Violation> {
        let (Ok(BASIC), Ok(_weight), Ok(body_bytes)) = (unread.u16(), unread.u16(), unread.u64())
        else {
            return Err(Violation("a malformed content header"));
        };
        (self.body_bytes, self.missing_bytes) = (body_bytes, body_bytes);
        self.content = Some(match self.envelope {
            Envelope::Return if fits => {
                self.fingerprinter(unread).map_or_else(Content::Skipped, Content::Returned)
            }
            _ if body_bytes > limit => Content::Skipped(Flaw::Oversize),
            Envelope::Deliver { tag, redelivered } | Envelope::GetOk { tag, redelivered }
                if fits =>
            {
                let head = [&self.address, unread.0];
                Content::Kept(RawDelivery::new(tag, redelivered, head, body_bytes))
            }
            _ => Content::Skipped(Flaw::PropertiesTooLarge),
        });
        Ok(())
    }

    fn fingerprinter(&self, properties: Unread<'_>) -> Result<Fingerprinter, Flaw> {
        let (exchange, key) = Unread(&self.address).address()?;
        let (exchange, key) = (String::from_utf8_lossy(exchange), short_string::from_bytes(key));
        Ok(Fingerprinter::new(&exchange, &key, &properties::read(properties)?))
    }

    fn on_body(&mut self, bytes: &[u8]) {
        match &mut self.content {
            Some(Content::Kept(delivery)) => delivery.add_body(bytes),
            Some(Content::Returned(fingerprinter)) => fingerprinter.add_body(bytes),
            Some(Content::Skipped(_)) | None => {}
        }
    }

    fn finish(self) -> Incoming {
        use Envelope::{Deliver, GetOk, Return};

        let withheld = |tag, flaw| Withheld::new(tag, self.body_bytes, flaw);
        match (self.envelope, self.content) {
            (_, Some(Content::Returned(sum))) => Incoming::Return(Some(sum.finish())),
            (Return, _) | (_, None) => Incoming::Return(None),
            (Deliver { .. }, Some(Content::Kept(delivery))) => Incoming::Deliver(delivery),
            (Deliver { tag, .. }, Some(Content::Skipped(flaw))) => {
                Incoming::Withheld(withheld(tag, flaw))
            }
            (GetOk { .. }, Some(Content::Kept(delivery))) => {
                let got = |delivery| Answer::Got(Some(Box::new(delivery)));
                Incoming::Answer(delivery.read().map_or_else(Answer::Withheld, got))
            }
            (GetOk { tag, .. }, Some(Content::Skipped(flaw))) => {
                Incoming::Answer(Answer::Withheld(withheld(tag, flaw)))
            }
        }
    }
}

fn take_up_to<'a>(count: usize, bytes: &mut &'a [u8]) -> &'a [u8] {
    bytes.split_off(..count).unwrap_or_else(|| mem::take(bytes))
}

fn check_end(end: Option<&u8>) -> Result<(), Violation> {
    if end == Some(&FRAME_END) { Ok(()) } else { Err(Violation("a frame with no end mark")) }
}
