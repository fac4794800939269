//! The sentence for each event.

use leveret_core::channel::Role;
use leveret_core::consumer::{Cause, Control, Settings, Verdict};
use leveret_core::message::Message;
use leveret_core::{Confirm, FaultKind, Settlement};

use super::{Line, Tone, escape};
use crate::broker::{
    ChannelId, ClientOp, CloseCause, Death, MessageId, Origin, PublicationId, Record, Requeue,
};
use crate::facts::{DeliveryId, Facts};
use crate::fault::Fault;
use crate::journal::{DatabaseStep, Event, JobId, ProcessId};

const A_COPY_OF: &str = "a copy of";

/// The timeline's line for `event`, if it has one. `facts` must already include the event.
pub(super) fn line(facts: &Facts, event: &Event) -> Option<Line> {
    let by = |process: ProcessId, tone, text: &str| {
        Some(Line::new(facts, Some(facts.processes[process].replica), tone, text))
    };
    let in_job = |worker, tone, text: &str| {
        if let Some((process, name)) = facts.tasks.get(worker) {
            let task = name.as_ref().map_or("a spawned task".into(), |it| format!("task {it:?}"));
            return by(*process, tone, &format!("{task}: {text}"));
        }
        let job = &facts.jobs[*facts.last_job_of_worker.get(worker)?];
        let messages = job.deliveries.iter().filter_map(|&id| facts.number(id)).collect();
        Some(Line { messages, ..by(facts.subscriptions[job.subscription].process, tone, text)? })
    };
    match *event {
        Event::Broker(Record::Client { channel, op }) => {
            let (tone, text) = client_op(facts, channel, op)?;
            by(facts.process_of(channel), tone, &text)
        }
        Event::Broker(Record::ConsumerStarted { channel, queue, .. }) => {
            let first = facts.subscription_on(channel)?.channels.len() == 1;
            let (tone, again) = if first { (Tone::Detail, "") } else { (Tone::Plain, " again") };
            let text = format!("subscribes to {:?}{again}", facts.queue_names[queue]);
            by(facts.process_of(channel), tone, &text)
        }
        Event::Broker(ref record) => broker(facts, record),
        Event::Started { replica } => {
            let processes =
                facts.processes.iter().filter(|process| process.replica == replica).count();
            let (tone, text) = if processes > 1 {
                (Tone::Plain, "starts again")
            } else {
                (Tone::Detail, "starts")
            };
            Some(Line::new(facts, Some(replica), tone, text))
        }
        Event::StopAsked { process } => by(process, Tone::Plain, "is told to stop"),
        Event::Exited { process, error: None } => by(process, Tone::Plain, "has stopped"),
        Event::Exited { process, error: Some(ref error) } => {
            by(process, Tone::Trouble, &format!("has stopped with an error: {error}"))
        }
        Event::Leaves { process, queue } => by(
            process,
            Tone::Note,
            &format!("unsubscribes from {:?}", facts.subscription(process, queue).queue),
        ),
        Event::Aborted { worker } => {
            in_job(worker, Tone::Trouble, "its own code kills the process")
        }
        Event::Killed { process } => by(process, Tone::Trouble, "is gone"),
        Event::DialledAs(role) => {
            let purpose = if role == Role::Consumer { "consume" } else { "publish" };
            by(facts.connections.last()?.process, Tone::Detail, &format!("connects to {purpose}"))
        }
        Event::JobStarted { process, ref members, .. } => {
            let remark = match members.first()? {
                member if member.attempt > 1 => format!(" (try {})", member.attempt),
                member if member.redelivered => " (redelivered)".into(),
                _ => String::new(),
            };
            let text = format!("handler starts on {}{remark}", names(facts, &facts.touched));
            by(process, Tone::Plain, &text)
        }
        Event::JobEnded { job, .. } => {
            let (tone, text) = job_ended(facts, job);
            by(facts.subscriptions[facts.jobs[job].subscription].process, tone, &text)
        }
        Event::Controlled { process, queue, control, is_by_store: true } => {
            let own = facts.subscription(process, queue);
            let (tone, what) = match control {
                // Every start has one, until the store has checked its database.
                Control::Pause if own.channels.is_empty() => (Tone::Detail, "pauses"),
                Control::Pause => (Tone::Trouble, "cannot use the database, and pauses"),
                _ => (Tone::Detail, "can use the database, and resumes"),
            };
            by(process, tone, &format!("{what} {:?}", own.queue))
        }
        Event::Controlled { process, queue, control, .. } => {
            let queue = &facts.subscription(process, queue).queue;
            by(process, Tone::Note, &controlled(queue, control))
        }
        Event::FaultInjected { replica, ref fault } => {
            Some(Line::new(facts, replica, Tone::Fault, &fault.to_string()))
        }
        Event::FaultAimed { replica, ref fault, ref subject, ref messages } => Some(Line {
            messages: messages.clone(),
            ..Line::new(facts, replica, Tone::Fault, &fault.describe(subject))
        }),
        Event::Database(ref step) => database_step(facts, step),
        Event::Thawed { process } => by(process, Tone::Plain, "goes on where it froze"),
        Event::FaultEnded(ref fault) => {
            let text = match fault {
                Fault::RestartBroker(_) => "is back",
                Fault::RestartDatabase(_) => "the database is back",
                Fault::Alarm(_) => "the alarm is over",
                Fault::RefuseLogins(_) => "takes logins again",
                Fault::FillBuckets(_) => "the full queues have room again",
                _ => "the fault is over",
            };
            Some(Line::new(facts, None, Tone::Plain, text))
        }
        Event::FakeFault { worker, ref point, pause } => {
            let what = pause.map_or("fails".into(), |pause| format!("takes {pause:?}"));
            let text = format!("{point} {what}");
            in_job(worker, Tone::Fault, &text)
                .or_else(|| Some(Line::new(facts, None, Tone::Fault, &text)))
        }
        Event::Note { worker, ref text } => worker
            .and_then(|worker| in_job(worker, Tone::Note, text))
            .or_else(|| Some(Line::new(facts, None, Tone::Note, text))),
        _ => None,
    }
}

