//! Pausing and resuming.

use leveret_core::consumer::{Control, Input};

use crate::flow::Flow;
use crate::script::settings::span;
use crate::script::{consuming, fresh, publishing};

#[test]
fn running_handlers_settle_and_one_close_gives_the_rest_back() {
    let story = "
        deliver 2 3 4   -> start 2
        pause
        finish 2 reply  -> reply 2
        deliver 5
        confirm 2 taken -> ack 2, forget, consumer Close
        answer consumer
        show phase      -> Suspended
        show intake     -> Paused
        show deadline   -> none
        show end_reason    -> none
        show counters   -> received=5 handled=2 returned=3 replied=2
        resume          -> consumer Connect
    ";
    publishing("", story);
}

#[test]
fn a_resume_before_the_close_gives_nothing_back() {
    let story = "
        deliver 1 2 3 -> start 1, start 2
        pause
        finish 1 ack  -> ack 1
        resume        -> start 3
    ";
    consuming("concurrency=2", story);
}

#[test]
fn a_resume_during_the_close_opens_no_second_window() {
    let story = "
        deliver 1       -> start 1
        pause
        finish 1 ack    -> ack 1, forget, consumer Close
        resume
        answer consumer -> consumer Connect
    ";
    consuming("", story);
}

#[test]
fn a_close_that_hangs_is_followed_by_a_backoff() {
    let story = "
        pause
        wait 100ms Return          -> forget, consumer Close
        resume
        wait 10s Channel         -> consumer Abort
        answer consumer
        wait 50ms..100ms Backoff -> consumer Connect
    ";
    consuming("", story);
}

#[test]
fn it_survives_a_lost_connection() {
    let story = "
        deliver 1 2               -> start 1
        pause
        end consumer disconnected -> forget
        finish 1 ack
        pass 3600s
        show phase                -> Suspended
        resume                    -> consumer Connect
    ";
    consuming("", story);
}

#[test]
fn a_channel_that_is_opening_never_consumes() {
    let story = "
        poll            -> consumer Connect
        pause
        answer consumer -> consumer OpenChannel
        answer consumer -> consumer Qos
        answer consumer -> consumer Close
    ";
    fresh("", story);
}

#[test]
fn a_single_active_consumer_keeps_its_place_until_its_handlers_end() {
    let story = "
        deliver 1 2 3 key=a -> start 1
        pause
        pass 60s
        finish 1 error      -> forget, consumer Close
        show counters       -> received=3 returned=3
    ";
    consuming("single-active keyed", story);
}

#[test]
fn a_copy_that_keeps_failing_does_not_hold_the_channel_open() {
    let story = "
        deliver 2        -> start 2
        finish 2 error   -> copy 2 to 5s for Error
        pause
        confirm 2 nacked -> forget, consumer Close
        show stalled     -> 0
    ";
    publishing("", story);
}

#[test]
fn a_paused_machine_stops_at_once() {
    let story = "
        quietly pause
        poll
        shutdown -> stopped
    ";
    fresh("", story);
}

const GIVE_TWO_BACK: &str = "
    quietly pause
    deliver 1 2     -> forget, consumer Close
    answer consumer
    resume          -> consumer Connect
    open consumer
";

#[test]
fn an_empty_window_is_never_held() {
    let story = "
        deliver 1    -> start 1
        pause
        finish 1 ack -> ack 1, forget, consumer Close
    ";
    consuming("", &(GIVE_TWO_BACK.repeat(3) + story));
}

#[test]
fn deliveries_that_were_given_back_three_times_are_held_until_they_have_had_their_turn() {
    let story = "
        quietly pause
        deliver 1 2
        show deadline -> 10s Return
        resume        -> start 1
        finish 1 ack  -> ack 1, start 2
        deliver 3
        pause
        finish 2 ack  -> ack 2, forget, consumer Close
    ";
    consuming("", &(GIVE_TWO_BACK.repeat(3) + story));
}

#[test]
fn deliveries_that_are_lost_with_their_channel_have_not_had_their_turn() {
    let story = "
        quietly pause
        deliver 1 2
        end consumer disconnected -> forget
        pass 1s
        resume                    -> consumer Connect
        open consumer
        quietly pause
        deliver 1 2
        wait 10s Return             -> forget, consumer Close
    ";
    consuming("", &(GIVE_TWO_BACK.repeat(3) + story));
}

#[test]
fn a_thousand_pauses_stay_far_from_a_delivery_limit() {
    let mut flow = Flow::new("prefetch=500", 500);
    flow.handler_time = span("1s");

    for _ in 0..1000 {
        for control in [Control::Resume, Control::Pause] {
            flow.give(Input::Control(control));
            flow.run("1500ms");
        }
    }

    assert_eq!(flow.machine().status().counters.handled, 500);
    assert_eq!(flow.most_returns, 5);
}

#[test]
fn the_hold_grows_to_twenty_minutes_and_stays_there() {
    let held = |span| {
        format!(
            "
            quietly pause
            deliver 1 2
            wait {span} Return -> forget, consumer Close
            answer consumer
            resume           -> consumer Connect
            open consumer
            "
        )
    };
    let holds = ["10s", "60s", "1200s", "1200s"].map(held).concat();
    for options in ["", "classic"] {
        consuming(options, &(GIVE_TWO_BACK.repeat(3) + &holds));
    }
}

#[test]
fn a_pause_that_returns_nothing_does_not_make_the_next_one_wait() {
    let resume = "answer consumer\n resume -> consumer Connect\n open consumer\n";
    let returning = format!("quietly deliver 1\n pause -> forget, consumer Close\n {resume}");
    let empty = format!("pass 1s\n pause -> forget, consumer Close\n {resume}");
    consuming("", &[&*returning, &empty.repeat(3), &returning].concat());
}

#[test]
fn a_postponed_delivery_waits_out_a_pause_and_then_runs_first() {
    let story = "
        deliver 1 2 3      -> start 1, start 2
        pause
        finish 1 postponed
        resume             -> start 1
        finish 1 ack       -> ack 1, start 3
        show counters      -> received=3 handled=1
    ";
    consuming("concurrency=2", story);
}

#[test]
fn a_postponed_delivery_goes_back_to_the_queue_when_a_pause_closes_the_channel() {
    let story = "
        deliver 1 2        -> start 1
        pause
        finish 1 postponed -> forget, consumer Close
        answer consumer
        show counters      -> received=2 returned=2
    ";
    consuming("", story);
}
