//! `leveret trace` on the files that the release wrote.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// Each file of that folder, with the text that the release showed for it.
fn released_files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released").join(folder);
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = paths
        .filter(|path| path.extension().unwrap() == extension)
        .map(|file| (file.clone(), fs::read_to_string(file.with_extension("txt")).unwrap()))
        .collect();
    assert!(!files.is_empty());
    files
}

fn leveret_trace(file: &Path, flags: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_leveret")).arg("trace").arg(file).args(flags).output().unwrap()
}

#[test]
fn leveret_trace_shows_every_step_of_a_released_recording() {
    for (file, released) in released_files("recordings", "flight") {
        let shown = String::from_utf8(leveret_trace(&file, &["--all"]).stdout).unwrap();

        let mut lines = shown.lines();
        for step in released.lines() {
            let [_queue, _time, role, text] = step.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{step:?} is not a step");
            };
            let expected = format!("  {role}  {text}");
            assert!(lines.any(|line| line.ends_with(&expected)), "{file:?} lacks {step:?}");
        }
    }
}

#[test]
fn leveret_trace_never_calls_a_released_recording_damaged_or_diverged() {
    for (file, released) in released_files("recordings", "flight") {
        let output = leveret_trace(&file, &["--all", "--json"]);

        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let queues = report["queues"].as_array().unwrap().iter();
        let steps: usize = queues.map(|queue| queue["steps"].as_array().unwrap().len()).sum();
        assert_eq!(steps, released.lines().count(), "{file:?}");
        let log = String::from_utf8(output.stderr).unwrap();
        match (report["replay"].as_str().unwrap(), output.status.code().unwrap()) {
            ("same", 0) => {}
            ("impossible", 2) if log.contains("another state machine") => {}
            other => panic!("{file:?}: {other:?} {log}"),
        }
    }
}

#[test]
fn leveret_trace_tells_the_whole_story_of_a_released_trace() {
    for (file, released) in released_files("traces", "trace") {
        let output = leveret_trace(&file, &["--all"]);

        let shown = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && shown.contains(&released), "{file:?}: {shown}");
    }
}
