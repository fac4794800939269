//! The publisher, emits and calls.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use lapin::BasicProperties;
use lapin::types::AMQPValue;
use leveret::PublishErrorKind::{self, *};
use leveret::prelude::*;
use leveret::runtime::Smol;
use leveret::{Credentials, Properties, PublishError};
use leveret_testkit::{Method, PATIENCE, Process, Trap, eventually, eventually_eq, in_time};

use crate::common::Settled::Ack;
use crate::common::*;

/// A publisher that goes through the proxy. The fixture's queue exists, and has no consumer.
pub(crate) fn start_publisher<B>(fixture: &Fixture<B>, lines: &[&str]) -> Publisher {
    fixture.client.declare(&fixture.queue);
    let config = Config::from_toml(&fixture.toml(lines)).unwrap();
    Publisher::builder(config).start(Smol::new().unwrap()).unwrap()
}

pub(crate) fn drain_numbers<B>(fixture: &Fixture<B>, queue: &str) -> Vec<u32> {
    fixture.client.drain(queue).iter().map(|it| serde_json::from_slice(&it.data).unwrap()).collect()
}

pub(crate) fn first_copies(numbers: Vec<u32>) -> Vec<u32> {
    let mut seen = BTreeSet::new();
    numbers.into_iter().filter(|&n| seen.insert(n)).collect()
}

fn kinds(
    publisher: &Publisher,
    messages: impl IntoIterator<Item = Publish<u32>>,
) -> Vec<Option<PublishErrorKind>> {
    let all = join_all(messages.into_iter().map(|message| publisher.publish(message)));
    in_time("every result", all).iter().map(kind).collect()
}

fn kind<T>(result: &Result<T, PublishError>) -> Option<PublishErrorKind> {
    result.as_ref().err().map(PublishError::kind)
}

#[test]
fn the_example_runs_without_a_broker() {
    let mut example = Process::start(&mut Process::example("publish"), &[]);
    assert_eq!(example.exit_code(), 0);
    let expected = r#"pick-1-1: "carrots"
pick-1-2: "hay"
pick-2-1: "clover"
hay costs 75 cents
Unroutable: the message for queue "odrers" reached no queue"#;
    assert_eq!(example.output().trim_end(), expected);
}

