use std::time::Duration;

use leveret::config::{Binding, Queue, Topology};
use leveret::snapshot::QueueState;
use leveret::{Config, ErrorKind, Publish};
use leveret_sim::{Ending, Fault, Link, Moment, Settlement, Sim, Step, Tag, Version, When};

use crate::harness::*;

#[test]
fn a_tag_of_a_cut_channel_is_never_settled_on_the_next() {
    let mut sim = consuming(q());
    sim.publish("q", [job(1).taking(secs(1))]);
    sim.script(When::first(Moment::HandlerStart), Fault::Cut(Link::Both));
    sim.run();

    let [old, new] = &sim.calls()[..] else { panic!("two calls") };
    assert_eq!((old.delivery_tag, old.ending, new.delivery_tag), (1, Some(Ending::Ack), 1));
    assert_eq!(frames(&sim), [Settlement::Ack { tag: Tag(1), multiple: false }]);
    assert!(sim.settlements()[0].at >= new.ended.unwrap());
}

#[test]
fn every_kind_of_loss_at_once_ten_times_leaves_one_consumer_and_leaks_nothing() {
    let mut sim = consuming(q().concurrency(2));
    sim.script(When::nth(4, Moment::Subscribe), Fault::Cut(Link::Both));
    for round in 0..10 {
        sim.publish("q", [job(round).taking(secs(1))]);
        sim.run_until_idle();
        for fault in
            [Fault::CancelConsumer, Fault::CloseChannel(Link::Both), Fault::Cut(Link::Both)]
        {
            sim.inject(fault);
        }
        sim.run();
    }
    assert_eq!((snapshot(&sim).generation, snapshot(&sim).counters.handled), (12, 10));
    assert_eq!(sim.depth("q").unwrap().consumers, 1);
    assert_eq!((sim.open_connections(), sim.open_channels()), (1, 1));
    assert_eq!(sim.tasks(0), 2, "the service and one worker");
}

#[test]
fn both_slow_handlers_of_a_cut_connection_end_before_any_other_starts() {
    let mut sim = consuming(q().concurrency(4));
    sim.publish("q", [job(1).taking(secs(3)), job(2).taking(secs(60))]);
    sim.script(When::nth(2, Moment::HandlerStart), Fault::Cut(Link::Both));
    sim.advance(secs(4));
    assert!(
        snapshot(&sim).reason.unwrap().starts_with("waiting for 1 handlers of the lost generation")
    );
    sim.run();

    let [finished, dropped, next, _] = &sim.calls()[..] else { panic!("four calls") };
    assert_eq!((finished.ending, dropped.ending), (Some(Ending::Ack), Some(Ending::Interrupted)));
    assert_eq!((dropped.ended.unwrap() - dropped.started).as_secs(), 5, "the recovery grace");
    assert!(next.started > dropped.ended.unwrap());
}

#[test]
fn a_deleted_external_queue_is_waited_for_with_the_reason_shown() {
    let mut sim = Sim::new();
    sim.declare_queue("q");
    let mut sim = start(sim, 1, Config::new().queue(q().topology(Topology::External)));

    sim.delete_queue("q");
    sim.run_until_idle();
    assert!(snapshot(&sim).reason.unwrap().contains("the broker cancelled the consumer"));
    sim.advance(secs(60));
    assert!(!snapshot(&sim).ready);
    assert!(snapshot(&sim).reason.unwrap().contains("NOT_FOUND - no queue 'q'"));

    sim.declare_queue("q");
    sim.publish("q", [job(1)]);
    sim.run();
    assert_eq!((called(&sim), snapshot(&sim).reason), (vec![1], None));
}

#[test]
fn each_step_that_fails_or_hangs_starts_over_and_the_prefetch_count_always_holds() {
    for step in
        [Step::Connect, Step::OpenChannel, Step::Declare, Step::Bind, Step::Qos, Step::Consume]
    {
        let config = Config::new().queue(q().prefetch_count(2).binding(Binding::fanout("x")));
        let mut sim = Sim::new();
        sim.inject(Fault::Refuse(step));
        sim.replicas(1, move || service(&config));
        sim.run_until(|sim| {
            sim.snapshot(0).queues.first().is_some_and(|q| q.state == QueueState::BackingOff)
        });
        sim.inject(Fault::Hang(step));
        sim.advance(secs(9));
        assert_eq!(snapshot(&sim).generation, 2, "{step:?}");
        sim.run();
        assert_eq!(snapshot(&sim).generation, 3, "{step:?}");
        assert!((10..=21).contains(&sim.now().as_secs()), "{step:?} took {:?}", sim.now());

        sim.publish("q", (0..5).map(|id| job(id).taking(secs(1))));
        sim.run_until_idle();
        assert_eq!(sim.depth("q").unwrap().unacked, 2, "{step:?}");
    }
}

#[test]
fn a_silent_link_is_noticed_by_its_heartbeats_and_consuming_resumes() {
    let mut sim = start(Sim::new(), 1, Config::new().heartbeat(secs(2)).queue(q()));
    sim.inject(Fault::HalfOpen(Link::Both));
    let silenced = sim.now();
    sim.publish("q", [job(1)]);

    sim.run_until(|sim| !sim.snapshot(0).ready);
    assert!(sim.now() - silenced <= secs(6));
    sim.run();
    assert_eq!(called(&sim), [1]);
}

