//! The long-lived task that runs one job after another.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use futures_lite::future::yield_now;
use leveret_core::Time;
use leveret_core::consumer::{Cause, Input, PublishFailure, SlotUpdate, Terminal, Verdict};
use leveret_core::port::BoxFuture;

use super::queue::{QueueShared, QueueState};
use super::worker_pool::{Signal, WorkerId, WorkerSignal};
use crate::base::text;
use crate::broker::Outgoing;
use crate::handler::middleware::Pinned;
use crate::handler::{DeliveryBox, Detail, Job, JobSpan, Member, Outcome, Work};
use crate::observe::observer::{JobObserver, Started};

/// A worker whose handlers never wait lets other tasks run after this many jobs, or this long.
const JOBS_IN_A_SLICE: u32 = 64;
const TIME_SLICE: Duration = Duration::from_micros(500);

/// [`Work`] without its type. The whole worker loop is behind the one box, so a job needs none.
pub(crate) trait AnyWork: Send + Sync {
    fn start(self: Arc<Self>, worker: Worker) -> BoxFuture<()>;

    fn run_boxed<'a>(&'a self, job: &'a mut Job) -> Pinned<'a, ()>;
}

/// What is subscribed to one queue.
pub(crate) struct QueueWork {
    pub(crate) work: Arc<dyn AnyWork>,
    /// The queues that fixed reply addresses name.
    pub(crate) reply_queues: Vec<String>,
}

impl<W: Work> AnyWork for W {
    fn start(self: Arc<Self>, mut worker: Worker) -> BoxFuture<()> {
        Box::pin(async move {
            loop {
                match worker.report_and_claim() {
                    Next::Run => {
                        worker.run(&*self).await;
                        if worker.queue.scope.runtime.preempts() {
                            yield_now().await;
                        }
                    }
                    Next::Yield => yield_now().await,
                    Next::Wait => drop(poll_fn(|cx| worker.signal.poll(cx.waker())).await),
                    Next::End => break,
                }
            }
        })
    }

    fn run_boxed<'a>(&'a self, job: &'a mut Job) -> Pinned<'a, ()> {
        Box::pin(self.run(job))
    }
}

#[derive(PartialEq)]
enum Next {
    Run,
    Yield,
    Wait,
    End,
}

pub(crate) struct Worker {
    queue: Arc<QueueShared>,
    id: WorkerId,
    signal: Arc<WorkerSignal>,
    job: Job,
    /// The last job's boxes. They are emptied once the lock is released, and handed back with the
    /// next report.
    spent: Vec<DeliveryBox>,
    /// How many jobs it has claimed, and since when, without letting other tasks run.
    slice: Option<(u32, Time)>,
    /// For the metrics: when its job started, and when the members that are new to a handler arrived.
    started: Time,
    arrivals: Vec<Time>,
}

impl Worker {
    pub(super) fn new(queue: Arc<QueueShared>, id: WorkerId, signal: Arc<WorkerSignal>) -> Self {
        let (job, spent, slice, started, arrivals) = Default::default();
        Self { queue, id, signal, job, spent, slice, started, arrivals }
    }

