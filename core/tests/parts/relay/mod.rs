//! The outbox's relay.

mod world;

use std::time::Duration;

use leveret_core::Time;
use leveret_core::relay::*;
use world::World;

use crate::second;

const SETTINGS: Settings =
    Settings { lease: Duration::from_secs(10), poll_interval: Duration::from_secs(1), sends: true };

/// Commits rows among the relays' steps, then ends the faults and lets the relays finish.
fn run(seed: u64, fault_odds: u64) -> World {
    let mut world = World::new(seed, fault_odds);
    let burst = if seed.is_multiple_of(25) { 700 } else { 1 };
    (0..burst).for_each(|_| world.commit());
    for _ in 0..400 {
        if world.below(5) == 0 { world.commit() } else { world.step() }
    }
    world.fault_odds = 0;
    let give_up = world.now + Duration::from_secs(400);
    while !world.is_drained() {
        assert!(world.now < give_up, "seed {seed}: the outbox drains once the faults end");
        world.step();
    }
    world
}

#[test]
fn under_crashes_freezes_and_lost_answers_every_row_is_sent_in_order_and_deleted_after_its_confirm()
{
    let with_duplicates = (0..300).filter(|&seed| run(seed, 12).most_arrivals() > 1).count();
    assert!(with_duplicates > 200, "the faults strike where they matter: {with_duplicates}");
}

#[test]
fn without_faults_any_number_of_relays_send_each_row_once() {
    (0..60).for_each(|seed| assert_eq!(run(seed, 0).most_arrivals(), 1, "seed {seed}"));
}

/// Answers every query as an empty database would, and lists when each was made.
fn idle(relay: &mut Relay<()>, from: Time, until: Time) -> Vec<(Time, Option<Look>)> {
    let (mut now, mut queries) = (from, Vec::new());
    while now < until {
        match relay.poll_action(now) {
            Some(Action::Look(look)) => {
                queries.push((now, Some(look)));
                relay.on_looked(now, Some(Looked::default()));
            }
            Some(_) => {
                queries.push((now, None));
                relay.on_claimed(now, claimed(now, &[], None));
            }
            None => now = relay.deadline().unwrap(),
        }
    }
    queries
}

fn claimed(now: Time, runs: &[&[i64]], due_in: Option<Duration>) -> Option<Claimed<()>> {
    let row = |&id: &i64| Row { id: RowId(id), bytes: 1, failures: 3, message: () };
    let runs = runs.iter().map(|ids| ids.iter().map(row).collect()).collect();
    Some(Claimed { runs, lease: Lease(7), leased_at: now, has_parked: false, due_in })
}

/// The next action that is no look. Looks are left unanswered.
fn next(relay: &mut Relay<()>, now: Time) -> Option<Action<()>> {
    std::iter::from_fn(|| relay.poll_action(now)).find(|it| !matches!(it, Action::Look(_)))
}

#[track_caller]
fn next_claim(relay: &mut Relay<()>, now: Time) -> Claim {
    let Some(Action::Claim(claim)) = next(relay, now) else { panic!("no claim") };
    claim
}

/// A relay that has claimed rows 1 to 3 of one key at second 0, and has sent the first.
fn sending() -> (Relay<()>, SendId) {
    let mut relay = Relay::new(SETTINGS, 1);
    next_claim(&mut relay, second(0));
    relay.on_claimed(second(0), claimed(second(0), &[&[1, 2, 3]], None));
    let Some(Action::Send(send, ())) = next(&mut relay, second(0)) else { panic!("no send") };
    assert!(next(&mut relay, second(0)).is_none());
    (relay, send)
}

fn endings(claim: &Claim) -> Vec<(i64, Ending)> {
    claim.finished.iter().map(|row| (row.id.0, row.ending.clone())).collect()
}

#[test]
fn an_idle_relay_makes_one_query_a_second_which_includes_its_surveys_and_prunes() {
    let queries = idle(&mut Relay::new(SETTINGS, 1), second(0), second(600));
    let times = Vec::from_iter(queries[1..].iter().map(|&(time, _)| time));
    assert_eq!(times, Vec::from_iter((0..600).map(second)));
    let count = |look| queries.iter().filter(|it| it.1 == Some(look)).count();
    assert!(count(Look::Survey) > 140 && (9..=10).contains(&count(Look::Prune)));
}

#[test]
fn a_relay_that_does_not_send_only_surveys_and_prunes() {
    let mut relay = Relay::new(Settings { sends: false, ..SETTINGS }, 1);
    relay.on_commit(second(0));
    relay.on_added(second(0));
    let queries = idle(&mut relay, second(0), second(100));
    assert!(queries.len() > 20);
    assert!(queries.iter().all(|it| matches!(it.1, Some(Look::Survey | Look::Prune))));
}

