use std::time::Duration;

use leveret_core::Confirm::{Nacked, Returned, Taken, Unsendable};
use leveret_core::FaultKind::{AccessRefused, Disconnected, NotFound, Other, Requested};
use leveret_core::Time;
use leveret_core::channel::Purpose::{Calling, Publishing};
use leveret_core::channel::{ChannelEvent, Generation, Progress};
use leveret_core::publish::publisher::Admission::{Closed, Placed, Waiting};
use leveret_core::publish::publisher::{MessageId, Status};
use leveret_core::topology::DeclarerState;

use crate::harness::Harness;

fn second(seconds: u64) -> Time {
    Time::ZERO + Duration::from_secs(seconds)
}

#[test]
fn an_unused_publisher_does_nothing_and_closes_at_once() {
    let mut harness = Harness::new(Publishing, 2);
    assert_eq!((harness.actions(), harness.publisher.deadline()), (String::new(), None));
    harness.publisher.close(second(25));
    assert!(harness.publisher.closed().is_some());
}

#[test]
fn a_full_window_is_handed_on_in_order_and_skips_the_withdrawn() {
    let mut harness = Harness::new(Publishing, 2);
    assert_eq!(
        [1, 2, 3, 4, 5].map(|id| harness.submit(id)),
        [Placed, Placed, Waiting, Waiting, Waiting]
    );
    assert_eq!(harness.connect(), "publish 1, publish 2");
    harness.publisher.withdraw(MessageId(3));
    assert_eq!(harness.confirm(2, Taken), "2 Taken, place 4, publish 4");
}

#[test]
fn a_newcomer_does_not_take_a_free_place_from_those_in_line() {
    let mut harness = Harness::new(Publishing, 1);
    assert_eq!([1, 2].map(|id| harness.submit(id)), [Placed, Waiting]);
    harness.publisher.withdraw(MessageId(1));
    assert_eq!(harness.submit(3), Waiting);
    assert_eq!(harness.actions(), "place 2, Connect");
}

#[test]
fn a_withdrawn_message_fills_the_channel_until_its_confirm() {
    let mut harness = Harness::sending(Publishing, 1, 2);
    harness.publisher.withdraw(MessageId(1));
    assert_eq!(harness.actions(), "place 2");
    assert_eq!(harness.confirm(1, Taken), "publish 2");
}

#[test]
fn each_kind_of_confirm_is_a_result_and_nothing_is_sent_again() {
    let mut harness = Harness::sending(Publishing, 3, 3);
    assert_eq!(harness.confirm(3, Unsendable), "3 Unsendable");
    assert_eq!(harness.confirm(1, Returned), "1 Returned");
    assert_eq!(harness.confirm(2, Nacked), "2 Nacked");
    assert_eq!(harness.publisher.deadline(), None);
}

#[test]
fn a_lost_channel_sends_the_unconfirmed_again_ahead_of_the_new() {
    let mut harness = Harness::sending(Publishing, 4, 3);
    harness.confirm(2, Taken);
    assert_eq!(harness.end(Disconnected), "");
    harness.submit(4);
    assert_eq!(harness.connect(), "publish 1, publish 3, publish 4");
    let late = ChannelEvent::Confirmed(harness.sent_as[&MessageId(1)], Taken);
    harness.publisher.handle(harness.now, Generation(1), late);
    assert_eq!(harness.actions(), "");
}

#[test]
fn a_refusal_is_traced_to_its_message_and_fails_no_other() {
    let mut harness = Harness::sending(Publishing, 8, 3);
    assert_eq!(harness.end(NotFound), "");
    (4..=5).for_each(|id| _ = harness.submit(id));
    assert_eq!(harness.connect(), "publish 1");
    assert_eq!(harness.confirm(1, Taken), "1 Taken, publish 2");
    assert_eq!(harness.end(NotFound), "2 Refused");
    assert_eq!(harness.connect(), "publish 3");
    assert_eq!(harness.confirm(3, Taken), "3 Taken, publish 4, publish 5");
}

#[test]
fn a_message_does_not_time_out_behind_a_thousand_that_are_refused() {
    let mut harness = Harness::sending(Publishing, 1001, 1001);
    harness.end(NotFound);
    for id in 1..=1000 {
        harness.connect();
        assert_eq!(harness.end(NotFound), format!("{id} Refused"));
    }
    assert_eq!(harness.connect(), "publish 1001");
    assert!((second(30)..second(101)).contains(&harness.now));
}

#[test]
fn an_error_of_the_whole_connection_must_come_twice_to_refuse_a_message() {
    let mut harness = Harness::sending(Publishing, 8, 1);
    assert_eq!(harness.end(Other), "");
    assert_eq!(harness.connect(), "publish 1");
    assert_eq!(harness.end(Other), "1 Refused");
}

#[test]
fn only_the_first_login_is_refused_for_good() {
    let mut harness = Harness::new(Publishing, 1);
    harness.submit(1);
    harness.actions();
    assert_eq!(harness.handle(ChannelEvent::LoginRefused), "1 Refused unsent");
    harness.submit(2);
    harness.connect();
    harness.end(Disconnected);
    assert_eq!(harness.wait(), "Connect");
    assert_eq!(harness.end(AccessRefused), "");
}

