//! The confirm timeout is for a link that makes no progress, and not for a long line.

use crate::script::{consuming, publishing};

#[test]
fn each_publish_has_the_whole_timeout_from_when_it_becomes_the_oldest() {
    let story = "
        deliver 2 3 4      -> start 2, start 3, start 4
        finish 2 3 4 reply -> reply 2, reply 3, reply 4
        pass 29s
        confirm 2 taken    -> ack 2
        pass 29s
        confirm 3 taken    -> ack 3
        wait 30s Confirm   -> publisher Close
    ";
    publishing("concurrency=3", story);
}

#[test]
fn another_channels_confirms_count_until_one_is_for_a_later_publish() {
    let story = "
        pass 10s
        deliver 2        -> start 2
        finish 2 reply   -> reply 2
        pass 29s
        progress 10s
        pass 29s
        progress 11s
        pass 29s
        progress 12s
        wait 1s Confirm  -> publisher Close
    ";
    publishing("", story);
}

#[test]
fn a_step_of_opening_waits_behind_what_other_channels_sent_before_it() {
    let story = "
        pass 5s
        deliver 1        -> start 1
        finish 1 reply   -> publisher Connect
        answer publisher -> publisher OpenChannel
        pass 9s
        progress 5s
        pass 9s
        progress 4s
        pass 9s
        progress 5s
        pass 9s
        progress 6s
        show stalled     -> 0
        wait 1s Channel  -> publisher Abort
    ";
    consuming("", story);
}

#[test]
fn a_close_waits_behind_what_other_channels_sent_before_it() {
    let story = "
        deliver 2        -> start 2
        finish 2 reply   -> reply 2
        wait 30s Confirm -> publisher Close
        pass 9s
        progress 29s
        pass 9s
        progress 30s
        pass 9s
        progress 31s
        wait 1s Channel  -> publisher Abort
    ";
    publishing("", story);
}

#[test]
fn the_timeout_doubles_with_each_in_a_row_until_a_confirm_comes_in_time() {
    let time_out = |seconds| {
        format!(
            "
            wait {seconds}s Confirm  -> publisher Close
            answer publisher
            wait 50ms..100ms Backoff -> publisher Connect
            open publisher           -> reply 2, reply 3, reply 4
            "
        )
    };
    let start = "
        deliver 2 3 4      -> start 2, start 3, start 4
        finish 2 3 4 reply -> reply 2, reply 3, reply 4
    ";
    let end = "
        pass 30s
        confirm 2 taken -> ack 2
        show deadline   -> 480s Confirm
        pass 29s
        confirm 3 taken -> ack 3
        show deadline   -> 30s Confirm
    ";
    let timeouts = [30, 60, 120, 240, 480, 480].map(time_out).concat();
    publishing("concurrency=3", &[start, &timeouts, end].concat());
}

#[test]
fn its_own_latest_confirm_is_progress_for_the_other_channels() {
    let story = "
        pass 2s
        deliver 2       -> start 2
        finish 2 reply  -> reply 2
        pass 3s
        confirm 2 taken -> ack 2
        show progress   -> 2s 5s
    ";
    publishing("", story);
}
