//! What the journal has shown so far, indexed for the checkers, the timeline and the user.
//!
//! This module only records; the checkers judge. The facts come from the broker's ledger and the
//! observers. The machine's own [`Status`] is kept only to be compared with them.

mod apply;
mod controls;
mod unconfirmed;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leveret::inspect::{DELAY_DLQ, DELAY_PREFIX, REPLICA_INFIX};
use leveret_core::channel::Role;
use leveret_core::consumer::{self, Address, Key, Phase, Settings, Status, Verdict};
use leveret_core::message::Message;
use leveret_core::{Confirm, Settlement, Tag, Time};
use smallvec::SmallVec;

pub(crate) use self::controls::{CATCH_UP, Controls};
use self::unconfirmed::Unconfirmed;
use crate::broker::{
    ChannelId, ConnectionId, FRAME_MAX, MessageId, PublicationId, QueueId, direct_reply_channel,
    flaw_of,
};
use crate::by_index::ByIndex;
use crate::journal::{Event, JobId, Member, ProcessId, Results};

/// The most that a copy's header frame grows: 4 KiB reserved for the broker's headers, and under 2
/// KiB of Leveret's own.
const COPY_GROWTH_BYTES: usize = 6 * 1024;

/// Identifies a delivery. They are numbered from 0 over all channels.
pub(crate) type DeliveryId = usize;
/// Identifies one process's subscription to one queue.
pub(crate) type SubscriptionId = usize;

#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) now: Time,
    pub(crate) processes: Vec<Process>,
    pub(crate) subscriptions: Vec<Subscription>,
    pub(crate) connections: Vec<Connection>,
    pub(crate) channels: Vec<Channel>,
    pub(crate) queue_names: Vec<Arc<str>>,
    pub(crate) deliveries: Vec<Delivery>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) publications: Vec<Publication>,
    stored: Vec<StoredMessage>,
    pub(crate) last_job_of_worker: ByIndex<JobId>,
    /// The process and the name of each background task, by its task id.
    pub(crate) tasks: ByIndex<(ProcessId, Option<String>)>,
    /// The deliveries that the latest event was about.
    pub(crate) touched: Vec<DeliveryId>,
    /// Whether a message that a restart would lose has ever been in a queue.
    pub(crate) saw_transient: bool,
    /// When a message last left a queue for good, or the scenario published one.
    pub(crate) last_progress: Time,
    /// The longest `max_delay` of any service. A message may wait that long with no progress.
    pub(crate) longest_delay: Duration,
    /// When a message last entered a queue, or a handler started or ended.
    pub(crate) last_activity: Time,
    /// The delivery that the next publishes are for, and whether they are copies. The next status
    /// clears it.
    pub(crate) publishing: Option<(DeliveryId, bool)>,
}

pub(crate) struct Process {
    pub(crate) replica: usize,
    pub(crate) alive: bool,
    pub(crate) frozen: bool,
    /// It was told to stop, or has shown a terminal error.
    pub(crate) stopping: bool,
    /// When it was first idle after that. Its shutdown timeout is counted from here.
    pub(crate) stop_seen: Option<Time>,
    pub(crate) subscriptions: Vec<SubscriptionId>,
}

pub(crate) struct Subscription {
    pub(crate) process: ProcessId,
    pub(crate) queue: String,
    /// The settings, updated with the concurrency and the rate limit that controls last asked for.
    pub(crate) settings: Settings,
    pub(crate) controls: Controls,
    /// When the rate limit would allow the next start, if there were no burst.
    pub(crate) next_start: Time,
    pub(crate) status: Option<Status>,
    /// It has been unsubscribed, or has met an error that stops only itself.
    pub(crate) is_leaving: bool,
    /// Every channel on which the broker has started its consumer.
    pub(crate) channels: Vec<ChannelId>,
    /// The channel that delivered most recently.
    pub(crate) channel: Option<ChannelId>,
    pub(crate) running: Vec<JobId>,
    pub(crate) delivered: u64,
    pub(crate) acked: u64,
    /// Rejected or nacked without requeue.
    pub(crate) refused: u64,
    /// How many of the refused deliveries were unreadable and not also oversize.
    pub(crate) unreadable: u64,
    by_slot: ByIndex<DeliveryId>,
}

pub(crate) struct Connection {
    pub(crate) process: ProcessId,
    pub(crate) role: Role,
    pub(crate) dialled: Time,
    pub(crate) accepted: bool,
}

