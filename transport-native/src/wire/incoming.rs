//! What a broker can say, and how its methods are read.

use leveret_core::Tag;
use leveret_core::port::{Answer, Fault, Flaw, Withheld};

use super::fields::Unread;
use super::{BASIC, CHANNEL, CONFIRM, CONNECTION, EXCHANGE, QUEUE, RawDelivery, Tuning};
use crate::confirms::Fingerprint;

/// A method, with its message if it has one.
#[derive(Debug, PartialEq)]
pub(crate) enum Incoming {
    /// The ways to log in, with spaces between them.
    Start(String),
    Tune(Tuning),
    OpenOk,
    UpdateSecretOk,
    Blocked(bool),
    /// The broker closes the connection or the channel.
    Close(Fault),
    CloseOk,
    Deliver(RawDelivery),
    Withheld(Withheld),
    Answer(Answer),
    /// The consumer's tag.
    ConsumeOk(Vec<u8>),
    Cancel,
    Confirm {
        number: u64,
        multiple: bool,
        is_ack: bool,
    },
    /// It has no fingerprint if it could not be read.
    Return(Option<Fingerprint>),
}

pub(super) enum Method<'a> {
    Alone(Incoming),
    /// A content header and a body follow. The bytes are the message's address.
    WithMessage(Envelope, &'a [u8]),
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) enum Envelope {
    Deliver { tag: Tag, redelivered: bool },
    GetOk { tag: Tag, redelivered: bool },
    Return,
}

/// The one error is a payload that ends too soon.
pub(super) fn read_method(mut unread: Unread<'_>) -> Result<Method<'_>, Flaw> {
    Ok(Method::Alone(match (unread.u16()?, unread.u16()?) {
        (BASIC, 60) => {
            let (_consumer, tag, redelivered) = (unread.short()?, unread.u64()?, unread.u8()?);
            let kind = Envelope::Deliver { tag: Tag(tag), redelivered: redelivered & 1 == 1 };
            return envelope(kind, unread);
        }
        (BASIC, 71) => {
            let (tag, redelivered) = (Tag(unread.u64()?), unread.u8()? & 1 == 1);
            return envelope(Envelope::GetOk { tag, redelivered }, unread);
        }
        (BASIC, 50) => {
            let (_code, _text) = (unread.u16()?, unread.short()?);
            return envelope(Envelope::Return, unread);
        }
        // ack and nack
        (BASIC, method @ (80 | 120)) => Incoming::Confirm {
            number: unread.u64()?,
            multiple: unread.u8()? & 1 == 1,
            is_ack: method == 80,
        },
        (BASIC, 21) => Incoming::ConsumeOk(unread.short()?.into()),
        (BASIC, 30) => Incoming::Cancel,
        (BASIC, 72) => Incoming::Answer(Answer::Got(None)),
        (QUEUE, 11) => {
            let (_name, ready, consumers) = (unread.short()?, unread.u32()?, unread.u32()?);
            Incoming::Answer(Answer::Queue { ready, consumers })
        }
        // open-ok, declare-ok, select-ok; bind-ok, delete-ok; qos-ok, cancel-ok
        (CHANNEL | EXCHANGE | CONFIRM, 11) | (QUEUE, 21 | 41) | (BASIC, 11 | 31) => {
            Incoming::Answer(Answer::Done)
        }
        (CHANNEL, 40) => Incoming::Close(Fault::of_channel(unread.u16()?, &text(unread.short()?))),
        (CONNECTION, 50) => {
            Incoming::Close(Fault::of_connection(unread.u16()?, &text(unread.short()?)))
        }
        (CHANNEL, 41) | (CONNECTION, 51) => Incoming::CloseOk,
        (CONNECTION, 10) => {
            let (_version, _properties) = (unread.u16()?, unread.long()?);
            Incoming::Start(text(unread.long()?))
        }
        (CONNECTION, 30) => Incoming::Tune(Tuning {
            channel_max: unread.u16()?,
            frame_max: unread.u32()?,
            heartbeat_seconds: unread.u16()?,
        }),
        (CONNECTION, 41) => Incoming::OpenOk,
        (CONNECTION, 60) => Incoming::Blocked(true),
        (CONNECTION, 61) => Incoming::Blocked(false),
        (CONNECTION, 71) => Incoming::UpdateSecretOk,
        _ => return Ok(Method::Unknown),
    }))
}

fn envelope(kind: Envelope, mut unread: Unread<'_>) -> Result<Method<'_>, Flaw> {
    let start = unread.0;
    unread.address()?;
    Ok(Method::WithMessage(kind, &start[..start.len() - unread.0.len()]))
}

/// The broker may cut a long text inside a character.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
