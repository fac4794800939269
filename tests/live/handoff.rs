//! An original is acked only once its copy is safe.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use leveret::prelude::*;
use leveret_testkit::{Method, Trap, eventually, eventually_eq};

use crate::common::Settled::{Ack, NackRequeue};
use crate::common::*;
use crate::handlers::{Gate, accept, refuse};

const LONG_RETRY: &str = "retry.delays = ['10m']";

#[test]
#[ignore = "needs a broker"]
fn a_missing_bucket_or_dead_letter_queue_is_declared_again_and_gets_its_copy() {
    let fixture = Fixture::shared();
    let drill = fixture.drill(&[LONG_RETRY]);
    let bucket = fixture.bucket(FOREVER_MS);
    fixture.client.delete(&bucket);
    fixture.client.delete(&fixture.dlq);

    fixture.send([doing(1, "retry"), doing(2, "dead_letter")]);

    fixture.wait_for_settled(&[Ack, Ack]);
    let ([retry], [dead]) = (fixture.take(&bucket), fixture.take(&fixture.dlq));
    assert_eq!((id_of(&retry), id_of(&dead), drill.started()), (1, 2, vec![1, 2]));
    assert_says(&drill.log(), &["no queue exists"]);
}

#[test]
#[ignore = "needs a broker"]
fn a_full_bucket_keeps_the_original_open_and_is_tried_with_backoff() {
    let fixture = Fixture::shared();
    let backoff =
        ["connection.reconnect_backoff = '200ms'", "connection.max_reconnect_backoff = '200ms'"];
    let drill =
        fixture.drill(&[LONG_RETRY, "retention.retry_bucket.messages = 1", backoff[0], backoff[1]]);
    let bucket = fixture.bucket(FOREVER_MS);
    // A quorum queue takes one more than its limit.
    for id in [1, 2] {
        fixture.client.publish(&bucket, good(id).to_string());
    }

    let sent = Instant::now();
    fixture.send([doing(3, "retry")]);

    eventually("the copy is tried six times", || fixture.proxy.count(Method::PUBLISH) >= 6);
    assert!(
        sent.elapsed() >= 5 * Duration::from_millis(100),
        "each pause is half the backoff or more"
    );
    assert_eq!(fixture.settled(), []);
    assert_says(&drill.log(), &[&bucket, "full"]);
    let mut ids: Vec<_> = fixture.client.drain(&bucket).iter().map(id_of).collect();
    fixture.wait_for_settled(&[Ack]);
    ids.extend(fixture.client.drain(&bucket).iter().map(id_of));
    assert_eq!((ids, drill.started()), (vec![1, 2, 3], vec![3]));
}

fn a_lost_copy_is_sent_again(trap: Trap) {
    let fixture = Fixture::shared();
    let timeouts = ["connection.confirm_timeout = '2s'", "connection.step_timeout = '2s'"];
    let drill = fixture.drill(&[LONG_RETRY, timeouts[0], timeouts[1]]);
    fixture.proxy.trap(Method::PUBLISH, trap);

    fixture.send([doing(1, "retry")]);

    fixture.wait_for_settled(&[Ack]);
    let methods = fixture.proxy.methods().into_iter().map(|sent| sent.method);
    let before_ack = methods.take_while(|&method| method != Method::ACK);
    assert!(before_ack.filter(|&method| method == Method::PUBLISH).count() >= 2);
    assert_eq!(id_of(&fixture.client.take(&fixture.bucket(FOREVER_MS))), 1);
    assert_eq!(drill.started(), [1]);
}

#[test]
#[ignore = "needs a broker"]
fn a_copy_whose_link_is_cut_before_the_confirm_is_sent_again_before_the_ack() {
    a_lost_copy_is_sent_again(Trap::Cut);
}

#[test]
#[ignore = "needs a broker"]
fn a_copy_that_is_never_confirmed_is_sent_again_before_the_ack() {
    a_lost_copy_is_sent_again(Trap::Swallow);
}

