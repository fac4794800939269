//! From a story's commands to inputs.

use leveret_core::channel::{ChannelEvent, Generation, Progress, Role};
use leveret_core::consumer::{
    Action, Address, Arrival, Cause, Control, Finding, Input, Key, Ticket, Verdict,
};
use leveret_core::{Confirm, FaultKind, Tag, Time};

use super::Story;
use super::settings::{rate, span};
use crate::harness::{Checked, Event, ensure, event};

impl Story {
    /// Carries out a command, and gives what came of it.
    pub(super) fn execute(&mut self, command: &str) -> Checked<String> {
        let quiet = command.strip_prefix("quietly ");
        let words: Vec<_> = quiet.unwrap_or(command).split_whitespace().collect();
        match words[..] {
            ["show", field] => return Ok(self.show(field)),
            ["poll"] => {}
            ["pass", time] => self.harness.now = self.harness.now + span(time),
            ["wait", time, timer] => {
                let (least, most) = time.split_once("..").unwrap_or((time, time));
                let due = self.harness.machine.deadline(self.harness.now).filter(|(due, why)| {
                    (span(least)..=span(most)).contains(&due.since(self.harness.now))
                        && format!("{why:?}").starts_with(timer)
                });
                let Some((due, _)) = due else { return Ok(self.show("deadline")) };
                self.harness.now = due;
            }
            ["open", name] => self.open(role(name))?,
            _ => {
                for input in self.inputs(&words) {
                    self.harness.handle(input)?;
                }
            }
        }
        if quiet.is_some() {
            return Ok(String::new());
        }
        self.harness.poll_all()?;
        Ok(self.news())
    }

    pub(super) fn open(&mut self, role: Role) -> Checked {
        while !self.harness.observer.channel(role).is_up() {
            self.harness.poll_all()?;
            self.shown = self.harness.history.len();
            let channel = self.harness.observer.channel(role);
            ensure(channel.asked().is_some(), "the channel is opening")?;
            self.harness.handle(channel.step_done())?;
        }
        Ok(())
    }

    fn inputs(&self, words: &[&str]) -> Vec<Input> {
        let option = |name| words.iter().find_map(|word| word.strip_prefix(name));
        let number = |name| option(name).map(|value| value.parse::<u64>().unwrap());
        let tags = words.iter().filter_map(|word| word.parse().ok().map(Tag));
        let generation = |role| {
            number("generation=").map_or(self.harness.observer.channel(role).generation, Generation)
        };
        let input = match *words {
            [word @ ("deliver" | "withhold"), ..] => {
                let arrival = |tag| Arrival {
                    generation: generation(Role::Consumer),
                    tag,
                    bytes: number("bytes=").unwrap_or(1),
                    key: option("key=").map(|key| Key(key.bytes().map(u64::from).sum())),
                    attempt: option("try=").map_or(1, |value| value.parse().unwrap()),
                    returns: option("returns=").map_or(0, |value| value.parse().unwrap()),
                };
                let input = if word == "deliver" { Input::Delivered } else { Input::Withheld };
                return tags.map(arrival).map(input).collect();
            }
            ["finish", .., word] => {
                let output_bytes = option("bytes=").map_or(0, |value| value.parse().unwrap());
                let finished =
                    |ticket| Input::Finished { ticket, verdict: verdict(word), output_bytes };
                return tags.map(|tag| self.ticket(tag)).map(finished).collect();
            }
            ["confirm", .., word] => {
                let first = words.contains(&"first");
                let part = number("part=").map(|part| usize::try_from(part).unwrap());
                let chosen = |tag| {
                    let confirms = self.confirms(tag, first, confirm(word));
                    part.map_or_else(|| confirms.clone(), |part| vec![confirms[part]])
                };
                return tags.flat_map(chosen).collect();
            }
            ["answer", name, ..] => {
                let role = role(name);
                let answer = self.harness.observer.channel(role).answer();
                let honest = answer.filter(|_| option("generation=").is_none());
                honest.unwrap_or(event(role, generation(role), ChannelEvent::StepDone))
            }
            ["end", name, word, ..] => {
                let role = role(name);
                event(role, generation(role), ChannelEvent::Ended(fault(word)))
            }
            ["cancel", ..] => {
                event(Role::Consumer, generation(Role::Consumer), ChannelEvent::Cancelled)
            }
            ["refuse-login"] => self.harness.observer.consumer.event(ChannelEvent::LoginRefused),
            ["reopen"] => self.harness.observer.consumer.event(ChannelEvent::Reopen),
            ["refuse", word] => {
                self.harness.observer.consumer.event(ChannelEvent::Refused(fault(word)))
            }
            ["count", ..] => {
                let count = |name| option(name).map_or(0, |value| value.parse().unwrap());
                Input::Found(Finding::Counts {
                    ready: count("ready="),
                    consumers: count("consumers="),
                })
            }
            ["vanish"] => Input::Found(Finding::Vanished),
            ["early-retry"] => Input::Found(Finding::EarlyRetry),
            ["progress", sent] => {
                let progress =
                    Progress { sent: Time::ZERO + span(sent), confirmed: self.harness.now };
                self.harness.observer.publisher.event(ChannelEvent::Progress(progress))
            }
            [word @ ("block" | "unblock"), ..] => event(
                Role::Publisher,
                generation(Role::Publisher),
                ChannelEvent::Blocked(word == "block"),
            ),
            ["pause"] => Input::Control(Control::Pause),
            ["resume"] => Input::Control(Control::Resume),
            ["set", setting] => Input::Control(control(setting)),
            ["shutdown"] => Input::Shutdown,
            ["lose-worker"] => Input::WorkerLost,
            _ => panic!("no such command: {words:?}"),
        };
        vec![input]
    }

