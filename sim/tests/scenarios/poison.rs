use leveret::config::{QueueType, Retry};
use leveret::prelude::*;
use leveret::{Message, Properties, Value};
use leveret_sim::{Fault, Moment, Sim, When};

use crate::harness::*;

#[test]
fn one_panic_in_ten_follows_the_retry_policy_and_the_rest_are_acked() {
    let mut sim = consuming(q());
    sim.publish(
        "q",
        (1..=10).map(|id| job(id).does(if id == 4 { Behaviour::Panic } else { Behaviour::Ack })),
    );
    sim.run();

    assert_eq!(called(&sim), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 4, 4, 4]);
    let starts: Vec<_> = sim.calls()[10..].iter().map(|call| call.started.as_secs()).collect();
    assert_eq!(starts, [5, 15, 35]);
    assert_eq!((snapshot(&sim).counters.handled, waiting(&sim, "q.dlq")), (9, vec![4]));
}

#[test]
fn a_bare_message_is_legal_and_bad_or_oversize_bodies_are_dead_lettered_intact() {
    let mut sim = consuming(q().max_message_size_bytes(100));
    let bare = Message { properties: Properties::default(), ..job(1).message() };
    let with_body = |body: Vec<u8>| Message { body: body.into(), ..bare.clone() };
    let (invalid, oversize) = (with_body(b"{\xff".to_vec()), with_body(vec![b' '; 101]));
    sim.publish_messages([bare.clone(), invalid.clone(), oversize.clone(), job(4).message()]);
    sim.run();

    let mut dead: Vec<_> = sim.messages("q.dlq").into_iter().map(|letter| letter.body).collect();
    dead.sort();
    assert_eq!(dead, [oversize.body, invalid.body]);
    let counters = snapshot(&sim).counters;
    assert_eq!((counters.handled, counters.dead_lettered, counters.oversize), (2, 1, 1));
}

#[test]
fn three_retries_are_four_tries_across_replicas_and_restarts() {
    let mut sim = start(Sim::new(), 2, Config::new().queue(q().retry(Retry::new().attempts(3))));
    sim.script(When::every(Moment::Settlement).plus(secs(1)), Fault::Crash(secs(20)));
    sim.publish("q", [job(1).does(Behaviour::Fail)]);
    sim.run();

    let calls = sim.calls();
    assert_eq!(calls.iter().map(|call| call.attempt).collect::<Vec<_>>(), [1, 2, 3, 4]);
    assert_ne!(calls[0].replica, calls[1].replica);
    assert_eq!(waiting(&sim, "q.dlq"), [1]);
}

#[test]
fn headers_of_every_type_reach_the_handler_and_stay_in_each_copy() {
    fn every_type() -> Value {
        Value::Array(vec![
            true.into(),
            Value::I8(-1),
            Value::U8(1),
            Value::I16(-2),
            Value::U16(2),
            Value::I32(-3),
            Value::U32(3),
            Value::I64(-4),
            Value::F32(0.5),
            Value::F64(0.25),
            Value::Decimal { scale: 2, digits: 314 },
            Value::RawText(vec![0xff]),
            Value::Bytes(vec![0]),
            Value::Timestamp(5),
            Value::Table(table([("text", "é".into()), ("nothing", Value::Void)])),
        ])
    }
    async fn compare(_: Job, cx: Context) -> Result<(), String> {
        Err(format!("same: {}", cx.header("all").as_deref() == Some(&every_type())))
    }
    let mut sim = with_handler(1, q(), compare);
    let mut message = job(1).message();
    message.properties.headers = table([("all", every_type())]);
    sim.publish_messages([message]);
    sim.run();

    let errors: Vec<_> = sim.calls().into_iter().filter_map(|call| call.error).collect();
    assert_eq!(errors, ["same: true"; 4]);
    assert_eq!(sim.messages("q.dlq")[0].properties.headers["all"], every_type());
}

#[test]
fn a_megabyte_of_error_text_is_cut_at_a_character() {
    let mut sim = consuming(q());
    sim.publish("q", [job(1).does(Behaviour::FailAtLength)]);
    sim.run();
    let headers = &sim.messages("q.dlq")[0].properties.headers;
    assert_eq!(headers["x-leveret-error"], "€".repeat(341).into());
}

#[test]
fn a_message_that_kills_the_process_meets_the_delivery_limit_and_no_neighbour_is_dropped() {
    let mut sim = consuming(q().queue_type(QueueType::Quorum).delivery_limit(3));
    sim.script(When::every(Moment::HandlerStart).of_message(1), Fault::Crash(secs(1)));
    sim.publish("q", (1..=15).map(|id| job(id).taking(secs(1))));
    sim.run();

    assert_eq!(called(&sim).iter().filter(|&&id| id == 1).count(), 4);
    let dead = waiting(&sim, "q.dlq");
    assert!(dead.contains(&1));
    assert!((2..=15).all(|id| dead.contains(&id) != called(&sim).contains(&id)), "{dead:?}");
}

#[test]
fn ten_poison_messages_do_not_delay_twenty_good_ones() {
    let mut sim = consuming(q());
    sim.publish("q", (0..10).map(|id| job(id).does(Behaviour::Fail)).chain((10..30).map(job)));
    sim.advance(secs(1) / 10);
    assert_eq!(snapshot(&sim).counters.handled, 20);
}
