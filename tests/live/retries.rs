//! Retries through buckets, and in place.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lapin::ExchangeKind;
use leveret::prelude::*;
use leveret_testkit::{Method, eventually, eventually_eq};

use crate::common::Settled::Ack;
use crate::common::*;
use crate::handlers::Seen;

#[test]
#[ignore = "needs a broker"]
fn three_retries_are_four_tries_and_one_dead_letter_across_replicas_and_restarts() {
    let fixture = Fixture::shared();
    let settings = ["retry = { attempts = 3, delays = ['1s'] }"];
    let mut first_two = [fixture.drill(&settings), fixture.drill(&settings)];
    fixture.send([doing(1, "error")]);
    eventually("it has been retried", || fixture.settled().len() >= 2);

    first_two.iter_mut().for_each(|drill| drill.stop());
    let mut next_two = [fixture.drill(&settings), fixture.drill(&settings)];

    fixture.wait_for_depth(&fixture.dlq, 1);
    next_two.iter_mut().for_each(|drill| drill.stop());
    let mut tries: Vec<_> = first_two.iter().chain(&next_two).flat_map(|d| d.attempts(1)).collect();
    tries.sort_unstable();
    assert_eq!(tries, [1, 2, 3, 4]);
    let [dead] = fixture.take(&fixture.dlq);
    assert_eq!(reason_and_tries(&dead), ("error", 4));
    assert_eq!(
        [&fixture.queue, &fixture.bucket(1000)].map(|queue| fixture.client.depth(queue)),
        [0, 0]
    );
}

async fn retry_once_after(delay_ms: u64, back: State<Seen<u64>>, cx: &Context) -> Outcome {
    if cx.attempt() == 1 {
        return Outcome::retry_after(Duration::from_millis(delay_ms));
    }
    back.note(delay_ms);
    Outcome::ack()
}

#[test]
#[ignore = "needs a broker"]
fn a_delay_of_1s_does_not_wait_behind_one_of_60s() {
    let (fixture, back) = (Fixture::shared(), Seen::<u64>::new());
    let service = fixture.service(&["retry.delays = ['1s', '60s']"]).state(back.clone());
    let _service =
        Running::start(service.subscribe(Subscriber::new(&fixture.queue, retry_once_after)));

    let sent = Instant::now();
    fixture.send([60_000, 1_000]);

    eventually_eq("the second is back", vec![1_000], || back.all());
    assert!(sent.elapsed() >= Duration::from_secs(1));
    assert_eq!(fixture.client.depth(&fixture.bucket(60_000)), 1);
}

#[test]
#[ignore = "needs a broker"]
fn retry_after_takes_the_first_bucket_that_is_long_enough_or_else_the_longest() {
    let fixture = Fixture::shared();
    let service = fixture.service(&["retry.delays = ['10m', '20m']"]).state(Seen::<u64>::new());
    let service =
        Running::start(service.subscribe(Subscriber::new(&fixture.queue, retry_once_after)));

    fixture.send([0, 600_000, 600_001, u64::MAX]);

    fixture.wait_for_settled(&[Ack; 4]);
    let bodies = |delay_ms| {
        fixture.take(&fixture.bucket(delay_ms)).map(|copy| String::from_utf8(copy.data).unwrap())
    };
    assert_eq!(bodies(600_000), ["0", "600000"]);
    assert_eq!(bodies(1_200_000), ["600001", &u64::MAX.to_string()]);
    assert_eq!(service.queue().counters.delays_shortened, 1);
}

#[test]
#[ignore = "needs a broker"]
fn jitter_spreads_retries_over_a_lower_a_plain_and_an_upper_bucket() {
    let fixture = Fixture::shared();
    let _drill =
        fixture.drill(&["retry = { delays = ['1000s'], jitter = 0.25 }", "prefetch_count = 90"]);

    fixture.send((0..90).map(|id| doing(id, "retry")));

    fixture.wait_for_settled(&[Ack; 90]);
    let depths =
        [750_000, 1_000_000, 1_250_000].map(|ms| fixture.client.depth(&fixture.bucket(ms)));
    assert!(depths.iter().sum::<u32>() == 90 && !depths.contains(&0), "{depths:?}");
}

#[test]
#[ignore = "needs a broker"]
fn a_permanent_error_is_dead_lettered_without_a_retry() {
    async fn parse(text: String) -> Result<(), Outcome> {
        text.parse::<u32>().permanent().map(drop)
    }
    let fixture = Fixture::shared();
    let service = fixture.service(&["retry.delays = ['10m']"]);
    let _service = Running::start(service.subscribe(Subscriber::new(&fixture.queue, parse)));

    fixture.send(["\"twelve\""]);

    let [dead] = fixture.take(&fixture.dlq);
    assert_eq!(reason_and_tries(&dead), ("dead_letter", 1));
    assert_eq!(header_text(&dead, "x-leveret-error"), "invalid digit found in string");
}

#[test]
#[ignore = "needs a broker"]
fn a_retry_after_a_fanout_reaches_no_other_queue_and_the_handler_sees_the_first_route() {
    async fn fail_twice(_: u64, routes: State<Seen<[String; 2]>>, cx: &Context) -> Outcome {
        routes.note([cx.exchange().into(), cx.routing_key().into()]);
        if cx.attempt() <= 2 { Outcome::retry() } else { Outcome::ack() }
    }
    let (fixture, routes) = (Fixture::shared(), Seen::<[String; 2]>::new());
    let [exchange, other] = ["fanout", "other"].map(|stem| fixture.broker.name(stem));
    fixture.client.declare_exchange(&exchange, ExchangeKind::Fanout);
    fixture.client.declare(&other);
    fixture.client.bind(&other, &exchange, "");
    let binding = format!("bindings = [{{ exchange = {exchange:?}, kind = 'fanout' }}]");
    let service = fixture.service(&["retry = { attempts = 2, delays = ['1ms'] }", &binding]);
    let service =
        service.state(routes.clone()).subscribe(Subscriber::new(&fixture.queue, fail_twice));
    let _service = Running::start(service);

    fixture.client.publish_with(&exchange, "order.placed", Default::default(), "1");

    fixture.wait_for_settled(&[Ack; 3]);
    assert_eq!(routes.all(), vec![[exchange, "order.placed".into()]; 3]);
    assert_eq!(fixture.client.depth(&other), 1);
}

