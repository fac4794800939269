use leveret::Value;
use leveret::prelude::*;

use crate::harness::*;

on_every_harness! {
    each_failure_reaches_the_dead_letter_queue_with_its_reason_and_tries,
    a_handler_that_runs_out_of_time_is_dropped_and_tried_again,
    a_destructor_that_panics_does_not_end_the_worker,
    a_cut_cancels_handlers_and_drops_those_that_do_not_listen,
}

fn each_failure_reaches_the_dead_letter_queue_with_its_reason_and_tries(harness: &mut dyn Harness) {
    #[subscriber("q")]
    async fn fail(how: String) -> Result<(), Outcome> {
        match how.as_str() {
            "error" => Err("busy")?,
            "permanent" => Err("no such user").permanent(),
            "panic" => panic!("oh {}", "no"),
            _ => Err(Outcome::retry()),
        }
    }
    harness.start(Service::new(config(q())).subscribe(fail));

    let undecodable = "EOF while parsing a value at line 1 column 0 \
        (reading alloc::string::String with leveret::codec::Json)";
    let cases = [
        ("\"error\"", "error", Some("busy"), 2),
        ("\"permanent\"", "dead_letter", Some("no such user"), 1),
        ("\"panic\"", "panic", Some("oh no"), 2),
        ("\"retry\"", "retry", None, 2),
        ("", "undecodable", Some(undecodable), 1),
    ];
    cases.iter().for_each(|(body, ..)| harness.publish(body));
    let dead = harness.until_queue_has("q.dlq", cases.len());

    for (body, reason, error, tries) in cases {
        let headers = &dead.iter().find(|letter| letter.body == body).unwrap().properties.headers;
        assert_eq!(headers["x-leveret-reason"], reason.into());
        assert_eq!(headers.get("x-leveret-error").and_then(Value::as_str), error);
        assert_eq!(headers["x-leveret-attempt"], Value::I64(tries));
    }
    let counters = harness.until_closed(8).counters;
    assert_eq!((counters.retried, counters.dead_lettered, counters.received), (3, 5, 8));
}

fn a_handler_that_runs_out_of_time_is_dropped_and_tried_again(harness: &mut dyn Harness) {
    #[subscriber("q")]
    async fn hang(_: u8, dropped: State<Recorded<u32>>, cx: &Context) {
        let _guard = dropped.on_drop(cx.attempt());
        cx.sleep(HOUR).await;
    }
    let dropped = Recorded::<u32>::new();
    let config = config(q().handler_timeout(millis(200)));
    harness.start(Service::new(config).state(dropped.clone()).subscribe(hang));

    harness.publish(0);
    assert_eq!(header(&harness.until_queue_has("q.dlq", 1)[0], "x-leveret-reason"), "timeout");
    assert_eq!(dropped.all(), [1, 2]);
}

fn a_destructor_that_panics_does_not_end_the_worker(harness: &mut dyn Harness) {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    #[subscriber("q")]
    async fn hang_once(_: u8, cx: &Context) {
        if cx.attempt() == 1 {
            let _guard = PanicsOnDrop;
            cx.sleep(HOUR).await;
        }
    }
    harness.start(Service::new(config(q().handler_timeout(millis(200)))).subscribe(hang_once));
    harness.publish(0);
    assert_eq!(harness.until_closed(2).counters.handled, 1);
}

fn a_cut_cancels_handlers_and_drops_those_that_do_not_listen(harness: &mut dyn Harness) {
    #[subscriber("q")]
    async fn wait(listens: bool, events: State<Recorded<&'static str>>, cx: &Context) {
        if cx.redelivered() {
            events.add(if cx.is_cancelled() { "cancelled again" } else { "again" });
        } else if listens {
            events.add("started");
            cx.cancelled().await;
            events.add("cancelled");
        } else {
            let _guard = events.on_drop("dropped");
            events.add("started");
            cx.sleep(HOUR).await;
        }
    }
    let events = Recorded::<&str>::new();
    let config = config(q().concurrency(4).recovery_grace(millis(500)));
    harness.start(Service::new(config).state(events.clone()).subscribe(wait));
    harness.publish(true);
    harness.publish(false);
    harness.until("two handlers", |_| events.all().len() == 2);

    harness.cut();

    let counters = harness.until_closed(4).counters;
    assert_eq!(events.all()[2..], ["cancelled", "dropped", "again", "again"]);
    assert_eq!((counters.abandoned, counters.stale, counters.handled), (2, 2, 2));
}
