//! The machine's clock.

use std::time::Duration;

use leveret_core::Time;

#[test]
fn since_gives_back_what_was_added_and_is_never_negative() {
    let (span, start) = (Duration::new(3, 7), Time::ZERO + Duration::from_secs(1));
    assert_eq!((start + span).since(start), span);
    assert_eq!(start.since(start + span), Duration::ZERO);
}

#[test]
fn a_wait_of_forever_saturates() {
    let end = Time::ZERO + Duration::MAX;
    assert_eq!(end.since(Time::ZERO), Duration::from_nanos(u64::MAX));
    assert_eq!(end + Duration::from_secs(1), end);
}
