//! The faults of one run. Some seeds scatter a few kinds of fault over the whole service, and the
//! others aim faults at handlers, alone or in the pairs that production brings together.

use std::ops::Range;
use std::time::Duration;

use super::{Draw, KINDS, fault_of_kind, index, pick, short_span, when};
use crate::fault::{Fault, Link, Moment, Step, When};

const MOST_SCATTERED: u32 = 6;
/// The last three kinds need aiming, so only incidents have them.
const SCATTERED_KINDS: u32 = KINDS - 3;
const MOST_INCIDENTS: u32 = 6;
/// No incident is added to this many faults, which keeps a run well within a quorum queue's default
/// delivery limit.
const ENOUGH_FAULTS: usize = 8;

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// All of a plan's long waits together. Ids that are kept for a week outlast them.
const MOST_TIME: Duration = Duration::from_millis(5 * DAY);

/// Draws the faults for these messages and replicas. `allowed` does not filter them, but a seed
/// that has nothing to aim at, or whose aimed faults are all refused, scatters some too.
pub(crate) fn faults(
    draw: Draw<'_>,
    messages: &Range<usize>,
    replicas: usize,
    allowed: &dyn Fn(&Fault) -> bool,
) -> Vec<(When, Fault)> {
    let style = draw(8);
    let mut plan = Plan { draw, messages, replicas, faults: Vec::new(), time_left: MOST_TIME };
    if style >= 2 {
        for _ in 0..=plan.below(MOST_INCIDENTS) {
            if plan.faults.len() < ENOUGH_FAULTS {
                plan.add_incident();
            }
        }
    }
    if style <= 3 || messages.is_empty() || !plan.faults.iter().any(|(_, fault)| allowed(fault)) {
        plan.scatter();
    }
    plan.faults
}

/// Draws the faults of one incident.
pub(crate) fn incident(
    draw: Draw<'_>,
    messages: &Range<usize>,
    replicas: usize,
) -> Vec<(When, Fault)> {
    let mut plan = Plan { draw, messages, replicas, faults: Vec::new(), time_left: MOST_TIME };
    plan.add_incident();
    plan.faults
}

struct Plan<'a> {
    draw: Draw<'a>,
    messages: &'a Range<usize>,
    replicas: usize,
    faults: Vec<(When, Fault)>,
    time_left: Duration,
}

