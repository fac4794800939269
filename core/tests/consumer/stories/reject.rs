//! Each outcome when failures are left to the broker.

use crate::script::{consuming, publishing};

#[test]
fn a_retry_is_requeued_after_a_pause_that_holds_no_permit() {
    let story = "
        deliver 1 2    -> start 1
        finish 1 error -> start 2
        show stages    -> running=1 waiting=1
        wait 5s RetryDelay  -> reject 1 requeue
        show counters  -> received=2 requeued=1
    ";
    consuming("reject", story);
}

#[test]
fn the_pause_grows_with_the_delivery_count_and_tries_never_run_out() {
    let story = "
        deliver 1 try=2  -> start 1 (try 2)
        finish 1 error
        wait 10s RetryDelay   -> reject 1 requeue
        deliver 2 try=50 -> start 2 (try 50)
        finish 2 error
        wait 20s RetryDelay   -> reject 2 requeue
    ";
    consuming("reject retries=1", story);
}

#[test]
fn a_short_pause_does_not_wait_behind_a_long_one() {
    let story = "
        deliver 1 2              -> start 1
        finish 1 retry-after=60s -> start 2
        finish 2 retry-after=1s
        show stages              -> waiting=2
        wait 1s RetryDelay            -> reject 2 requeue
        wait 59s RetryDelay           -> reject 1 requeue
    ";
    consuming("reject delays=1s,60s", story);
}

#[test]
fn dead_letters_drops_and_oversize_bodies_are_refused_and_counted_apart() {
    let story = "
        deliver 1 2          -> start 1
        finish 1 dead-letter -> reject 1, start 2
        finish 2 drop        -> reject 2
        deliver 3 bytes=11   -> nack 3
        show counters        -> received=3 dropped=1 rejected=1 oversize=1
    ";
    consuming("reject max-bytes=10", story);
}

#[test]
fn a_failed_reply_is_requeued_after_the_pause() {
    let story = "
        deliver 2      -> start 2
        finish 2 reply -> reply 2
        confirm 2 nacked
        wait 5s RetryDelay  -> reject 2 requeue
    ";
    publishing("reject", story);
}
