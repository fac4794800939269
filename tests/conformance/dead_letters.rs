//! Dead-lettering: its headers, its loops, and when it loses a message.

use std::time::Duration;

use leveret_core::Confirm;
use leveret_core::message::{Message, Table, Value};

use crate::client::Client;
use crate::fixture::{DEAD_LETTER_RETRY, Fixture, KINDS, message, message_with, table, text};

fn deaths(letter: &Message) -> Vec<Table> {
    let Value::Array(history) = &letter.properties.headers["x-death"] else { panic!("{letter:?}") };
    let event =
        |event: &Value| if let Value::Table(event) = event { event.clone() } else { panic!() };
    history.iter().map(event).collect()
}

fn bucket_arguments(overflow: &str) -> [(&'static str, Value); 3] {
    [
        ("x-message-ttl", 10.into()),
        ("x-dead-letter-strategy", "at-least-once".into()),
        ("x-overflow", overflow.into()),
    ]
}

/// Lets "retry" expire into a full queue, makes room, and gives the next message that comes.
fn expire_into_a_full_queue(
    fixture: &Fixture,
    kind: &str,
    arguments: &[(&str, Value)],
) -> Option<String> {
    let full = [("x-max-length", 1.into()), ("x-overflow", "reject-publish".into())];
    let main = fixture.queue("main", "classic", &full);
    let bucket = fixture.queue_into(&main, kind, arguments);
    let mut client = fixture.client();
    client.fill(&main, &["first"]);
    client.fill(&bucket, &["retry"]);
    client.await_ready(&bucket, 0);
    fixture.backend.sleep(Duration::from_secs(1));

    assert_eq!(text(&client.take(&main).message), "first");
    fixture.backend.sleep(2 * DEAD_LETTER_RETRY);
    client.get(&main).map(|delivery| text(&delivery.message))
}

fn reject_next(client: &mut Client<'_>, queue: &str) {
    let delivery = client.take(queue);
    client.reject(delivery.tag, false);
}

fn a_dead_letter_tells_where_it_died_and_loses_its_expiration(fixture: &Fixture) {
    for kind in KINDS {
        let dead = fixture.queue(kind, "classic", &[]);
        let queue = fixture.queue_into(&dead, kind, &[]);
        let mut client = fixture.client();
        client.put(message_with(&queue, "a", |m| m.properties.expiration = Some("600000".into())));

        reject_next(&mut client, &queue);

        let letter = client.take(&dead).message;
        let [mut death] = deaths(&letter).try_into().unwrap();
        assert!(matches!(death.remove("time"), Some(Value::Timestamp(_))));
        assert_eq!(
            death,
            table(&[
                ("count", Value::I64(1)),
                ("exchange", "".into()),
                ("original-expiration", "600000".into()),
                ("queue", queue.as_str().into()),
                ("reason", "rejected".into()),
                ("routing-keys", vec![queue.as_str().into()].into()),
            ])
        );
        let headers = &letter.properties.headers;
        assert_eq!(headers["x-first-death-queue"], queue.as_str().into());
        assert_eq!(headers.contains_key("x-last-death-queue"), fixture.by_version(true, false));
        assert_eq!((letter.routing_key, letter.properties.expiration), (dead, None));
    }
}

fn a_loop_with_a_reject_in_it_goes_on_and_is_counted(fixture: &Fixture) {
    let bucket = fixture.queue_into(
        &fixture.name("source1.classic"),
        "classic",
        &[("x-message-ttl", 1.into())],
    );
    let main = fixture.queue_into(&bucket, "classic", &[]);
    let mut client = fixture.client();
    client.fill(&main, &["a"]);

    reject_next(&mut client, &main);
    reject_next(&mut client, &main);

    let history = deaths(&client.take(&main).message);
    let counts: Vec<_> =
        history.iter().map(|d| (d["reason"].as_str(), d["count"].as_i64())).collect();
    assert_eq!(counts, [(Some("expired"), Some(2)), (Some("rejected"), Some(2))]);
}

fn a_loop_with_no_reject_in_it_drops_the_message(fixture: &Fixture) {
    let queue = fixture.queue_into(
        &fixture.name("source0.classic"),
        "classic",
        &[("x-max-length", 1.into())],
    );
    let mut client = fixture.client();

    client.fill(&queue, &["a", "b"]);

    assert_eq!(client.drain(&queue), ["b"]);
}

fn a_republished_history_that_names_the_target_counts_only_on_3_10(fixture: &Fixture) {
    let main = fixture.queue("main", "classic", &[]);
    let bucket = fixture.queue_into(&main, "classic", &[("x-message-ttl", 1.into())]);
    let death = table(&[
        ("count", Value::I64(1)),
        ("exchange", "".into()),
        ("queue", main.as_str().into()),
        ("reason", "expired".into()),
        ("routing-keys", vec![main.as_str().into()].into()),
        ("time", Value::Timestamp(1)),
    ]);
    let history = table(&[("x-death", vec![death.into()].into())]);
    let mut client = fixture.client();

    client.put(message_with(&bucket, "with history", |m| m.properties.headers = history));
    client.fill(&bucket, &["without"]);

    assert_eq!(text(&client.take(&main).message), fixture.by_version("with history", "without"));
}

fn a_classic_queue_loses_what_expires_into_a_full_queue(fixture: &Fixture) {
    assert_eq!(expire_into_a_full_queue(fixture, "classic", &[("x-message-ttl", 10.into())]), None);
}

fn at_least_once_is_silently_off_without_reject_publish(fixture: &Fixture) {
    assert_eq!(expire_into_a_full_queue(fixture, "quorum", &bucket_arguments("drop-head")), None);
}

fn at_least_once_keeps_what_expires_into_a_full_queue(fixture: &Fixture) {
    let late = expire_into_a_full_queue(fixture, "quorum", &bucket_arguments("reject-publish"));
    let late =
        late.unwrap_or_else(|| text(&fixture.client().take(&fixture.name("main.classic")).message));
    assert_eq!(late, "retry");
}

fn at_least_once_waits_for_a_missing_queue_and_counts_what_it_holds(fixture: &Fixture) {
    let arguments =
        [&bucket_arguments("reject-publish")[..], &[("x-max-length", 1.into())]].concat();
    let bucket = fixture.queue_into(&fixture.name("main.classic"), "quorum", &arguments);
    let mut client = fixture.client();
    client.fill(&bucket, &["a", "b"]);
    client.await_ready(&bucket, 0);
    assert_eq!(client.publish(message(&bucket, "c")), Confirm::Nacked);

    let main = fixture.queue("main", "classic", &[]);

    client.await_ready(&main, 2);
}

fn a_missing_dead_letter_exchange_drops_in_silence(fixture: &Fixture) {
    let arguments = [("x-dead-letter-exchange", fixture.name("missing").into())];
    let queue = fixture.queue("q", "classic", &arguments);
    let mut client = fixture.client();
    client.fill(&queue, &["a"]);

    reject_next(&mut client, &queue);
    client.close();

    assert_eq!(fixture.client().get(&queue), None);
}

fn dead_lettering_grows_the_header_frame(fixture: &Fixture) {
    let dead = fixture.queue("dead", "classic", &[]);
    let queue = fixture.queue_into(&dead, "classic", &[]);
    let mut client = fixture.client();
    let sent = message_with(&queue, "a", |m| m.properties.headers = table(&[("k", "v".into())]));
    client.put(sent.clone());

    reject_next(&mut client, &queue);

    let grown = client.take(&dead).message.properties.frame_bytes() - sent.properties.frame_bytes();
    assert_eq!(grown, fixture.by_version(286 + 4 * queue.len(), 202 + 3 * queue.len()));
}

fn a_header_frame_that_grows_past_frame_max_is_still_kept(fixture: &Fixture) {
    let dead = fixture.queue("dead", "classic", &[]);
    let queue = fixture.queue_into(&dead, "classic", &[("x-message-ttl", 1.into())]);
    let mut client = fixture.client();
    let filler = "x".repeat(client.connection.frame_max() - 64);

    client
        .put(message_with(&queue, "a", |m| m.properties.headers = table(&[("k", filler.into())])));

    client.await_ready(&dead, 1);
}

conformance! {
    shared a_dead_letter_tells_where_it_died_and_loses_its_expiration,
    shared a_loop_with_a_reject_in_it_goes_on_and_is_counted,
    shared a_loop_with_no_reject_in_it_drops_the_message,
    shared a_republished_history_that_names_the_target_counts_only_on_3_10,
    shared a_classic_queue_loses_what_expires_into_a_full_queue,
    shared at_least_once_is_silently_off_without_reject_publish,
    shared at_least_once_keeps_what_expires_into_a_full_queue,
    shared at_least_once_waits_for_a_missing_queue_and_counts_what_it_holds,
    shared a_missing_dead_letter_exchange_drops_in_silence,
    shared dead_lettering_grows_the_header_frame,
    shared a_header_frame_that_grows_past_frame_max_is_still_kept,
}
