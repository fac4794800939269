//! 9. A delivery whose handler succeeded spends an attempt only if the broker turned down its reply
//!    or one of its emitted messages. A lost or slow connection is not the message's fault.

use leveret_core::Confirm;
use leveret_core::consumer::Verdict;

use super::ensure;
use crate::facts::{DeliveryId, Facts, Publication};
use crate::journal::Event;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    if let Some((id, true)) = facts.publisher_of(event) {
        return may_spend_attempt(facts, id);
    }
    // A retry that waits in place makes no copy. It shows as another start of the same delivery.
    let Event::JobStarted { process, queue, ref members, .. } = *event else { return Ok(()) };
    let Some(channel) = facts.subscription(process, queue).channel else { return Ok(()) };
    let mut started = members.iter().filter_map(|member| facts.delivery_on(channel, member.tag));
    started.try_for_each(|id| may_spend_attempt(facts, id))
}

fn may_spend_attempt(facts: &Facts, id: DeliveryId) -> Result<(), String> {
    let has_output =
        matches!(facts.deliveries[id].verdict, Some(Verdict::Reply(_) | Verdict::Emit { .. }));
    let was_turned_down = |sent: &Publication| match sent.confirm {
        Some(confirm) => confirm != Confirm::Taken,
        None => sent.channel.is_some_and(|channel| facts.channels[channel].closed_with_error),
    };
    ensure!(
        !has_output || facts.sent_for(id).any(was_turned_down),
        "{} spends an attempt, and the broker turned down nothing that it published",
        facts.name(id)
    );
    Ok(())
}
