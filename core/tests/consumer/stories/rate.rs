//! The rate limit.

use std::time::Duration;

use crate::flow::Flow;
use crate::script::consuming;
use crate::script::settings::span;

#[test]
fn a_burst_starts_at_once_and_the_rest_keep_the_interval() {
    let story = "
        deliver 1 2 3 4 -> start 1, start 2
        wait 1s Rate    -> start 3
        wait 1s Rate    -> start 4
        show deadline   -> none
        pass 60s
        deliver 5 6 7   -> start 5, start 6
    ";
    consuming("concurrency=9 rate=1s*2", story);
}

#[test]
fn a_late_timer_is_made_up_for_and_a_quiet_spell_is_not() {
    let story = "
        deliver 1 2 3 4 -> start 1
        pass 110ms      -> start 2
        show deadline   -> 90ms Rate
        pass 101ms      -> start 3
        show deadline   -> 100ms Rate
    ";
    consuming("concurrency=9 rate=100ms*1", story);
}

#[test]
fn a_batch_pays_for_each_of_its_messages() {
    let story = "
        deliver 1 2 3 4 5 6 -> start 1 + 2 + 3
        wait 3s Rate        -> start 4 + 5 + 6
    ";
    consuming("concurrency=9 batch=3 rate=1s*1", story);
}

#[test]
fn a_change_takes_effect_at_once_and_grants_no_new_burst() {
    let story = "
        deliver 1 2 3 4 -> start 1
        set rate=60s*1
        set rate=1s*1
        wait 1s Rate    -> start 2
        set rate=none   -> start 3, start 4
    ";
    consuming("concurrency=9 rate=60s*1", story);
}

#[test]
fn the_rate_is_exact_from_one_a_minute_to_a_hundred_thousand_a_second_with_late_timers() {
    let cases = [("60s", "60000s"), ("10ms", "10s"), ("1ms", "2s"), ("10us", "200ms")];
    for (interval, time) in cases {
        let mut flow =
            Flow::new(&format!("concurrency=512 prefetch=512 rate={interval}*1"), 30_000);
        (flow.timer_lag, flow.handler_time) = (span("1ms"), Duration::ZERO);
        flow.run("50ms");
        let before = flow.started;

        flow.run(time);

        let expected = span(time).div_duration_f64(span(interval));
        let ratio = f64::from(u32::try_from(flow.started - before).unwrap()) / expected;
        assert!((0.995..1.005).contains(&ratio), "{ratio} of the rate at {interval}");
    }
}

#[test]
fn a_lower_rate_does_not_refill_the_burst() {
    let story = "
        deliver 1 2 3 4 5 -> start 1, start 2, start 3
        set rate=60s*3
        wait 60s Rate     -> start 4
    ";
    consuming("concurrency=9 rate=1s*3", story);
}