#[test]
#[ignore = "needs a broker"]
fn of_thousands_of_copies_in_flight_every_seventh_unroutable_none_is_lost_or_doubled() {
    const COPIES: u16 = 2100;
    async fn fail(id: u64, gate: State<Gate>) -> Outcome {
        if id > 0 {
            gate.pass().await;
        }
        if id.is_multiple_of(7) { Outcome::dead_letter("a seventh") } else { Outcome::retry() }
    }
    let (fixture, gate) = (Fixture::shared(), Gate::new());
    let settings = [LONG_RETRY, "prefetch_count = 4096", "connection.confirm_timeout = '10m'"];
    let service = fixture.service(&settings).state(gate.clone());
    let service = Running::start(service.subscribe(Subscriber::new(&fixture.queue, fail)));
    // The first opens the publishing channel.
    fixture.send(0..=COPIES);
    fixture.wait_for_settled(&[Ack]);
    eventually_eq("all are delivered", COPIES, || service.queue().deliveries.open());
    fixture.client.delete(&fixture.dlq);

    fixture.proxy.hold();
    gate.open();
    eventually("all are in flight", || fixture.proxy.count(Method::PUBLISH) > COPIES.into());
    assert_eq!(fixture.settled(), [Ack]);
    fixture.proxy.release();

    eventually_eq("all are settled", 0, || service.queue().deliveries.open());
    fixture.wait_for_settled(&[Ack; COPIES as usize + 1]);
    let number =
        |copy: lapin::message::Delivery| serde_json::from_slice::<u16>(&copy.data).unwrap();
    let mut dead: Vec<_> = fixture.client.drain(&fixture.dlq).into_iter().map(number).collect();
    dead.sort_unstable();
    assert_eq!(dead, Vec::from_iter((7..=COPIES).step_by(7)));
    assert_eq!(fixture.client.depth(&fixture.bucket(FOREVER_MS)), u32::from(COPIES / 7 * 6));
}

#[test]
#[ignore = "needs a broker"]
fn a_full_dead_letter_queue_stalls_visibly_while_another_queue_runs() {
    let fixture = Fixture::shared();
    let other = fixture.broker.name("other");
    let limit = "retention.dead_letter.messages = 1";
    let service = fixture
        .service(&[NO_RETRIES, limit, &entry(&other), NO_RETRIES])
        .subscribe(Subscriber::new(&fixture.queue, refuse))
        .subscribe(Subscriber::new(&other, accept));
    let mut service = Running::start(service);

    fixture.send(1..=3);

    eventually_eq("two are stalled", 2, || service.queue().stalled);
    assert_says(&service.queue().to_string(), &[&fixture.dlq, "full"]);
    fixture.client.publish_all(&other, ["4", "5"]);
    fixture.wait_for_settled(&[Ack; 3]);
    assert_eq!(service.snapshot().queue(&other).unwrap().counters.handled, 2);

    assert_eq!(fixture.client.take(&fixture.dlq).data, b"1");
    eventually_eq("the room is used", 1, || service.queue().stalled);
    assert_eq!(service.stop().left, 1);
    assert_eq!(fixture.settled().iter().filter(|&&how| how == NackRequeue).count(), 1);
    let ([dead], [back]) = (fixture.take(&fixture.dlq), fixture.take(&fixture.queue));
    let mut kept = [dead.data, back.data];
    kept.sort();
    assert_eq!(kept, [b"2", b"3"]);
}

#[test]
#[ignore = "needs a broker"]
fn no_message_is_lost_while_links_fail_at_acks_and_copies_again_and_again() {
    const MESSAGES: u64 = 600;
    let fixture = Fixture::shared();
    let short_backoff = "connection.max_reconnect_backoff = '20ms'";
    let drill = fixture.drill(&[
        "retry.delays = ['5ms']",
        "concurrency = 8",
        "prefetch_count = 32",
        short_backoff,
    ]);
    for _ in 0..10 {
        fixture.proxy.trap(Method::PUBLISH, Trap::Cut);
        fixture.proxy.trap(Method::ACK, Trap::SpoilTag);
        fixture.proxy.trap(Method::ACK, Trap::Cut);
    }

    fixture.send(
        (0..MESSAGES).map(|id| if id % 2 == 0 { failing_until(id, 2) } else { doing(id, "error") }),
    );

    let (mut dead, odd) = (BTreeSet::new(), BTreeSet::from_iter((1..MESSAGES).step_by(2)));
    eventually("each has had its retry, and the failures are dead letters", || {
        dead.extend(fixture.client.drain(&fixture.dlq).iter().map(id_of));
        let retried = drill.starts().into_iter().filter(|start| start.attempt == 2);
        dead == odd
            && BTreeSet::from_iter(retried.map(|start| start.id)).into_iter().eq(0..MESSAGES)
    });
    assert_eq!(fixture.proxy.traps_left(), 0);
    assert!(drill.starts().iter().all(|start| start.attempt <= 2));
}