impl Plan<'_> {
    /// Adds up to six faults, of up to four kinds.
    fn scatter(&mut self) {
        let kinds: Vec<_> = (0..=self.below(4)).map(|_| self.below(SCATTERED_KINDS)).collect();
        for _ in 0..self.below(MOST_SCATTERED + 1) {
            let fault = fault_of_kind(self.pick(&kinds), self.draw);
            // Some bugs need two faults close together, so a third of the faults follow the last.
            let last = self.faults.last().map(|&(when, _)| when);
            let when = match last.filter(|_| self.below(3) == 2) {
                Some(last) => last.plus(self.millis(&[0, 1, 3, 110, 1200])),
                None => when(self.draw, self.messages, self.replicas),
            };
            let cause = cause_of(&fault);
            self.faults.push((when, fault));
            self.faults.extend(cause.map(|cause| (when, cause)));
        }
    }

    fn add_incident(&mut self) {
        // The width of a range is that incident's share.
        match self.below(44) {
            0..5 => self.crash(),
            5..7 => self.lose_the_ack(),
            7..11 => self.duplicate(),
            11..16 => self.run_twice_at_once(),
            16..21 => self.freeze(),
            21..24 => self.slow_fake(),
            24 => self.slow_handler(),
            25..29 => self.pick_on_one_message(),
            29..32 => self.long_outage(),
            32..35 => self.skew_a_clock(),
            35..37 => self.deploy(),
            37..39 => self.lose_a_confirm(),
            _ => self.hit_background_work(),
        }
    }

    fn crash(&mut self) {
        let (when, down) = (self.before_the_ack(), short_span(self.draw));
        self.faults.push((when, Fault::Crash(down)));
    }

    fn lose_the_ack(&mut self) {
        let (when, link) = (self.before_the_ack(), self.pick(&[Link::Both, Link::Consuming]));
        let fault = match self.below(4) {
            0 | 1 => Fault::Cut(link),
            2 => Fault::CloseChannel(link),
            _ => Fault::LoseAck,
        };
        self.faults.push((when, fault));
    }

    fn lose_a_confirm(&mut self) {
        let when = When::nth(self.pick(&[1, 1, 2, 3, 5, 8]), Moment::Confirm);
        self.faults.push((when, Fault::Cut(Link::Publishing)));
    }

    fn duplicate(&mut self) {
        let moment = self.pick(&[Moment::HandlerEnd, Moment::Delivery]);
        let when = self.of_a_message(When::first(moment));
        let after = self.span(&[0, 0, 10, SECOND, 45 * SECOND, 20 * MINUTE, 3 * HOUR, 2 * DAY]);
        self.faults.push((when, Fault::Duplicate(after)));
    }

    /// Holds a handler at a wait while its message reaches another. A handler that has lost its
    /// channel and is held past `recovery_grace` is dropped at that wait.
    fn run_twice_at_once(&mut self) {
        let when = self.at_a(Moment::HandlerWait);
        let held = self.millis(&[200, 4 * SECOND, 4 * SECOND, 45 * SECOND]);
        self.faults.push((when, Fault::SlowHandler(held)));
        match self.below(3) {
            0 | 1 => self.faults.push((when, Fault::Cut(Link::Consuming))),
            // The broker takes its consumers in turn, so one of the two reaches another replica.
            _ => self.faults.extend(vec![(when, Fault::Duplicate(Duration::ZERO)); 2]),
        }
    }

    /// Most freezes outlast the heartbeats, so that another replica takes the work. None nears the
    /// broker's ack timeout, which handlers that wait for the frozen one's locks would meet.
    fn freeze(&mut self) {
        let when = self.at_a(Moment::HandlerWait);
        let span = self.span(&[4 * SECOND, 45 * SECOND, 200 * SECOND, 200 * SECOND, 10 * MINUTE]);
        self.faults.push((when, Fault::Freeze(span)));
    }

    fn slow_fake(&mut self) {
        let (when, span) = (self.at_a(Moment::FakeCall), self.slow_call());
        self.faults.push((when, Fault::SlowFake(span)));
    }

    fn slow_call(&mut self) -> Duration {
        self.millis(&[4 * SECOND, 15 * SECOND, 45 * SECOND, 100 * SECOND])
    }

    fn slow_handler(&mut self) {
        let (when, span) = (self.at_a(Moment::HandlerWait), short_span(self.draw));
        self.faults.push((when, Fault::SlowHandler(span)));
    }

    /// Hits each of a message's first few deliveries.
    fn pick_on_one_message(&mut self) {
        use Moment::*;
        let moment = self.pick(&[HandlerEnd, HandlerStart, HandlerWait]);
        let (first, mut nth) = (self.of_a_message(When::first(moment)), 0);
        let (usual, is_mixed) = (self.below(4), self.below(3) == 2);
        for _ in 0..3 + self.below(3) {
            nth += if moment == HandlerWait { self.pick(&[1, 1, 2, 3]) } else { 1 };
            let fault = match if is_mixed { self.below(4) } else { usual } {
                0 => Fault::Cut(Link::Both),
                1 | 2 => Fault::Crash(self.millis(&[10, SECOND])),
                _ => Fault::Duplicate(self.millis(&[0, SECOND])),
            };
            self.faults.push((When { nth: Some(nth), ..first }, fault));
        }
    }

    fn long_outage(&mut self) {
        let when = match self.below(2) {
            0 => self.of_a_message(When::first(Moment::HandlerEnd)),
            _ => self.before_the_ack(),
        };
        let span = self.span(&[5 * MINUTE, 2 * HOUR, 30 * HOUR, 3 * DAY]);
        let outage =
            self.pick::<fn(_) -> _>(&[Fault::RestartBroker, Fault::RestartBroker, Fault::Crash]);
        self.faults.push((when, outage(span)));
    }

    /// A clock matters once work moves from its process to another, which a crash often makes it do.
    fn skew_a_clock(&mut self) {
        let when = match self.below(4) {
            0 | 1 => When::first(Moment::Delivery),
            2 => When::after(Duration::ZERO).on_replica(index(self.draw, self.replicas)),
            _ => self.of_a_message(When::first(Moment::Delivery)),
        };
        let ahead = self.millis(&[50, 2 * SECOND, 45 * SECOND, 10 * MINUTE, 10 * MINUTE]);
        self.faults.push((when, Fault::ClockAhead(ahead)));
        if self.below(2) == 1 {
            self.crash();
        }
    }

    fn deploy(&mut self) {
        match self.below(3) {
            0 => {
                let when = self.before_the_ack();
                self.faults.push((when, Fault::Redeploy));
            }
            // The handler outlasts the default `shutdown_timeout`, and is dropped at its wait.
            1 => {
                let (when, held) = (self.at_a(Moment::HandlerWait), Duration::from_secs(45));
                self.faults.extend([(when, Fault::SlowHandler(held)), (when, Fault::Redeploy)]);
            }
            // A rolling deploy.
            _ => {
                let mut when = When::after(self.millis(&[20, 50, 300, 2 * SECOND]));
                let gap = self.millis(&[5, 100, 3 * SECOND]);
                for replica in 0..self.replicas.min(3) {
                    self.faults.push((when.on_replica(replica), Fault::Redeploy));
                    when = when.plus(gap);
                }
            }
        }
    }

    /// Aims at what goes on after an ack: a spawned task, a buffer or a relay.
    fn hit_background_work(&mut self) {
        let when = match self.below(5) {
            0 | 1 => {
                let acked = self.of_a_message(When::first(Moment::Settlement));
                acked.plus(self.millis(&[2, 2, 5, 30]))
            }
            2 | 3 => When::nth(self.pick(&[1, 1, 2, 3, 5, 8]), Moment::Publish),
            _ => {
                let most = self.pick(&[8, 32, 128]);
                When::nth(1 + self.below(most), Moment::FakeCall)
            }
        };
        let fault = match self.below(8) {
            0..2 if when.moment == Some(Moment::FakeCall) => Fault::SlowFake(self.slow_call()),
            0..5 => Fault::Crash(short_span(self.draw)),
            5 => Fault::Redeploy,
            6 => Fault::Freeze(self.span(&[45 * SECOND, 10 * MINUTE])),
            // It outlasts the default `confirm_timeout`, so that a publish fails.
            _ => Fault::RestartBroker(Duration::from_secs(45)),
        };
        self.faults.push((when, fault));
    }

    /// A point between the start of a message's handler and the arrival of its ack.
    fn before_the_ack(&mut self) -> When {
        use Moment::*;
        let when = match self.below(10) {
            0..2 => When::first(HandlerEnd),
            2..8 => return self.at_a(HandlerWait),
            8 => When::nth(1 + self.below(3), self.pick(&[Publish, Confirm])),
            _ => When::first(Settlement),
        };
        self.of_a_message(when)
    }

    /// One of a message's waits or calls. Early ones are likelier, since most handlers have few.
    fn at_a(&mut self, moment: Moment) -> When {
        let most = self.pick(&[1, 2, 2, 3, 4, 4, 6, 6, 8, 12]);
        let when = When::nth(1 + self.below(most), moment);
        self.of_a_message(when)
    }

    /// The last message is likelier than the others, since no later one can hide what went wrong.
    fn of_a_message(&mut self, when: When) -> When {
        let Range { start, end } = *self.messages;
        match self.below(8) {
            _ if start >= end => when,
            7 => when.of_message(end - 1),
            _ => when.of_message(start + index(self.draw, end - start)),
        }
    }

    /// A span that counts toward [`MOST_TIME`].
    fn span(&mut self, millis: &[u64]) -> Duration {
        let span = self.millis(millis).min(self.time_left);
        self.time_left -= span;
        span
    }

    fn millis(&mut self, options: &[u64]) -> Duration {
        Duration::from_millis(self.pick(options))
    }

    fn pick<T: Copy>(&mut self, simplest_first: &[T]) -> T {
        pick(self.draw, simplest_first)
    }

    fn below(&mut self, bound: u32) -> u32 {
        (self.draw)(bound)
    }
}

/// A fault in a step has no effect unless a replica takes that step, so another fault makes it.
fn cause_of(fault: &Fault) -> Option<Fault> {
    let (Fault::Hang(step) | Fault::Refuse(step)) = fault else { return None };
    Some(match step {
        Step::Cancel | Step::CloseConnection => Fault::Redeploy,
        Step::CloseChannel => Fault::CancelConsumer,
        _ => Fault::Cut(Link::Both),
    })
}
