//! The exhaustive search of the machine with a small broker.
//!
//! `cargo run --release -p leveret-core --example search [PREFETCH MESSAGES FAULTS] [CASE...]`

#[allow(dead_code, unused_imports, reason = "the search needs only a part of the tests' harness")]
#[path = "../tests/consumer/harness/mod.rs"]
mod harness;
#[path = "../tests/consumer/search/mod.rs"]
mod search;

use std::process::ExitCode;
use std::time::Instant;

fn main() -> ExitCode {
    let (chosen, numbers): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|arg| search::CASES.contains(&arg.as_str()));
    let numbers: Result<Vec<u8>, _> = numbers.iter().map(|arg| arg.parse()).collect();
    let (prefetch, messages, faults) = match numbers.as_deref() {
        Ok([]) => (3, 4, 2),
        Ok(&[prefetch @ 1..=9, messages @ 1..=9, faults @ 1..=9]) => (prefetch, messages, faults),
        _ => {
            eprintln!("usage: search [PREFETCH MESSAGES FAULTS] [CASE...]");
            eprintln!("Each number is from 1 to 9. The cases are {}.", search::CASES.join(", "));
            return ExitCode::from(2);
        }
    };
    let is_chosen =
        |settings: &&str| chosen.is_empty() || chosen.iter().any(|name| name == settings);
    for settings in search::CASES.into_iter().filter(is_chosen) {
        let start = Instant::now();
        let states = search::Search::new(settings, prefetch.into(), messages.into(), faults).run();
        println!("{settings:<14} {states:>10} states in {:.1?}", start.elapsed());
    }
    ExitCode::SUCCESS
}
