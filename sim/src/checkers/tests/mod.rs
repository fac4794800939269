//! Shows that each checker can fail: a test edits the journal of a good run, and expects the
//! failure.

mod controls;
mod publishes;
mod publishing_faults;

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use leveret::config::{Partition, Queue};
use leveret::prelude::*;
use leveret_core::consumer::{Settings, Verdict};
use leveret_core::{Confirm, Settlement, Tag};

use super::{check_and_apply, settlement};
use crate::broker::{ClientOp, CloseCause, Death, Discard, MessageId, Record};
use crate::facts::Facts;
use crate::journal::{Entry, Event, Member};
use crate::{FailureKind, Fault, Link, Moment, Sim, When};

/// Sleeps for as many seconds as it is told. 7 gets a reply, 8 is retried after 6 s or more,
/// and 9 is dead-lettered.
async fn sleep_for(seconds: u64, cx: &Context) -> Result<Reply<u64>, Outcome> {
    cx.sleep(Duration::from_secs(seconds)).await;
    match seconds {
        7 => Ok(Reply::new(7)),
        8 => Err(Outcome::retry_after(Duration::from_secs(6))),
        9 => Err(Outcome::dead_letter("too long")),
        _ => Err(Outcome::ack()),
    }
}

struct Journal(Vec<Entry>);

fn queue() -> Queue {
    Queue::new("sleeps").concurrency(2)
}

fn keyed() -> Queue {
    queue().partition_by(Partition::routing_key())
}

fn journal(queue: Queue, sleeps: &[u64]) -> Journal {
    scripted(queue, sleeps, |_| {})
}

fn scripted(queue: Queue, sleeps: &[u64], script: impl FnOnce(&mut Sim)) -> Journal {
    let service = move || {
        let subscriber = Subscriber::new("sleeps", sleep_for).reply_to("replies");
        Service::new(Config::new().queue(queue.clone())).subscribe(subscriber)
    };
    journal_of(service, |sim| {
        sim.publish("sleeps", sleeps);
        script(sim);
    })
}

/// The whole journal of one replica of `service`. The queue `replies` takes replies and emits.
fn journal_of(service: impl Fn() -> Service + 'static, script: impl FnOnce(&mut Sim)) -> Journal {
    let mut sim = Sim::new();
    sim.keep_all_entries();
    sim.declare_queue("replies");
    sim.replicas(1, service);
    script(&mut sim);
    sim.run();
    Journal(sim.journal().to_vec())
}

fn with_a_cut() -> Journal {
    let cut = |sim: &mut Sim| sim.script(When::first(Moment::HandlerStart), Fault::Cut(Link::Both));
    scripted(queue(), &[1], cut)
}

impl Journal {
    fn position(&self, wanted: impl Fn(&Event) -> bool) -> usize {
        self.0.iter().position(|(_, event)| wanted(event)).expect("the run has no such event")
    }

    fn without(mut self, unwanted: impl Fn(&Event) -> bool) -> Self {
        self.0.remove(self.position(unwanted));
        self
    }

    fn with_after(mut self, wanted: impl Fn(&Event) -> bool, event: Event) -> Self {
        let position = self.position(wanted);
        self.0.insert(position + 1, (self.0[position].0, event));
        self
    }

    fn edited(mut self, mut edit: impl FnMut(&mut Event)) -> Self {
        self.0.iter_mut().for_each(|(_, event)| edit(event));
        self
    }

    fn with_settings(self, edit: impl Fn(&mut Settings)) -> Self {
        self.edited(|event| {
            if let Event::Subscribed { settings, .. } = event {
                edit(settings);
            }
        })
    }

    fn with_members(self, mut edit: impl FnMut(&mut Member)) -> Self {
        self.edited(|event| {
            if let Event::JobStarted { members, .. } = event {
                Arc::make_mut(members).iter_mut().for_each(&mut edit);
            }
        })
    }

    fn with_records(self, edit: impl Fn(&mut Record)) -> Self {
        self.edited(|event| {
            if let Event::Broker(record) = event {
                edit(record);
            }
        })
    }

