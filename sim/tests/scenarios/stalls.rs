use std::pin::pin;
use std::task::{Context, Waker};

use leveret::Config;
use leveret::config::Queue;
use leveret_sim::{Fault, Link, Sim, json};

use crate::harness::*;

#[test]
fn under_an_alarm_plain_acks_flow_and_a_shutdown_meets_its_deadline() {
    let config = Config::new().shutdown_timeout(secs(5)).queue(q()).queue(Queue::new("plain"));
    let mut sim = start(Sim::new(), 1, config);
    sim.declare_queue("asker");
    let mut request = job(0).taking(secs(1)).does(Behaviour::Reply).message();
    request.properties.reply_to = Some("asker".into());
    sim.publish_messages(vec![request; 20]);
    sim.publish_messages((0..30).map(|id| json("plain", &job(id).taking(secs(1)))));
    sim.run_until_idle();

    sim.inject(Fault::Alarm(secs(600)));
    sim.advance(secs(120));

    assert_eq!(sim.snapshot(0).queue("plain").unwrap().counters.handled, 30);
    let replying = snapshot(&sim);
    assert!(replying.blocked);
    assert_eq!((replying.deliveries.publishing, replying.counters.failed_publishes), (10, 0));
    let (report, took) = timed_stop(&mut sim);
    assert_eq!((report.left, took), (10, secs(5)));
}

#[test]
fn a_queue_that_first_publishes_during_an_alarm_waits_and_no_attempt_is_spent() {
    let mut sim = start(Sim::new(), 1, Config::new().queue(q()).queue(Queue::new("late")));
    sim.declare_queue("asker");
    sim.publish_messages([("q", 1), ("late", 5)].map(|(queue, takes)| {
        let mut request = json(queue, &job(0).taking(secs(takes)).does(Behaviour::Reply));
        request.properties.reply_to = Some("asker".into());
        request
    }));
    sim.run_until_idle();

    sim.inject(Fault::Alarm(secs(600)));
    sim.advance(secs(599));

    assert!(sim.snapshot(0).queues.iter().all(|queue| queue.blocked));
    sim.advance(secs(2));
    for queue in sim.snapshot(0).queues {
        let counters = queue.counters;
        assert_eq!((queue.blocked, counters.replied, counters.failed_publishes), (false, 1, 0));
    }
}

#[test]
fn after_a_kill_only_the_slow_delivery_comes_back() {
    let mut sim = consuming(q().concurrency(10));
    sim.publish("q", [job(1).taking(secs(60))].into_iter().chain((2..=10).map(job)));
    sim.advance(secs(1));
    sim.kill(0);
    sim.advance(secs(1));
    assert_eq!(waiting(&sim, "q"), [1]);
}

#[test]
fn a_listener_that_never_reads_holds_nothing_up() {
    let (sender, handles) = std::sync::mpsc::channel();
    let mut sim = Sim::new();
    sim.replicas(1, move || {
        let service = service(&Config::new().queue(q()));
        sender.send(service.handle()).unwrap();
        service
    });
    sim.run();
    let handle = handles.recv().unwrap();
    let mut listener = pin!(handle.not_ready());
    assert!(listener.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());

    for id in 0..100 {
        sim.inject(Fault::Cut(Link::Both));
        sim.publish("q", [job(id)]);
        sim.run();
    }
    assert_eq!(snapshot(&sim).counters.handled, 100);
}