#[test]
#[ignore = "needs a broker"]
fn every_property_arrives_as_another_client_reads_it() {
    let fixture = Fixture::shared();
    let reserved = Properties { cluster_id: Some("cluster".into()), ..Properties::default() };
    let message = Publish::to_queue(&fixture.queue, [1]).properties(reserved).header("unit", "kg");
    let message = message.content_encoding("gzip").priority(3).correlation_id("c").reply_to("r");
    let message = message.expiration(Duration::from_secs(600)).message_id("m").timestamp(9);
    let message = message.kind("k").user_id("guest").app_id("app").header("tries", -2_i64);

    in_time("the confirm", start_publisher(&fixture, &[]).publish(message)).unwrap();

    let expected = headers([("unit", text("kg")), ("tries", AMQPValue::LongLongInt(-2))])
        .with_content_type("application/json".into())
        .with_content_encoding("gzip".into())
        .with_delivery_mode(2)
        .with_priority(3)
        .with_correlation_id("c".into())
        .with_reply_to("r".into())
        .with_expiration("600000".into())
        .with_message_id("m".into())
        .with_timestamp(9)
        .with_type("k".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("cluster".into());
    let [arrived] = fixture.take(&fixture.queue);
    assert_eq!((&arrived.data[..], &arrived.properties), (&b"[1]"[..], &expected));
}

#[test]
#[ignore = "needs a broker"]
fn cuts_in_mid_stream_lose_no_confirmed_message_and_keep_the_order() {
    let fixture = Fixture::shared();
    let publisher = start_publisher(&fixture, &["connection.publish_window = 32"]);

    let results = in_time("every confirm", async {
        let mut confirmations = Vec::new();
        for n in 0..600 {
            match n % 200 {
                70 => fixture.proxy.cut(),
                150 => fixture.proxy.trap(Method::PUBLISH, Trap::Cut),
                _ => {}
            }
            confirmations.push(publisher.send(Publish::to_queue(&fixture.queue, n)).await.unwrap());
        }
        join_all(confirmations).await
    });

    assert_eq!((results, fixture.proxy.attempts()), (vec![Ok(()); 600], 7));
    let arrived = drain_numbers(&fixture, &fixture.queue);
    assert!(arrived.len() <= 600 + 6 * 32, "a cut repeats at most one window");
    assert_eq!(first_copies(arrived), Vec::from_iter(0..600));
    assert_eq!(in_time("the close", publisher.close()), Ok(()));
    eventually_eq("it has disconnected", 0, || fixture.proxy.open_connections());
}

#[test]
#[ignore = "needs a broker"]
fn each_return_among_many_in_flight_fails_its_own_message() {
    let fixture = Fixture::shared();
    let nowhere = fixture.broker.name("nowhere");
    let is_unroutable = |n: &u32| n % 3 == 1 || n % 7 == 2;
    let message =
        |n| Publish::to_queue(if is_unroutable(&n) { &nowhere } else { &fixture.queue }, n);

    let kinds = kinds(&start_publisher(&fixture, &[]), (0..400).map(message));

    assert_eq!(kinds, Vec::from_iter((0..400).map(|n| is_unroutable(&n).then_some(Unroutable))));
    let routed = Vec::from_iter((0..400).filter(|n| !is_unroutable(n)));
    assert_eq!(drain_numbers(&fixture, &fixture.queue), routed);
}

#[test]
#[ignore = "needs a broker"]
fn messages_that_close_the_channel_or_are_nacked_fail_alone() {
    let fixture = Fixture::shared();
    let full = [("x-max-length", AMQPValue::LongInt(0)), ("x-overflow", text("reject-publish"))];
    fixture.client.declare_with(&fixture.dlq, table(full));
    let case = |n| match n {
        10 | 11 | 70 => {
            (Publish::to_exchange(fixture.broker.name("missing"), "", n), Some(Refused))
        }
        20 => (Publish::to_queue(&fixture.queue, n).user_id("another"), Some(Refused)),
        30 => (Publish::to_queue(&fixture.dlq, n), Some(Nacked)),
        40 => (
            Publish::to_queue(&fixture.queue, n).header("big", "x".repeat(200_000)),
            Some(Unsendable),
        ),
        _ => (Publish::to_queue(&fixture.queue, n), None),
    };
    let (messages, expected): (Vec<_>, Vec<_>) = (0..100).map(case).unzip();

    assert_eq!(kinds(&start_publisher(&fixture, &[]), messages), expected);

    let good = Vec::from_iter((0..100).filter(|&n| case(n).1.is_none()));
    assert_eq!(first_copies(drain_numbers(&fixture, &fixture.queue)), good);
    assert_eq!(fixture.proxy.attempts(), 1, "the connection is shared, and must outlive a refusal");
    fixture.client.delete(&fixture.dlq);
}

#[test]
#[ignore = "needs a broker"]
fn a_refusal_with_large_bodies_half_written_behind_it_spares_them_and_the_connection() {
    let fixture = Fixture::shared();
    let (publisher, missing) = (start_publisher(&fixture, &[]), fixture.broker.name("missing"));
    let publisher = publisher.with_codec(leveret::codec::Raw);
    let large = (0..12).map(|n| Publish::to_queue(&fixture.queue, vec![n; 1 << 20]));
    let messages = [Publish::to_exchange(missing, "", Vec::new())].into_iter().chain(large);

    let results = in_time("every result", join_all(messages.map(|it| publisher.publish(it))));

    assert_eq!((kind(&results[0]), &results[1..]), (Some(Refused), &vec![Ok(()); 12][..]));
    assert_eq!((fixture.client.depth(&fixture.queue), fixture.proxy.attempts()), (12, 1));
    fixture.client.delete(&fixture.queue);
}

#[test]
#[ignore = "needs a broker"]
fn an_address_that_ends_the_whole_connection_on_rabbitmq_3_10_fails_no_neighbour() {
    let fixture = Fixture::shared();
    let queues = [&fixture.queue, "amq.rabbitmq.reply-to.not.base64", &fixture.queue];
    let messages = (0..).zip(queues).map(|(n, queue)| Publish::to_queue(queue, n));

    let kinds = kinds(&start_publisher(&fixture, &[]), messages);

    assert_eq!(
        kinds,
        [None, fixture.broker.version().starts_with("3.10").then_some(Refused), None]
    );
    assert_eq!(first_copies(drain_numbers(&fixture, &fixture.queue)), [0, 2]);
}

#[test]
#[ignore = "needs a broker"]
fn a_silent_link_times_a_message_out_and_is_replaced() {
    let fixture = Fixture::shared();
    let lines = ["connection.confirm_timeout = '3s'", "connection.step_timeout = '1s'"];
    let publisher = start_publisher(&fixture, &lines);
    let publish = |n| in_time("a result", publisher.publish(Publish::to_queue(&fixture.queue, n)));
    eventually("it has a channel", || publish(1).is_ok());

    fixture.proxy.trap(Method::PUBLISH, Trap::Swallow);
    let error = publish(2).unwrap_err();

    assert!(error.kind() == TimedOut && error.to_string().contains("may have arrived"), "{error}");
    eventually("it has another", || publish(3).is_ok());
    assert_eq!(first_copies(drain_numbers(&fixture, &fixture.queue)), [1, 3]);
}

#[test]
#[ignore = "needs a broker"]
fn a_wrong_password_is_refused_at_once_and_not_shown() {
    let fixture = Fixture::shared();
    let wrong = || async { Ok::<_, String>(Credentials::new("guest", "hunter2")) };
    let builder = Publisher::builder(Config::new().url(fixture.proxy.url())).credentials(wrong);
    let publisher = builder.start(Smol::new().unwrap()).unwrap();

    let error = in_time("a result", publisher.publish(Publish::to_queue("q", 1))).unwrap_err();

    assert_eq!((error.kind(), fixture.proxy.attempts()), (Refused, 1));
    assert!(error.to_string().contains("403") && !error.to_string().contains("hunter2"), "{error}");
}

#[test]
#[ignore = "needs a broker"]
fn an_emit_that_meets_a_cut_is_acked_only_with_all_of_its_messages_in_their_queue() {
    let fixture = Fixture::shared();
    let (out, lines) = (fixture.dlq.clone(), ["on_failure = 'reject'", "retry.backoff = '10ms'"]);
    let split = move |n: u32| {
        let emit: Emit = (0..n).map(|part| Publish::to_queue(&out, part)).collect();
        async { emit }
    };
    let service = fixture.service(&lines).subscribe(Subscriber::new(&fixture.queue, split));
    let _service = Running::start(service);
    fixture.proxy.trap(Method::PUBLISH, Trap::Cut);

    fixture.send([50]);

    fixture.wait_for_settled(&[Ack]);
    assert_eq!(first_copies(drain_numbers(&fixture, &fixture.dlq)), Vec::from_iter(0..50));
    assert_eq!(fixture.proxy.traps_left(), 0);
}

#[test]
#[ignore = "needs a broker"]
fn a_service_answers_many_calls_at_once_and_a_bad_call_spoils_no_later_one() {
    let fixture = Fixture::shared();
    let double = Subscriber::new(&fixture.queue, async |n: u32| Reply::new(2 * n));
    let service =
        fixture.service(&[NO_RETRIES, "concurrency = 4", "connection.publish_window = 16"]);
    let publisher = service.publisher();
    let _service = Running::start(service.subscribe(double));
    let call = |request| publisher.call::<u32, u32>(request, PATIENCE);
    let nowhere = fixture.broker.name("nowhere");

    let bad = [Publish::to_queue(&nowhere, 0), Publish::to_exchange(&nowhere, "", 0)];
    let failures = bad.map(|request| kind(&in_time("the failure", call(request))));
    let calls = join_all((0..200).map(|n| call(Publish::to_queue(&fixture.queue, n))));

    assert_eq!(in_time("every reply", calls), Vec::from_iter((0..200).map(|n| Ok(2 * n))));
    assert_eq!(failures, [Some(Unroutable), Some(Refused)]);
}

#[test]
#[ignore = "needs a broker"]
fn a_call_outlives_stray_and_oversize_replies_but_not_its_channel() {
    let fixture = Fixture::shared();
    let publisher = start_publisher(&fixture, &["connection.max_reply_size_bytes = 1000"]);
    let call = || publisher.call::<u32, u32>(Publish::to_queue(&fixture.queue, 0), PATIENCE);
    let answer = |request: &BasicProperties, is_own: bool, body: &str| {
        let to = request.reply_to().clone().unwrap();
        let id = if is_own { request.correlation_id().clone().unwrap() } else { "stray-2".into() };
        let properties = BasicProperties::default().with_correlation_id(id);
        fixture.client.call(async |channel| {
            let (exchange, options) = ("".into(), Default::default());
            channel.basic_publish(exchange, to, options, body.as_bytes(), properties).await?.await
        });
    };

    let mut cut_off = pin!(call());
    assert_eq!(cut_off.as_mut().now_or_never(), None);
    let old = fixture.client.take(&fixture.queue).properties;
    fixture.proxy.cut();
    assert_eq!(kind(&in_time("the failure", cut_off)), Some(ChannelLost));

    let mut next = pin!(call());
    assert_eq!(next.as_mut().now_or_never(), None);
    let new = fixture.client.take(&fixture.queue).properties;
    answer(&old, true, "1");
    answer(&new, false, "2");
    answer(&new, true, &format!("{:1001}", 3));
    answer(&new, true, &format!("{:1000}", 4));
    assert_eq!(in_time("the reply", next), Ok(4));
    assert_eq!(fixture.client.depth(&fixture.queue), 0);
}
