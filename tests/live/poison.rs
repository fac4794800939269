//! Messages that cannot be handled, and their neighbours.

use std::collections::BTreeSet;

use leveret_testkit::eventually;
use serde_json::json;

use crate::common::Settled::{Ack, Nack, Reject, RejectRequeue};
use crate::common::*;

#[test]
#[ignore = "needs a broker"]
fn when_message_4_of_10_panics_the_other_nine_are_acked_and_it_follows_the_retry_policy() {
    let fixture = Fixture::shared();
    let mut drill = fixture.drill(&["retry = { attempts = 2, delays = ['10ms'] }"]);

    let panic = json!({ "id": 4, "do": "panic", "error": "index out of bounds" });
    fixture.send((1..=10).map(|id| if id == 4 { panic.clone() } else { good(id) }));

    fixture.wait_for_settled(&[Ack; 12]);
    drill.stop();
    assert_eq!((drill.attempts(4), drill.starts().len()), (vec![1, 2, 3], 12));
    let [dead] = fixture.take(&fixture.dlq);
    assert_eq!((id_of(&dead), reason_and_tries(&dead)), (4, ("panic", 3)));
    assert_eq!(header_text(&dead, "x-leveret-error"), "index out of bounds");
    assert_eq!(fixture.client.depth(&fixture.queue), 0);
}

fn bad_bodies_reach_the_dead_letter_queue(queue_type: &str) {
    let fixture = Fixture::shared();
    let mut drill = fixture.drill(&["retry.delays = ['1ms']", queue_type]);
    let invalid = b"{\"id\": \xff".to_vec();
    let oversize = json!({ "id": 3, "padding": "x".repeat(1 << 20) }).to_string().into_bytes();

    fixture.send([good(1)]);
    fixture.client.publish_all(&fixture.queue, [&invalid, &oversize]);
    fixture.send([good(4)]);

    fixture.wait_for_settled(&[Ack, Ack, Nack, Ack]);
    drill.stop();
    assert_eq!(drill.started(), [1, 4]);
    let mut dead = fixture.take::<2>(&fixture.dlq);
    dead.sort_by_key(|message| message.data.len());
    assert!(dead[0].data == invalid && dead[1].data == oversize, "the bytes are intact");
    assert_eq!(reason_and_tries(&dead[0]), ("undecodable", 1));
    assert_eq!(header_text(&dead[1], "x-first-death-reason"), "rejected");
}

#[test]
#[ignore = "needs a broker"]
fn invalid_and_oversize_bodies_reach_a_classic_dead_letter_queue_once_and_intact() {
    bad_bodies_reach_the_dead_letter_queue("type = 'classic'");
}

#[test]
#[ignore = "needs a broker"]
fn invalid_and_oversize_bodies_reach_a_quorum_dead_letter_queue_once_and_intact() {
    bad_bodies_reach_the_dead_letter_queue("type = 'quorum'");
}

#[test]
#[ignore = "needs a broker"]
fn a_mebibyte_of_error_text_is_cut_at_a_character_boundary_and_the_copy_fits() {
    let fixture = Fixture::shared();
    let drill = fixture.drill(&["retry.delays = ['1ms']", "max_message_size_bytes = 2000000"]);

    fixture.send([json!({ "id": 1, "do": "error", "error": "€".repeat(350_000) })]);

    let [dead] = fixture.take(&fixture.dlq);
    assert_eq!(header_text(&dead, "x-leveret-error"), "€".repeat(341));
    assert_eq!((reason_and_tries(&dead), fixture.proxy.attempts()), (("error", 2), 2));
    assert!(drill.log().len() < 10_000, "the log is cut too");
}

#[test]
#[ignore = "needs a broker"]
fn a_message_that_kills_the_process_is_dead_lettered_by_the_delivery_limit_and_none_is_lost() {
    let fixture = Fixture::shared();
    let settings = [NO_RETRIES, "type = 'quorum'", "delivery_limit = 2"];
    fixture.drill(&settings).stop();
    fixture.send([slow(1, FOREVER_MS), good(2), good(3), good(4)]);

    let mut accounted_for = BTreeSet::new();
    for _ in 0..3 {
        let mut drill = fixture.launch(&settings);
        drill.wait_for("start 1");
        drill.kill();
        accounted_for.extend(drill.started().into_iter().filter(|&id| id != 1));
        eventually("the consumer is gone", || fixture.client.consumers(&fixture.queue) == 0);
    }

    let drill = fixture.drill(&settings);
    eventually("each is handled or dead-lettered", || {
        for dead in fixture.client.drain(&fixture.dlq) {
            assert_eq!(header_text(&dead, "x-first-death-reason"), "delivery_limit");
            accounted_for.insert(id_of(&dead));
        }
        assert_eq!(drill.count("start 1"), 0);
        accounted_for.extend(drill.started());
        accounted_for.len() == 4
    });
}

