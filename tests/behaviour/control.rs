//! Pausing, resuming and changing limits while a service runs.

use leveret::config::{Breaker, FlightRecorder, Partition};
use leveret::prelude::*;
use leveret::snapshot::{Bottleneck, Intake, QueueState};
use leveret::{QueueHandle, Snapshot};

use crate::harness::*;

on_every_harness! {
    a_pause_lets_running_handlers_settle_and_leaves_the_rest_in_the_queue,
    concurrency_and_the_prefetch_count_change_while_messages_flow,
    a_limit_out_of_range_is_refused_and_changes_nothing,
    the_rate_limit_spaces_handlers_until_it_is_lifted,
    the_breaker_trips_probes_and_resumes,
    the_diagnosis_names_permits_then_a_key_then_no_work,
    a_recording_outlasts_its_service_holds_no_text_and_replays,
}

fn start_gated(
    harness: &mut dyn Harness,
    config: Config,
    messages: u8,
) -> (QueueHandle, Recorded<()>) {
    let gate = Recorded::<()>::new();
    harness.start(Service::new(config).state(gate.clone()).subscribe(gated));
    (0..messages).for_each(|n| harness.publish(n));
    (harness.handle().queue("q").unwrap(), gate)
}

fn a_pause_lets_running_handlers_settle_and_leaves_the_rest_in_the_queue(
    harness: &mut dyn Harness,
) {
    let (queue, gate) = start_gated(harness, config(q().concurrency(2)), 5);
    harness.until("two running", |harness| harness.q().deliveries.running == 2);

    queue.pause();
    assert_eq!(harness.q().reason.unwrap(), "pausing after 2 handlers");
    gate.add(());
    harness.until_queue_has("q", 3);
    harness.cut();
    (0..20).for_each(|_| harness.tick());

    let paused = queue.snapshot();
    assert_eq!((paused.state, paused.counters.handled), (QueueState::Paused, 2));
    assert!(!harness.handle().is_ready());
    queue.resume();
    harness.until("all handled", |harness| harness.q().counters.handled == 5);
    assert!(harness.handle().is_ready());
}

fn concurrency_and_the_prefetch_count_change_while_messages_flow(harness: &mut dyn Harness) {
    let (queue, gate) = start_gated(harness, config(q()), 200);
    harness.until("a full window", |harness| harness.q().deliveries.open() == 10);

    queue.set_concurrency(8 * queue.snapshot().limits.concurrency).unwrap();
    harness.until("eight running", |harness| harness.q().deliveries.running == 8);
    queue.set_prefetch_count(600).unwrap();
    assert_eq!(harness.q().intake, Intake::Resizing);
    assert_eq!(harness.q().diagnosis.advice, "a new prefetch_count waits for 8 handlers to end");
    gate.add(());

    harness.until("all handled", |harness| harness.q().counters.handled == 200);
    let q = harness.q();
    assert_eq!((q.generation, q.limits.prefetch_count), (2, 600));
    assert!((2..=10).contains(&q.counters.returned), "at most one window goes back: {q}");
}

fn a_limit_out_of_range_is_refused_and_changes_nothing(harness: &mut dyn Harness) {
    let (queue, _) = start_gated(harness, config(q()), 0);
    let before = harness.q().limits;

    let errors =
        [queue.set_concurrency(0), queue.set_prefetch_count(5000), queue.set_rate_limit(f64::NAN)];

    assert_eq!(
        errors.map(|error| error.unwrap_err().to_string()),
        [
            "queue \"q\": concurrency = 0: must be a whole number from 1 to 1024",
            "queue \"q\": prefetch_count = 5000: must be a whole number from 1 to 4096",
            "queue \"q\": rate_limit = NaN: must be a number of messages a second, from 0.01 to 1000000",
        ]
    );
    assert_eq!(harness.q().limits, before);
    assert!(harness.handle().queue("other").is_none());
}

