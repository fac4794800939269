//! Middleware around a batch. Each message goes through it alone, and those that come out at the
//! other end are handled together.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use async_channel::{Receiver, Sender};
use futures_util::future::{Either, join_all, select};

use super::chain::Endpoint;
use super::{InnermostBatch, Layered};
use crate::handler::{Context, DeliveryBox, Job, Member, Outcome};

/// A message's place in its batch. The batch is complete when each has been used or dropped, which
/// closes their channel.
pub(super) struct Place {
    index: usize,
    joined: Sender<Joined>,
}

/// A message that has come through its middleware.
struct Joined {
    index: usize,
    cx: Context,
    answer: Sender<Outcome>,
}

impl Place {
    pub(super) async fn join(self, cx: &Context) -> Outcome {
        let Self { index, joined } = self;
        let (answer, answered) = async_channel::bounded(1);
        // The other end of each channel lasts as long as the job, and this future is part of it.
        let _ = joined.try_send(Joined { index, cx: cx.clone(), answer });
        drop(joined);
        answered.recv().await.unwrap_or_else(|_| Outcome::retry())
    }
}

pub(super) async fn around_batch(
    layered: &Layered,
    inner: &dyn InnermostBatch,
    wait: Duration,
    job: &mut Job,
) {
    let Job { members, buffer, .. } = job;
    let (joined, coming) = async_channel::bounded(members.len().max(1));
    let chains = join_all(members.iter_mut().enumerate().map(|(index, member)| {
        layered.run_member(member, Endpoint::Batch(Place { index, joined: joined.clone() }))
    }));
    drop(joined);

    let handling = pin!(async {
        while let Some(joined) = gather(&coming, wait).await {
            let part = |Joined { cx, answer, .. }| {
                let mut boxed = DeliveryBox::default();
                boxed.fill(cx);
                (Member { cx: boxed, outcome: None }, answer)
            };
            let (mut members, answers): (Vec<_>, Vec<_>) = joined.into_iter().map(part).unzip();
            inner.handle_all(&mut members, buffer).await;
            for (member, answer) in members.into_iter().zip(answers) {
                // Its middleware may have stopped waiting.
                let _ = member.outcome.map(|outcome| answer.try_send(outcome));
            }
        }
        pending::<()>().await;
    });
    select(chains, handling).await;
}

/// The messages that come within `wait` of the first and still wait, in the order of delivery. Without
/// the limit, middleware that holds a lock around `Next::run` would wait for itself.
async fn gather(coming: &Receiver<Joined>, wait: Duration) -> Option<Vec<Joined>> {
    let first = coming.recv().await.ok()?;
    let mut late = pin!(first.cx.sleep(wait));
    let mut joined = vec![first];
    while let Either::Left((Ok(message), _)) = select(pin!(coming.recv()), &mut late).await {
        joined.push(message);
    }
    joined.retain(|message| !message.answer.is_closed());
    joined.sort_unstable_by_key(|message| message.index);
    Some(joined)
}
