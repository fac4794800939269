//! A publishing connection that is cut, refused or slow, while the consuming one stays healthy.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::thread;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::BasicProperties;
use leveret::Publish;
use leveret_testkit::{Drill, Method, eventually, eventually_eq, in_time};
use serde_json::json;

use crate::common::Settled::Ack;
use crate::common::*;
use crate::publisher::start_publisher;

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);
const SHORT_CONFIRM_TIMEOUT: &str = "connection.confirm_timeout = '2s'";

/// Together these take three times [`CONFIRM_TIMEOUT`] to send, and each takes a twentieth of it.
const BODIES: u32 = 60;
const BODY_BYTES: usize = 100_000;
const BYTES_PER_SECOND: u32 = 1_000_000;

/// A drill with no retries, which has answered request 0 and so has a publishing connection.
struct Requests {
    drill: Drill,
    replies: String,
    fixture: Fixture,
}

impl Requests {
    fn start(line: &str) -> Self {
        let fixture = Fixture::shared();
        let replies = fixture.broker.name("replies");
        fixture.client.declare(&replies);
        fixture.proxy.affect_only_publishing();
        let backoff = "connection.max_reconnect_backoff = '200ms'";
        let drill = fixture.drill(&[NO_RETRIES, "prefetch_count = 20", backoff, line]);
        let requests = Self { drill, replies, fixture };
        requests.send(0..=0);
        requests.fixture.wait_for_settled(&[Ack]);
        requests
    }

    fn send(&self, ids: RangeInclusive<u64>) {
        let properties = BasicProperties::default().with_reply_to(self.replies.as_str().into());
        ids.for_each(|id| self.fixture.send_with(properties.clone(), doing(id, "reply")));
    }

    #[track_caller]
    fn assert_each_ran_once_and_was_answered(&self) {
        let Self { drill, replies, fixture } = self;
        fixture.wait_for_settled(&[Ack; 21]);
        assert_eq!(fixture.client.depth(&fixture.dlq), 0, "no request is a dead letter");
        let answered = BTreeSet::from_iter(fixture.client.drain(replies).iter().map(id_of));
        assert_eq!(answered, BTreeSet::from_iter(0..=20));
        assert_eq!(drill.started(), Vec::from_iter(0..=20));
        assert_eq!(fixture.proxy.count(Method::CONSUME), 1);
    }
}

#[test]
#[ignore = "needs a broker"]
fn replies_that_are_unconfirmed_at_a_cut_are_sent_again_and_spend_no_attempt() {
    let requests = Requests::start("connection.confirm_timeout = '10m'");
    let proxy = &requests.fixture.proxy;
    proxy.hold();
    requests.send(1..=20);
    eventually_eq("every reply is in flight", 21, || proxy.count(Method::PUBLISH));
    assert_eq!(requests.fixture.settled(), [Ack]);

    proxy.cut();
    proxy.release();

    requests.assert_each_ran_once_and_was_answered();
}

#[test]
#[ignore = "needs a broker"]
fn replies_wait_past_the_confirm_timeout_for_a_refused_connection_and_spend_no_attempt() {
    let requests = Requests::start(SHORT_CONFIRM_TIMEOUT);
    let proxy = &requests.fixture.proxy;
    proxy.refuse();
    proxy.cut();
    let attempts = proxy.attempts();

    requests.send(1..=20);
    requests.drill.wait_for("end 20");
    thread::sleep(2 * CONFIRM_TIMEOUT);
    eventually("it tries again", || proxy.attempts() > attempts + 1);
    assert_eq!(requests.fixture.settled(), [Ack]);
    proxy.restore();

    requests.assert_each_ran_once_and_was_answered();
}

/// The drill, with a slow publishing connection and room for every large body in its window.
fn drill_on_a_slow_link(fixture: &Fixture, more_lines: &[&str]) -> Drill {
    fixture.proxy.affect_only_publishing();
    fixture.proxy.throttle(BYTES_PER_SECOND);
    let prefetch = format!("prefetch_count = {BODIES}");
    fixture.drill(&[&[SHORT_CONFIRM_TIMEOUT, NO_RETRIES, &prefetch], more_lines].concat())
}