    /// Reports the finished job and claims the next in one hold of the lock, so that its outcome
    /// counts before its permit starts another. Nothing yields between a claim and its handler's
    /// first poll.
    fn report_and_claim(&mut self) -> Next {
        let Self { queue, job, spent, .. } = self;
        let has_run = !job.members.is_empty();
        let (mut state, now) = queue.lock();
        while let Some(spare) = spent.pop() {
            state.slots.spares.push(spare);
        }
        if has_run {
            report(queue, &mut state, now, job, spent);
        } else {
            state.workers.on_woken();
        }
        self.signal.set(None);

        let QueueState { consumer, slots, workers, .. } = &mut *state;
        let is_quiet = !has_run && consumer.claims_are_quiet();
        let (jobs, since) = self.slice.take().unwrap_or((0, now));
        let must_yield = jobs >= JOBS_IN_A_SLICE || now > since + TIME_SLICE;
        if !must_yield && !workers.is_closed() {
            consumer.claim(now, |ticket| {
                let data = slots.get(ticket.slot);
                let mut cx = data.delivery.take().expect("the consumer had this delivery kept");
                (data.worker, cx.ticket) = (self.id, ticket);
                job.members.push(Member { cx, outcome: None });
                self.arrivals.extend(data.arrived.take_if(|_| cfg!(feature = "metrics")));
            });
        }
        let next = if workers.is_closed() {
            Next::End
        } else if !job.members.is_empty() {
            self.slice = Some((jobs + 1, since));
            Next::Run
        } else if must_yield && consumer.claimable(now) > 0 {
            workers.on_yield();
            Next::Yield
        } else {
            workers.on_idle(self.id);
            Next::Wait
        };
        // Waking the driver costs a switch of threads, so it is skipped where nothing has changed.
        let has_news = has_run || next == Next::Run && !is_quiet;
        let driver = state.driver.take_if(|_| has_news);
        drop(state);

        driver.into_iter().for_each(Waker::wake);
        let ran_for = now.since(std::mem::replace(&mut self.started, now));
        let waited = self.arrivals.drain(..).map(|arrived| now.since(arrived));
        queue.meters.record(has_run.then_some(ran_for), waited);
        if !has_news {
            queue.update_meters();
        }
        spent.iter_mut().for_each(DeliveryBox::empty);
        next
    }

    /// Runs the job until it ends, panics or is signalled. Its future is dropped before this returns.
    async fn run(&mut self, work: &impl Work) {
        let Self { queue, signal, job, slice, .. } = self;
        let span = JobSpan::new(job);
        let cut_short = {
            let mut running = pin!(Some(async {
                let ObservedJob { observer, job } = &mut ObservedJob::new(queue, job);
                {
                    let mut handling = pin!(work.run(job));
                    poll_fn(|cx| {
                        ready!(
                            observer
                                .as_mut()
                                .map_or(Poll::Ready(()), |it| it.poll_resume(cx.waker()))
                        );
                        let polled = handling.as_mut().poll(cx);
                        observer
                            .iter_mut()
                            .filter(|_| polled.is_pending())
                            .for_each(|it| it.waits());
                        polled
                    })
                    .await;
                }
                refuse_bad_delays(queue, job);
            }));
            let cut_short = poll_fn(|cx| {
                let _entered = span.enter();
                let Some(future) = running.as_mut().as_pin_mut() else { return Poll::Ready(None) };
                if let Some(signal) = signal.get() {
                    return Poll::Ready(Some(outcome_of(signal)));
                }
                match catch_unwind(AssertUnwindSafe(|| future.poll(cx))) {
                    Ok(Poll::Ready(())) => Poll::Ready(None),
                    Ok(Poll::Pending) => {
                        // Other tasks run while the handler waits, so the time slice starts anew.
                        *slice = None;
                        signal.poll(cx.waker()).map(outcome_of).map(Some)
                    }
                    Err(panic) => {
                        Poll::Ready(Some(Outcome::failed(Cause::Panic, &text::of_panic(&*panic))))
                    }
                }
            })
            .await;
            let _entered = span.enter();
            // A destructor's panic changes nothing: the job already has its outcome.
            let _ = catch_unwind(AssertUnwindSafe(|| running.set(None)));
            cut_short
        };
        if let Some(outcome) = cut_short {
            end_early(queue, job, outcome);
        }
        span.finish(job);
    }
}

/// A worker that is dropped before its pool was closed has been lost by its executor.
impl Drop for Worker {
    fn drop(&mut self) {
        let (mut state, now) = self.queue.lock();
        if !state.workers.is_closed() {
            state.consumer.handle(now, Input::WorkerLost);
        }
        report(&self.queue, &mut state, now, &mut self.job, &mut self.spent);
        let driver = state.driver.take();
        drop(state);
        driver.into_iter().for_each(Waker::wake);
    }
}

