use std::num::NonZeroU32;
use std::task::Waker;

use leveret_core::Time;

use super::client::ClientChannel;
use super::connection::{ConnectionState, Direction};
use super::{Step, StepFault};
use crate::broker::{Broker, ChannelId, ConnectionId, Delays, ReplicaId, Timers};
use crate::clock::earlier;

/// The broker, the connections to it, and the clients' channels.
pub struct NetState {
    /// For faults, direct access and the ledger. Move its clock only through
    /// [`advance`](Self::advance).
    pub broker: Broker,
    /// How long a frame takes, each way.
    pub delays: Delays,
    /// How fast each connection carries publishes to the broker. Its channels share that rate.
    pub upload_bytes_per_second: Option<NonZeroU32>,
    /// Until then, the broker refuses new publishing connections and accepts consuming ones.
    pub refuses_publishers_until: Time,
    pub(super) connections: Vec<ConnectionState>,
    pub(super) channels: Vec<ClientChannel>,
    pub(super) timers: Timers<(ConnectionId, ConnectionTimer)>,
    pub(super) step_faults: Vec<(Step, StepFault)>,
    pub(super) wakers: Wakers,
    /// The waker of the embedded broker's timer task, with the deadline that it sleeps until. It is
    /// woken if an earlier deadline appears.
    timer_task: Option<(Option<Time>, Waker)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ConnectionTimer {
    Arrival(Direction),
    MissedHeartbeats,
}

/// Wakers to wake or drop once the lock is released, because either can run a task's destructors.
#[derive(Default)]
pub(super) struct Wakers {
    /// Most calls wake one task at most, and so need no allocation.
    first: Option<Waker>,
    due: Vec<Waker>,
    replaced: Vec<Waker>,
}

impl Wakers {
    pub(super) fn register(&mut self, slot: &mut Option<Waker>, waker: &Waker) {
        if !slot.as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.replaced.extend(slot.replace(waker.clone()));
        }
    }

    pub(super) fn add(&mut self, slot: &mut Option<Waker>) {
        match self.first {
            None => self.first = slot.take(),
            Some(_) => self.due.extend(slot.take()),
        }
    }

    pub(super) fn forget(&mut self, slot: &mut Option<Waker>) {
        self.replaced.extend(slot.take());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none() && self.replaced.is_empty()
    }

    pub(super) fn wake(self) {
        self.first.into_iter().for_each(Waker::wake);
        if !self.due.is_empty() {
            self.due.into_iter().for_each(Waker::wake);
        }
    }
}

impl NetState {
    pub(super) fn new(broker: Broker) -> Self {
        Self {
            broker,
            delays: Delays::NONE,
            upload_bytes_per_second: None,
            refuses_publishers_until: Time::ZERO,
            connections: Vec::new(),
            channels: Vec::new(),
            timers: Timers::default(),
            step_faults: Vec::new(),
            wakers: Wakers::default(),
            timer_task: None,
        }
    }

    pub fn now(&self) -> Time {
        self.broker.now()
    }

    /// When a frame next arrives or a timer next fires.
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        earlier(self.timers.next(), self.broker.next_deadline())
    }

    /// Whether no frame is on its way, and every dead connection has been noticed by its client.
    pub fn is_quiet(&self) -> bool {
        self.timers.next().is_none()
    }

    /// Moves the clock forward to `now`, doing what falls due on the way, each at its own time.
    pub fn advance(&mut self, now: Time) {
        self.flush();
        while let Some(due) = self.next_deadline().filter(|&due| due <= now) {
            self.broker.advance(due);
            self.flush();
            match self.timers.pop(due) {
                Some((_, (id, ConnectionTimer::Arrival(direction)))) => self.arrive(id, direction),
                Some((_, (id, ConnectionTimer::MissedHeartbeats))) => self.miss_heartbeats(id),
                None => {}
            }
            self.flush();
        }
        self.broker.advance(now);
    }

    /// The connections that their clients believe to be open or opening, and who owns each.
    pub fn live_connections(&self) -> impl Iterator<Item = (ConnectionId, ReplicaId)> {
        let live = self
            .connections
            .iter()
            .enumerate()
            .filter(|(_, connection)| connection.ended.is_none());
        live.map(|(index, connection)| (ConnectionId(index), connection.replica))
    }

    pub fn replica_of(&self, channel: ChannelId) -> ReplicaId {
        self.connections[self.broker.connection_of(channel)].replica
    }

    /// The next deadline. `waker` is woken if an earlier one appears.
    pub(crate) fn watch_deadline(&mut self, waker: &Waker) -> Option<Time> {
        let deadline = self.next_deadline();
        let replaced = self.timer_task.replace((deadline, waker.clone()));
        self.wakers.forget(&mut replaced.map(|(_, waker)| waker));
        deadline
    }

    pub(crate) fn wake_timer_task(&mut self) {
        self.wakers.add(&mut self.timer_task.take().map(|(_, waker)| waker));
    }

    /// Puts the broker's frames into their pipes.
    #[inline]
    pub(super) fn flush(&mut self) {
        if self.broker.has_frames() || self.timer_task.is_some() {
            self.send_frames();
        }
    }

    fn send_frames(&mut self) {
        while let Some((id, frame)) = self.broker.poll_frame() {
            self.send_to_client(id, frame);
        }
        if let Some((until, _)) = self.timer_task
            && self.next_deadline().is_some_and(|due| until.is_none_or(|until| due < until))
        {
            self.wake_timer_task();
        }
    }
}
