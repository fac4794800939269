//! What must have been done by the time that the machine has no more actions.

use std::time::Duration;

use leveret_core::Time;
use leveret_core::consumer::Intake;

use super::super::channel::State;
use super::super::delivery::{Delivery, Owed, may_retry_in_place};
use super::{Checked, LONGEST_HOLD, Observer, ensure};

impl Observer {
    pub(in super::super) fn saw_rest(
        &self,
        now: Time,
        deadline: Option<Time>,
        stopped: bool,
    ) -> Checked {
        ensure(deadline.is_none_or(|time| time > now), "10: the deadline is in the future")?;
        ensure(!self.forget_due, "a lost generation is forgotten")?;
        let idle = !matches!(self.consumer.state, State::Due(_) | State::Leaving);
        ensure(idle, "the consuming channel takes its next step at once")?;
        self.check_nothing_is_due()?;
        if stopped {
            return self.check_stopped(now, deadline);
        }
        let in_time = self.wake_by(now).is_none_or(|by| deadline.is_some_and(|time| time <= by));
        ensure(in_time, "10: every wait ends on time")
    }

    pub(in super::super) fn saw_claimable(
        &self,
        now: Time,
        deadline: Option<Time>,
        claimable: u16,
    ) -> Checked {
        let permits = usize::from(self.settings.concurrency.get());
        let free = permits.saturating_sub(self.jobs.running());
        ensure(usize::from(claimable) <= free, "1: claimable ≤ permits")?;
        if self.intake.must_shrink(&self.settings) && self.consumer.is_up() && !self.is_stopping() {
            let is_busy = self.ledger.open.iter().any(|it| !is_unstarted(it));
            let goes_on = is_busy || claimable > 0 || deadline.is_some();
            ensure(goes_on, "10: a lower prefetch count waits only for work or for a time")?;
        }
        let permits = match self.intake() {
            Intake::Open => permits,
            Intake::Probing => 1,
            _ => 0,
        };
        let startable = self.ledger.startable(&self.settings).len();
        if claimable > 0 || startable == 0 || self.is_stopping() || self.jobs.len() >= permits {
            return Ok(());
        }
        let throttled = deadline.is_some_and(|time| time <= self.intake.throttled_until);
        let filling = self.intake() == Intake::Open
            && startable < self.settings.batch.size.get().into()
            && deadline.is_some_and(|time| time <= now + self.settings.batch.wait);
        ensure(filling || throttled, "8, 10: only a batch or the rate limit keeps a permit idle")
    }

    fn check_nothing_is_due(&self) -> Checked {
        let open = || self.ledger.open.iter().filter(|it| it.owed.is_publish());
        let window = self.settings.prefetch_count.get();
        let one_goes_alone =
            open().any(|it| it.goes_alone) || self.in_flight.sent.iter().any(|it| it.may_be_alone);
        let can_publish = self.publisher.is_up()
            && !self.publisher.is_blocked
            && open()
                .all(|it| self.in_flight.has_room(window, it.owed.messages(), it.publish_bytes()))
            && (self.in_flight.sent.is_empty() || !one_goes_alone);
        for (place, delivery) in self.ledger.open.iter().enumerate() {
            match delivery.owed {
                Owed::Ack(_) | Owed::Refusal(_) => return Err("4: a due settlement never waits"),
                Owed::Start | Owed::Delay(..) | Owed::Return => ensure(
                    !(self.cancelled && self.is_stopping()) || self.settings.keyed && place > 0,
                    "after the cancel, what is not running goes back",
                )?,
                Owed::Verdict => {}
                _ => ensure(
                    delivery.sent.is_some() || delivery.may_be_stalled || !can_publish,
                    "a due publish waits only for its channel",
                )?,
            }
        }
        Ok(())
    }

    fn check_stopped(&self, now: Time, deadline: Option<Time>) -> Checked {
        ensure(self.is_stopping() && deadline.is_none(), "only a stop stops, and for good")?;
        ensure(!self.consumer.is_up() && !self.publisher.is_up(), "a stop ends both channels")?;
        let tidy = self.jobs.len() == 0
            && self.consumer.state == State::Down
            && !matches!(self.publisher.state, State::Closing | State::Aborting);
        ensure(tidy || self.is_out_of_time(now), "a stop waits for handlers and closes")
    }

    fn wake_by(&self, now: Time) -> Option<Time> {
        let requeues = self.ledger.open.iter().filter_map(|delivery| match delivery.owed {
            Owed::Delay(..) if delivery.is_postponed => None,
            Owed::Delay(least, _) if least <= now && may_retry_in_place(&self.settings) => None,
            Owed::Delay(_, most) if !self.is_stopping() => Some(most),
            _ => None,
        });
        let must_shrink = self.intake.must_shrink(&self.settings);
        let is_small = self.open_count() <= self.intake.prefetch_count.get().into();
        let closes_by = |since: Time| {
            let is_held = self.intake() == Intake::Tripped && self.open_count() > 0;
            let since = if is_held { since.max(self.intake.holds_from) } else { since };
            (since + LONGEST_HOLD).max(if must_shrink {
                now + Duration::from_millis(100)
            } else {
                since
            })
        };
        let is_held_up =
            self.intake.was_held_up && !self.cancelled && !self.settings.single_active_consumer;
        let drained = self.is_leaving()
            && self.intake() != Intake::Probing
            && (is_small && !is_held_up || !must_shrink)
            && self.ledger.open.iter().all(is_unstarted);
        let waits = [
            self.consumer.up_since().filter(|_| drained).map(closes_by),
            self.intake
                .probes_at
                .filter(|_| self.intake() == Intake::Tripped && !self.is_stopping()),
            self.idle_probe_ends().filter(|_| !self.is_stopping()),
            self.stop_by,
            self.confirm_deadline(),
            self.jobs.wake_by(self.drop_at()),
            self.consumer.timeout(&self.settings),
            // A stop leaves an attempt to connect without a word.
            self.publisher.timeout(&self.settings).filter(|_| !self.is_stopping()),
        ];
        waits.into_iter().flatten().chain(requeues).min()
    }
}

fn is_unstarted(delivery: &Delivery) -> bool {
    matches!(delivery.owed, Owed::Start | Owed::Delay(..))
}
