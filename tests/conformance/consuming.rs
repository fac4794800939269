//! Tags, prefetch, settling, requeueing and sharing a queue.

use std::time::Duration;

use leveret_core::message::Value;
use leveret_core::port::{Event, Request};
use leveret_core::{FaultKind, PublishId, Tag};

use crate::fixture::{Fixture, KINDS, message, message_with, text};

fn each_channel_counts_its_tags_from_one(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    let (mut first, mut second) = (fixture.client(), fixture.client());
    first.fill(&queue, &["a", "b", "c"]);

    first.consume(&queue, 2);
    assert_eq!([first.delivery().tag, first.delivery().tag], [Tag(1), Tag(2)]);
    assert_eq!(second.take(&queue).tag, Tag(1));
}

fn a_cumulative_ack_that_names_a_settled_tag_closes_the_channel(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    let mut client = fixture.client();
    client.fill(&queue, &["a", "b"]);
    client.consume(&queue, 10);
    client.bodies(2);

    client.ack(2, false);
    client.ack(2, true);

    client.expect_refusal(FaultKind::PreconditionFailed, "unknown delivery tag 2");
    assert!(client.connection.is_open());
    assert_eq!(text(&fixture.client().take(&queue).message), "a");
}

fn a_cumulative_ack_may_cross_a_settled_gap(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    let mut client = fixture.client();
    client.fill(&queue, &["a", "b", "c", "d"]);
    client.consume(&queue, 10);
    client.bodies(4);

    client.ack(2, false);
    client.ack(3, true);
    client.close();

    let mut other = fixture.client();
    other.await_ready(&queue, 1);
    assert_eq!(other.drain(&queue), ["d"]);
}

fn a_cancel_requeues_nothing_but_a_close_does(fixture: &Fixture) {
    for kind in KINDS {
        let queue = fixture.queue("q", kind, &[]);
        let mut client = fixture.client();
        client.fill(&queue, &["a", "b", "c"]);
        client.consume(&queue, 2);
        client.bodies(2);

        client.ask(Request::Cancel);
        assert_eq!(client.drain(&queue), ["c"]);
        client.close();

        let mut other = fixture.client();
        other.await_ready(&queue, 3);
        assert!(other.take(&queue).redelivered);
    }
}

fn a_shut_socket_gives_its_deliveries_back_in_order(fixture: &Fixture) {
    for kind in KINDS {
        let queue = fixture.queue("q", kind, &[]);
        let (mut client, mut other) = (fixture.client(), fixture.client());
        client.fill(&queue, &["a", "b", "c"]);
        client.consume(&queue, 2);
        client.bodies(2);

        client.connection.abort();

        assert_eq!(client.closed().kind(), FaultKind::Disconnected);
        assert!(!client.connection.is_open());
        other.await_ready(&queue, 3);
        assert_eq!(other.drain(&queue), ["a", "b", "c"]);
    }
}

fn a_requeued_message_goes_first_unless_a_quorum_queue_has_no_delivery_limit(fixture: &Fixture) {
    let (head, tail) = (["a", "b"], ["b", "a"]);
    let limited = [("x-delivery-limit", 5.into())];
    for (queue, order) in [
        (fixture.queue("q", "classic", &[]), head),
        (fixture.queue("q", "quorum", &[]), fixture.by_version(head, tail)),
        (fixture.queue("limited", "quorum", &limited), head),
    ] {
        let mut client = fixture.client();
        client.fill(&queue, &["a", "b"]);
        let first = client.take(&queue);

        client.reject(first.tag, true);

        client.await_ready(&queue, 2);
        assert_eq!(client.drain(&queue), order, "{queue}");
    }
}

