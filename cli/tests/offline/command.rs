//! The binary, as the tests run it.

use std::process::Command;

use leveret_testkit::Process;
use serde_json::Value;

pub(crate) const PASSWORD: &str = "hunter2";

/// C0, C1 and bidi controls, and a forged line.
pub(crate) const HOSTILE: &str = "\x1b[2J\u{9b}31m\u{202e}\r\x07\nforged";

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

pub(crate) fn leveret(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    command.args(arguments).env_remove("AMQP_URL");
    command
}

/// Runs the command, and checks that it did not panic, show a password or print a control
/// character.
#[track_caller]
pub(crate) fn run(command: &mut Command, files: &[(&str, &str)]) -> Finished {
    let mut process = Process::start(command, files);
    let finished =
        Finished { code: process.exit_code(), out: process.output(), err: process.log() };
    let is_control = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
    for text in [&finished.out, &finished.err] {
        assert!(!text.contains(is_control) && !text.contains(PASSWORD), "{text:?}");
    }
    assert!((0..=3).contains(&finished.code), "{finished:?}");
    finished
}

impl Finished {
    #[track_caller]
    pub(crate) fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, code, "{self:#?}");
        serde_json::from_str(&self.out).expect("the output is one JSON value")
    }

    /// Checks the exit code, and that either stream contains `words`.
    #[track_caller]
    pub(crate) fn says(&self, code: i32, words: &str) -> &Self {
        let has_said = self.out.contains(words) || self.err.contains(words);
        assert!(self.code == code && has_said, "expected {code} and {words:?}: {self:#?}");
        self
    }
}
