//! Replays a trace, even if Leveret's tasks run in another order than when it was written.
//!
//! A trace's messages, settings and faults do not depend on that order. Three things do:
//!
//! - Its schedule and network choices are used up one by one, so one more poll or frame hands each
//!   later choice to another task or frame. The replay then also tries those choices shifted.
//! - A fault waits for the nth time that a moment comes, which may now come fewer times. The fault
//!   then happens at the last time that the moment does come.
//! - A fake's choice is for a message's nth visit to a point. It may go unused, as long as the
//!   message still reaches that point.

use super::{Failure, Scenario, Trace, TraceError};
use crate::Sim;
use crate::chaos::is_key_of_any;
use crate::choice::{ChoiceKind, ChoiceLog, ChoiceSource, SeededFault};
use crate::sim::Run;

/// How far the schedule's and the network's choices are shifted, each way.
const LONGEST_SHIFT: usize = 24;
/// A seed ties no fault to a later occurrence of its moment than this.
const LAST_OCCURRENCE: u32 = 8;

pub(super) fn replay(trace: &Trace, scenario: Scenario<'_>) -> Result<(), Failure> {
    let log = &trace.body.log;
    let run_with = |log| Sim::run_scenario(ChoiceSource::Log(log), scenario);
    let fails = |run: &Run| Err(Failure::new(run, trace.seed(), trace.name.clone()).replayed());
    let misfit = |why: String| Err(TraceError::Misfit(why).into());
    let is_same_bug = |run: &Run| run.problem.as_ref().is_some_and(|it| trace.stored.is_like(it));

    let exact = run_with(log.clone());
    let has_same_messages = trace.body.has_messages_of(&exact);
    if has_same_messages == Some(false) {
        return misfit("it publishes other messages than it did".into());
    }
    if exact.problem.is_some() && (has_same_faults(&exact, log) || !is_same_bug(&exact)) {
        return fails(&exact);
    }
    if exact.problem.is_none() && has_same_messages.is_none() {
        let (now, before) = (exact.digests.len(), trace.body.messages);
        return misfit(format!("it offers {now} messages, and had {before}"));
    }

    // Only the trace's own bug counts here. Other bugs are for the seeds to find.
    let mut fits = missing_fault(&exact, log).is_none();
    let has_drifted = !has_same_faults(&exact, log);
    let mut failed = Some(exact).filter(|run| run.problem.is_some());
    let unshifted = has_drifted.then(|| only_injected(log));
    for run in unshifted.into_iter().chain(shifted(&only_injected(log))).map(run_with) {
        if trace.body.has_messages_of(&run) != Some(true) {
            continue;
        }
        fits |= missing_fault(&run, log).is_none();
        if is_same_bug(&run) {
            if has_same_faults(&run, log) {
                return fails(&run);
            }
            failed.get_or_insert(run);
        }
    }
    match failed {
        Some(run) => return fails(&run),
        None if fits => return Ok(()),
        None => {}
    }

    let mut log = only_injected(log);
    loop {
        let run = run_with(log.clone());
        if run.problem.is_some() {
            return fails(&run);
        }
        let Some(why) = missing_fault(&run, &log) else { return Ok(()) };
        if !move_missed_faults_earlier(&mut log, &run) {
            return misfit(why);
        }
    }
}

fn injected(log: &ChoiceLog) -> impl Iterator<Item = &SeededFault> {
    log.faults.iter().filter(|seeded| seeded.injected)
}

/// Leaves out the faults whose moment never came, since it may come under another order.
fn only_injected(log: &ChoiceLog) -> ChoiceLog {
    ChoiceLog { faults: injected(log).cloned().collect(), ..log.clone() }
}

fn has_same_faults(run: &Run, log: &ChoiceLog) -> bool {
    injected(&run.log).eq(injected(log)) && run.log.fake_choices == log.fake_choices
}

/// Says which of the log's faults had no chance to happen in the run, if any.
fn missing_fault(run: &Run, log: &ChoiceLog) -> Option<String> {
    if let Some(missed) = injected(log).find(|seeded| !run.log.faults.contains(seeded)) {
        return Some(format!("the moment never came at which {}", missed.fault));
    }
    let mut unused = log.fake_choices.keys().filter(|key| !run.log.fake_choices.contains_key(key));
    unused
        .any(|&key| !is_key_of_any(key, &run.fake_points))
        .then(|| "a fake no longer reaches the point at which it failed or paused".into())
}

/// Ties each fault that the run missed to the occurrence before. Returns whether any could move.
fn move_missed_faults_earlier(log: &mut ChoiceLog, run: &Run) -> bool {
    let mut has_moved = false;
    for seeded in log.faults.iter_mut().filter(|seeded| !run.log.faults.contains(seeded)) {
        if let Some(nth @ 2..) = &mut seeded.when.nth {
            *nth = (*nth - 1).min(LAST_OCCURRENCE);
            has_moved = true;
        }
    }
    has_moved
}

/// The log with its schedule or its network choices used later or earlier, nearest first.
fn shifted(log: &ChoiceLog) -> impl Iterator<Item = ChoiceLog> {
    let kinds = [ChoiceKind::Schedule, ChoiceKind::Network].map(|kind| kind as usize);
    let shifts = (1..=LONGEST_SHIFT).flat_map(move |by| kinds.map(|kind| (kind, by)));
    shifts.filter(|&(kind, _)| !log.sequences[kind].is_empty()).flat_map(|(kind, by)| {
        let choices = &log.sequences[kind];
        let later = [&vec![0; by][..], choices].concat();
        let earlier = choices.get(by..).unwrap_or_default().to_vec();
        [later, earlier].map(|choices| {
            let mut log = log.clone();
            log.sequences[kind] = choices;
            log
        })
    })
}
