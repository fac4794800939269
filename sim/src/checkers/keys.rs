//! 8. One key runs one job at a time, in delivery order, and is held until that delivery settles.

use super::ensure;
use crate::facts::Facts;
use crate::journal::Event;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    let Event::JobStarted { process, queue, ref members, .. } = *event else { return Ok(()) };
    let Some(channel) = facts.subscription(process, queue).channel else { return Ok(()) };
    for (position, member) in members.iter().enumerate() {
        let (Some(key), Some(id)) = (member.key, facts.delivery_on(channel, member.tag)) else {
            continue;
        };
        ensure!(
            members[..position].iter().all(|other| other.key != member.key),
            "{} shares a batch with another of its key",
            facts.name(id)
        );
        let Some(&latest) = facts.channels[channel].latest_of_key.get(&key) else { continue };
        let (before, names) = (&facts.deliveries[latest], || [id, latest].map(|d| facts.name(d)));
        if latest == id {
            ensure!(before.verdict.is_some(), "{} runs twice at once", facts.name(id));
        } else if before.tag > member.tag {
            let [this, other] = names();
            return Err(format!("{this} starts after {other}, which came later with the same key"));
        } else if !before.settled {
            let [this, other] = names();
            return Err(format!("{this} starts before {other}, of the same key, is settled"));
        }
    }
    Ok(())
}