fn a_classic_queue_restores_the_first_order_and_a_quorum_queue_does_not(fixture: &Fixture) {
    let limited = [("x-delivery-limit", 5.into())];
    for (queue, order) in [
        (fixture.queue("q", "classic", &[]), ["a", "b", "c"]),
        (fixture.queue("q", "quorum", &limited), ["b", "a", "c"]),
    ] {
        let mut client = fixture.client();
        client.fill(&queue, &["a", "b", "c"]);
        let (a, b) = (client.take(&queue), client.take(&queue));

        client.reject(b.tag, true);
        client.await_ready(&queue, 2);
        client.reject(a.tag, true);
        client.await_ready(&queue, 3);

        assert_eq!(client.drain(&queue), order, "{queue}");
    }
}

fn a_quorum_queue_puts_a_narrower_windows_returns_behind_the_wider_ones(fixture: &Fixture) {
    let limited = [("x-delivery-limit", 5.into())];
    for (queue, order) in [
        (fixture.queue("q", "classic", &[]), ["a", "b", "c", "d"]),
        (fixture.queue("q", "quorum", &limited), ["b", "c", "a", "d"]),
    ] {
        let mut other = fixture.client();
        other.fill(&queue, &["a", "b", "c", "d"]);

        for prefetch_count in [3, 1] {
            let mut client = fixture.client();
            client.consume(&queue, prefetch_count);
            client.bodies(prefetch_count.into());
            client.connection.abort();
            other.await_ready(&queue, 4);
        }

        assert_eq!(other.drain(&queue), order, "{queue}");
    }
}

fn only_a_quorum_queue_counts_redeliveries_in_a_header(fixture: &Fixture) {
    for (kind, counts) in [("classic", [None; 3]), ("quorum", [None, Some(1), Some(2)])] {
        let queue = fixture.queue("q", kind, &[]);
        let mut client = fixture.client();
        client.fill(&queue, &["a"]);
        client.consume(&queue, 1);

        let seen = [false, true, true].map(|redelivered| {
            let delivery = client.delivery();
            assert_eq!(delivery.redelivered, redelivered);
            client.reject(delivery.tag, true);
            delivery.message.properties.headers.get("x-delivery-count").and_then(Value::as_i64)
        });

        assert_eq!(seen, counts);
    }
}

fn a_quorum_queue_honours_a_prefetch_of_4096(fixture: &Fixture) {
    let queue = fixture.queue("q", "quorum", &[]);
    let mut client = fixture.client();
    (0..4100).for_each(|n| client.channel.publish(PublishId(n), message(&queue, "m"), false));
    (0..4100).for_each(|_| _ = client.confirm());

    client.consume(&queue, 4096);

    client.bodies(4096);
    client.await_ready(&queue, 4);
}

fn qos_waits_for_the_next_consumer_which_gets_a_window_of_its_own(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    let mut client = fixture.client();
    client.fill(&queue, &["a", "b", "c", "d", "e", "f", "g"]);
    client.consume(&queue, 2);
    client.bodies(2);

    client.ask(Request::Qos { prefetch_count: 3 });
    client.ack(1, false);
    assert_eq!(client.bodies(1), ["c"]);
    client.await_ready(&queue, 4);

    client.ask(Request::Cancel);
    client.ask(Request::Consume { queue: queue.clone(), no_ack: false });
    assert_eq!(client.bodies(3), ["d", "e", "f"]);
    client.ack(3, true);
    client.await_ready(&queue, 1);
}

fn competing_consumers_take_turns(fixture: &Fixture) {
    for kind in KINDS {
        let queue = fixture.queue("q", kind, &[]);
        let (mut first, mut second) = (fixture.client(), fixture.client());
        first.consume(&queue, 10);
        second.consume(&queue, 10);

        first.fill(&queue, &["a", "b", "c", "d"]);

        assert_eq!([first.bodies(2), second.bodies(2)], [["a", "c"], ["b", "d"]]);
    }
}

