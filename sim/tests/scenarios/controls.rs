use std::time::Duration;

use leveret::QueueHandle;
use leveret::config::{Breaker, OnFailure, Partition, Queue, QueueType, Retry};
use leveret::prelude::*;
use leveret::snapshot::Intake;
use leveret_sim::{Ending, Fault, Link, Sim};

use crate::harness::*;

const OUTAGE: Duration = Duration::from_secs(300);

fn controls(sim: &Sim) -> QueueHandle {
    sim.handle(0).queue("q").unwrap()
}

/// A hundred good messages, for a handler that fails for the first five minutes.
fn outage(queue: Queue) -> Sim {
    async fn store(_: u32, cx: Context) -> Result<(), String> {
        cx.sleep(Duration::from_millis(20)).await;
        let is_down = cx.now() < leveret::Time::ZERO + OUTAGE;
        if is_down { Err("the database is down".into()) } else { Ok(()) }
    }
    let mut sim = with_handler(1, queue.concurrency(2).breaker(Breaker::new()), store);
    sim.publish("q", 0..100);
    sim
}

fn succeeded(sim: &Sim) -> Vec<u32> {
    let calls = sim.calls().into_iter().filter(|call| call.ending == Some(Ending::Ack));
    let mut numbers: Vec<u32> = calls.map(|call| call.value()).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
fn the_breaker_keeps_the_backlog_in_the_queue_while_every_handler_fails() {
    for queue_type in [QueueType::Classic, QueueType::Quorum] {
        for on_failure in [OnFailure::Handoff, OnFailure::Reject] {
            let which = format!("{queue_type:?} {on_failure:?}");
            let retry = Retry::new().backoff(Duration::from_millis(100));
            let mut sim = outage(q().queue_type(queue_type).on_failure(on_failure).retry(retry));

            sim.advance(secs(200));
            assert_eq!(snapshot(&sim).intake, Intake::Tripped, "{which}");
            assert_eq!(sim.depth("q").unwrap().messages(), 100, "{which}");
            let tries = sim.calls().len();
            sim.inject(Fault::Cut(Link::Both));
            sim.advance(secs(5));
            assert_eq!((snapshot(&sim).intake, sim.calls().len()), (Intake::Tripped, tries));

            sim.run();
            let failed = sim.calls().len() - 100;
            assert!((tries + 1..25).contains(&failed), "{which}: {failed} tries failed");
            assert_eq!(succeeded(&sim), Vec::from_iter(0..100), "{which}");
            assert_eq!(sim.depth("q.dlq").unwrap().ready, 0, "{which}");
            let after = snapshot(&sim);
            assert_eq!((after.intake, after.counters.breaker_trips), (Intake::Open, 1), "{which}");
            assert!(sim.now() < OUTAGE + secs(65), "{which}: it ended at {:?}", sim.now());
        }
    }
}

#[test]
fn probes_do_not_spend_a_good_messages_delivery_limit() {
    for on_failure in [OnFailure::Handoff, OnFailure::Reject] {
        let queue = q().queue_type(QueueType::Quorum).delivery_limit(8).on_failure(on_failure);
        let mut sim = outage(queue.prefetch_count(30));
        sim.run();
        assert_eq!(sim.values::<u32>("q.dlq"), [0; 0], "{on_failure:?}");
        assert_eq!(succeeded(&sim), Vec::from_iter(0..100), "{on_failure:?}");
    }
}

#[test]
fn a_prefetch_change_under_load_handles_each_message_once() {
    for queue_type in [QueueType::Classic, QueueType::Quorum] {
        let mut sim = consuming(q().queue_type(queue_type).concurrency(4));
        sim.publish("q", (0..600).map(|id| job(id).taking(secs(1))));
        for count in [200, 5, 33] {
            sim.advance(secs(10));
            controls(&sim).set_prefetch_count(count).unwrap();
            sim.advance(secs(3) / 2);
            let depth = sim.depth("q").unwrap();
            assert_eq!((depth.unacked as i64, depth.consumers), (count, 1));
        }
        sim.run();
        // A quorum queue puts what the narrow window gives back behind the rest of the wide one.
        let mut handled = called(&sim);
        assert_eq!(handled.is_sorted(), queue_type == QueueType::Classic);
        handled.sort_unstable();
        assert_eq!(handled, Vec::from_iter(0..600));
        assert_eq!((snapshot(&sim).generation, sim.connection_attempts().len()), (4, 1));
    }
}

#[test]
fn a_pause_outlasts_a_lost_connection_and_a_broker_restart() {
    let mut sim = consuming(q());
    sim.publish("q", (1..=5).map(|id| job(id).taking(secs(1))));
    sim.run_until_idle();

    controls(&sim).pause();
    sim.inject(Fault::Cut(Link::Both));
    sim.advance(secs(60));
    sim.inject(Fault::RestartBroker(secs(10)));
    sim.run();
    assert_eq!((called(&sim), waiting(&sim, "q")), (vec![1], vec![1, 2, 3, 4, 5]));
    assert!(sim.timeline().contains("\"q\" is paused, so 5 messages stay in it"));

    controls(&sim).resume();
    sim.run();
    assert_eq!(called(&sim), [1, 1, 2, 3, 4, 5]);
}

#[test]
fn the_rate_limit_spaces_starts_after_its_burst_and_can_be_changed() {
    let mut sim = consuming(q().concurrency(8).rate_limit(10).rate_burst(3));
    sim.publish("q", (0..200).map(job));
    sim.run_until(|sim| sim.calls().len() == 6);
    let first = sim.calls()[0].started;
    let starts: Vec<_> =
        sim.calls().iter().map(|call| (call.started - first).as_millis()).collect();
    assert_eq!(starts, [0, 0, 0, 100, 200, 300]);

    controls(&sim).set_rate_limit(50).unwrap();
    sim.advance(secs(2));
    assert_eq!(sim.calls().len(), 6 + 100);

    controls(&sim).clear_rate_limit();
    sim.advance(secs(1) / 10);
    assert_eq!(sim.calls().len(), 200);
}

#[test]
fn a_lower_prefetch_count_and_then_a_cut_keep_a_keys_order_on_a_quorum_queue() {
    for (single_active, cut_after) in [(false, 1), (false, 12), (true, 1), (true, 12)] {
        let queue = q().queue_type(QueueType::Quorum).partition_by(Partition::header("key"));
        let mut sim = consuming(queue.single_active_consumer(single_active));
        sim.publish_with(0..30, |&id| keyed(job(id).taking(secs(1)).message(), 0));
        sim.advance(secs(1) / 2);

        controls(&sim).set_prefetch_count(2).unwrap();
        sim.advance(secs(cut_after));
        sim.inject(Fault::Cut(Link::Both));
        sim.run();

        let mut order = called(&sim);
        order.dedup();
        assert_eq!(order, Vec::from_iter(0..30), "single active: {single_active}, {cut_after} s");
        sim.advance(secs(1));
        assert_eq!(snapshot(&sim).limits.prefetch_count, 2);
    }
}

#[test]
fn a_new_process_that_lowers_its_prefetch_count_at_once_has_room_for_what_the_last_one_returned() {
    let queue = q().queue_type(QueueType::Quorum).partition_by(Partition::header("key"));
    let mut sim = consuming(queue.single_active_consumer(true));
    sim.publish_with(0..30, |&id| keyed(job(id).taking(secs(1)).message(), 0));
    sim.advance(secs(1) / 2);

    sim.inject(Fault::Crash(Duration::ZERO));
    sim.run_until(|sim| sim.is_running(0) && sim.handle(0).queue("q").is_some());
    controls(&sim).set_prefetch_count(2).unwrap();
    sim.run();

    let mut order = called(&sim);
    order.dedup();
    assert_eq!(order, Vec::from_iter(0..30));
    sim.advance(secs(1));
    assert_eq!(snapshot(&sim).limits.prefetch_count, 2);
}

#[test]
fn six_quick_prefetch_changes_all_take_effect_within_a_window_of_work() {
    for queue_type in [QueueType::Classic, QueueType::Quorum] {
        // The rate limit keeps the deliveries waiting, so none is settled between the changes.
        let mut sim = consuming(q().queue_type(queue_type).rate_limit(0.5));
        sim.publish("q", (0..200).map(job));
        sim.advance(secs(1) / 10);

        for count in 11..=16 {
            let asked = sim.now();
            controls(&sim).set_prefetch_count(count).unwrap();
            sim.run_until(|sim| sim.depth("q").unwrap().unacked as i64 == count);
            sim.run_until_idle();
            let most = if queue_type == QueueType::Classic { secs(1) } else { secs(2 * 16) };
            let took = sim.now() - asked;
            assert!(took < most, "{queue_type:?}: prefetch {count} took {took:?}");
        }
        sim.run();
        assert_eq!(snapshot(&sim).counters.handled, 200);
    }
}

#[test]
fn a_queue_that_starts_paused_is_bound_and_watched_and_takes_nothing_until_it_is_resumed() {
    let mut sim = leveret_sim::Sim::new();
    sim.inject(leveret_sim::Fault::RestartBroker(secs(30)));
    let queue = q().paused(true).binding(leveret::config::Binding::fanout("shop"));
    let mut sim = start(sim, 1, leveret::Config::new().queue(queue));
    assert_eq!((snapshot(&sim).reason.as_deref(), sim.open_channels()), (Some("paused"), 0));

    sim.delete_queue("q");
    sim.advance(secs(31));
    sim.publish_to("shop", "", [job(1)]);
    sim.run();
    assert_eq!((called(&sim), waiting(&sim, "q")), (vec![], vec![1]));
    assert!(!sim.handle(0).is_ready());

    sim.handle(0).queue("q").unwrap().resume();
    sim.run();
    assert_eq!(called(&sim), [1]);
}

#[test]
fn no_fault_makes_a_queue_that_starts_paused_take_a_message() {
    leveret_sim::check(30, |sim| {
        let config = leveret::Config::new().queue(q().paused(true));
        sim.replicas(2, move || service(&config));
        sim.publish("q", (1..=3).map(job));
        sim.run_with_faults();
        assert!(sim.calls().is_empty() && waiting(sim, "q").contains(&3));
    });
}
