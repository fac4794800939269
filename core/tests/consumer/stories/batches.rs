//! Jobs of several deliveries.

use crate::script::{consuming, publishing};

#[test]
fn a_full_batch_starts_at_once_on_one_permit() {
    let story = "
        deliver 1 2
        deliver 3        -> start 1 + 2 + 3
        show jobs        -> 1
        show stages      -> running=3
        finish 1 2 3 ack -> ack through 3
    ";
    consuming("batch=3 batch-wait=1s", story);
}

#[test]
fn a_short_batch_starts_when_its_first_member_has_waited() {
    let story = "
        deliver 1
        pass 400ms
        deliver 2
        wait 600ms Batch -> start 1 + 2
    ";
    consuming("batch=3 batch-wait=1s", story);
}

#[test]
fn the_rest_after_a_full_batch_waits_for_company() {
    let story = "
        quietly deliver 1 2 3 4 5
        show claimable -> 2
        poll           -> start 1 + 2, start 3 + 4
        wait 1s Batch  -> start 5
    ";
    consuming("batch=2 batch-wait=1s concurrency=4", story);
}

#[test]
fn a_batch_that_is_due_waits_for_a_permit_with_no_timer() {
    let story = "
        deliver 1 2 3 -> start 1 + 2
        wait 1s Batch
        show deadline -> none
        finish 1 ack  -> ack 1
        finish 2 ack  -> ack 2, start 3
    ";
    consuming("batch=2 batch-wait=1s", story);
}

#[test]
fn each_member_has_its_own_outcome() {
    let story = "
        deliver 2 3 4 -> start 2 + 3 + 4
        quietly finish 2 ack
        quietly finish 3 undecodable
        finish 4 drop -> reject 4, ack 2, copy 3 to dlq for Undecodable
    ";
    publishing("batch=3", story);
}

#[test]
fn a_batch_times_out_once() {
    let story = "
        deliver 1 2     -> start 1 + 2
        wait 3s Handler -> time out 2
        finish 1 2 timeout
        wait 5s RetryDelay   -> reject 1 requeue, reject 2 requeue
    ";
    consuming("batch=2 handler-timeout=3s reject", story);
}

#[test]
fn a_batch_holds_one_delivery_of_each_key_and_a_due_retry_waits_for_none() {
    let story = "
        deliver 1 2 key=a
        wait 9s Batch -> start 1
        finish 1 error
        deliver 3 key=b
        wait 5s RetryDelay -> start 1 (try 2) + 3
    ";
    consuming("keyed batch=3 batch-wait=9s", story);
}
