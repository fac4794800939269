//! A consumer under `isolate_crashes`: its moves, its suspects and its turns.

use std::time::Duration;

use leveret_core::channel::{ChannelEvent, Command, Generation, Role, Step};
use leveret_core::consumer::Redelivery::{self, First, Second, Suspect};
use leveret_core::consumer::{
    Action, Arrival, Bottleneck, Consumer, Control, Finding, Input, Publication, Rate, Settings,
    Ticket, Timer, Turn, Verdict,
};
use leveret_core::{Confirm, FaultKind, PublishId, Settlement, Tag, Time};

use crate::count;

const PATIENCE: Duration = Duration::from_secs(7);
const NOTHING: [&str; 0] = [];

/// Each method gives the consumer an input, and returns in words what it then does. Channels open
/// and close at once, and are left out of the words.
struct Queue {
    consumer: Consumer,
    now: Time,
    last_tag: u64,
    running: Vec<Ticket>,
    publisher: Generation,
    unconfirmed: Vec<PublishId>,
}

impl Queue {
    /// It has two permits, and has found no suspect yet.
    fn new() -> Self {
        let settings =
            Settings { isolation: Some(PATIENCE), concurrency: count(2), ..Settings::default() };
        let (last_tag, running, publisher, unconfirmed) = Default::default();
        let consumer = Consumer::new(settings, 1);
        let mut queue =
            Self { consumer, now: Time::ZERO, last_tag, running, publisher, unconfirmed };
        assert_eq!(queue.poll(), ["count"]);
        assert_eq!(queue.answer(), NOTHING);
        queue
    }

    /// It has the process to itself, and has asked for a suspect.
    fn getting() -> Self {
        let mut queue = Self::new();
        queue.give(Input::Found(Finding::Suspects));
        assert_eq!(queue.give(Input::Turn(Turn::Alone)), ["get"]);
        queue
    }

    fn give(&mut self, input: Input) -> Vec<String> {
        self.consumer.handle(self.now, input);
        self.poll()
    }

    fn poll(&mut self) -> Vec<String> {
        let mut words = Vec::new();
        while let Some(action) = self.consumer.poll_action(self.now) {
            words.extend(self.carry_out(action));
        }
        while self.consumer.claimable(self.now) > 0 {
            self.consumer.claim(self.now, |ticket| {
                words.push(format!("start {}", ticket.tag.0));
                self.running.push(ticket);
            });
        }
        assert!(self.consumer.is_sound());
        words
    }

    fn carry_out(&mut self, action: Action) -> Option<String> {
        match action {
            Action::Channel { command: Command::Step(Step::CountSuspects), .. } => {
                Some("count".into())
            }
            Action::Channel { command: Command::Step(Step::GetSuspect), .. } => Some("get".into()),
            Action::Channel { role, generation, command } => {
                let event = match command {
                    Command::Step(_) => ChannelEvent::StepDone,
                    _ => ChannelEvent::Ended(FaultKind::Requested),
                };
                self.consumer.handle(self.now, Input::Channel { role, generation, event });
                None
            }
            Action::Publish { id, generation, publication, .. } => {
                let Publication::Copy { target, .. } = publication else { unreachable!() };
                self.publisher = generation;
                self.unconfirmed.push(id);
                Some(format!("copy to {target:?}"))
            }
            Action::Settle { settlement: Settlement::Ack { tag, .. }, .. } => {
                Some(format!("ack {}", tag.0))
            }
            Action::Forget(_) => {
                self.last_tag = 0;
                None
            }
            other => Some(format!("{other:?}")),
        }
    }

    fn arrival(&mut self, returns: u32) -> Arrival {
        self.last_tag += 1;
        let (generation, tag) = (self.consumer.status().generation, Tag(self.last_tag));
        Arrival { generation, tag, bytes: 1, key: None, attempt: 1, returns }
    }

