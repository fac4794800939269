//! Declaring a service's own exchanges, before anything else may start.

use leveret_core::channel::{ChannelEvent, Command, Generation, Step, Timeouts};
use leveret_core::port::{Answer, Fault, Request};
use leveret_core::topology::DeclarerState::{Declared, Declaring, Refused};
use leveret_core::topology::{Declarer, DeclarerAction, FailedAttempt, Part, Pass};
use leveret_core::{FaultKind, Time};

const OPEN: [&str; 2] = ["Step(Connect)", "Step(OpenChannel)"];

/// A declarer of the exchanges `a` and `b`.
struct Story {
    declarer: Declarer,
    now: Time,
    generation: Generation,
    failed: Vec<FailedAttempt>,
}

impl Story {
    fn new() -> Self {
        let exchange = |name: &str| {
            let (name, kind, arguments) = (name.into(), "topic".into(), [].into());
            (Request::DeclareExchange { name, kind, arguments }, Part::Exchange)
        };
        let declarer = Declarer::new(vec![exchange("a"), exchange("b")], &Timeouts::default(), 1);
        Self { declarer, now: Time::ZERO, generation: Generation(0), failed: Vec::new() }
    }

    /// Returns what it sends, in words. All of that succeeds, up to `unanswered`.
    fn run_until(&mut self, unanswered: &str) -> Vec<String> {
        let mut sent = Vec::new();
        while let Some(action) = self.declarer.poll_action(self.now) {
            sent.push(match action {
                DeclarerAction::Channel(generation, command) => {
                    self.generation = generation;
                    format!("{command:?}")
                }
                DeclarerAction::Send(Request::DeclareExchange { name, .. }) => name,
                DeclarerAction::Send(Request::CheckExchange { name }) => format!("check {name}"),
                DeclarerAction::Send(other) => panic!("it sends {other:?}"),
                DeclarerAction::Report(failed) => {
                    self.failed.push(failed);
                    continue;
                }
            });
            match &*sent[sent.len() - 1] {
                last if last == unanswered => {}
                "Close" => self.end(FaultKind::Requested, "closed"),
                _ => self.declarer.handle(self.now, self.generation, ChannelEvent::StepDone, None),
            }
        }
        sent
    }

    fn end(&mut self, kind: FaultKind, cause: &str) {
        let fault = Some(Fault::new(kind, format!("400 NAME - {cause}")));
        self.declarer.handle(self.now, self.generation, ChannelEvent::Ended(kind), fault);
    }

    fn wait(&mut self) {
        let deadline = self.declarer.deadline().unwrap();
        assert!(deadline > self.now);
        self.now = deadline;
    }

    fn failures(&self) -> Vec<(Step, bool)> {
        self.failed.iter().map(|it| (it.step, it.is_terminal)).collect()
    }
}

#[test]
fn with_nothing_to_declare_it_opens_no_channel() {
    let mut declarer = Declarer::new(Vec::new(), &Timeouts::default(), 1);
    assert_eq!((declarer.poll_action(Time::ZERO), declarer.deadline()), (None, None));
    assert_eq!(declarer.state(), Declared);
}

#[test]
fn it_is_done_once_its_channel_has_closed_and_then_the_check_takes_over() {
    let mut story = Story::new();
    assert_eq!(story.run_until("Close"), [&OPEN[..], &["a", "b", "Close"]].concat());
    assert_eq!(story.declarer.state(), Declaring);
    story.end(FaultKind::Requested, "closed");

    assert_eq!(story.run_until(""), [""; 0]);
    assert_eq!((story.declarer.state(), story.declarer.deadline()), (Declared, None));
    assert_eq!(story.failures(), []);
    assert!(story.declarer.topology.first_ask(Pass::Check, 0).is_some());
}

#[test]
fn a_lost_connection_is_tried_again_and_an_exchange_of_another_type_is_refused() {
    let other_type = "inequivalent arg 'type' for exchange 'b' in vhost '/': received 'topic' but current is 'direct'";
    for (kind, state) in
        [(FaultKind::Disconnected, Declaring), (FaultKind::PreconditionFailed, Refused)]
    {
        let mut story = Story::new();
        story.run_until("b");
        story.end(kind, other_type);
        assert_eq!(story.run_until(""), [""; 0]);
        assert_eq!(story.failures(), [(Step::Declare(1), state == Refused)]);
        assert_eq!(story.declarer.state(), state);

        story.wait();
        assert_eq!(story.run_until("")[..2], OPEN);
        assert_eq!(story.declarer.state(), Declared);
    }
}

#[test]
fn what_the_user_may_not_declare_is_checked_at_once_and_then_left_out() {
    let no_right = "access to exchange 'a' in vhost '/' refused for user 'u'";
    let mut story = Story::new();
    story.run_until("a");
    story.end(FaultKind::AccessRefused, no_right);
    assert_eq!(story.run_until("check a"), [&OPEN[..], &["check a"]].concat());
    story.end(FaultKind::AccessRefused, no_right);
    assert_eq!(story.run_until(""), [&OPEN[..], &["b", "Close"]].concat());
    assert_eq!((story.declarer.state(), story.failures()), (Declared, vec![]));
}

#[test]
fn a_refused_login_is_terminal_and_a_step_that_times_out_is_not() {
    let mut story = Story::new();
    story.run_until(OPEN[0]);
    let fault = Some(Fault::new(FaultKind::AccessRefused, "wrong password"));
    story.declarer.handle(story.now, story.generation, ChannelEvent::LoginRefused, fault);
    story.wait();
    story.run_until("a");
    story.wait();

    let failed = FailedAttempt { step: Step::Declare(0), fault: None, is_terminal: false };
    assert_eq!(story.declarer.poll_action(story.now), Some(DeclarerAction::Report(failed)));
    let close = DeclarerAction::Channel(story.generation, Command::Close);
    assert_eq!(story.declarer.poll_action(story.now), Some(close));
    assert_eq!(story.failures(), [(Step::Connect, true)]);
}

#[test]
fn an_exchange_that_vanishes_takes_the_services_bindings_with_it() {
    let (queue, exchange, key, arguments) = ("q".into(), "a".into(), "k".into(), [].into());
    let requests = vec![
        (Request::CheckExchange { name: "a".into() }, Part::Exchange),
        (Request::Bind { queue, exchange, key, arguments }, Part::Route),
    ];
    let mut topology = Declarer::new(requests, &Timeouts::default(), 1).topology;
    let bind = topology.first_ask(Pass::Open, 1).unwrap();
    topology.on_answer(&bind, &Answer::Done);
    assert!(!topology.lacks(Part::Route));
    topology.on_vanished(Time::ZERO, 0);
    assert!(topology.lacks(Part::Route));
}
