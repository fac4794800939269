//! The publishes that a channel's transport holds until they are confirmed.

use std::collections::VecDeque;
use std::time::Duration;

use leveret_core::Time;

use crate::broker::PublicationId;

#[derive(Default)]
pub(crate) struct Unconfirmed {
    /// Each publish with the length of its body, oldest first.
    publishes: VecDeque<(PublicationId, usize)>,
    bytes: usize,
    /// When the first of them became the oldest.
    oldest_since: Time,
}

impl Unconfirmed {
    pub(super) fn push(&mut self, now: Time, id: PublicationId, body_bytes: usize) {
        if self.publishes.is_empty() {
            self.oldest_since = now;
        }
        self.publishes.push_back((id, body_bytes));
        self.bytes += body_bytes;
    }

    pub(super) fn confirm(&mut self, now: Time, id: PublicationId) {
        let Ok(position) = self.publishes.binary_search_by_key(&id, |&(id, _)| id) else { return };
        self.bytes -= self.publishes.remove(position).map_or(0, |(_, bytes)| bytes);
        if position == 0 {
            self.oldest_since = now;
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn oldest(&self) -> Option<PublicationId> {
        self.publishes.front().map(|&(id, _)| id)
    }

    /// How long the oldest publish has been the oldest.
    pub(super) fn time_without_progress(&self, now: Time) -> Option<Duration> {
        self.oldest().map(|_| now.since(self.oldest_since))
    }
}
