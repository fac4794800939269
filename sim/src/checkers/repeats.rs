//! 10. A publish is sent again only if its channel was lost, or had confirmed nothing older for the
//!     whole of `confirm_timeout`. Otherwise a slow link would fill up with repeats.

use super::ensure;
use crate::facts::Facts;
use crate::journal::Event;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    let Event::Publishing { process, queue, .. } = *event else { return Ok(()) };
    let Some((id, is_copy)) = facts.publisher_of(event) else { return Ok(()) };
    let timeout = facts.subscription(process, queue).settings.timeouts.confirm;
    for earlier in facts.unconfirmed_of(id, is_copy) {
        let channel = facts.publications[earlier].channel;
        let Some(waited) = channel.and_then(|it| facts.channels[it].closed_after_waiting) else {
            continue;
        };
        ensure!(
            waited >= timeout,
            "{} is published again, though its channel was closed only {waited:?} after its last \
             progress, and confirm_timeout is {timeout:?}",
            facts.name(id)
        );
    }
    Ok(())
}
