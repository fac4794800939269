use leveret_core::consumer::{Consumer, Control, Input, Intake, Phase, Settings, Status};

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
