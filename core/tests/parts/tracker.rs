use std::time::Duration;

use leveret_core::Confirm::Taken;
use leveret_core::FaultKind::{NotFound, Other};
use leveret_core::PublishId;
use leveret_core::channel::Progress;
use leveret_core::publish::{Answer, ConfirmTracker, MAX_PARTS, Size};

use crate::{count, second};

const MIB: usize = 1 << 20;

type Tracker = ConfirmTracker<char>;

/// It has queued an entry of each size, owned by `a`, `b` and so on. Its timeout is 30 seconds.
fn queued(window: u16, sizes: &[Size]) -> Tracker {
    let mut tracker = Tracker::new(count(window), Duration::from_secs(30));
    ('a'..).zip(sizes).for_each(|(owner, &size)| _ = tracker.push(second(0), owner, size, false));
    tracker
}

fn parts(parts: u16) -> Size {
    Size { parts: count(parts), bytes: 1 }
}

/// Sends all that may be sent, and gives the owners and the ids.
fn send(tracker: &mut Tracker, at: u64) -> (String, Vec<PublishId>) {
    let sent = std::iter::from_fn(|| tracker.poll_send(second(at))).take(99);
    let (ids, owners) = sent.unzip();
    assert!(tracker.is_sound());
    (owners, ids)
}

fn confirm_all(tracker: &mut Tracker, id: PublishId, parts: u16) {
    (0..parts).for_each(|part| _ = tracker.on_confirm(second(0), id.part(part), Taken).unwrap());
}

#[test]
fn a_confirm_makes_room_for_the_next_within_the_window() {
    let mut tracker = queued(2, &[parts(1); 5]);
    let (owners, ids) = send(&mut tracker, 0);
    assert_eq!(owners, "ab");

    confirm_all(&mut tracker, ids[1], 1);
    assert_eq!(send(&mut tracker, 0).0, "c");
    tracker.set_window(count(3));
    assert_eq!(send(&mut tracker, 0).0, "d");
}

#[test]
fn eight_mebibytes_are_in_flight_at_most_or_one_larger_entry() {
    let mut tracker = queued(9, &[5 * MIB, 3 * MIB, 1, 9 * MIB, 1].map(Size::of_one));
    let (owners, ids) = send(&mut tracker, 0);
    assert_eq!(owners, "ab");

    confirm_all(&mut tracker, ids[0], 1);
    let (owners, third) = send(&mut tracker, 0);
    assert_eq!(owners, "c");
    [ids[1], third[0]].into_iter().for_each(|id| confirm_all(&mut tracker, id, 1));
    assert_eq!(send(&mut tracker, 0).0, "d");
}

#[test]
fn no_more_than_4096_messages_are_in_flight_beyond_the_first_of_each_entry() {
    let mut tracker = queued(99, &[1024, 1024, 1024, 1024, 5, 1, 2, 4, 2].map(parts));
    let (owners, ids) = send(&mut tracker, 0);
    assert_eq!(owners, "abcdef");

    confirm_all(&mut tracker, ids[4], 5);

    assert_eq!(send(&mut tracker, 0).0, "gh");
}

#[test]
fn each_part_is_confirmed_once_in_any_order_and_the_last_ends_the_entry() {
    let mut tracker = queued(1, &[parts(MAX_PARTS - 1)]);
    let id = send(&mut tracker, 3).1[0];
    let mut confirm = |part| tracker.on_confirm(second(4), id.part(part), Taken);

    assert_eq!([confirm(MAX_PARTS - 1), confirm(u16::MAX)], [None; 2]);
    for part in (0..MAX_PARTS - 1).rev() {
        let it = confirm(part).unwrap();
        assert_eq!(
            (it.owner, it.part, it.is_last, it.sent),
            (Some('a'), part, part == 0, second(3))
        );
        assert_eq!(confirm(part), None);
    }
    assert!(!tracker.has_in_flight());
}

#[test]
fn the_id_of_a_part_does_not_depend_on_the_part_that_it_is_made_from() {
    let id = send(&mut queued(1, &[parts(9)]), 0).1[0];
    assert_eq!((id.part(0), id.part(7).part(3)), (id, id.part(3)));
}

#[test]
fn a_lost_channels_entries_go_again_whole_and_first_and_their_old_ids_mean_nothing() {
    let mut tracker = queued(2, &[parts(2), parts(1), parts(1)]);
    let old = send(&mut tracker, 0).1;
    confirm_all(&mut tracker, old[0], 1);

    let mut lost = String::new();
    tracker.on_lost(second(5), |owner| lost.push(owner));

    assert_eq!((&*lost, tracker.first_queued()), ("ab", Some(('a', second(5)))));
    let (owners, new) = send(&mut tracker, 6);
    assert_eq!(owners, "ab");
    assert_eq!(tracker.on_confirm(second(7), old[1], Taken), None);
    assert!(!tracker.on_confirm(second(7), new[0].part(1), Taken).unwrap().is_last);
}

#[test]
fn a_withdrawn_entry_is_never_sent_again_and_keeps_its_room_while_it_is_in_flight() {
    let mut tracker = queued(2, &[parts(1); 4]);
    let entries = Vec::from_iter(tracker.owners().map(|(entry, _)| entry));
    let ids = send(&mut tracker, 0).1;

    entries[..3].iter().for_each(|&entry| tracker.withdraw(entry));

    assert_eq!(send(&mut tracker, 0).0, "");
    assert_eq!(tracker.on_confirm(second(0), ids[0], Taken).unwrap().owner, None);
    tracker.on_lost(second(0), |owner| panic!("{owner} was withdrawn"));
    assert_eq!(send(&mut tracker, 0).0, "d");
}

