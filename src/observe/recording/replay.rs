//! Puts a consumer through a track again.

use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::time::Duration;

use leveret_core::Time;
use leveret_core::consumer::Consumer;

use super::schema::{Entry, Stored};
use super::{RecordingError, Track, words};

/// Raise it when the consumer's state is laid out anew, or when it decides otherwise.
pub(super) const EDITION: u16 = 2;

/// At the very end of the clock no wait advances, and the consumer would spin.
const LATEST_TIME: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(super) const PANICKED: &str = "it makes the state machine panic";

pub(super) fn all(tracks: &[Track]) -> Result<(), RecordingError> {
    catch_unwind(|| tracks.iter().try_for_each(one))
        .unwrap_or(Err(RecordingError::Damaged(PANICKED)))
}

fn one(track: &Track) -> Result<(), RecordingError> {
    let mut consumer = (postcard::from_bytes(&track.checkpoint).ok())
        .filter(Consumer::is_sound)
        .ok_or(RecordingError::Damaged("no machine can be in its first state"))?;
    let diverged = |time: Time, recorded: Option<Entry>, replayed: Option<Entry>| {
        let [recorded, replayed] = words::difference([recorded, replayed]);
        let (queue, at) = (track.queue.clone(), time.since(Time::ZERO));
        Err(RecordingError::Diverged { queue, at, recorded, replayed })
    };
    let (mut tickets, mut latest) = (VecDeque::new(), track.start);
    for entry in track.entries() {
        let (now, recorded) = entry?;
        if now > Time::ZERO + LATEST_TIME {
            return Err(RecordingError::Damaged("its clock runs for over a century"));
        }
        let replayed = tickets.pop_front().or_else(|| match recorded {
            Entry::Handled(input, _) => {
                Some(Entry::Handled(input, Stored::of(consumer.handle(now, input.live()))))
            }
            Entry::Polled(_) => Some(Entry::Polled(Stored::of(consumer.poll_action(now)))),
            Entry::Claimed => {
                consumer.claim(now, |ticket| tickets.push_back(Entry::Ticket(Stored::of(ticket))));
                Some(Entry::Claimed)
            }
            Entry::Ticket(_) | Entry::HandledV1(..) => None,
        });
        if replayed != Some(recorded) {
            return diverged(now, Some(recorded), replayed);
        }
        latest = now;
    }
    tickets.pop_front().map_or(Ok(()), |extra| diverged(latest, None, Some(extra)))
}