pub(crate) struct Channel {
    pub(crate) connection: ConnectionId,
    pub(crate) subscription: Option<SubscriptionId>,
    /// The prefetch count that the broker applies to its consumer.
    pub(crate) prefetch_count: u16,
    pub(crate) consuming_since: Time,
    pub(crate) closed_by_broker: bool,
    /// Every delivery, in tag order.
    pub(crate) deliveries: Vec<DeliveryId>,
    /// The deliveries that the process has not settled, oldest first.
    pub(crate) open: Vec<DeliveryId>,
    /// The process has asked to close it, or has heard its consumer cancelled, or it has ended.
    pub(crate) given_up: bool,
    /// The process has seen it close, or has dropped it.
    pub(crate) ended: bool,
    /// The latest delivery of each key to have started.
    pub(crate) latest_of_key: BTreeMap<Key, DeliveryId>,
    pub(crate) unconfirmed: Unconfirmed,
    /// If the process closed it with publishes unconfirmed, how long it had waited for the oldest.
    pub(crate) closed_after_waiting: Option<Duration>,
    /// The process saw the broker close it with an error. A lost connection is not one.
    pub(crate) closed_with_error: bool,
    /// The publish that the broker read last on it.
    last_read: Option<PublicationId>,
}

pub(crate) struct Delivery {
    pub(crate) channel: ChannelId,
    pub(crate) tag: Tag,
    pub(crate) message: Option<MessageId>,
    /// How many jobs it has been in.
    pub(crate) starts: u32,
    pub(crate) settled: bool,
    /// The verdict of its latest try, once that has ended. The fields below describe the same try.
    pub(crate) verdict: Option<Verdict>,
    /// Its reply, or the messages of its emit, as they were last published.
    pub(crate) sent: SmallVec<[usize; 2]>,
    pub(crate) copy: Option<usize>,
}

pub(crate) struct Job {
    pub(crate) subscription: SubscriptionId,
    pub(crate) members: Arc<[Member]>,
    pub(crate) deliveries: SmallVec<[DeliveryId; 2]>,
    pub(crate) started: Time,
    pub(crate) ended: Option<Time>,
    pub(crate) results: Results,
}

#[derive(Default)]
pub(crate) struct Publication {
    /// The scenario's message that it is, or stems from.
    pub(crate) number: Option<usize>,
    pub(crate) channel: Option<ChannelId>,
    pub(crate) delivery: Option<DeliveryId>,
    /// Who chose its address, if it is a reply.
    pub(crate) reply_to: Option<Address>,
    pub(crate) mandatory: bool,
    /// What the broker read, and when.
    pub(crate) content: Option<(Time, Arc<Message>)>,
    pub(crate) enqueued: Option<QueueId>,
    /// What its publisher was told.
    pub(crate) confirm: Option<Confirm>,
    /// The broker closed the channel over it with a 406, as it does for a body over its limit.
    pub(crate) failed_precondition: bool,
    /// It was still unconfirmed when its delivery published it again.
    pub(crate) was_repeated: bool,
}

pub(crate) struct StoredMessage {
    pub(crate) queue: QueueId,
    pub(crate) number: Option<usize>,
    pub(crate) content: Arc<Message>,
    was_redelivered: bool,
}

impl Facts {
    /// Reserves enough for a small run, so that its vectors never reallocate.
    pub(crate) fn with_capacity() -> Self {
        const MESSAGES: usize = 128;
        Self {
            deliveries: Vec::with_capacity(MESSAGES),
            jobs: Vec::with_capacity(MESSAGES),
            publications: Vec::with_capacity(MESSAGES),
            stored: Vec::with_capacity(MESSAGES),
            ..Self::default()
        }
    }

    pub(crate) fn stored(&self, id: MessageId) -> Option<&StoredMessage> {
        self.stored.get(usize::try_from(id.0).ok()?)
    }

    pub(crate) fn publication(&self, id: PublicationId) -> Option<&Publication> {
        self.publications.get(usize::try_from(id.0).ok()?)
    }

    pub(crate) fn original(&self, delivery: DeliveryId) -> Option<&StoredMessage> {
        self.stored(self.deliveries[delivery].message?)
    }

    /// The number of the scenario's message that a delivery is, or stems from.
    pub(crate) fn number(&self, delivery: DeliveryId) -> Option<usize> {
        self.original(delivery)?.number
    }

    /// A delivery, as the user knows it.
    pub(crate) fn name(&self, delivery: DeliveryId) -> String {
        let tag = self.deliveries[delivery].tag.0;
        self.number(delivery).map_or(format!("delivery {tag}"), |n| format!("message {n}"))
    }

