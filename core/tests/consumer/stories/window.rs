//! The prefetch window, the buffer and the permits.

use crate::script::consuming;

#[test]
fn four_run_and_six_wait_in_a_window_of_ten() {
    let story = "
        deliver 1 2 3 4 5 6 7 8 9 10 -> start 1, start 2, start 3, start 4
        show stages                  -> buffered=6 running=4
        finish 2 ack                 -> ack 2, start 5
        show jobs                    -> 4
    ";
    consuming("concurrency=4 prefetch=10 buffer=6", story);
}

#[test]
fn deliveries_beyond_the_buffer_are_held_and_move_up_in_order() {
    let story = "
        deliver 1 2 3 4 5 -> start 1
        show stages       -> held=2 buffered=2 running=1
        finish 1 ack      -> ack 1, start 2
        show stages       -> held=1 buffered=2 running=1
    ";
    consuming("buffer=2", story);
}

#[test]
fn the_window_bounds_how_many_tags_are_open_and_not_how_far_apart() {
    let story = "
        deliver 1 2    -> start 1, start 2
        finish 2 ack   -> ack 2
        deliver 3      -> start 3
        finish 3 ack   -> ack 3
        deliver 4      -> start 4
        finish 4 1 ack -> ack through 4
    ";
    consuming("concurrency=2 prefetch=2", story);
}

#[test]
fn claimable_is_the_lesser_of_the_free_permits_and_the_ready_deliveries() {
    let story = "
        quietly deliver 1 2
        show claimable -> 2
        quietly deliver 3 4
        show claimable -> 3
        poll           -> start 1, start 2, start 3
        show claimable -> 0
    ";
    consuming("concurrency=3", story);
}

#[test]
fn an_oversize_body_is_nacked_unread_and_one_at_the_limit_runs() {
    let story = "
        deliver 1 bytes=101 -> nack 1
        deliver 2 bytes=100 -> start 2
        show counters       -> received=2 oversize=1
    ";
    consuming("max-bytes=100", story);
}

#[test]
fn an_idle_machine_has_no_deadline() {
    let story = "
        deliver 1     -> start 1
        show deadline -> none
    ";
    consuming("", story);
}

#[test]
fn a_prefetch_count_is_cut_to_the_largest() {
    use leveret_core::consumer::{Consumer, Settings};

    let in_force = |count: u16| {
        let settings =
            Settings { prefetch_count: count.try_into().unwrap(), ..Settings::default() };
        Consumer::new(settings, 0).status().limits.prefetch_count.get()
    };
    assert_eq!([4095, 4096, 4097].map(in_force), [4095, 4096, 4096]);
}
