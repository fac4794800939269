//! The prefetch window, permits and threads.

use std::collections::HashSet;
use std::thread;

use leveret::prelude::*;
use leveret_testkit::{Method, QueueState, eventually, eventually_eq};
use serde_json::json;

use crate::common::Settled::Ack;
use crate::common::*;
use crate::handlers::{Gate, Seen, wait_at_gate};

#[test]
#[ignore = "needs a broker"]
fn concurrency_4_prefetch_10_and_buffer_6_is_one_consumer_ten_unacked_and_four_handlers() {
    let (fixture, gate) = (Fixture::shared(), Gate::new());
    let settings =
        ["concurrency = 4", "prefetch_count = 10", "delivery_buffer_capacity = 6", NO_RETRIES];
    let service = fixture.service(&settings).state(gate.clone());
    let service = Running::start(service.subscribe(Subscriber::new(&fixture.queue, wait_at_gate)));

    fixture.send(1..=25);

    eventually_eq("the window is full", (4, 6, 0), || {
        let stages = service.queue().deliveries;
        (stages.running, stages.buffered, stages.held)
    });
    let full = QueueState { consumers: 1, ready: 15, unacked: 10 };
    eventually_eq("the broker agrees", Some(full), || fixture.broker.queue(&fixture.queue));
    assert_eq!(service.queue().deliveries.running, 4);
    gate.open();
    fixture.wait_for_settled(&[Ack; 25]);
}

#[test]
#[ignore = "needs a broker"]
fn handlers_run_on_all_cores() {
    async fn block_until_all_run(_: u64, threads: State<Seen<thread::ThreadId>>) {
        threads.note(thread::current().id());
        eventually("every core has a handler", || threads.all().len() == cores());
    }
    let (fixture, threads) = (Fixture::shared(), Seen::<thread::ThreadId>::new());
    let settings = ["concurrency = 1024", "prefetch_count = 1024", NO_RETRIES];
    let service = fixture.service(&settings).state(threads.clone());
    let _service =
        Running::start(service.subscribe(Subscriber::new(&fixture.queue, block_until_all_run)));

    fixture.send(0..cores());

    fixture.wait_for_settled(&vec![Ack; cores()]);
    let distinct: HashSet<_> = threads.all().into_iter().collect();
    assert_eq!((distinct.len(), fixture.client.depth(&fixture.dlq)), (cores(), 0));
}

#[test]
#[ignore = "needs a broker"]
fn a_connection_with_a_2s_heartbeat_survives_handlers_that_block_every_thread_for_10s() {
    let fixture = Fixture::shared();
    let settings =
        ["concurrency = 1024", "prefetch_count = 1024", "connection.heartbeat = '2s'", NO_RETRIES];
    let mut drill = fixture.drill(&settings);

    fixture.send((0..cores()).map(|id| json!({ "id": id, "block_ms": 10_000 })));

    fixture.wait_for_settled(&vec![Ack; cores()]);
    drill.stop();
    assert_eq!((fixture.proxy.attempts(), fixture.proxy.count(Method::CONSUME)), (1, 1));
    assert_eq!((drill.starts().len(), fixture.client.depth(&fixture.queue)), (cores(), 0));
}

#[test]
#[ignore = "needs a broker"]
fn after_a_kill_only_the_slow_first_delivery_comes_back() {
    let fixture = Fixture::shared();
    let mut drill = fixture.drill(&[NO_RETRIES, "concurrency = 2"]);
    fixture.send([slow(1, FOREVER_MS)]);
    fixture.send((2..=10).map(good));
    fixture.wait_for_settled(&[Ack; 9]);

    drill.kill();

    eventually_eq("the consumer is gone", 0, || fixture.client.consumers(&fixture.queue));
    let [back] = fixture.take(&fixture.queue);
    assert_eq!((id_of(&back), back.redelivered), (1, true));
}

#[test]
#[ignore = "needs a broker"]
fn a_priority_queue_is_handled_from_the_highest_priority_down() {
    let fixture = Fixture::shared();
    let settings = [NO_RETRIES, "max_priority = 9"];
    fixture.drill(&settings).stop();
    for priority in [1, 9, 0, 5] {
        fixture.send_with(
            lapin::BasicProperties::default().with_priority(priority),
            good(priority.into()),
        );
    }

    let drill = fixture.drill(&settings);

    fixture.wait_for_settled(&[Ack; 4]);
    assert_eq!(drill.started(), [9, 5, 1, 0]);
}
