//! Replies, emits and copies, from when they are due until they are confirmed.

use serde::{Deserialize, Serialize};

use super::intake::LONGEST_HOLD;
use super::window::{Disposition, Stage, Window};
use super::{Address, Counters, FailedPublish, Publication, PublishFailure, Settings, SlotId};
use crate::channel::{Backoff, ChannelEvent, Command, Purpose, Target};
use crate::list::{Slab, slab_of};
use crate::publish::{Answer, Confirmed, EntryId, PublishChannel, Size};
use crate::random::Random;
use crate::{Confirm, PublishId, Time};

/// What one delivery has to publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Pending {
    publication: Publication,
    bytes: u32,
    /// The address of the last message, if that is a reply.
    reply: Option<Address>,
    /// Present while the slot is in [`Stage::Publishing`].
    entry: Option<EntryId>,
    last_failure: Option<PublishFailure>,
    /// When a delivery whose bucket is full is retried without it.
    retry_at: Option<Time>,
}

/// How a delivery's publish has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    /// More confirms of its emit are to come.
    Partly(SlotId),
    Wholly(SlotId, Disposition),
    Failed(FailedPublish),
}

/// The publishes of a queue's deliveries. A slot has one exactly while it is in
/// [`Stage::Publishing`] or [`Stage::Stalled`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Publishes {
    channel: PublishChannel<SlotId>,
    failures: Failures,
    /// All stalled publishes are tried again at this one time.
    stalled_until: Time,
    backoff: Backoff,
}

/// The slots' publishes with their failures, apart from the channel so that it can report to them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Failures {
    pending: Slab<Option<Pending>>,
    /// How many of those have failed at least once.
    count: u16,
    latest: Option<FailedPublish>,
}

impl Failures {
    fn note(
        &mut self,
        counters: &mut Counters,
        slot: SlotId,
        failure: PublishFailure,
        part: Option<u16>,
    ) -> Option<FailedPublish> {
        let pending = self.pending[slot.index()].as_mut()?;
        self.count += u16::from(pending.last_failure.replace(failure).is_none());
        counters.failed_publishes += 1;
        self.latest = Some(FailedPublish { slot, publication: pending.publication, failure, part });
        self.latest
    }
}

impl Publishes {
    pub fn new(settings: &Settings, [channel_seed, backoff_seed]: [u64; 2]) -> Self {
        let (window, timeouts) = (settings.prefetch_count, &settings.timeouts);
        Self {
            channel: PublishChannel::new(Purpose::Publishing, window, timeouts, channel_seed),
            failures: Failures { pending: slab_of(None, window.get()), count: 0, latest: None },
            stalled_until: Time::ZERO,
            backoff: Backoff::new(timeouts, Random::new(backoff_seed)),
        }
    }

    /// Fits it to a new, empty window.
    pub fn resize(&mut self, window: &Window) {
        self.channel.set_window(window.capacity());
        self.failures.pending = slab_of(None, window.capacity().get());
    }

    pub fn channel(&self) -> &PublishChannel<SlotId> {
        &self.channel
    }

    /// How many deliveries wait on a publish that has failed at least once.
    pub fn failing(&self) -> u16 {
        self.failures.count
    }

    pub fn last_failure(&self) -> Option<FailedPublish> {
        self.failures.latest
    }

    /// `reply` is the address of an emit's reply, and `bytes` is the length of the handler's bodies.
    pub fn start(
        &mut self,
        now: Time,
        window: &mut Window,
        id: SlotId,
        publication: Publication,
        (reply, bytes): (Option<Address>, u32),
    ) {
        self.remove(id);
        let (reply, bytes) = match publication {
            Publication::Reply(address) => (Some(address), bytes),
            Publication::Emit { .. } => (reply.filter(|&it| it != Address::Missing), bytes),
            Publication::Copy { .. } => (None, window[id].bytes),
        };
        self.failures.pending[id.index()] = Some(Pending {
            publication,
            bytes,
            reply,
            entry: None,
            last_failure: None,
            retry_at: None,
        });
        self.queue(now, window, id);
    }

