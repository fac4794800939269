//! The table of outcomes: what is done with a delivery after its handler or its publish has ended.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::window::Disposition;
use super::{
    Address, Cause, Counters, OnFailure, Publication, PublishFailure, Settings, Terminal, Verdict,
};
use crate::FaultKind;
use crate::channel::{Bucket, Target};
use crate::publish::MAX_PARTS;
use crate::random::Random;

/// What is done next with a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Ack or reject it.
    Settle(Disposition),
    /// Publish this, and ack the delivery once that is confirmed.
    Publish(Publication),
    /// Keep it in the process for this bucket's delay, and then retry it.
    Delay(Bucket),
    /// Try its publish again after a backoff.
    Stall,
    /// Return it to the queue, and stop the service.
    Stop(Terminal),
}

/// Chooses a [`Decision`] from the queue's settings and the delivery's try. Its only state is the
/// source of the retry delays' jitter.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FailurePolicy(Random);

/// What the policy needs to know of the delivery at hand.
pub struct Case<'a> {
    pub settings: &'a Settings,
    pub attempt: u32,
    pub counters: &'a mut Counters,
}

impl FailurePolicy {
    pub fn new(seed: u64) -> Self {
        Self(Random::new(seed))
    }

    pub fn after_verdict(&mut self, case: Case<'_>, verdict: Verdict) -> Decision {
        match verdict {
            Verdict::Ack => Decision::Settle(Disposition::Handled),
            Verdict::Reply(Address::Missing) => {
                case.counters.undeliverable += 1;
                Decision::Settle(Disposition::Handled)
            }
            Verdict::Reply(address) => Decision::Publish(Publication::Reply(address)),
            Verdict::Emit { messages, .. } if messages.get() > MAX_PARTS => {
                dead_letter(case.settings, Cause::Reply(PublishFailure::Unsendable))
            }
            Verdict::Emit { messages, reply } => {
                case.counters.undeliverable += u64::from(reply == Some(Address::Missing));
                Decision::Publish(Publication::Emit { messages })
            }
            Verdict::Retry { cause, after } => self.retry(case, cause, after),
            Verdict::DeadLetter(cause) => dead_letter(case.settings, cause),
            Verdict::Drop => Decision::Settle(Disposition::Dropped),
            Verdict::Fatal => Decision::Stop(Terminal::Fatal),
            Verdict::Interrupted => Decision::Stop(Terminal::WorkerLost),
        }
    }

    pub fn after_failed_publish(
        &mut self,
        case: Case<'_>,
        publication: Publication,
        failure: PublishFailure,
    ) -> Decision {
        use PublishFailure::{ChannelEnded, Refused, TimedOut, Unsendable};
        match (publication, failure) {
            // A fault of the link is not the message's, so it spends no attempt.
            (_, TimedOut | ChannelEnded) => Decision::Stall,
            // A copy gets a 406 only for a body over the broker's `max_message_size`. The broker's
            // own dead-letter route takes such a message whole.
            (Publication::Copy { .. }, Unsendable | Refused(FaultKind::PreconditionFailed))
                if case.settings.managed =>
            {
                Decision::Settle(Disposition::Rejected)
            }
            (Publication::Copy { cause, lossy: false, .. }, Unsendable) => {
                Decision::Publish(Publication::Copy {
                    target: Target::DeadLetter,
                    cause,
                    lossy: true,
                })
            }
            (Publication::Copy { .. }, _) => Decision::Stall,
            (_, Unsendable) => dead_letter(case.settings, Cause::Reply(failure)),
            _ => self.retry(case, Cause::Reply(failure), None),
        }
    }

    fn retry(&mut self, case: Case<'_>, cause: Cause, after: Option<Duration>) -> Decision {
        let Case { settings, attempt, counters } = case;
        if settings.on_failure == OnFailure::Handoff && attempt > settings.retries.into() {
            return dead_letter(settings, cause);
        }
        let delays = &settings.retry_delays;
        let bucket = match after {
            None => delays.after(attempt, self.0.draw()),
            Some(wanted) => delays.at_least(wanted).unwrap_or_else(|| {
                counters.delays_shortened += 1;
                delays.longest()
            }),
        };
        if settings.retries_in_buckets() {
            Decision::Publish(Publication::Copy {
                target: Target::Bucket(bucket),
                cause,
                lossy: false,
            })
        } else {
            Decision::Delay(bucket)
        }
    }
}

fn dead_letter(settings: &Settings, cause: Cause) -> Decision {
    match settings.on_failure {
        OnFailure::Handoff => {
            Decision::Publish(Publication::Copy { target: Target::DeadLetter, cause, lossy: false })
        }
        OnFailure::Reject => Decision::Settle(Disposition::Rejected),
    }
}
