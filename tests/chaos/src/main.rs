//! The chaos run, which `scripts/chaos` starts and `docs/guarantees.md` describes.

mod cluster;
mod fault;
mod ledger;
mod options;
mod output;
mod replica;
mod report;
mod run;
mod script;
mod soak;
mod traffic;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::{Cluster, RunResult};
use options::Options;

const SHOWN_VIOLATIONS: usize = 20;

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match &words[..] {
        [verb, options @ ..] if verb == "check" => Options::parse(options).map(drop),
        [verb, drill, folder, a, b, c, options @ ..] if verb == "run" => {
            Options::parse(options).and_then(|options| run(drill, folder, [a, b, c], &options))
        }
        _ => Err("start this with scripts/chaos".into()),
    };
    outcome.map_or_else(
        |why| {
            eprintln!("chaos: {why}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(drill: &str, folder: &str, ports: [&String; 3], options: &Options) -> RunResult {
    let [a, b, c] = ports.map(|port| port.parse().map_err(|_| format!("{port:?} is no port")));
    let cluster = Cluster {
        ports: [a?, b?, c?],
        drill: drill.into(),
        folder: folder.into(),
        ledger: Arc::default(),
        deadline: Instant::now() + Duration::from_secs(options.limit_seconds.into()),
    };

    let outcome = run::inject_and_account(&cluster, options);
    let mut violations = cluster.ledger().violations();
    violations.splice(..0, outcome.err());
    if !violations.is_empty() {
        let shown = violations[..violations.len().min(SHOWN_VIOLATIONS)].join("\n");
        return Err(format!("seed {} failed, {} times:\n{shown}", options.seed, violations.len()));
    }
    println!("No message was lost, and no process ran two generations at once.");

    if options.idle_cuts > 0 {
        soak::time_idle_cuts(&cluster, options.idle_cuts)?;
    }
    if options.reconnects > 0 {
        soak::reconnect(&cluster, options.reconnects)?;
    }
    Ok(())
}
