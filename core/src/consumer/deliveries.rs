//! A delivery's path through the consumer: arrival, claim, verdict, publish and settlement.

use super::isolation::Starts;
use super::policy::{Decision, FailurePolicy};
use super::publishes::{Output, Published};
use super::window::{Disposition, Stage};
use super::{
    Action, Arrival, Consumer, EndReason, FailedPublish, Intake, Publication, PublishFailure,
    SlotId, SlotUpdate, Terminal, Ticket, Verdict,
};
use crate::{Settlement, Time};

impl Consumer {
    pub(super) fn on_arrival(
        &mut self,
        now: Time,
        arrival: &Arrival,
        is_whole: bool,
    ) -> SlotUpdate {
        if !self.channel.is_subscribed(arrival.generation) {
            return self.stale();
        }
        if !self.channel.accept(arrival.tag) {
            return self.give_up(now, EndReason::TagOutOfOrder);
        }
        self.flow.0.on_arrival(now, &self.window, &self.dispatcher);
        let stage = self.dispatcher.first_stage(&self.window);
        let Some(id) = self.window.open(now, arrival, stage) else {
            return self.give_up(now, EndReason::WindowExceeded);
        };
        self.counters.received += 1;
        if self.window.open_count() == 1 {
            self.intake.on_first_delivery(now, &self.settings, arrival.returns);
        }
        if self.shutdown.has_started() {
            self.window.move_to(id, Stage::Returning);
        } else if arrival.bytes > self.settings.max_message_bytes {
            self.window.settle(id, Disposition::Oversize);
        } else if !is_whole {
            self.window.settle(id, Disposition::Unreadable);
        } else {
            if stage == Stage::Held {
                self.dispatcher.on_held(now, &mut self.window, id, arrival.key);
            }
            return SlotUpdate::Keep(id);
        }
        SlotUpdate::Unchanged
    }

    /// How many jobs [`claim`](Self::claim) may start now, at most. It is 0 only if none can.
    #[inline]
    pub fn claimable(&self, now: Time) -> u16 {
        match self.intake.state(&self.window) {
            Intake::Paused | Intake::Tripped => 0,
            Intake::Resizing if self.is_closing(now) => 0,
            intake => match self.allowed_starts() {
                Starts::Any => {
                    self.dispatcher.claimable(now, &self.window, intake == Intake::Probing)
                }
                Starts::Only(_) => {
                    let has_permit = self.dispatcher.free_permits(&self.window) > 0;
                    (has_permit && !self.dispatcher.is_rate_limited(now)).into()
                }
                Starts::None => 0,
            },
        }
    }

    /// Starts one job, if one may start: it takes a permit, and calls `each` with the ticket of
    /// every delivery in the job. The handler must start before anything else can happen.
    pub fn claim(&mut self, now: Time, mut each: impl FnMut(Ticket)) {
        if self.claimable(now) == 0 {
            return;
        }
        let is_probe = self.intake.state(&self.window) == Intake::Probing;
        let generation = self.channel.lifecycle().generation();
        self.intake.breaker.set_probe_running(true);
        if let Starts::Only(slot) = self.allowed_starts() {
            self.dispatcher.claim_alone(now, &mut self.window, slot);
            let delivery = &self.window[slot];
            return each(Ticket { generation, slot, tag: delivery.tag, attempt: delivery.attempt });
        }
        self.dispatcher.claim(now, &mut self.window, is_probe, |slot, delivery| {
            each(Ticket { generation, slot, tag: delivery.tag, attempt: delivery.attempt });
        });
    }

    /// Whether a [`claim`](Self::claim) now would start no timer and make nothing else claimable,
    /// so that the driver need not poll after it.
    #[inline]
    pub fn claims_are_quiet(&self) -> bool {
        self.intake.state(&self.window) == Intake::Open
            && self.dispatcher.claims_are_quiet(&self.window)
            && self.ignores_isolation()
    }

