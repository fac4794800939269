//! 2. A delivery is settled at most once, and only on the channel that delivered it.

use super::{ensure, settlement};
use crate::broker::{CloseCause, Record};
use crate::facts::Facts;
use crate::journal::Event;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    if let Event::Broker(Record::ChannelClosed { cause: CloseCause::UnknownTag(tag), .. }) = event {
        return Err(format!("the broker closed a channel for settling the unknown tag {}", tag.0));
    }
    let Some((channel, frame)) = settlement(event) else { return Ok(()) };
    let Some(delivery) = facts.delivery_on(channel, frame.tag()) else {
        return Err(format!("{frame:?} names a tag that its channel never delivered"));
    };
    ensure!(!facts.deliveries[delivery].settled, "{} is settled twice", facts.name(delivery));
    Ok(())
}
