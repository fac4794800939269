use leveret::Config;
use leveret::config::QueueType;
use leveret_sim::{Fault, Link, Settlement, Sim, Version};

use crate::harness::*;

#[test]
fn a_shutdown_acks_the_running_and_returns_the_buffered_and_those_on_the_wire() {
    let mut sim = consuming(q().concurrency(2).delivery_buffer_capacity(6));
    sim.publish("q", (1..=8).map(|id| job(id).taking(secs(2))));
    sim.run_until_idle();
    sim.inject(Fault::DelayFromBroker(Link::Consuming, secs(1)));
    sim.publish("q", (9..=10).map(job));
    sim.advance(secs(1) / 10);
    assert_eq!((snapshot(&sim).deliveries.open(), sim.depth("q").unwrap().unacked), (8, 10));

    let report = sim.stop(0).unwrap();

    assert_eq!((report.finished, report.left, called(&sim)), (2, 8, vec![1, 2]));
    assert_eq!((waiting(&sim, "q"), waiting(&sim, "q.dlq")), ((3..=10).collect(), vec![]));
}

#[test]
fn the_standby_starts_where_the_single_active_consumer_stopped() {
    for version in [Version::V4_2, Version::V3_10] {
        for queue_type in [QueueType::Classic, QueueType::Quorum] {
            let mut sim = Sim::new();
            sim.set_version(version);
            let queue = q().queue_type(queue_type).single_active_consumer(true);
            let mut sim = start(sim, 2, Config::new().queue(queue));
            sim.publish("q", (1..=20).map(|id| job(id).taking(secs(1))));
            sim.run_until(|sim| sim.calls().len() == 3);

            let active = sim.calls()[0].replica;
            sim.stop(active).unwrap();
            sim.run();

            assert_eq!(called(&sim), (1..=20).collect::<Vec<_>>(), "{version:?} {queue_type:?}");
            assert_ne!(sim.calls()[3].replica, active);
            assert!(frames(&sim).iter().all(|frame| matches!(frame, Settlement::Ack { .. })));
        }
    }
}
