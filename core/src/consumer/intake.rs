//! Whether a consumer takes work, and when it closes its channel by choice.
//!
//! A pause, a tripped breaker and a new prefetch count all end a generation in the same way:
//! nothing starts, what has started settles, and the close returns the rest to the queue in order.
//!
//! A quorum queue charges each return to the message's delivery limit, and puts a returned message
//! behind those that were returned before it. Most rules here follow from those two facts.

use core::num::NonZeroU16;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::breaker::{Circuit, CircuitBreaker};
use super::channel::ConsumeChannel;
use super::window::{Stage, Window};
use super::{Intake, MAX_PREFETCH, Settings, SlotId};
use crate::Time;
use crate::channel::State;

/// The longest that deliveries are kept open by choice. The broker's ack timeout is 30 minutes.
pub const LONGEST_HOLD: Duration = Duration::from_secs(20 * 60);

/// How old a generation must be before it returns deliveries, by how many generations in a row
/// have returned theirs before those of the last were settled.
const AGE_TO_RETURN: [Duration; 6] = {
    let at_once = Duration::ZERO;
    [at_once, at_once, at_once, Duration::from_secs(10), Duration::from_secs(60), LONGEST_HOLD]
};

/// Deliveries may be on the wire for this long after a consume or an ack. A close in that time
/// would return them without their being counted.
const DELIVERY_TIME: Duration = Duration::from_millis(100);

/// The other parts of the consumer, which the intake reads and does not change.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub settings: &'a Settings,
    pub window: &'a Window,
    pub channel: &'a ConsumeChannel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Pause {
    Off,
    On,
    /// It is on from the start. Channels are opened until one has declared and bound the queue.
    Undeclared,
}

/// What the operator and the breaker ask for, and what that has cost the queue's messages.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IntakeControl {
    pub breaker: CircuitBreaker,
    pause: Pause,
    wanted_prefetch: NonZeroU16,
    /// The consumer is being cancelled, so this generation must end whatever is asked for later.
    is_draining: bool,
    /// A delivery has had to wait for a retry, so the window may not empty before its oldest settles.
    is_held_up: bool,
    /// How many generations in a row have returned deliveries, and how many deliveries must still
    /// settle before all of those have been handled.
    returns_in_a_row: u8,
    unsettled_returns: u16,
    /// The most deliveries that the last generation can have returned.
    most_returned: u16,
    /// The single active consumer may still be that of a lost connection, which the broker has not
    /// noticed. It will then return as many deliveries as that connection had room for.
    may_have_lost_consumer: bool,
    /// When the broker was last given room for a delivery, while a new prefetch count waits.
    last_settled: Time,
    /// A tripped breaker keeps the open deliveries until then, because they came back often already.
    hold_until: Time,
}

impl IntakeControl {
    pub fn new(settings: &Settings) -> Self {
        Self {
            breaker: CircuitBreaker::new(settings.breaker),
            pause: Pause::Off,
            wanted_prefetch: settings.prefetch_count,
            is_draining: false,
            is_held_up: false,
            returns_in_a_row: 0,
            unsettled_returns: 0,
            most_returned: 0,
            may_have_lost_consumer: false,
            last_settled: Time::ZERO,
            hold_until: Time::ZERO,
        }
    }

    pub fn start_paused(&mut self) {
        self.pause = Pause::Undeclared;
    }

    /// A channel has taken every step before its consume.
    pub fn on_declared(&mut self) {
        if self.pause == Pause::Undeclared {
            self.pause = Pause::On;
        }
    }

    pub fn pause(&mut self) {
        if self.pause == Pause::Off {
            self.pause = Pause::On;
        }
    }

    pub fn resume(&mut self) {
        self.pause = Pause::Off;
        self.breaker.reset();
    }

    pub fn set_prefetch(&mut self, now: Time, count: NonZeroU16) {
        (self.wanted_prefetch, self.last_settled) = (count.min(MAX_PREFETCH), now);
    }

    pub fn state(&self, window: &Window) -> Intake {
        match self.breaker.circuit() {
            _ if self.pause != Pause::Off => Intake::Paused,
            Circuit::Tripped { .. } => Intake::Tripped,
            Circuit::Probing { .. } => Intake::Probing,
            _ if self.is_draining || self.wanted_prefetch != window.capacity() => Intake::Resizing,
            Circuit::Closed { .. } => Intake::Open,
        }
    }

