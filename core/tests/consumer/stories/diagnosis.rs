//! What limits a queue. A flow must give the right reading at least nine times in ten.

use leveret_core::consumer::Bottleneck;

use crate::flow::{ERROR, Flow, REPLY};
use crate::script::settings::span;
use crate::script::{consuming, fresh};

const ENDLESS: u64 = 20_000;

fn flow(options: &str, backlog: u64, round_trip: &str, handler_time: &str) -> Flow {
    let mut flow = Flow::new(options, backlog);
    (flow.round_trip, flow.handler_time) = (span(round_trip), span(handler_time));
    flow
}

#[track_caller]
fn assert_reads(mut flow: Flow, bottleneck: Bottleneck) {
    let readings = flow.readings_of(bottleneck);
    assert!(readings >= 90, "{readings} readings of {bottleneck:?}");
}

#[test]
fn a_window_that_is_all_on_the_wire_is_told_from_a_trickle() {
    assert_reads(flow("prefetch=10", ENDLESS, "100ms", "1ms"), Bottleneck::Prefetch);

    let mut trickle = flow("prefetch=10", 0, "100ms", "1ms");
    trickle.produce_every("20ms");
    assert_reads(trickle, Bottleneck::NoWork);
}

#[test]
fn a_producer_that_outruns_the_window_is_seen_though_its_messages_come_one_by_one() {
    let mut flow = flow("prefetch=10", 0, "100ms", "1ms");
    flow.produce_every("9ms");
    assert_reads(flow, Bottleneck::Prefetch);
}

#[test]
fn a_backlog_that_has_been_drained_is_no_work() {
    assert_reads(flow("prefetch=10", 50, "100ms", "1ms"), Bottleneck::NoWork);
}

#[test]
fn a_window_smaller_than_the_permits_is_the_limit_however_long_handlers_take() {
    for handler_time in ["1ms", "20ms", "300ms"] {
        assert_reads(flow("concurrency=50", ENDLESS, "2ms", handler_time), Bottleneck::Prefetch);
    }
}

#[test]
fn slow_handlers_are_limited_by_permits_though_the_window_is_full_too() {
    for settings in ["concurrency=4", "concurrency=4 rate=1ms*1", "batch=3", "keyed"] {
        assert_reads(flow(settings, ENDLESS, "2ms", "20ms"), Bottleneck::Permits);
    }
}

#[test]
fn the_rate_limit_is_named_whether_or_not_a_handler_is_running() {
    for settings in ["rate=30ms*1", "concurrency=9 rate=10ms*5"] {
        assert_reads(flow(settings, ENDLESS, "2ms", "20ms"), Bottleneck::RateLimit);
    }
}

#[test]
fn busy_keys_are_named_and_so_is_a_buffer_that_they_fill() {
    for (buffer, bottleneck) in [(10, Bottleneck::Key), (3, Bottleneck::Buffer)] {
        let mut flow = flow(&format!("keyed concurrency=4 buffer={buffer}"), ENDLESS, "2ms", "9ms");
        flow.keys = 1;
        assert_reads(flow, bottleneck);
    }
}

#[test]
fn slow_confirms_are_named() {
    let mut flow = flow("concurrency=4", ENDLESS, "2ms", "1ms");
    (flow.verdict, flow.confirm_time) = (|_| REPLY, span("100ms"));
    assert_reads(flow, Bottleneck::Confirms);
}

#[test]
fn retries_that_fill_the_window_or_hold_the_keys_are_named() {
    for settings in ["reject", "keyed"] {
        let mut flow = flow(settings, ENDLESS, "2ms", "1ms");
        (flow.verdict, flow.keys) = (|_| ERROR, 2);
        assert_reads(flow, Bottleneck::Retries);
    }
}

#[test]
fn a_batch_that_waits_for_company_is_named() {
    let story = "
        show bottleneck -> NoWork
        deliver 1
        show bottleneck -> Batch
    ";
    consuming("batch=3 batch-wait=1s", story);
}

#[test]
fn a_queue_that_takes_nothing_says_why() {
    let story = "
        poll            -> consumer Connect
        show bottleneck -> NotConsuming
        open consumer
        deliver 1 2     -> start 1
        set prefetch=2
        show bottleneck -> NotConsuming
        finish 1 error  -> forget, consumer Close
        show bottleneck -> Breaker
        pause
        show bottleneck -> Paused
        shutdown
        show bottleneck -> NotConsuming
    ";
    fresh("reject breaker=1*1s..1s", story);
}

#[test]
fn a_window_counts_as_full_from_three_quarters_and_until_it_could_have_been_refilled() {
    let story = "
        deliver 1 2 3 4 5 -> start 1, start 2, start 3, start 4, start 5
        show bottleneck   -> NoWork
        deliver 6         -> start 6
        show bottleneck   -> Prefetch
        deliver 7 8       -> start 7, start 8
        pass 1s
        finish 1 ack      -> ack 1
        pass 50ms
        show bottleneck   -> Prefetch
        pass 1ms
        show bottleneck   -> NoWork
    ";
    consuming("concurrency=9 prefetch=8", story);
}

#[test]
fn deliveries_a_round_trip_apart_do_not_add_up_to_a_window() {
    let story = "
        deliver 1       -> start 1
        finish 1 ack    -> ack 1
        deliver 2       -> start 2
        show bottleneck -> NoWork
    ";
    consuming("prefetch=2", story);
}

#[test]
fn permits_are_not_blamed_for_the_first_moments_of_a_clump() {
    let story = "
        deliver 1            -> start 1
        deliver 2
        show bottleneck      -> NoWork
        pass 3ms
        show bottleneck      -> Permits
        quietly finish 1 ack
        show bottleneck      -> Permits
    ";
    consuming("", story);
}

#[test]
fn a_key_that_is_at_work_is_named_before_a_retry_that_waits() {
    let story = "
        deliver 1 2 key=a -> start 1
        deliver 3 key=b   -> start 3
        finish 3 error
        show bottleneck   -> Key
        finish 1 reply    -> publisher Connect
        show bottleneck   -> Key
    ";
    consuming("keyed concurrency=4", story);
}