/// Hands each member's ticket back, and keeps its delivery in its slot if the consumer needs it.
#[inline]
fn report(
    queue: &QueueShared,
    state: &mut QueueState,
    now: Time,
    job: &mut Job,
    spent: &mut Vec<DeliveryBox>,
) {
    for Member { cx, outcome } in job.members.drain(..) {
        let Outcome { verdict, detail } =
            outcome.unwrap_or_else(|| Outcome::plain(Verdict::Interrupted));
        let output_bytes =
            detail.output().iter().map(Outgoing::body_bytes).fold(0, u32::saturating_add);
        let finished = Input::Finished { ticket: cx.ticket, verdict, output_bytes };
        let update = state.consumer.handle(now, finished);
        if verdict == Verdict::Fatal && state.consumer.status().terminal == Some(Terminal::Fatal) {
            state.errors.fatal.get_or_insert_with(|| detail.error().unwrap_or_default().to_owned());
            queue.stop.store(true, Ordering::SeqCst);
        }
        if let SlotUpdate::Keep(slot) = update {
            let data = state.slots.get(slot);
            (data.delivery, data.detail) = (Some(cx), detail);
        } else {
            spent.push(cx);
        }
    }
}

/// An emit with a delay that the config does not allow is dead-lettered, with none of its messages sent.
#[inline]
fn refuse_bad_delays(queue: &QueueShared, job: &mut Job) {
    for outcome in job.members.iter_mut().filter_map(|member| member.outcome.as_mut()) {
        let Detail::Emit(messages) = &outcome.detail else { continue };
        let refusal =
            |it| Some(format!("{it} cannot be sent: {}", queue.spec.service.delays.refusal(it)?));
        if let Some(why) = messages.iter().find_map(refusal) {
            *outcome = Outcome::failed_for_good(Cause::Reply(PublishFailure::Unsendable), &why);
        }
    }
}

/// Gives this outcome to the members that have none. But a job that timed out because it waited for
/// its transaction is postponed.
#[cold]
fn end_early(queue: &QueueShared, job: &mut Job, mut outcome: Outcome) {
    let excused = job.members.iter().filter(|it| queue.scope.take_excuse(it.cx.ticket)).count();
    if excused > 0 && matches!(outcome.verdict, Verdict::Retry { cause: Cause::Timeout, .. }) {
        outcome = Outcome::plain(Verdict::Postponed);
    }
    job.members.iter_mut().for_each(|it| _ = it.outcome.get_or_insert_with(|| outcome.clone()));
}

fn outcome_of(signal: Signal) -> Outcome {
    match signal {
        Signal::TimeOut => Outcome::failed(Cause::Timeout, &"the handler ran past handler_timeout"),
        Signal::Drop | Signal::Claim => Outcome::plain(Verdict::Interrupted),
    }
}

/// Shows the observer a job's start, and its outcomes however it ends. A batch that is cut short
/// already has those of its undecodable members.
struct ObservedJob<'a> {
    observer: Option<Box<dyn JobObserver>>,
    job: &'a mut Job,
}

impl<'a> ObservedJob<'a> {
    #[inline]
    fn new(queue: &QueueShared, job: &'a mut Job) -> Self {
        let observer = queue.observer.as_ref().map(|observer| {
            let mut members = job.members.iter().map(|Member { cx, .. }| Started {
                delivery: &cx.delivery,
                ticket: cx.ticket,
                key: queue.key(&cx.delivery.message, 0),
            });
            observer.job_started(queue.id.0, &mut members)
        });
        Self { observer, job }
    }
}

impl Drop for ObservedJob<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(observer) = &mut self.observer else { return };
        for (index, member) in self.job.members.iter().enumerate() {
            member.outcome.iter().for_each(|it| observer.returned(index, it.verdict, it.error()));
        }
    }
}
