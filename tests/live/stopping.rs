//! Signals, deadlines and terminal errors.

use std::time::{Duration, Instant};

use leveret::prelude::*;
use leveret_testkit::{Drill, Method, eventually, eventually_eq};
use serde_json::json;

use crate::common::Settled::{Ack, NackRequeue};
use crate::common::*;
use crate::handlers::{Gate, wait_at_gate};

#[test]
#[ignore = "needs a broker"]
fn sigterm_finishes_two_running_and_gives_back_six_buffered_and_two_on_the_wire() {
    let fixture = Fixture::shared();
    let mut drill = fixture.drill(&[NO_RETRIES, "concurrency = 2", "delivery_buffer_capacity = 6"]);
    fixture.send((1..=8).map(|id| slow(id, 6_000)));
    eventually("two run", || drill.starts().len() == 2);
    fixture.proxy.hold();
    fixture.send([good(9), good(10)]);
    fixture.wait_for_depth(&fixture.queue, 0);

    drill.signal("TERM");
    eventually("it cancels", || fixture.proxy.count(Method::CANCEL) == 1);
    fixture.proxy.release();

    assert_eq!(drill.exit_code(), 0);
    assert_eq!(fixture.settled(), [&[Ack; 2][..], &[NackRequeue; 8]].concat());
    assert_eq!(drill.starts().len(), 2);
    assert_eq!(fixture.take(&fixture.queue).each_ref().map(id_of), [3, 4, 5, 6, 7, 8, 9, 10]);
    assert_eq!(fixture.client.depth(&fixture.dlq), 0);
}

fn standby_starts_at_the_next_message(queue_type: &str) {
    async fn pause_at_3(body: serde_json::Value, gate: State<Gate>) {
        if body["id"] == 3 {
            gate.pass().await;
        }
    }
    let (fixture, gate) = (Fixture::shared(), Gate::new());
    let settings = [NO_RETRIES, "single_active_consumer = true", queue_type];
    let service = fixture.service(&settings).state(gate.clone());
    let mut active = Running::start(service.subscribe(Subscriber::new(&fixture.queue, pause_at_3)));
    let standby = fixture.drill(&settings);
    fixture.send((1..=15).map(good));
    eventually_eq("message 3 runs with a full window", (2, 1, 9), || {
        let queue = active.queue();
        (queue.counters.handled, queue.deliveries.running, queue.deliveries.buffered)
    });

    active.shutdown();
    assert!(standby.starts().is_empty());
    gate.open();

    assert_eq!(active.stop().finished, 1);
    fixture.wait_for_settled(&[Ack; 15]);
    assert_eq!(standby.started(), Vec::from_iter(4..=15));
    assert_eq!(fixture.proxy.count(Method::CANCEL), 0);
}

#[test]
#[ignore = "needs a broker"]
fn the_standby_of_a_classic_queue_starts_at_4_when_the_active_consumer_stops_during_3() {
    standby_starts_at_the_next_message("type = 'classic'");
}

#[test]
#[ignore = "needs a broker"]
fn the_standby_of_a_quorum_queue_starts_at_4_when_the_active_consumer_stops_during_3() {
    standby_starts_at_the_next_message("type = 'quorum'");
}

fn meets_the_deadline_while_every_thread_is_blocked(runtime: &str) {
    let fixture = Fixture::shared();
    let settings = [
        "concurrency = 1024",
        "prefetch_count = 1024",
        "service.shutdown_timeout = '1s'",
        NO_RETRIES,
    ];
    let mut drill = Drill::launch(&fixture.toml(&settings), &[("DRILL_RUNTIME", runtime)]).ready();
    for id in 0..cores() {
        fixture.send([json!({ "id": id, "block_ms": FOREVER_MS })]);
        drill.wait_for(&format!("start {id}"));
    }

    let signalled = Instant::now();
    drill.stop();

    let waited = signalled.elapsed();
    assert!(Duration::from_secs(1) <= waited && waited < Duration::from_secs(20), "{waited:?}");
    assert_eq!(fixture.settled(), []);
    fixture.wait_for_depth(&fixture.queue, cores().try_into().unwrap());
}

#[test]
#[ignore = "needs a broker"]
fn shutdown_on_smol_meets_its_deadline_while_handlers_block_every_thread() {
    meets_the_deadline_while_every_thread_is_blocked("smol");
}

#[cfg(feature = "tokio")]
#[test]
#[ignore = "needs a broker"]
fn shutdown_on_tokio_meets_its_deadline_while_handlers_block_every_thread() {
    meets_the_deadline_while_every_thread_is_blocked("tokio");
}

#[test]
#[ignore = "needs a broker"]
fn a_handler_that_outlasts_the_deadline_is_dropped_and_charged_no_attempt() {
    let fixture = Fixture::shared();
    let service =
        fixture.service(&[NO_RETRIES, "service.shutdown_timeout = '500ms'"]).state(Gate::new());
    let mut service =
        Running::start(service.subscribe(Subscriber::new(&fixture.queue, wait_at_gate)));
    fixture.send([1, 2]);
    eventually("one runs and one waits", || {
        let stages = service.queue().deliveries;
        (stages.running, stages.buffered) == (1, 1)
    });

    let report = service.stop();

    assert_eq!((report.finished, report.left, report.interrupted), (0, 2, 1));
    let back = fixture.take::<2>(&fixture.queue);
    assert!(back.iter().all(|message| message.properties.headers().is_none()));
    assert_eq!(fixture.client.depth(&fixture.dlq), 0);
}

#[test]
#[ignore = "needs a broker"]
fn a_fatal_outcome_starts_nothing_more_requeues_its_message_and_exits_1() {
    let fixture = Fixture::shared();
    let other = fixture.broker.name("other");
    let settings = [NO_RETRIES, &entry(&other), NO_RETRIES];
    fixture.drill(&settings).stop();
    fixture.send([
        good(1),
        json!({ "id": 2, "do": "fatal", "error": "the disk is gone" }),
        good(3),
    ]);

    let mut drill = fixture.launch(&settings);

    assert_eq!(drill.exit_code(), 1);
    assert_says(&drill.log(), &["drill: a fatal outcome", &fixture.queue, "the disk is gone"]);
    assert_eq!(drill.started(), [1, 2]);
    assert_eq!(fixture.take(&fixture.queue).each_ref().map(id_of), [2, 3]);
    assert_eq!((fixture.client.depth(&fixture.dlq), fixture.client.consumers(&other)), (0, 0));
}

#[test]
#[ignore = "needs a broker"]
fn refused_credentials_are_terminal_and_the_password_is_not_shown() {
    let fixture = Fixture::shared();
    let config = fixture.toml(&[]).replace("guest:guest", "guest:hunter2");

    let mut drill = Drill::launch(&config, &[]);

    assert_eq!((drill.exit_code(), fixture.proxy.attempts()), (1, 1));
    assert_says(&drill.log(), &["drill: the broker refused the credentials"]);
    assert!(!drill.log().contains("hunter2"));
    assert_eq!(drill.output(), "");
}

#[test]
#[ignore = "needs a broker"]
fn sigterm_ends_a_service_that_is_still_waiting_for_its_broker() {
    let fixture = Fixture::shared();
    fixture.proxy.swallow();
    let mut drill =
        fixture.launch(&["connection.step_timeout = '10m'", "service.shutdown_timeout = '10m'"]);
    eventually("it is connecting", || fixture.proxy.open_connections() == 1);

    drill.stop();

    assert_eq!(drill.output(), "");
}