#[test]
#[ignore = "needs a broker"]
fn a_retry_that_expires_into_a_full_queue_arrives_later() {
    let fixture = Fixture::shared();
    fixture.broker.shorten_dead_letter_retries();
    let settings = ["retry.delays = ['1ms']", "retention.main.messages = 1"];
    fixture.drill(&settings).stop();
    fixture.send([good(1)]);

    let copy = headers([("x-leveret-attempt", 1_i64.into())]);
    fixture.client.publish_with("", &fixture.bucket(1), copy, good(2).to_string());
    fixture.wait_for_depth(&fixture.bucket(1), 0);
    // Nothing shows the moment when the broker's first try is refused.
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(fixture.client.depth(&fixture.queue), 1);
    let drill = fixture.drill(&settings);

    fixture.wait_for_settled(&[Ack, Ack]);
    assert_eq!((drill.started(), drill.attempts(2)), (vec![1, 2], vec![2]));
}

#[test]
#[ignore = "needs a broker"]
fn a_burst_of_failures_that_fills_the_queue_and_its_bucket_finishes() {
    // The queue, the bucket and the prefetch window hold this many between them.
    const ROOM: u64 = 20 + 5 + 10;
    let fixture = Fixture::shared();
    fixture.broker.shorten_dead_letter_retries();
    let drill = fixture.drill(&[
        "retry.delays = ['1s']",
        "retention.main.messages = 20",
        "retention.retry_bucket.messages = 5",
    ]);
    let offer = |id: &u64| {
        let body = failing_until(*id, 2).to_string();
        fixture.client.offer("", &fixture.queue, Default::default(), &body)
    };

    (0..ROOM).for_each(|id| eventually("the queue has room", || offer(&id)));
    let accepted = BTreeSet::from_iter((0..ROOM).chain((ROOM..100).filter(offer)));

    let retried = || {
        let retries = drill.starts().into_iter().filter(|start| start.attempt == 2);
        BTreeSet::from_iter(retries.map(|start| start.id))
    };
    eventually_eq("each has had its retry", accepted.len(), || retried().len());
    assert_eq!(retried(), accepted);
    fixture.wait_for_depth(&fixture.queue, 0);
    assert_eq!(fixture.client.depth(&fixture.dlq), 0);
}

#[test]
#[ignore = "needs a broker"]
fn an_external_queue_gains_retries_and_dead_letters_without_being_declared() {
    let fixture = Fixture::shared();
    fixture.client.declare_with(&fixture.queue, table([("x-max-length", 77.into())]));
    let drill = fixture.drill(&[EXTERNAL, "retry.delays = ['1ms']"]);

    fixture.send([failing_until(1, 2), doing(2, "error")]);

    fixture.wait_for_settled(&[Ack; 4]);
    let [dead] = fixture.take(&fixture.dlq);
    assert_eq!(
        (id_of(&dead), reason_and_tries(&dead), drill.attempts(1)),
        (2, ("error", 2), vec![1, 2])
    );
    assert_eq!(fixture.proxy.declared_queues(), [fixture.dlq.clone(), fixture.bucket(1)].into());
    assert_eq!(drill.log().matches("dead-letter route").count(), 1);
}

#[test]
#[ignore = "needs a broker"]
fn a_key_keeps_its_order_across_retries_and_its_dead_letter() {
    let fixture = Fixture::shared();
    let retry = "retry = { attempts = 2, delays = ['50ms'] }";
    let drill = fixture.drill(&["partition_by = 'header:account'", "concurrency = 4", retry]);

    for body in [failing_until(1, 3), doing(2, "error"), good(3)] {
        fixture.send_with(headers([("account", text("a"))]), body);
    }

    fixture.wait_for_settled(&[Ack; 3]);
    let runs = [1, 1, 1, 2, 2, 2, 3].map(|id| [format!("start {id}"), format!("end {id}")]);
    assert_eq!(drill.events()[1..], runs.concat());
    let [dead] = fixture.take(&fixture.dlq);
    assert_eq!(
        (id_of(&dead), reason_and_tries(&dead), drill.attempts(1)),
        (2, ("error", 3), vec![1, 2, 3])
    );
    assert_eq!(fixture.proxy.count(Method::PUBLISH), 1, "retries stay in place");
}

#[test]
#[ignore = "needs a broker"]
fn a_waiting_key_holds_up_only_its_own_messages_which_return_in_order() {
    let fixture = Fixture::shared();
    let mut drill = fixture.drill(&["partition_by = 'header:account'", "retry.delays = ['10m']"]);

    for (account, body) in [("a", doing(1, "retry")), ("a", good(2)), ("b", good(3))] {
        fixture.send_with(headers([("account", text(account))]), body);
    }
    fixture.send([good(4)]);

    fixture.wait_for_settled(&[Ack, Ack]);
    drill.stop();
    assert_eq!(drill.started(), [1, 3, 4]);
    assert_eq!(fixture.take(&fixture.queue).each_ref().map(id_of), [1, 2]);
}
