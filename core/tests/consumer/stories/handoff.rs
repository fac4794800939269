//! Each outcome when Leveret looks after failures.

use crate::script::{consuming, publishing};

#[test]
fn a_retry_is_acked_only_once_its_copy_is_confirmed() {
    let story = "
        deliver 1        -> start 1
        finish 1 error   -> publisher Connect
        answer publisher -> publisher OpenChannel
        answer publisher -> publisher Confirms
        answer publisher -> copy 1 to 5s for Error
        confirm 1 taken  -> ack 1
        show counters    -> received=1 retried=1
    ";
    consuming("", story);
}

#[test]
fn three_retries_make_four_tries_and_then_one_dead_letter() {
    let story = "
        deliver 2 try=1       -> start 2
        finish 2 error        -> copy 2 to 5s for Error
        deliver 3 try=2       -> start 3 (try 2)
        finish 3 error        -> copy 3 to 10s for Error (try 2)
        deliver 4 try=3       -> start 4 (try 3)
        finish 4 error        -> copy 4 to 20s for Error (try 3)
        deliver 5 try=4       -> start 5 (try 4)
        finish 5 error        -> copy 5 to dlq for Error (try 4)
        confirm 2 3 4 5 taken -> ack through 5
        show counters         -> received=5 handled=1 retried=3 dead_lettered=1 replied=1
    ";
    publishing("retries=3", story);
}

#[test]
fn the_last_delay_serves_every_later_retry() {
    let story = "
        deliver 2 try=7 -> start 2 (try 7)
        finish 2 error  -> copy 2 to 2s for Error (try 7)
    ";
    publishing("retries=9 delays=1s,2s", story);
}

#[test]
fn with_no_retries_the_first_failure_is_a_dead_letter() {
    let story = "
        deliver 2      -> start 2
        finish 2 panic -> copy 2 to dlq for Panic
    ";
    publishing("retries=0", story);
}

#[test]
fn a_panic_follows_the_retry_policy_and_spares_its_neighbours() {
    let story = "
        deliver 2 3 4  -> start 2
        finish 2 ack   -> ack 2, start 3
        finish 3 panic -> copy 3 to 5s for Panic, start 4
        finish 4 ack   -> ack 4
    ";
    publishing("", story);
}

#[test]
fn poison_messages_do_not_hold_up_a_good_one() {
    let story = "
        deliver 2            -> start 2
        deliver 3 bytes=11   -> nack 3
        deliver 4 5
        finish 2 undecodable -> copy 2 to dlq for Undecodable, start 4
        finish 4 error       -> copy 4 to 5s for Error, start 5
        finish 5 ack         -> ack 5
        confirm 2 4 taken    -> ack through 4
    ";
    publishing("max-bytes=10", story);
}

#[test]
fn a_drop_is_rejected_with_no_copy() {
    let story = "
        deliver 1     -> start 1
        finish 1 drop -> reject 1
        show counters -> received=1 dropped=1
    ";
    consuming("", story);
}

#[test]
fn a_chosen_delay_takes_the_first_bucket_that_is_long_enough_or_else_the_longest() {
    let story = "
        deliver 2 3 4                -> start 2, start 3, start 4
        finish 2 retry-after=10s     -> copy 2 to 10s for Retry
        finish 3 retry-after=10001ms -> copy 3 to 20s for Retry
        finish 4 retry-after=21s     -> copy 4 to 20s for Retry
        show counters                -> received=4 handled=1 replied=1 delays_shortened=1
    ";
    publishing("concurrency=3", story);
}

#[test]
fn a_handler_that_times_out_keeps_its_permit_until_it_has_been_dropped() {
    let story = "
        deliver 2 3      -> start 2
        wait 2s Handler  -> time out 2
        show deadline    -> none
        finish 2 timeout -> copy 2 to 5s for Timeout, start 3
    ";
    publishing("handler-timeout=2s", story);
}

#[test]
fn a_handler_that_succeeds_as_it_times_out_is_acked() {
    let story = "
        deliver 1       -> start 1
        wait 2s Handler -> time out 1
        finish 1 ack    -> ack 1
    ";
    consuming("handler-timeout=2s", story);
}