fn the_rate_limit_spaces_handlers_until_it_is_lifted(harness: &mut dyn Harness) {
    let (queue, gate) = start_gated(harness, config(q().rate_limit(0.01).rate_burst(2)), 5);
    gate.add(());
    harness.until("all arrive", |harness| harness.q().counters.received == 5);

    harness.until_closed(2);
    (0..20).for_each(|_| harness.tick());

    let q = harness.q();
    assert_eq!((q.counters.handled, q.diagnosis.limit), (2, Bottleneck::RateLimit));
    assert_eq!(q.diagnosis.advice, "messages wait for the rate limit: raise rate_limit from 0.01");
    assert!(q.oldest_unacked >= Some(millis(40)));
    assert!(serde_json::to_value(&q).unwrap()["oldest_unacked_ms"].as_u64() >= Some(40));
    queue.clear_rate_limit();
    assert_eq!(harness.until_closed(5).oldest_unacked, None);
}

fn the_breaker_trips_probes_and_resumes(harness: &mut dyn Harness) {
    #[subscriber("q")]
    async fn needs_a_database(_: u8, is_up: State<Recorded<()>>) -> Result<(), &'static str> {
        is_up.all().pop().ok_or("the database is down")
    }
    let is_up = Recorded::<()>::new();
    let retry = leveret::config::Retry::new().attempts(100).delays([millis(10)]);
    let breaker = Breaker::new().failures(3).pause(millis(10)).max_pause(millis(20));
    let service = Service::new(config(q().retry(retry).breaker(breaker)));
    harness.start(service.state(is_up.clone()).subscribe(needs_a_database));

    (0..30).for_each(|n| harness.publish(n));
    harness.until("two failed probes", |harness| harness.q().counters.retried >= 5);
    let q = harness.q();
    assert_eq!((q.state, q.diagnosis.limit), (QueueState::Paused, Bottleneck::Breaker));
    is_up.add(());

    harness.until("all handled", |harness| harness.q().counters.handled == 30);
    assert_eq!((harness.q().counters.breaker_trips, harness.q().intake), (1, Intake::Open));
}

fn the_diagnosis_names_permits_then_a_key_then_no_work(harness: &mut dyn Harness) {
    let queue = q().partition_by(Partition::header("key"));
    let (queue, gate) = start_gated(harness, config(queue), 0);
    ["a", "b", "a", "a"].into_iter().for_each(|key| harness.send(with_header(1, "key", key)));
    let names =
        |limit| move |harness: &mut (dyn Harness + '_)| harness.q().diagnosis.limit == limit;

    harness.until("permits named", names(Bottleneck::Permits));
    assert_eq!(harness.q().diagnosis.setting.unwrap(), "concurrency");
    queue.set_concurrency(4).unwrap();
    harness.until("a key named", names(Bottleneck::Key));
    gate.add(());
    harness.until("no work named", names(Bottleneck::NoWork));

    let json = serde_json::to_string(&harness.handle().snapshot()).unwrap();
    assert!(json.contains(r#""limit":"no_work""#), "{json}");
    serde_json::from_str::<Snapshot>(&json).unwrap();
}

fn a_recording_outlasts_its_service_holds_no_text_and_replays(harness: &mut dyn Harness) {
    let config = config(q().concurrency(4)).flight_recorder(FlightRecorder::new().bytes(4096));
    let (queue, gate) = start_gated(harness, config, 200);
    gate.add(());
    queue.set_prefetch_count(100).unwrap();
    harness.until("all handled", |harness| harness.q().counters.handled == 200);
    harness.send(with_header("secret body", "secret name", "secret value"));
    harness.until_queue_has("q.dlq", 1);
    harness.handle().shutdown();
    harness.until_ended().unwrap();

    let recording = harness.handle().recording().unwrap();

    recording.replay().unwrap();
    assert!(recording.steps().any(|step| step.text.ends_with("fails for good (undecodable)")));
    assert!(!recording.encode().windows(6).any(|bytes| bytes == b"secret"));
}
