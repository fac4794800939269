use super::*;

const COUNT: usize = 200;

fn first(action: Action) -> usize {
    (0..COUNT).find(|&id| Action::of(id) == action).unwrap()
}

fn run(ledger: &mut Ledger, id: usize, attempts: impl IntoIterator<Item = u32>) {
    for attempt in attempts {
        ledger.started(id, attempt);
        ledger.ended(id, attempt);
    }
}

/// The records of a faultless run, but for one message of which only the confirm is there.
fn all_but(left_out: Option<usize>) -> Ledger {
    let mut ledger = Ledger::default();
    for id in ledger.issue(COUNT) {
        ledger.confirmed(id);
        if Some(id) == left_out {
            continue;
        }
        run(&mut ledger, id, 1..=Action::of(id).tries());
        match Action::of(id) {
            Action::Reply => ledger.replied(id),
            Action::AlwaysFails => ledger.dead_lettered(id, Some("error"), Some(3)),
            Action::DeadLetter => ledger.dead_lettered(id, Some("dead_letter"), Some(1)),
            Action::Ack | Action::SlowAck | Action::Flaky => {}
        }
    }
    ledger
}

#[track_caller]
fn assert_violation(ledger: &Ledger, id: usize, of: &str) {
    let [violation] = &ledger.violations()[..] else { panic!("{:?}", ledger.violations()) };
    assert!(violation.starts_with(&format!("message {id} ")) && violation.contains(of));
}

#[test]
fn a_faultless_run_balances_with_no_repeat() {
    let mut ledger = all_but(None);
    assert!(ledger.is_balanced() && ledger.violations().is_empty());
    let Totals { begun, repeats, replies, dead_letters, .. } = ledger.totals;
    assert_eq!((begun, repeats, replies, dead_letters), (COUNT, 0, 40, 4));
}

#[test]
fn any_one_message_that_vanishes_is_lost() {
    for id in 0..COUNT {
        let mut ledger = all_but(Some(id));
        assert!(!ledger.is_balanced());
        assert_violation(&ledger, id, "is lost");
    }
}

#[test]
fn a_handler_that_ran_does_not_make_up_for_a_lost_reply_retry_or_dead_letter() {
    let short =
        [(Action::Reply, 1), (Action::Flaky, 2), (Action::AlwaysFails, 3), (Action::DeadLetter, 1)];
    for (action, tries) in short {
        let mut ledger = all_but(Some(first(action)));
        run(&mut ledger, first(action), 1..=tries);
        assert_violation(&ledger, first(action), "is lost");
    }
}

#[test]
fn a_handler_that_started_and_never_ended_has_not_handled_its_message() {
    let id = first(Action::SlowAck);
    let mut ledger = all_but(Some(id));
    ledger.started(id, 1);
    assert_violation(&ledger, id, "is lost");
}

#[test]
fn a_message_is_owed_from_its_confirm_on_however_late_that_comes() {
    let mut ledger = all_but(None);
    let id = ledger.issue(1).start;
    assert!(ledger.is_balanced());
    ledger.confirmed(id);
    assert_violation(&ledger, id, "is lost");
}

#[test]
fn a_dead_letter_needs_a_reason_that_the_run_can_justify() {
    let unjustified = [
        (Action::Ack, None, None),
        (Action::Flaky, Some("error"), Some(3)),
        (Action::AlwaysFails, Some("error"), Some(2)),
        (Action::Reply, Some("reply_failed"), Some(1)),
        (Action::DeadLetter, Some("undecodable"), Some(1)),
    ];
    for (action, reason, tries) in unjustified {
        let mut ledger = all_but(None);
        ledger.dead_lettered(first(action), reason, tries);
        assert_violation(&ledger, first(action), "was dead-lettered");
    }
}

#[test]
fn a_request_whose_reply_failed_on_every_try_is_kept_and_counted() {
    let id = first(Action::Reply);
    let mut ledger = all_but(Some(id));
    run(&mut ledger, id, 1..=3);
    ledger.dead_lettered(id, Some("reply_failed"), Some(3));
    assert!(ledger.violations().is_empty());
    assert_eq!((ledger.totals.failed_replies, ledger.totals.repeats), (1, 2));
}

#[test]
fn duplicates_are_counted_and_are_no_violation() {
    let mut ledger = all_but(None);
    run(&mut ledger, first(Action::Flaky), 2..=3);
    ledger.replied(first(Action::Reply));
    ledger.dead_lettered(first(Action::DeadLetter), Some("dead_letter"), Some(1));
    let Totals { repeats, repeated_replies, repeated_dead_letters, .. } = ledger.totals;
    assert_eq!((repeats, repeated_replies, repeated_dead_letters), (2, 1, 1));
    assert!(ledger.violations().is_empty());
}

#[test]
fn an_unsent_message_a_stray_reply_and_a_try_too_many_are_violations() {
    let id = first(Action::Ack);
    let [mut unsent, mut stray, mut retried] = [(); 3].map(|()| all_but(None));
    unsent.started(COUNT, 1);
    stray.replied(id);
    retried.started(id, 2);
    assert_violation(&unsent, COUNT, "never sent");
    assert_violation(&stray, id, "did not ask for");
    assert_violation(&retried, id, "try 2");
}
