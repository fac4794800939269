//! Runs one service on one broker, with calls that block until a condition holds.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use leveret::config::{Queue, Retry};
use leveret::runtime::{Runtime, Smol};
use leveret::snapshot::QueueSnapshot;
use leveret::{
    Config, Context, Error, Handle, Message, Properties, Report, Service, State, Table, Value,
};
use leveret_sim::{Embedded, Sim};

pub(crate) type Ended = Result<Report, Error>;

pub(crate) trait Harness {
    /// Runs the service, and waits until it is ready.
    fn start(&mut self, service: Service);
    fn handle(&self) -> &Handle;
    fn declare(&mut self, queue: &str);
    fn send(&mut self, message: Message);
    fn messages(&self, queue: &str) -> Vec<Message>;
    fn cut(&mut self);
    /// Lets two milliseconds pass.
    fn tick(&mut self);
    fn ended(&mut self) -> Option<Ended>;
}

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const TICK: Duration = Duration::from_millis(2);
const PATIENCE_TICKS: u32 = 30_000;

impl dyn Harness + '_ {
    #[track_caller]
    pub(crate) fn until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        for _ in 0..PATIENCE_TICKS {
            if holds(self) {
                return;
            }
            self.tick();
        }
        panic!("never saw {what}: {}", self.handle().snapshot());
    }

    /// Publishes to `q`.
    pub(crate) fn publish(&mut self, body: impl ToString) {
        self.send(message(body, Properties::default()));
    }

    pub(crate) fn q(&self) -> QueueSnapshot {
        self.handle().snapshot().queue("q").expect("the service consumes q").clone()
    }

    #[track_caller]
    pub(crate) fn until_closed(&mut self, deliveries: u64) -> QueueSnapshot {
        self.until("the deliveries close", |harness| harness.q().counters.closed() >= deliveries);
        self.q()
    }

    #[track_caller]
    pub(crate) fn until_queue_has(&mut self, queue: &str, count: usize) -> Vec<Message> {
        self.until("the queue fill", |harness| harness.messages(queue).len() == count);
        self.messages(queue)
    }

    #[track_caller]
    pub(crate) fn until_ended(&mut self) -> Ended {
        let mut ended = None;
        self.until("the service end", |harness| {
            ended = harness.ended();
            ended.is_some()
        });
        ended.expect("it has ended")
    }
}

/// A message for `q`.
pub(crate) fn message(body: impl ToString, properties: Properties) -> Message {
    Message {
        routing_key: "q".into(),
        properties,
        body: body.to_string().into(),
        ..Message::default()
    }
}

pub(crate) fn with_header(body: impl ToString, name: &str, value: impl Into<Value>) -> Message {
    let headers = Table::from([(name.to_owned(), value.into())]);
    message(body, Properties { headers, ..Properties::default() })
}

pub(crate) fn header<'a>(message: &'a Message, name: &str) -> &'a str {
    message.properties.headers[name].as_str().expect("the header is text")
}

pub(crate) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// `q`, with one quick retry.
pub(crate) fn q() -> Queue {
    Queue::new("q").retry(Retry::new().attempts(1).backoff(millis(10)))
}

pub(crate) fn config(queue: Queue) -> Config {
    Config::new().reconnect_backoff(millis(2)).max_reconnect_backoff(millis(10)).queue(queue)
}

/// A shared list in which handlers record what they have seen.
pub(crate) struct Recorded<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Recorded<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn add(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    /// Returns a guard that adds `entry` when it is dropped.
    pub(crate) fn on_drop(&self, entry: T) -> impl Drop + use<T> {
        struct Guard<T: Clone>(Recorded<T>, T);
        impl<T: Clone> Drop for Guard<T> {
            fn drop(&mut self) {
                self.0.add(self.1.clone());
            }
        }
        Guard(self.clone(), entry)
    }
}

impl<T> Clone for Recorded<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// A handler that runs until the test adds an entry to its gate.
#[leveret::subscriber("q")]
pub(crate) async fn gated(_: u8, gate: State<Recorded<()>>, cx: &Context) {
    while gate.all().is_empty() {
        cx.sleep(millis(1)).await;
    }
}

/// Real threads and a real clock, over the embedded broker.
pub(crate) struct Threaded {
    broker: Embedded,
    serve: fn(Service, Embedded) -> Ended,
    handle: Handle,
    thread: Option<JoinHandle<Ended>>,
}

impl Threaded {
    pub(crate) fn on(serve: fn(Service, Embedded) -> Ended) -> Self {
        Self { broker: embedded(), serve, handle: Handle::default(), thread: None }
    }

    pub(crate) fn on_smol() -> Self {
        Self::on(|service, broker| smol::block_on(service.serve_over(Smol::new().unwrap(), broker)))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn on_tokio() -> Self {
        Self::on(|service, broker| {
            let tokio = tokio::runtime::Runtime::new().unwrap();
            let runtime = leveret::runtime::Tokio::on(tokio.handle().clone());
            let ended = tokio.block_on(service.serve_over(runtime, broker));
            tokio.shutdown_background();
            ended
        })
    }
}

pub(crate) fn embedded() -> Embedded {
    let runtime: Arc<dyn Runtime> = Arc::new(Smol::new().unwrap());
    Embedded::new(runtime)
}

impl Harness for Threaded {
    fn start(&mut self, service: Service) {
        self.handle = service.handle();
        let (serve, broker) = (self.serve, self.broker.clone());
        self.thread = Some(std::thread::spawn(move || serve(service, broker)));
        assert!(
            smol::block_on(self.handle.ready()),
            "{:?}",
            self.thread.take().map(JoinHandle::join)
        );
    }

    fn handle(&self) -> &Handle {
        &self.handle
    }

    fn declare(&mut self, queue: &str) {
        self.broker.declare_queue(queue, Table::new()).unwrap();
    }

    fn send(&mut self, message: Message) {
        self.broker.publish_message(message).unwrap();
    }

    fn messages(&self, queue: &str) -> Vec<Message> {
        self.broker.messages(queue)
    }

    fn cut(&mut self) {
        self.broker.cut_connections();
    }

    fn tick(&mut self) {
        std::thread::sleep(TICK);
    }

    fn ended(&mut self) -> Option<Ended> {
        self.thread.take_if(|thread| thread.is_finished()).map(|thread| thread.join().unwrap())
    }
}

impl Drop for Threaded {
    fn drop(&mut self) {
        self.handle.shutdown();
    }
}

/// One thread and a virtual clock.
#[derive(Default)]
pub(crate) struct Simulated {
    pub(crate) sim: Sim,
    handle: Handle,
}

impl Harness for Simulated {
    fn start(&mut self, service: Service) {
        self.handle = service.handle();
        let service = Cell::new(Some(service));
        self.sim.replicas(1, move || service.take().expect("nothing restarts it"));
        self.sim.run();
    }

    fn handle(&self) -> &Handle {
        &self.handle
    }

    fn declare(&mut self, queue: &str) {
        self.sim.declare_queue(queue);
    }

    fn send(&mut self, message: Message) {
        self.sim.publish_messages([message]);
    }

    fn messages(&self, queue: &str) -> Vec<Message> {
        self.sim.messages(queue)
    }

    fn cut(&mut self) {
        self.sim.inject(leveret_sim::Fault::Cut(leveret_sim::Link::Both));
    }

    fn tick(&mut self) {
        self.sim.advance(TICK);
    }

    fn ended(&mut self) -> Option<Ended> {
        self.sim.exit(0)
    }
}
