//! Stopping the single active consumer.

use crate::script::consuming;

#[test]
fn it_neither_cancels_nor_nacks_so_the_standby_starts_at_the_next_message() {
    let story = "
        deliver 1 2 3 4 -> start 1
        finish 1 ack    -> ack 1, start 2
        finish 2 ack    -> ack 2, start 3
        shutdown
        deliver 5
        finish 3 ack    -> ack 3, forget, consumer Close
        answer consumer -> stopped
        show counters   -> received=5 handled=3 returned=2
    ";
    consuming("single-active", story);
}

#[test]
fn it_runs_as_many_handlers_as_any_other() {
    let story = "
        deliver 1 2 3 -> start 1, start 2, start 3
    ";
    consuming("single-active concurrency=3", story);
}

#[test]
fn a_fatal_delivery_goes_back_with_the_close() {
    let story = "
        deliver 1 2    -> start 1
        finish 1 fatal -> forget, consumer Close
    ";
    consuming("single-active", story);
}
