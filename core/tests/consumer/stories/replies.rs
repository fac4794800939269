//! Replies, their confirms and the publishing channel.

use crate::script::{consuming, publishing};

#[test]
fn the_next_handler_runs_while_a_reply_waits_for_its_confirm() {
    let story = "
        deliver 2 3     -> start 2
        finish 2 reply  -> reply 2, start 3
        finish 3 reply  -> reply 3
        show stages     -> publishing=2
        confirm 3 taken -> ack 3
        confirm 2 taken -> ack 2
    ";
    publishing("", story);
}

#[test]
fn a_requester_who_has_gone_or_gave_no_address_is_counted_and_acked() {
    let story = "
        deliver 2 3                -> start 2
        finish 2 addressless-reply -> ack 2, start 3
        finish 3 reply             -> reply 3
        confirm 3 returned         -> ack 3
        show counters              -> received=3 handled=3 replied=1 undeliverable=2
    ";
    publishing("", story);
}

#[test]
fn a_reply_returned_from_a_fixed_address_is_a_retry() {
    let story = "
        deliver 2            -> start 2
        finish 2 fixed-reply -> reply 2
        confirm 2 returned   -> copy 2 to 5s for Reply(Returned)
        show failure         -> Returned
        confirm 2 taken      -> ack 2
        show counters        -> received=2 handled=1 retried=1 replied=1 failed_publishes=1
    ";
    publishing("", story);
}

#[test]
fn a_reply_that_can_never_be_sent_is_a_dead_letter() {
    let story = "
        deliver 2            -> start 2
        finish 2 reply       -> reply 2
        confirm 2 unsendable -> copy 2 to dlq for Reply(Unsendable)
    ";
    publishing("", story);
}

#[test]
fn without_confirms_a_request_is_acked_as_its_reply_goes_out() {
    let story = "
        deliver 1 2    -> start 1
        finish 1 reply -> publisher Connect, start 2
        open publisher -> reply 1, ack 1
        confirm 1 nacked
        finish 2 error -> copy 2 to 5s for Error
        show counters  -> received=2 handled=1 replied=1 failed_publishes=1
    ";
    consuming("unconfirmed-replies", story);
}

#[test]
fn unconfirmed_publishes_never_outnumber_the_prefetch_count() {
    let story = "
        deliver 1       -> start 1
        finish 1 reply  -> publisher Connect
        open publisher  -> reply 1, ack 1
        deliver 2       -> start 2
        finish 2 reply
        confirm 1 taken -> reply 2, ack 2
    ";
    consuming("unconfirmed-replies prefetch=1", story);
}

#[test]
fn losing_the_publishing_channel_spends_no_attempt_and_leaves_the_consumer_alone() {
    let story = "
        deliver 2 3                         -> start 2
        finish 2 reply                      -> reply 2, start 3
        end publisher disconnected
        finish 3 ack                        -> ack 3
        show end_reason                        -> none
        wait 50ms..100ms Backoff(Publisher) -> publisher Connect
        open publisher                      -> reply 2
        show stalled                        -> 1
        confirm 2 taken                     -> ack 2
        show counters                       -> received=3 handled=3 replied=2 failed_publishes=1
    ";
    publishing("retries=0", story);
}

#[test]
fn replies_on_a_channel_that_the_broker_closes_go_again_alone_and_only_the_bad_one_is_charged() {
    let story = "
        deliver 2 3 4                       -> start 2
        finish 2 reply                      -> reply 2, start 3
        finish 3 reply                      -> reply 3, start 4
        end publisher 404
        finish 4 reply
        wait 50ms..100ms Backoff(Publisher) -> publisher Connect
        open publisher                      -> reply 2
        end publisher 404
        wait 50ms..100ms Backoff(Publisher) -> publisher Connect
        open publisher                      -> reply 3
        pass 29s
        confirm 3 taken                     -> ack 3, reply 4, copy 2 to 5s for Reply(Refused(NotFound))
        wait 30s Confirm                    -> publisher Close
    ";
    publishing("", story);
}

