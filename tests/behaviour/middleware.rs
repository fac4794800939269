//! Middleware around handlers, and the trace context that follows a message.

use leveret::prelude::*;
use leveret::{Message, Middleware, OutcomeKind, Properties, Table};

use crate::harness::*;

on_every_harness! {
    the_services_middleware_runs_outside_a_subscribers_and_the_first_is_outermost,
    middleware_refuses_a_message_before_it_is_decoded,
    middleware_reads_and_replaces_the_outcome,
    a_panic_and_a_timeout_in_middleware_are_retries,
    only_the_services_middleware_sees_a_type_that_nobody_takes,
    a_kept_reply_goes_to_the_sender_of_the_later_request,
    each_member_of_a_batch_goes_through_alone_and_the_rest_are_handled_together,
    a_lock_around_a_batchs_members_splits_the_batch_and_does_not_hang,
    middleware_that_stops_waiting_drops_the_handler,
    a_member_that_was_refused_keeps_its_outcome_when_the_batch_panics,
    trace_context_follows_a_message_to_its_reply_its_retry_and_its_dead_letter,
    trace_context_follows_a_message_to_what_its_handler_emits_and_publishes,
}

type Seen = Recorded<String>;

/// Notes its name on the way in, and the outcome on the way out.
struct Named(&'static str, Seen);

impl Middleware for Named {
    async fn around(&self, _: &Context, next: Next<'_>) -> Outcome {
        self.1.add(format!("{} in", self.0));
        let outcome = next.run().await;
        self.1.add(format!("{} {:?}", self.0, outcome.kind()));
        outcome
    }
}

async fn tenants_only(cx: &Context, next: Next<'_>) -> Result<Outcome, Outcome> {
    cx.header_text("tenant").ok_or("no tenant").permanent()?;
    Ok(next.run().await)
}

fn errors(letters: &[Message]) -> Vec<&str> {
    letters.iter().map(|letter| header(letter, "x-leveret-error")).collect()
}

fn the_services_middleware_runs_outside_a_subscribers_and_the_first_is_outermost(
    harness: &mut dyn Harness,
) {
    async fn third(seen: State<Seen>, cx: &Context, next: Next<'_>) -> Outcome {
        Named("c", (*seen).clone()).around(cx, next).await
    }
    async fn fourth(seen: State<Seen>, cx: &Context, next: Next<'_>) -> Outcome {
        Named("d", (*seen).clone()).around(cx, next).await
    }
    #[subscriber("q", middleware = [third, fourth])]
    async fn handle(_: u8, seen: State<Seen>) {
        seen.add("handler".into());
    }
    let seen = Seen::new();
    let service = Service::new(config(q())).middleware(Named("a", seen.clone())).subscribe(handle);
    harness.start(service.middleware(Named("b", seen.clone())).state(seen.clone()));
    harness.publish(1);

    assert_eq!(harness.until_closed(1).counters.handled, 1);
    assert_eq!(
        seen.all().join(", "),
        "a in, b in, c in, d in, handler, d Ack, c Ack, b Ack, a Ack"
    );
}

fn middleware_refuses_a_message_before_it_is_decoded(harness: &mut dyn Harness) {
    #[subscriber("q", middleware = tenants_only)]
    async fn handle(n: u8, seen: State<Recorded<u8>>) {
        seen.add(n);
    }
    let seen = Recorded::<u8>::new();
    harness.start(Service::new(config(q())).state(seen.clone()).subscribe(handle));
    harness.publish("no number");
    harness.publish(1);
    harness.send(with_header(2, "tenant", "north"));

    harness.until_closed(3);
    assert_eq!(errors(&harness.until_queue_has("q.dlq", 2)), ["no tenant", "no tenant"]);
    assert_eq!(seen.all(), [2]);
}

fn middleware_reads_and_replaces_the_outcome(harness: &mut dyn Harness) {
    async fn judge(cx: &Context, next: Next<'_>) -> Outcome {
        let outcome = next.run().await;
        match (outcome.kind(), outcome.error()) {
            (OutcomeKind::Retry, Some(error)) => Outcome::dead_letter(format!("once: {error}")),
            (OutcomeKind::DeadLetter, _) if cx.body() == "ping" => Outcome::ack(),
            _ => outcome,
        }
    }
    let fail = |n: u8| async move { Err::<(), _>(format!("{n} failed")) };
    harness
        .start(Service::new(config(q())).middleware(judge).subscribe(Subscriber::new("q", fail)));
    harness.publish("ping");
    harness.publish(7);

    let counters = harness.until_closed(2).counters;
    assert_eq!((counters.handled, counters.retried), (1, 0));
    assert_eq!(errors(&harness.until_queue_has("q.dlq", 1)), ["once: 7 failed"]);
}

fn a_panic_and_a_timeout_in_middleware_are_retries(harness: &mut dyn Harness) {
    async fn faulty(cx: &Context, next: Next<'_>) -> Outcome {
        let outcome = next.run().await;
        assert!(cx.body() != "1", "the middleware broke");
        cx.sleep(HOUR).await;
        outcome
    }
    let subscriber = Subscriber::new("q", |_: u8| async {}).middleware(faulty);
    harness.start(Service::new(config(q().handler_timeout(millis(500)))).subscribe(subscriber));
    harness.publish(1);
    harness.until_queue_has("q.dlq", 1);
    harness.publish(2);

    let dead = harness.until_queue_has("q.dlq", 2);
    assert_eq!([0, 1].map(|n| header(&dead[n], "x-leveret-reason")), ["panic", "timeout"]);
    assert_eq!(harness.until_closed(4).counters.retried, 2);
}

fn only_the_services_middleware_sees_a_type_that_nobody_takes(harness: &mut dyn Harness) {
    let seen = Seen::new();
    let of_type = |name| {
        Subscriber::new("q", |_: u8| async {}).when_type(name).middleware(Named(name, seen.clone()))
    };
    let service = Service::new(config(q())).middleware(Named("all", seen.clone()));
    harness.start(service.subscribe(of_type("a")).subscribe(of_type("b")));
    for kind in ["b", "c"] {
        harness.send(message(1, Properties { kind: Some(kind.into()), ..Properties::default() }));
    }

    assert_eq!(header(&harness.until_queue_has("q.dlq", 1)[0], "x-leveret-reason"), "unknown_type");
    assert_eq!(seen.all().join(", "), "all in, b in, b Ack, all Ack, all in, all DeadLetter");
}

fn a_kept_reply_goes_to_the_sender_of_the_later_request(harness: &mut dyn Harness) {
    async fn cache(kept: State<Recorded<Outcome>>, _: &Context, next: Next<'_>) -> Outcome {
        if kept.all().is_empty() {
            kept.add(next.run().await);
        }
        kept.all().remove(0)
    }
    #[subscriber("q", reply, middleware = cache)]
    async fn echo(n: u8) -> u8 {
        n
    }
    harness.start(Service::new(config(q())).state(Recorded::<Outcome>::new()).subscribe(echo));
    for (n, sender) in [(1, "ann"), (2, "bob")] {
        harness.declare(sender);
        let (reply_to, correlation_id) = (Some(sender.into()), Some(sender.into()));
        harness.send(message(n, Properties { reply_to, correlation_id, ..Properties::default() }));

        let reply = harness.until_queue_has(sender, 1).remove(0);
        assert_eq!(reply.body, "1");
        assert_eq!(reply.properties.correlation_id.as_deref(), Some(sender));
    }
}

fn each_member_of_a_batch_goes_through_alone_and_the_rest_are_handled_together(
    harness: &mut dyn Harness,
) {
    async fn last_first(cx: &Context, next: Next<'_>) -> Outcome {
        cx.sleep(millis(10 * (6 - cx.delivery_tag()))).await;
        let outcome = next.run().await;
        outcome.error().map_or(outcome.clone(), |_| Outcome::dead_letter(cx.delivery_tag()))
    }
    #[subscriber("q", batch = (5, HOUR), reply = "out", middleware = [tenants_only, last_first])]
    async fn store(batch: Batch<u8>, seen: State<Recorded<Vec<u8>>>) -> Vec<Result<Reply<u8>, u8>> {
        seen.add(batch.to_vec());
        batch.into_iter().map(|n| if n == 3 { Err(n) } else { Ok(Reply::new(n)) }).collect()
    }
    let seen = Recorded::<Vec<u8>>::new();
    harness.declare("out");
    harness.start(Service::new(config(q())).state(seen.clone()).subscribe(store));
    harness.publish(1);
    for body in ["2", "3", "no number", "5"] {
        harness.send(with_header(body, "tenant", "north"));
    }

    assert_eq!(errors(&harness.until_queue_has("q.dlq", 3)), ["no tenant", "3", "4"]);
    let replies: Vec<_> = harness.until_queue_has("out", 2).into_iter().map(|it| it.body).collect();
    assert_eq!(replies, ["2", "5"]);
    assert_eq!(seen.all(), [[2, 3, 5]]);
}

fn a_lock_around_a_batchs_members_splits_the_batch_and_does_not_hang(harness: &mut dyn Harness) {
    async fn locked(lock: State<smol::lock::Mutex<()>>, _: &Context, next: Next<'_>) -> Outcome {
        let _held = lock.lock().await;
        next.run().await
    }
    #[subscriber("q", batch = (2, millis(200)), middleware = locked)]
    async fn store(batch: Batch<u8>, seen: State<Recorded<Vec<u8>>>) {
        seen.add(batch.to_vec());
    }
    let seen = Recorded::<Vec<u8>>::new();
    let service = Service::new(config(q())).state(smol::lock::Mutex::new(()));
    harness.start(service.state(seen.clone()).subscribe(store));
    (1..=2).for_each(|n| harness.publish(n));

    assert_eq!(harness.until_closed(2).counters.handled, 2);
    assert_eq!(seen.all(), [[1], [2]]);
}

fn middleware_that_stops_waiting_drops_the_handler(harness: &mut dyn Harness) {
    async fn impatient(seen: State<Seen>, cx: &Context, next: Next<'_>) -> Outcome {
        let give_up = async {
            while seen.all().is_empty() {
                cx.sleep(millis(5)).await;
            }
            Outcome::drop()
        };
        smol::future::or(next.run(), give_up).await
    }
    #[subscriber("q", batch = (2, HOUR), middleware = impatient)]
    async fn stuck(_: Batch<u8>, seen: State<Seen>, cx: &Context) {
        let _guard = seen.on_drop("dropped".into());
        seen.add("started".into());
        cx.sleep(HOUR).await;
    }
    let seen = Seen::new();
    harness.start(Service::new(config(q())).state(seen.clone()).subscribe(stuck));
    (1..=2).for_each(|n| harness.publish(n));

    assert_eq!(harness.until_closed(2).counters.dropped, 2);
    assert_eq!(seen.all(), ["started", "dropped"]);
}

fn a_member_that_was_refused_keeps_its_outcome_when_the_batch_panics(harness: &mut dyn Harness) {
    #[subscriber("q", batch = (2, HOUR), middleware = tenants_only)]
    async fn broken(_: Batch<u8>) {
        panic!("the handler broke");
    }
    harness.start(Service::new(config(q())).subscribe(broken));
    harness.publish(1);
    harness.send(with_header(2, "tenant", "north"));

    let counters = harness.until_closed(2).counters;
    assert_eq!((counters.dead_lettered, counters.retried), (1, 1));
    assert_eq!(errors(&harness.until_queue_has("q.dlq", 1)), ["no tenant"]);
}

fn trace_context_follows_a_message_to_its_reply_its_retry_and_its_dead_letter(
    harness: &mut dyn Harness,
) {
    #[subscriber("q", reply = "out")]
    async fn second_time_lucky(lucky: bool, cx: &Context) -> Result<u32, &'static str> {
        Some(cx.attempt()).filter(|&attempt| lucky && attempt == 2).ok_or("no luck")
    }
    let context = [
        ("traceparent", TRACEPARENT),
        ("tracestate", "shop=7,rojo=00f067aa"),
        ("baggage", "tenant=north;level=2"),
    ];
    let headers = Table::from(context.map(|(name, text)| (name.into(), text.into())));
    harness.declare("out");
    harness.start(Service::new(config(q())).subscribe(second_time_lucky));
    for lucky in [true, false] {
        harness.send(message(lucky, Properties { headers: headers.clone(), ..Default::default() }));
    }

    assert_eq!(harness.until_queue_has("out", 1)[0].properties.headers, headers);
    let letter = harness.until_queue_has("q.dlq", 1).remove(0);
    assert_eq!(context.map(|(name, _)| (name, header(&letter, name))), context);
}