    /// Forgets the slot's publish, if it has one. Confirms that are still to come are ignored.
    pub fn remove(&mut self, id: SlotId) {
        let Some(pending) = self.failures.pending[id.index()].take() else { return };
        pending.entry.inspect(|&entry| self.channel.withdraw(entry));
        self.failures.count -= u16::from(pending.last_failure.is_some());
        if self.failures.count == 0 {
            self.backoff.reset();
        }
    }

    /// Keeps a failed publish for another try, and returns `false` if the delivery is to be retried
    /// without it.
    ///
    /// A bucket that is full may stay so, when its messages wait for room in a main queue that this
    /// consumer must empty. So a delivery that has waited out its bucket's delay here runs again.
    pub fn stall(
        &mut self,
        now: Time,
        settings: &Settings,
        window: &mut Window,
        id: SlotId,
    ) -> bool {
        let Some(pending) = &mut self.failures.pending[id.index()] else { return false };
        pending.entry.take().inspect(|&entry| self.channel.withdraw(entry));
        let mut retry_at = None;
        if let (
            Publication::Copy { target: Target::Bucket(bucket), .. },
            Some(PublishFailure::Nacked),
        ) = (pending.publication, pending.last_failure)
        {
            let delay = settings.retry_delays.delay(bucket).min(LONGEST_HOLD);
            retry_at = Some(*pending.retry_at.get_or_insert(now + delay));
        }
        if retry_at.is_some_and(|time| time <= now) {
            return false;
        }
        if window.count(Stage::Stalled) == 0 {
            self.stalled_until = now + self.backoff.next();
        }
        self.stalled_until =
            retry_at.map_or(self.stalled_until, |time| time.min(self.stalled_until));
        window.move_to(id, Stage::Stalled);
        true
    }

    /// When [`on_stall_over`](Self::on_stall_over) is due.
    pub fn stall_ends(&self, window: &Window) -> Option<Time> {
        window.first(Stage::Stalled).map(|_| self.stalled_until)
    }

    pub fn on_stall_over(&mut self, now: Time, window: &mut Window) {
        while let Some(id) = window.first(Stage::Stalled) {
            self.queue(now, window, id);
        }
    }

    /// The delivery that has waited longest for a channel to open, and when that counts as a failure.
    pub fn next_without_channel(&self) -> Option<(Time, SlotId)> {
        let tracker = self.channel.tracker();
        let (id, since) = tracker.first_queued().filter(|_| !self.channel.lifecycle().is_up())?;
        Some((tracker.deadline_from(since)?, id))
    }

    pub fn on_no_channel(&mut self, counters: &mut Counters, id: SlotId) -> Option<Published> {
        self.failures.note(counters, id, PublishFailure::TimedOut, None).map(Published::Failed)
    }

    /// A step of the channel has timed out, or its next confirm has.
    pub fn on_timeout(&mut self, now: Time, counters: &mut Counters) {
        let Self { channel, failures, .. } = self;
        channel
            .on_timeout(now, |id| _ = failures.note(counters, id, PublishFailure::TimedOut, None));
    }

    /// Takes an event of the current channel.
    pub fn handle(
        &mut self,
        now: Time,
        settings: &Settings,
        counters: &mut Counters,
        event: ChannelEvent,
    ) -> Option<Published> {
        let Self { channel, failures, .. } = self;
        let lost = |id| _ = failures.note(counters, id, PublishFailure::ChannelEnded, None);
        match channel.handle(now, event, lost) {
            Some(Answer::Refused { owner, fault, part }) => {
                failures.pending[owner.index()].as_mut()?.entry = None;
                failures
                    .note(counters, owner, PublishFailure::Refused(fault), part)
                    .map(Published::Failed)
            }
            Some(Answer::Confirmed(confirmed @ Confirmed { owner: Some(id), .. })) => {
                self.on_confirmed(counters, id, confirmed)
            }
            // Its request has been acked, so all that can be done about a failure is to show it.
            Some(Answer::Confirmed(Confirmed { confirm, part: 0, .. }))
                if !settings.confirm_replies =>
            {
                let (publication, failure) =
                    (Publication::Reply(Address::Missing), failure_of(confirm)?);
                counters.failed_publishes += 1;
                failures.latest =
                    Some(FailedPublish { slot: SlotId(0), publication, failure, part: None });
                None
            }
            _ => {
                counters.stale += u64::from(matches!(event, ChannelEvent::Confirmed(..)));
                None
            }
        }
    }

