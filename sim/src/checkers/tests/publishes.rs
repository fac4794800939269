//! The checkers judge replies, copies and rejects by what the broker stored.

use leveret::Message;
use leveret_core::consumer::{Address, RetryDelays};

use super::*;
use crate::json;
use crate::swarm::service::nested;

const REFUSAL: Settlement = Settlement::Reject { tag: Tag(1), requeue: false };

/// One message, for a subscriber with no fixed reply address.
fn sent(seconds: u64, edit: impl FnOnce(&mut Message)) -> Journal {
    let mut message = json("sleeps", &seconds);
    edit(&mut message);
    let service = || Service::new(Config::new()).subscribe(Subscriber::new("sleeps", sleep_for));
    journal_of(service, |sim| drop(sim.publish_messages([message])))
}

fn request() -> Journal {
    sent(7, |request| {
        request.properties.reply_to = Some("replies".into());
        request.properties.correlation_id = Some("c".into());
    })
}

impl Journal {
    fn publishing(self, edit: impl Fn(&mut Message)) -> Self {
        self.with_records(|record| {
            if let Record::Published { channel: Some(_), content, .. } = record {
                edit(Arc::make_mut(content));
            }
        })
    }

    fn with_verdict(self, verdict: Verdict) -> Self {
        self.edited(|event| {
            if let Event::JobEnded { results, .. } = event {
                results[0].0 = verdict;
            }
        })
    }
}

fn is_second_enqueued(event: &Event) -> bool {
    matches!(event, Event::Broker(Record::Enqueued { message: MessageId(1), .. }))
}

#[test]
fn a_reject_in_place_of_a_copy_is_allowed_only_if_the_message_cannot_be_copied() {
    let is_publish = is_op(|op| matches!(op, ClientOp::Published { .. }));
    sent(9, |_| {}).without(is_publish).settling(REFUSAL).breaks(9, "which no rule allows");

    let filler = "x".repeat(126 * 1024);
    let bloated = sent(9, |it| drop(it.properties.headers.insert("filler".into(), filler.into())));
    bloated.position(|event| settlement(event).is_some_and(|(_, frame)| frame == REFUSAL));
    let slimmed = bloated.with_records(|record| {
        if let Record::Enqueued { content, .. } = record {
            Arc::make_mut(content).properties.headers.clear();
        }
    });
    slimmed.breaks(9, "which no rule allows");
}

#[test]
fn a_reply_that_is_misaddressed_anonymous_unsent_or_nowhere_is_caught() {
    request().publishing(|reply| reply.routing_key = "sleeps".into()).breaks(3, "not its reply-to");
    request()
        .publishing(|reply| reply.properties.correlation_id = None)
        .breaks(3, "has no correlation id");
    request().without(is_second_enqueued).breaks(3, "its reply reached no queue");
    request().with_verdict(Verdict::Reply(Address::Missing)).breaks(3, "its reply is not sent");
}

#[test]
fn a_copy_in_a_queue_that_the_settings_do_not_give_it_is_caught() {
    let retried = || journal(queue(), &[8]);
    retried().with_settings(|settings| settings.retries = 2).breaks(3, r#"10000" after try 3"#);
    retried().with_settings(|settings| settings.retries = 4).breaks(3, r#"dlq" after try 4"#);
    retried()
        .with_settings(|settings| {
            settings.retry_delays = RetryDelays::new(&[7_000, 10_000], 0).unwrap()
        })
        .breaks(3, r#"10000" after try 1"#);
    let dead = Verdict::DeadLetter(leveret_core::consumer::Cause::DeadLetter);
    retried().with_verdict(dead).breaks(3, r#"10000" after try 1"#);
}

#[test]
fn a_copy_that_miscounts_its_tries_is_caught() {
    journal(queue(), &[8])
        .publishing(|copy| {
            drop(copy.properties.headers.insert("x-leveret-attempt".into(), 1.into()))
        })
        .breaks(3, "counts Some(1) tries, and there were 2");
}

#[test]
fn only_a_message_that_is_unreadable_may_be_refused_and_counted_so() {
    let deep = || sent(1, |it| drop(it.properties.headers.insert("deep".into(), nested(64))));
    let readable = deep().with_records(|record| {
        if let Record::Enqueued { content, .. } = record {
            Arc::make_mut(content).properties.headers.insert("deep".into(), nested(63));
        }
    });
    readable.breaks(9, "which no rule allows");
    let miscounted = deep().edited(|event| {
        if let Event::Observed { status, .. } = event {
            status.counters.oversize = std::mem::take(&mut status.counters.unreadable);
        }
    });
    miscounted.breaks(9, "1 refused were unreadable");
}