#[test]
fn with_no_broker_those_in_line_time_out_with_those_in_the_window() {
    let mut harness = Harness::new(Publishing, 1);
    (1..=2).for_each(|id| _ = harness.submit(id));
    harness.actions();
    harness.end(Disconnected);
    assert_eq!(harness.pass(30), "1 TimedOut unsent, 2 TimedOut unsent");
    assert_eq!(harness.publisher.deadline(), None);
}

#[test]
fn a_channel_that_owes_a_confirm_too_long_is_closed_and_then_shut() {
    let mut harness = Harness::sending(Publishing, 8, 1);
    harness.pass(25);
    harness.submit(2);
    assert_eq!(harness.actions(), "publish 2");
    assert_eq!(harness.wait(), "1 TimedOut, Close");
    assert_eq!(harness.wait(), "Abort");
    harness.end(Disconnected);
    assert_eq!(harness.connect(), "publish 2");
}

#[test]
fn a_long_line_does_not_time_out_while_confirms_arrive() {
    let mut harness = Harness::sending(Publishing, 2, 4);
    for id in 1..=3 {
        assert_eq!(harness.pass(29), "");
        assert!(harness.confirm(id, Taken).starts_with(&format!("{id} Taken")));
    }
    assert_eq!((harness.wait(), harness.now), ("4 TimedOut, Close".into(), second(3 * 29 + 30)));
}

#[test]
fn confirms_of_later_messages_do_not_excuse_one_that_is_missing() {
    let mut harness = Harness::sending(Publishing, 8, 2);
    harness.pass(29);
    harness.confirm(2, Taken);
    assert_eq!((harness.wait(), harness.now), ("1 TimedOut, Close".into(), second(30)));
}

#[test]
fn another_channels_earlier_publishes_keep_a_message_from_timing_out() {
    let mut harness = Harness::sending(Publishing, 8, 1);
    harness.pass(29);
    harness.handle(ChannelEvent::Progress(Progress { sent: Time::ZERO, confirmed: second(28) }));
    assert_eq!((harness.wait(), harness.now), ("1 TimedOut, Close".into(), second(58)));
}

#[test]
fn a_confirm_is_progress_for_the_other_channels() {
    let mut harness = Harness::sending(Publishing, 8, 1);
    harness.pass(3);
    assert_eq!(harness.publisher.progress(), None);
    harness.confirm(1, Taken);
    assert_eq!(
        harness.publisher.progress(),
        Some(Progress { sent: Time::ZERO, confirmed: second(3) })
    );
}

#[test]
fn the_window_holds_8_mebibytes_or_one_larger_message() {
    let mut harness = Harness::new(Publishing, 8);
    let admitted = [(1, 4 << 20), (2, 4 << 20), (3, 1), (4, 9 << 20), (5, 1)]
        .map(|(id, bytes)| harness.submit_bytes(id, bytes));
    assert_eq!(admitted, [Placed, Placed, Waiting, Waiting, Waiting]);
    assert_eq!(harness.connect(), "publish 1, publish 2");
    assert_eq!(harness.confirm(1, Taken), "1 Taken, place 3, publish 3");
    assert_eq!(harness.confirm(2, Taken), "2 Taken");
    assert_eq!(harness.confirm(3, Taken), "3 Taken, place 4, publish 4");
    assert_eq!(harness.confirm(4, Taken), "4 Taken, place 5, publish 5");
}

#[test]
fn the_status_counts_the_window_the_line_each_send_and_each_result() {
    let mut harness = Harness::sending(Publishing, 2, 7);
    harness.end(Disconnected);
    harness.connect();
    harness.confirm(1, Taken);
    harness.confirm(2, Nacked);
    assert_eq!(
        harness.publisher.status(),
        Status { placed: 2, waiting: 3, sent: 6, succeeded: 1, failed: 1 }
    );
}

#[test]
fn an_alarm_stops_the_sending_and_the_clock() {
    let mut harness = Harness::sending(Publishing, 8, 1);
    harness.block(true);
    harness.submit(2);
    assert_eq!((harness.pass(3600), harness.publisher.deadline()), (String::new(), None));
    assert_eq!(harness.block(false), "publish 2");
    assert_eq!(harness.publisher.deadline(), Some(second(3630)));
}

#[test]
fn a_channel_that_opens_under_an_alarm_does_not_shut_the_shared_socket() {
    let mut harness = Harness::new(Publishing, 8);
    harness.submit(1);
    harness.actions();
    assert_eq!(harness.step_done(), "OpenChannel");
    harness.block(true);
    assert_eq!(harness.pass(3600), "");
    assert_eq!(harness.step_done(), "Confirms");
    assert_eq!(harness.step_done(), "publish 1");
}

