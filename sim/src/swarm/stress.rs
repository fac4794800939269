//! What a run puts on publishing besides its faults. Each run has one such stress at most.

use std::time::Duration;

use leveret::Config;

use crate::Sim;
use crate::draw::{Draw, pick};

/// With this limit on the broker, a padded message cannot be copied. Replies still fit.
const SMALL_MESSAGE_LIMIT: usize = 120;
/// A copy takes two to three seconds at this rate, and a reply about half a second.
const SLOW_BYTES_PER_SECOND: u32 = 150;
/// Longer than one message takes on a slow link with every seeded delay, and shorter than a window
/// of them takes.
const TIMEOUT_ON_A_SLOW_LINK: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stress {
    None,
    /// Publishes cross the network slowly, under the run's faults and timeouts.
    SlowLink,
    /// The same with no fault and a timeout that one message meets, so nothing may be sent twice.
    SlowLinkAlone,
    /// The broker's `max_message_size` was lowered while larger messages waited.
    SmallMessageLimit,
    /// The first few messages have 3 MiB each, and are dead-lettered.
    LargeBodies,
    /// The broker refuses publishing connections at the start.
    PublishersRefused(Duration),
}

impl Stress {
    pub(super) fn draw(draw: Draw<'_>) -> Self {
        match draw(50) {
            35..39 => Self::SlowLink,
            39..42 => Self::SlowLinkAlone,
            42..46 => Self::SmallMessageLimit,
            46..49 => Self::PublishersRefused(Duration::from_secs(pick(draw, &[3, 70]))),
            49 => Self::LargeBodies,
            _ => Self::None,
        }
    }

    pub(super) fn configure(self, config: Config) -> Config {
        match self {
            Self::SlowLinkAlone => {
                config.confirm_timeout(TIMEOUT_ON_A_SLOW_LINK).step_timeout(TIMEOUT_ON_A_SLOW_LINK)
            }
            _ => config,
        }
    }

    pub(super) fn apply(self, sim: &mut Sim) {
        match self {
            Self::SlowLink | Self::SlowLinkAlone => sim.set_upload_rate(SLOW_BYTES_PER_SECOND),
            Self::SmallMessageLimit => sim.set_max_message_size(SMALL_MESSAGE_LIMIT),
            Self::PublishersRefused(span) => sim.refuse_publishing_connections(span),
            Self::None | Self::LargeBodies => {}
        }
        if self == Self::SlowLinkAlone {
            sim.allow_faults(|_| false);
        }
    }
}