    fn ticket(&self, tag: Tag) -> Ticket {
        let mut tickets = self.tickets_before(self.harness.history.len());
        tickets.find(|ticket| ticket.tag == tag).expect("the tag has had a ticket")
    }

    /// A confirm for each message of the tag's first or latest publish.
    fn confirms(&self, tag: Tag, first: bool, confirm: Confirm) -> Vec<Input> {
        let mut publishes = self.harness.history.iter().enumerate().filter_map(|(at, event)| {
            let Event::Action(Action::Publish { id, generation, slot, publication, .. }) = event.1
            else {
                return None;
            };
            (self.tag_in(slot, at) == tag).then_some((id, generation, publication))
        });
        let publish = if first { publishes.next() } else { publishes.next_back() };
        let (id, generation, publication) = publish.expect("the tag has a publish");
        (0..publication.messages().get())
            .map(|part| {
                event(Role::Publisher, generation, ChannelEvent::Confirmed(id.part(part), confirm))
            })
            .collect()
    }
}

fn control(setting: &str) -> Control {
    match setting.split_once('=') {
        Some(("concurrency", jobs)) => Control::Concurrency(jobs.parse().unwrap()),
        Some(("prefetch", count)) => Control::Prefetch(count.parse().unwrap()),
        Some(("rate", value)) => Control::RateLimit(rate(value)),
        _ => panic!("no such control: {setting}"),
    }
}

fn role(word: &str) -> Role {
    match word {
        "consumer" => Role::Consumer,
        "publisher" => Role::Publisher,
        _ => panic!("no such role: {word}"),
    }
}

fn verdict(word: &str) -> Verdict {
    let retry = |cause| Verdict::Retry { cause, after: None };
    match word.split_once('=').unwrap_or((word, "")) {
        ("ack", _) => Verdict::Ack,
        ("reply", _) => Verdict::Reply(Address::Requested),
        ("fixed-reply", _) => Verdict::Reply(Address::Fixed),
        ("addressless-reply", _) => Verdict::Reply(Address::Missing),
        ("emit", what) => {
            let (messages, last) = what.split_once('+').unwrap_or((what, "ack"));
            let reply = if let Verdict::Reply(to) = verdict(last) { Some(to) } else { None };
            Verdict::Emit { messages: messages.parse().unwrap(), reply }
        }
        ("retry-after", delay) => Verdict::Retry { cause: Cause::Retry, after: Some(span(delay)) },
        ("error", _) => retry(Cause::Error),
        ("panic", _) => retry(Cause::Panic),
        ("timeout", _) => retry(Cause::Timeout),
        ("dead-letter", _) => Verdict::DeadLetter(Cause::DeadLetter),
        ("undecodable", _) => Verdict::DeadLetter(Cause::Undecodable),
        ("drop", _) => Verdict::Drop,
        ("postponed", _) => Verdict::Postponed,
        ("fatal", _) => Verdict::Fatal,
        ("interrupted", _) => Verdict::Interrupted,
        _ => panic!("no such verdict: {word}"),
    }
}

fn confirm(word: &str) -> Confirm {
    match word {
        "taken" => Confirm::Taken,
        "returned" => Confirm::Returned,
        "nacked" => Confirm::Nacked,
        "unsendable" => Confirm::Unsendable,
        _ => panic!("no such confirm: {word}"),
    }
}

fn fault(word: &str) -> FaultKind {
    match word {
        "disconnected" => FaultKind::Disconnected,
        "other" => FaultKind::Other,
        "403" => FaultKind::AccessRefused,
        "404" => FaultKind::NotFound,
        "406" => FaultKind::PreconditionFailed,
        _ => panic!("no such fault: {word}"),
    }
}
