//! The controls that a subscription was given, and the requeues that they caused.

use leveret_core::Time;
use leveret_core::consumer::{Control, OnFailure, Phase, Settings, Status};

use super::{Channel, Facts, Subscription};
use crate::broker::ChannelId;
use crate::journal::ProcessId;

/// The rate limiter may start handlers this much early, to make up for a timer that fired late.
pub(crate) const CATCH_UP: std::time::Duration = std::time::Duration::from_millis(10);

/// Whether a window that is smaller than the last could reorder a key.
pub(super) fn keeps_room(settings: &Settings) -> bool {
    settings.keyed && settings.delivery_limit.is_some()
}

pub(crate) struct Controls {
    pub(crate) was_controlled: bool,
    pub(crate) paused: bool,
    /// The config paused it, so it declares its queue before it suspends.
    pub(crate) started_paused: bool,
    /// Each prefetch count that was in force, with the number of channels opened before it.
    prefetch_counts: Vec<(usize, u16)>,
    /// A channel that was just closed with deliveries open. The next status shows why.
    pub(super) closing: Option<ChannelId>,
    /// Whether a control or a handler has given a reason to close the channel since the last
    /// requeue.
    pub(crate) has_cause: bool,
    /// How often open deliveries were requeued by a close, since a message last left the queue.
    pub(crate) requeues_in_a_row: usize,
    pub(crate) most_requeues_in_a_row: usize,
}

impl Controls {
    pub(super) fn new(settings: &Settings) -> Self {
        let prefetch_counts = vec![(0, settings.prefetch_count.get())];
        Self {
            was_controlled: false,
            paused: false,
            started_paused: false,
            prefetch_counts,
            closing: None,
            has_cause: false,
            requeues_in_a_row: 0,
            most_requeues_in_a_row: 0,
        }
    }

    /// The channel that was just closed for a control or the breaker, not for a shutdown or a
    /// fault.
    pub(crate) fn requeued_channel(&self, status: &Status) -> Option<ChannelId> {
        self.closing.filter(|_| !status.stopping && status.end_reason.is_none())
    }

    pub(super) fn observe(&mut self, status: &Status) {
        let requeued_channel = self.requeued_channel(status);
        self.closing = None;
        if requeued_channel.is_none() {
            return;
        }
        (self.has_cause, self.requeues_in_a_row) = (false, self.requeues_in_a_row + 1);
        self.most_requeues_in_a_row = self.most_requeues_in_a_row.max(self.requeues_in_a_row);
    }

    /// The prefetch count that was last asked for.
    pub(crate) fn prefetch_count(&self) -> u16 {
        self.prefetch_counts[self.prefetch_counts.len() - 1].1
    }
}

impl Subscription {
    pub(super) fn apply_control(&mut self, now: Time, control: Control, channels_so_far: usize) {
        let Self { settings, controls, next_start, status, .. } = self;
        controls.started_paused |= status.is_none() && control == Control::Pause;
        controls.was_controlled = true;
        controls.has_cause |= !matches!(control, Control::Concurrency(_) | Control::RateLimit(_));
        match control {
            Control::Pause => controls.paused = true,
            Control::Resume => controls.paused = false,
            Control::Concurrency(handlers) => settings.concurrency = handlers,
            Control::Prefetch(count) => {
                controls.prefetch_counts.push((channels_so_far, count.get()));
            }
            Control::RateLimit(rate) => {
                // A new rate keeps the used part of the burst, counted in messages.
                let ahead = next_start.since(now + CATCH_UP);
                let owed = settings.rate_limit.zip(rate).map(|(before, rate)| {
                    let spent = ahead.div_duration_f64(before.interval);
                    rate.interval.mul_f64(spent.min(rate.burst.get().into()))
                });
                *next_start = now + owed.unwrap_or_default();
                settings.rate_limit = rate;
            }
        }
    }

    /// Whether the count was the one asked for at some time since the channel was opened, or is
    /// that of a breaker's probe. A keyed queue that may be a quorum queue keeps room for all that
    /// an earlier consumer requeued, so it may also have a count up to `widest_before`. A single
    /// active consumer allows for an earlier process too, which had the configured count.
    pub(crate) fn allows_prefetch(
        &self,
        channel: ChannelId,
        count: u16,
        widest_before: u16,
    ) -> bool {
        let (settings, counts) = (&self.settings, &self.controls.prefetch_counts);
        let first = counts.partition_point(|&(channels, _)| channels <= channel.0) - 1;
        let narrows = settings.breaker.is_some()
            && settings.on_failure == OnFailure::Handoff
            && !settings.keyed;
        let configured = if settings.single_active_consumer { counts[0].1 } else { 0 };
        let widest = if keeps_room(settings) { widest_before.max(configured) } else { 0 };
        let allows = |&(_, asked): &(usize, u16)| (asked..=asked.max(widest)).contains(&count);
        counts[first..].iter().any(allows) || narrows && count == 1
    }

    /// The buffer's capacity under this prefetch count. A buffer that was planned as large as the
    /// prefetch count grows and shrinks with it.
    pub(crate) fn buffer_capacity(&self, prefetch_count: u16) -> u16 {
        match self.settings.buffer_capacity {
            planned if planned == self.settings.prefetch_count => prefetch_count,
            planned => prefetch_count.min(planned.get()),
        }
    }
}

impl Facts {
    /// Whether some of a process's queues have started paused and are bound, and the rest consume.
    pub(crate) fn is_ready_but_for_pauses(&self, process: ProcessId) -> bool {
        let all =
            || self.processes[process].subscriptions.iter().map(|&id| &self.subscriptions[id]);
        let is_bound = |own: &Subscription| {
            own.controls.started_paused && own.status.is_some_and(|it| it.phase == Phase::Suspended)
        };
        all().any(is_bound)
            && all().all(|own| is_bound(own) || own.status.is_some_and(|it| it.is_ready()))
    }

    /// The channel of the subscription's current consumer, if it has one.
    pub(crate) fn consumer_of(&self, subscription: &Subscription) -> Option<&Channel> {
        subscription.channels.iter().rev().map(|&id| &self.channels[id]).find(|it| !it.given_up)
    }
}
