//! Random callers and a random broker play against a publisher, and a ledger checks each action.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leveret_core::channel::{ChannelEvent, Command, Generation, Purpose, Step};
use leveret_core::publish::publisher::{Action, Admission, MessageId, PublishResult};
use leveret_core::{Confirm, FaultKind, Time};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::Harness;

#[derive(Clone, Copy, Debug)]
enum Move {
    /// The broker closes the channel over a poisonous one.
    Submit {
        is_poison: bool,
    },
    Withdraw(usize),
    /// The broker answers a command, or reads one publish.
    Serve,
    Reply(usize),
    Cut,
    Alarm(bool),
    PassMillis(u64),
    Close,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let one = prop_oneof![
        30 => prop::bool::weighted(0.15).prop_map(|is_poison| Move::Submit { is_poison }),
        5 => (0..8usize).prop_map(Move::Withdraw),
        80 => Just(Move::Serve),
        10 => (0..8usize).prop_map(Move::Reply),
        3 => Just(Move::Cut),
        4 => prop::bool::weighted(0.3).prop_map(Move::Alarm),
        20 => (0..400u64).prop_map(Move::PassMillis),
        2 => (0..40_000u64).prop_map(Move::PassMillis),
        1 => Just(Move::Close),
    ];
    prop::collection::vec(one, 0..200)
}

struct Run {
    harness: Harness,
    purpose: Purpose,
    window: usize,
    issued: u64,
    /// Whether each open message has a place.
    open: BTreeMap<MessageId, bool>,
    poison: BTreeSet<MessageId>,
    ever_sent: BTreeSet<MessageId>,
    taken: BTreeSet<MessageId>,
    replied: BTreeSet<MessageId>,
    generation: Generation,
    command: Option<Command>,
    /// Sent on this channel, and not yet read by the broker.
    wire: BTreeSet<MessageId>,
    last_sent: Option<MessageId>,
    blocked: bool,
    close_deadline: Option<Time>,
    results: Vec<PublishResult>,
}

impl Run {
    fn new(purpose: Purpose, window: u16) -> Self {
        Self {
            harness: Harness::new(purpose, window),
            purpose,
            window: window.into(),
            issued: 0,
            open: BTreeMap::new(),
            poison: BTreeSet::new(),
            ever_sent: BTreeSet::new(),
            taken: BTreeSet::new(),
            replied: BTreeSet::new(),
            generation: Generation(0),
            command: None,
            wire: BTreeSet::new(),
            last_sent: None,
            blocked: false,
            close_deadline: None,
            results: Vec::new(),
        }
    }

    fn play(&mut self, next: Move) {
        let (now, generation) = (self.harness.now, self.generation);
        match next {
            Move::Submit { is_poison } => {
                self.issued += 1;
                let (id, admission) = (MessageId(self.issued), self.harness.submit(self.issued));
                self.poison.extend(is_poison.then_some(id));
                if admission != Admission::Closed {
                    self.open.insert(id, false);
                }
                if admission == Admission::Placed {
                    self.check(Action::Place(id));
                }
            }
            Move::Withdraw(nth) => {
                if let Some(&id) = self.open.keys().nth(nth) {
                    self.open.remove(&id);
                    self.harness.publisher.withdraw(id);
                }
            }
            Move::Serve => self.serve(),
            Move::Reply(nth) => {
                if let Some(&id) = self.ever_sent.iter().nth_back(nth) {
                    let is_wanted = self.purpose == Purpose::Calling && self.open.contains_key(&id);
                    assert_eq!(self.harness.publisher.on_reply(id), is_wanted);
                    self.replied.insert(id);
                }
            }
            Move::Cut => self.end(FaultKind::Disconnected),
            Move::Alarm(blocked) if self.last_sent.is_some() => {
                self.blocked = blocked;
                self.harness.publisher.handle(now, generation, ChannelEvent::Blocked(blocked));
            }
            Move::Alarm(_) => {}
            Move::PassMillis(millis) => self.harness.now = now + Duration::from_millis(millis),
            Move::Close => {
                self.close_deadline.get_or_insert(now + Duration::from_secs(25));
                self.harness.publisher.close(now + Duration::from_secs(25));
            }
        }
        while let Some(action) = self.harness.poll() {
            self.check(action);
        }
        assert!(
            self.harness.publisher.deadline().is_none_or(|deadline| deadline > self.harness.now)
        );
        let placed = self.open.values().filter(|&&is_placed| is_placed).count();
        assert_eq!(placed, self.open.len().min(self.window), "no place is left unused");
    }