    pub fn poll_send(&mut self, now: Time) -> Option<(PublishId, SlotId, Publication)> {
        let (id, slot) = self.channel.poll_send(now)?;
        Some((id, slot, self.failures.pending[slot.index()]?.publication))
    }

    pub fn poll_command(&mut self, now: Time) -> Option<Command> {
        self.channel.poll_command(now)
    }

    pub fn close(&mut self, now: Time) {
        self.channel.close(now);
    }

    pub fn abort(&mut self, now: Time) {
        self.channel.abort(now);
    }

    /// Whether it agrees with a sound window, and with its tracker.
    pub fn is_sound(&self, window: &Window) -> bool {
        let pending = &self.failures.pending;
        let entries = || self.channel.tracker().owners();
        let agrees = |(id, pending): (SlotId, &Option<Pending>)| match (window[id].stage, pending) {
            (Stage::Publishing, Some(it)) => {
                entries().any(|(entry, owner)| (Some(entry), owner) == (it.entry, id))
            }
            (Stage::Stalled, Some(it)) => {
                it.entry.is_none() && it.publication.messages().get() <= crate::publish::MAX_PARTS
            }
            (stage, _) => pending.is_none() && !matches!(stage, Stage::Publishing | Stage::Stalled),
        };
        self.channel.is_sound()
            && pending.len() == window.capacity().get().into()
            && (0..).map(SlotId).zip(pending).all(agrees)
            && entries().count() == window.count(Stage::Publishing).into()
            && pending.iter().flatten().filter(|it| it.last_failure.is_some()).count()
                == self.failures.count.into()
    }

    /// A publish that the broker has refused goes alone, so that it closes no channel under others.
    fn queue(&mut self, now: Time, window: &mut Window, id: SlotId) {
        window.move_to(id, Stage::Publishing);
        if let Some(pending) = &mut self.failures.pending[id.index()] {
            let size = Size { parts: pending.publication.messages(), bytes: pending.bytes };
            let goes_alone = matches!(pending.last_failure, Some(PublishFailure::Refused(_)));
            pending.entry = Some(self.channel.push(now, id, size, goes_alone));
        }
    }

    /// The first message of an emit that fails makes the whole emit fail.
    fn on_confirmed(
        &mut self,
        counters: &mut Counters,
        id: SlotId,
        Confirmed { part, confirm, is_last, .. }: Confirmed<SlotId>,
    ) -> Option<Published> {
        let pending = self.failures.pending[id.index()].as_mut()?;
        pending.entry.take_if(|_| is_last);
        let reply = pending.reply.filter(|_| part + 1 == pending.publication.messages().get());
        let mut disposition = Disposition::Handled;
        match (failure_of(confirm), reply, pending.publication) {
            (Some(PublishFailure::Returned), Some(Address::Requested), _) => {
                counters.undeliverable += 1
            }
            (Some(failure), ..) => {
                return self
                    .failures
                    .note(counters, id, failure, Some(part))
                    .map(Published::Failed);
            }
            (None, Some(_), _) => counters.replied += 1,
            (None, _, Publication::Copy { target: Target::Bucket(_), .. }) => {
                disposition = Disposition::Retried
            }
            (None, _, Publication::Copy { .. }) => disposition = Disposition::DeadLettered,
            (None, ..) => counters.emitted += 1,
        }
        Some(if is_last { Published::Wholly(id, disposition) } else { Published::Partly(id) })
    }
}

fn failure_of(confirm: Confirm) -> Option<PublishFailure> {
    match confirm {
        Confirm::Taken => None,
        Confirm::Returned => Some(PublishFailure::Returned),
        Confirm::Nacked => Some(PublishFailure::Nacked),
        Confirm::Unsendable => Some(PublishFailure::Unsendable),
    }
}
