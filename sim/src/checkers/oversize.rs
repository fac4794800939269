//! 7. An oversize body is never decoded, cloned or shown to a handler.
//!
//! A job starts before anything is decoded, and only a job's delivery can be copied.

use super::ensure;
use crate::facts::Facts;
use crate::journal::Event;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    let Event::JobStarted { process, queue, ref members, .. } = *event else { return Ok(()) };
    let most = facts.subscription(process, queue).settings.max_message_bytes;
    for bytes in members.iter().map(|member| member.body.len() as u64) {
        ensure!(bytes <= most, "a job is given a body of {bytes} bytes, and the limit is {most}");
    }
    Ok(())
}
