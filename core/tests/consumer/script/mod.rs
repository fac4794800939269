//! Runs a story: one command a line, and after `->` all that the machine does about it.
//!
//! After each command the caller polls and claims until there is no more to do, unless the line
//! starts with `quietly`. The observer watches every call.
//!
//! | Command | What happens |
//! |---|---|
//! | `deliver 1 2` | These tags arrive. It takes `key=`, `bytes=`, `try=` and `returns=` |
//! | `finish 1 2 VERDICT` | The latest tickets of these tags come back. `bytes=` is the size of their output |
//! | `confirm 1 2 CONFIRM` | The latest publishes for these tags get this confirm, or with `first` the earliest. `part=` picks one message of an emit |
//! | `answer ROLE` | The channel's step succeeds, or its close ends |
//! | `open ROLE` | Every step left to open the channel succeeds, unshown |
//! | `end ROLE FAULT`, `cancel`, `block`, `unblock` | The transport reports it. These, `answer` and `deliver` take `generation=` |
//! | `refuse-login`, `progress 5s` | The service's first login is refused; or another channel has a confirm for what it sent at that time |
//! | `count ready=7 consumers=1`, `vanish`, `early-retry` | The driver reports what it has found on the broker |
//! | `shutdown`, `lose-worker` | The service reports it |
//! | `pause`, `resume`, `set SETTING` | An operator asks for it |
//! | `wait 5s TIMER`, `wait 50ms..100ms TIMER` | The deadline must be so, and time passes until then |
//! | `pass 5s` | Time passes |
//! | `poll` | Nothing |
//! | `show FIELD` | Gives a field of the status without its zeroes, the `deadline`, the `bottleneck`, the `progress` or `claimable` |

mod commands;
mod lines;
pub(crate) mod settings;

use leveret_core::channel::Role;

use crate::harness::Harness;

/// Runs a story that starts with the first generation consuming. `options` change the default
/// settings, as in `"concurrency=2 keyed"`.
#[track_caller]
pub(crate) fn consuming(options: &str, script: &str) {
    let mut story = Story::new(options);
    story.open(Role::Consumer).unwrap();
    story.run(script);
}

/// Runs a story that starts with both channels open. Tag 1 has been used to open the second.
#[track_caller]
pub(crate) fn publishing(options: &str, script: &str) {
    let opening = "
        deliver 1          -> start 1
        finish 1 reply     -> publisher Connect
        open publisher     -> reply 1
        confirm 1 taken    -> ack 1
    ";
    consuming(options, &format!("{opening}{script}"));
}

/// Runs a story that starts with a new machine.
#[track_caller]
pub(crate) fn fresh(options: &str, script: &str) {
    Story::new(options).run(script);
}

struct Story {
    harness: Harness,
    /// How much of the harness's history has been shown.
    shown: usize,
    stopped: bool,
}

impl Story {
    fn new(options: &str) -> Self {
        Self { harness: Harness::new(settings::parse(options), 7), shown: 0, stopped: false }
    }

    #[track_caller]
    fn run(&mut self, script: &str) {
        let mut told = String::new();
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            told += &format!("    {line}\n");
            let (command, expected) = line.split_once("->").unwrap_or((line, ""));
            match self.execute(command.trim()) {
                Ok(actual) => assert!(actual == expected.trim(), "\n{told}but got: {actual}"),
                Err(rule) => panic!("\n{told}broken: {rule}\nafter: {}", self.news()),
            }
        }
    }
}
