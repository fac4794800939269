//! `dlq replay`. Dead letters are read a window at a time, and each is acked only once its copy is
//! confirmed, so an end at any moment costs at most a window of duplicates.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use clap::ArgGroup;
use leveret::inspect::for_replay;
use leveret_core::message::Message;
use leveret_core::port::{Event, Fault, Flaw, Request};
use leveret_core::publish::{ConfirmTracker, Size};
use leveret_core::{Confirm, FaultKind, Tag, Time};
use serde::Serialize;

use super::connection::{TimedChannel, TimedConnection, timed_out};
use super::reader::{DeadLetter, Reader};
use super::summary::Summary;
use super::{Selection, Session, Target, out_of_reach};
use crate::exit::{Exit, Failure, Result};
use crate::fields::count;
use crate::output::{Output, Text, note};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const SOME: [&str; 4] = ["position", "message_id", "reason", "limit"];

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").args(SOME).arg("all").required(true).multiple(true))]
pub(crate) struct Arguments {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    selection: Selection,
    /// The most to replay
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Every dead letter that is there at the start
    #[arg(long, conflicts_with_all = SOME)]
    all: bool,
}

/// Why a selected message is still a dead letter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Left {
    QueueFull,
    QueueMissing,
    Oversize,
    Unreadable,
    Uncopyable,
    Unconfirmed,
}

#[derive(Serialize)]
struct Tally {
    queue: String,
    dead_letter_queue: String,
    total: u32,
    examined: u32,
    selected: u32,
    replayed: u32,
    left: BTreeMap<Left, u32>,
    /// Why it ended early.
    error: Option<Failure>,
}

pub(super) async fn run(arguments: &Arguments, output: Output) -> Result<Exit> {
    let session = Session::open(&arguments.target).await?;
    let mut reader = Reader::new(&session);
    let mut tally = Tally {
        queue: arguments.target.queue.clone(),
        dead_letter_queue: session.dlq.clone(),
        total: session.total,
        examined: 0,
        selected: 0,
        replayed: 0,
        left: BTreeMap::new(),
        error: None,
    };
    // An alarm stops the broker reading a connection that has published, acks included.
    let moved = match TimedConnection::connect(&session.config, "publishing").await {
        Ok(publisher) => {
            let moved = tally.replay(arguments, &session, &mut reader, &publisher).await;
            if moved.is_ok() {
                publisher.close().await
            } else {
                publisher.abort()
            }
            moved
        }
        Err(failure) => Err(failure),
    };
    let finished = reader.finish().await.map_err(|fault| session.lost(&fault));
    session.connection.close().await;

    tally.error = moved.and(finished).err();
    let unsettled = tally.selected - tally.replayed - tally.left.values().sum::<u32>();
    tally.left.extend((unsettled > 0).then_some((Left::Unconfirmed, unsettled)));
    if let Some(error) = &tally.error {
        note(&error.message);
    }
    output.report(&tally, |text| tally.write(text))?;
    let is_met = tally.left.is_empty() && (arguments.all || tally.selected > 0);
    Ok(tally.error.map_or(Exit::done_if(is_met), |error| error.kind))
}

impl Tally {
    async fn replay(
        &mut self,
        Arguments { target: Target { queue, .. }, selection, limit, .. }: &Arguments,
        session: &Session<'_>,
        reader: &mut Reader<'_>,
        publisher: &TimedConnection,
    ) -> Result<()> {
        let refused = |fault: Fault| match fault.kind() {
            FaultKind::NotFound => missing(queue),
            _ => Failure::broker(format_args!("cannot publish to {queue:?}: {fault}")),
        };
        let mut channel = publisher.open().await.map_err(refused)?;
        channel.count(queue).await.map_err(refused)?;
        channel.ask(Request::Confirms).await.map_err(refused)?;

        let (limit, mut last_told) = (limit.unwrap_or(u32::MAX), None::<Instant>);
        while let most @ 1.. = selection.to_read(reader.seen, limit - self.selected)
            && !reader.is_at_end()
        {
            if !reader.has_room() {
                return Err(Failure::unmet(out_of_reach(reader.seen)));
            }
            let mut copies = BTreeMap::new();
            let visit = |letter: DeadLetter| {
                let summary = Summary::of(&letter, queue);
                self.examined += u32::from(self.selected < limit);
                if self.selected < limit && selection.matches(&summary) {
                    self.selected += 1;
                    let tag = letter.tag;
                    match copy_of(letter, queue, publisher.frame_max()) {
                        Ok(copy) => drop(copies.insert(tag, copy)),
                        Err(why) => self.leave(why),
                    }
                }
            };
            reader.read(most, visit).await.map_err(|fault| session.lost(&fault))?;

            let (mut taken, timeout) = (Vec::new(), session.config.timeouts.confirm);
            let confirmed = self.publish(&mut channel, copies, timeout, &mut taken).await;
            reader.remove(&mut taken);
            confirmed.map_err(refused)?;
            if self.left.contains_key(&Left::QueueMissing) {
                return Err(missing(queue));
            }
            if self.left.contains_key(&Left::QueueFull) {
                let why = format!("{queue:?} is full: replay again once it has room");
                return Err(Failure::unmet(why));
            }
            if last_told.is_none_or(|told| told.elapsed() >= PROGRESS_EVERY) {
                let Self { replayed, examined, total, .. } = self;
                note(format_args!("{replayed} replayed, {examined} of {total} examined"));
                last_told = Some(Instant::now());
            }
        }
        Ok(())
    }