fn a_standby_starts_where_the_single_active_consumer_stopped(fixture: &Fixture) {
    for kind in KINDS {
        let queue = fixture.queue("q", kind, &[("x-single-active-consumer", true.into())]);
        let (mut active, mut standby) = (fixture.client(), fixture.client());
        active.consume(&queue, 2);
        standby.consume(&queue, 10);
        active.fill(&queue, &["a", "b", "c", "d"]);
        active.bodies(2);
        active.ack(1, false);
        assert_eq!(active.bodies(1), ["c"]);

        active.close();

        assert_eq!(standby.bodies(3), ["b", "c", "d"], "{kind}");
    }
}

fn a_standby_overtakes_a_single_active_consumer_that_only_cancels(fixture: &Fixture) {
    for kind in KINDS {
        let queue = fixture.queue("q", kind, &[("x-single-active-consumer", true.into())]);
        let (mut active, mut standby) = (fixture.client(), fixture.client());
        active.consume(&queue, 1);
        standby.consume(&queue, 10);
        active.fill(&queue, &["a", "b"]);
        active.delivery();

        active.ask(Request::Cancel);

        // On 3.10 a classic queue keeps what waits until the old channel closes.
        if fixture.by_version(false, kind == "classic") {
            fixture.backend.sleep(Duration::from_millis(200));
            active.await_ready(&queue, 1);
            active.ack(1, false);
            active.close();
        }
        assert_eq!(standby.bodies(1), ["b"], "{kind}");
    }
}

fn priorities_are_levels_in_a_classic_queue_and_a_ratio_in_a_quorum_queue(fixture: &Fixture) {
    let ratio = fixture.by_version("5 9 0 7 8 1", "0 1 5 9 7 8");
    for (queue, order) in [
        (fixture.queue("q", "classic", &[("x-max-priority", 7.into())]), "9 7 8 5 1 0"),
        (fixture.queue("q", "quorum", &[]), ratio),
    ] {
        let mut client = fixture.client();
        for rank in [0, 1, 5, 9, 7, 8] {
            let body = rank.to_string();
            client.put(message_with(&queue, &body, |m| m.properties.priority = Some(rank)));
        }

        assert_eq!(client.drain(&queue).join(" "), order);
    }
}

fn deleting_a_queue_cancels_its_consumer_and_leaves_the_channel_open(fixture: &Fixture) {
    for kind in KINDS {
        let queue = fixture.queue("q", kind, &[]);
        let mut client = fixture.client();
        client.fill(&queue, &["a"]);
        client.consume(&queue, 1);
        client.delivery();

        fixture.client().ask(Request::DeleteQueue { name: queue });

        client.expect(&Event::Cancelled);
        client.ack(1, false);
        client.close();
    }
}

conformance! {
    shared each_channel_counts_its_tags_from_one,
    shared a_cumulative_ack_that_names_a_settled_tag_closes_the_channel,
    shared a_cumulative_ack_may_cross_a_settled_gap,
    shared a_cancel_requeues_nothing_but_a_close_does,
    shared a_shut_socket_gives_its_deliveries_back_in_order,
    shared a_requeued_message_goes_first_unless_a_quorum_queue_has_no_delivery_limit,
    shared a_classic_queue_restores_the_first_order_and_a_quorum_queue_does_not,
    shared a_quorum_queue_puts_a_narrower_windows_returns_behind_the_wider_ones,
    shared only_a_quorum_queue_counts_redeliveries_in_a_header,
    shared a_quorum_queue_honours_a_prefetch_of_4096,
    shared qos_waits_for_the_next_consumer_which_gets_a_window_of_its_own,
    shared competing_consumers_take_turns,
    shared a_standby_starts_where_the_single_active_consumer_stopped,
    shared a_standby_overtakes_a_single_active_consumer_that_only_cancels,
    shared priorities_are_levels_in_a_classic_queue_and_a_ratio_in_a_quorum_queue,
    shared deleting_a_queue_cancels_its_consumer_and_leaves_the_channel_open,
}
