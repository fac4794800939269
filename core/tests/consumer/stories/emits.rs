//! Several messages for one delivery.

use crate::script::publishing;

#[test]
fn the_ack_waits_for_every_confirm_in_any_order_while_the_permit_is_free() {
    let story = "
        deliver 2 3            -> start 2
        finish 2 emit=3        -> emit 3 for 2, start 3
        confirm 2 part=2 taken
        confirm 2 part=0 taken
        confirm 2 part=1 taken -> ack 2
        show counters          -> received=3 handled=2 replied=1 emitted=3
    ";
    publishing("", story);
}

#[test]
fn the_first_failure_is_a_retry_and_late_confirms_ack_nothing() {
    let story = "
        deliver 2                    -> start 2
        finish 2 emit=3              -> emit 3 for 2
        confirm 2 part=1 returned    -> copy 2 to 5s for Reply(Returned)
        confirm 2 first part=0 taken
        confirm 2 first part=2 taken
        confirm 2 taken              -> ack 2
        show counters                -> received=2 handled=1 retried=1 replied=1 failed_publishes=1 stale=2
    ";
    publishing("", story);
}

#[test]
fn a_confirm_of_an_earlier_try_does_not_count_for_the_next() {
    let story = "
        deliver 2 key=a              -> start 2
        finish 2 emit=2              -> emit 2 for 2
        confirm 2 part=0 nacked
        wait 5s RetryDelay                -> start 2 (try 2)
        finish 2 emit=2              -> emit 2 for 2
        confirm 2 part=0 taken
        confirm 2 first part=1 taken
        confirm 2 part=1 taken       -> ack 2
    ";
    publishing("keyed", story);
}

#[test]
fn a_repeated_confirm_does_not_stand_in_for_another() {
    let story = "
        deliver 2              -> start 2
        finish 2 emit=2        -> emit 2 for 2
        confirm 2 part=0 taken
        confirm 2 part=0 taken
        wait 30s Confirm       -> publisher Close
    ";
    publishing("", story);
}

#[test]
fn an_unsendable_message_or_too_many_make_a_dead_letter() {
    let story = "
        deliver 2 3                 -> start 2
        finish 2 emit=2             -> emit 2 for 2, start 3
        confirm 2 part=1 unsendable -> copy 2 to dlq for Reply(Unsendable)
        finish 3 emit=1025          -> copy 3 to dlq for Reply(Unsendable)
    ";
    publishing("", story);
}

#[test]
fn only_the_reply_may_be_returned_from_a_requester_who_has_gone() {
    let story = "
        deliver 2 3               -> start 2
        finish 2 emit=2+reply     -> emit 2 for 2, start 3
        confirm 2 part=1 returned
        confirm 2 part=0 taken    -> ack 2
        show counters             -> received=3 handled=2 replied=1 undeliverable=1 emitted=1
        finish 3 emit=2+reply     -> emit 2 for 3
        confirm 3 part=1 taken
        confirm 3 part=0 returned -> copy 3 to 5s for Reply(Returned)
        show counters             -> received=3 handled=2 replied=2 undeliverable=1 failed_publishes=1 emitted=1
    ";
    publishing("", story);
}

#[test]
fn a_fixed_reply_must_arrive_and_one_with_no_address_is_not_sent() {
    let story = "
        deliver 2 3                       -> start 2
        finish 2 emit=1+addressless-reply -> emit 1 for 2, start 3
        confirm 2 taken                   -> ack 2
        show counters                     -> received=3 handled=2 replied=1 undeliverable=1 emitted=1
        finish 3 emit=2+fixed-reply       -> emit 2 for 3
        confirm 3 part=1 returned         -> copy 3 to 5s for Reply(Returned)
    ";
    publishing("", story);
}

#[test]
fn an_emit_waits_for_its_confirms_even_where_replies_do_not() {
    let story = "
        deliver 1              -> start 1
        finish 1 emit=2+reply  -> publisher Connect
        open publisher         -> emit 2 for 1
        confirm 1 part=0 taken
        confirm 1 part=1 taken -> ack 1
    ";
    crate::script::consuming("unconfirmed-replies", story);
}

#[test]
fn emits_on_a_channel_that_the_broker_closes_go_again_alone_and_only_the_bad_one_is_charged() {
    let story = "
        deliver 2 3              -> start 2, start 3
        finish 2 3 emit=2        -> emit 2 for 2, emit 2 for 3
        end publisher 404
        wait 50ms..100ms Backoff -> publisher Connect
        open publisher           -> emit 2 for 2
        confirm 2 part=0 taken
        confirm 2 part=1 taken   -> ack 2, emit 2 for 3
        end publisher 404
        wait 50ms..100ms Backoff -> publisher Connect
        open publisher           -> copy 3 to 5s for Reply(Refused(NotFound))
    ";
    publishing("concurrency=2", story);
}

#[test]
fn long_emits_wait_their_turn_and_do_not_time_out_while_the_line_moves() {
    let story = "
        deliver 2 3 4 5 6 7      -> start 2, start 3, start 4, start 5, start 6, start 7
        finish 2 3 4 5 emit=1024 -> emit 1024 for 2, emit 1024 for 3, emit 1024 for 4, emit 1024 for 5
        finish 6 emit=5          -> emit 5 for 6
        finish 7 emit=1024
        pass 10s
        confirm 6 taken          -> ack 6
        show deadline            -> 20s Confirm
        confirm 2 taken          -> ack 2, emit 1024 for 7
        show deadline            -> 30s Confirm
    ";
    publishing("concurrency=6", story);
}

#[test]
fn a_shutdown_waits_for_an_emits_confirms() {
    let story = "
        deliver 2             -> start 2
        finish 2 emit=2       -> emit 2 for 2
        shutdown              -> consumer Cancel
        answer consumer
        confirm 2 taken       -> ack 2, forget, consumer Close, publisher Close
    ";
    publishing("", story);
}

#[test]
fn an_emit_whose_link_is_cut_is_published_whole_again_and_spends_no_attempt() {
    let story = "
        deliver 2                    -> start 2
        finish 2 emit=2              -> emit 2 for 2
        confirm 2 part=0 taken
        end publisher disconnected
        wait 50ms..100ms Backoff     -> publisher Connect
        open publisher               -> emit 2 for 2
        confirm 2 part=1 taken
        confirm 2 part=0 taken       -> ack 2
    ";
    publishing("retries=0", story);
}

#[test]
fn a_failed_emit_says_which_message_failed_where_that_is_known() {
    let story = "
        deliver 2 3 4             -> start 2
        finish 2 emit=3           -> emit 3 for 2, start 3
        confirm 2 part=1 nacked
        show failed-part          -> 1
        confirm 2 part=0 taken
        confirm 2 part=2 taken
        finish 3 emit=3           -> emit 3 for 3, start 4
        confirm 3 part=0 taken
        end publisher 404
        show failed-part          -> none
        finish 4 emit=3
        wait 50ms..100ms Backoff  -> publisher Connect
        open publisher            -> emit 3 for 4
        confirm 4 part=0 taken
        confirm 4 part=1 taken
        end publisher 404
        show failed-part          -> 2
    ";
    publishing("reject", story);
}
