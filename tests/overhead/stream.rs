//! A steady stream of raw bodies through a service, with nothing around it.

use std::cell::Cell;
use std::future::poll_fn;
use std::hint::black_box;
use std::task::Poll;

use leveret::codec::Raw;
use leveret::config::Queue;
use leveret::{Bytes, Config, Service, Subscriber};

use crate::null::Null;
use crate::one_thread::OneThread;

const QUEUE: &str = "null";

thread_local! {
    static COUNTS: Cell<Counts> = const { Cell::new(Counts::ZERO) };
}

#[derive(Clone, Copy)]
struct Counts {
    started: u64,
    finished: u64,
    /// The sum, over all starts, of the handlers that were running, the new one included.
    running_sum: u64,
}

impl Counts {
    const ZERO: Self = Self { started: 0, finished: 0, running_sum: 0 };
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    pub(crate) prefetch_count: u16,
    /// With `Some`, each handler yields once, so that this many can overlap. With `None`, there is
    /// one permit, and the handler returns at once.
    pub(crate) concurrency: Option<u16>,
    /// Messages take turns among this many keys.
    pub(crate) keys: Option<u64>,
}

impl Stream {
    /// Handles and acks `messages`, and says how many handlers ran at once, on average.
    pub(crate) fn run(self, messages: u64) -> f64 {
        let mut queue = Queue::new(QUEUE)
            .prefetch_count(self.prefetch_count)
            .concurrency(self.concurrency.unwrap_or(1));
        if let Some(keys) = self.keys {
            queue = queue.partition_with(move |message| Some(message.properties.timestamp? % keys));
        }
        let service = Service::new(Config::new().queue(queue));
        let service = match self.concurrency {
            Some(_) => service.subscribe(Subscriber::new(QUEUE, yield_once).codec(Raw)),
            None => service.subscribe(Subscriber::new(QUEUE, return_at_once).codec(Raw)),
        };

        COUNTS.set(Counts::ZERO);
        let (runtime, null) = (OneThread::new(), Null { messages, service: service.handle() });
        runtime.block_on(service.serve_over(runtime.clone(), null)).expect("the service runs");

        let counts = COUNTS.get();
        assert_eq!(counts.finished, messages, "each message is handled once");
        self.concurrency.map_or(1.0, |_| counts.running_sum as f64 / messages as f64)
    }
}

fn update(change: impl FnOnce(&mut Counts)) {
    let mut counts = COUNTS.get();
    change(&mut counts);
    COUNTS.set(counts);
}

async fn return_at_once(body: Bytes) {
    black_box(&body);
    update(|counts| counts.finished += 1);
}

async fn yield_once(body: Bytes) {
    update(|counts| {
        counts.started += 1;
        counts.running_sum += counts.started - counts.finished;
    });
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    return_at_once(body).await;
}