    fn deliver(&mut self) -> Vec<String> {
        let arrival = self.arrival(0);
        self.give(Input::Delivered(arrival))
    }

    fn redeliver(&mut self, which: Redelivery) -> Vec<String> {
        let arrival = self.arrival(1);
        self.give(Input::Redelivered(arrival, which))
    }

    /// Answers a get with a suspect that has been handed out this often.
    fn got(&mut self, returns: u32) -> Vec<String> {
        let arrival = self.arrival(returns);
        self.consumer.handle(self.now, Input::Redelivered(arrival, Suspect));
        self.answer()
    }

    fn on_channel(&mut self, event: ChannelEvent) -> Vec<String> {
        let (role, generation) = (Role::Consumer, self.consumer.status().generation);
        self.give(Input::Channel { role, generation, event })
    }

    fn answer(&mut self) -> Vec<String> {
        self.on_channel(ChannelEvent::StepDone)
    }

    fn on_publisher(&mut self, event: ChannelEvent) -> Vec<String> {
        self.give(Input::Channel { role: Role::Publisher, generation: self.publisher, event })
    }

    fn confirm(&mut self, confirm: Confirm) -> Vec<String> {
        let id = self.unconfirmed.remove(0);
        self.on_publisher(ChannelEvent::Confirmed(id, confirm))
    }

    /// The oldest handler succeeds.
    fn finish(&mut self) -> Vec<String> {
        let ticket = self.running.remove(0);
        self.give(Input::Finished { ticket, verdict: Verdict::Ack, output_bytes: 0 })
    }

    /// Waits for the next deadline, which must be this one.
    #[track_caller]
    fn wait(&mut self, span: Duration, timer: Timer) -> Vec<String> {
        assert_eq!(self.consumer.deadline(self.now), Some((self.now + span, timer)));
        self.now = self.now + span;
        self.poll()
    }

    /// The connection is lost and made again, and the queue asks for the suspect anew.
    fn reconnect(&mut self) {
        self.on_channel(ChannelEvent::Ended(FaultKind::Disconnected));
        if !self.running.is_empty() {
            self.finish();
        }
        let (reopens_at, _) = self.consumer.deadline(self.now).unwrap();
        self.now = reopens_at;
        assert_eq!(self.poll(), ["count"]);
        self.give(Input::Found(Finding::Suspects));
        assert_eq!(self.answer(), ["get"]);
    }

    fn is_wanted(&self) -> bool {
        self.consumer.status().turn.is_wanted
    }

    fn is_quiet(&self) -> bool {
        self.consumer.status().turn.is_quiet
    }
}

#[test]
fn the_suspects_are_counted_every_thirty_seconds() {
    let mut queue = Queue::new();
    assert_eq!(queue.wait(Duration::from_secs(30), Timer::CountSuspects), ["count"]);
    queue.answer();
    assert_eq!(queue.deliver(), ["start 1"]);
    assert!(!queue.is_wanted() && !queue.is_quiet());
}

#[test]
fn nothing_starts_until_the_broker_has_read_the_acks_of_all_moves() {
    let mut queue = Queue::new();
    assert_eq!(queue.redeliver(First), ["copy to Back"]);
    assert_eq!(queue.redeliver(Second), ["copy to Suspects"]);
    assert_eq!(queue.deliver(), NOTHING);
    queue.give(Input::Turn(Turn::Held));
    assert_eq!(queue.confirm(Confirm::Taken), ["ack 1"]);
    assert_eq!(queue.confirm(Confirm::Taken), ["ack 2", "count"]);
    assert!(!queue.is_quiet());
    queue.give(Input::Turn(Turn::Shared));
    assert_eq!(queue.answer(), ["start 3"]);
    assert_eq!(queue.consumer.status().counters.moved, 2);
}

