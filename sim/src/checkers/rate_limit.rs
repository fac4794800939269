//! 1. Handlers start no faster than the rate limit allows.

use super::ensure;
use crate::facts::{CATCH_UP, Facts};
use crate::journal::Event;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    let Event::JobStarted { process, queue, .. } = *event else { return Ok(()) };
    let subscription = facts.subscription(process, queue);
    let Some(rate) = subscription.settings.rate_limit else { return Ok(()) };
    let ahead = subscription.next_start.since(facts.now);
    ensure!(
        ahead <= rate.interval.saturating_mul(u32::from(rate.burst.get()) - 1) + CATCH_UP,
        "a handler starts {ahead:?} ahead of the rate limit, which is one message in {:?} with a \
         burst of {}",
        rate.interval,
        rate.burst
    );
    Ok(())
}
