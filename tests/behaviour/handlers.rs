use leveret::codec::{Postcard, Text};
use leveret::config::{Binding, Partition};
use leveret::prelude::*;
use leveret::{Handler, Message, Properties, Value};

use crate::harness::*;

on_every_harness! {
    a_handler_sees_its_route_headers_and_properties,
    a_closure_and_a_handler_type_serve_queues_named_at_run_time,
    each_type_of_message_goes_to_its_own_handler_and_codec,
    a_header_selects_by_number_at_any_width_or_as_text,
    a_key_keeps_its_order_across_a_retry_and_holds_up_no_other,
    a_key_function_that_panics_loses_nothing,
    the_window_fills_as_the_plan_says_and_the_snapshot_shows_it,
}

fn a_handler_sees_its_route_headers_and_properties(harness: &mut dyn Harness) {
    #[subscriber("q")]
    async fn look(look: u32, seen: State<Recorded<(u32, Context)>>, cx: &Context) {
        seen.add((look, cx.clone()));
    }
    let seen = Recorded::<(u32, Context)>::new();
    let config = config(q().binding(Binding::topic("shop", "order.*")));
    harness.start(Service::new(config).state(seen.clone()).subscribe(look));

    let mut sent = with_header(7, "weight", 1.5f64);
    (sent.exchange, sent.routing_key) = ("shop".into(), "order.new".into());
    sent.properties.correlation_id = Some("c".into());
    (sent.properties.priority, sent.properties.app_id) = (Some(3), Some("till".into()));
    harness.send(sent);
    harness.until_closed(1);

    let [(7, cx)] = &seen.all()[..] else { panic!("{:?}", seen.all()) };
    assert_eq!((cx.queue(), cx.exchange(), cx.routing_key()), ("q", "shop", "order.new"));
    assert_eq!((cx.attempt(), cx.delivery_tag(), cx.redelivered()), (1, 1, false));
    assert_eq!(cx.header("weight").as_deref(), Some(&Value::F64(1.5)));
    assert_eq!(cx.header("priority").and_then(|priority| priority.as_i64()), Some(3));
    assert_eq!((cx.header_text("correlation-id"), cx.header("absent")), (Some("c"), None));
    assert_eq!((cx.properties().app_id.as_deref(), &cx.body()[..]), (Some("till"), &b"7"[..]));
}

fn a_closure_and_a_handler_type_serve_queues_named_at_run_time(harness: &mut dyn Harness) {
    struct Echo(Recorded<String>);
    impl Handler for Echo {
        type Message = String;
        type Output = ();

        async fn handle(&self, line: String, cx: &Context) {
            self.0.add(format!("{line} from {}", cx.queue()));
        }
    }
    let seen = Recorded::new();
    let closure = |n: u8, cx: Context, seen: State<Recorded<String>>| async move {
        seen.add(format!("{n} from {}", cx.queue()));
    };
    let service = Service::new(config(q())).state(seen.clone());
    let echo = Subscriber::new(format!("lines.{}", 2), Echo(seen.clone())).codec(Text);
    harness.start(service.subscribe(Subscriber::new("q", closure)).subscribe(echo));

    harness.publish(1);
    harness.until_closed(1);
    harness.send(Message { routing_key: "lines.2".into(), ..message("hi", Properties::default()) });
    harness.until("both calls", |_| seen.all().len() == 2);
    assert_eq!(seen.all(), ["1 from q", "hi from lines.2"]);
}