    fn serve(&mut self) {
        let (now, generation) = (self.harness.now, self.generation);
        match self.command.take() {
            Some(Command::Step(_)) => {
                self.harness.publisher.handle(now, generation, ChannelEvent::StepDone);
            }
            Some(Command::Close | Command::Abort) => self.end(FaultKind::Requested),
            None if self.blocked => {}
            None => match self.wire.pop_first() {
                Some(id) if self.poison.contains(&id) => self.end(FaultKind::NotFound),
                Some(id) => {
                    self.taken.insert(id);
                    let confirmed =
                        ChannelEvent::Confirmed(self.harness.sent_as[&id], Confirm::Taken);
                    self.harness.publisher.handle(now, generation, confirmed);
                }
                None => {}
            },
        }
    }

    fn end(&mut self, fault: FaultKind) {
        (self.command, self.last_sent, self.blocked) = (None, None, false);
        self.wire.clear();
        self.harness.publisher.handle(
            self.harness.now,
            self.generation,
            ChannelEvent::Ended(fault),
        );
    }

    fn check(&mut self, action: Action) {
        match action {
            Action::Place(id) => {
                assert!(self.open.range(..id).all(|(_, &is_placed)| is_placed), "first come first");
                assert_eq!(self.open.insert(id, true), Some(false));
            }
            Action::Publish { message: id, .. } => {
                assert!(self.open[&id] && !self.blocked && self.command.is_none());
                assert!(self.last_sent.replace(id) < Some(id), "a channel sends in order");
                assert!(self.open.range(..id).all(|(earlier, _)| self.ever_sent.contains(earlier)));
                assert!(self.ever_sent.insert(id) || self.purpose == Purpose::Publishing);
                assert!(self.wire.insert(id) && self.wire.len() <= self.window);
            }
            Action::Finish { message: id, result, was_sent } => {
                assert!(self.open.remove(&id).is_some(), "one result each");
                assert_eq!(was_sent, self.ever_sent.contains(&id));
                match result {
                    PublishResult::Taken => assert!(self.taken.contains(&id)),
                    PublishResult::Replied => assert!(self.replied.contains(&id)),
                    PublishResult::Refused => {
                        assert!(self.poison.contains(&id), "no neighbour is blamed")
                    }
                    PublishResult::Lost => assert!(was_sent && self.purpose == Purpose::Calling),
                    PublishResult::Closed => {
                        assert!(self.close_deadline.is_some_and(|time| time <= self.harness.now))
                    }
                    _ => assert_eq!(result, PublishResult::TimedOut),
                }
                self.results.push(result);
            }
            Action::Channel { generation, command } => {
                if command == Command::Step(Step::Connect) {
                    (self.last_sent, self.blocked) = (None, false);
                    self.wire.clear();
                }
                (self.generation, self.command) = (generation, Some(command));
            }
        }
    }

    /// The broker is prompt from now on.
    fn settle(&mut self) {
        self.play(Move::Alarm(false));
        for _ in 0..10_000 {
            match self.harness.publisher.deadline() {
                _ if self.command.is_some() || !self.wire.is_empty() => self.play(Move::Serve),
                Some(deadline) => {
                    self.harness.now = deadline;
                    self.play(Move::PassMillis(0));
                }
                None => return,
            }
        }
        panic!("it never comes to rest");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_message_goes_in_order_within_the_window_and_gets_one_true_result(
        purpose in prop::sample::select(&[Purpose::Publishing, Purpose::Calling]),
        window in 1..6u16,
        moves in moves(),
    ) {
        let mut run = Run::new(purpose, window);
        moves.into_iter().for_each(|next| run.play(next));
        run.settle();
        prop_assert_eq!(&run.open, &BTreeMap::new());

        run.play(Move::Close);
        run.settle();
        prop_assert!(run.harness.publisher.closed().is_some());
    }

    #[test]
    fn on_a_prompt_broker_the_poisonous_are_refused_and_all_others_taken(
        window in 1..20u16,
        poison in prop::collection::vec(any::<bool>(), 0..30),
    ) {
        let mut run = Run::new(Purpose::Publishing, window);
        poison.iter().for_each(|&is_poison| run.play(Move::Submit { is_poison }));
        run.settle();
        let result = |&is_poison| if is_poison { PublishResult::Refused } else { PublishResult::Taken };
        prop_assert_eq!(run.results, poison.iter().map(result).collect::<Vec<_>>());
    }
}