    fn with_ops(self, edit: impl Fn(ClientOp) -> ClientOp) -> Self {
        self.with_records(|record| {
            if let Record::Client { op, .. } = record {
                *op = edit(*op);
            }
        })
    }

    fn settling(self, frame: Settlement) -> Self {
        self.with_ops(|op| match op {
            ClientOp::Settled(_) => ClientOp::Settled(frame),
            other => other,
        })
    }

    #[track_caller]
    fn breaks(self, invariant: u8, words: &str) {
        let mut facts = Facts::default();
        let problem =
            self.0.iter().try_for_each(|entry| check_and_apply(&mut facts, entry)).unwrap_err();
        assert_eq!(problem.kind, FailureKind::Invariant(invariant), "{problem}");
        assert!(problem.text.contains(words), "{problem}");
    }
}

fn is_settlement(event: &Event) -> bool {
    settlement(event).is_some()
}

fn is_job_end(event: &Event) -> bool {
    matches!(event, Event::JobEnded { .. })
}

fn is_op(wanted: fn(ClientOp) -> bool) -> impl Fn(&Event) -> bool {
    move |event| matches!(event, Event::Broker(Record::Client { op, .. }) if wanted(*op))
}

fn ack(tag: u64, multiple: bool) -> Settlement {
    Settlement::Ack { tag: Tag(tag), multiple }
}

#[test]
fn each_limit_of_the_settings_is_held() {
    let three = || journal(queue(), &[1, 2, 3]);
    three()
        .with_settings(|settings| settings.concurrency = NonZeroU16::MIN)
        .breaks(1, "2 handlers run at once");
    three()
        .with_settings(|settings| settings.buffer_capacity = NonZeroU16::MIN)
        .breaks(1, "3 are buffered");
    let narrow = || three().with_settings(|settings| settings.prefetch_count = NonZeroU16::MIN);
    narrow().breaks(1, "started with prefetch 10");
    let obedient = narrow().with_records(|record| {
        if let Record::ConsumerStarted { prefetch_count, .. } = record {
            *prefetch_count = 1;
        }
    });
    obedient.breaks(1, "2 deliveries are open");
    let small_buffer = journal(queue().delivery_buffer_capacity(1), &[1, 2, 3]);
    small_buffer.with_members(|member| member.tag = Tag(3)).breaks(1, "from behind 2 others");
}

#[test]
fn a_second_or_stray_settlement_is_caught() {
    journal(queue(), &[1, 2]).settling(ack(1, false)).breaks(2, "message 1 is settled twice");
    journal(queue(), &[1]).settling(ack(2, false)).breaks(2, "never delivered");
    let refused = with_a_cut().with_records(|record| {
        if let Record::ChannelClosed { cause, .. } = record {
            *cause = CloseCause::UnknownTag(Tag(1));
        }
    });
    refused.breaks(2, "unknown tag 1");
}

#[test]
fn an_ack_that_is_not_earned_is_caught() {
    journal(queue(), &[1]).without(is_job_end).breaks(3, "before its handler has ended");
    let is_confirm = || is_op(|op| matches!(op, ClientOp::SawConfirm { .. }));
    journal(queue(), &[7]).without(is_confirm()).breaks(3, "after Reply(Fixed)");
    journal(queue(), &[9]).without(is_confirm()).breaks(3, "after DeadLetter");
    for seconds in [7, 9] {
        let returned = journal(queue(), &[seconds]).with_ops(|op| match op {
            ClientOp::SawConfirm { publication, .. } => {
                ClientOp::SawConfirm { publication, confirm: Confirm::Returned }
            }
            other => other,
        });
        returned.breaks(3, "no confirmed reply, emit or copy");
    }
}

#[test]
fn a_copy_that_is_not_what_the_confirm_claims_is_caught() {
    let copied = |edit: fn(&mut leveret::Message)| {
        journal(queue(), &[9]).with_records(|record| {
            if let Record::Published { channel: Some(_), content, .. } = record {
                edit(Arc::make_mut(content));
            }
        })
    };
    copied(|copy| copy.body = "8".into()).breaks(3, "has another body");
    copied(|copy| copy.properties.delivery_mode = None).breaks(3, "is not persistent");
    let enqueued = |event: &Event| {
        matches!(event, Event::Broker(Record::Enqueued { message: MessageId(1), .. }))
    };
    journal(queue(), &[9]).without(enqueued).breaks(3, "its copy reached no queue");
}