#[test]
fn a_close_takes_nothing_new_and_flushes_the_line_first() {
    let mut harness = Harness::sending(Publishing, 1, 2);
    harness.publisher.close(second(25));
    assert_eq!(harness.submit(3), Closed);
    assert_eq!(harness.confirm(1, Taken), "1 Taken, place 2, publish 2");
    assert_eq!(harness.confirm(2, Taken), "2 Taken, Close");
    harness.end(Requested);
    assert!(harness.publisher.closed().is_some());
}

#[test]
fn a_close_meets_its_deadline_under_an_alarm() {
    let mut harness = Harness::sending(Publishing, 1, 2);
    harness.block(true);
    harness.publisher.close(second(25));
    assert_eq!(harness.wait(), "1 Closed, 2 Closed unsent, Abort");
    assert!(harness.publisher.closed().is_some() && harness.now == second(25));
}

#[test]
fn a_call_keeps_its_place_until_its_one_reply() {
    let mut harness = Harness::sending(Calling, 1, 2);
    assert_eq!(harness.confirm(1, Taken), "");
    let replies = [2, 9, 1, 1].map(|id| harness.publisher.on_reply(MessageId(id)));
    assert_eq!(replies, [false, false, true, false]);
    assert_eq!(harness.actions(), "1 Replied, place 2, publish 2");
}

#[test]
fn each_call_has_its_own_timeout_which_no_alarm_extends() {
    let mut harness = Harness::sending(Calling, 8, 1);
    harness.publisher.submit(harness.now, MessageId(2), 1, Some(Duration::from_secs(2)));
    harness.actions();
    harness.block(true);
    assert_eq!((harness.wait(), harness.now), ("2 TimedOut".into(), second(2)));
    assert!(!harness.publisher.on_reply(MessageId(2)));
}

#[test]
fn a_lost_channel_fails_the_calls_that_it_sent_and_no_others() {
    let mut harness = Harness::sending(Calling, 2, 3);
    harness.confirm(1, Taken);
    assert_eq!(harness.end(NotFound), "2 Refused, 1 Lost, place 3");
    assert_eq!(harness.connect(), "publish 3");
    assert_eq!(harness.handle(ChannelEvent::Cancelled), "3 Lost, Close");
}

#[test]
fn a_confirmed_call_leaves_its_bytes_to_the_next_while_it_waits_for_its_reply() {
    let mut harness = Harness::new(Calling, 256);
    let admissions = [1, 2].map(|id| harness.submit_bytes(id, 9 << 20));
    assert_eq!(admissions, [Placed, Waiting]);
    assert_eq!(harness.connect(), "publish 1");
    assert_eq!(harness.confirm(1, Taken), "place 2, publish 2");
}

#[test]
fn a_channel_that_never_confirms_is_replaced_after_each_plain_timeout() {
    let mut harness = Harness::new(Publishing, 1);
    for id in 1..4 {
        harness.submit(id);
        assert_eq!(harness.connect(), format!("publish {id}"));
        assert_eq!(harness.pass(30), format!("{id} TimedOut, Close"));
        harness.end(Requested);
    }
}

#[test]
fn one_missing_confirm_does_not_fail_a_line_that_moves_past_it() {
    let mut harness = Harness::sending(Publishing, 2, 6);
    for id in 2..5 {
        harness.pass(9);
        harness.confirm(id, Taken);
    }
    assert_eq!(harness.pass(3), "1 TimedOut, place 6, Close");
    harness.end(Requested);
    assert_eq!(harness.connect(), "publish 5, publish 6");
    assert_eq!((harness.wait().as_str(), harness.now), ("5 TimedOut, 6 TimedOut", second(57)));
}

#[test]
fn a_withdrawn_message_leaves_its_bytes_to_the_next() {
    let mut harness = Harness::new(Publishing, 256);
    let admissions = [1, 2].map(|id| harness.submit_bytes(id, 5 << 20));
    assert_eq!(admissions, [Placed, Waiting]);

    harness.publisher.withdraw(MessageId(1));

    assert_eq!(harness.actions(), "place 2, Connect");
}

#[test]
fn it_has_not_closed_while_a_message_waits_for_a_channel_or_the_channel_is_closing() {
    let mut harness = Harness::sending(Publishing, 1, 1);
    harness.publisher.close(second(25));
    harness.end(Disconnected);
    assert_eq!(harness.publisher.closed(), None);

    harness.connect();
    assert_eq!(harness.confirm(1, Taken), "1 Taken, Close");
    assert_eq!(harness.publisher.closed(), None);
    harness.end(Requested);
    assert_eq!(harness.publisher.closed(), Some(second(25)));
}

#[test]
fn nothing_is_sent_until_the_services_exchanges_are_declared_and_their_refusal_fails_what_waits() {
    let mut harness = Harness::new(Publishing, 2);
    harness.publisher.on_declarer(DeclarerState::Declaring);
    harness.submit(1);
    assert_eq!(harness.actions(), "");
    assert!(harness.publisher.deadline() > Some(harness.now));
    harness.publisher.on_declarer(DeclarerState::Refused);
    assert_eq!(harness.actions(), "1 Refused unsent");

    harness.publisher.on_declarer(DeclarerState::Declared);
    harness.submit(2);
    assert_eq!(harness.connect(), "publish 2");
}
