use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;

use leveret_sim::{Failure, FailureKind, Tone, Trace};

use crate::scenarios::{self, Scenario, Twin};
use crate::{released_files, released_text};

#[test]
fn a_released_trace_tells_its_whole_story_as_the_release_did() {
    for file in released_files("traces", "trace") {
        let trace = Trace::load(&file).unwrap();
        assert_eq!(format!("{trace:#}\n"), released_text(&file), "{file:?}");
    }
}

#[test]
fn a_released_trace_is_saved_as_the_bytes_that_it_was_loaded_from() {
    for file in released_files("traces", "trace") {
        assert!(Trace::load(&file).unwrap().encode() == fs::read(&file).unwrap(), "{file:?}");
    }
}

#[test]
fn a_released_trace_fails_the_buggy_scenario_with_the_same_messages_faults_and_reason() {
    check_each_trace(|released, scenario| {
        let (published, result) = replay(released, scenario, Twin::Buggy);
        let failure = result.err().ok_or("the buggy scenario passes")?;
        let replayed = failure.trace().filter(|_| failure.kind() == FailureKind::Assertion);
        let replayed = replayed.ok_or_else(|| failure.to_string())?;
        let found = (published, faults(replayed), reason(replayed));
        let expected = (messages(released), faults(released), reason(released));
        if found == expected {
            return Ok(());
        }
        Err(format!("released: {expected:?}\nreplayed: {found:?}\n{failure}"))
    });
}

#[test]
fn a_released_trace_passes_the_mended_scenario_with_the_same_messages() {
    check_each_trace(|released, scenario| match replay(released, scenario, Twin::Mended) {
        (_, Err(failure)) => Err(failure.to_string()),
        (published, Ok(())) if published == messages(released) => Ok(()),
        (published, Ok(())) => Err(format!("it publishes {published:?}")),
    });
}

/// Reports all the traces that fail, since one change to the simulator often breaks several.
fn check_each_trace(check: impl Fn(&Trace, &Scenario) -> Result<(), String>) {
    let (files, scenarios) = (released_files("traces", "trace"), scenarios::all());
    assert_eq!(files.len(), scenarios.len());
    let mut failures = Vec::new();
    for file in files {
        let trace = Trace::load(&file).unwrap();
        let scenario = scenarios.iter().find(|scenario| scenario.name == trace.name()).unwrap();
        if let Err(why) = check(&trace, scenario) {
            failures.push(format!("== {}\n{why}", file.display()));
        }
    }
    assert!(failures.is_empty(), "{} traces fail:\n\n{}", failures.len(), failures.join("\n\n"));
}

/// Also gives the numbers of the messages that the scenario published.
fn replay(
    trace: &Trace,
    scenario: &Scenario,
    twin: Twin,
) -> (BTreeSet<usize>, Result<(), Failure>) {
    let published = RefCell::default();
    let result = trace.replay(|sim| {
        let run = scenario.run(sim, twin);
        published.replace(run.published.iter().map(|&order| order as usize).collect());
        if let Some(problem) = run.problem {
            panic!("{problem}");
        }
    });
    (published.into_inner(), result)
}

fn messages(trace: &Trace) -> BTreeSet<usize> {
    trace.lines().into_iter().flat_map(|line| line.messages).collect()
}

/// Sorted, since faults that are tied to different messages may strike in another order.
fn faults(trace: &Trace) -> Vec<String> {
    let lines = trace.lines().into_iter().filter(|line| line.tone == Tone::Fault);
    let mut faults: Vec<_> = lines.map(|line| line.text).collect();
    faults.sort();
    faults
}

/// The panic's message, without the line that says where it happened.
fn reason(trace: &Trace) -> String {
    trace.problem().lines().last().unwrap().to_owned()
}
