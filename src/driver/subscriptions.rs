//! Gives a service its queues, at the start and while it runs, and takes them away again.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use async_channel::{Receiver, Sender};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leveret_core::consumer::{Consumer, Control};
use leveret_core::port::Runtime;
use leveret_core::service::{NotAdded, QueueId, Supervisor};

use super::consumer::ConsumerDriver;
use super::queue::{Origin, Pauses, QueueState, SharedSpec};
use super::{Environment, QueueShared, QueueWork, ServiceShared, event_loop};
use crate::base::{Error, lock};
use crate::config::{QueueSpec, ServiceSpec};
use crate::handler::Scope;
use crate::observe::meters::QueueMeters;
use crate::observe::observer::Observer;
use crate::observe::recording::RecordedConsumer;
use crate::observe::snapshot::Report;
use crate::publisher::Publisher;

type Subscribed = (Arc<QueueShared>, QueueWork);

/// What the queues that stop with the service leave it to return.
pub(super) type Ended = Mutex<(Report, Option<Error>)>;

/// All that a new queue needs of its service.
pub(crate) struct Subscriptions {
    pub(crate) spec: Arc<ServiceSpec>,
    runtime: Arc<dyn Runtime>,
    service: Arc<ServiceShared>,
    pub(super) publisher: Publisher,
    pub(super) observer: Option<Arc<dyn Observer>>,
    seed: u64,
    /// The queues that have been added, on their way to the service's future.
    added: (Sender<Subscribed>, Receiver<Subscribed>),
}

impl Subscriptions {
    pub(crate) fn new(
        on: &Environment,
        publisher: Publisher,
        observer: Option<Arc<dyn Observer>>,
    ) -> Self {
        let (spec, runtime, service) = (on.spec.clone(), on.runtime.clone(), on.service.clone());
        Self {
            spec,
            runtime,
            service,
            publisher,
            observer,
            seed: on.seed,
            added: async_channel::unbounded(),
        }
    }

    /// Lists the queue at this place in the service's spec.
    pub(super) fn at_start(&self, index: usize) -> Arc<QueueShared> {
        let queue =
            self.new_queue(self.service.update(Supervisor::add_queue), Origin::Start(index));
        lock(&self.service.queues).push(Arc::clone(&queue));
        queue
    }

    /// Lists a queue, and has the service run it.
    pub(crate) fn add(
        &self,
        spec: QueueSpec,
        work: QueueWork,
    ) -> Result<Arc<QueueShared>, NotAdded> {
        let mut queues = lock(&self.service.queues);
        let namesakes =
            Vec::from_iter(queues.iter().filter(|it| it.spec.name == spec.name).map(|it| it.id));
        let origin = Origin::Added(Box::new(spec), queues.len() - namesakes.len() + 1);
        let queue =
            self.new_queue(self.service.update(|it| it.add_optional_queue(namesakes))?, origin);
        queues.push(Arc::clone(&queue));
        drop(queues);
        // The channel has no bound, and this holds its other end.
        let _ = self.added.0.try_send((Arc::clone(&queue), work));
        Ok(queue)
    }

    fn new_queue(&self, id: QueueId, origin: Origin) -> Arc<QueueShared> {
        let Self { runtime, service, publisher, observer, seed, .. } = self;
        let spec = SharedSpec { service: Arc::clone(&self.spec), origin };
        observer.iter().for_each(|it| it.subscribed(&spec.name, &spec.settings));
        let mut consumer = Consumer::new(spec.settings.clone(), *seed);
        if spec.starts_paused {
            consumer = consumer.paused();
            observer.iter().for_each(|it| it.controlled(id.0, Control::Pause, false));
        }
        let recorder_bytes = self.spec.recorder.as_ref().map(|&(bytes, _)| bytes);
        let consumer = RecordedConsumer::new(consumer, recorder_bytes);
        let queue = Arc::new(QueueShared {
            id,
            scope: Arc::new(Scope::new(&spec, Arc::clone(runtime), publisher.clone())),
            observer: observer.clone(),
            meters: QueueMeters::new(&spec.name),
            stop: Arc::clone(&service.stop),
            key_seed: *seed,
            pauses: Mutex::new(Pauses::new(spec.starts_paused)),
            state: Mutex::new(QueueState::new(consumer, &spec)),
            topology: Mutex::new(spec.topology.clone()),
            news: Arc::default(),
            spec,
        });
        if lock(&service.awaiting_store).remove(&queue.spec.name) {
            let store = lock(&service.store).clone().unwrap_or_default();
            let reason =
                store.reason.as_deref().unwrap_or("the store has not yet checked its database");
            queue.set_outage(Some(reason).filter(|_| !store.available));
        }
        queue
    }
}

impl Environment {
    /// Runs a queue until it has stopped. One that stops before its service does is no longer listed.
    pub(super) fn run_queue<'a>(
        &'a self,
        (queue, work): Subscribed,
        all: &'a Ended,
    ) -> impl Future<Output = ()> + use<'a> {
        let (Self { service, runtime, .. }, id) = (self, queue.id);
        let driver = ConsumerDriver::new(Arc::clone(&queue), work, self);
        async move {
            service.until(|supervisor| supervisor.may_run(id).then_some(())).await;
            let (report, error, was_survivable) = event_loop::run(driver, &**runtime).await;
            if service.read(|supervisor| supervisor.is_stopping()) {
                let mut all = lock(all);
                all.0 = all.0.clone().merge(&report);
                all.1 = all.1.take().or(error.clone().filter(|_| !was_survivable));
            } else {
                queue.news.last_snapshot.get_or_init(|| queue.snapshot());
                lock(&service.queues).retain(|other| other.id != id);
            }
            queue.news.finish(|| error.map_or(Ok(report), Err));
        }
    }

    /// Runs each queue that is added, for as long as this is polled.
    pub(super) async fn run_added_queues<T>(
        &self,
        subscriptions: &Subscriptions,
        all: &Ended,
    ) -> T {
        let (mut added, mut running) =
            (pin!(subscriptions.added.1.clone()), FuturesUnordered::new());
        poll_fn(|cx| {
            while let Poll::Ready(Some(queue)) = added.poll_next_unpin(cx) {
                running.push(self.run_queue(queue, all));
            }
            while let Poll::Ready(Some(())) = running.poll_next_unpin(cx) {}
            Poll::Pending
        })
        .await
    }
}
