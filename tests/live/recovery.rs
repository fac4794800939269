//! Lost connections, channels and consumers.

use std::time::{Duration, Instant};

use leveret::prelude::*;
use leveret_testkit::{Footprint, Method, SentMethod, Trap, eventually, eventually_eq};

use crate::common::Settled::Ack;
use crate::common::*;
use crate::handlers::{Gate, accept, echo, wait_at_gate};

const SHORT_BACKOFF: &str = "connection.max_reconnect_backoff = '100ms'";

#[test]
#[ignore = "needs a broker"]
fn nothing_is_sent_for_an_old_delivery_whose_tag_the_new_channel_reuses() {
    let (fixture, gate) = (Fixture::shared(), Gate::new());
    let service = fixture.service(&[NO_RETRIES, "recovery_grace = '10m'"]).state(gate.clone());
    let mut service =
        Running::start(service.subscribe(Subscriber::new(&fixture.queue, wait_at_gate)));
    fixture.send([1]);
    eventually("the handler runs", || service.queue().deliveries.running == 1);

    fixture.proxy.cut();
    eventually("it waits for the handler", || {
        service.queue().reason.is_some_and(|why| why.contains("1 handlers of the lost generation"))
    });
    gate.open();

    fixture.wait_for_settled(&[Ack]);
    service.stop();
    let [ack] = fixture.proxy.settlements()[..] else { panic!("more than one settlement") };
    assert_eq!(ack.connection, 1);
    let queue = service.queue();
    assert_eq!((queue.generation, queue.counters.abandoned, queue.counters.handled), (2, 1, 1));
    assert_eq!(fixture.client.depth(&fixture.queue), 0);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a broker"]
fn ten_rounds_of_every_loss_at_once_leave_one_consumer_and_leak_nothing() {
    let fixture = Fixture::shared();
    let mut drill = fixture.drill(&[NO_RETRIES, SHORT_BACKOFF]);
    // A dead letter opens the publishing connection too.
    fixture.send([doing(0, "dead_letter")]);
    fixture.take::<1>(&fixture.dlq);
    fixture.wait_for_settled(&[Ack]);
    let Footprint { threads, files, .. } = drill.footprint();

    for round in 1..=10 {
        fixture.proxy.trap(Method::ACK, Trap::SpoilTag);
        fixture.send([doing(round, "dead_letter")]);
        eventually("an ack is spoilt", || fixture.proxy.traps_left() == 0);
        if round == 5 {
            fixture.proxy.trap(Method::CONSUME, Trap::Cut);
        }
        fixture.proxy.refuse();
        fixture.client.delete(&fixture.queue);
        fixture.proxy.cut();
        fixture.proxy.restore();
        eventually("it is back", || {
            fixture.proxy.traps_left() == 0 && fixture.client.consumers(&fixture.queue) == 1
        });
    }

    fixture.send([doing(11, "dead_letter")]);
    while id_of(&fixture.client.take(&fixture.dlq)) != 11 {}
    eventually_eq("one consumer is left", 1, || fixture.client.consumers(&fixture.queue));
    eventually_eq("two connections are left", 2, || fixture.proxy.open_connections());
    eventually_eq("no thread or file is left over", [threads, files], || {
        let now = drill.footprint();
        [now.threads.max(threads), now.files.max(files)]
    });
    drill.stop();
}

#[test]
#[ignore = "needs a broker"]
fn both_slow_handlers_of_a_cut_connection_end_before_a_new_one_starts() {
    let fixture = Fixture::shared();
    let drill = fixture.drill(&[NO_RETRIES, "concurrency = 4", "recovery_grace = '1s'"]);
    fixture.send([slow(1, FOREVER_MS), slow(2, FOREVER_MS)]);
    eventually("both run", || drill.starts().len() == 2);

    let cut = Instant::now();
    fixture.proxy.cut();

    eventually("both run again", || drill.starts().len() == 4);
    assert!(cut.elapsed() >= Duration::from_secs(1), "they had their grace");
    let events = drill.events();
    let events: Vec<_> = events.iter().filter_map(|event| event.split(' ').next()).collect();
    assert_eq!(
        events,
        ["ready", "start", "start", "not_ready", "end", "end", "ready", "start", "start"]
    );
    assert!(drill.starts()[2..].iter().all(|start| start.redelivered && start.attempt == 1));
    assert_eq!(fixture.settled(), []);
}

#[test]
#[ignore = "needs a broker"]
fn a_deleted_external_queue_is_not_ready_with_the_reason_until_it_is_back() {
    let fixture = Fixture::shared();
    fixture.client.declare(&fixture.queue);
    let service = fixture.service(&[NO_RETRIES, EXTERNAL, SHORT_BACKOFF]);
    let service = Running::start(service.subscribe(Subscriber::new(&fixture.queue, accept)));

    fixture.client.delete(&fixture.queue);

    let missing = format!("no queue '{}'", fixture.queue);
    eventually("it says why", || service.queue().reason.is_some_and(|why| why.contains(&missing)));
    assert!(!service.is_ready() && !fixture.client.exists(&fixture.queue));
    fixture.client.declare(&fixture.queue);
    fixture.send([1]);
    fixture.wait_for_settled(&[Ack]);
    assert_eq!((service.is_ready(), service.queue().reason), (true, None));
    assert_eq!(fixture.proxy.attempts(), 1);
}

fn is_declared_and_bound_again(queue_type: &str) {
    let fixture = Fixture::shared();
    let binding = format!("bindings = [{{ exchange = 'amq.direct', key = {:?} }}]", fixture.queue);
    let drill = fixture.drill(&[NO_RETRIES, &binding, queue_type]);

    fixture.client.delete(&fixture.queue);

    drill.wait_for_log("the broker cancelled the consumer");
    eventually_eq("it is back", 1, || fixture.client.consumers(&fixture.queue));
    fixture.client.publish_with(
        "amq.direct",
        &fixture.queue,
        Default::default(),
        good(1).to_string(),
    );
    fixture.wait_for_settled(&[Ack]);
}

#[test]
#[ignore = "needs a broker"]
fn a_deleted_classic_queue_is_declared_and_bound_again() {
    is_declared_and_bound_again("type = 'classic'");
}

#[test]
#[ignore = "needs a broker"]
fn a_deleted_quorum_queue_is_declared_and_bound_again() {
    is_declared_and_bound_again("type = 'quorum'");
}

fn survives_at_each_set_up_step(trap: Trap, complaint: &str) {
    let fixture = Fixture::shared();
    let steps = [
        Method::CONNECTION_OPEN,
        Method::CHANNEL_OPEN,
        Method::QUEUE_DECLARE,
        Method::EXCHANGE_DECLARE,
        Method::QUEUE_BIND,
        Method::QOS,
        Method::CONSUME,
    ];
    steps.iter().for_each(|&step| fixture.proxy.trap(step, trap));
    let binding = format!("bindings = [{{ exchange = 'amq.direct', key = {:?} }}]", fixture.queue);

    let drill =
        fixture.drill(&[NO_RETRIES, SHORT_BACKOFF, &binding, "connection.step_timeout = '700ms'"]);

    assert_eq!(fixture.proxy.traps_left(), 0);
    assert!(drill.log().matches(complaint).count() >= steps.len());
    let methods = fixture.proxy.methods();
    for (at, consume) in methods.iter().enumerate().filter(|(_, m)| m.method == Method::CONSUME) {
        let qos = SentMethod { method: Method::QOS, ..*consume };
        assert!(methods[..at].contains(&qos), "no qos before {consume:?}");
    }
    fixture.send([good(1)]);
    fixture.wait_for_settled(&[Ack]);
    eventually_eq("one connection is left", 1, || fixture.proxy.open_connections());
}

#[test]
#[ignore = "needs a broker"]
fn a_failure_at_each_set_up_step_starts_over_and_qos_precedes_consume() {
    survives_at_each_set_up_step(Trap::Cut, " failed: ");
}

#[test]
#[ignore = "needs a broker"]
fn a_hang_at_each_set_up_step_times_out_and_starts_over() {
    survives_at_each_set_up_step(Trap::Swallow, "got no answer within step_timeout");
}

#[test]
#[ignore = "needs a broker"]
fn a_silent_link_is_noticed_by_heartbeat_and_recovery_and_shutdown_both_finish() {
    let fixture = Fixture::shared();
    let timeouts = ["connection.heartbeat = '2s'", "service.shutdown_timeout = '1s'"];
    let mut drill = fixture.drill(&[NO_RETRIES, timeouts[0], timeouts[1]]);

    let silent = Instant::now();
    fixture.proxy.swallow();
    fixture.proxy.refuse();

    drill.wait_for("not_ready");
    assert!(silent.elapsed() < Duration::from_secs(20), "the default heartbeat is no bound");
    drill.wait_for_log("heartbeat");
    fixture.proxy.restore();
    fixture.send([good(1)]);
    fixture.wait_for_settled(&[Ack]);
    assert_eq!(fixture.proxy.open_connections(), 1);

    fixture.proxy.swallow();
    drill.stop();
    assert_eq!(drill.events(), ["ready", "not_ready", "ready", "start 1", "end 1", "not_ready"]);
}

#[test]
#[ignore = "needs a broker"]
fn queues_share_two_connections_and_a_channel_error_restarts_only_its_own() {
    let fixture = Fixture::shared();
    let [other, replies] = ["other", "replies"].map(|stem| fixture.broker.name(stem));
    fixture.client.declare(&replies);
    let service = fixture
        .service(&[NO_RETRIES, &entry(&other), NO_RETRIES])
        .subscribe(Subscriber::new(&fixture.queue, echo).reply_to(&replies))
        .subscribe(Subscriber::new(&other, echo).reply_to(&replies));
    let service = Running::start(service);
    let generations = || service.snapshot().queues.iter().map(|q| q.generation).collect::<Vec<_>>();
    fixture.send([1]);
    fixture.client.publish(&other, "2");
    fixture.wait_for_settled(&[Ack, Ack]);
    let connections_of = |method| {
        let sent = fixture.proxy.methods().into_iter().filter(|sent| sent.method == method);
        sent.map(|sent| sent.connection).collect::<Vec<_>>()
    };
    assert_eq!([Method::CONSUME, Method::PUBLISH].map(connections_of), [[0, 0], [1, 1]]);

    fixture.proxy.trap(Method::ACK, Trap::SpoilTag);
    fixture.send([3]);

    fixture.wait_for_settled(&[Ack; 4]);
    assert_eq!((generations(), fixture.proxy.attempts()), (vec![2, 1], 2));

    fixture.proxy.cut();

    eventually("both are back", || generations() == [3, 2] && service.is_ready());
    assert_eq!(fixture.proxy.attempts(), 3);
}

#[test]
#[ignore = "needs a broker"]
fn an_unreachable_broker_is_tried_until_it_answers() {
    let fixture = Fixture::shared();
    fixture.proxy.refuse();
    let drill = fixture.launch(&[NO_RETRIES]);
    eventually("it keeps trying", || fixture.proxy.attempts() >= 4);
    assert_eq!(drill.output(), "");

    fixture.proxy.restore();

    drill.wait_for("ready");
    assert_says(&drill.log(), &["connecting failed"]);
}

#[test]
#[ignore = "needs a broker"]
fn a_list_of_urls_is_tried_in_turn_for_both_connections() {
    let fixture = Fixture::shared();
    let dead = fixture.broker.proxy();
    dead.refuse();
    let config = Config::from_toml(&fixture.toml(&[NO_RETRIES])).unwrap();
    let service = Service::new(config.urls([dead.url(), fixture.proxy.url()]));
    let subscriber = Subscriber::new(&fixture.queue, echo).reply_to(&fixture.dlq);
    let _service = Running::start(service.subscribe(subscriber));

    fixture.send([7]);

    fixture.wait_for_settled(&[Ack]);
    let [reply] = fixture.take(&fixture.dlq);
    assert_eq!((header(&reply, "x-leveret-reason"), &reply.data[..]), (None, &b"7"[..]));
    assert!(dead.attempts() >= 1);
}