fn trace_context_follows_a_message_to_what_its_handler_emits_and_publishes(
    harness: &mut dyn Harness,
) {
    #[subscriber("q", reply = "out")]
    async fn fan_out(_: u8, cx: &Context) -> Result<Emit, Outcome> {
        cx.publisher().publish(Publish::to_queue("out", 1)).await?;
        Ok(Emit::new().publish(Publish::to_queue("out", 2)).reply(Reply::new(3)))
    }
    harness.declare("out");
    harness.start(Service::new(config(q())).subscribe(fan_out));
    harness.send(with_header(0, "traceparent", TRACEPARENT));
    harness.send(with_header(0, "traceparent", "00-malformed"));

    let sent = harness.until_queue_has("out", 6);
    let traced = sent.iter().filter(|it| it.properties.headers.contains_key("traceparent"));
    let traced: Vec<_> = traced.map(|it| (it.body[0], header(it, "traceparent"))).collect();
    assert_eq!(traced, b"123".map(|body| (body, TRACEPARENT)));
}

#[test]
fn middleware_whose_state_is_missing_fails_before_the_service_connects() {
    async fn needy(_: State<u64>, _: &Context, next: Next<'_>) -> Outcome {
        next.run().await
    }
    let service = Service::new(config(q())).subscribe(Subscriber::new("q", |_: u8| async {}));
    let runtime = leveret::runtime::Smol::new().unwrap();
    let error = smol::block_on(service.middleware(needy).serve_over(runtime, embedded()));
    let error = error.unwrap_err().to_string();
    assert!(error.contains("its middleware takes State<u64>, which Service::state was not given"));
}
