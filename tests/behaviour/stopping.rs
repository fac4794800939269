use leveret::ErrorKind;
use leveret::prelude::*;
use leveret::snapshot::QueueState;

use crate::harness::*;

on_every_harness! {
    a_shutdown_finishes_running_handlers_and_gives_the_rest_back,
    the_deadline_drops_a_handler_and_its_message_stays_in_the_queue,
    a_fatal_outcome_stops_every_queue_before_another_handler_starts,
}

fn a_shutdown_finishes_running_handlers_and_gives_the_rest_back(harness: &mut dyn Harness) {
    let gate = Recorded::<()>::new();
    harness.start(Service::new(config(q().concurrency(2))).state(gate.clone()).subscribe(gated));
    (0..5).for_each(|n| harness.publish(n));
    let full = |q: leveret::snapshot::Stages| (q.running, q.buffered) == (2, 3);
    harness.until("two running", |harness| full(harness.q().deliveries));

    harness.handle().shutdown();
    harness.until_queue_has("q", 3);
    assert!(!harness.handle().is_ready());
    assert_eq!(harness.q().reason.unwrap(), "stopping after 2 handlers and 0 publishes");
    gate.add(());

    let report = harness.until_ended().unwrap();
    assert_eq!((report.finished, report.left, report.interrupted), (2, 3, 0));
    assert_eq!((harness.messages("q").len(), harness.q().state), (3, QueueState::Stopped));
}

fn the_deadline_drops_a_handler_and_its_message_stays_in_the_queue(harness: &mut dyn Harness) {
    let config = config(q()).shutdown_timeout(millis(300));
    harness.start(Service::new(config).state(Recorded::<()>::new()).subscribe(gated));
    harness.publish(1);
    harness.until("a handler", |harness| harness.q().deliveries.running == 1);

    harness.handle().shutdown();

    let report = harness.until_ended().unwrap();
    assert_eq!((report.finished, report.left, report.interrupted), (0, 1, 1));
    assert_eq!(harness.until_queue_has("q", 1)[0].body, "1");
}

fn a_fatal_outcome_stops_every_queue_before_another_handler_starts(harness: &mut dyn Harness) {
    #[subscriber("q", codec = leveret::codec::Text)]
    async fn fatal(why: String, calls: State<Recorded<()>>, cx: &Context) -> Outcome {
        calls.add(());
        cx.sleep(millis(50)).await;
        Outcome::fatal(why)
    }
    let calls = Recorded::<()>::new();
    let bystander = Subscriber::new("other", async |_: u8| ());
    harness.start(
        Service::new(config(q())).state(calls.clone()).subscribe(fatal).subscribe(bystander),
    );
    (0..3).for_each(|_| harness.publish("disk\x1b[2J full"));

    let error = harness.until_ended().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fatal);
    assert_eq!(error.to_string(), r#"a fatal outcome on queue "q": "disk\u{1b}[2J full""#);
    assert_eq!((calls.all().len(), harness.until_queue_has("q", 3).len()), (1, 3));
}