#[test]
fn a_count_that_was_sent_before_a_moves_ack_does_not_show_that_it_was_read() {
    let mut queue = Queue::new();
    queue.wait(Duration::from_secs(30), Timer::CountSuspects);
    queue.redeliver(First);
    queue.deliver();
    assert_eq!(queue.confirm(Confirm::Taken), ["ack 1"]);
    assert_eq!(queue.answer(), ["count"]);
    assert_eq!(queue.answer(), ["start 2"]);
}

#[test]
fn a_message_that_cannot_be_moved_runs_where_it_is() {
    let mut queue = Queue::new();
    queue.redeliver(First);
    assert_eq!(queue.confirm(Confirm::Nacked), ["start 1"]);
    queue.finish();

    queue.redeliver(First);
    assert_eq!(queue.on_publisher(ChannelEvent::Blocked(true)), ["start 2"]);
    assert_eq!(queue.redeliver(Second), ["start 3"]);
}

#[test]
fn a_suspect_is_fetched_once_the_others_have_ended_and_runs_alone() {
    let mut queue = Queue::new();
    queue.deliver();
    queue.give(Input::Found(Finding::Suspects));
    assert!(queue.is_wanted());
    assert_eq!(queue.deliver(), NOTHING);
    assert_eq!(queue.give(Input::Turn(Turn::Next)), NOTHING);
    assert!(!queue.is_quiet());
    assert_eq!(queue.finish(), ["ack 1"]);
    assert!(queue.is_quiet());

    assert_eq!(queue.give(Input::Turn(Turn::Alone)), ["get"]);
    assert_eq!(queue.got(0), ["start 3"]);
    assert!(queue.is_wanted() && !queue.is_quiet());
    assert_eq!(queue.finish(), ["ack 3", "get"]);
    assert_eq!(queue.answer(), NOTHING);
    assert!(!queue.is_wanted());
    assert_eq!(queue.give(Input::Turn(Turn::Shared)), ["start 2"]);
}

#[test]
fn a_suspect_that_arrives_after_its_turn_has_ended_waits_for_the_next() {
    let mut queue = Queue::getting();
    queue.give(Input::Turn(Turn::Held));
    assert_eq!(queue.got(0), NOTHING);
    assert_eq!(queue.give(Input::Turn(Turn::Alone)), ["start 1"]);
}

#[test]
fn no_turn_is_wanted_while_no_suspect_could_start() {
    let mut busy = Queue::new();
    busy.deliver();
    busy.deliver();
    busy.give(Input::Found(Finding::Suspects));
    assert!(!busy.is_wanted());
    busy.finish();
    assert!(busy.is_wanted());
    busy.give(Input::Control(Control::Pause));
    assert!(!busy.is_wanted());

    let mut stopping = Queue::new();
    stopping.deliver();
    stopping.give(Input::Found(Finding::Suspects));
    stopping.give(Input::Shutdown);
    assert!(!stopping.is_wanted());
}

#[test]
fn a_suspect_is_not_fetched_before_the_rate_limit_lets_it_start() {
    let (mut queue, interval) = (Queue::getting(), Duration::from_secs(2));
    queue.give(Input::Control(Control::RateLimit(Some(Rate { interval, burst: count(1) }))));
    assert_eq!(queue.got(0), ["start 1"]);
    assert_eq!(queue.finish(), ["ack 1"]);
    assert!(!queue.is_wanted());
    assert_eq!(queue.wait(interval, Timer::Rate), ["get"]);
}

#[test]
fn a_suspect_is_dead_lettered_after_three_deaths_alone() {
    assert_eq!(Queue::getting().got(2), ["start 1"]);

    let mut queue = Queue::getting();
    assert_eq!(queue.got(3), ["copy to DeadLetter"]);
    assert_eq!(queue.confirm(Confirm::Taken), ["ack 1", "get"]);
}

