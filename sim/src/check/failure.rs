//! What a user is told when a scenario fails.

use std::fmt;
use std::path::{Path, PathBuf};

use super::files::TestFiles;
use super::shrink::Shrunk;
use super::stored_failure::StoredFailure;
use super::{Trace, TraceError};
use crate::FailureKind;
use crate::problem::Problem;
use crate::sim::Run;
use crate::timeline::{Timeline, html};

pub(super) const TIMELINE_LINES: usize = 40;

/// A failed scenario. `Display` and `Debug` both print its timeline, so `main` can return it.
#[derive(Clone)]
pub struct Failure(Box<Details>);

#[derive(Clone)]
struct Details {
    problem: Problem,
    seed: Option<u64>,
    messages: usize,
    faults: usize,
    heading: String,
    timeline: String,
    advice: Vec<String>,
    trace: Option<Trace>,
    trace_path: Option<PathBuf>,
    html_path: Option<PathBuf>,
}

impl Failure {
    /// Its sort.
    pub fn kind(&self) -> FailureKind {
        self.0.problem.kind
    }

    /// The seed that first failed.
    pub fn seed(&self) -> Option<u64> {
        self.0.seed
    }

    /// How many messages are left after shrinking.
    pub fn messages(&self) -> usize {
        self.0.messages
    }

    /// How many seeded faults are left after shrinking, those in fakes included.
    pub fn faults(&self) -> usize {
        self.0.faults
    }

    /// What happened, in plain words.
    pub fn timeline(&self) -> &str {
        &self.0.timeline
    }

    /// The choices that led to it, if there was a run.
    pub fn trace(&self) -> Option<&Trace> {
        self.0.trace.as_ref()
    }

    /// Where the trace was saved.
    pub fn trace_path(&self) -> Option<&Path> {
        self.0.trace_path.as_deref()
    }

    /// Where the HTML timeline was saved.
    pub fn html_path(&self) -> Option<&Path> {
        self.0.html_path.as_deref()
    }

    fn bare(problem: Problem) -> Details {
        Details {
            problem,
            seed: None,
            messages: 0,
            faults: 0,
            heading: String::new(),
            timeline: String::new(),
            advice: Vec::new(),
            trace: None,
            trace_path: None,
            html_path: None,
        }
    }

    pub(super) fn new(run: &Run, seed: Option<u64>, name: String) -> Self {
        let problem = run.problem.clone().expect("only a run with a problem is a failure");
        let heading = seed.map_or("The run failed.".into(), |seed| format!("Seed {seed} failed."));
        let whole = Timeline::of(&run.journal);
        let timeline = whole.brief(TIMELINE_LINES);
        let stored = StoredFailure::new(heading.clone(), &problem.to_string(), whole);
        Self(Box::new(Details {
            seed,
            messages: run.messages(),
            faults: run.faults(),
            heading,
            timeline,
            trace: Some(Trace::of(run, seed, name, stored)),
            ..Self::bare(problem)
        }))
    }

    pub(super) fn replayed(mut self) -> Self {
        self.0.heading =
            format!("The trace fails, with {}.", size((self.messages(), self.faults())));
        self
    }

    pub(super) fn describe_shrinking(&mut self, before: (usize, usize), shrunk: &Shrunk) {
        let after = (self.messages(), self.faults());
        let heading = &mut self.0.heading;
        *heading += &match before == after {
            true => format!(" It has {}.", size(after)),
            false => format!(" Shrunk from {} to {}.", size(before), size(after)),
        };
        match (shrunk.needs_faults, after.1) {
            (false, _) => *heading += "\nIt fails even when nothing goes wrong.",
            (true, 0) => *heading += "\nIt needs only a slow network or another order of tasks.",
            (true, _) => {}
        }
        if shrunk.fails_without_messages {
            *heading += "\nNo message was left out, since it fails in the same place with none at \
                all. For a shorter story, assert on what Sim::publish returns.";
        }
        self.0.trace.iter_mut().for_each(|trace| trace.stored.heading.clone_from(heading));
    }

    pub(super) fn save(&mut self, run: &Run, files: &TestFiles) {
        let details = &mut *self.0;
        let trace = details.trace.as_ref().map(Trace::encode).unwrap_or_default();
        let saved = files.write("trace", &trace);
        let command = saved.as_ref().map(|path| files.replay_command(path));
        let page = html::Page {
            title: &files.name,
            heading: &details.heading,
            problem: &details.problem.to_string(),
            command: command.as_deref().ok(),
        };
        let drawn = files.write("html", page.render(&Timeline::of(&run.journal)).as_bytes());
        let shown = drawn.as_ref().map(|path| path.display().to_string());
        let keep = "commit the trace, and test leveret_sim::replay(its path, the scenario)";
        let keep = saved.as_ref().map(|_| keep.to_owned());
        details.advice = [("Replay:  ", command), ("Timeline:", shown), ("To keep: ", keep)]
            .map(|(label, line)| format!("{label} {}", line.unwrap_or_else(String::clone)))
            .into();
        (details.trace_path, details.html_path) = (saved.ok(), drawn.ok());
    }
}

fn size((messages, faults): (usize, usize)) -> String {
    let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    format!("{} and {}", count(messages, "message"), count(faults, "fault"))
}

impl From<TraceError> for Failure {
    fn from(error: TraceError) -> Self {
        Self(Box::new(Self::bare(Problem::new(FailureKind::Trace, error.to_string()))))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { heading, timeline, problem, advice, .. } = &*self.0;
        let parts = [heading, timeline.trim_end(), &problem.to_string(), &advice.join("\n")];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        f.write_str(&parts.join("\n\n"))
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
