//! What a running service shares with its handles.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use event_listener::Event;
use leveret_core::consumer::{Input, Turn};
use leveret_core::service::{QueueId, Supervisor, Turns};

use super::QueueShared;
use crate::base::{lock, until};
use crate::observe::snapshot::StoreSnapshot;

#[derive(Default)]
pub(crate) struct ServiceShared {
    supervisor: Mutex<Supervisor>,
    changed: Event,
    turns: Mutex<Turns>,
    /// Set as soon as the service is stopping. A worker with a fatal outcome sets it too.
    pub(super) stop: Arc<AtomicBool>,
    /// The queues in the order of their ids, while the service runs. It is locked before the supervisor.
    pub(crate) queues: Mutex<Vec<Arc<QueueShared>>>,
    /// The queues that are about to be served, and start paused until the store can use its database.
    pub(crate) awaiting_store: Mutex<BTreeSet<String>>,
    /// What the service's store last showed, if it has one.
    pub(crate) store: Mutex<Option<StoreSnapshot>>,
    /// What keeps the service's own exchanges from being declared, until they are.
    pub(crate) waits_for: Mutex<Option<String>>,
    /// Each wait for readiness holds a clone, by which the simulator knows of it.
    pub(crate) ready_waits: Arc<()>,
}

impl ServiceShared {
    /// Changes the supervisor, and wakes whoever waits for a change.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Supervisor) -> T) -> T {
        let result = self.read(|supervisor| {
            let result = change(supervisor);
            self.stop.fetch_or(supervisor.is_stopping(), Ordering::SeqCst);
            result
        });
        self.changed.notify(usize::MAX);
        result
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&mut Supervisor) -> T) -> T {
        let mut supervisor = lock(&self.supervisor);
        if self.stop.load(Ordering::SeqCst) {
            supervisor.shutdown();
        }
        read(&mut supervisor)
    }

    pub(super) fn queue(&self, id: QueueId) -> Option<Arc<QueueShared>> {
        let queues = lock(&self.queues);
        queues.binary_search_by_key(&id, |queue| queue.id).ok().map(|at| Arc::clone(&queues[at]))
    }

    /// Stops one queue as a shutdown would.
    pub(crate) fn unsubscribe(&self, queue: &QueueShared) {
        if self.update(|it| (it.is_running(queue.id), it.remove_queue(queue.id)).0) {
            tracing::info!(queue = queue.spec.name, "unsubscribing");
            queue.observer.iter().for_each(|observer| observer.leaves(queue.id.0));
            queue.send(Input::Shutdown);
        }
    }

    /// Tells the queues of the turns that follow from a change.
    pub(super) fn change_turns(&self, change: impl FnOnce(&mut Turns) -> Vec<(QueueId, Turn)>) {
        let changes = change(&mut lock(&self.turns));
        for (id, turn) in changes {
            self.queue(id).inspect(|queue| queue.send(Input::Turn(turn)));
        }
    }

    /// Marks every queue as ended, and wakes no worker.
    pub(crate) fn close_worker_pools(&self) {
        lock(&self.queues).iter().for_each(|queue| drop(lock(&queue.state).workers.close()));
    }

    /// Waits until `check` returns something.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut(&mut Supervisor) -> Option<T>) -> T {
        until(&self.changed, || self.read(&mut check)).await
    }
}
