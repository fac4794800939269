//! The one loop that runs every state machine.

use std::future::poll_fn;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use leveret_core::Time;
use leveret_core::port::{BoxFuture, Runtime};

/// The most events from one channel, and the most actions, in one round.
pub(super) const BATCH: usize = 256;
/// The most rounds before the other queues get a turn.
const ROUNDS: usize = 8;

/// Connects a state machine to its channels.
pub(super) trait Driver {
    type Output;

    /// Reads what the channels have, and returns whether there is anything to tell the machine.
    fn read_events(&mut self, cx: &mut Context<'_>) -> bool;

    /// Tells the machine of those events and polls its actions, in one hold of its lock. Then
    /// carries the actions out. Whoever else changes the machine must wake `cx`.
    fn run_round(&mut self, cx: &mut Context<'_>) -> Round<Self::Output>;
}

pub(super) enum Round<T> {
    /// The machine has more actions.
    Again,
    /// It has none before this deadline.
    Idle(Option<Time>),
    Stopped(T),
}

pub(super) async fn run<D: Driver>(mut driver: D, runtime: &dyn Runtime) -> D::Output {
    let mut timer: Option<(Time, BoxFuture<()>)> = None;
    poll_fn(|cx| {
        let mut last = Round::Again;
        for _ in 0..ROUNDS {
            if let (false, Round::Idle(deadline)) = (driver.read_events(cx), last) {
                // A timer that is set too early is left, since an idle round costs less than a new one.
                let is_sooner = |&time: &Time| timer.as_ref().is_none_or(|&(set, _)| time < set);
                if let Some(time) = deadline.filter(is_sooner) {
                    timer = Some((time, runtime.sleep_until(time)));
                }
                if timer.take_if(|(_, sleep)| sleep.poll_unpin(cx).is_ready()).is_none() {
                    return Poll::Pending;
                }
            }
            last = match driver.run_round(cx) {
                Round::Stopped(output) => return Poll::Ready(output),
                round => round,
            };
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