    /// Publishes one window's copies, and adds the tags of those that the queue took to `taken`.
    async fn publish(
        &mut self,
        channel: &mut TimedChannel,
        mut copies: BTreeMap<Tag, Message>,
        timeout: Duration,
        taken: &mut Vec<Tag>,
    ) -> Result<(), Fault> {
        let (mut tracker, start) = (ConfirmTracker::new(NonZeroU16::MAX, timeout), Instant::now());
        let now = || Time::ZERO + start.elapsed();
        for (&tag, copy) in &copies {
            tracker.push(now(), tag, Size::of_one(copy.body.len()), false);
        }
        while tracker.owners().next().is_some() {
            while let Some((id, tag)) = tracker.poll_send(now())
                && let Some(copy) = copies.remove(&tag)
            {
                channel.port.publish(id, copy, true);
            }
            // The tracker would wait out an alarm, and a command must end.
            let wait = tracker.confirm_deadline().map_or(timeout, |time| time.since(now()));
            match channel.next(wait).await? {
                Some(Event::Confirmed(id, confirm)) => {
                    let Some(confirmed) = tracker.on_confirm(now(), id, confirm) else { continue };
                    self.replayed += u32::from(confirm == Confirm::Taken);
                    match confirm {
                        Confirm::Taken => taken.extend(confirmed.owner),
                        Confirm::Nacked => self.leave(Left::QueueFull),
                        Confirm::Returned => self.leave(Left::QueueMissing),
                        Confirm::Unsendable => self.leave(Left::Uncopyable),
                    }
                }
                Some(Event::Blocked(is_blocked)) => tracker.set_blocked(now(), is_blocked),
                Some(_) => {}
                None if tracker.is_blocked() => {
                    return Err(Fault::new(FaultKind::Other, "a broker alarm blocks publishing"));
                }
                None => return Err(timed_out(timeout)),
            }
        }
        Ok(())
    }

    fn leave(&mut self, why: Left) {
        *self.left.entry(why).or_default() += 1;
    }

    fn write(&self, text: &mut Text) {
        let Self { queue, dead_letter_queue, total, examined, .. } = self;
        text.line(format_args!(
            "replayed {} to {queue:?}, with {examined} of the {total} in {dead_letter_queue:?} \
             examined",
            count(self.replayed, "message"),
        ));
        for (why, &number) in &self.left {
            let why = match why {
                Left::QueueFull => "the queue is full",
                Left::QueueMissing => "the queue does not exist",
                Left::Oversize => "over --max-body-bytes",
                Left::Unreadable => "unreadable",
                Left::Uncopyable => "headers that cannot be published again",
                Left::Unconfirmed => "no confirm came, so the queue may have a copy too",
            };
            text.line(format_args!("left {}: {why}", count(number, "selected message")));
        }
    }
}

fn copy_of(letter: DeadLetter, queue: &str, frame_max: usize) -> Result<Message, Left> {
    match letter.content {
        Ok(message) => for_replay(message, queue, frame_max).ok_or(Left::Uncopyable),
        Err(withheld) if withheld.flaw == Flaw::Oversize => Err(Left::Oversize),
        Err(_) => Err(Left::Unreadable),
    }
}

fn missing(queue: &str) -> Failure {
    Failure::unmet(format_args!("{queue:?} does not exist: start its service, which declares it"))
}
