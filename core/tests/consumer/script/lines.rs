//! From what the machine did to a story's words.

use leveret_core::Time;
use leveret_core::channel::{Command, Step, Target};
use leveret_core::consumer::{Action, Limits, Publication, SlotId, Ticket};
use leveret_core::{Settlement, Tag};

use super::Story;
use crate::harness::Event;

impl Story {
    /// The jobs and actions that have not been shown yet.
    pub(super) fn news(&mut self) -> String {
        let unseen = self.harness.history.iter().enumerate().skip(self.shown);
        let mut news: Vec<_> = unseen
            .filter_map(|(at, (_, event))| match event {
                Event::Input(..) => None,
                Event::Job(tickets) => Some(job(tickets)),
                Event::Action(action) => Some(self.action(*action, at)),
            })
            .collect();
        self.shown = self.harness.history.len();
        if self.harness.machine.is_stopped() && !std::mem::replace(&mut self.stopped, true) {
            news.push("stopped".into());
        }
        news.join(", ")
    }

    pub(super) fn show(&self, field: &str) -> String {
        let (status, now) = (self.harness.machine.status(), self.harness.now);
        match field {
            "phase" => format!("{:?}", status.phase),
            "generation" => status.generation.0.to_string(),
            "end_reason" => optional(status.end_reason),
            "terminal" => optional(status.terminal),
            "missed-deadline" => status.missed_deadline.to_string(),
            "blocked" => status.blocked.to_string(),
            "stalled" => status.stalled.to_string(),
            "failure" => optional(status.last_failed_publish.map(|failed| failed.failure)),
            "failed-part" => optional(status.last_failed_publish.and_then(|failed| failed.part)),
            "ready" => status.is_ready().to_string(),
            "jobs" => status.jobs.to_string(),
            "stages" => without_zeroes(&format!("{:#?}", status.stages)),
            "counters" => without_zeroes(&format!("{:#?}", status.counters)),
            "intake" => format!("{:?}", status.intake),
            "limits" => {
                let Limits { concurrency, prefetch_count, buffer_capacity, .. } = status.limits;
                format!(
                    "concurrency={concurrency} prefetch={prefetch_count} buffer={buffer_capacity}"
                )
            }
            "bottleneck" => format!("{:?}", self.harness.machine.diagnose(now)),
            "progress" => self.harness.machine.progress().map_or("none".into(), |it| {
                format!("{:?} {:?}", it.sent.since(Time::ZERO), it.confirmed.since(Time::ZERO))
            }),
            "stale" => status.counters.stale.to_string(),
            "claimable" => self.harness.claimable().to_string(),
            "deadline" => match self.harness.machine.deadline(now) {
                Some((time, timer)) => format!("{:?} {timer:?}", time.since(now)),
                None => "none".into(),
            },
            _ => panic!("no such field: {field}"),
        }
    }

    /// The tickets that were given before this point in the history, latest first.
    pub(super) fn tickets_before(&self, at: usize) -> impl Iterator<Item = Ticket> {
        let jobs = self.harness.history[..at].iter().rev().filter_map(|(_, event)| match event {
            Event::Job(tickets) => Some(tickets),
            _ => None,
        });
        jobs.flatten().copied()
    }

    pub(super) fn tag_in(&self, slot: SlotId, at: usize) -> Tag {
        self.tickets_before(at).find(|ticket| ticket.slot == slot).expect("the slot has run").tag
    }

    fn action(&self, action: Action, at: usize) -> String {
        match action {
            Action::Settle { settlement, .. } => frame(settlement),
            Action::Publish { slot, publication, attempt, .. } => {
                let Tag(tag) = self.tag_in(slot, at);
                let (target, cause, lossy) = match publication {
                    Publication::Reply(_) => return format!("reply {tag}"),
                    Publication::Emit { messages } => return format!("emit {messages} for {tag}"),
                    Publication::Copy { target, cause, lossy } => (target, cause, lossy),
                };
                let (target, verb) = (self.queue(target), if lossy { "trim" } else { "copy" });
                format!("{verb} {tag} to {target} for {cause:?}{}", nth_try(attempt))
            }
            Action::Channel { role, command, .. } => {
                let role = format!("{role:?}").to_lowercase();
                match command {
                    Command::Step(Step::Restore(target)) => {
                        format!("restore {}", self.queue(target))
                    }
                    Command::Step(step) => format!("{role} {step:?}"),
                    _ => format!("{role} {command:?}"),
                }
            }
            Action::Forget(_) => "forget".into(),
            Action::TimeOut(slot) => format!("time out {}", self.tag_in(slot, at).0),
            Action::DropHandlers => "drop handlers".into(),
        }
    }

    fn queue(&self, target: Target) -> String {
        let Target::Bucket(bucket) = target else { return "dlq".into() };
        let mut delays = self.harness.observer.settings.retry_delays.buckets();
        format!("{:?}", delays.find(|&(other, _)| other == bucket).unwrap().1)
    }
}

fn job(tickets: &[Ticket]) -> String {
    let member = |ticket: &Ticket| format!("{}{}", ticket.tag.0, nth_try(ticket.attempt));
    format!("start {}", tickets.iter().map(member).collect::<Vec<_>>().join(" + "))
}

fn nth_try(attempt: u32) -> String {
    if attempt == 1 { String::new() } else { format!(" (try {attempt})") }
}

fn frame(settlement: Settlement) -> String {
    let suffix = |requeue| if requeue { " requeue" } else { "" };
    match settlement {
        Settlement::Ack { tag, multiple: false } => format!("ack {}", tag.0),
        Settlement::Ack { tag, multiple: true } => format!("ack through {}", tag.0),
        Settlement::Reject { tag, requeue } => format!("reject {}{}", tag.0, suffix(requeue)),
        Settlement::Nack { tag, requeue } => format!("nack {}{}", tag.0, suffix(requeue)),
    }
}

fn optional(value: Option<impl std::fmt::Debug>) -> String {
    value.map_or("none".into(), |value| format!("{value:?}"))
}

fn without_zeroes(pretty: &str) -> String {
    let fields = pretty.lines().filter_map(|line| line.trim().strip_suffix(',')?.split_once(": "));
    let shown: Vec<_> =
        fields.filter(|&(_, n)| n != "0").map(|(k, n)| format!("{k}={n}")).collect();
    if shown.is_empty() { "none".into() } else { shown.join(" ") }
}
