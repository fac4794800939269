//! Follows the output of one drill process.

use serde::Deserialize;

use crate::ledger::Ledger;
use crate::script::{Action, QUEUES, queue_of};

#[derive(Debug, Default)]
pub(crate) struct DrillOutput {
    running: Vec<Call>,
    /// For each queue, the latest generation that has started a handler.
    generations: [u64; QUEUES.len()],
    /// For each queue, the highest id that has started.
    newest: [Option<usize>; QUEUES.len()],
    pub(crate) times_ready: usize,
    /// Handlers that were running when the process lost a consumer. Only these can overlap.
    pub(crate) running_at_loss: usize,
}

#[derive(Debug, Deserialize)]
struct Call {
    id: usize,
    attempt: u32,
    generation: u64,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    Ready,
    NotReady,
    Start(Call),
    End { id: usize },
}

impl DrillOutput {
    pub(crate) fn read(&mut self, line: &str, ledger: &mut Ledger) {
        match serde_json::from_str(line) {
            Ok(Event::Ready) => self.times_ready += 1,
            Ok(Event::NotReady) => self.running_at_loss += self.running.len(),
            Ok(Event::Start(call)) => self.start(call, ledger),
            Ok(Event::End { id }) => match self.running.iter().position(|call| call.id == id) {
                Some(at) => ledger.ended(id, self.running.remove(at).attempt),
                None => ledger.report_violation(format!("message {id} ended without a start")),
            },
            Err(error) => ledger.report_violation(format!("a drill said {line:?}: {error}")),
        }
    }

    pub(crate) fn runs_a_slow_handler(&self) -> bool {
        self.running.iter().any(|call| Action::of(call.id) == Action::SlowAck)
    }

    /// Whether each queue has started a message from `id` on.
    pub(crate) fn has_reached(&self, id: usize) -> bool {
        self.newest.iter().all(|&newest| newest >= Some(id))
    }

    fn start(&mut self, call: Call, ledger: &mut Ledger) {
        let queue = queue_of(call.id);
        let overlaps =
            |other: &&Call| queue_of(other.id) == queue && other.generation != call.generation;
        if let Some(other) = self.running.iter().find(overlaps) {
            ledger.report_violation(format!(
                "two generations at once: {call:?} started beside {other:?}"
            ));
        } else if call.generation < self.generations[queue] {
            ledger.report_violation(format!(
                "two generations at once: {call:?} started after a later one"
            ));
        }
        self.generations[queue] = self.generations[queue].max(call.generation);
        self.newest[queue] = self.newest[queue].max(Some(call.id));
        ledger.started(call.id, call.attempt);
        self.running.push(call);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(id: usize, generation: u64) -> String {
        format!(r#"{{"event":"start","id":{id},"attempt":1,"generation":{generation}}}"#)
    }

    fn end(id: usize) -> String {
        format!(r#"{{"event":"end","id":{id}}}"#)
    }

    fn violations(lines: &[String]) -> String {
        let (mut output, mut ledger) = (DrillOutput::default(), Ledger::default());
        ledger.issue(10);
        lines.iter().for_each(|line| output.read(line, &mut ledger));
        ledger.violations().join("\n")
    }

    #[test]
    fn generations_may_follow_each_other_and_differ_between_queues() {
        assert_eq!(violations(&[start(0, 1), start(1, 1), end(0), start(2, 2), end(1)]), "");
    }

    #[test]
    fn a_start_beside_an_older_generation_is_a_violation() {
        assert!(violations(&[start(0, 1), start(2, 2)]).contains("started beside"));
    }

    #[test]
    fn a_start_of_an_older_generation_is_a_violation() {
        assert!(violations(&[start(0, 2), end(0), start(2, 1)]).contains("after a later one"));
    }

    #[test]
    fn output_that_makes_no_sense_is_a_violation() {
        assert!(violations(&[end(0)]).contains("without a start"));
        assert!(violations(&[r#"{"event":"start","id":0}"#.into()]).contains("missing field"));
    }
}
