//! A breaker's probes always come to an end.

use std::time::Duration;

use leveret::Time;
use leveret::config::{Breaker, Partition, Queue};
use leveret::prelude::*;
use leveret_sim::Sim;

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

    sim.publish_messages((0..12_u8).map(|id| {
        let mut message = leveret_sim::json("q", &id);
        message.properties.headers.insert("key".into(), id.into());
        message
    }));
    sim.advance(Duration::from_secs(20));

    assert_eq!(sim.snapshot(0).queues[0].counters.handled, 11);
}
