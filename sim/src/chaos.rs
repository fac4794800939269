//! Seeded failures and pauses inside users' fakes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::by_index::ByIndex;
use crate::choice::digest;
use crate::executor::TaskId;
use crate::journal::{Event, Member, SimShared};
use crate::lock;

/// A queue has three retries by default, so a fake alone cannot dead-letter a message.
const MOST_FAILURES_OF_A_MESSAGE: u32 = 2;
/// How many lengths a pause can have: 1 ms, 2 ms, 4 ms and so on.
const PAUSE_STEPS: u32 = 12;

/// Lets a fake fail, pause and write to the timeline. Get one from
/// [`Sim::chaos`](crate::Sim::chaos).
///
/// It fails and pauses only inside [`Sim::run_with_faults`](crate::Sim::run_with_faults), and
/// what it does shrinks and replays like any other fault.
///
/// ```
/// use leveret_sim::{Chaos, Injected};
///
/// struct FakeBank(Chaos);
///
/// impl FakeBank {
///     async fn charge(&self, cents: u64) -> Result<(), Injected> {
///         self.0.pause("the bank").await;
///         self.0.fail("the request to the bank")?;
///         self.0.note(format!("the bank takes {cents} cents"));
///         self.0.fail("the bank's answer")
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Chaos(pub(crate) Arc<SimShared>);

/// The error of [`Chaos::fail`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("simulated failure of {0}")]
pub struct Injected(String);

#[derive(Default)]
pub(crate) struct ChaosState {
    /// A fake misbehaves once in this many calls. It is `None` outside a run with faults. With 0,
    /// only the choices of a replayed log make it misbehave.
    pub(crate) odds: Option<u32>,
    /// The deliveries of each worker's latest job.
    jobs: ByIndex<Arc<[Member]>>,
    /// How often each message has reached each point, keyed by a digest of the two.
    visits: BTreeMap<u64, u64>,
    /// The same digests, for every member of a batch and not only the first.
    pub(crate) points_reached: BTreeSet<u64>,
    /// How often a fake has failed for each message, keyed by the digest of its body.
    failures: BTreeMap<u64, u32>,
}

impl ChaosState {
    pub(crate) fn begin_job(&mut self, worker: TaskId, members: Arc<[Member]>) {
        self.jobs.insert(worker, members);
    }

    /// The digests of the bodies in the task's job. A task that runs no job counts as one empty
    /// body.
    fn digests(&self, task: TaskId) -> Vec<u64> {
        let of_job = |job: &Arc<[Member]>| job.iter().map(|it| digest(0, &it.body)).collect();
        self.jobs.get(task).map_or_else(|| vec![digest(0, &[])], of_job)
    }
}

impl Chaos {
    /// Fails now and then, but at most twice for one message. A failure in a batch counts for each
    /// of its messages. `point` names the place in the timeline.
    pub fn fail(&self, point: &str) -> Result<(), Injected> {
        let Some((digests, odds, key)) = self.visit(b'f', point) else { return Ok(()) };
        let mut state = lock(&self.0.chaos);
        let is_spent = |body| state.failures.get(body) >= Some(&MOST_FAILURES_OF_A_MESSAGE);
        if digests.iter().any(is_spent) || self.0.choices.fake_choice(key, odds, 1) == 0 {
            return Ok(());
        }
        for body in digests {
            *state.failures.entry(body).or_default() += 1;
        }
        drop(state);
        self.record_fault(point, None);
        Err(Injected(point.into()))
    }

    /// Takes up to two seconds now and then, so that other handlers overtake this one.
    pub async fn pause(&self, point: &str) {
        let Some((_, odds, key)) = self.visit(b'p', point) else { return };
        if let Some(doublings) = self.0.choices.fake_choice(key, odds, PAUSE_STEPS).checked_sub(1) {
            let pause = Duration::from_millis(1 << doublings);
            self.record_fault(point, Some(pause));
            self.sleep(pause).await;
        }
    }

    /// Always takes this long, on the simulator's clock.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.0.clock.sleep_until(self.0.clock.now() + duration)
    }

    /// Adds a line to the timeline.
    pub fn note(&self, text: impl Into<String>) {
        let worker = self.0.clock.is_polling().then(|| self.0.clock.current_task());
        self.0.write(Event::Note { worker, text: text.into() });
    }

    /// Counts a call, and returns the job's body digests, the odds and the call's key. The key
    /// depends only on the message, the point and the count, so leaving other messages out keeps
    /// it.
    fn visit(&self, kind: u8, point: &str) -> Option<(Vec<u64>, u32, u64)> {
        let mut state = lock(&self.0.chaos);
        let odds = state.odds?;
        let digests = state.digests(self.0.clock.current_task());
        let at_point = |body: &u64| digest(body ^ u64::from(kind), point.as_bytes());
        state.points_reached.extend(digests.iter().map(at_point));
        let message_at_point = at_point(digests.first()?);
        let visits = state.visits.entry(message_at_point).or_default();
        *visits += 1;
        Some((digests, odds, key_of(message_at_point, *visits)))
    }

    fn record_fault(&self, point: &str, pause: Option<Duration>) {
        let worker = self.0.clock.current_task();
        self.0.write(Event::FakeFault { worker, point: point.into(), pause });
    }
}

/// The key of a fake's choice. Traces store these.
fn key_of(message_at_point: u64, visit: u64) -> u64 {
    digest(message_at_point, &visit.to_le_bytes())
}

/// Whether `key` is that of an early visit to one of these points.
pub(crate) fn is_key_of_any(key: u64, points: &BTreeSet<u64>) -> bool {
    const MOST_VISITS: u64 = 64;
    points.iter().any(|&point| (1..=MOST_VISITS).any(|visit| key_of(point, visit) == key))
}

impl fmt::Debug for Chaos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chaos").finish_non_exhaustive()
    }
}
