use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::Timeouts;
use crate::random::Random;

/// Every wait is at least this long, so that no setting can make a retry loop spin.
pub(crate) const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// A wait that doubles with each failure up to a cap, less a random part of up to half.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
    random: Random,
}

impl Backoff {
    pub(crate) fn new(timeouts: &Timeouts, random: Random) -> Self {
        Self { first: timeouts.backoff, longest: timeouts.max_backoff, failures: 0, random }
    }

    pub(crate) fn next(&mut self) -> Duration {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        let half = doubled.min(self.longest) / 2;
        let thousandths = (self.random.draw() % 1000) as u32;
        (half + half / 1000 * thousandths).max(SHORTEST_WAIT)
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }

    /// Resets it if what has just failed had worked for ten times the first wait.
    pub(crate) fn reset_if_stable(&mut self, worked_for: Duration) {
        if worked_for >= self.first.saturating_mul(10) {
            self.reset();
        }
    }
}
