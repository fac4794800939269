//! The delays of retries.

use std::collections::BTreeSet;

use leveret_core::consumer::{
    Arrival, Cause, Input, MAX_BUCKETS, MAX_DELAYS, OnFailure, RetryDelays, Settings, Verdict,
};
use leveret_core::{Tag, Time};

use crate::harness::Harness;

fn buckets_ms(delays_ms: &[u32], jitter_permille: u16) -> Option<Vec<u128>> {
    let retry_delays = RetryDelays::new(delays_ms, jitter_permille)?;
    Some(retry_delays.buckets().map(|(_, delay)| delay.as_millis()).collect())
}

/// The pause after this try of a delivery has failed.
fn pause_ms(retry_delays: &RetryDelays, attempt: u32, seed: u64) -> u128 {
    let mut settings = Settings::default();
    (settings.retry_delays, settings.on_failure) = (retry_delays.clone(), OnFailure::Reject);
    let mut harness = Harness::new(settings, seed);
    harness.poll_all().unwrap();
    while let Some(answer) = harness.observer.consumer.answer() {
        harness.handle(answer).and_then(|()| harness.poll_all()).unwrap();
    }
    let generation = harness.observer.consumer.generation;
    let arrival = Arrival { generation, tag: Tag(1), bytes: 0, key: None, attempt, returns: 0 };
    harness.handle(Input::Delivered(arrival)).and_then(|()| harness.poll_all()).unwrap();
    let ticket = harness.observer.jobs.tickets().next().unwrap();
    let verdict = Verdict::Retry { cause: Cause::Error, after: None };
    harness.handle(Input::Finished { ticket, verdict, output_bytes: 0 }).unwrap();
    harness.deadline().unwrap().since(Time::ZERO).as_millis()
}

#[test]
fn buckets_are_the_distinct_delays_shortest_first() {
    assert_eq!(buckets_ms(&[60_000, 1_000, 60_000], 0).unwrap(), [1_000, 60_000]);
    let places: Vec<_> =
        RetryDelays::default().buckets().map(|(bucket, _)| bucket.index()).collect();
    assert_eq!(places, [0, 1, 2]);
}

#[test]
fn jitter_adds_a_bucket_below_and_one_above_each_delay() {
    assert_eq!(buckets_ms(&[1_000, 3_000], 500).unwrap(), [500, 1_000, 1_500, 3_000, 4_500]);
}

#[test]
fn a_retry_draws_from_all_the_buckets_of_its_own_rung_and_no_other() {
    let retry_delays = RetryDelays::new(&[60_000, 1_000], 100).unwrap();
    let drawn = |attempt| (0..20).map(|seed| pause_ms(&retry_delays, attempt, seed)).collect();
    assert_eq!(BTreeSet::from([54_000, 60_000, 66_000]), drawn(1));
    assert_eq!(BTreeSet::from([900, 1_000, 1_100]), drawn(2));
}

#[test]
fn no_delay_is_zero_and_none_overflows() {
    assert_eq!(buckets_ms(&[0], 500).unwrap(), [1]);
    assert_eq!(buckets_ms(&[u32::MAX], u16::MAX).unwrap(), [1, u32::MAX.into()]);
}

#[test]
fn a_ladder_needs_a_rung_and_keeps_to_its_limits() {
    let distinct: Vec<u32> = (1..).take(MAX_BUCKETS + 1).collect();
    assert_eq!(buckets_ms(&[], 0), None);
    assert_eq!(buckets_ms(&distinct, 0), None);
    assert_eq!(buckets_ms(&distinct[1..], 0).unwrap().len(), MAX_BUCKETS);
    assert_eq!(buckets_ms(&[5; MAX_DELAYS + 1], 0), None);
    assert_eq!(buckets_ms(&[5; MAX_DELAYS], 0).unwrap(), [5]);
}

#[test]
fn the_largest_ladder_has_a_lane_for_its_longest_delay() {
    let delays: Vec<u32> = (1..).take(MAX_BUCKETS).collect();
    assert_eq!(pause_ms(&RetryDelays::new(&delays, 0).unwrap(), 32, 0), 32);
}