    pub(crate) fn process_of(&self, channel: ChannelId) -> ProcessId {
        self.connections[self.channels[channel].connection].process
    }

    pub(crate) fn subscription(&self, process: ProcessId, queue: usize) -> &Subscription {
        &self.subscriptions[self.processes[process].subscriptions[queue]]
    }

    pub(crate) fn subscription_on(&self, channel: ChannelId) -> Option<&Subscription> {
        self.channels[channel].subscription.map(|id| &self.subscriptions[id])
    }

    pub(crate) fn subscription_named(
        &self,
        process: ProcessId,
        queue: QueueId,
    ) -> Option<SubscriptionId> {
        let own = self.processes[process].subscriptions.iter().copied();
        let mut named = own.filter(|&id| self.subscriptions[id].consumes(&self.queue_names[queue]));
        named.clone().find(|&id| !self.subscriptions[id].has_left()).or_else(|| named.next_back())
    }

    pub(crate) fn live_subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.iter().filter(|own| self.processes[own.process].alive && !own.has_left())
    }

    /// The subscriptions whose processes can act: those that are alive and not frozen.
    pub(crate) fn active_subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.live_subscriptions().filter(|own| !self.processes[own.process].frozen)
    }

    pub(crate) fn delivery_on(&self, channel: ChannelId, tag: Tag) -> Option<DeliveryId> {
        let position = usize::try_from(tag.0.checked_sub(1)?).ok()?;
        self.channels[channel].deliveries.get(position).copied()
    }

    /// The open deliveries that a frame settles.
    pub(crate) fn covered(
        &self,
        channel: ChannelId,
        settlement: Settlement,
    ) -> impl Iterator<Item = DeliveryId> {
        let multiple = matches!(settlement, Settlement::Ack { multiple: true, .. });
        let named = settlement.tag();
        let tag = |id: DeliveryId| self.deliveries[id].tag;
        let through = self.channels[channel].open.iter().take_while(move |&&id| tag(id) <= named);
        through.copied().filter(move |&id| multiple || tag(id) == named)
    }

    /// Whether the delivery is oversize or unreadable, so that no handler may see it.
    pub(crate) fn is_withheld(&self, delivery: DeliveryId, settings: &Settings) -> bool {
        self.is_oversize(delivery, settings) || self.is_unreadable(delivery)
    }

    /// Whether `isolate_crashes` moves the delivery, or has fetched it as a suspect.
    pub(crate) fn is_isolated(&self, delivery: DeliveryId, own: &Subscription) -> bool {
        own.settings.isolation.is_some()
            && self.original(delivery).is_some_and(|stored| {
                stored.was_redelivered || own.has_suspects_in(&self.queue_names[stored.queue])
            })
    }

    fn is_unreadable(&self, delivery: DeliveryId) -> bool {
        let flaw = |stored: &StoredMessage| flaw_of(&stored.content.properties, FRAME_MAX);
        self.original(delivery).and_then(flaw).is_some()
    }

    fn is_oversize(&self, delivery: DeliveryId, settings: &Settings) -> bool {
        let bytes = self.original(delivery).map_or(0, |stored| stored.content.body.len());
        bytes as u64 > settings.max_message_bytes
    }

    /// Whether the transport found that a delivery's reply or emit cannot be put into frames.
    pub(crate) fn has_unsendable_reply(&self, id: DeliveryId) -> bool {
        self.sent_for(id).any(|sent| sent.confirm == Some(Confirm::Unsendable))
    }

    /// Its reply, or the messages of its emit.
    pub(crate) fn sent_for(&self, id: DeliveryId) -> impl Iterator<Item = &Publication> {
        self.deliveries[id].sent.iter().map(|&sent| &self.publications[sent])
    }

    /// The publishes that a delivery's next reply, emit or copy would repeat.
    pub(crate) fn unconfirmed_of(
        &self,
        id: DeliveryId,
        is_copy: bool,
    ) -> impl Iterator<Item = usize> {
        let Delivery { sent, copy, .. } = &self.deliveries[id];
        let earlier = if is_copy { copy.as_slice() } else { sent.as_slice() };
        earlier.iter().copied().filter(|&index| self.publications[index].confirm.is_none())
    }

    /// The delivery that an [`Event::Publishing`] is for, and
    /// whether it announces a copy.
    #[inline]
    pub(crate) fn publisher_of(&self, event: &Event) -> Option<(DeliveryId, bool)> {
        let Event::Publishing { process, queue, slot, publication } = *event else { return None };
        let delivery = self.subscription(process, queue).by_slot.get(slot.index())?;
        Some((*delivery, matches!(publication, consumer::Publication::Copy { .. })))
    }

    /// Whether a whole copy of the stored message may be too large for a frame.
    pub(crate) fn may_be_uncopyable(&self, id: DeliveryId) -> bool {
        let room_bytes = FRAME_MAX - COPY_GROWTH_BYTES;
        self.original(id).is_some_and(|stored| !stored.content.is_sendable(room_bytes))
    }

    /// Returns `None` if the delivery may not be acked. Otherwise it returns the confirmed publish
    /// that allows the ack, if one was needed.
    pub(crate) fn ack_basis(
        &self,
        id: DeliveryId,
        settings: &Settings,
    ) -> Option<Option<&Publication>> {
        let delivery = &self.deliveries[id];
        let Some(verdict) = delivery.verdict else {
            let copy =
                &self.publications[delivery.copy.filter(|_| settings.isolation.is_some())?];
            return copy.is_done().then_some(Some(copy));
        };
        let due = match verdict {
            Verdict::Ack | Verdict::Reply(Address::Missing) => return Some(None),
            _ if delivery.copy.is_some() => {
                let copy = delivery.copy.map(|copy| &self.publications[copy]);
                return copy.filter(|copy| copy.is_done()).map(Some);
            }
            Verdict::Reply(_) if !settings.confirm_replies => {
                return delivery.sent.first().map(|_| None);
            }
            Verdict::Reply(_) => 1,
            Verdict::Emit { messages, .. } => messages.get().into(),
            _ => return None,
        };
        let is_confirmed =
            delivery.sent.len() == due && self.sent_for(id).all(Publication::is_done);
        is_confirmed.then(|| self.sent_for(id).last())
    }
}

