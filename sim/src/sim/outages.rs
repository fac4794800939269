//! Faults that last from minutes to days. A service reconnects every few seconds and its tasks poll,
//! so living through a day would cost more than a hundred whole runs. While nothing is in flight the
//! clock jumps instead, and the timers that it passes fire late.

use std::time::Duration;

use leveret_core::Time;

use super::Sim;
use crate::checkers::liveness;
use crate::clock::earlier;
use crate::facts::Subscription;
use crate::fault::Fault;

/// A fault that lasts longer is an outage, and a shorter wait is never skipped.
const SHORT: Duration = Duration::from_secs(60);
/// The services run for this long between two jumps, so that their late timers take effect.
const BETWEEN_JUMPS: Duration = Duration::from_secs(1);

/// A tokio `interval` makes up for each tick that a jump passes. tokio's clocks follow the jumps for
/// about this many ticks.
const MOST_MISSED_TICKS: u32 = 5000;
/// This many wakes show how busy tokio's timers are, even before [`SHORT`] has passed.
const ENOUGH_WAKES: u64 = 200;

/// How far tokio's clocks can follow the jumps. It is measured again after each scheduled action,
/// which may have started or thawed tasks.
#[derive(Clone, Copy, Default)]
pub(super) enum TokioPace {
    #[default]
    Unknown,
    /// Its wakes are being counted. `wakes` is the executor's count at the start.
    Watched { since: Time, wakes: u64 },
    /// Its clocks can follow for this much more.
    Follows(Duration),
}

#[derive(Default)]
pub(super) struct Outages {
    pub(super) tokio: TokioPace,
    /// When the last one is over. A run's patience counts from here.
    pub(super) end: Time,
    next_jump: Time,
}

impl Sim {
    /// How long the run has to wait for this fault, if that is long.
    pub(super) fn outage_span(fault: &Fault) -> Option<Duration> {
        fault.duration().filter(|&span| span > SHORT && !matches!(fault, Fault::ClockAhead(_)))
    }

    /// Whether an outage would fail a correct test: messages would expire, or the scenario's own
    /// publisher would give up.
    pub(super) fn cannot_bear_an_outage(&self) -> bool {
        let is_bucket =
            |name: &str| self.facts.subscriptions.iter().any(|own| own.has_bucket(name));
        self.producer.saw_expiration
            || self.unfinished_tasks().next().is_some()
            || self.with_net(|net| net.broker.queues_with_expiry().any(|name| !is_bucket(name)))
    }

    pub(super) fn begin_outage(&mut self, span: Duration) {
        let end = self.outages.end.max(self.now + span);
        self.outages = Outages { end, next_jump: self.now + BETWEEN_JUMPS, ..Outages::default() };
    }

    /// Moves the clock on if the run only waits for an outage to end, and returns whether it did.
    #[inline]
    pub(super) fn jump_in_outage(&mut self) -> bool {
        let may_jump = (self.outages.next_jump..self.outages.end).contains(&self.now);
        let Some(target) = may_jump.then(|| self.jump_target()).flatten() else { return false };
        let Some(unseen) = self.unseen_by_tokio(target.since(self.now)) else { return false };
        self.outages.next_jump = target + BETWEEN_JUMPS;
        self.skip_clock(target, unseen);
        true
    }

    /// How much of a jump tokio's clocks have to leave out. It is `None` while that is not known.
    fn unseen_by_tokio(&mut self, jump: Duration) -> Option<Duration> {
        if !self.executor.may_have_tokio_timers() {
            return Some(Duration::ZERO);
        }
        let (now, all_wakes) = (self.now, self.executor.tokio_wakes);
        let left = match self.outages.tokio {
            _ if self.may_hide_an_interval() => Duration::ZERO,
            TokioPace::Follows(left) => left,
            TokioPace::Unknown => {
                self.outages.tokio = TokioPace::Watched { since: now, wakes: all_wakes };
                return None;
            }
            TokioPace::Watched { since, wakes } => match (now.since(since), all_wakes - wakes) {
                (watched, ..ENOUGH_WAKES) if watched < SHORT => return None,
                (_, 0) => Duration::MAX,
                (watched, wakes) => watched.mul_f64(f64::from(MOST_MISSED_TICKS) / wakes as f64),
            },
        };
        self.outages.tokio = TokioPace::Follows(left.saturating_sub(jump));
        Some(jump.saturating_sub(left))
    }

    /// A task that waits for the broker does not show how often its interval ticks.
    fn may_hide_an_interval(&self) -> bool {
        let mut processes = self.processes.iter().zip(&self.facts.processes);
        processes.any(|(it, facts)| facts.alive && (it.is_publishing() || it.waits_to_be_ready()))
    }

    /// When the watch on tokio's timers ends, if the run must not sleep through that.
    pub(super) fn end_of_watch(&self) -> Option<Time> {
        let TokioPace::Watched { since, .. } = self.outages.tokio else { return None };
        Some(since + SHORT).filter(|&end| end > self.now)
    }

    /// A jump covers most of the wait, so that a task that runs now and then, such as one that
    /// prunes old rows, gets a few turns before the end.
    fn jump_target(&self) -> Option<Time> {
        let wait = self.scheduled.front()?.0.since(self.now);
        let target = earlier(Some(self.now + wait / 8 * 7), self.shared.net.next_deadline())?;
        (target > self.now + SHORT && self.has_nothing_in_flight()).then_some(target)
    }

    fn has_nothing_in_flight(&self) -> bool {
        let facts = &self.facts;
        let is_idle = |own: &Subscription| {
            let channel = own.channel.map(|id| &facts.channels[id]);
            own.running.is_empty()
                && !facts.processes[own.process].stopping
                && channel.is_none_or(|channel| channel.ended || channel.open.is_empty())
        };
        facts.live_subscriptions().all(|own| facts.processes[own.process].frozen || is_idle(own))
            && self.unfinished_tasks().next().is_none()
            && self.database.as_ref().is_none_or(|database| !database.is_busy())
            && self.shared.waits.pauses(self.now).is_empty()
            && self.with_net(|net| {
                net.is_quiet()
                    && (!net.broker.is_running() || liveness::backlog(facts, net).next().is_none())
            })
    }
}
