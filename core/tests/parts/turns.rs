use leveret_core::consumer::Turn::{self, Alone, Held, Next, Shared};
use leveret_core::consumer::{Consumer, Finding, Input, Settings, TurnStatus};
use leveret_core::service::{QueueId, Turns};

const BUSY: (bool, bool) = (false, false);
const QUIET: (bool, bool) = (false, true);
const WANTS: (bool, bool) = (true, false);
const WANTS_AND_QUIET: (bool, bool) = (true, true);

fn report(turns: &mut Turns, id: usize, (is_wanted, is_quiet): (bool, bool)) -> Vec<(usize, Turn)> {
    let changes =
        turns.on_status(QueueId(id), TurnStatus { is_wanted, is_quiet, ..TurnStatus::default() });
    changes.into_iter().map(|(id, turn)| (id.0, turn)).collect()
}

/// Queue 0 has asked for a turn, and is quiet. Queue 1 is still busy.
fn draining() -> Turns {
    let mut turns = Turns::default();
    assert_eq!(report(&mut turns, 1, BUSY), []);
    assert_eq!(report(&mut turns, 0, WANTS), [(0, Next), (1, Held)]);
    assert_eq!(report(&mut turns, 0, WANTS_AND_QUIET), []);
    turns
}

#[test]
fn a_queue_is_alone_once_all_are_quiet_and_then_the_next_has_its_turn() {
    let mut turns = draining();
    assert_eq!(report(&mut turns, 1, WANTS_AND_QUIET), [(0, Alone)]);
    assert_eq!(report(&mut turns, 0, QUIET), [(0, Held), (1, Next)]);
    assert_eq!(report(&mut turns, 1, WANTS_AND_QUIET), []);
    assert_eq!(report(&mut turns, 0, QUIET), [(1, Alone)]);
    assert_eq!(report(&mut turns, 1, QUIET), [(0, Shared), (1, Shared)]);
}

#[test]
fn a_queue_that_joins_is_held_and_waited_for() {
    let mut turns = draining();
    assert_eq!(report(&mut turns, 2, BUSY), [(2, Held)]);
    assert_eq!(report(&mut turns, 1, QUIET), []);
    assert_eq!(report(&mut turns, 2, QUIET), [(0, Alone)]);
}

#[test]
fn a_queue_that_stops_is_not_waited_for_and_gives_up_its_turn() {
    assert_eq!(draining().on_stopped(QueueId(1)), [(QueueId(0), Alone)]);
    assert_eq!(draining().on_stopped(QueueId(0)), [(QueueId(1), Shared)]);
}

#[test]
fn a_count_of_suspects_that_comes_after_its_channel_has_ended_asks_for_no_turn() {
    let isolation = Some(std::time::Duration::from_secs(30));
    let mut consumer = Consumer::new(Settings { isolation, ..Settings::default() }, 1);

    consumer.handle(crate::second(1), Input::Found(Finding::Suspects));

    assert!(!consumer.status().turn.is_wanted);
}

#[test]
fn a_queue_that_is_alone_stays_so_when_another_joins() {
    let mut turns = draining();
    assert_eq!(report(&mut turns, 1, QUIET), [(0, Alone)]);
    assert_eq!(report(&mut turns, 2, BUSY), [(2, Held)]);
}

#[test]
fn no_suspect_is_fetched_until_a_slow_one_has_ended_or_its_queue_has_stopped() {
    let overdue = || {
        let mut turns = Turns::default();
        [1, 2].into_iter().for_each(|id| assert_eq!(report(&mut turns, id, BUSY), []));
        let told =
            turns.on_status(QueueId(0), TurnStatus { is_overdue: true, ..TurnStatus::default() });
        assert_eq!(told, [0, 1, 2].map(|id| (QueueId(id), Turn::WithoutSuspects)));
        assert_eq!(report(&mut turns, 1, BUSY), []);
        assert_eq!(turns.on_stopped(QueueId(2)), []);
        turns
    };
    assert_eq!(report(&mut overdue(), 0, BUSY), [(0, Shared), (1, Shared)]);
    assert_eq!(overdue().on_stopped(QueueId(0)), [(QueueId(1), Shared)]);
}