#[test]
fn a_channel_that_owes_a_confirm_too_long_is_replaced() {
    let story = "
        deliver 2 3              -> start 2
        finish 2 reply           -> reply 2, start 3
        pass 10s
        finish 3 reply           -> reply 3
        wait 20s Confirm         -> publisher Close
        confirm 2 taken
        answer publisher
        wait 50ms..100ms Backoff -> publisher Connect
        open publisher           -> reply 2, reply 3
        show failure             -> TimedOut
    ";
    publishing("", story);
}

#[test]
fn a_reply_whose_channel_never_opens_is_shown_as_stalled_and_spends_no_attempt() {
    let story = "
        deliver 1                   -> start 1
        finish 1 reply              -> publisher Connect
        wait 30s NoChannel
        show stalled                -> 1
        show failure                -> TimedOut
        wait 50ms..100ms Stall
        pass 15s
        end publisher disconnected
        wait 50ms..100ms Backoff    -> publisher Connect
        open publisher              -> reply 1
        confirm 1 taken             -> ack 1
        show stalled                -> 0
        show end_reason             -> none
    ";
    consuming("retries=0 step-timeout=60s", story);
}

#[test]
fn a_shutdown_returns_a_request_whose_reply_has_found_no_channel() {
    let story = "
        deliver 1          -> start 1
        finish 1 reply     -> publisher Connect
        pass 20s
        shutdown           -> consumer Cancel
        answer consumer
        wait 10s NoChannel -> nack 1 requeue, forget, consumer Close
    ";
    consuming("step-timeout=60s", story);
}

#[test]
fn nothing_is_sent_during_an_alarm() {
    let story = "
        block
        deliver 2      -> start 2
        finish 2 reply
        unblock        -> reply 2
    ";
    publishing("", story);
}

#[test]
fn an_alarm_stops_the_confirm_clock_while_plain_acks_flow() {
    let story = "
        deliver 2 3      -> start 2
        finish 2 reply   -> reply 2, start 3
        block
        pass 600s
        finish 3 ack     -> ack 3
        show blocked     -> true
        show deadline    -> none
        unblock
        wait 30s Confirm -> publisher Close
    ";
    publishing("", story);
}

#[test]
fn a_channel_that_opens_during_an_alarm_has_no_timeout_until_the_broker_reads_again() {
    let story = "
        deliver 1        -> start 1
        finish 1 reply   -> publisher Connect
        answer publisher -> publisher OpenChannel
        block
        pass 600s
        show deadline    -> none
        answer publisher -> publisher Confirms
        show blocked     -> false
        block
        pass 600s
        unblock
        wait 10s Channel(Publisher) -> publisher Close
    ";
    consuming("", story);
}

#[test]
fn an_alarm_ends_with_its_channel() {
    let story = "
        block
        end publisher disconnected
        show blocked -> false
    ";
    publishing("", story);
}

#[test]
fn a_refused_reply_keeps_the_queue_from_being_ready_until_a_reply_works_or_time_has_passed() {
    let refused = "
        deliver 2                           -> start 2
        finish 2 reply                      -> reply 2
        end publisher 404
        wait 50ms..100ms Backoff(Publisher) -> publisher Connect
        open publisher                      -> copy 2 to 5s for Reply(Refused(NotFound))
        confirm 2 taken                     -> ack 2
        show ready                          -> false
    ";
    let alone = "
        wait 29s..30s Refusal
        show ready -> true
    ";
    let mended = "
        deliver 3       -> start 3
        finish 3 reply  -> reply 3
        confirm 3 taken -> ack 3
        wait 1s..2s Refusal
        show ready      -> true
    ";
    for rest in [alone, mended] {
        publishing("", &[refused, rest].concat());
    }
}
