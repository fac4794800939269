//! Order by key.

use crate::script::{consuming, publishing};

#[test]
fn a_busy_key_waits_its_turn_and_blocks_no_other() {
    let story = "
        deliver 1 2 3 key=a -> start 1
        deliver 4 key=b     -> start 4
        show stages         -> buffered=2 running=2
        finish 1 ack        -> ack 1, start 2
        finish 2 ack        -> ack 2, start 3
    ";
    consuming("keyed concurrency=3", story);
}

#[test]
fn deliveries_without_a_key_are_unordered() {
    let story = "
        deliver 1 2 -> start 1, start 2
    ";
    consuming("keyed concurrency=2", story);
}

#[test]
fn keys_mean_nothing_unless_the_plan_is_keyed() {
    let story = "
        deliver 1 2 key=a -> start 1, start 2
    ";
    consuming("concurrency=2", story);
}

#[test]
fn a_key_is_held_until_its_delivery_settles() {
    let story = "
        deliver 2 3 key=a -> start 2
        finish 2 reply    -> reply 2
        confirm 2 taken   -> ack 2, start 3
    ";
    publishing("keyed concurrency=2", story);
}

#[test]
fn a_retry_stays_in_place_holding_its_key_and_no_permit() {
    let story = "
        deliver 2 3 key=a -> start 2
        deliver 4 key=b
        finish 2 error    -> start 4
        wait 5s RetryDelay
        show stages       -> buffered=1 running=1 waiting=1
        finish 4 ack      -> ack 4, start 2 (try 2)
        finish 2 error    -> copy 2 to dlq for Error (try 2)
        confirm 2 taken   -> ack 2, start 3
        show counters     -> received=4 handled=2 dead_lettered=1 replied=1 retried_in_place=1
    ";
    publishing("keyed retries=1", story);
}

#[test]
fn under_reject_a_keyed_retry_never_runs_out() {
    let story = "
        deliver 1 key=a -> start 1
        finish 1 error
        wait 5s RetryDelay   -> start 1 (try 2)
        finish 1 error
        wait 10s RetryDelay  -> start 1 (try 3)
    ";
    consuming("keyed reject retries=0", story);
}

#[test]
fn a_retry_runs_even_when_its_own_key_has_filled_the_buffer() {
    let story = "
        deliver 1 2 3 key=a -> start 1
        finish 1 error
        wait 5s RetryDelay       -> start 1 (try 2)
    ";
    consuming("keyed buffer=1", story);
}

#[test]
fn the_buffer_bounds_how_far_dispatch_looks_ahead() {
    let story = "
        deliver 1 2 key=a -> start 1
        deliver 3 key=b
        finish 1 ack      -> ack 1, start 2, start 3
    ";
    consuming("keyed concurrency=2 buffer=1", story);
}

#[test]
fn keys_that_share_a_hash_chain_keep_their_own_lines() {
    let story = "
        deliver 1 key=a -> start 1
        deliver 2 key=g -> start 2
        deliver 3 key=m -> start 3
        finish 2 ack    -> ack 2
        deliver 4 key=a
        deliver 5 key=g -> start 5
        deliver 6 key=m
        finish 3 ack    -> ack 3, start 6
        finish 1 ack    -> ack 1, start 4
    ";
    consuming("keyed concurrency=6 prefetch=6", story);
}

#[test]
fn a_new_generation_starts_with_every_key_free() {
    let story = "
        deliver 1 2 key=a         -> start 1
        end consumer disconnected -> forget
        finish 1 ack
        wait 50ms..100ms Backoff  -> consumer Connect
        open consumer
        deliver 1 key=a           -> start 1
    ";
    consuming("keyed", story);
}

#[test]
fn a_shutdown_gives_nothing_back_ahead_of_an_earlier_delivery() {
    let story = "
        deliver 1 2 3 key=a -> start 1
        shutdown            -> consumer Cancel
        answer consumer
        finish 1 error      -> nack 1 requeue, nack 2 requeue, nack 3 requeue, forget, consumer Close
    ";
    consuming("keyed", story);
}
