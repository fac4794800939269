//! 10. Controls and the breaker do not requeue in a loop. Each time that a healthy channel is closed
//!     over open deliveries has a cause of its own. A run of such closes slows down. Only a new
//!     prefetch count on a classic queue, which has no delivery limit to spend, takes effect at once.

use std::time::Duration;

use leveret_core::consumer::Intake;

use super::ensure;
use crate::facts::{Facts, Subscription};
use crate::journal::Event;

/// The least age of a consumer that requeues its deliveries, indexed by how many consumers in a row
/// did so before it without settling any.
const LEAST_AGES_SECS: [u64; 6] = [0, 0, 0, 10, 60, 1200];

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    let Event::Observed { process, queue, ref status } = *event else { return Ok(()) };
    let Subscription { controls, settings, .. } = facts.subscription(process, queue);
    let Some(channel) = controls.requeued_channel(status) else { return Ok(()) };
    ensure!(
        controls.has_cause,
        "deliveries are given back, and no control or handler has given a new cause"
    );
    let least = LEAST_AGES_SECS[controls.requeues_in_a_row.min(LEAST_AGES_SECS.len() - 1)];
    let age = facts.now.since(facts.channels[channel].consuming_since);
    let is_free = settings.delivery_limit.is_none() && status.intake == Intake::Resizing;
    ensure!(
        age >= Duration::from_secs(least) || is_free,
        "deliveries are given back {} times in a row, the last after only {age:?}",
        controls.requeues_in_a_row + 1
    );
    Ok(())
}