#[test]
fn a_commit_is_claimed_at_once_and_an_add_is_looked_for_less_and_less_often() {
    let mut relay = Relay::new(Settings { poll_interval: Duration::from_secs(60), ..SETTINGS }, 1);
    idle(&mut relay, second(0), second(5));
    relay.on_commit(second(5));
    assert_eq!(idle(&mut relay, second(5), second(10)), [(second(5), None)]);

    relay.on_added(second(10));
    let peeks = idle(&mut relay, second(10), second(20));
    let millis = Vec::from_iter(peeks.iter().map(|(time, _)| time.since(second(10)).as_millis()));
    assert_eq!(millis, [2, 6, 14, 30, 62, 126, 254, 510, 1022]);
}

#[test]
fn a_row_that_is_due_and_cannot_be_had_is_left_until_the_next_poll() {
    let mut relay = Relay::new(SETTINGS, 1);
    next_claim(&mut relay, second(0));
    relay.on_claimed(second(0), claimed(second(0), &[], Some(Duration::ZERO)));
    assert!(next(&mut relay, second(1)).is_none());
}

#[test]
fn a_failure_doubles_its_rows_wait_and_releases_the_rest_of_its_key() {
    let (mut relay, send) = sending();
    relay.on_sent(second(1), send, Sent::Failed("no".into()));
    let failed = Ending::Failed { error: "no".into(), retry_in: Duration::from_secs(8) };
    let expected = [(1, failed), (2, Ending::Released), (3, Ending::Released)];
    assert_eq!(endings(&next_claim(&mut relay, second(1))), expected);

    relay.on_claimed(second(1), None);
    assert!(next(&mut relay, second(1)).is_none(), "it backs off");
    assert_eq!(endings(&next_claim(&mut relay, second(2))), expected, "and writes them again");
}

#[test]
fn a_relay_that_wakes_after_its_lease_sends_no_more_of_that_claim() {
    let (mut relay, send) = sending();
    relay.on_sent(second(10), send, Sent::Confirmed);
    let expected = [(1, Ending::Confirmed), (2, Ending::Released), (3, Ending::Released)];
    assert_eq!(endings(&next_claim(&mut relay, second(10))), expected);
}

#[test]
fn a_confirm_that_does_not_come_holds_up_no_other_row_and_its_row_is_not_claimed_again() {
    let (mut relay, _) = sending();
    relay.on_commit(second(10));
    let claim = next_claim(&mut relay, second(10));
    assert_eq!((claim.rows, &claim.except[..]), (MAX_ROWS - 1, &[RowId(1)][..]));
}

#[test]
fn a_stop_releases_what_was_never_sent_and_ends_in_time_whatever_hangs() {
    let (mut relay, _) = sending();
    relay.stop(second(1));
    next_claim(&mut relay, second(1));
    relay.on_claimed(second(1), claimed(second(1), &[], None));
    assert_eq!((relay.has_stopped(second(1)), relay.deadline()), (false, Some(second(3))));

    let last = next_claim(&mut relay, second(3));
    assert_eq!(
        (last.rows, endings(&last)),
        (0, vec![(2, Ending::Released), (3, Ending::Released)])
    );
    assert_eq!([3, 4].map(|at| relay.has_stopped(second(at))), [false, true]);
}

#[test]
fn a_database_that_passes_its_probes_and_fails_its_handlers_is_probed_less_and_less_often() {
    let (mut availability, mut now) = (Availability::new(1), second(0));
    let mut flap = |up_for| {
        availability.on_probe(now, true);
        assert_eq!((availability.state(), availability.probe_at()), (State::Up, None));
        let failed_at = now + up_for;
        availability.on_outage(failed_at);
        assert_eq!(availability.state(), State::Down);
        now = availability.probe_at().unwrap();
        now.since(failed_at).as_millis()
    };
    let waits = [(); 10].map(|()| flap(Duration::ZERO));
    assert!(waits[0] <= 100 && (2500..=5000).contains(&waits[9]), "{waits:?}");
    assert!(flap(Duration::from_secs(9)) >= 2500);
    assert!(flap(Duration::from_secs(10)) <= 100, "a database that was stable starts over");
}

#[test]
fn a_doubt_asks_for_a_probe_and_pauses_nothing() {
    let mut availability = Availability::new(1);
    availability.on_probe(second(0), true);
    availability.on_doubt(second(5));
    assert_eq!((availability.state(), availability.probe_at()), (State::Up, Some(second(5))));
}

