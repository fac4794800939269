//! Changing the concurrency and the prefetch count.

use crate::script::{consuming, fresh};

#[test]
fn more_permits_start_jobs_at_once_and_fewer_wait_for_jobs_to_end() {
    let story = "
        deliver 1 2 3 4   -> start 1
        set concurrency=3 -> start 2, start 3
        set concurrency=1
        finish 1 2 ack    -> ack through 2
        finish 3 ack      -> ack 3, start 4
    ";
    consuming("", story);
}

#[test]
fn a_new_prefetch_count_drains_the_generation_and_opens_the_next_without_a_backoff() {
    let story = "
        deliver 1 2      -> start 1
        set prefetch=4
        show intake      -> Resizing
        show limits      -> concurrency=1 prefetch=2 buffer=2
        finish 1 ack     -> ack 1, forget, consumer Close
        answer consumer  -> consumer Connect
        open consumer
        show intake      -> Open
        show limits      -> concurrency=1 prefetch=4 buffer=4
        deliver 1 2 3 4  -> start 1
        deliver 5        -> forget, consumer Close
        show end_reason     -> WindowExceeded
    ";
    consuming("prefetch=2", story);
}

#[test]
fn a_buffer_of_its_own_size_is_capped_and_gets_that_size_back() {
    let story = "
        set prefetch=2
        wait 100ms Return -> forget, consumer Close
        answer consumer -> consumer Connect
        open consumer
        show limits     -> concurrency=1 prefetch=2 buffer=2
        set prefetch=9
        wait 100ms Return -> forget, consumer Close
        answer consumer -> consumer Connect
        open consumer
        show limits     -> concurrency=1 prefetch=9 buffer=4
    ";
    consuming("buffer=4", story);
}

#[test]
fn a_change_that_is_undone_in_time_costs_no_generation() {
    let story = "
        deliver 1 2     -> start 1
        set prefetch=3
        set prefetch=10
        finish 1 ack    -> ack 1, start 2
    ";
    consuming("", story);
}

#[test]
fn the_last_count_before_qos_is_the_one_used_and_it_is_cut_to_the_room() {
    let story = "
        set prefetch=3     -> consumer Connect
        set prefetch=65535
        open consumer
        show limits        -> concurrency=1 prefetch=4096 buffer=4096
        show intake        -> Open
    ";
    fresh("", story);
}

#[test]
fn a_batch_that_fills_a_smaller_window_waits_no_longer() {
    let story = "
        set prefetch=2 -> consumer Connect
        open consumer
        deliver 1
        deliver 2      -> start 1 + 2
    ";
    fresh("batch=5 batch-wait=1s", story);
}

/// Three changes in a row, each of which returns two deliveries.
fn three_changes() -> String {
    let round = |count| {
        format!(
            "
            quietly set prefetch={count}
            deliver 1 2     -> forget, consumer Close
            answer consumer -> consumer Connect
            open consumer
            "
        )
    };
    [4, 5, 6].map(round).concat()
}

#[test]
fn a_change_that_comes_too_fast_cancels_the_consumer_and_works_its_window_off() {
    let story = "
        quietly set prefetch=9
        deliver 1 2 3   -> consumer Cancel, start 1
        answer consumer
        set prefetch=6
        show intake     -> Resizing
        finish 1 dead-letter -> publisher Connect, start 2
        finish 2 ack    -> ack 2, start 3
        finish 3 ack    -> ack 3
        open publisher  -> copy 1 to dlq for DeadLetter
        confirm 1 taken -> ack 1, forget, consumer Close
        answer consumer -> consumer Connect
        open consumer
        show intake     -> Open
        show counters   -> received=9 handled=2 dead_lettered=1 returned=6
    ";
    consuming("", &(three_changes() + story));
}

#[test]
fn where_a_window_may_never_empty_such_a_change_waits_while_the_work_goes_on() {
    let story = "
        quietly set prefetch=9
        deliver 1 2 3 -> start 1
        finish 1 ack  -> ack 1, start 2
        wait 10s Return
        finish 2 ack  -> ack 2, forget, consumer Close
    ";
    for options in ["reject", "keyed", "single-active"] {
        consuming(&format!("prefetch=3 {options}"), &(three_changes() + story));
    }
}

