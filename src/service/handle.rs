//! Watching, controlling and stopping a service from outside.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use leveret_core::service::Supervisor;

use super::QueueHandle;
use super::adding::Adder;
use crate::base::{Error, ErrorKind, lock};
use crate::driver::{QueueNews, QueueShared, ServiceShared};
use crate::observe::recording::Recording;
use crate::observe::snapshot::{QueueSnapshot, QueueState, Snapshot};

/// Watches, controls and stops a [`Service`](crate::Service), from any thread. It may be taken
/// before the service runs, and kept after it ends.
///
/// ```
/// use leveret::{Config, Service};
///
/// let service = Service::new(Config::new());
/// let handle = service.handle();
/// assert!(!handle.is_ready());
/// handle.shutdown();
/// ```
#[derive(Clone, Default)]
pub struct Handle {
    pub(super) service: Arc<ServiceShared>,
    pub(super) adder: Arc<OnceLock<Weak<Adder>>>,
    #[cfg(all(feature = "asyncapi", feature = "http"))]
    pub(super) asyncapi: Arc<OnceLock<super::asyncapi::AsyncApi>>,
    last: Arc<OnceLock<Last>>,
}

// Programs rely on these. The compiler cannot tell, since the adder holds the user's state, which no
// handle gives out.
impl UnwindSafe for Handle {}
impl RefUnwindSafe for Handle {}

/// What the service showed at its end. A handle that is kept then holds no thread or message.
struct Last {
    snapshot: Snapshot,
    recording: Option<Recording>,
    queues: Vec<Arc<QueueNews>>,
}

impl Handle {
    /// Asks the service to stop. No handler starts after this; running ones finish and settle.
    pub fn shutdown(&self) {
        self.service.update(Supervisor::shutdown);
    }

    /// Whether each queue that the service started with [is ready](QueueSnapshot::ready) or has been
    /// unsubscribed, and the service is not stopping.
    pub fn is_ready(&self) -> bool {
        self.service.read(|supervisor| supervisor.is_ready())
    }

    /// Waits until the service [is ready](Self::is_ready), or says `false` if it stops first.
    pub async fn ready(&self) -> bool {
        let _waiting = Arc::clone(&self.service.ready_waits);
        self.service.until(|it| (it.is_ready() || it.is_stopping()).then(|| it.is_ready())).await
    }

    /// Waits until the service is not ready.
    pub async fn not_ready(&self) {
        self.service.until(|supervisor| (!supervisor.is_ready()).then_some(())).await;
    }

    /// Each queue's state and counters. It has no queues before the service runs.
    pub fn snapshot(&self) -> Snapshot {
        self.last.get().map_or_else(|| self.snapshot_with(&self.queues()), |it| it.snapshot.clone())
    }

    fn snapshot_with(&self, shared: &[Arc<QueueShared>]) -> Snapshot {
        let queues = Vec::from_iter(shared.iter().map(|queue| self.snapshot_of(queue)));
        let counts = |queue: &QueueShared| {
            queue.spec.added_as().is_none() && self.service.read(|it| it.is_running(queue.id))
        };
        let mut counted = shared.iter().zip(&queues).filter(|(it, _)| counts(it)).peekable();
        let ready = match counted.peek() {
            Some(_) => counted.all(|(_, queue)| queue.ready),
            None => self.is_ready(),
        };
        let reason = lock(&self.service.waits_for).clone();
        Snapshot { ready, reason, queues, store: lock(&self.service.store).clone() }
    }

    /// A consumer that has not been run yet does not know what it waits for.
    pub(super) fn snapshot_of(&self, queue: &QueueShared) -> QueueSnapshot {
        let snapshot = queue.snapshot();
        match lock(&self.service.waits_for).clone() {
            Some(reason) if snapshot.state == QueueState::BackingOff => {
                QueueSnapshot { state: QueueState::Opening, reason: Some(reason), ..snapshot }
            }
            _ => snapshot,
        }
    }

    /// The controls of the queue `name`. There are none before the service runs.
    pub fn queue(&self, name: &str) -> Option<QueueHandle> {
        let running = lock(&self.service.queues).iter().rfind(|it| it.spec.name == name).cloned();
        running.map(|queue| QueueHandle::new(self, &queue)).or_else(|| {
            let Last { snapshot, queues, .. } = self.last.get()?;
            let news = &queues[snapshot.queues.iter().rposition(|queue| queue.name == name)?];
            Some(QueueHandle::of_ended(self, name, news))
        })
    }

    /// What the [flight recorder](crate::Config::flight_recorder) holds now, or held at the end.
    pub fn recording(&self) -> Option<Recording> {
        match (self.queues(), self.last.get()) {
            (_, Some(last)) => last.recording.clone(),
            (queues, None) if queues.is_empty() => None,
            (queues, None) => {
                let tracks = queues.iter().map(|it| it.track()).collect::<Option<_>>()?;
                Some(Recording::new(tracks).taken_on(&*queues[0].scope.runtime))
            }
        }
    }

    pub(super) fn queues(&self) -> Vec<Arc<QueueShared>> {
        lock(&self.service.queues).clone()
    }

    /// The service has ended. If a terminal error ended it, its recording goes to `incident_file`.
    pub(super) fn end(&self, incident_file: Option<&Path>) {
        self.shutdown();
        let Last { recording, .. } = self.last.get_or_init(|| {
            let queues = self.queues();
            let (snapshot, recording) = (self.snapshot_with(&queues), self.recording());
            for (queue, last) in queues.iter().zip(&snapshot.queues) {
                queue.news.last_snapshot.get_or_init(|| last.clone());
                queue
                    .news
                    .finish(|| Err(Error::new(ErrorKind::Runtime, "the service was dropped")));
            }
            Last { snapshot, recording, queues: queues.iter().map(|it| it.news.clone()).collect() }
        });
        // The queues may hold the last of the runtime, which is not to be dropped under the lock.
        let queues = std::mem::take(&mut *lock(&self.service.queues));
        if let (Some(recording), Some(file)) = (recording, incident_file)
            && queues.iter().any(|queue| queue.has_failed())
        {
            recording.save_incident(file);
        }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("ready", &self.is_ready()).finish_non_exhaustive()
    }
}
