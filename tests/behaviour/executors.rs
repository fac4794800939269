//! What only a real executor can show.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Barrier};

use leveret::config::FlightRecorder;
use leveret::prelude::*;
use leveret::runtime::{Runtime, Smol};
use leveret::{ErrorKind, Time};
use leveret_core::port::BoxFuture;

use crate::harness::*;

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// The first message is quick. The others block a thread each, until the test has seen enough.
fn acks_and_the_deadline_do_not_wait_for_blocked_threads(harness: &mut dyn Harness) {
    struct Barriers {
        all_blocked: Barrier,
        released: Barrier,
    }
    #[subscriber("q")]
    async fn block(n: usize, barriers: State<&'static Barriers>) {
        if n > 0 {
            barriers.all_blocked.wait();
            barriers.released.wait();
        }
    }
    let [all_blocked, released] = [(); 2].map(|()| Barrier::new(cores() + 1));
    let barriers: &Barriers = Box::leak(Box::new(Barriers { all_blocked, released }));
    let permits = i64::try_from(cores()).unwrap();
    let config = config(q().concurrency(permits).prefetch_count(permits + 1));
    harness
        .start(Service::new(config.shutdown_timeout(millis(200))).state(barriers).subscribe(block));

    (0..=cores()).for_each(|n| harness.publish(n));
    barriers.all_blocked.wait();
    assert_eq!(harness.until_closed(1).counters.handled, 1);
    harness.handle().shutdown();

    assert!(harness.until_ended().unwrap().missed_deadline);
    harness.until_queue_has("q", cores());
    barriers.released.wait();
}

#[test]
fn on_smol_acks_and_the_deadline_do_not_wait_for_blocked_threads() {
    acks_and_the_deadline_do_not_wait_for_blocked_threads(&mut Threaded::on_smol());
}

#[cfg(feature = "tokio")]
#[test]
fn on_tokio_acks_and_the_deadline_do_not_wait_for_blocked_threads() {
    acks_and_the_deadline_do_not_wait_for_blocked_threads(&mut Threaded::on_tokio());
}

#[cfg(feature = "tokio")]
#[test]
fn a_handler_on_tokio_can_call_tokio() {
    #[subscriber("q")]
    async fn spawn(_: u8) -> Result<(), tokio::task::JoinError> {
        tokio::spawn(tokio::time::sleep(millis(1))).await
    }
    let harness: &mut dyn Harness = &mut Threaded::on_tokio();
    harness.start(Service::new(config(q())).subscribe(spawn));
    harness.publish(0);
    assert_eq!(harness.until_closed(1).counters.handled, 1);
}

#[test]
fn an_executor_that_drops_a_worker_is_a_terminal_error() {
    struct DropsTasks(Smol);
    impl Runtime for DropsTasks {
        fn now(&self) -> Time {
            self.0.now()
        }
        fn sleep_until(&self, deadline: Time) -> BoxFuture<()> {
            self.0.sleep_until(deadline)
        }
        fn random(&self) -> u64 {
            self.0.random()
        }
        fn spawn(&self, mut task: BoxFuture<()>) {
            self.0.spawn(Box::pin(async move { _ = smol::future::poll_once(&mut task).await }));
        }
    }
    let harness: &mut dyn Harness = &mut Threaded::on(|service, broker| {
        smol::block_on(service.serve_over(DropsTasks(Smol::new().unwrap()), broker))
    });
    let hang = Subscriber::new("q", |_: u8| std::future::pending::<()>());
    harness.start(Service::new(config(q())).subscribe(hang));
    harness.publish(0);

    assert_eq!(harness.until_ended().unwrap_err().kind(), ErrorKind::Runtime);
    harness.until_queue_has("q", 1);
}

#[test]
fn dropping_the_service_drops_its_handlers_and_its_connections() {
    #[subscriber("q")]
    async fn hang(_: u8, events: State<Recorded<&'static str>>) {
        let _guard = events.on_drop("dropped");
        events.add("started");
        std::future::pending::<()>().await;
    }
    let (broker, events) = (embedded(), Recorded::<&str>::new());
    let service = Service::new(config(q())).state(events.clone()).subscribe(hang);
    let handle = service.handle();

    let executor = Arc::new(smol::Executor::new());
    let _threads = smol::spawn({
        let executor = Arc::clone(&executor);
        async move { executor.run(std::future::pending::<()>()).await }
    });
    // It is spawned, which shows that the future is `Send`.
    let running = smol::spawn(service.serve_over(Smol::on(Arc::clone(&executor)), broker.clone()));
    assert!(smol::block_on(handle.ready()));
    broker.publish("q", "0").unwrap();
    leveret_testkit::eventually("a handler", || events.all() == ["started"]);
    smol::block_on(running.cancel());

    leveret_testkit::eventually("its end", || events.all() == ["started", "dropped"]);
    assert_eq!((broker.connections(), broker.messages("q").len()), (0, 1));
    assert!(!handle.is_ready() && !handle.snapshot().ready);
    leveret_testkit::eventually("the handle holds no runtime", || {
        Arc::strong_count(&executor) == 2
    });
}

/// A worker that counted the wait toward its time slice would yield after each job, and so be
/// polled twice for it.
#[test]
fn a_worker_whose_handler_has_waited_goes_straight_on_to_its_next_job() {
    static POLLS: AtomicU32 = AtomicU32::new(0);
    struct CountsPolls(Smol);
    impl Runtime for CountsPolls {
        fn now(&self) -> Time {
            // Each poll seems to come a millisecond after the last, which is over a time slice.
            self.0.now() + millis(POLLS.load(Ordering::SeqCst).into())
        }
        fn sleep_until(&self, deadline: Time) -> BoxFuture<()> {
            self.0.sleep_until(deadline)
        }
        fn random(&self) -> u64 {
            self.0.random()
        }
        fn spawn(&self, mut task: BoxFuture<()>) {
            self.0.spawn(Box::pin(std::future::poll_fn(move |cx| {
                POLLS.fetch_add(1, Ordering::SeqCst);
                task.as_mut().poll(cx)
            })));
        }
    }
    #[subscriber("q")]
    async fn wait_once(_: u8, gate: State<&'static Barrier>, cx: &Context) {
        if cx.delivery_tag() == 1 {
            gate.wait();
        }
        smol::future::yield_now().await;
    }
    let gate: &Barrier = Box::leak(Box::new(Barrier::new(2)));
    let harness: &mut dyn Harness = &mut Threaded::on(|service, broker| {
        smol::block_on(service.serve_over(CountsPolls(Smol::new().unwrap()), broker))
    });
    harness.start(Service::new(config(q().prefetch_count(50))).state(gate).subscribe(wait_once));
    (0..50).for_each(|n| harness.publish(n));
    harness.until("a full window", |harness| harness.q().counters.received == 50);

    gate.wait();

    harness.until_closed(50);
    assert_eq!(POLLS.load(Ordering::SeqCst), 1 + 50);
}

/// Entries for rounds in which nothing happened would push the last incident out of the recorder.
#[test]
fn an_idle_service_adds_nothing_to_its_recording() {
    let harness: &mut dyn Harness = &mut Threaded::on_smol();
    let config = config(q()).flight_recorder(FlightRecorder::new());
    harness.start(Service::new(config).subscribe(Subscriber::new("q", async |_: u8| ())));
    std::thread::sleep(millis(500));
    let before = harness.handle().recording().unwrap();

    // Metrics are refreshed every second while a delivery is open.
    std::thread::sleep(millis(1200));

    assert_eq!(harness.handle().recording().unwrap(), before);
}
