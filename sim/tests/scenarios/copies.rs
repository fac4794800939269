use leveret::config::{Binding, Limit, Queue, Retention, Retry};
use leveret::prelude::*;
use leveret::{Message, Properties};
use leveret_sim::{Confirm, Fault, Link, Moment, Sim, When, json};

use crate::harness::*;

fn confirms(sim: &Sim) -> Vec<Option<Confirm>> {
    sim.published().iter().map(|published| published.confirm).collect()
}

#[test]
fn a_deleted_bucket_is_declared_again_before_the_original_is_acked() {
    let mut sim = consuming(q());
    sim.delete_queue("q.retry.5000");
    sim.publish("q", [job(1).once(Behaviour::Fail)]);
    sim.run();

    assert_eq!(confirms(&sim), [Some(Confirm::Returned), Some(Confirm::Taken)]);
    assert!(sim.settlements()[0].at > sim.published()[1].at);
    assert_eq!((called(&sim), snapshot(&sim).generation), (vec![1, 1], 1));
}

#[test]
fn a_full_bucket_stalls_its_delivery_in_view_with_backoff_and_other_queues_go_on() {
    // The retry's delay outlasts the fault. After a shorter one, the job would run again in place.
    let queue = q().retry(Retry::new().delays([secs(600)]));
    let mut sim = start(Sim::new(), 1, Config::new().queue(queue).queue(Queue::new("other")));
    sim.inject(Fault::FillBuckets(secs(300)));
    sim.publish("q", [job(1).once(Behaviour::Fail)]);
    sim.advance(secs(200));
    sim.publish("other", [job(2)]);
    sim.advance(secs(1));

    assert_eq!((called(&sim), sim.depth("q").unwrap().unacked), (vec![1, 2], 1));
    assert!((20..50).contains(&sim.published().len()), "{} copies", sim.published().len());
    let stalled = snapshot(&sim);
    assert_eq!(stalled.stalled, 1);
    assert!(
        stalled
            .last_failed_publish
            .unwrap()
            .starts_with("a copy for \"q.retry.600000\" failed: the publish was nacked")
    );

    sim.run();
    assert_eq!((called(&sim), snapshot(&sim).stalled), (vec![1, 2, 1], 0));
}

#[test]
fn a_delivery_whose_bucket_stays_full_runs_again_in_place_after_its_delay() {
    let mut sim = consuming(q());
    sim.inject(Fault::FillBuckets(secs(300)));
    sim.publish("q", [job(1).once(Behaviour::Fail)]);
    sim.advance(secs(10));

    let tries: Vec<_> =
        sim.calls().iter().map(|call| (call.attempt, call.started.as_secs())).collect();
    assert_eq!(tries, [(1, 0), (2, 5)]);
    assert_eq!((snapshot(&sim).counters.handled, snapshot(&sim).stalled), (1, 0));
}

#[test]
fn a_copy_whose_confirm_is_cut_off_is_made_again() {
    for moment in [Moment::Publish, Moment::Confirm] {
        let mut sim = consuming(q());
        sim.script(When::first(moment), Fault::Cut(Link::Publishing));
        sim.publish("q", [job(1).does(Behaviour::DeadLetter)]);
        sim.run();

        let last = sim.published().pop().unwrap();
        assert!(last.confirm == Some(Confirm::Taken) && sim.settlements()[0].at > last.at);
        assert_eq!((called(&sim), snapshot(&sim).counters.failed_publishes), (vec![1], 1));
    }
}

