//! A breaker's probes come to an end, and a long outage costs no message.

use std::time::Duration;

use leveret::Time;
use leveret::config::{Breaker, OnFailure, Partition, Queue, QueueType, Retry};
use leveret::prelude::*;
use leveret_sim::{Sim, json};

use crate::harness::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Message 0 always fails, and all do during the first two seconds.
async fn after_an_outage(id: u8, cx: Context) -> Result<(), String> {
    let is_down = cx.now().since(Time::ZERO) < Duration::from_secs(2);
    if id == 0 || is_down { Err("the database is down".into()) } else { Ok(()) }
}

fn guarded(replicas: usize, queue: Queue) -> Sim {
    with_handler(replicas, queue.breaker(Breaker::new()), after_an_outage)
}

#[test]
fn a_queue_that_bad_messages_tripped_and_left_empty_is_ready_again() {
    let mut sim = guarded(1, Queue::new("q"));

    sim.publish("q", [0, 0, 0]);
    sim.advance(HOUR);

    assert_eq!(
        (sim.messages("q.dlq").len(), sim.snapshot(0).queues[0].counters.breaker_trips),
        (3, 1)
    );
    assert!(sim.handle(0).is_ready(), "{}", sim.snapshot(0));
}

#[test]
fn a_single_active_consumer_that_trips_and_becomes_the_standby_is_ready_again() {
    let mut sim = guarded(2, Queue::new("q").single_active_consumer(true));

    sim.publish("q", 1..=15);
    sim.advance(HOUR);

    assert!((0..2).any(|replica| sim.snapshot(replica).queues[0].counters.breaker_trips > 0));
    assert_eq!([0, 1].map(|replica| sim.handle(replica).is_ready()), [true, true]);
}

#[test]
fn a_bad_message_at_the_head_of_a_keyed_queue_is_one_probe_and_not_every_one() {
    let mut sim = guarded(1, Queue::new("q").partition_by(Partition::header("key")));

    sim.publish_messages((0..12).map(|id| keyed(json("q", &id), id)));
    sim.advance(Duration::from_secs(20));

    assert_eq!(sim.snapshot(0).queues[0].counters.handled, 11);
}

/// Forty good messages, each with a key of its own, for a handler that fails for a day.
fn assert_outlasts_a_day_long_outage(queue: Queue) {
    async fn store(_: u32, cx: Context) -> Result<(), String> {
        let is_down = cx.now() < Time::ZERO + 24 * HOUR;
        if is_down { Err("the database is down".into()) } else { Ok(()) }
    }
    let queue = queue.queue_type(QueueType::Quorum).breaker(Breaker::new());
    let mut sim = with_handler(1, queue, store);
    sim.publish_with(0..40_u32, |&id| keyed(json("q", &id), id));

    sim.advance(24 * HOUR);
    assert_eq!(sim.values::<u32>("q.dlq"), [0; 0]);
    sim.set_patience(24 * HOUR);
    sim.run();

    assert_eq!((snapshot(&sim).counters.handled, sim.messages("q.dlq").len()), (40, 0));
}

#[test]
fn a_day_long_outage_spends_no_delivery_limit_on_a_keyed_quorum_queue() {
    let retry = Retry::new().attempts(100);
    assert_outlasts_a_day_long_outage(q().partition_by(Partition::header("key")).retry(retry));
}

#[test]
fn a_day_long_outage_spends_no_delivery_limit_on_a_quorum_queue_that_rejects() {
    assert_outlasts_a_day_long_outage(q().on_failure(OnFailure::Reject));
}

#[test]
fn replicas_whose_breakers_trip_do_not_pass_a_keyed_poison_message_round_for_ever() {
    let breaker = Breaker::new().failures(2).pause(secs(1) / 20).max_pause(secs(1) / 5);
    let queue = q().partition_by(Partition::header("key")).breaker(breaker);
    let mut sim = start(Sim::new(), 2, Config::new().queue(queue));

    sim.publish_messages([keyed(job(1).does(Behaviour::Fail).message(), 0)]);
    sim.run();

    assert_eq!(waiting(&sim, "q.dlq"), [1]);
}