    /// Whether no channel is wanted for now.
    pub fn is_suspended(&self, window: &Window) -> bool {
        self.pause != Pause::Undeclared
            && matches!(self.state(window), Intake::Paused | Intake::Tripped)
    }

    /// The prefetch count for a generation that is opening.
    pub fn next_prefetch(&self, view: View<'_>) -> NonZeroU16 {
        // A failed probe that goes to a bucket makes way for the next message, so one is enough.
        // One that stays at the head needs others beside it, or it would be every probe.
        if self.state(view.window) == Intake::Probing && view.settings.retries_in_buckets() {
            return NonZeroU16::MIN;
        }
        let least =
            NonZeroU16::new(self.most_returned).filter(|_| returns_can_reorder(view.settings));
        self.wanted_prefetch.max(least.unwrap_or(NonZeroU16::MIN))
    }

    /// A generation has started to consume.
    pub fn on_consuming(&mut self, window: &Window) {
        self.most_returned = window.capacity().get();
    }

    pub fn on_connection_lost(&mut self, settings: &Settings, window: &Window) {
        if is_single_and_ordered(settings) && self.most_returned > 0 {
            (self.most_returned, self.may_have_lost_consumer) = (window.capacity().get(), true);
        }
    }

    /// Without a cancel, a close also returns deliveries that were on their way and never counted.
    /// They are among the queue's `ready` messages.
    pub fn on_counts(&mut self, settings: &Settings, window: &Window, ready: u32, consumers: u32) {
        if is_single_and_ordered(settings) {
            let ready = u16::try_from(ready).unwrap_or(u16::MAX);
            self.most_returned = self.most_returned.max(ready.min(window.capacity().get()));
            self.may_have_lost_consumer &= consumers > 0;
        }
    }

    /// A delivery has arrived in an empty window. The broker's count of its `returns` includes those
    /// of other replicas, whose breakers would otherwise pass it round and spend its delivery limit.
    pub fn on_first_delivery(&mut self, now: Time, settings: &Settings, returns: u32) {
        if settings.breaker.is_some() {
            let age = age_after(returns as usize);
            self.hold_until = if age.is_zero() { Time::ZERO } else { now + age };
        }
    }

    pub fn on_generation_ended(&mut self) {
        self.is_draining = false;
    }

    /// A delivery has been settled. If `is_for_good`, it has left the queue.
    pub fn on_settled(&mut self, now: Time, window: &Window, id: SlotId, is_for_good: bool) {
        self.is_held_up = self.is_held_up && !(is_for_good && window.oldest() == Some(id));
        self.may_have_lost_consumer &= !is_for_good;
        self.unsettled_returns = self.unsettled_returns.saturating_sub(is_for_good.into());
        if self.wanted_prefetch < window.capacity() {
            self.last_settled = now;
        }
    }

    /// When the breaker next changes by itself.
    pub fn breaker_due(&self, view: View<'_>) -> Option<Time> {
        let is_empty = self.pause == Pause::Off && view.window.open_count() == 0;
        self.breaker.due(up_since(view).filter(|_| is_empty))
    }

    /// From when the channel may be closed, if it is to be closed by choice.
    pub fn closes_at(&self, view: View<'_>) -> Option<Time> {
        let (since, open) = (up_since(view)?, view.window.open_count());
        let age = match self.state(view.window) {
            _ if self.is_draining && view.channel.is_cancelled() && open == 0 => Duration::ZERO,
            Intake::Open | Intake::Probing => return None,
            Intake::Resizing if self.must_shrink_window(view) => {
                let is_single = view.settings.single_active_consumer;
                let is_small = open <= self.wanted_prefetch.get();
                let is_drained = view.channel.is_cancelled() && (is_small || self.is_held_up);
                let may_close = is_drained || is_single && is_small;
                let quiet_at =
                    if is_single { self.last_settled.max(since) + DELIVERY_TIME } else { since };
                // By then the broker's heartbeats have ended any connection that is lost.
                let age = if self.may_have_lost_consumer {
                    LONGEST_HOLD
                } else {
                    self.age_to_return(view)
                };
                return may_close.then(|| quiet_at.max(since + age));
            }
            _ if !view.channel.has_delivered() => DELIVERY_TIME,
            // The next probe comes on this channel. Closing it would return a message that no
            // handler has had, or bring the one that failed back to the head.
            _ if self.is_between_probes() => LONGEST_HOLD,
            _ => self.age_to_return(view),
        };
        let is_held = open > 0 && self.state(view.window) == Intake::Tripped;
        Some((since + age).max(if is_held { self.hold_until } else { Time::ZERO }))
    }

