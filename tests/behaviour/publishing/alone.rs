//! A publisher with no service, and one whose service never runs.

use leveret::runtime::{Runtime, Smol};
use leveret_core::port::BoxFuture;
use leveret_sim::Embedded;
use leveret_testkit::{eventually, in_time};

use super::*;

fn on(runtime: impl Runtime) -> (Publisher, Embedded) {
    let broker = embedded();
    broker.declare_queue("out", Table::new()).unwrap();
    let builder = Publisher::builder(config(q()).publish_window(4));
    (builder.start_over(runtime, broker.clone()).unwrap(), broker)
}

fn send_and_forget(publisher: &Publisher, messages: impl IntoIterator<Item = Publish<u32>>) {
    for message in messages {
        drop(in_time("a place", publisher.send(message)).unwrap());
    }
}

fn connects_when_used_and_flushes_when_closed(runtime: impl Runtime) {
    let (publisher, broker) = on(runtime);
    assert_eq!(broker.connections(), 0);
    send_and_forget(&publisher, (0..50).map(out));

    assert_eq!(in_time("the close", publisher.clone().close()), Ok(()));

    assert_eq!(numbers(&broker.messages("out")), Vec::from_iter(0..50));
    assert_eq!(broker.connections(), 0);
    assert_eq!(kind(&in_time("the refusal", publisher.publish(out(0)))), Some(Closed));
}

#[test]
fn on_smol_it_connects_when_used_and_flushes_when_closed() {
    connects_when_used_and_flushes_when_closed(Smol::new().unwrap());
}

#[cfg(feature = "tokio")]
#[test]
fn on_tokio_it_connects_when_used_and_flushes_when_closed() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    connects_when_used_and_flushes_when_closed(leveret::runtime::Tokio::on(tokio.handle().clone()));
}

#[test]
fn dropping_the_last_clone_flushes_and_disconnects() {
    let (publisher, broker) = on(Smol::new().unwrap());
    send_and_forget(&publisher, (0..50).map(out));
    drop(publisher);
    eventually("it has gone", || broker.messages("out").len() == 50 && broker.connections() == 0);
}

#[test]
fn the_close_reports_failures_that_nobody_waited_for() {
    let (publisher, _broker) = on(Smol::new().unwrap());
    let unroutable = |queue| Publish::to_queue(queue, 0);
    assert_eq!(
        kind(&in_time("the return", publisher.publish(unroutable("heard")))),
        Some(Unroutable)
    );
    send_and_forget(&publisher, [unroutable("first"), out(1), unroutable("second")]);

    let error = in_time("the close", publisher.close()).unwrap_err();

    let text = error.to_string();
    assert!(error.kind() == Unroutable && text.starts_with("2 of the messages failed"), "{text}");
}

#[test]
fn an_executor_that_drops_the_task_leaves_a_closed_publisher() {
    struct Stopped(Smol);
    impl Runtime for Stopped {
        fn now(&self) -> leveret::Time {
            self.0.now()
        }
        fn sleep_until(&self, deadline: leveret::Time) -> BoxFuture<()> {
            self.0.sleep_until(deadline)
        }
        fn spawn(&self, _: BoxFuture<()>) {}
        fn random(&self) -> u64 {
            0
        }
    }
    let (publisher, _broker) = on(Stopped(Smol::new().unwrap()));
    assert_eq!(kind(&in_time("the refusal", publisher.publish(out(0)))), Some(Closed));
}

#[test]
fn a_service_that_fails_to_start_fails_the_messages_that_waited_for_it() {
    let service = Service::new(Config::new());
    let mut early = PollWhenWoken::new(service.publisher().publish(out(0)));
    assert!(early.poll().is_pending());

    in_time("the error", service.serve_over(Smol::new().unwrap(), embedded())).unwrap_err();

    let Poll::Ready(Err(error)) = early.poll() else { panic!("it still waits") };
    assert!(error.kind() == Closed && error.to_string().contains("never sent"), "{error}");
}

#[test]
fn a_bad_config_is_refused_at_the_start() {
    let builder = Publisher::builder(Config::new().publish_window(0));
    let error = builder.start_over(Smol::new().unwrap(), embedded()).unwrap_err();
    assert!(error.to_string().contains("publish_window = 0"), "{error}");
}
