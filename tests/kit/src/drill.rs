use std::ops::{Deref, DerefMut};
use std::process::Command;

use serde_json::Value;

use crate::{Process, eventually};

/// The drill example, as a process.
#[derive(Debug)]
pub struct Drill(Process);

/// A handler's start, as the drill reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    /// The message's id.
    pub id: u64,
    /// Which try it is.
    pub attempt: u64,
    /// The broker's flag.
    pub redelivered: bool,
    /// The routing key that the handler saw.
    pub routing_key: String,
}

impl Drill {
    /// Starts it on the text of a config file, with these environment variables.
    #[must_use]
    pub fn launch(config: &str, environment: &[(&str, &str)]) -> Self {
        let mut command = Process::example("drill");
        command.envs(environment.iter().copied());
        Self::launch_with(command, config)
    }

    /// Starts another build of the drill, such as the release's.
    #[must_use]
    pub fn launch_with(mut command: Command, config: &str) -> Self {
        Self(Process::start(command.arg("drill.toml"), &[("drill.toml", config)]))
    }

    /// Waits until it has been ready.
    #[must_use]
    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_for("ready");
        self
    }

    /// Its events in short, such as `ready`, `start 7` and `end 7`.
    #[must_use]
    pub fn events(&self) -> Vec<String> {
        let shorten = |event: &Value| match (event["event"].as_str(), event.get("id")) {
            (Some(name), Some(id)) => format!("{name} {id}"),
            (Some(name), None) => name.to_owned(),
            (None, _) => panic!("{event} names no event"),
        };
        self.json_lines().iter().map(shorten).collect()
    }

    /// How often its [events](Self::events) include `event`.
    #[must_use]
    pub fn count(&self, event: &str) -> usize {
        self.events().iter().filter(|short| *short == event).count()
    }

    /// Waits until its [events](Self::events) include `event`.
    #[track_caller]
    pub fn wait_for(&self, event: &str) {
        self.wait_for_times(event, 1);
    }

    /// Waits until its [events](Self::events) include `event` at least so often.
    #[track_caller]
    pub fn wait_for_times(&self, event: &str, times: usize) {
        eventually(&format!("the drill says {event:?} {times}x"), || self.count(event) >= times);
    }

    /// Every handler's start, in order.
    #[must_use]
    pub fn starts(&self) -> Vec<Start> {
        let start = |event: &Value| {
            Some(Start {
                id: event["id"].as_u64()?,
                attempt: event["attempt"].as_u64()?,
                redelivered: event["redelivered"].as_bool()?,
                routing_key: event["routing_key"].as_str()?.into(),
            })
        };
        let starts = self.json_lines().into_iter().filter(|event| event["event"] == "start");
        starts.map(|event| start(&event).expect("a start has all its fields")).collect()
    }

    /// The id of each start.
    #[must_use]
    pub fn started(&self) -> Vec<u64> {
        self.starts().iter().map(|start| start.id).collect()
    }

    /// The attempt of each start of one message.
    #[must_use]
    pub fn attempts(&self, id: u64) -> Vec<u64> {
        self.starts().iter().filter(|start| start.id == id).map(|start| start.attempt).collect()
    }

    fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).expect("each line of output is JSON");
        self.output().lines().map(parse).collect()
    }
}

impl Deref for Drill {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Drill {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