    /// When a lower prefetch count stops waiting for a retry whose message has not come back. Another
    /// consumer has taken it, so no settlement here would end the wait.
    pub fn hold_up_ends(&self, view: View<'_>) -> Option<Time> {
        let is_waiting =
            self.is_held_up && view.window.open_count() == 0 && self.must_shrink_window(view);
        Some(up_since(view).filter(|_| is_waiting)?.max(self.last_settled) + DELIVERY_TIME)
    }

    /// Returns whether to cancel the consumer, so that its window empties as handlers finish. A new
    /// prefetch count then need not wait until deliveries may be returned. A single active
    /// consumer is never cancelled, because its standby would start too soon.
    pub fn poll_drain(&mut self, now: Time, view: View<'_>) -> bool {
        self.is_held_up |=
            view.window.count(Stage::Delayed) + view.window.count(Stage::Stalled) > 0;
        self.is_held_up &= self.hold_up_ends(view).is_none_or(|time| now < time);
        let must_wait = || {
            let is_young = |since| now < since + self.age_to_return(view);
            view.settings.retries_in_buckets() && up_since(view).is_some_and(is_young)
        };
        self.is_draining |= self.state(view.window) == Intake::Resizing
            && view.channel.lifecycle().is_idle()
            && !view.settings.single_active_consumer
            && (self.must_shrink_window(view) && !self.is_held_up || must_wait());
        self.is_draining
    }

    /// The channel is being closed by choice, which returns the deliveries that are open.
    pub fn on_closing(&mut self, now: Time, view: View<'_>) {
        let open = view.window.open_count();
        if self.state(view.window) == Intake::Resizing && self.must_shrink_window(view) {
            (self.most_returned, self.may_have_lost_consumer) = (open, false);
        }
        if open > 0 {
            self.returns_in_a_row = self.recent_returns().saturating_add(1);
            self.unsettled_returns = self.unsettled_returns.max(open);
        }
        if let Some(pause) = pause_to_save_limit(view).filter(|_| self.is_between_probes()) {
            self.breaker.pause_until(now + pause);
        }
    }

    pub fn is_sound(&self) -> bool {
        self.wanted_prefetch.get().max(self.most_returned) <= MAX_PREFETCH.get()
    }

    fn is_between_probes(&self) -> bool {
        self.pause == Pause::Off
            && matches!(self.breaker.circuit(), Circuit::Tripped { by_probe: true, .. })
    }

    fn must_shrink_window(&self, view: View<'_>) -> bool {
        returns_can_reorder(view.settings) && self.wanted_prefetch < view.window.capacity()
    }

    fn age_to_return(&self, view: View<'_>) -> Duration {
        // A classic queue charges nothing, so a new prefetch count need not wait there. A pause and
        // the breaker still do, or replicas could pass a poison message round at full speed.
        let is_free = view.window.open_count() == 0
            || view.settings.delivery_limit.is_none()
                && self.state(view.window) == Intake::Resizing;
        age_after(if is_free { 0 } else { self.recent_returns().into() })
    }

    fn recent_returns(&self) -> u8 {
        if self.unsettled_returns > 0 { self.returns_in_a_row } else { 0 }
    }
}

/// If a generation took only some of what the last one returned, and then returned those, they
/// would go behind the rest. So on such a queue, each generation has room for all that were returned.
fn returns_can_reorder(settings: &Settings) -> bool {
    settings.keyed && settings.delivery_limit.is_some()
}

fn is_single_and_ordered(settings: &Settings) -> bool {
    settings.single_active_consumer && returns_can_reorder(settings)
}

fn age_after(returns: usize) -> Duration {
    AGE_TO_RETURN.get(returns).copied().unwrap_or(LONGEST_HOLD)
}

/// An open breaker must return its window before each ack timeout. Once a message has spent two
/// thirds of its delivery limit, each further return is followed by a pause twice as long, up to
/// about 21 hours.
fn pause_to_save_limit(view: View<'_>) -> Option<Duration> {
    let returns = view.window.open_slots().map(|id| view.window[id].returns).max()?;
    let limit = view.settings.delivery_limit?;
    let doublings = returns.saturating_add(1).checked_sub(limit - limit / 3)?;
    Some(LONGEST_HOLD * (1 << doublings.min(6)))
}

fn up_since(view: View<'_>) -> Option<Time> {
    let State::Up { since, .. } = view.channel.lifecycle().state() else { return None };
    Some(since)
}
