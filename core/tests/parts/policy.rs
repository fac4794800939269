//! Where a retry waits when its handler has asked for a delay.

use std::time::Duration;

use leveret_core::channel::Target;
use leveret_core::consumer::policy::{Decision, FailurePolicy};
use leveret_core::consumer::{Cause, Counters, Publication, RetryDelays, Settings, Verdict};
use leveret_core::random::Random;

/// With buckets of 1 s and 10 s. The flag says that the delay was counted as shortened.
fn wait_for(wanted_ms: u64, max_delay_ms: u64) -> (String, bool) {
    let settings = Settings {
        retry_delays: RetryDelays::new(&[1000, 10_000], 0).unwrap(),
        max_delay: Some(Duration::from_millis(max_delay_ms)),
        ..Settings::default()
    };
    let (mut counters, random) = (Counters::default(), &mut Random::new(1));
    let after = Some(Duration::from_millis(wanted_ms));
    let policy = FailurePolicy { settings: &settings, attempt: 1, counters: &mut counters, random };
    let place = match policy.after_verdict(Verdict::Retry { cause: Cause::Error, after }) {
        Decision::Publish(Publication::Copy { target: Target::Bucket(bucket), .. }) => {
            format!("the bucket of {:?}", settings.retry_delays.delay(bucket))
        }
        Decision::Publish(Publication::Copy { target, .. }) => format!("{target:?}"),
        other => panic!("{other:?}"),
    };
    (place, counters.delays_shortened == 1)
}

#[test]
fn a_delay_is_exact_up_to_max_delay_and_takes_a_bucket_that_fits() {
    assert_eq!(wait_for(1000, 5000), ("the bucket of 1s".into(), false));
    assert_eq!(wait_for(5000, 5000), ("Delay(5000)".into(), false));
    assert_eq!(wait_for(0, 5000), ("Delay(1)".into(), false));
}

#[test]
fn a_longer_delay_gets_the_longest_wait_that_there_is() {
    assert_eq!(wait_for(6000, 5000), ("the bucket of 10s".into(), false));
    assert_eq!(wait_for(90_000, 10_000), ("the bucket of 10s".into(), true));
    assert_eq!(wait_for(90_000, 60_000), ("Delay(60000)".into(), true));
}