fn each_type_of_message_goes_to_its_own_handler_and_codec(harness: &mut dyn Harness) {
    #[subscriber("q", type = "named")]
    async fn named(name: String, seen: State<Recorded<String>>) {
        seen.add(name);
    }
    #[subscriber("q", type = "counted", codec = Postcard)]
    async fn counted(count: u8, seen: State<Recorded<String>>) {
        seen.add(count.to_string());
    }
    let seen = Recorded::<String>::new();
    harness
        .start(Service::new(config(q())).state(seen.clone()).subscribe(named).subscribe(counted));

    for (body, kind) in
        [("\"hay\"", Some("named")), ("A", Some("counted")), ("1", Some("new")), ("2", None)]
    {
        harness.send(message(
            body,
            Properties { kind: kind.map(Into::into), ..Properties::default() },
        ));
    }
    let dead = harness.until_queue_has("q.dlq", 2);

    assert_eq!(seen.all(), ["hay", "65"]);
    assert_eq!(header(&dead[0], "x-leveret-reason"), "unknown_type");
    assert_eq!(
        header(&dead[0], "x-leveret-error"),
        "no handler takes \"new\" in the type property"
    );
    assert_eq!(header(&dead[1], "x-leveret-error"), "the type property is missing");
}

fn a_header_selects_by_number_at_any_width_or_as_text(harness: &mut dyn Harness) {
    #[subscriber("q", header = ("schema", 2))]
    async fn second(_: u8) {}
    harness.start(Service::new(config(q())).subscribe(second));

    for schema in [Value::U8(2), Value::I64(2), "2".into(), Value::I32(3)] {
        harness.send(with_header(0, "schema", schema));
    }
    let counters = harness.until_closed(4).counters;
    assert_eq!((counters.handled, counters.dead_lettered), (3, 1));
}

fn a_key_keeps_its_order_across_a_retry_and_holds_up_no_other(harness: &mut dyn Harness) {
    #[subscriber("q")]
    async fn first_waits_for_the_other_key(
        id: u8,
        done: State<Recorded<u8>>,
        cx: &Context,
    ) -> Outcome {
        while id == 1 && !done.all().contains(&3) {
            cx.sleep(millis(1)).await;
        }
        if id == 1 && cx.attempt() == 1 {
            return Outcome::retry();
        }
        done.add(id);
        Outcome::ack()
    }
    let done = Recorded::<u8>::new();
    let config = config(q().concurrency(4).partition_by(Partition::header("user")));
    harness
        .start(Service::new(config).state(done.clone()).subscribe(first_waits_for_the_other_key));

    for (id, user) in [(1, "ann"), (2, "ann"), (3, "bob")] {
        harness.send(with_header(id, "user", user));
    }
    assert_eq!(harness.until_closed(3).counters.retried_in_place, 1);
    assert_eq!(done.all(), [3, 1, 2]);
}

fn a_key_function_that_panics_loses_nothing(harness: &mut dyn Harness) {
    let config = config(q().partition_with(|message| Some(message.body[3])));
    harness.start(Service::new(config).subscribe(Subscriber::new("q", async |_: u32| ())));
    harness.publish(1);
    harness.publish(1000);
    assert_eq!(harness.until_closed(2).counters.handled, 2);
}

fn the_window_fills_as_the_plan_says_and_the_snapshot_shows_it(harness: &mut dyn Harness) {
    let config = config(q().concurrency(4).prefetch_count(12).delivery_buffer_capacity(6));
    let started = Recorded::<u8>::new();
    let wait = |id: u8, started: State<Recorded<u8>>, cx: Context| async move {
        started.add(id);
        cx.sleep(HOUR).await;
    };
    let service = Service::new(config.shutdown_timeout(millis(50))).state(started.clone());
    harness.start(service.subscribe(Subscriber::new("q", wait)));

    (0..20).for_each(|id| harness.publish(id));
    harness.until("a full window", |harness| {
        harness.q().counters.received == 12 && started.all().len() == 4
    });

    let snapshot = serde_json::to_value(harness.handle().snapshot()).unwrap();
    let stages = serde_json::json!({
        "held": 2, "buffered": 6, "running": 4, "waiting": 0, "publishing": 0, "settling": 0,
    });
    assert_eq!(snapshot["queues"][0]["deliveries"], stages);
    assert_eq!(snapshot["queues"][0]["state"], "consuming");
    assert_eq!(harness.messages("q").len(), 8);
}