fn database_step(facts: &Facts, step: &DatabaseStep) -> Option<Line> {
    let text = Some(step.with_values.as_ref().unwrap_or(&step.text)).filter(|it| !it.is_empty())?;
    let deliveries = |job: Option<JobId>| job.map_or(&[][..], |job| &facts.jobs[job].deliveries);
    let for_messages =
        |job: Option<_>| job.map(|_| format!(" for {}", names(facts, deliveries(job))));
    let task = facts.tasks.get(step.task).and_then(|(_, name)| name.as_ref());
    let whose = for_messages(step.job).or(task.map(|name| format!(" of task {name:?}")));
    let holder = step.holder.map(|(process, job)| {
        let (replica, whose) = (facts.processes[process].replica, for_messages(job));
        format!(" that replica {replica} holds{}", whose.unwrap_or_default())
    });
    let text = format!("SQL{}: {text}{}", whose.unwrap_or_default(), holder.unwrap_or_default());
    let messages = deliveries(step.job).iter().filter_map(|&id| facts.number(id)).collect();
    let replica = facts.processes[step.process].replica;
    Some(Line { messages, ..Line::new(facts, Some(replica), step.tone, &text) })
}

fn controlled(queue: &str, control: Control) -> String {
    let (setting, value) = match control {
        Control::Pause => return format!("is told to pause {queue:?}"),
        Control::Resume => return format!("is told to resume {queue:?}"),
        Control::Concurrency(handlers) => ("concurrency", handlers.to_string()),
        Control::Prefetch(count) => ("prefetch_count", count.to_string()),
        Control::RateLimit(Some(rate)) => ("rate limit", format!("one in {:?}", rate.interval)),
        _ => ("rate limit", "none".into()),
    };
    format!("is told to set the {setting} of {queue:?} to {value}")
}

fn job_ended(facts: &Facts, id: JobId) -> (Tone, String) {
    let job = &facts.jobs[id];
    let mut groups: Vec<(&(Verdict, _), Vec<_>)> = Vec::new();
    for (result, &delivery) in job.results.iter().zip(&job.deliveries) {
        match groups.iter_mut().find(|(known, _)| *known == result) {
            Some((_, deliveries)) => deliveries.push(delivery),
            None => groups.push((result, vec![delivery])),
        }
    }
    let clauses = groups.iter().map(|((verdict, error), deliveries)| {
        let did = match verdict {
            Verdict::Ack => "succeeds on",
            Verdict::Reply(_) => "succeeds with a reply to",
            Verdict::Emit { .. } => "succeeds with messages to emit for",
            Verdict::Retry { cause: Cause::Panic, .. } => "panics on",
            Verdict::Retry { cause: Cause::Timeout, .. } => "times out on",
            Verdict::Retry { cause: Cause::Retry, .. } => "asks to retry",
            Verdict::Retry { .. } => "fails on",
            Verdict::DeadLetter(Cause::Undecodable) => "cannot decode",
            Verdict::DeadLetter(_) => "gives up on",
            Verdict::Drop => "drops",
            Verdict::Fatal => "stops the service over",
            Verdict::Postponed => "has no database for",
            Verdict::Interrupted => "is cut short on",
        };
        let why = error.as_ref().map(|error| format!(": {}", escape(error, 120)));
        let shortened = shortened_delay(&facts.subscriptions[job.subscription].settings, *verdict);
        format!("{did} {}{}", names(facts, deliveries), why.or(shortened).unwrap_or_default())
    });
    let text = format!("handler {}", clauses.collect::<Vec<_>>().join("; "));
    let well = job.results.iter().all(|(verdict, _)| {
        matches!(verdict, Verdict::Ack | Verdict::Reply(_) | Verdict::Emit { .. })
    });
    (if well { Tone::Plain } else { Tone::Trouble }, text)
}

