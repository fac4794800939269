//! Stopping on request.

use crate::script::{consuming, fresh, publishing};

#[test]
fn running_handlers_finish_and_the_rest_go_back_after_the_cancel() {
    let story = "
        deliver 1 2 3 4      -> start 1, start 2
        shutdown             -> consumer Cancel
        deliver 5
        show stages          -> held=3 running=2
        answer consumer      -> nack 3 requeue, nack 4 requeue, nack 5 requeue
        deliver 6            -> nack 6 requeue
        finish 1 ack         -> ack 1
        finish 2 ack         -> ack 2, forget, consumer Close
        answer consumer      -> stopped
        show counters        -> received=6 handled=2 returned=4
        show phase           -> Stopped
        show missed-deadline -> false
    ";
    consuming("concurrency=2 buffer=1", story);
}

#[test]
fn a_reply_is_confirmed_and_acked_before_the_channels_close() {
    let story = "
        deliver 2        -> start 2
        shutdown         -> consumer Cancel
        answer consumer
        finish 2 reply   -> reply 2
        confirm 2 taken  -> ack 2, forget, consumer Close, publisher Close
        answer consumer
        show phase       -> Closing
        answer publisher -> stopped
    ";
    publishing("", story);
}

#[test]
fn a_pause_is_cut_short_and_no_new_one_begins() {
    let story = "
        deliver 1 2     -> start 1
        finish 1 error  -> start 2
        shutdown        -> consumer Cancel
        answer consumer -> nack 1 requeue
        finish 2 error  -> nack 2 requeue, forget, consumer Close
    ";
    consuming("reject", story);
}

#[test]
fn a_copy_gets_one_try_and_then_its_original_goes_back() {
    let story = "
        deliver 2 3      -> start 2
        finish 2 error   -> copy 2 to 5s for Error, start 3
        confirm 2 nacked
        shutdown         -> consumer Cancel
        answer consumer  -> nack 2 requeue
        finish 3 error   -> copy 3 to 5s for Error
        confirm 3 nacked -> nack 3 requeue, forget, consumer Close, publisher Close
    ";
    publishing("", story);
}

#[test]
fn slow_handlers_are_dropped_just_in_time_to_close_in_good_order() {
    let story = "
        deliver 1            -> start 1
        shutdown             -> consumer Cancel
        answer consumer
        wait 24950ms Grace   -> drop handlers
        finish 1 interrupted -> nack 1 requeue, forget, consumer Close
        answer consumer      -> stopped
        show terminal        -> none
    ";
    consuming("", story);
}

#[test]
fn a_blocked_thread_does_not_hold_up_the_deadline() {
    let story = "
        deliver 1            -> start 1
        shutdown             -> consumer Cancel
        wait 190ms Grace     -> drop handlers
        wait 10ms Shutdown   -> forget, consumer Abort, stopped
        show missed-deadline -> true
        show stages          -> running=1
    ";
    consuming("shutdown-timeout=200ms", story);
}

#[test]
fn an_alarm_does_not_hold_up_the_deadline() {
    let story = "
        deliver 2         -> start 2
        finish 2 reply    -> reply 2
        block
        shutdown          -> consumer Cancel
        answer consumer
        wait 25s Shutdown -> forget, consumer Abort, publisher Abort, stopped
    ";
    publishing("", story);
}

#[test]
fn a_silent_broker_does_not_hold_up_the_deadline() {
    let story = "
        deliver 1 2      -> start 1
        shutdown         -> consumer Cancel
        finish 1 ack     -> ack 1
        wait 10s Channel -> forget, consumer Close
        wait 10s Channel -> consumer Abort
        answer consumer  -> stopped
        show counters    -> received=2 handled=1 returned=1
    ";
    consuming("", story);
}

#[test]
fn a_second_request_does_not_move_the_deadline() {
    let story = "
        shutdown         -> consumer Cancel
        pass 20s
        shutdown
        wait 5s Shutdown -> forget, consumer Abort, stopped
    ";
    consuming("step-timeout=60s", story);
}

#[test]
fn a_machine_that_has_no_channel_yet_stops_at_once() {
    let story = "
        poll     -> consumer Connect
        shutdown -> stopped
        answer consumer
    ";
    fresh("", story);
}

#[test]
fn a_channel_that_is_being_set_up_is_closed() {
    let story = "
        poll            -> consumer Connect
        answer consumer -> consumer OpenChannel
        answer consumer -> consumer Qos
        shutdown        -> consumer Close
        answer consumer -> stopped
    ";
    fresh("", story);
}

#[test]
fn a_shutdown_during_recovery_waits_for_the_old_handlers_and_opens_nothing() {
    let story = "
        deliver 1                 -> start 1
        end consumer disconnected -> forget
        shutdown
        wait 5s Grace             -> drop handlers
        finish 1 interrupted      -> stopped
    ";
    consuming("", story);
}
