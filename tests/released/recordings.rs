use std::fs;
use std::path::PathBuf;

use leveret::recording::{Recording, RecordingError};

use crate::{released_files, released_text};

fn recordings() -> impl Iterator<Item = (PathBuf, Recording)> {
    released_files("recordings", "flight").into_iter().map(|file| {
        let recording = Recording::load(&file).unwrap_or_else(|why| panic!("{file:?}: {why}"));
        (file, recording)
    })
}

#[test]
fn a_released_recording_shows_every_step_as_the_release_did() {
    for (file, recording) in recordings() {
        let released = released_text(&file);
        for (index, (step, line)) in recording.steps().zip(released.lines()).enumerate() {
            let role = if step.is_decision { "decides" } else { "is told" };
            let shown = format!("{}\t{:?}\t{role}\t{}", step.queue, step.at, step.text);
            assert_eq!(shown, line, "step {} of {file:?}", index + 1);
        }
        assert_eq!(recording.steps().count(), released.lines().count(), "{file:?}");
    }
}

#[test]
fn a_released_recording_is_saved_as_the_bytes_that_it_was_loaded_from() {
    for (file, recording) in recordings() {
        assert!(recording.encode() == fs::read(&file).unwrap(), "{file:?}");
    }
}

#[test]
fn a_released_recording_replays_or_is_known_to_be_of_another_machine() {
    for (file, recording) in recordings() {
        let replayed = recording.replay();
        assert!(
            matches!(replayed, Ok(()) | Err(RecordingError::OtherMachine)),
            "{file:?}: {replayed:?}"
        );
    }
}