#[test]
fn on_a_classic_queue_no_change_waits() {
    let story = "
        quietly set prefetch=9
        deliver 1 2 3 -> forget, consumer Close
    ";
    consuming("classic keyed", &(three_changes() + story));
}

#[test]
fn a_keyed_quorum_queue_returns_no_more_than_the_smaller_window_takes() {
    let story = "
        deliver 1 2 3 4 key=a -> start 1
        set prefetch=2        -> consumer Cancel
        finish 1 ack          -> ack 1, start 2
        finish 2 ack          -> ack 2, start 3
        answer consumer
        finish 3 ack          -> ack 3, forget, consumer Close
        answer consumer       -> consumer Connect
        open consumer
        show limits           -> concurrency=1 prefetch=2 buffer=2
    ";
    consuming("keyed", story);
}

#[test]
fn a_single_active_consumer_of_such_a_queue_waits_until_its_window_stays_small() {
    let story = "
        deliver 1 2 3 key=a -> start 1
        set prefetch=2
        pass 1s
        finish 1 ack        -> ack 1, start 2
        deliver 4 key=a
        show deadline       -> none
        pass 1s
        finish 2 ack        -> ack 2, start 3
        wait 100ms Return
        finish 3 ack        -> ack 3, start 4
        finish 4 ack        -> ack 4
        wait 100ms Return   -> forget, consumer Close
    ";
    consuming("keyed single-active", story);
}

#[test]
fn such_a_consumer_makes_room_for_deliveries_that_its_close_returned_uncounted() {
    let story = "
        deliver 1 key=a   -> start 1
        set prefetch=2
        finish 1 ack      -> ack 1
        wait 100ms Return -> forget, consumer Close
        answer consumer   -> consumer Connect
        count ready=7
        open consumer
        show limits       -> concurrency=1 prefetch=7 buffer=7
    ";
    consuming("keyed single-active", story);
}

#[test]
fn such_a_consumer_keeps_its_window_while_a_lost_connection_may_hold_deliveries() {
    let story = "
        quietly set prefetch=2
        end consumer disconnected -> forget
        wait 50ms..100ms Backoff  -> consumer Connect
        count consumers=1
        open consumer
    ";
    let becomes_active = "
        pass 1s
        deliver 1 key=a   -> start 1
        pass 1s
        finish 1 ack      -> ack 1
        wait 100ms Return -> forget, consumer Close
    ";
    let stays_standby = "
        wait 1200s Return -> forget, consumer Close
        answer consumer   -> consumer Connect
        count consumers=1
        open consumer
        show limits       -> concurrency=1 prefetch=2 buffer=2
    ";
    for end in [becomes_active, stays_standby] {
        consuming("keyed single-active", &format!("{story}{end}"));
    }
}

#[test]
fn it_does_not_wait_for_a_lost_connection_once_the_queue_has_no_consumer() {
    let story = "
        quietly set prefetch=2
        end consumer disconnected -> forget
        wait 50ms..100ms Backoff  -> consumer Connect
        count consumers=0
        open consumer
        wait 100ms Return         -> forget, consumer Close
    ";
    consuming("keyed single-active", story);
}

#[test]
fn a_connection_that_was_lost_before_it_had_consumed_holds_no_deliveries() {
    let story = "
        poll                      -> consumer Connect
        end consumer disconnected
        wait 50ms..100ms Backoff  -> consumer Connect
        count consumers=1
        open consumer
        set prefetch=2
        wait 100ms Return         -> forget, consumer Close
    ";
    fresh("keyed single-active", story);
}

#[test]
fn where_consumers_share_a_queue_its_ready_messages_do_not_widen_the_window() {
    let story = "
        set prefetch=2  -> consumer Cancel
        answer consumer -> forget, consumer Close
        answer consumer -> consumer Connect
        count ready=7
        open consumer
        show limits     -> concurrency=1 prefetch=2 buffer=2
    ";
    consuming("keyed", story);
}

