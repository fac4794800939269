//! Checks Leveret's invariants. Each checker sees an event and the facts from just before it, and
//! keeps no state of its own.

mod allowed_acks;
mod attempts;
mod controls;
mod cumulative_acks;
mod generations;
mod keys;
mod limits;
pub(crate) mod liveness;
mod nothing_lost;
mod oversize;
mod rate_limit;
mod repeats;
mod requeue_loops;
mod settled_once;
mod stopping;
#[cfg(test)]
mod tests;
mod unconfirmed_bytes;

use leveret_core::Settlement;

use crate::broker::{ChannelId, ClientOp, Record};
use crate::facts::Facts;
use crate::journal::{Entry, Event};
use crate::problem::Problem;

/// Checks an entry, and then adds it to the facts.
pub(crate) fn check_and_apply(facts: &mut Facts, entry: &Entry) -> Result<(), Box<Problem>> {
    use ClientOp::{SawDelivery, Settled};
    facts.now = entry.0;
    let event = &entry.1;
    // The arms are the same on purpose. In each one the compiler knows the event's variant, so it
    // can drop the checkers that ignore that variant.
    let verdict = match event {
        Event::Broker(Record::Client { op: SawDelivery { .. }, .. }) => check(facts, event),
        Event::Broker(Record::Client { op: Settled(_), .. }) => check(facts, event),
        Event::Broker(Record::Published { .. }) => check(facts, event),
        Event::Broker(Record::Enqueued { .. }) => check(facts, event),
        Event::Broker(Record::Delivered { .. }) => check(facts, event),
        Event::Broker(Record::Acked { .. }) => check(facts, event),
        Event::JobStarted { .. } => check(facts, event),
        Event::JobEnded { .. } => check(facts, event),
        Event::Idle => check(facts, event),
        Event::Observed { .. } => check(facts, event),
        _ => check(facts, event),
    };
    facts.apply(entry);
    verdict
}

/// Runs every checker. If an event breaks several invariants, the most informative one is reported.
#[inline(always)]
fn check(facts: &Facts, event: &Event) -> Result<(), Box<Problem>> {
    let breaks = |number| move |text| Box::new(Problem::invariant(number, text));
    settled_once::check(facts, event).map_err(breaks(2))?;
    generations::check(facts, event).map_err(breaks(5))?;
    stopping::check(facts, event).map_err(breaks(6))?;
    oversize::check(facts, event).map_err(breaks(7))?;
    limits::check(facts, event).map_err(breaks(1))?;
    rate_limit::check(facts, event).map_err(breaks(1))?;
    controls::check(facts, event).map_err(breaks(1))?;
    unconfirmed_bytes::check(facts, event).map_err(breaks(1))?;
    allowed_acks::check(facts, event).map_err(breaks(3))?;
    cumulative_acks::check(facts, event).map_err(breaks(4))?;
    keys::check(facts, event).map_err(breaks(8))?;
    nothing_lost::check(facts, event).map_err(breaks(9))?;
    attempts::check(facts, event).map_err(breaks(9))?;
    repeats::check(facts, event).map_err(breaks(10))?;
    requeue_loops::check(facts, event).map_err(breaks(10))?;
    liveness::check(facts, event).map_err(breaks(10))
}

/// The frame, if the event is a process writing a settlement.
#[inline]
fn settlement(event: &Event) -> Option<(ChannelId, Settlement)> {
    match *event {
        Event::Broker(Record::Client { channel, op: ClientOp::Settled(settlement) }) => {
            Some((channel, settlement))
        }
        _ => None,
    }
}

macro_rules! ensure {
    ($holds:expr, $($otherwise:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($otherwise)+));
        }
    }};
}
use ensure;