fn send_large_dead_letters(fixture: &Fixture) {
    let padding = "x".repeat(BODY_BYTES);
    fixture.send((1..=BODIES).map(|id| json!({ "id": id, "do": "dead_letter", "pad": padding })));
}

#[test]
#[ignore = "needs a broker"]
fn copies_that_take_longer_to_send_than_the_confirm_timeout_are_each_sent_once() {
    let fixture = Fixture::shared();
    let _drill = drill_on_a_slow_link(&fixture, &[]);

    send_large_dead_letters(&fixture);

    let acks_and_letters = || (fixture.settled().len(), fixture.client.depth(&fixture.dlq));
    eventually_eq("each is acked and has one copy", (BODIES as usize, BODIES), acks_and_letters);
    assert_eq!(fixture.settled(), [Ack; BODIES as usize]);
    assert_eq!(fixture.proxy.count(Method::PUBLISH), BODIES as usize);
}

#[test]
#[ignore = "needs a broker"]
fn a_small_copy_that_waits_behind_the_large_copies_of_another_queue_is_sent_once() {
    let fixture = Fixture::shared();
    let other = fixture.broker.name("other");
    let drill = drill_on_a_slow_link(&fixture, &[&entry(&other), NO_RETRIES]);
    // This opens the other queue's publishing channel while the link is idle.
    fixture.client.publish(&other, doing(100, "dead_letter").to_string());
    fixture.wait_for_settled(&[Ack]);

    send_large_dead_letters(&fixture);
    drill.wait_for(&format!("end {BODIES}"));
    fixture.client.publish(&other, doing(101, "dead_letter").to_string());

    let (all, dlqs) = (BODIES as usize + 2, [fixture.dlq.clone(), format!("{other}.dlq")]);
    eventually_eq("each is acked and has one copy", (all, [BODIES, 2]), || {
        (fixture.settled().len(), dlqs.each_ref().map(|dlq| fixture.client.depth(dlq)))
    });
    assert_eq!((fixture.proxy.count(Method::PUBLISH), fixture.proxy.attempts()), (all, 2));
}

#[test]
#[ignore = "needs a broker"]
fn a_queue_that_opens_its_channel_behind_the_large_copies_of_another_makes_none_go_twice() {
    let fixture = Fixture::shared();
    let other = fixture.broker.name("other");
    let lines = ["connection.step_timeout = '2s'", &entry(&other), NO_RETRIES];
    let drill = drill_on_a_slow_link(&fixture, &lines);

    send_large_dead_letters(&fixture);
    drill.wait_for(&format!("end {BODIES}"));
    fixture.client.publish(&other, doing(100, "dead_letter").to_string());

    let (all, dlqs) = (BODIES as usize + 1, [fixture.dlq.clone(), format!("{other}.dlq")]);
    eventually_eq("each is acked and has one copy", (all, [BODIES, 1]), || {
        (fixture.settled().len(), dlqs.each_ref().map(|dlq| fixture.client.depth(dlq)))
    });
    assert_eq!(fixture.proxy.count(Method::PUBLISH), all);
}

#[test]
#[ignore = "needs a broker"]
fn a_publishers_messages_that_take_longer_to_send_than_the_confirm_timeout_each_arrive_once() {
    let fixture = Fixture::shared();
    fixture.proxy.throttle(BYTES_PER_SECOND);
    let publisher = start_publisher(&fixture, &[SHORT_CONFIRM_TIMEOUT]);
    let publisher = publisher.with_codec(leveret::codec::Raw);
    let publish = |body| publisher.publish(Publish::to_queue(&fixture.queue, body));
    eventually("it has a channel", || in_time("a result", publish(Vec::new())).is_ok());
    fixture.client.drain(&fixture.queue);

    let all = join_all((0..BODIES).map(|_| publish(vec![0; BODY_BYTES])));
    let errors = Vec::from_iter(in_time("every result", all).into_iter().filter_map(Result::err));

    assert!(errors.is_empty(), "{} failed, the first with: {}", errors.len(), errors[0]);
    assert_eq!(fixture.client.depth(&fixture.queue), BODIES);
}