    pub(super) fn on_finished(
        &mut self,
        now: Time,
        ticket: Ticket,
        verdict: Verdict,
        output_bytes: u32,
    ) -> SlotUpdate {
        let id = ticket.slot;
        let is_running = self.window.get(id).is_some_and(|slot| {
            slot.stage.is_running() && (slot.tag, slot.attempt) == (ticket.tag, ticket.attempt)
        });
        if !is_running || ticket.generation != self.channel.lifecycle().generation() {
            return self.stale();
        }
        // The channel is gone, so the verdict comes too late. The ticket only shows that the
        // handler has ended, which the next generation waits for.
        if !self.channel.lifecycle().is_up() {
            self.close_slot(now, id, Disposition::Abandoned);
            self.intake.breaker.set_probe_running(false);
            return self.stale();
        }
        if self.intake.breaker.on_verdict(now, verdict, self.window[id].stage != Stage::Batched) {
            self.counters.breaker_trips += 1;
        }
        self.flow.0.on_finished(now, &self.dispatcher);
        // The policy would say the same, and nearly every delivery ends this way.
        if let Verdict::Ack = verdict {
            self.window.settle(id, Disposition::Handled);
            return SlotUpdate::Release(id);
        }
        let decision = self.policy(id).after_verdict(verdict);
        let reply = if let Verdict::Emit { reply, .. } = verdict { reply } else { None };
        self.apply(now, id, decision, Output { reply, bytes: output_bytes })
    }

    pub(super) fn on_published(&mut self, now: Time, published: Option<Published>) -> SlotUpdate {
        let (id, decision) = match published {
            None => return SlotUpdate::Unchanged,
            Some(Published::Partly(id)) => return SlotUpdate::Keep(id),
            Some(Published::Wholly(id, disposition)) => {
                self.refusal.on_success(disposition != Disposition::Handled);
                (id, Decision::Settle(disposition))
            }
            Some(Published::Failed(failed @ FailedPublish { slot, publication, failure, .. })) => {
                self.refusal.on_failure(now, &failed);
                if let Publication::Copy { target, .. } = publication
                    && failure == PublishFailure::Returned
                {
                    self.channel.note_missing(target);
                }
                if self.publishes.is_moving(slot) {
                    self.give_up_move(slot);
                    return SlotUpdate::Keep(slot);
                }
                (slot, self.policy(slot).after_failed_publish(publication, failure))
            }
        };
        self.apply(now, id, decision, Output::default())
    }

