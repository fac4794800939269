//! AMQP 0-9-1 as bytes. Nothing here does I/O.
//!
//! Messages are read and written straight from the port's types, since ids may be any bytes and
//! `amq-protocol` takes only UTF-8. With that done, each other method is a few lines. The tests hold
//! all of them to `amq-protocol`.

mod delivery;
mod fields;
mod incoming;
mod output;
mod properties;
mod reader;
#[cfg(test)]
mod tests;

pub(crate) use delivery::RawDelivery;
pub(crate) use incoming::Incoming;
pub(crate) use output::Output;
pub(crate) use reader::{BodyLimits, Reader};

pub(crate) type ChannelId = u16;

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
const FRAME_END: u8 = 0xce;

/// A frame's type, channel and size.
const PREFIX_BYTES: usize = 7;
/// The prefix and the end.
const FRAME_OVERHEAD_BYTES: usize = PREFIX_BYTES + 1;

const CONNECTION: u16 = 10;
const CHANNEL: u16 = 20;
const EXCHANGE: u16 = 40;
const QUEUE: u16 = 50;
const BASIC: u16 = 60;
const CONFIRM: u16 = 85;

/// The limits of a connection. In the broker's offer, zero means that it sets none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tuning {
    pub(crate) channel_max: u16,
    pub(crate) frame_max: u32,
    pub(crate) heartbeat_seconds: u16,
}

/// What the peer did that AMQP does not allow, in words that follow "the peer sent".
#[derive(Debug, PartialEq)]
pub(crate) struct Violation(pub(crate) &'static str);
