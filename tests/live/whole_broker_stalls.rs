//! Long alarms and the ack timeout. These need the broker alone, so their name sorts last.

use std::thread;
use std::time::Duration;

use leveret::prelude::*;
use leveret_testkit::{Method, eventually, eventually_eq};

use crate::common::Settled::Ack;
use crate::common::*;
use crate::handlers::{Gate, Seen};

#[test]
#[ignore = "needs a broker"]
fn a_queue_that_first_publishes_during_an_alarm_waits_on_the_one_blocked_connection() {
    const STEP_TIMEOUT: Duration = Duration::from_secs(2);
    async fn reply(id: usize, gates: State<[Gate; 2]>) -> Reply<usize> {
        gates[id].pass().await;
        Reply::new(id)
    }
    let fixture = Fixture::exclusive();
    let (late, gates) = (fixture.broker.name("late"), [Gate::new(), Gate::new()]);
    let step_timeout = format!("connection.step_timeout = '{STEP_TIMEOUT:?}'");
    let service = fixture
        .service(&[&step_timeout, NO_RETRIES, &entry(&late), NO_RETRIES])
        .state(gates.clone())
        .subscribe(Subscriber::new(&fixture.queue, reply).reply_to(&fixture.dlq))
        .subscribe(Subscriber::new(&late, reply).reply_to(&fixture.dlq));
    let service = Running::start(service);
    let waiting = || {
        let queues = service.snapshot().queues.into_iter();
        queues.map(|queue| (queue.blocked, queue.deliveries.publishing)).collect::<Vec<_>>()
    };
    fixture.send([0; 30]);
    fixture.client.publish_all(&late, ["1"; 30]);
    fixture.broker.raise_alarm();
    gates[0].open();
    eventually_eq("the first queue's window waits", vec![(true, 10), (false, 0)], waiting);
    let connections = fixture.proxy.attempts();

    gates[1].open();

    eventually_eq("both windows wait", vec![(true, 10); 2], waiting);
    thread::sleep(STEP_TIMEOUT + STEP_TIMEOUT / 4);
    assert_eq!((waiting(), fixture.proxy.attempts()), (vec![(true, 10); 2], connections));
    assert!(fixture.proxy.count(Method::PUBLISH) <= 10);
    fixture.broker.clear_alarm();
    fixture.wait_for_settled(&[Ack; 60]);
    assert_eq!(fixture.client.depth(&fixture.dlq), 60);
    for queue in service.snapshot().queues {
        assert_eq!((queue.blocked, queue.counters.replied), (false, 30));
    }
}

#[test]
#[ignore = "needs a broker"]
fn the_ack_timeout_is_reported_and_the_late_outcome_is_dropped_before_a_new_generation() {
    async fn refuse_late(
        _: u64,
        gate: State<Gate>,
        seen: State<Seen<u64>>,
        cx: &Context,
    ) -> Outcome {
        seen.note(cx.generation());
        gate.pass().await;
        if cx.redelivered() { Outcome::ack() } else { Outcome::dead_letter("too late") }
    }
    let fixture = Fixture::exclusive();
    fixture.broker.set_ack_timeout(Duration::from_secs(1));
    let (gate, generations) = (Gate::new(), Seen::<u64>::new());
    let service = fixture.service(&[NO_RETRIES, "recovery_grace = '10m'"]);
    let service = service.state(gate.clone()).state(generations.clone());
    let service = Running::start(service.subscribe(Subscriber::new(&fixture.queue, refuse_late)));

    fixture.send([1]);

    eventually("it says why", || {
        service.queue().reason.is_some_and(|why| why.contains("acknowledgement on channel"))
    });
    assert_eq!((service.is_ready(), generations.all()), (false, vec![1]));
    gate.open();
    fixture.wait_for_settled(&[Ack]);
    assert_eq!((generations.all(), service.queue().counters.abandoned), (vec![1, 2], 1));
    assert_eq!((fixture.proxy.count(Method::PUBLISH), fixture.proxy.attempts()), (0, 1));
}