    fn policy(&mut self, id: SlotId) -> FailurePolicy<'_> {
        let Self { settings, window, counters, retry_jitter, .. } = self;
        FailurePolicy { settings, attempt: window[id].attempt, counters, random: retry_jitter }
    }

    /// Carries out the policy's decision.
    fn apply(&mut self, now: Time, id: SlotId, decision: Decision, output: Output) -> SlotUpdate {
        let Self { settings, window, publishes, .. } = self;
        let (is_stopping, delays) = (self.shutdown.has_started(), &settings.retry_delays);
        if decision == Decision::Stall && !is_stopping && !publishes.has_waited_out(now, id, delays)
        {
            publishes.stall(now, window, id);
            return SlotUpdate::Keep(id);
        }
        publishes.remove(id);
        match decision {
            Decision::Settle(disposition) => window.settle(id, disposition),
            Decision::Publish(publication) => {
                publishes.start(now, window, id, (publication, output));
                return SlotUpdate::Keep(id);
            }
            Decision::Delay(_) | Decision::Stall | Decision::Postpone if is_stopping => {
                window.move_to(id, Stage::Returning)
            }
            Decision::Delay(bucket) => {
                self.retry_timers.start(window, id, bucket, now + delays.delay(bucket));
                if settings.keyed || settings.breaker.is_some() {
                    return SlotUpdate::Keep(id);
                }
            }
            Decision::Postpone => {
                window.move_to(id, Stage::RetryDue);
                return SlotUpdate::Keep(id);
            }
            // Its bucket has stayed full, so it runs again here.
            Decision::Stall => {
                self.retry_in_place(id);
                return SlotUpdate::Keep(id);
            }
            Decision::Stop(terminal) => {
                window.move_to(id, Stage::Returning);
                // A shutdown drops handlers on purpose, so there an interrupted one is no error.
                self.stop(now, Some(terminal).filter(|&it| it == Terminal::Fatal || !is_stopping));
            }
        }
        SlotUpdate::Release(id)
    }

    /// A requeue would lose a key's order. While the breaker is open, it would also spend the
    /// delivery limit of a message that is not at fault.
    pub(super) fn on_retry_delay_over(&mut self, id: SlotId) {
        self.retry_timers.finish(id);
        if self.settings.keyed || !self.intake.breaker.is_closed() {
            self.retry_in_place(id);
        } else {
            self.window.settle(id, Disposition::Requeued);
        }
    }

    fn retry_in_place(&mut self, id: SlotId) {
        self.window.retry(id);
        self.counters.retried_in_place += 1;
    }

    pub(super) fn poll_publish(&mut self, now: Time) -> Option<Action> {
        let (id, slot, publication) = self.publishes.poll_send(now)?;
        let generation = self.publishes.channel().lifecycle().generation();
        let attempt = self.window[slot].attempt;
        let release =
            matches!(publication, Publication::Reply(_)) && !self.settings.confirm_replies;
        if release {
            self.counters.replied += 1;
            self.apply(now, slot, Decision::Settle(Disposition::Handled), Output::default());
        }
        Some(Action::Publish { id, generation, slot, publication, attempt, release })
    }

    /// Rejects go first, since each one that is out of the way lets a cumulative ack reach further.
    pub(super) fn poll_settlement(&mut self, now: Time) -> Option<Action> {
        let rejected =
            self.window.first(Stage::Rejecting).map(|id| (id, self.window[id].disposition));
        let returned = || Some((self.next_to_return()?, Disposition::Returned));
        if let Some((slot, disposition)) = rejected.or_else(returned) {
            let settlement = disposition.settlement(self.window[slot].tag);
            self.close_slot(now, slot, disposition);
            return Some(Action::Settle { settlement, slot });
        }
        // One ack covers the oldest deliveries for as long as they are all due one. Any other ack
        // goes alone and at once, so that a slow handler holds back no ack but its own.
        let mut slot = self.window.oldest_if_acking().or(self.window.first(Stage::Acking))?;
        let mut multiple = false;
        loop {
            let tag = self.window[slot].tag;
            self.close_slot(now, slot, self.window[slot].disposition);
            let Some(next) = self.window.oldest_if_acking() else {
                let settlement = Settlement::Ack { tag, multiple };
                return Some(Action::Settle { settlement, slot });
            };
            (slot, multiple) = (next, true);
        }
    }

    /// The delivery that a shutdown can return now. Before the cancel is confirmed, the broker would
    /// send it straight back. Keyed deliveries go back in order, so that none overtakes another.
    fn next_to_return(&self) -> Option<SlotId> {
        let first = self.window.first(Stage::Returning).filter(|_| self.channel.is_cancelled())?;
        let next = if self.settings.keyed { self.window.oldest()? } else { first };
        (self.window[next].stage == Stage::Returning).then_some(next)
    }

    /// Counts the delivery, and frees its key and its slot. This happens as the settlement is
    /// handed to the driver, since the broker's next delivery can arrive before the write returns.
    #[inline(always)]
    pub(super) fn close_slot(&mut self, now: Time, id: SlotId, disposition: Disposition) {
        use Settlement::{Nack, Reject};
        self.counters.count(disposition);
        self.flow.0.on_settled(now, &self.window);
        let frame = disposition.settlement(self.window[id].tag);
        let is_for_good =
            !matches!(frame, Reject { requeue: true, .. } | Nack { requeue: true, .. });
        self.intake.on_settled(now, &self.window, id, is_for_good);
        self.dispatcher.on_closed(now, &mut self.window, id);
        if self.settings.isolation.is_some() {
            self.on_isolated_slot_closed(id, disposition);
        }
        self.window.close(id);
    }

    #[cold]
    fn give_up(&mut self, now: Time, reason: EndReason) -> SlotUpdate {
        self.change_channel(now, |channel| channel.give_up(now, reason));
        SlotUpdate::Unchanged
    }
}