#[test]
fn a_suspect_that_is_lost_with_its_connection_has_not_killed_the_process() {
    let lost_twice = || {
        let mut queue = Queue::getting();
        queue.reconnect();
        queue.got(1);
        queue.reconnect();
        queue
    };
    assert_eq!(lost_twice().got(4), ["start 1"]);
    assert_eq!(lost_twice().got(5), ["copy to DeadLetter"]);

    // The next suspect is not excused, whether this one has ended here or elsewhere.
    let mut handled = lost_twice();
    handled.got(2);
    handled.finish();
    assert_eq!(handled.got(3), ["copy to DeadLetter"]);
    let mut gone = lost_twice();
    gone.answer();
    assert_eq!(gone.give(Input::Found(Finding::Suspects)), ["get"]);
    assert_eq!(gone.got(3), ["copy to DeadLetter"]);
}

#[test]
fn neither_a_slow_handler_nor_a_slow_suspect_holds_the_process_for_ever() {
    let mut queue = Queue::new();
    queue.deliver();
    queue.give(Input::Found(Finding::Suspects));
    queue.give(Input::Turn(Turn::Next));
    assert_eq!(queue.wait(PATIENCE, Timer::Turn), ["get"]);
    assert_eq!(queue.got(0), ["start 2"]);
    queue.finish();
    assert_eq!(queue.deliver(), NOTHING);
    assert!(!queue.consumer.status().turn.is_overdue);

    assert_eq!(queue.wait(PATIENCE, Timer::Turn), NOTHING);
    assert!(queue.consumer.status().turn.is_overdue && !queue.is_wanted());
    assert_eq!(queue.give(Input::Turn(Turn::WithoutSuspects)), ["start 3"]);
    queue.finish();
    assert!(!queue.consumer.status().turn.is_overdue);
    assert_eq!(queue.deliver(), ["start 4"]);
}

#[test]
fn a_held_queue_is_not_quiet_until_its_last_settlement_is_written() {
    for verdict in [Verdict::Ack, Verdict::Drop] {
        let mut queue = Queue::new();
        assert_eq!(queue.deliver(), ["start 1"]);
        queue.give(Input::Turn(Turn::Held));
        let ticket = queue.running.remove(0);
        queue.consumer.handle(queue.now, Input::Finished { ticket, verdict, output_bytes: 0 });
        assert!(!queue.is_quiet());
        assert!(matches!(queue.consumer.poll_action(queue.now), Some(Action::Settle { .. })));
        assert!(queue.is_quiet());
    }
}

#[test]
fn a_keyed_consumer_that_isolates_crashes_is_not_sound() {
    let settings = Settings { isolation: Some(PATIENCE), keyed: true, ..Settings::default() };
    assert!(!Consumer::new(settings, 1).is_sound());
}

#[test]
fn a_suspect_that_has_arrived_still_needs_a_permit() {
    let mut queue = Queue::new();
    queue.deliver();
    queue.give(Input::Found(Finding::Suspects));
    queue.give(Input::Turn(Turn::Next));
    assert_eq!(queue.wait(PATIENCE, Timer::Turn), ["get"]);
    queue.give(Input::Control(Control::Concurrency(count(1))));
    assert_eq!(queue.got(0), NOTHING);
    assert_eq!(queue.finish(), ["ack 1", "start 2"]);
}

#[test]
fn a_queue_that_is_held_for_anothers_suspect_gives_that_as_its_bottleneck() {
    let mut queue = Queue::new();
    assert_ne!(queue.consumer.diagnose(queue.now), Bottleneck::Isolation);
    queue.give(Input::Turn(Turn::Held));
    assert_eq!(queue.consumer.diagnose(queue.now), Bottleneck::Isolation);
}

#[test]
fn the_largest_prefetch_count_leaves_a_slot_for_the_suspect() {
    let isolating = Settings { isolation: Some(PATIENCE), ..Settings::default() };
    assert_eq!(isolating.max_prefetch().get() + 1, Settings::default().max_prefetch().get());
}
