use std::time::Duration;

use super::given::{Section, setters, whole};

/// Pauses a queue while its handlers keep failing, so that the backlog waits in the broker and
/// does not spend its retries.
///
/// ```
/// use std::time::Duration;
///
/// use leveret::config::{Breaker, Queue};
///
/// let breaker = Breaker::new().failures(20).pause(Duration::from_secs(2));
/// let queue = Queue::new("orders").breaker(breaker);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Breaker(pub(super) Section);

impl Breaker {
    /// It trips after 10 failures in a row, and pauses for 5 seconds at first and 60 at most.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How many failures in a row trip it, from 1 to 10,000.
        failures(failures: impl TryInto<i64>) => whole(failures);
        /// The pause before the first probe. It doubles after each probe that fails.
        pause(pause: Duration);
        /// Where the doubling stops.
        max_pause(pause: Duration);
    }
}
