//! Searches seeds for a failure of each scenario, and keeps its trace.

use std::cell::OnceCell;
use std::path::Path;
use std::{env, fs, thread};

use leveret_sim::{Check, Fault, Sim, Trace};

use crate::scenarios::{self, Scenario, Twin};

const SEEDS: u64 = 100_000;
const LEAST_UNSHRUNK_FAULTS: usize = 4;

pub(crate) fn write(folder: &Path) {
    for scenario in scenarios::all() {
        // A trace takes its name from its thread.
        let (name, thread) = (scenario.name, thread::Builder::new().name(scenario.name.into()));
        let trace = thread.spawn(move || search(&scenario)).unwrap().join().unwrap();
        fs::write(folder.join(format!("{name}.trace")), trace.encode()).unwrap();
        fs::write(folder.join(format!("{name}.txt")), format!("{trace:#}\n")).unwrap();
        println!("{name}: {}", trace.heading());
    }
}

/// A failure counts only if the wanted faults struck, since shrinking would leave most of them out.
/// Where any fault may strike, only the first failure counts, which keeps its shuffled schedule.
fn search(scenario: &Scenario) -> Trace {
    let first_timeline = OnceCell::new();
    let check = Check::new(SEEDS).directory(env::temp_dir().join("leveret-released-traces"));
    let failure = check.run(|sim: &mut Sim| {
        let Some(problem) = scenario.run(sim, Twin::Buggy).problem else { return };
        let timeline = sim.timeline();
        let counts = match &scenario.faults {
            Some(faults) => faults.iter().all(|fault| has_struck(fault, &timeline)),
            None => {
                let faults = faults_in(&timeline).filter(|fault| !fault.starts_with("the bank"));
                faults.count() >= LEAST_UNSHRUNK_FAULTS
                    && *first_timeline.get_or_init(|| timeline.clone()) == timeline
            }
        };
        assert!(!counts, "{problem}");
    });
    failure.expect_err("a seed fails").trace().expect("the failure has a trace").clone()
}

fn faults_in(timeline: &str) -> impl Iterator<Item = &str> {
    timeline.lines().filter_map(|line| Some(line.split_once("FAULT: ")?.1))
}

fn has_struck(kind: &Fault, timeline: &str) -> bool {
    let words: &[&str] = match kind {
        Fault::Cut(_) => &["is cut"],
        Fault::HalfOpen(_) => &["falls silent"],
        Fault::CloseConnection(_) => &["closes the con", "closes the publishing"],
        Fault::CloseChannel(_) => &["closes the channels"],
        Fault::DelayToBroker(..) => &["what it sends"],
        Fault::DelayFromBroker(..) => &["what it is sent"],
        Fault::RestartBroker(_) => &["restarts", "goes down"],
        Fault::Alarm(_) => &["an alarm"],
        Fault::Hang(_) => &["will hang"],
        Fault::Refuse(_) => &["will fail"],
        Fault::FillBuckets(_) => &["are full"],
        other => &[&other.to_string()],
    };
    // Shrinking would shorten a fault that lasts until it does nothing.
    let is_brief = |fault: &&str| fault.ends_with("0ns") || fault.ends_with("0ms");
    faults_in(timeline)
        .filter(|fault| !is_brief(fault))
        .any(|fault| words.iter().any(|words| fault.contains(words)))
}
