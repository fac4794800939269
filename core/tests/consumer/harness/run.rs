//! Drives a watched machine from bytes: arbitrary moves first, and then a healthy broker.

use std::fmt::Write;

use leveret_core::channel::ChannelEvent;
use leveret_core::consumer::{Control, Input, Intake, Verdict};
use leveret_core::{Confirm, Time};

use super::moves::{self, MOVE_BYTES, Move, Polling, SETTINGS_BYTES};
use super::{BUDGET, Checked, Harness, ensure};

/// Runs any bytes. The first [`SETTINGS_BYTES`] pick a settings, and each [`MOVE_BYTES`] after them a move.
///
/// # Panics
///
/// With the rule and the run's history, if the machine breaks an invariant.
pub(crate) fn run_bytes(bytes: &[u8]) {
    let Some((settings, moves)) = bytes.split_first_chunk() else { return };
    let mut run = Run::new(settings);
    if let Err(rule) = run.play(moves.as_chunks().0).and_then(|()| run.recover()) {
        panic!("broken: {rule}\n{}", run.history());
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) harness: Harness,
    inputs: Vec<Input>,
}

impl Run {
    pub(crate) fn new(bytes: &[u8; SETTINGS_BYTES]) -> Self {
        let harness = Harness::new(moves::settings(bytes), moves::seed(bytes));
        Self { harness, inputs: Vec::new() }
    }

    pub(crate) fn play(&mut self, moves: &[[u8; MOVE_BYTES]]) -> Checked {
        for &bytes in moves {
            let (chosen, polling) = moves::decode(&self.harness.observer, self.harness.now, bytes);
            match chosen {
                Move::Give(input) => self.give(input)?,
                Move::Repeat(back) => {
                    if let Some(&input) = self.inputs.iter().rev().take(back % 16 + 1).next_back() {
                        self.give(input)?;
                    }
                }
                Move::Healthy => self.healthy_move()?,
                Move::Pass(span) => self.harness.now = self.harness.now + span,
                Move::Wait => self.wait(),
            }
            match polling {
                Polling::None => {}
                Polling::PollOnce => drop(self.harness.poll()?),
                Polling::ClaimOnce => drop(self.harness.claim()?),
                Polling::Full => self.harness.poll_all()?,
            }
            self.harness.check_soundness()?;
        }
        Ok(())
    }

    /// The faults stop. The machine must drain, handle a new delivery, and then shut down in time.
    pub(crate) fn recover(&mut self) -> Checked {
        self.give(self.harness.observer.publisher.event(ChannelEvent::Blocked(false)))?;
        if self.harness.observer.intake() == Intake::Paused {
            self.give(Input::Control(Control::Resume))?;
        }
        if !self.harness.observer.is_stopping() {
            let drained = |Harness { observer, .. }: &Harness| {
                let takes_work = matches!(observer.intake(), Intake::Open | Intake::Probing);
                takes_work && observer.has_room() && observer.open_count() == 0
            };
            self.run_healthy_until(drained, "10: consumption resumes when the faults stop")?;
            let handled = self.harness.machine.status().counters.handled;
            self.give(Input::Delivered(moves::arrival(&self.harness.observer, 0, 0)))?;
            let done = |harness: &Harness| harness.machine.status().counters.handled > handled;
            self.run_healthy_until(done, "10: a new delivery is handled when the faults stop")?;
            self.give(Input::Shutdown)?;
            let asked = self.harness.now;
            self.run_healthy_until(|harness| harness.machine.is_stopped(), "10: a shutdown ends")?;
            ensure(self.harness.now == asked, "an idle machine stops without waiting")?;
        }
        self.run_healthy_until(|harness| harness.machine.is_stopped(), "10: a shutdown ends")
    }

    /// The settings as it now stands, and all that was said up to the call that broke a rule.
    pub(crate) fn history(&self) -> String {
        let mut text = format!("{:?}\n", self.harness.observer.settings);
        for (time, event) in &self.harness.history {
            writeln!(text, "{:>12?} {event:?}", time.since(Time::ZERO)).expect("a string grows");
        }
        text
    }

    fn run_healthy_until(
        &mut self,
        done: impl Fn(&Harness) -> bool,
        rule: &'static str,
    ) -> Checked {
        for _ in 0..BUDGET {
            self.harness.poll_all()?;
            if done(&self.harness) {
                return Ok(());
            }
            self.healthy_move()?;
        }
        Err(rule)
    }

    fn healthy_move(&mut self) -> Checked {
        let observer = &self.harness.observer;
        let finished = |ticket| Input::Finished { ticket, verdict: Verdict::Ack, output_bytes: 0 };
        let taken = |&id| observer.publisher.event(ChannelEvent::Confirmed(id, Confirm::Taken));
        let input = (observer.consumer.answer().or(observer.publisher.answer()))
            .or(observer.jobs.tickets().next().map(finished))
            .or(observer.unconfirmed().first().map(taken));
        match input {
            Some(input) => return self.give(input),
            None => self.wait(),
        }
        Ok(())
    }

    fn wait(&mut self) {
        self.harness.now = self.harness.now.max(self.harness.deadline().unwrap_or_default());
    }

    fn give(&mut self, input: Input) -> Checked {
        self.inputs.push(input);
        self.harness.handle(input)
    }
}