#[test]
fn after_a_refusal_entries_go_alone_until_one_is_refused_by_itself() {
    let mut tracker = queued(2, &[parts(1), parts(3), parts(1), parts(1)]);
    send(&mut tracker, 0);
    assert_eq!(tracker.on_refusal(second(0), NotFound), None);
    tracker.on_lost(second(0), drop);
    let alone = tracker.owners().map(|(entry, _)| tracker.goes_alone(entry));
    assert_eq!(Vec::from_iter(alone), [true, true, false, false]);

    let (owners, ids) = send(&mut tracker, 0);
    assert_eq!(owners, "a");
    confirm_all(&mut tracker, ids[0], 1);
    let (owners, ids) = send(&mut tracker, 0);
    assert_eq!(owners, "b");
    confirm_all(&mut tracker, ids[0], 2);

    let refused = Answer::Refused { owner: 'b', fault: NotFound, part: Some(2) };
    assert_eq!(tracker.on_refusal(second(0), NotFound), Some(refused));
    tracker.on_lost(second(0), drop);
    assert_eq!(send(&mut tracker, 0).0, "cd");
}

#[test]
fn an_error_of_the_connection_blames_an_entry_only_the_second_time() {
    let mut tracker = queued(2, &[parts(2)]);
    let answers = [(); 2].map(|()| {
        send(&mut tracker, 0);
        let answer = tracker.on_refusal(second(0), Other);
        tracker.on_lost(second(0), drop);
        answer
    });
    assert_eq!(answers, [None, Some(Answer::Refused { owner: 'a', fault: Other, part: None })]);
}

#[test]
fn only_the_oldest_entry_is_timed_and_an_alarm_stops_the_clock() {
    let mut tracker = queued(3, &[parts(1); 4]);
    assert_eq!(tracker.confirm_deadline(), None);
    let ids = send(&mut tracker, 1).1;

    tracker.on_confirm(second(10), ids[1], Taken);
    assert_eq!(tracker.confirm_deadline(), Some(second(31)));
    tracker.on_confirm(second(20), ids[0], Taken);
    assert_eq!(tracker.confirm_deadline(), Some(second(50)));
    tracker.set_blocked(second(25), false);
    assert_eq!(tracker.deadline_from(second(0)), Some(second(50)));

    tracker.set_blocked(second(30), true);
    assert!(tracker.is_blocked() && send(&mut tracker, 30).0.is_empty());
    assert_eq!([tracker.confirm_deadline(), tracker.deadline_from(second(0))], [None; 2]);
    tracker.set_blocked(second(99), false);
    assert_eq!(tracker.confirm_deadline(), Some(second(129)));
}

#[test]
fn another_channels_confirms_are_progress_up_to_the_first_that_was_sent_later() {
    let mut tracker = queued(1, &[parts(1)]);
    send(&mut tracker, 5);

    let deadlines = [(4, 10), (5, 20), (6, 30), (4, 40)].map(|(sent, confirmed)| {
        tracker.on_progress(Progress { sent: second(sent), confirmed: second(confirmed) });
        tracker.confirm_deadline().unwrap()
    });

    assert_eq!(deadlines, [40, 50, 60, 60].map(second));
}

#[test]
fn the_timeout_doubles_four_times_at_most_until_a_confirm_comes_within_the_plain_one() {
    let mut tracker = queued(3, &[parts(1); 3]);
    let ids = send(&mut tracker, 0).1;
    let deadlines = [(); 5].map(|()| {
        tracker.on_timeout();
        tracker.confirm_deadline().unwrap()
    });
    assert_eq!(deadlines, [60, 120, 240, 480, 480].map(second));
    assert!(tracker.is_sound());

    tracker.on_confirm(second(30), ids[0], Taken);
    assert_eq!(tracker.confirm_deadline(), Some(second(510)));
    tracker.on_confirm(second(59), ids[1], Taken);
    assert_eq!(tracker.confirm_deadline(), Some(second(89)));
}

#[test]
fn the_timeout_stays_doubled_until_a_message_as_large_as_the_overdue_one_is_confirmed() {
    let mut tracker = queued(4, &[1000, 999, 1000, 1].map(Size::of_one));
    send(&mut tracker, 0);
    tracker.on_timeout();
    tracker.on_lost(second(30), drop);
    let (overdue, _) = tracker.owners().next().unwrap();
    tracker.withdraw(overdue);
    let ids = send(&mut tracker, 40).1;

    tracker.on_confirm(second(41), ids[0], Taken);
    assert_eq!(tracker.confirm_deadline(), Some(second(101)));
    tracker.on_confirm(second(42), ids[1], Taken);
    assert_eq!(tracker.confirm_deadline(), Some(second(72)));
}

#[test]
fn the_timeout_does_not_double_for_an_entry_that_was_withdrawn() {
    let mut tracker = queued(1, &[parts(1); 2]);
    send(&mut tracker, 0);
    let (oldest, _) = tracker.owners().next().unwrap();
    tracker.withdraw(oldest);

    tracker.on_timeout();
    tracker.on_lost(second(30), drop);

    assert_eq!(send(&mut tracker, 30).0, "b");
    assert_eq!(tracker.confirm_deadline(), Some(second(60)));
}