impl Publication {
    /// Whether it was confirmed, or was a reply that came back because its requester has gone.
    pub(crate) fn is_done(&self) -> bool {
        self.confirm == Some(Confirm::Taken) || self.lost_its_requester()
    }

    /// A direct reply never enters a queue, and its confirm does not say whether the requester got
    /// it.
    pub(crate) fn is_direct_reply(&self) -> bool {
        let is_direct = |sent: &Message| {
            sent.exchange.is_empty() && direct_reply_channel(&sent.routing_key).is_some()
        };
        self.content.as_ref().is_some_and(|(_, sent)| is_direct(sent))
    }

    pub(crate) fn lost_its_requester(&self) -> bool {
        (self.confirm, self.reply_to) == (Some(Confirm::Returned), Some(Address::Requested))
    }
}

/// Whether messages wait in this queue for their delay.
pub(crate) fn is_delay_level(queue: &str) -> bool {
    queue.starts_with(DELAY_PREFIX) && queue != DELAY_DLQ
}

impl Subscription {
    pub(crate) fn has_left(&self) -> bool {
        self.is_leaving && self.status.as_ref().is_some_and(|status| status.phase == Phase::Stopped)
    }

    /// Whether this is its queue's name on the broker. A replica's own queue has a longer one.
    pub(crate) fn consumes(&self, name: &str) -> bool {
        name.strip_prefix(&self.queue)
            .is_some_and(|it| it.is_empty() || it.starts_with(REPLICA_INFIX))
    }

    pub(crate) fn has_suspects_in(&self, name: &str) -> bool {
        self.settings.isolation.is_some() && name.strip_prefix(&self.queue) == Some(".suspects")
    }

    /// Whether its messages come to it from this queue after a delay.
    pub(crate) fn waits_in(&self, name: &str) -> bool {
        self.has_bucket(name) || self.settings.max_delay.is_some() && is_delay_level(name)
    }

    pub(crate) fn bucket_delay(&self, name: &str) -> Option<Duration> {
        let millis = name.strip_prefix(&self.queue)?.strip_prefix(".retry.")?;
        millis.strip_suffix(".high").unwrap_or(millis).parse().ok().map(Duration::from_millis)
    }

    pub(crate) fn has_bucket(&self, name: &str) -> bool {
        self.bucket_delay(name).is_some()
    }

    /// Whether its copies may go to the queue with this name.
    pub(crate) fn has_target(&self, name: &str) -> bool {
        self.has_bucket(name) || name.strip_prefix(&self.queue) == Some(".dlq")
    }
}
