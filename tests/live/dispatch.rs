//! Batches, and several types of message on one queue.

use std::time::Duration;

use lapin::BasicProperties;
use leveret::prelude::*;

use crate::common::Settled::Ack;
use crate::common::*;
use crate::handlers::Seen;

async fn refuse_negative(batch: Batch<i64>, seen: State<Seen<Vec<i64>>>) -> Vec<Outcome> {
    seen.note(batch.to_vec());
    let refuse_negative =
        |&n: &i64| if n < 0 { Outcome::dead_letter("negative") } else { Outcome::ack() };
    batch.iter().map(refuse_negative).collect()
}

#[test]
#[ignore = "needs a broker"]
fn an_undecodable_member_of_a_batch_is_dead_lettered_alone() {
    let (fixture, seen) = (Fixture::shared(), Seen::<Vec<i64>>::new());
    let subscriber =
        Subscriber::new(&fixture.queue, refuse_negative).batch(4, Duration::from_secs(600));
    let _service =
        Running::start(fixture.service(&[NO_RETRIES]).state(seen.clone()).subscribe(subscriber));

    fixture.send(["1", "two", "-3", "4", "5", "6", "7", "8"]);

    fixture.wait_for_settled(&[Ack; 8]);
    assert_eq!(seen.all(), [vec![1, -3, 4], vec![5, 6, 7, 8]]);
    let dead = fixture.take::<2>(&fixture.dlq);
    let dead = dead.each_ref().map(|dead| (&dead.data[..], reason_and_tries(dead).0));
    assert_eq!(dead, [(&b"two"[..], "undecodable"), (b"-3", "dead_letter")]);
}

#[test]
#[ignore = "needs a broker"]
fn a_batch_that_does_not_fill_runs_after_its_wait() {
    let (fixture, seen) = (Fixture::shared(), Seen::<Vec<i64>>::new());
    let wait = Duration::from_millis(300);
    let subscriber = Subscriber::new(&fixture.queue, refuse_negative).batch(4, wait);
    let _service =
        Running::start(fixture.service(&[NO_RETRIES]).state(seen.clone()).subscribe(subscriber));

    let sent = std::time::Instant::now();
    fixture.send([1]);

    fixture.wait_for_settled(&[Ack]);
    assert!(sent.elapsed() >= wait);
    assert_eq!(seen.all(), [[1]]);
}

#[test]
#[ignore = "needs a broker"]
fn each_type_of_message_reaches_its_handler_and_an_unknown_one_is_dead_lettered() {
    async fn placed(id: u64, seen: State<Seen<String>>) {
        seen.note(format!("placed {id}"));
    }
    async fn noted(note: String, seen: State<Seen<String>>) {
        seen.note(format!("noted {note}"));
    }
    let (fixture, seen) = (Fixture::shared(), Seen::<String>::new());
    let service = (fixture.service(&[NO_RETRIES]).state(seen.clone()))
        .subscribe(Subscriber::new(&fixture.queue, placed).when_type("placed"))
        .subscribe(Subscriber::new(&fixture.queue, noted).when_type("noted"));
    let _service = Running::start(service);

    for (kind, body) in [("placed", "1"), ("shipped", "2"), ("noted", "\"fragile\"")] {
        fixture.send_with(BasicProperties::default().with_type(kind.into()), body);
    }
    fixture.send([4]);

    fixture.wait_for_settled(&[Ack; 4]);
    assert_eq!(seen.all(), ["placed 1", "noted fragile"]);
    let dead = fixture.take(&fixture.dlq);
    assert_eq!(dead.each_ref().map(reason_and_tries), [("unknown_type", 1); 2]);
    assert_says(header_text(&dead[0], "x-leveret-error"), &["\"shipped\""]);
    assert_says(header_text(&dead[1], "x-leveret-error"), &["missing"]);
}
