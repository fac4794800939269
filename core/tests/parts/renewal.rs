use std::time::Duration;

use leveret_core::Time;
use leveret_core::channel::Timeouts;
use leveret_core::service::ReconnectCause::{Expired, OtherUser};
use leveret_core::service::RenewalAction::{AbandonFetch, Fetch, Reconnect, UpdateSecret};
use leveret_core::service::{Fetched, Renewal, RenewalAction};

use crate::second;

const MINUTE: Option<Duration> = Some(Duration::from_secs(60));

/// Credentials that expire after a minute, whose provider has just been asked at second 30.
fn fetching() -> Renewal {
    let mut renewal = Renewal::new(Time::ZERO, MINUTE.unwrap(), &Timeouts::default(), 1);
    assert_eq!(renewal.poll_action(second(29)), None);
    assert_eq!(next(&mut renewal), (second(30), Fetch));
    renewal
}

fn next(renewal: &mut Renewal) -> (Time, RenewalAction) {
    let deadline = renewal.next_deadline().unwrap();
    (deadline, renewal.poll_action(deadline).unwrap())
}

/// Answers each fetch at once, and returns their times and that of the expiry.
fn until_expired(mut renewal: Renewal, answer: impl Fn(Time) -> Fetched) -> (Vec<Time>, Time) {
    let (mut fetches, mut now) = (Vec::new(), second(30));
    loop {
        fetches.push(now);
        renewal.on_fetched(now, answer(now));
        let (time, action) = next(&mut renewal);
        if action != Fetch {
            assert_eq!((action, renewal.next_deadline()), (Reconnect(Expired), None));
            return (fetches, time);
        }
        assert!(time > now && fetches.len() < 30, "{fetches:?}");
        now = time;
    }
}

#[test]
fn a_new_secret_is_sent_and_its_lifetime_counts_from_the_request() {
    let mut renewal = fetching();

    renewal.on_fetched(second(34), Fetched::NewSecret(MINUTE));
    assert_eq!(renewal.poll_action(second(34)), Some(UpdateSecret));
    renewal.on_updated(second(36), true);

    assert_eq!(next(&mut renewal), (second(36 + (90 - 36) / 2), Fetch));
}

#[test]
fn a_failing_provider_is_asked_again_until_just_before_the_expiry() {
    for answer in [Fetched::Nothing, Fetched::NewSecret(Some(Duration::ZERO))] {
        let (fetches, expired) = until_expired(fetching(), |_| answer);

        assert!(fetches[1] < second(31) && fetches[fetches.len() - 1] > second(59), "{fetches:?}");
        assert_eq!(expired, second(60));
    }
}

#[test]
fn a_cached_secret_is_not_sent_and_is_asked_for_ever_more_often() {
    let left = |now| Fetched::SameSecret(Some(second(60).since(now)));

    let (fetches, expired) = until_expired(fetching(), left);

    assert_eq!((fetches[1], expired), (second(45), second(60)));
    assert!(fetches[fetches.len() - 1] > second(59), "{fetches:?}");
}

#[test]
fn a_provider_that_hangs_is_given_up_on_and_its_late_answer_is_ignored() {
    assert_eq!(fetching().poll_action(second(31)), None);
    let mut renewal = fetching();

    assert_eq!(next(&mut renewal), (second(40), AbandonFetch));
    renewal.on_fetched(second(40), Fetched::OtherUser);

    assert_eq!(next(&mut renewal).1, Fetch);
}

#[test]
fn an_update_that_is_unanswered_or_fails_does_not_put_off_the_expiry() {
    let mut unanswered = fetching();
    unanswered.on_fetched(second(30), Fetched::NewSecret(MINUTE));
    assert_eq!(unanswered.poll_action(second(30)), Some(UpdateSecret));
    let mut failed = unanswered.clone();

    assert_eq!(next(&mut unanswered), (second(60), Reconnect(Expired)));
    failed.on_updated(second(30), false);
    assert_eq!(next(&mut failed.clone()).1, Fetch);
    assert_eq!(failed.poll_action(second(60)), Some(Reconnect(Expired)));
}

#[test]
fn another_user_needs_another_connection() {
    let mut renewal = fetching();

    renewal.on_fetched(second(30), Fetched::OtherUser);

    assert_eq!(renewal.poll_action(second(30)), Some(Reconnect(OtherUser)));
    assert_eq!((renewal.poll_action(second(99)), renewal.next_deadline()), (None, None));
}

#[test]
fn a_secret_that_does_not_expire_is_the_last() {
    let mut renewal = fetching();

    renewal.on_fetched(second(30), Fetched::NewSecret(None));
    assert_eq!(renewal.poll_action(second(30)), Some(UpdateSecret));
    renewal.on_updated(second(30), true);

    assert_eq!((renewal.poll_action(second(99)), renewal.next_deadline()), (None, None));
}