#[test]
fn a_shutdown_on_a_silent_link_meets_its_deadline() {
    let mut sim = start(Sim::new(), 1, Config::new().shutdown_timeout(secs(3)).queue(q()));
    sim.inject(Fault::HalfOpen(Link::Both));
    let (report, took) = timed_stop(&mut sim);
    assert_eq!((report.missed_deadline, took), (true, secs(3)));
}

#[test]
fn a_hundred_replicas_back_off_out_of_step_while_the_broker_is_down() {
    let mut sim = start(Sim::new(), 100, Config::new().queue(q()));
    let down = sim.now();
    sim.inject(Fault::RestartBroker(secs(60)));
    sim.run();

    let attempts = sim.connection_attempts();
    let during = |second| {
        attempts.iter().filter(|it| it.at > down && (it.at - down).as_secs() == second).count()
    };
    let each_second: Vec<_> = (0..75).map(during).collect();
    assert!(each_second[20..].iter().all(|&count| count <= 35), "{each_second:?}");
    assert!(each_second.iter().sum::<usize>() <= 100 * 20);
    assert_eq!(sim.depth("q").unwrap().consumers, 100);
}

#[test]
fn the_backoff_starts_anew_only_after_a_stable_period() {
    let mut sim = consuming(q());
    let outage = |sim: &mut Sim| {
        let cut = sim.now();
        sim.inject(Fault::Cut(Link::Both));
        sim.run_until(|sim| !sim.snapshot(0).ready);
        sim.run_until(|sim| sim.snapshot(0).ready);
        sim.now() - cut
    };
    let flapping: Vec<_> = (0..8).map(|_| outage(&mut sim)).collect();
    assert!(flapping[7] >= secs(5), "{flapping:?}");
    sim.advance(secs(1));
    assert!(outage(&mut sim) < Duration::from_millis(200));
}

#[test]
fn a_refused_login_is_terminal_at_the_start_and_retried_later() {
    let config = Config::new().url("amqp://app:s3cret@broker/").queue(q());
    let mut sim = start(Sim::new(), 1, config);
    sim.set_password("app", "rotated");
    sim.inject(Fault::Cut(Link::Both));
    sim.advance(secs(60));
    assert!(sim.is_running(0) && snapshot(&sim).reason.unwrap().contains("ACCESS_REFUSED"));

    sim.kill(0);
    sim.start(0);
    sim.run_until(|sim| !sim.is_running(0));
    let error = sim.exit(0).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Credentials);
    assert!(!format!("{error:?} {:?}", sim.snapshot(0)).contains("s3cret"));
}

#[test]
fn a_handler_that_outlives_the_ack_timeout_loses_its_generation_and_its_outcome() {
    let mut sim = Sim::new();
    sim.set_ack_timeout(secs(60));
    let mut sim = start(sim, 1, Config::new().queue(q()));
    sim.publish("q", [job(1).taking(secs(62))]);

    sim.run_until(|sim| !sim.snapshot(0).ready);
    assert!(snapshot(&sim).reason.unwrap().contains("timed out"));
    sim.run_until(|sim| sim.calls().len() == 2);

    assert_eq!((sim.calls()[0].ending, sim.calls()[1].generation), (Some(Ending::Ack), 2));
    assert_eq!((frames(&sim), snapshot(&sim).counters.stale), (vec![], 1));
}

#[test]
fn an_exchange_type_that_the_broker_lacks_is_terminal_on_either_version() {
    for version in [Version::V4_2, Version::V3_10] {
        let plugin = Queue::new("hashed").binding(Binding::new("x", "x-consistent-hash"));
        let config = Config::new().queue(q()).queue(plugin);
        let mut sim = Sim::new();
        sim.set_version(version);
        sim.replicas(1, move || service(&config));
        sim.advance(secs(1));

        let error = sim.exit(0).unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Topology);
        assert!(error.to_string().contains("unknown exchange type 'x-consistent-hash'"), "{error}");
    }
}

#[test]
fn a_queues_first_login_may_be_refused_once_another_connection_has_logged_in() {
    let config = Config::new().url("amqp://app:s3cret@broker/").queue(q());
    let mut sim = Sim::new();
    sim.declare_queue("out");
    sim.inject(Fault::Refuse(Step::Connect));
    let service = service(&config.reconnect_backoff(secs(2)));
    let (publisher, service) = (service.publisher(), std::cell::Cell::new(Some(service)));
    sim.replicas(1, move || service.take().expect("nothing restarts it"));
    sim.run_until_idle();

    // The publisher logs in while the queue backs off, and then the password is changed.
    let task = sim.spawn(|_| async move { publisher.publish(Publish::to_queue("out", 1)).await });
    sim.wait(task).unwrap();
    sim.set_password("app", "rotated");
    sim.advance(secs(60));

    assert!(sim.is_running(0), "{:?}", sim.exit(0));
    assert!(snapshot(&sim).reason.unwrap().contains("ACCESS_REFUSED"));
    sim.set_password("app", "s3cret");
    sim.run();
    assert!(sim.handle(0).is_ready());
}
