//! When acks go out, and how they merge.

use crate::script::{consuming, publishing};

#[test]
fn acks_that_are_due_together_become_one_frame() {
    let story = "
        deliver 1 2 3 -> start 1, start 2, start 3
        quietly finish 3 1 2 ack
        show stages   -> settling=3
        poll          -> ack through 3
        show counters -> received=3 handled=3
    ";
    consuming("concurrency=3", story);
}

#[test]
fn a_slow_handler_holds_back_no_ack_but_its_own() {
    let story = "
        deliver 1 2 3 4 -> start 1, start 2
        finish 2 ack    -> ack 2, start 3
        finish 3 ack    -> ack 3, start 4
        finish 4 ack    -> ack 4
        show stages     -> running=1
    ";
    consuming("concurrency=2", story);
}

#[test]
fn a_cumulative_ack_stops_short_of_a_running_handler() {
    let story = "
        deliver 1 2 3 4  -> start 1, start 2, start 3, start 4
        finish 4 2 1 ack -> ack through 2, ack 4
    ";
    consuming("concurrency=4", story);
}

#[test]
fn a_reject_is_written_before_the_ack_that_reaches_over_it() {
    let story = "
        deliver 1 2 3 -> start 1, start 2, start 3
        quietly finish 1 3 ack
        quietly finish 2 drop
        show stages   -> settling=3
        poll          -> reject 2, ack through 3
    ";
    consuming("concurrency=3", story);
}

#[test]
fn a_cumulative_ack_never_covers_an_unconfirmed_reply() {
    let story = "
        deliver 2 3 4  -> start 2, start 3, start 4
        finish 2 reply -> reply 2
        finish 3 4 ack -> ack 3, ack 4
    ";
    publishing("concurrency=3", story);
}
