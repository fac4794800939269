//! Where the simulator watches a service from. It changes with `leveret-sim`, and is no public API.

use std::task::{Poll, Waker};

use leveret_core::Tag;
use leveret_core::consumer::{
    Control, Key, Publication, Settings, SlotId, Status, Ticket, Verdict,
};
use leveret_core::message::Delivery;
use leveret_core::port::BoxFuture;

/// Watches one service, and cannot change what it decides. It is never called under a lock.
pub trait Observer: Send + Sync {
    /// A queue is about to be served. Later calls name it by its place in this sequence.
    fn subscribed(&self, queue: &str, settings: &Settings);

    /// The queue is about to stop, and the service is not.
    fn leaves(&self, queue: usize);

    /// A background task is being polled for the first time.
    fn task_started(&self, name: &str);

    /// A job starts, before anything is decoded. What this returns is dropped with the handler.
    fn job_started(
        &self,
        queue: usize,
        members: &mut dyn ExactSizeIterator<Item = Started<'_>>,
    ) -> Box<dyn JobObserver>;

    /// A reply, an emit or a copy is about to be sent for the delivery that last ran in `slot`.
    fn publishing(&self, queue: usize, slot: SlotId, publication: Publication);

    /// The delivery in `slot` is about to be copied without having run.
    fn isolating(&self, queue: usize, slot: SlotId, tag: Tag);

    /// The consumer is about to be given this.
    fn controlled(&self, queue: usize, control: Control, is_by_store: bool);

    /// The consumer has taken inputs, and its actions have been carried out.
    fn observed(&self, queue: usize, status: &Status);

    /// The topology check waits for this. A check that can find nothing would only make a simulated
    /// day slow.
    fn until_queues_may_vanish(&self) -> BoxFuture<()>;
}

/// One delivery of a job.
pub struct Started<'a> {
    pub delivery: &'a Delivery,
    pub ticket: Ticket,
    /// It is worked out from the message anew, and is the same in every replica.
    pub key: Option<Key>,
}

pub trait JobObserver: Send {
    /// The handler is about to be polled. While this is pending it is not, as if what it waits for
    /// were slow.
    fn poll_resume(&mut self, _: &Waker) -> Poll<()> {
        Poll::Ready(())
    }

    /// The handler has been polled, and waits.
    fn waits(&mut self) {}

    /// The member at `index` has this outcome. One whose handler panics or is dropped has none.
    fn returned(&mut self, index: usize, verdict: Verdict, error: Option<&str>);
}
