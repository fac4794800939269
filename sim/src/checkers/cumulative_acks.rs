//! 4. A cumulative ack covers only deliveries that are due one, and an ack that is due never waits.

use super::{ensure, settlement};
use crate::facts::Facts;
use crate::journal::Event;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    if matches!(event, Event::Idle) {
        return none_waits(facts);
    }
    let Some((channel, frame)) = settlement(event) else { return Ok(()) };
    let Some(subscription) = facts.subscription_on(channel) else { return Ok(()) };
    for id in facts.covered(channel, frame) {
        ensure!(
            facts.deliveries[id].tag == frame.tag()
                || facts.ack_basis(id, &subscription.settings).is_some(),
            "a cumulative ack covers {}, which is not due one",
            facts.name(id)
        );
    }
    Ok(())
}

fn none_waits(facts: &Facts) -> Result<(), String> {
    for subscription in facts.active_subscriptions() {
        let channel = subscription.channel.map(|channel| &facts.channels[channel]);
        // A move that was given up waits to run where it is, and its confirm may still come.
        let has_waiting = subscription.status.as_ref().is_some_and(|it| it.stages.waiting > 0);
        let may_move = subscription.settings.isolation.is_some() && !has_waiting;
        for &id in channel.filter(|channel| !channel.given_up).map_or(&[][..], |c| &c.open) {
            if !may_move && facts.deliveries[id].verdict.is_none() {
                continue;
            }
            // A late confirm does not count if the service had already given its channel up.
            let due = facts.ack_basis(id, &subscription.settings).is_some_and(|publish| {
                publish.and_then(|sent| sent.channel).is_none_or(|on| !facts.channels[on].given_up)
            });
            ensure!(!due, "the ack of {} is due, and the service sits idle", facts.name(id));
        }
    }
    Ok(())
}
