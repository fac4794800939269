//! The flight recorder.

use leveret::recording::Recording;
use leveret_testkit::eventually;

use crate::common::*;

#[test]
#[ignore = "needs a broker"]
fn a_fatal_outcome_saves_a_flight_with_cuts_that_replays_in_another_process() {
    let (fixture, folder) = (Fixture::shared(), tempfile::tempdir().unwrap());
    let file = folder.path().join("incident.flight");
    let recorder = format!("service.flight_recorder.file = {file:?}");
    let settings = [&recorder, "concurrency = 4", "retry.delays = ['20ms']"];
    let mut drill = fixture.drill(&settings);
    for cuts in 1..=3 {
        fixture
            .send((0..100).map(|id| if id % 10 == 0 { failing_until(id, 2) } else { slow(id, 5) }));
        eventually("handlers run", || drill.starts().len() > 100 * cuts - 50);
        fixture.proxy.cut();
    }

    fixture.send([doing(0, "fatal")]);

    assert_eq!(drill.exit_code(), 1);
    let recording = Recording::load(&file).unwrap();
    assert_eq!(fixture.launch(&settings).exit_code(), 1);
    assert_eq!(Recording::load(&file).unwrap(), recording, "a restart keeps the first incident");
    assert_ne!(Recording::load(file.with_extension("flight.latest")).unwrap(), recording);
    recording.replay().unwrap();
    let count = |words| recording.steps().filter(|step| step.text.contains(words)).count();
    assert!(count("has ended: Disconnected") >= 3 && count("a copy for retry bucket") >= 20);
    assert!(count("start a handler") >= drill.starts().len());
    assert_eq!(count("has a fatal outcome"), 1);
}
