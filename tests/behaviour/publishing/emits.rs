use leveret::codec::Postcard;

use super::*;

on_every_harness! {
    emitted_values_of_several_types_and_the_reply_arrive_before_the_ack,
    an_emit_uses_the_subscribers_codec_and_needs_nobody_to_reply_to,
    one_unroutable_message_retries_the_whole_emit,
    an_emit_that_is_too_long_or_cannot_be_encoded_sends_nothing,
    a_batch_emits_for_each_message_and_never_once_for_all,
}

fn emitted_values_of_several_types_and_the_reply_arrive_before_the_ack(harness: &mut dyn Harness) {
    #[subscriber("q")]
    async fn ship(n: u32) -> Result<Emit, Outcome> {
        let reply = Reply::new(true).priority(4).persistent(false);
        Ok(Emit::new().reply(reply).publish(out(n)).publish(out("shipped").kind("note")))
    }
    start(harness, Service::new(config(q())).subscribe(ship));
    let mut request = with_header(7, "traceparent", TRACEPARENT);
    request.properties.reply_to = Some("out".into());
    request.properties.correlation_id = Some("c-1".into());
    harness.send(request);

    assert_eq!(harness.until_closed(1).counters.handled, 1);
    let sent = harness.messages("out");
    assert_eq!(sent.iter().map(|it| &it.body).collect::<Vec<_>>(), ["7", "\"shipped\"", "true"]);
    assert!(sent.iter().all(|it| header(it, "traceparent") == TRACEPARENT));
    let marks = |it: &Message| {
        (it.properties.correlation_id.clone(), it.properties.priority, it.properties.delivery_mode)
    };
    assert_eq!(marks(&sent[1]), (None, None, Some(2)));
    assert_eq!(marks(&sent[2]), (Some("c-1".into()), Some(4), Some(1)));
}

fn an_emit_uses_the_subscribers_codec_and_needs_nobody_to_reply_to(harness: &mut dyn Harness) {
    let count = async |n: u8| (0..n).map(out).collect::<Emit<_>>().reply(Reply::new(()));
    start(
        harness,
        Service::new(config(q())).subscribe(Subscriber::new("q", count).codec(Postcard)),
    );
    ["\0", "\x02"].into_iter().for_each(|n| harness.publish(n));

    let counters = harness.until_closed(2).counters;
    assert_eq!((counters.handled, counters.undeliverable), (2, 2));
    assert_eq!(
        harness.messages("out").iter().map(|it| &it.body).collect::<Vec<_>>(),
        ["\0", "\x01"]
    );
}

fn one_unroutable_message_retries_the_whole_emit(harness: &mut dyn Harness) {
    let both = async |n: u8| Emit::new().publish(out(n)).publish(Publish::to_queue("nowhere", n));
    start(harness, Service::new(config(q())).subscribe(Subscriber::new("q", both)));
    harness.publish(7);

    harness.until_queue_has("q.dlq", 1);
    assert_eq!((numbers(&harness.messages("out")), harness.q().counters.handled), (vec![7, 7], 0));
}

fn an_emit_that_is_too_long_or_cannot_be_encoded_sends_nothing(harness: &mut dyn Harness) {
    #[subscriber("q")]
    async fn emit(n: u32) -> Emit {
        match n {
            0 => Emit::new().publish(out(0)).publish(out(BTreeMap::from([((1, 2), 3)]))),
            1 => Emit::new().publish(out(0)).publish(out(0).app_id("a".repeat(256))),
            _ => (0..n).map(out).collect(),
        }
    }
    start(harness, Service::new(config(q())).subscribe(emit));
    [0, 1, 1_025, 1_024].into_iter().for_each(|n| harness.publish(n));

    assert_eq!(harness.until_closed(4).counters.handled, 1);
    assert_eq!(numbers(&harness.messages("out")), Vec::from_iter(0..1_024));
    let dead = harness.messages("q.dlq");
    let causes = ["message 2 cannot be encoded", "over 255 bytes", "emits 1025 messages"];
    assert_eq!(dead.len(), causes.len());
    for (letter, cause) in dead.iter().zip(causes) {
        assert!(header(letter, "x-leveret-error").contains(cause), "{letter:?}");
    }
}

fn a_batch_emits_for_each_message_and_never_once_for_all(harness: &mut dyn Harness) {
    async fn each(batch: Batch<u32>) -> Vec<Emit> {
        batch.into_iter().map(|n| Emit::new().publish(out(n))).collect()
    }
    async fn once(batch: Batch<u32>) -> Emit {
        batch.into_iter().map(out).collect()
    }
    let service = Service::new(config(q()).queue(leveret::config::Queue::new("each")))
        .subscribe(Subscriber::new("q", once).batch(2, millis(5)))
        .subscribe(Subscriber::new("each", each).batch(2, millis(5)));
    start(harness, service);
    for n in 1..=2 {
        harness.publish(0);
        harness.send(Message { routing_key: "each".into(), ..message(n, Properties::default()) });
    }

    let dead = harness.until_queue_has("q.dlq", 2);
    assert!(header(&dead[0], "x-leveret-error").contains("an `Emit` for each message"));
    assert_eq!(numbers(&harness.until_queue_has("out", 2)), [1, 2]);
}