#[test]
fn claims_that_outlast_their_lease_get_smaller_and_still_send_a_run() {
    let mut relay = Relay::new(SETTINGS, 1);
    assert_eq!(next_claim(&mut relay, second(0)).bytes, MAX_BYTES);
    relay.on_claimed(second(11), claimed(second(0), &[&[1], &[2]], Some(Duration::ZERO)));
    let Some(Action::Send(send, ())) = next(&mut relay, second(11)) else { panic!("no send") };
    relay.on_sent(second(11), send, Sent::Confirmed);

    let claim = next_claim(&mut relay, second(11));
    assert_eq!(endings(&claim), [(1, Ending::Confirmed), (2, Ending::Released)]);
    assert_eq!(claim.bytes, MAX_BYTES / 4);
    relay.on_claimed(second(12), claimed(second(11), &[], Some(Duration::from_secs(1))));
    assert_eq!(next_claim(&mut relay, second(13)).bytes, MAX_BYTES / 2);
}

#[test]
fn a_relay_that_holds_over_half_of_its_rows_or_bytes_claims_no_more() {
    let claims_more = |rows: usize, bytes: u64| {
        let mut relay = Relay::new(SETTINGS, 1);
        next_claim(&mut relay, second(0));
        let ids = Vec::from_iter((1..).take(rows));
        let mut held = claimed(second(0), &[&ids], Some(Duration::ZERO)).unwrap();
        held.runs[0][0].bytes = bytes;
        relay.on_claimed(second(0), Some(held));
        std::iter::from_fn(|| next(&mut relay, second(1))).any(|it| matches!(it, Action::Claim(_)))
    };
    assert!(claims_more(MAX_ROWS / 2, 1) && !claims_more(MAX_ROWS / 2 + 1, 1));
    assert!(claims_more(1, MAX_BYTES / 2) && !claims_more(1, MAX_BYTES / 2 + 1));
}

#[test]
fn a_row_is_released_after_a_lost_link_only_if_it_cannot_have_arrived() {
    for (may_have_arrived, released) in [(false, &[1, 2, 3][..]), (true, &[2, 3])] {
        let (mut relay, send) = sending();
        relay.on_sent(second(1), send, Sent::Unconfirmed { may_have_arrived });
        let expected = Vec::from_iter(released.iter().map(|&id| (id, Ending::Released)));
        assert_eq!(endings(&next_claim(&mut relay, second(2))), expected);
    }
}

#[test]
fn a_row_that_keeps_failing_waits_five_minutes_at_most() {
    let mut relay = Relay::new(SETTINGS, 1);
    next_claim(&mut relay, second(0));
    let mut rows = claimed(second(0), &[&[1]], None).unwrap();
    rows.runs[0][0].failures = u32::MAX;
    relay.on_claimed(second(0), Some(rows));
    let Some(Action::Send(send, ())) = next(&mut relay, second(0)) else { panic!("no send") };
    relay.on_sent(second(1), send, Sent::Failed("no".into()));
    let failed = Ending::Failed { error: "no".into(), retry_in: Duration::from_secs(300) };
    assert_eq!(endings(&next_claim(&mut relay, second(1))), [(1, failed)]);
}

#[test]
fn claims_that_end_with_their_lease_shrink_to_32_kib_and_no_further() {
    let mut relay = Relay::new(SETTINGS, 1);
    let kib = [0, 10, 20, 30, 40, 50].map(|at| {
        relay.on_commit(second(at));
        let claim = next_claim(&mut relay, second(at));
        relay.on_claimed(second(at + 10), claimed(second(at), &[], None));
        claim.bytes / 1024
    });
    assert_eq!(kib, [8192, 2048, 512, 128, 32, 32]);
}

#[test]
fn a_claim_leaves_room_for_the_bytes_that_are_still_held() {
    let (mut relay, send) = sending();
    relay.on_sent(second(1), send, Sent::Confirmed);
    relay.on_commit(second(1));
    let Some(Action::Send(..)) = next(&mut relay, second(1)) else { panic!("no send") };
    assert_eq!(next_claim(&mut relay, second(1)).bytes, MAX_BYTES - 2);
}

#[test]
fn a_stopping_relay_stays_for_a_row_that_is_due_and_not_for_a_later_one() {
    let mut relay = Relay::new(SETTINGS, 1);
    relay.stop(second(0));
    assert!(!relay.has_stopped(second(0)));
    next_claim(&mut relay, second(0));
    relay.on_claimed(second(0), claimed(second(0), &[], Some(Duration::from_secs(1))));
    assert_eq!([0, 1].map(|at| relay.has_stopped(second(at))), [true, false]);
}

#[test]
fn a_prune_that_has_left_rows_goes_on_after_as_long_as_it_took() {
    let mut relay = Relay::<()>::new(Settings { sends: false, ..SETTINGS }, 1);
    assert!(matches!(relay.poll_action(second(0)), Some(Action::Look(Look::Survey))));
    relay.on_looked(second(0), Some(Looked::default()));
    assert!(matches!(relay.poll_action(second(1)), Some(Action::Look(Look::Prune))));
    relay.on_looked(second(2), Some(Looked { due_in: None, has_more_to_prune: true }));
    assert_eq!(idle(&mut relay, second(2), second(4)), [(second(3), Some(Look::Prune))]);
}
