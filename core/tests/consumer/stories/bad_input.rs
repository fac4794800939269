//! What a broker or a caller should never say.

use crate::script::{consuming, fresh, publishing};

#[test]
fn a_gap_in_the_tags_ends_the_generation() {
    let story = "
        deliver 1 3  -> forget, consumer Close
        show end_reason -> TagOutOfOrder
    ";
    consuming("", story);
}

#[test]
fn a_repeated_tag_ends_the_generation() {
    let story = "
        deliver 1 -> start 1
        deliver 1 -> forget, consumer Close
    ";
    consuming("", story);
}

#[test]
fn more_than_the_prefetch_count_ends_the_generation() {
    let story = "
        deliver 1 2 3 -> forget, consumer Close
        show end_reason  -> WindowExceeded
        show counters -> received=2 abandoned=2
    ";
    consuming("prefetch=2", story);
}

#[test]
fn a_delivery_ahead_of_consume_ok_ends_the_generation_and_is_not_stranded() {
    let story = "
        poll            -> consumer Connect
        answer consumer -> consumer OpenChannel
        answer consumer -> consumer Qos
        answer consumer -> consumer Consume
        deliver 1       -> consumer Close
    ";
    fresh("prefetch=1", story);
}

#[test]
fn a_cancel_ahead_of_consume_ok_is_heeded() {
    let story = "
        poll            -> consumer Connect
        answer consumer -> consumer OpenChannel
        answer consumer -> consumer Qos
        answer consumer -> consumer Consume
        cancel          -> consumer Close
    ";
    fresh("", story);
}

#[test]
fn inputs_of_another_generation_are_counted_and_change_nothing() {
    let story = "
        deliver 2 generation=2
        cancel generation=0
        answer consumer generation=2
        end publisher disconnected generation=2
        block generation=2
        show stale   -> 5
        show blocked -> false
        deliver 2    -> start 2
    ";
    publishing("", story);
}

#[test]
fn an_answer_that_nobody_asked_for_is_counted_and_changes_nothing() {
    let story = "
        poll            -> consumer Connect
        quietly answer consumer
        answer consumer -> consumer OpenChannel
        show stale      -> 1
    ";
    fresh("", story);
}

#[test]
fn a_second_ticket_or_confirm_settles_nothing() {
    let story = "
        finish 1 drop
        confirm 1 nacked
        show counters -> received=1 handled=1 replied=1 stale=2
    ";
    publishing("", story);
}

#[test]
fn an_attempt_count_at_either_extreme_buys_no_extra_tries() {
    let story = "
        deliver 2 try=0          -> start 2
        finish 2 error           -> copy 2 to 5s for Error
        deliver 3 try=4294967295 -> start 3 (try 4294967295)
        finish 3 error           -> copy 3 to dlq for Error (try 4294967295)
    ";
    publishing("", story);
}
