//! Replies, and what becomes of a request whose reply goes nowhere.

use std::process::Command;

use lapin::BasicProperties;
use lapin::options::BasicConsumeOptions;
use leveret::PublishPolicy;
use leveret::prelude::*;
use leveret_testkit::{Method, Process, Trap, eventually, python};
use smol::stream::StreamExt;

use crate::common::Settled::Ack;
use crate::common::*;
use crate::handlers::echo;

const DIRECT: &str = "amq.rabbitmq.reply-to";

fn reply_to(address: &str) -> BasicProperties {
    BasicProperties::default().with_reply_to(address.into()).with_correlation_id("c-1".into())
}

#[test]
#[ignore = "needs a broker"]
fn a_request_with_no_address_or_whose_queue_is_gone_is_counted_and_acked_after_one_run() {
    let fixture = Fixture::shared();
    let service = fixture.service(&["retry.delays = ['1ms']"]);
    let service = Running::start(service.subscribe(Subscriber::new(&fixture.queue, echo)));

    fixture.send([1]);
    fixture.send_with(reply_to(""), 2);
    fixture.send_with(reply_to(&fixture.broker.name("gone")), 3);

    fixture.wait_for_settled(&[Ack; 3]);
    let counters = service.queue().counters;
    assert_eq!((counters.received, counters.handled, counters.undeliverable), (3, 3, 3));
    assert_eq!((counters.replied, fixture.proxy.count(Method::PUBLISH)), (0, 1));
}

#[test]
#[ignore = "needs a broker"]
fn a_direct_reply_to_address_gets_one_reply_from_one_run() {
    let fixture = Fixture::shared();
    let mut drill = fixture.drill(&["retry.delays = ['1ms']"]);
    let requester = fixture.broker.client();
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut replies = requester.call(async |channel| {
        channel.basic_consume(DIRECT.into(), "".into(), options, Default::default()).await
    });

    requester.publish_with("", &fixture.queue, reply_to(DIRECT), doing(7, "reply").to_string());

    let reply = requester.call(async |_| replies.next().await.unwrap());
    assert_eq!((id_of(&reply), reply.properties.correlation_id()), (7, &Some("c-1".into())));
    fixture.wait_for_settled(&[Ack]);
    drill.stop();
    assert_eq!((drill.started(), fixture.proxy.count(Method::PUBLISH)), (vec![7], 1));
}

#[test]
#[ignore = "needs a broker"]
fn a_reply_to_a_missing_fixed_queue_is_a_failed_publish_and_the_request_is_kept() {
    let fixture = Fixture::shared();
    let subscriber = Subscriber::new(&fixture.queue, echo).reply_to(fixture.broker.name("missing"));
    let service =
        Running::start(fixture.service(&["retry.delays = ['1ms']"]).subscribe(subscriber));
    eventually("it warns", || service.log().contains("the reply queue does not exist"));

    fixture.send([7]);

    let [request] = fixture.take(&fixture.dlq);
    assert_eq!((&request.data[..], reason_and_tries(&request)), (&b"7"[..], ("reply_failed", 2)));
    assert_says(header_text(&request, "x-leveret-error"), &["no queue exists"]);
    let queue = service.queue();
    assert_says(&queue.last_failed_publish.unwrap(), &["a reply failed", "no queue exists"]);
    assert_eq!(
        (queue.counters.failed_publishes, queue.counters.handled, queue.generation),
        (2, 0, 1)
    );
}

#[test]
#[ignore = "needs a broker"]
fn a_reply_to_a_missing_exchange_loses_no_request_and_spares_the_consumer() {
    let fixture = Fixture::shared();
    let policy = PublishPolicy::new().exchange(fixture.broker.name("missing"));
    let subscriber = Subscriber::new(&fixture.queue, echo).reply_to("key").publish_policy(policy);
    let service = Running::start(fixture.service(&[NO_RETRIES]).subscribe(subscriber));

    fixture.send(1..=5);

    fixture.wait_for_settled(&[Ack; 5]);
    let mut kept = fixture.client.drain(&fixture.dlq);
    kept.sort_by_key(|request| request.data.clone());
    kept.dedup_by_key(|request| request.data.clone());
    assert_eq!(kept.iter().map(reason_and_tries).collect::<Vec<_>>(), [("reply_failed", 1); 5]);
    assert_eq!(service.queue().generation, 1);
}

#[test]
#[ignore = "needs a broker"]
fn a_request_is_acked_only_once_its_reply_is_confirmed() {
    let fixture = Fixture::shared();
    let replies = fixture.broker.name("replies");
    fixture.client.declare(&replies);
    let drill = fixture.drill(&["retry.delays = ['1ms']"]);
    fixture.proxy.trap(Method::PUBLISH, Trap::Cut);

    fixture.send_with(reply_to(&replies), doing(7, "reply"));

    eventually("the reply is lost", || fixture.proxy.traps_left() == 0);
    fixture.wait_for_settled(&[Ack]);
    let methods = fixture.proxy.methods().into_iter().map(|sent| sent.method);
    let before_ack = methods.take_while(|&method| method != Method::ACK);
    assert_eq!(before_ack.filter(|&method| method == Method::PUBLISH).count(), 2);
    let [reply] = fixture.take(&replies);
    assert_eq!((id_of(&reply), drill.attempts(7)), (7, vec![1]));
}

#[test]
#[ignore = "needs a broker"]
fn pika_reads_the_drills_replies_by_their_native_correlation_ids() {
    let fixture = Fixture::shared();
    let drill = fixture.drill(&[NO_RETRIES, "concurrency = 4"]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/ask_drill.py");

    let arguments = [script, &fixture.broker.url(), &fixture.queue, "20"];
    let mut pika = Process::start(Command::new(python()).args(arguments), &[]);

    assert_eq!(pika.exit_code(), 0);
    assert_eq!(pika.output(), "20 replies in a queue\n20 direct replies\n");
    fixture.wait_for_settled(&[Ack; 40]);
    assert_eq!(drill.starts().len(), 40);
}

/// RabbitMQ 3.10 answers some of these by closing the publishing connection.
#[test]
#[ignore = "needs a broker"]
fn a_malformed_direct_reply_to_address_harms_no_other_reply() {
    let fixture = Fixture::shared();
    let replies = fixture.broker.name("replies");
    fixture.client.declare(&replies);
    // They all wait in the queue, so that their replies are in flight together.
    drop(fixture.drill(&[NO_RETRIES]));
    eventually("the consumer has gone", || fixture.client.consumers(&fixture.queue) == 0);
    for (id, suffix) in (1..).zip(["", "x", "AAAA.AAAA", "g1h2AA==.!", "é.é.é"]) {
        fixture.send_with(reply_to(&format!("{DIRECT}.{suffix}")), doing(id, "reply"));
    }
    fixture.send_with(reply_to(&replies), doing(6, "reply"));
    let drill = fixture.drill(&[NO_RETRIES]);

    fixture.wait_for_settled(&[Ack; 6]);
    let [reply] = fixture.take(&replies);
    assert_eq!((id_of(&reply), drill.started()), (6, Vec::from_iter(1..=6)));
    assert!(fixture.client.drain(&fixture.dlq).iter().all(|letter| id_of(letter) != 6));
    assert_eq!(fixture.proxy.count(Method::CONSUME), 2);
}