/// What is said of a retry that asks for a longer delay than its queue can give.
fn shortened_delay(settings: &Settings, verdict: Verdict) -> Option<String> {
    let Verdict::Retry { after: Some(wanted), .. } = verdict else { return None };
    let exact = settings.max_delay.filter(|_| settings.retries_in_buckets());
    let longest = settings.retry_delays.buckets().map(|(_, delay)| delay).chain(exact).max()?;
    (wanted > longest)
        .then(|| format!(" after {wanted:?}, and gets only {longest:?}: see max_delay"))
}

fn client_op(facts: &Facts, channel: ChannelId, op: ClientOp) -> Option<(Tone, String)> {
    let which = names(facts, &facts.touched);
    Some(match op {
        ClientOp::SawDelivery { message: None, .. } => (Tone::Plain, "receives a reply".into()),
        ClientOp::SawDelivery { tag, .. } => {
            (Tone::Detail, format!("receives {which} as tag {}", tag.0))
        }
        ClientOp::Settled(Settlement::Ack { .. }) => (Tone::Plain, format!("acks {which}")),
        ClientOp::Settled(
            Settlement::Reject { requeue, .. } | Settlement::Nack { requeue, .. },
        ) => match requeue {
            true => (Tone::Trouble, format!("gives {which} back")),
            false => (Tone::Trouble, format!("rejects {which}")),
        },
        ClientOp::Published { publication: id, .. } => {
            let what = relation(facts, id).map(|relation| format!("{relation} {which}"));
            (Tone::Detail, format!("publishes {}", what.as_deref().unwrap_or("a message")))
        }
        ClientOp::SawConfirm { confirm, .. } => {
            let (tone, outcome) = match confirm {
                Confirm::Taken => (Tone::Detail, "is confirmed"),
                Confirm::Returned => (Tone::Trouble, "reached no queue"),
                Confirm::Nacked => (Tone::Trouble, "was nacked"),
                Confirm::Unsendable => (Tone::Trouble, "does not fit in a frame"),
            };
            let purpose = if which.is_empty() { "" } else { " for " };
            (tone, format!("hears that its publish{purpose}{which} {outcome}"))
        }
        ClientOp::SawCancel => (Tone::Trouble, "hears that its consumer is cancelled".into()),
        ClientOp::SawClose(FaultKind::Requested) => (Tone::Detail, "has closed a channel".into()),
        ClientOp::SawClose(kind) => {
            let what = match facts.subscription_on(channel) {
                Some(subscription) => format!("its channel to {:?}", subscription.queue),
                None => match facts.connections[facts.channels[channel].connection].role {
                    Role::Publisher => "its publishing channel".into(),
                    Role::Consumer => "a channel that it was setting up".into(),
                },
            };
            let why = match kind {
                FaultKind::NotFound => ": a queue or an exchange is missing",
                FaultKind::PreconditionFailed => ": the broker says 406",
                _ => "",
            };
            (Tone::Trouble, format!("loses {what}{why}"))
        }
        ClientOp::AskedToCancel => (Tone::Detail, "cancels its consumer".into()),
        _ => return None,
    })
}

