//! 1. A channel has at most 8 MiB of bodies unconfirmed, unless they are all one delivery's or are
//!    a single message. A transport keeps its own copy of them, which `leveret check` counts on.

use super::ensure;
use crate::broker::{ClientOp, Record};
use crate::facts::Facts;
use crate::journal::Event;

const MOST_BYTES: usize = 8 << 20;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    let Event::Broker(Record::Client { channel, op: ClientOp::Published { body_bytes, .. } }) =
        *event
    else {
        return Ok(());
    };
    let unconfirmed = &facts.channels[channel].unconfirmed;
    let Some(oldest) = unconfirmed.oldest().and_then(|id| facts.publication(id)) else {
        return Ok(());
    };
    let is_one_emit = facts.publishing.is_some_and(|(id, _)| oldest.delivery == Some(id));
    let bytes = unconfirmed.bytes() + body_bytes;
    ensure!(
        bytes <= MOST_BYTES || is_one_emit,
        "{bytes} bytes are unconfirmed on one channel, and the most is {MOST_BYTES}"
    );
    Ok(())
}