#[test]
fn an_ack_that_reaches_too_far_or_waits_is_caught() {
    journal(queue(), &[5, 1]).settling(ack(2, true)).breaks(4, "covers message 1");
    journal(queue(), &[1]).without(is_settlement).breaks(4, "the ack of message 1 is due");
}

#[test]
fn overlapping_generations_are_caught() {
    with_a_cut().without(is_job_end).breaks(5, "a handler of the old one still runs");

    let never_closed = with_a_cut().edited(|event| {
        if let Event::Broker(Record::Client { op, .. }) = event
            && matches!(op, ClientOp::SawClose(_))
        {
            *op = ClientOp::SawCancel;
        }
    });
    never_closed.breaks(5, "before the old one's channel is closed");
    journal(queue(), &[1]).with_members(|member| member.tag = Tag(2)).breaks(5, "is not open");
}

#[test]
fn a_handler_that_starts_too_late_is_caught() {
    let one_by_one = || journal(queue().concurrency(1), &[1, 2]);
    one_by_one().with_after(is_job_end, Event::StopAsked { process: 0 }).breaks(6, "is stopping");
    let fatal = one_by_one().edited(|event| {
        if let Event::JobEnded { results, .. } = event {
            results[0].0 = Verdict::Fatal;
        }
    });
    fatal.settling(Settlement::Nack { tag: Tag(1), requeue: true }).breaks(6, "ended fatally");
}

#[test]
fn an_oversize_body_in_a_job_is_caught() {
    journal(queue(), &[10])
        .with_settings(|settings| settings.max_message_bytes = 1)
        .breaks(7, "2 bytes");
}

#[test]
fn a_key_that_is_shared_freed_early_or_out_of_order_is_caught() {
    let one_key = |member: &mut Member| member.key = Some(leveret_core::consumer::Key(1));
    journal(queue(), &[1, 2]).with_members(one_key).breaks(8, "starts before message 1");
    let mut tags = [2, 1].map(Tag).into_iter();
    let swapped =
        journal(keyed(), &[1, 2]).with_members(|member| member.tag = tags.next().unwrap());
    swapped.settling(ack(2, false)).breaks(8, "message 1 starts after message 2");
    let mut early = journal(keyed(), &[1, 2]);
    let settled = early.position(is_settlement);
    let second = early.0.iter().rposition(|(_, event)| matches!(event, Event::JobStarted { .. }));
    early.0.swap(settled, second.unwrap());
    early.breaks(8, "is settled");
}

#[test]
fn a_lost_message_or_a_wrong_counter_is_caught() {
    let refusal = Settlement::Reject { tag: Tag(1), requeue: false };
    journal(queue(), &[1]).settling(refusal).breaks(9, "which no rule allows");
    let why = Discard::NoDeadLetterRoute(Death::Rejected);
    let discarded = Event::Broker(Record::Discarded { message: MessageId(0), why });
    journal(queue(), &[1]).with_after(is_job_end, discarded).breaks(9, "discards a message");
    let counting = |edit: fn(&mut leveret::snapshot::Counters)| {
        journal(queue(), &[1]).edited(|event| {
            if let Event::Observed { status, .. } = event {
                edit(&mut status.counters);
            }
        })
    };
    counting(|counters| counters.handled *= 2).breaks(9, "do not add up");
    counting(|counters| counters.dropped = std::mem::take(&mut counters.handled))
        .breaks(9, "the wire shows 1 delivered, 1 acked");
}

#[test]
fn a_shutdown_that_overstays_is_caught() {
    let stopped = scripted(queue(), &[5], |sim| {
        sim.run_until_idle();
        sim.begin_stop(0);
    });
    let short_timeout =
        stopped.with_settings(|settings| settings.timeouts.shutdown = Duration::from_secs(1));
    short_timeout.breaks(10, "replica 0 is still there");
}
