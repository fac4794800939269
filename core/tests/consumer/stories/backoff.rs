//! The pause before a channel is tried again.

use std::time::Duration;

use leveret_core::consumer::Settings;
use leveret_core::{FaultKind, Time};

use crate::harness::Harness;
use crate::script::{consuming, fresh};

#[test]
fn the_pause_doubles_up_to_its_cap() {
    let story = "
        poll                    -> consumer Connect
        end consumer disconnected
        wait 500ms..1s Backoff  -> consumer Connect
        end consumer disconnected
        wait 1s..2s Backoff     -> consumer Connect
        end consumer disconnected
        wait 2s..4s Backoff     -> consumer Connect
        end consumer disconnected
        wait 2500ms..5s Backoff -> consumer Connect
        end consumer disconnected
        wait 2500ms..5s Backoff -> consumer Connect
    ";
    fresh("backoff=1s max-backoff=5s", story);
}

#[test]
fn the_pause_starts_anew_only_after_a_stable_period() {
    let story = "
        end consumer disconnected -> forget
        wait 50ms..100ms Backoff  -> consumer Connect
        open consumer
        pass 999ms
        end consumer disconnected -> forget
        wait 100ms..200ms Backoff -> consumer Connect
        open consumer
        pass 1s
        end consumer disconnected -> forget
        wait 50ms..100ms Backoff  -> consumer Connect
        open consumer
        pass 1s
        cancel                    -> forget, consumer Close
        answer consumer
        wait 50ms..100ms Backoff  -> consumer Connect
    ";
    consuming("", story);
}

#[test]
fn a_plan_with_no_backoff_still_lets_time_pass() {
    let story = "
        poll             -> consumer Connect
        end consumer disconnected
        wait 1ms Backoff -> consumer Connect
    ";
    fresh("backoff=0s", story);
}

/// When a machine tries to connect to a broker that is down for a minute. The last try is the
/// first that finds it up.
fn tries(seed: u64) -> Vec<Duration> {
    let mut harness = Harness::new(Settings::default(), seed);
    let mut tries = vec![Duration::ZERO];
    while tries.last() < Some(&Duration::from_secs(60)) {
        harness.poll_all().unwrap();
        harness.handle(harness.observer.consumer.end(FaultKind::Disconnected)).unwrap();
        harness.poll_all().unwrap();
        harness.now = harness.deadline().unwrap();
        tries.push(harness.now.since(Time::ZERO));
    }
    tries
}

#[test]
fn a_hundred_replicas_come_back_spread_out_after_a_minutes_outage() {
    let mut arrivals = [0; 10];
    for tries in (0..100).map(tries) {
        assert!(tries.len() <= 20, "{tries:?}");
        arrivals[usize::try_from(tries.last().unwrap().as_secs() - 60).unwrap()] += 1;
    }
    assert!(arrivals.iter().all(|&in_one_second| in_one_second <= 25), "{arrivals:?}");
}

#[test]
fn jitter_reaches_across_the_upper_half_of_the_pause() {
    let mut tenths: Vec<_> = (0..100).map(|seed| tries(seed)[1].as_millis() / 10).collect();
    tenths.sort_unstable();
    tenths.dedup();
    assert_eq!(tenths, [5, 6, 7, 8, 9]);
}

#[test]
fn machines_with_one_seed_back_off_in_step() {
    assert_eq!(tries(7), tries(7));
    assert_ne!(tries(7), tries(8));
}