fn broker(facts: &Facts, record: &Record) -> Option<Line> {
    let about = |id: MessageId, tone, say: &dyn Fn(&str, &str) -> String| {
        let stored = facts.stored(id)?;
        let name = stored.number.map_or("a message".into(), |number| format!("message {number}"));
        let text = say(&name, &format!("{:?}", facts.queue_names[stored.queue]));
        Some(Line {
            messages: Vec::from_iter(stored.number),
            ..Line::new(facts, None, tone, &text)
        })
    };
    match *record {
        Record::Enqueued { message, origin: Origin::Published(id), ref content, .. } => {
            about(message, Tone::Plain, &|name, queue| match relation(facts, id) {
                None => format!("{name} arrives in {queue}: {}", preview(content)),
                Some(A_COPY_OF) => format!("{A_COPY_OF} {name} arrives in {queue}"),
                Some(what) => format!("{what} {name} arrives in {queue}: {}", preview(content)),
            })
        }
        Record::Enqueued { message, origin: Origin::DeadLetterOf(_), .. } => {
            about(message, Tone::Plain, &|name, queue| format!("{name} moves on to {queue}"))
        }
        Record::Requeued { message, cause } => about(message, Tone::Trouble, &|name, queue| {
            let why = match cause {
                Requeue::Asked => "as asked",
                Requeue::ChannelClosed => "since no ack came",
                Requeue::AckLost => "since its ack was lost",
                Requeue::AckTimeout => "at the ack timeout",
            };
            format!("{name} goes back into {queue}, {why}")
        }),
        Record::Acked { message, .. } => {
            about(message, Tone::Detail, &|name, queue| format!("{name} leaves {queue}"))
        }
        Record::DeadLettered { message, death: Death::DeliveryLimit } => {
            about(message, Tone::Trouble, &|name, queue| {
                format!("{name} has passed the delivery limit of {queue}")
            })
        }
        Record::DeadLetterHeld { message, .. } => about(message, Tone::Trouble, &|name, queue| {
            format!("{name} is kept in {queue} until its next queue has room")
        }),
        Record::Discarded { message, why } => about(message, Tone::Trouble, &|name, queue| {
            format!("{name} is discarded from {queue}: {why:?}")
        }),
        Record::LostToPolicy { message, ref cause } => {
            let loss = crate::Loss::of(facts, message, cause)?;
            about(message, Tone::Trouble, &|_, _| loss.to_string())
        }
        Record::QueueExpired { queue, ref cause } => {
            let by = cause.as_ref().map(|cause| format!(" under the policy {:?}", cause.policy));
            let (queue, by) = (&facts.queue_names[queue], by.unwrap_or_default());
            Some(Line::new(facts, None, Tone::Trouble, &format!("{queue:?} expires unused{by}")))
        }
        Record::ChannelClosed { cause: CloseCause::AckTimeout, .. } => {
            Some(Line::new(facts, None, Tone::Trouble, "closes a channel at its ack timeout"))
        }
        Record::ConnectionClosed { connection, cause: CloseCause::MissedHeartbeats } => {
            let replica = facts.processes[facts.connections[connection].process].replica;
            let text = format!("misses the heartbeats of replica {replica}");
            Some(Line::new(facts, None, Tone::Trouble, &text))
        }
        Record::ConnectionClosed { connection, cause: CloseCause::TokenExpired } => {
            let replica = facts.processes[facts.connections[connection].process].replica;
            let text = format!("closes a connection of replica {replica}, whose token has expired");
            Some(Line::new(facts, None, Tone::Trouble, &text))
        }
        Record::QueueDeclared { ref name, .. } => {
            Some(Line::new(facts, None, Tone::Detail, &format!("{name:?} is declared")))
        }
        _ => None,
    }
}

/// How a publish relates to its delivery: as its reply, its copy or an emitted message.
fn relation(facts: &Facts, id: PublicationId) -> Option<&'static str> {
    let publication = facts.publication(id)?;
    let copy = facts.deliveries[publication.delivery?].copy;
    Some(match publication.reply_to {
        Some(_) => "the reply to",
        None if copy.is_some_and(|copy| copy as u64 == id.0) => A_COPY_OF,
        None => "a message emitted for",
    })
}

fn names(facts: &Facts, deliveries: &[DeliveryId]) -> String {
    let numbers: Option<Vec<_>> =
        deliveries.iter().map(|&id| Some(facts.number(id)?.to_string())).collect();
    match numbers {
        Some(numbers) if numbers.len() > 1 => format!("messages {}", numbers.join(", ")),
        _ => deliveries.iter().map(|&id| facts.name(id)).collect::<Vec<_>>().join(", "),
    }
}

/// The start of a body, as text or else as hex.
fn preview(message: &Message) -> String {
    const MOST_CHARACTERS: usize = 60;
    const MOST_BYTES_AS_HEX: usize = 20;
    let body = &message.body;
    let is_binary = |it: char| it.is_ascii_control() && !"\t\n\r\u{1b}".contains(it);
    if let Some(text) = str::from_utf8(body).ok().filter(|text| !text.contains(is_binary)) {
        return escape(text, MOST_CHARACTERS);
    }
    let hex: Vec<_> = body.iter().take(MOST_BYTES_AS_HEX).map(|it| format!("{it:02x}")).collect();
    match body.len() {
        ..=MOST_BYTES_AS_HEX => format!("hex {}", hex.join(" ")),
        bytes => format!("hex {} ... ({bytes} bytes)", hex.join(" ")),
    }
}
