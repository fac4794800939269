//! Writes the files of `tests/released`. `scripts/release write-files` builds it as an example of
//! the release, and it is never built against today's crates.

mod recordings;
#[path = "../scenarios.rs"]
#[allow(dead_code)]
mod scenarios;
mod traces;

use std::path::PathBuf;

fn main() {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("the folder to write to"));
    recordings::write(&folder.join("recordings"));
    traces::write(&folder.join("traces"));
}
