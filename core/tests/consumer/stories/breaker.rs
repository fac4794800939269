//! The breaker.

use leveret_core::consumer::{Control, Input, Intake, Verdict};

use crate::flow::{ERROR, Flow};
use crate::script::{consuming, publishing};

#[test]
fn it_trips_probes_with_a_window_of_one_and_resumes() {
    let story = "
        deliver 2 3 4    -> start 2
        finish 2 error   -> copy 2 to 5s for Error, start 3
        finish 3 panic   -> copy 3 to 5s for Panic
        show intake      -> Tripped
        confirm 2 3 taken -> ack through 3, forget, consumer Close
        answer consumer
        show phase       -> Suspended
        wait 1s Breaker  -> consumer Connect
        open consumer
        show intake      -> Probing
        show limits      -> concurrency=1 prefetch=1 buffer=1
        deliver 1        -> start 1
        finish 1 ack     -> ack 1, forget, consumer Close
        answer consumer  -> consumer Connect
        open consumer
        show intake      -> Open
        show limits      -> concurrency=1 prefetch=10 buffer=10
        show counters    -> received=5 handled=2 retried=2 returned=1 replied=1 breaker_trips=1
    ";
    publishing("breaker=2*1s..3s", story);
}

#[test]
fn each_failed_probe_doubles_the_pause_up_to_the_longest_and_another_key_is_tried() {
    let story = "
        deliver 1 key=a    -> start 1
        finish 1 timeout   -> forget, consumer Close
        answer consumer
        wait 100ms Breaker -> consumer Connect
        open consumer
        deliver 1 key=a    -> start 1
        deliver 2 key=b
        deliver 3 key=c
        finish 1 error
        wait 200ms Breaker -> start 2
        finish 2 error
        wait 300ms Breaker -> start 3
    ";
    consuming("keyed breaker=1*100ms..300ms", story);
}

#[test]
fn the_message_that_follows_a_failed_probe_is_the_next_probe_and_is_not_returned() {
    let story = "
        deliver 2        -> start 2
        finish 2 error   -> copy 2 to 5s for Error
        confirm 2 taken  -> ack 2, forget, consumer Close
        answer consumer
        wait 1s Breaker  -> consumer Connect
        open consumer
        deliver 1        -> start 1
        finish 1 error   -> copy 1 to 5s for Error
        confirm 1 taken  -> ack 1
        deliver 2
        wait 2s Breaker  -> start 2
    ";
    publishing("breaker=1*1s..3s", story);
}

#[test]
fn a_probe_that_finds_nothing_to_try_is_given_up_after_the_longest_pause() {
    let story = "
        deliver 1       -> start 1
        finish 1 error  -> forget, consumer Close
        answer consumer
        wait 1s Breaker -> consumer Connect
        open consumer
        show intake     -> Probing
        wait 3s Breaker
        show intake     -> Open
    ";
    consuming("reject breaker=1*1s..3s", story);
}

#[test]
fn a_batch_fails_though_its_last_member_is_dropped() {
    let story = "
        deliver 1 2     -> start 1 + 2
        finish 1 error
        show intake     -> Open
        finish 2 drop   -> reject 2, forget, consumer Close
    ";
    consuming("reject batch=2 batch-wait=9s breaker=1*1s..3s", story);
}

#[test]
fn a_success_resets_the_count_and_a_verdict_on_the_message_leaves_it() {
    let story = "
        deliver 1 2 3 4 5 6 7 -> start 1
        finish 1 error        -> start 2
        finish 2 ack          -> ack 2, start 3
        finish 3 error        -> start 4
        finish 4 undecodable  -> reject 4, start 5
        finish 5 drop         -> reject 5, start 6
        finish 6 error        -> forget, consumer Close
    ";
    consuming("reject breaker=2*1s..3s", story);
}

#[test]
fn a_batch_fails_once_and_its_probe_is_one_message_that_waits_for_no_other() {
    let story = "
        deliver 1 2 3 4  -> start 1 + 2
        finish 1 2 error -> start 3 + 4
        finish 3 4 error -> forget, consumer Close
        answer consumer
        wait 1s Breaker  -> consumer Connect
        open consumer
        deliver 1        -> start 1
        deliver 2 3
        finish 1 ack     -> ack 1, start 2 + 3
    ";
    consuming("reject batch=2 batch-wait=9s breaker=2*1s..3s", story);
}

#[test]
fn a_job_from_before_the_trip_is_no_probe() {
    let story = "
        deliver 1 2 3 4  -> start 1, start 2
        finish 1 error
        wait 1s Breaker
        finish 2 ack     -> ack 2, start 3
        finish 3 drop    -> reject 3, start 4
        show intake      -> Probing
    ";
    consuming("reject concurrency=2 breaker=1*1s..3s", story);
}

