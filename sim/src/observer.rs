//! Each process's observer and transport, which write what the process does to the journal.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use leveret::observer::{JobObserver, Observer, Started};
use leveret_core::Tag;
use leveret_core::channel::Role;
use leveret_core::consumer::{Cause, Control, Publication, Settings, SlotId, Status, Verdict};
use leveret_core::port::{BoxFuture, ConnectOptions, Connection, Fault, Transport};

use crate::broker::ReplicaId;
use crate::journal::{Event, JobId, Member, ProcessId, Results, SimShared};
use crate::net::is_for_publishing;
use crate::waits::Waiter;
use crate::{lock, panics};

pub(crate) struct ProcessObserver {
    shared: Arc<SimShared>,
    process: ProcessId,
    /// How many of the [`QueueLosses`] the process has gone to look for.
    losses_seen: Arc<AtomicU64>,
}

impl ProcessObserver {
    pub(crate) fn new(shared: &Arc<SimShared>, process: ProcessId) -> Self {
        Self { shared: Arc::clone(shared), process, losses_seen: Arc::default() }
    }
}

impl Transport for ProcessObserver {
    fn connect(&self, options: ConnectOptions) -> BoxFuture<Result<Arc<dyn Connection>, Fault>> {
        let publishing = is_for_publishing(&options);
        let connecting = self.shared.net.transport(ReplicaId(self.process)).connect(options);
        let role = if publishing { Role::Publisher } else { Role::Consumer };
        self.shared.write(Event::DialledAs(role));
        connecting
    }
}

impl Observer for ProcessObserver {
    fn subscribed(&self, queue: &str, settings: &Settings) {
        let (process, settings) = (self.process, Box::new(settings.clone()));
        self.shared.write(Event::Subscribed { process, queue: queue.into(), settings });
    }

    fn leaves(&self, queue: usize) {
        self.shared.write(Event::Leaves { process: self.process, queue });
    }

    fn isolating(&self, queue: usize, slot: SlotId, tag: Tag) {
        self.shared.write(Event::Isolating { process: self.process, queue, slot, tag });
    }

    fn task_started(&self, name: &str) {
        let (process, worker) = (self.process, self.shared.clock.current_task());
        self.shared.write(Event::TaskStarted { process, worker, name: Some(name.into()) });
    }

    fn job_started(
        &self,
        queue: usize,
        members: &mut dyn ExactSizeIterator<Item = Started<'_>>,
    ) -> Box<dyn JobObserver> {
        let member = |started: Started<'_>| Member {
            tag: started.delivery.tag,
            generation: started.ticket.generation,
            slot: started.ticket.slot,
            attempt: started.ticket.attempt,
            redelivered: started.delivery.redelivered,
            key: started.key,
            body: started.delivery.message.body.clone(),
        };
        // A range lets the `Arc` be allocated at once.
        let all = (0..members.len()).map(|_| member(members.next().expect("its length is exact")));
        let members: Arc<[_]> = all.collect();
        let results = members.iter().map(|_| (Verdict::Interrupted, None)).collect();
        let (shared, worker) = (Arc::clone(&self.shared), self.shared.clock.current_task());
        lock(&shared.chaos).begin_job(worker, Arc::clone(&members));
        shared.write(Event::JobStarted { process: self.process, queue, worker, members });
        let job = shared.jobs_started.fetch_add(1, Ordering::Relaxed);
        Box::new(ObservedJob { shared, job, results })
    }

    fn publishing(&self, queue: usize, slot: SlotId, publication: Publication) {
        self.shared.write(Event::Publishing { process: self.process, queue, slot, publication });
    }

    fn controlled(&self, queue: usize, control: Control, is_by_store: bool) {
        self.shared.write(Event::Controlled { process: self.process, queue, control, is_by_store });
    }

    fn until_queues_may_vanish(&self) -> BoxFuture<()> {
        let (shared, seen) = (Arc::clone(&self.shared), Arc::clone(&self.losses_seen));
        Box::pin(poll_fn(move |cx| lock(&shared.queue_losses).poll(cx, &seen)))
    }

    fn observed(&self, queue: usize, status: &Status) {
        let (process, status) = (self.process, Box::new(*status));
        self.shared.write(Event::Observed { process, queue, status });
    }
}

/// Counts what a service's topology check could find, so that it runs only when it has a use.
#[derive(Default)]
pub(crate) struct QueueLosses {
    count: u64,
    /// Some queue expires unless it is used, and each check uses it.
    can_expire: bool,
    waiting: Vec<Waker>,
}

impl QueueLosses {
    pub(crate) fn note(&mut self, can_expire: bool) {
        (self.count, self.can_expire) = (self.count + 1, self.can_expire || can_expire);
        self.waiting.drain(..).for_each(Waker::wake);
    }

    fn poll(&mut self, cx: &mut Context<'_>, seen: &AtomicU64) -> Poll<()> {
        if seen.swap(self.count, Ordering::Relaxed) != self.count || self.can_expire {
            return Poll::Ready(());
        }
        self.waiting.push(cx.waker().clone());
        Poll::Pending
    }
}

struct ObservedJob {
    shared: Arc<SimShared>,
    job: JobId,
    /// Each member counts as `Interrupted` until its handler returns.
    results: Results,
}

impl JobObserver for ObservedJob {
    fn poll_resume(&mut self, waker: &Waker) -> Poll<()> {
        self.shared.waits.poll_released(Waiter::Handler(self.job), waker)
    }

    fn waits(&mut self) {
        if self.shared.waits.is_watched() {
            self.shared.write(Event::JobWaits { job: self.job });
        }
    }

    fn returned(&mut self, index: usize, verdict: Verdict, error: Option<&str>) {
        self.results[index] = (verdict, error.map(str::to_owned));
    }
}

impl Drop for ObservedJob {
    fn drop(&mut self) {
        let mut results = std::mem::take(&mut self.results);
        if std::thread::panicking() {
            let message = panics::take_latest().message;
            for result in results.iter_mut().filter(|result| result.0 == Verdict::Interrupted) {
                *result =
                    (Verdict::Retry { cause: Cause::Panic, after: None }, Some(message.clone()));
            }
        }
        self.shared.write(Event::JobEnded { job: self.job, results });
    }
}
