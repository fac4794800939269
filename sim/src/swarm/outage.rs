//! Hours in which every handler fails. A breaker must keep the queue's messages through them.

use std::time::Duration;

use super::service::{Behaviour, HandlerState, Instruction, QueueSetup};
use crate::Sim;
use crate::broker::{Death, Record};
use crate::journal::{Entry, Event};

/// Long enough for a breaker that requeues its window every 20 minutes to spend a delivery limit.
const OUTAGE: Duration = Duration::from_secs(8 * 3600);
/// More than the breaker's longest pause, which is about 21 hours.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);
const FIRST_ID: u32 = 500;

pub(super) fn run(sim: &mut Sim, setup: &QueueSetup, state: &HandlerState, replicas: usize) {
    // A control that is still waiting for its moment would requeue messages too.
    sim.forget_controls();
    let start = sim.journal().len();
    state.set_outage(true);
    let instructions = (FIRST_ID..FIRST_ID + 8).map(|id| Instruction::new(id, Behaviour::Ack));
    let instructions = sim.publish_with(instructions, |it| it.message(setup.name));
    sim.advance(OUTAGE);
    state.set_outage(false);
    sim.set_patience(LONGEST_PAUSE);
    sim.run();

    // Under `reject`, a closed breaker requeues each failure, and the limit is the retry policy. A
    // replica's breaker closes whenever its probe finds nothing, because others hold the messages.
    let closed_breakers_requeue = !setup.drawn.handoff && replicas > 1;
    let is_spent = sim.journal()[start..].iter().any(is_past_limit);
    assert!(!is_spent || closed_breakers_requeue, "an outage spent a delivery limit");
    super::outcomes::assert_none_lost(sim, setup, &instructions);
}

fn is_past_limit((_, event): &Entry) -> bool {
    matches!(event, Event::Broker(Record::DeadLettered { death: Death::DeliveryLimit, .. }))
}
