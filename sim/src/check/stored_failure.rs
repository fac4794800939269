//! The failure that a trace stores, so that it can be shown without the code that made it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Trace;
use super::failure::TIMELINE_LINES;
use crate::problem::Problem;
use crate::timeline::{Line, Timeline, Tone, escape, html};

const MOST_LINES: usize = 5_000;
/// Of the lines' text and message numbers together.
const MOST_LINE_BYTES: usize = 1 << 20;
const MOST_PROBLEM_LINES: usize = 100;
const MOST_REPLICAS: usize = u16::MAX as usize;

/// Its fields and their order are part of the trace format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StoredFailure {
    pub(super) heading: String,
    problem: String,
    timeline: Timeline,
}

impl StoredFailure {
    /// A timeline that is too long keeps only its last lines.
    pub(super) fn new(heading: String, problem: &str, mut timeline: Timeline) -> Self {
        let mut bytes = 0;
        let fits = |line: &&Line| {
            bytes += line.text.len() + size_of_val(&*line.messages);
            bytes <= MOST_LINE_BYTES
        };
        let kept = timeline.lines.iter().rev().take(MOST_LINES).take_while(fits).count();
        timeline.left_out = timeline.lines.drain(..timeline.lines.len() - kept).len();
        // A trace has no journal, so these indexes into it mean nothing there.
        timeline.lines.iter_mut().for_each(|line| line.entry = 0);
        let problem: Vec<_> = problem.lines().take(MOST_PROBLEM_LINES).collect();
        Self { heading, problem: problem.join("\n"), timeline }
    }

    /// Whether `problem` has the stored location or the stored message. An edit to the scenario can
    /// move the assertion, and another task order can change the values that it prints.
    pub(super) fn is_like(&self, problem: &Problem) -> bool {
        let text = problem.to_string();
        let (mut found, mut stored) = (text.lines().take(MOST_PROBLEM_LINES), self.problem.lines());
        found.next() == stored.next() || !problem.location.is_empty() && found.eq(stored)
    }

    pub(super) fn could_be_written(&self) -> bool {
        let Timeline { lines, replicas, .. } = &self.timeline;
        lines.len() <= MOST_LINES
            && *replicas <= MOST_REPLICAS
            && lines.iter().all(|line| line.replica.is_none_or(|replica| replica < *replicas))
    }
}

/// One event of a [`Trace`]'s timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TraceLine {
    /// The time since the run began.
    pub at: Duration,
    /// The replica that it happened in, or none for the broker.
    pub replica: Option<usize>,
    /// Its sort.
    pub tone: Tone,
    /// What happened.
    pub text: String,
    /// The numbers of the scenario's messages that it is about, counting from 1.
    pub messages: Vec<usize>,
}

/// A file may hold anything, so all the text that these give has its control characters escaped.
impl Trace {
    /// The test or the program that wrote it.
    pub fn name(&self) -> String {
        escaped(&self.name)
    }

    /// Which seed failed, and how far it was shrunk.
    pub fn heading(&self) -> String {
        escaped_lines(&self.stored.heading)
    }

    /// The assertion or the invariant that failed, in at most 100 lines.
    pub fn problem(&self) -> String {
        escaped_lines(&self.stored.problem)
    }

    /// Every event that it keeps: the last 5,000, or as many as have 1 MiB of text.
    pub fn lines(&self) -> Vec<TraceLine> {
        let public = |Line { at, replica, tone, text, messages, .. }| TraceLine {
            at,
            replica,
            tone,
            text,
            messages,
        };
        self.timeline().lines.into_iter().map(public).collect()
    }

    /// How many events came before the first of [`lines`](Self::lines).
    pub fn lines_left_out(&self) -> usize {
        self.stored.timeline.left_out
    }

    /// A page with a column for the broker and one for each replica. It has no script and loads
    /// nothing.
    pub fn to_html(&self) -> String {
        let (title, heading, problem) = (&self.name(), &self.heading(), &self.problem());
        html::Page { title, heading, problem, command: None }.render(&self.timeline())
    }

    fn timeline(&self) -> Timeline {
        let mut timeline = self.stored.timeline.clone();
        timeline.lines.iter_mut().for_each(|line| line.text = escaped(&line.text));
        timeline
    }
}

/// The failure as its test printed it. With `{:#}` the timeline has every event.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timeline = self.timeline();
        let timeline =
            if f.alternate() { timeline.whole() } else { timeline.brief(TIMELINE_LINES) };
        let parts = [&self.heading(), timeline.trim_end(), &self.problem()];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        f.write_str(&parts.join("\n\n"))
    }
}

fn escaped(text: &str) -> String {
    escape(text, usize::MAX)
}

fn escaped_lines(text: &str) -> String {
    text.lines().map(escaped).collect::<Vec<_>>().join("\n")
}