#[test]
#[ignore = "needs a broker"]
fn with_all_defaults_twenty_good_messages_do_not_wait_behind_ten_poison_ones() {
    let fixture = Fixture::shared();
    let drill = fixture.drill(&[]);

    fixture.send((1..=30).map(|id| if id <= 10 { doing(id, "error") } else { good(id) }));

    drill.wait_for("end 30");
    assert_eq!(drill.started()[..30], Vec::from_iter(1..=30), "no retry came before them");
    eventually("all are acked", || fixture.settled().starts_with(&[Ack; 30]));
    let buckets = [5_000, 10_000, 20_000].map(|delay_ms| fixture.bucket(delay_ms));
    let all = buckets.into_iter().chain([fixture.queue.clone(), fixture.dlq.clone()]);
    assert_eq!(fixture.proxy.declared_queues(), all.collect());
}

#[test]
#[ignore = "needs a broker"]
fn a_handler_that_times_out_is_dropped_and_retried() {
    let fixture = Fixture::shared();
    let drill = fixture.drill(&["retry.delays = ['1ms']", "handler_timeout = '1s'"]);

    fixture.send([slow(1, FOREVER_MS)]);

    let [dead] = fixture.take(&fixture.dlq);
    assert_eq!(reason_and_tries(&dead), ("timeout", 2));
    assert_eq!(drill.events(), ["ready", "start 1", "end 1", "start 1", "end 1"]);
}

#[test]
#[ignore = "needs a broker"]
fn under_handoff_a_drop_is_a_reject_that_the_broker_routes_and_a_dead_letter_is_a_copy() {
    let fixture = Fixture::shared();
    let _drill = fixture.drill(&["retry.delays = ['1ms']"]);

    fixture.send([doing(1, "drop"), doing(2, "dead_letter")]);

    fixture.wait_for_settled(&[Reject, Ack]);
    let mut dead = fixture.take::<2>(&fixture.dlq);
    dead.sort_by_key(id_of);
    assert_eq!(header_text(&dead[0], "x-first-death-reason"), "rejected");
    assert_eq!(reason_and_tries(&dead[1]), ("dead_letter", 1));
}

const REJECT: &str = "on_failure = 'reject'";

#[test]
#[ignore = "needs a broker"]
fn under_reject_each_outcome_is_one_frame_and_nothing_is_copied() {
    let fixture = Fixture::shared();
    let drill = fixture.drill(&[REJECT, "retry.backoff = '10ms'", "max_message_size_bytes = 100"]);

    let (undecodable, oversize) = (json!("text"), json!({ "id": "x".repeat(100) }));
    let scripted = [good(1), doing(2, "drop"), doing(3, "dead_letter")];
    fixture.send(scripted.into_iter().chain([undecodable, oversize, failing_until(6, 2)]));

    fixture.wait_for_settled(&[Ack, Reject, Reject, Reject, Nack, RejectRequeue, Ack]);
    fixture.wait_for_depth(&fixture.dlq, 4);
    assert_eq!((drill.attempts(6), fixture.proxy.attempts()), (vec![1, 2], 1));
    assert_eq!(
        fixture.proxy.declared_queues(),
        [fixture.queue.clone(), fixture.dlq.clone()].into()
    );
    assert_says(&drill.log(), &["failed for good", "oversize"]);
}

#[test]
#[ignore = "needs a broker"]
fn under_reject_a_retry_pauses_without_its_permit_and_an_external_queue_declares_nothing() {
    let fixture = Fixture::shared();
    fixture.client.declare(&fixture.queue);
    let drill = fixture.drill(&[REJECT, EXTERNAL, "retry.backoff = '10m'"]);

    fixture.send([doing(1, "retry"), good(2)]);

    fixture.wait_for_settled(&[Ack]);
    assert_eq!(drill.started(), [1, 2]);
    assert_eq!(fixture.proxy.declared_queues(), [].into());
    assert!(!fixture.client.exists(&fixture.dlq));
}

#[test]
#[ignore = "needs a broker"]
fn under_reject_the_pause_doubles_with_a_quorum_queues_delivery_count() {
    let fixture = Fixture::shared();
    let drill = fixture.drill(&[REJECT, "type = 'quorum'", "retry.backoff = '200ms'"]);

    let sent = std::time::Instant::now();
    fixture.send([failing_until(1, 4)]);

    fixture.wait_for_settled(&[RejectRequeue, RejectRequeue, RejectRequeue, Ack]);
    assert!(sent.elapsed().as_millis() >= 200 + 400 + 800);
    assert_eq!(drill.attempts(1), [1, 2, 3, 4]);
    assert_says(&drill.log(), &["delivery limit"]);
}
