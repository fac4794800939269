//! Records what became of each message, using only the broker and the drills' output.

use std::ops::Range;

use crate::script::{Action, TRIES};

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// By id.
    entries: Vec<Entry>,
    /// Every confirmed message below this is accounted for.
    settled_below: usize,
    pub(crate) totals: Totals,
    /// Each event that broke a guarantee.
    recorded_violations: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub(crate) confirmed: usize,
    /// Messages whose handler has started.
    pub(crate) begun: usize,
    /// Starts of a handler that a run without faults would not have had.
    pub(crate) repeats: usize,
    pub(crate) replies: usize,
    pub(crate) repeated_replies: usize,
    pub(crate) dead_letters: usize,
    pub(crate) repeated_dead_letters: usize,
    /// Dead letters of requests whose reply failed on their last try.
    pub(crate) failed_replies: usize,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    is_confirmed: bool,
    started_attempts: Vec<u32>,
    last_ended_attempt: u32,
    has_reply: bool,
    has_dead_letter: bool,
}

impl Ledger {
    /// Numbers the next messages.
    pub(crate) fn issue(&mut self, count: usize) -> Range<usize> {
        let first = self.issued();
        self.entries.resize(first + count, Entry::default());
        first..self.issued()
    }

    pub(crate) fn issued(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn confirmed(&mut self, id: usize) {
        self.entries[id].is_confirmed = true;
        self.settled_below = self.settled_below.min(id);
        self.totals.confirmed += 1;
    }

    pub(crate) fn started(&mut self, id: usize, attempt: u32) {
        let Some(entry) = self.entry(id) else { return };
        let is_first = entry.started_attempts.is_empty();
        let is_repeat =
            entry.started_attempts.contains(&attempt) || attempt > Action::of(id).tries();
        entry.started_attempts.push(attempt);
        self.totals.begun += usize::from(is_first);
        self.totals.repeats += usize::from(is_repeat);
        // Only a failed reply may spend a try that the script did not ask for.
        let most = if Action::of(id) == Action::Reply { TRIES } else { Action::of(id).tries() };
        if attempt > most {
            self.report_violation(format!("message {id} was given try {attempt}"));
        }
    }

    pub(crate) fn ended(&mut self, id: usize, attempt: u32) {
        if let Some(entry) = self.entry(id) {
            entry.last_ended_attempt = entry.last_ended_attempt.max(attempt);
        }
    }

    pub(crate) fn replied(&mut self, id: usize) {
        let Some(entry) = self.entry(id) else { return };
        let is_repeat = std::mem::replace(&mut entry.has_reply, true);
        self.totals.replies += usize::from(!is_repeat);
        self.totals.repeated_replies += usize::from(is_repeat);
        if Action::of(id) != Action::Reply {
            self.report_violation(format!("message {id} got a reply that it did not ask for"));
        }
    }

    /// `reason` and `tries` are the dead letter's headers, which one that the broker moved lacks.
    pub(crate) fn dead_lettered(&mut self, id: usize, reason: Option<&str>, tries: Option<i64>) {
        let Some(entry) = self.entry(id) else { return };
        let is_repeat = std::mem::replace(&mut entry.has_dead_letter, true);
        self.totals.dead_letters += usize::from(!is_repeat);
        self.totals.repeated_dead_letters += usize::from(is_repeat);
        let is_spent = tries == Some(TRIES.into());
        match (Action::of(id), reason) {
            (Action::DeadLetter, Some("dead_letter")) if tries == Some(1) => {}
            (Action::AlwaysFails, Some("error")) if is_spent => {}
            (Action::Reply, Some("reply_failed")) if is_spent => self.totals.failed_replies += 1,
            (action, _) => self.report_violation(format!(
                "message {id} ({action:?}) was dead-lettered for {reason:?} after {tries:?} tries"
            )),
        }
    }

    pub(crate) fn report_violation(&mut self, violation: String) {
        self.recorded_violations.push(violation);
    }

    /// Whether the message has come to the end that its script gives it.
    pub(crate) fn is_settled(&self, id: usize) -> bool {
        let (entry, action) = (&self.entries[id], Action::of(id));
        match action {
            Action::Ack | Action::SlowAck | Action::Flaky => {
                entry.last_ended_attempt >= action.tries()
            }
            Action::Reply => entry.has_reply || entry.has_dead_letter,
            Action::AlwaysFails | Action::DeadLetter => entry.has_dead_letter,
        }
    }

    pub(crate) fn is_balanced(&mut self) -> bool {
        let first = self.missing().next();
        self.settled_below = first.unwrap_or(self.issued());
        first.is_none()
    }

    /// The confirmed messages that are not accounted for.
    pub(crate) fn missing(&self) -> impl Iterator<Item = usize> {
        (self.settled_below..self.issued())
            .filter(|&id| self.entries[id].is_confirmed && !self.is_settled(id))
    }

    /// Every reason for the run to fail.
    pub(crate) fn violations(&self) -> Vec<String> {
        let lost =
            |id| format!("message {id} ({:?}) is lost: {:?}", Action::of(id), self.entries[id]);
        self.recorded_violations.iter().cloned().chain(self.missing().map(lost)).collect()
    }

    fn entry(&mut self, id: usize) -> Option<&mut Entry> {
        if id >= self.issued() {
            self.report_violation(format!("message {id} was never sent"));
        }
        self.entries.get_mut(id)
    }
}

#[cfg(test)]
mod tests;