#[test]
fn after_a_lost_channel_such_a_queue_first_takes_back_all_that_was_returned() {
    let story = "
        deliver 1 2 3 key=a       -> start 1
        quietly set prefetch=2
        end consumer disconnected -> forget
        finish 1 ack
        wait 50ms..100ms Backoff  -> consumer Connect
        open consumer             -> consumer Cancel
        show limits               -> concurrency=1 prefetch=10 buffer=10
    ";
    consuming("keyed", story);
}

#[test]
fn a_shutdown_during_that_cancel_returns_the_rest_and_cancels_no_second_time() {
    let story = "
        deliver 1 2 3 key=a -> start 1
        set prefetch=1      -> consumer Cancel
        answer consumer
        shutdown
        finish 1 ack        -> ack 1, nack 2 requeue, nack 3 requeue, forget, consumer Close
    ";
    consuming("keyed", story);
}

#[test]
fn a_free_permit_starts_nothing_while_the_generation_is_being_left() {
    let story = "
        deliver 1      -> start 1
        set prefetch=3
        deliver 2
        finish 1 ack   -> ack 1, forget, consumer Close
    ";
    consuming("concurrency=2", story);
}

#[test]
fn a_lower_prefetch_waits_for_a_key_that_is_retrying_and_other_keys_go_on() {
    let story = "
        deliver 1 2 3 key=a -> start 1
        finish 1 error
        set prefetch=2
        deliver 4 key=b     -> start 4
        finish 4 ack        -> ack 4
        wait 5s RetryDelay  -> start 1 (try 2)
        finish 1 ack        -> ack 1, consumer Cancel, start 2
        answer consumer
        finish 2 ack        -> ack 2, forget, consumer Close
    ";
    consuming("keyed", story);
}

#[test]
fn a_key_that_starts_to_fail_after_the_cancel_brings_a_consumer_back_at_the_old_count() {
    let story = "
        deliver 1 2 3 key=a    -> start 1
        set prefetch=2         -> consumer Cancel
        answer consumer
        finish 1 error         -> forget, consumer Close
        answer consumer        -> consumer Connect
        open consumer
        show limits            -> concurrency=1 prefetch=3 buffer=3
        deliver 1 2 3 key=a    -> start 1
        finish 1 ack           -> ack 1, consumer Cancel, start 2
    ";
    consuming("keyed", story);
}

#[test]
fn a_lower_prefetch_stops_waiting_for_a_retry_that_another_consumer_has_taken() {
    let story = "
        deliver 1 2 3 key=a    -> start 1
        set prefetch=2         -> consumer Cancel
        answer consumer
        finish 1 error         -> forget, consumer Close
        answer consumer        -> consumer Connect
        open consumer
        wait 100ms Return      -> consumer Cancel
        answer consumer        -> forget, consumer Close
        answer consumer        -> consumer Connect
        open consumer
        show limits            -> concurrency=1 prefetch=2 buffer=2
    ";
    consuming("keyed", story);
}

#[test]
fn a_new_prefetch_does_not_wait_for_a_copy_that_has_timed_out() {
    let story = "
        deliver 2 3      -> start 2
        quietly finish 2 error
        set prefetch=20  -> copy 2 to 5s for Error
        wait 30s Confirm -> forget, consumer Close, publisher Close
        show counters    -> received=3 handled=1 returned=2 replied=1 failed_publishes=1
    ";
    crate::script::publishing("", story);
}

#[test]
fn a_count_that_is_lowered_between_generations_first_makes_room_for_a_whole_window() {
    let story = "
        deliver 1 key=a  -> start 1
        finish 1 ack     -> ack 1
        set prefetch=20  -> forget, consumer Close
        set prefetch=2
        answer consumer  -> consumer Connect
        open consumer    -> consumer Cancel
        show limits      -> concurrency=1 prefetch=10 buffer=10
    ";
    consuming("keyed", story);
}