#[test]
fn of_thousands_of_copies_in_flight_exactly_the_routed_ones_are_acked() {
    let mut sim = consuming(q().prefetch_count(4096).retry(Retry::new().delays([secs(60)])));
    sim.delete_queue("q.dlq");
    sim.inject(Fault::Hang(leveret_sim::Step::Declare));
    let behaviour =
        |id: u32| if id.is_multiple_of(7) { Behaviour::DeadLetter } else { Behaviour::Fail };
    sim.publish("q", (0..2100).map(|id| job(id).once(behaviour(id))));
    sim.advance(secs(1) / 4);

    assert_eq!((sim.depth("q").unwrap().unacked, snapshot(&sim).stalled), (300, 300));
    assert_eq!(sim.depth("q.retry.60000").unwrap().ready, 1800);
    sim.kill(0);
    sim.advance(secs(1));
    assert_eq!(waiting(&sim, "q"), (0..2100).step_by(7).collect::<Vec<_>>());
}

#[test]
fn a_short_delay_is_not_stuck_behind_a_long_one() {
    let mut sim = consuming(q().retry(Retry::new().delays([secs(1), secs(60)])));
    sim.publish(
        "q",
        [60, 1].map(|delay| job(delay).once(Behaviour::RetryAfter(secs(delay.into())))),
    );
    sim.run();
    let back: Vec<_> = sim.calls()[2..].iter().map(|call| call.started.as_secs()).collect();
    assert_eq!((called(&sim), back), (vec![60, 1, 1, 60], vec![1, 60]));
}

#[test]
fn a_retry_reaches_no_other_queue_of_its_fanout_and_keeps_its_route() {
    async fn fail(_: Job, cx: &Context) -> Result<(), String> {
        Err(format!("{} {}", cx.exchange(), cx.routing_key()))
    }
    let mut sim = Sim::new();
    sim.declare_exchange("news", "fanout");
    sim.declare_queue("archive");
    sim.bind("archive", "news", "");
    let config = Config::new().queue(q().binding(Binding::fanout("news")));
    sim.replicas(1, move || Service::new(config.clone()).subscribe(Subscriber::new("q", fail)));
    sim.publish_to("news", "sport", [job(1)]);
    sim.run();

    let routes: Vec<_> = sim.calls().into_iter().filter_map(|call| call.error).collect();
    assert_eq!(routes, ["news sport"; 4]);
    assert_eq!(waiting(&sim, "archive"), [1]);
}

#[test]
fn a_transient_expiring_message_keeps_its_properties_through_retries_and_a_broker_restart() {
    let text = |text: &str| Some(text.to_owned());
    let kept = Properties {
        content_type: text("application/json"),
        content_encoding: text("identity"),
        priority: Some(4),
        correlation_id: text("c"),
        reply_to: text("r"),
        message_id: text("m"),
        timestamp: Some(9),
        kind: text("k"),
        app_id: text("a"),
        cluster_id: text("l"),
        delivery_mode: Some(Properties::PERSISTENT),
        ..Properties::default()
    };
    let sent = Properties { delivery_mode: Some(1), expiration: text("1000"), ..kept.clone() };
    let mut sim = consuming(q());
    sim.publish_messages([Message { properties: sent, ..job(1).does(Behaviour::Fail).message() }]);
    sim.run();
    sim.inject(Fault::RestartBroker(secs(10)));
    sim.run();

    let mut found = sim.messages("q.dlq").remove(0).properties;
    assert_eq!(std::mem::take(&mut found.headers)["x-leveret-original-expiration"], "1000".into());
    assert_eq!((found, sim.calls()[1].started.as_secs()), (kept, 5));
}

#[test]
fn a_retry_that_finds_its_queue_full_arrives_later() {
    let retention = Retention::new().main(Limit::new().messages(2));
    let mut sim = consuming(q().prefetch_count(1).retention(retention));
    let slow = (2..=4).map(|id| job(id).taking(secs(20)));
    sim.publish_messages(
        [job(1).once(Behaviour::Fail)].into_iter().chain(slow).map(|job| json("q", &job)),
    );
    sim.advance(secs(10));
    assert_eq!(waiting(&sim, "q"), [3, 4]);
    sim.run();
    assert_eq!(called(&sim), [1, 2, 3, 4, 1]);
}
