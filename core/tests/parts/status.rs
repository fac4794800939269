use leveret_core::FaultKind;
use leveret_core::channel::{ChannelEvent, Command, Step};
use leveret_core::consumer::{Action, Consumer, Control, Input, Intake, Phase, Settings, Status};

use crate::second;

#[test]
fn a_queue_is_ready_while_it_consumes_and_is_neither_held_back_nor_stopping() {
    let ready =
        Status { phase: Phase::Consuming, ..Consumer::new(Settings::default(), 1).status() };
    assert!(ready.is_ready() && Status { intake: Intake::Resizing, ..ready }.is_ready());

    let held_back =
        [Intake::Paused, Intake::Tripped, Intake::Probing].map(|intake| Status { intake, ..ready });
    let others = [Status { phase: Phase::BackingOff, ..ready }, Status { stopping: true, ..ready }];
    for status in held_back.into_iter().chain(others) {
        assert!(!status.is_ready(), "{status:?}");
    }
}

#[test]
fn claims_are_quiet_only_while_the_intake_is_open() {
    let mut consumer = Consumer::new(Settings::default(), 1);
    assert!(consumer.claims_are_quiet());

    consumer.handle(second(0), Input::Control(Control::Pause));

    assert!(!consumer.claims_are_quiet());
}

#[test]
fn a_consumer_that_starts_paused_takes_every_step_but_the_consume_and_then_stays_closed() {
    let commands_of = |mut consumer: Consumer| {
        let next = || {
            let Action::Channel { role, generation, command } = consumer.poll_action(second(0))?
            else {
                panic!("it has had no delivery");
            };
            let event = match command {
                Command::Step(_) => ChannelEvent::StepDone,
                _ => ChannelEvent::Ended(FaultKind::Requested),
            };
            consumer.handle(second(0), Input::Channel { role, generation, event });
            Some(command)
        };
        (Vec::from_iter(std::iter::from_fn(next).take(20)), consumer.deadline(second(0)))
    };
    let consumer = Consumer::new(Settings::default(), 1);
    let (mut expected, _) = commands_of(consumer.clone());
    assert_eq!(expected.pop(), Some(Command::Step(Step::Consume)));
    expected.push(Command::Close);

    assert_eq!(commands_of(consumer.paused()), (expected, None));
}
