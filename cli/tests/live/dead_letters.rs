//! Numbered dead letters, and `leveret dlq` on a fixture's queue.

use std::ops::RangeInclusive;
use std::process::Command;

use leveret_testkit::{Fixture, NO_RETRIES};

use crate::command::{Finished, leveret, run};

pub(crate) const TYPES: [&str; 2] = ["classic", "quorum"];

/// The queues as a service has left them, with `count` dead letters numbered from 1.
pub(crate) fn with_dead_letters(kind: &str, count: u32) -> Fixture {
    let fixture = Fixture::shared();
    fixture.drill(&[&format!("type = {kind:?}"), NO_RETRIES]).stop();
    fixture.add_dead_letters(1..=count);
    fixture
}

pub(crate) trait DeadLetters {
    fn add_dead_letters(&self, numbers: RangeInclusive<u32>);

    /// `leveret dlq` with a line such as `list --limit 3`, and then the queue's name.
    fn command(&self, line: &str) -> Command;

    /// Removes all that is ready in `queue`, and returns the messages' numbers.
    fn numbers(&self, queue: &str) -> Vec<u32>;

    #[track_caller]
    fn dlq(&self, line: &str) -> Finished {
        run(&mut self.command(line), &[])
    }
}

impl DeadLetters for Fixture {
    fn add_dead_letters(&self, numbers: RangeInclusive<u32>) {
        self.client.publish_all(&self.dlq, numbers.map(|number| number.to_string()));
    }

    fn command(&self, line: &str) -> Command {
        let mut command = leveret(&["dlq"]);
        command.args(line.split(' ')).arg(&self.queue).env("AMQP_URL", self.broker.url());
        command
    }

    fn numbers(&self, queue: &str) -> Vec<u32> {
        let bodies = self.client.consume_ready(queue);
        bodies.iter().map(|body| str::from_utf8(body).unwrap().parse().unwrap()).collect()
    }
}