#[test]
fn a_probe_that_is_lost_with_its_channel_is_made_again() {
    let story = "
        deliver 1                 -> start 1
        finish 1 error            -> forget, consumer Close
        answer consumer
        wait 1s Breaker           -> consumer Connect
        open consumer
        deliver 1                 -> start 1
        end consumer disconnected -> forget
        finish 1 ack
        wait 50ms..100ms Backoff  -> consumer Connect
        open consumer
        deliver 1 2               -> start 1
    ";
    consuming("reject single-active concurrency=2 breaker=1*1s..3s", story);
}

#[test]
fn a_pause_overrides_it_and_a_resume_resets_it() {
    let story = "
        deliver 1       -> start 1
        finish 1 error  -> forget, consumer Close
        answer consumer
        pause
        pass 60s
        resume          -> consumer Connect
        open consumer
        deliver 1 2     -> start 1, start 2
    ";
    consuming("reject concurrency=2 breaker=1*1s..3s", story);
}

#[test]
fn a_day_of_failures_leaves_the_backlog_in_the_queue_and_returns_no_message_over_twice() {
    let mut flow = Flow::new("concurrency=4 prefetch=100 breaker=5*1s..60s", 5000);
    flow.verdict = |_| ERROR;

    flow.run("86400s");

    assert!((1440..1460).contains(&flow.started), "{} handlers ran", flow.started);
    assert_eq!((flow.backlog(), flow.most_returns), (4999, 2), "one waits to be the next probe");
    flow.verdict = |_| Verdict::Ack;
    flow.run("70s");
    assert_eq!(flow.machine().status().counters.handled, 5000);
}

#[test]
fn where_failures_stay_in_the_queue_four_hours_of_them_stay_within_the_delivery_limit() {
    for mode in ["keyed", "reject", "keyed reject"] {
        let mut flow = Flow::new(&format!("{mode} prefetch=100 breaker=5*1s..60s"), 200);
        flow.verdict = |_| ERROR;

        flow.run("14400s");

        assert!(flow.most_returns < 20, "{mode}: {} returns", flow.most_returns);
        flow.verdict = |_| Verdict::Ack;
        flow.run("100s");
        assert_eq!(flow.machine().status().counters.handled, 200, "{mode}");
    }
}

#[test]
fn by_pausing_ever_longer_it_keeps_them_within_the_limit_for_two_days() {
    for mode in ["keyed", "reject", "keyed reject"] {
        let mut flow =
            Flow::new(&format!("{mode} retries=100 prefetch=100 breaker=5*1s..60s"), 200);
        flow.verdict = |_| ERROR;

        flow.run("172800s");

        assert_eq!(flow.most_returns, 20, "{mode}");
        flow.verdict = |_| Verdict::Ack;
        flow.give(Input::Control(Control::Resume));
        flow.run("100s");
        assert_eq!(flow.machine().status().counters.handled, 200, "{mode}");
    }
}

#[test]
fn those_pauses_start_when_a_message_has_spent_two_thirds_of_its_limit() {
    for (returns, pause) in
        [(12, "2s"), (13, "1200s"), (15, "4800s"), (19, "76800s"), (400, "76800s")]
    {
        let story = format!(
            "
            deliver 1                   -> start 1
            finish 1 error              -> forget, consumer Close
            answer consumer
            wait 1s Breaker             -> consumer Connect
            open consumer
            deliver 1                   -> start 1
            deliver 2 returns={returns}
            pass 1200s
            finish 1 error              -> forget, consumer Close
            answer consumer
            wait {pause} Breaker        -> consumer Connect
            "
        );
        consuming("keyed breaker=1*1s..3s", &story);
    }
}

#[test]
fn it_holds_a_message_that_other_replicas_have_returned_from_when_that_arrives() {
    for (returns, rest) in [(3, "5s"), (4, "55s"), (5, "1195s")] {
        let story = format!(
            "
            pass 3600s
            deliver 1 returns={returns} -> start 1
            finish 1 error
            wait 5s RetryDelay
            wait {rest} Return          -> forget, consumer Close
            "
        );
        consuming("keyed breaker=1*3600s..3600s", &story);
    }
}

#[test]
fn on_a_keyed_classic_queue_its_fourth_return_in_a_row_waits() {
    let trip = "
        deliver 1       -> start 1
        finish 1 error  -> forget, consumer Close
        answer consumer
        resume          -> consumer Connect
        open consumer
    ";
    let fourth = "
        deliver 1       -> start 1
        finish 1 error
        wait 5s RetryDelay
        wait 5s Return  -> forget, consumer Close
    ";
    consuming("classic keyed breaker=1*60s..60s", &[trip, trip, trip, fourth].concat());
}

#[test]
fn a_poison_message_at_the_head_does_not_keep_it_tripped() {
    for mode in ["", "keyed", "reject", "keyed reject"] {
        let mut flow = Flow::new(&format!("{mode} breaker=1*1s..60s"), 50);
        flow.verdict = |id| if id == 0 { ERROR } else { Verdict::Ack };

        flow.run("100ms");
        assert_eq!(flow.machine().status().intake, Intake::Tripped);
        flow.run("120s");

        assert_eq!(flow.machine().status().counters.handled, 49, "{mode}");
    }
}
