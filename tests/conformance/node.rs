//! Logins, alarms, the ack timeout, limits and restarts.

use std::cell::RefCell;
use std::time::Duration;

use leveret_core::message::Properties;
use leveret_core::port::{Answer, Event, Password, Request};
use leveret_core::{Confirm, FaultKind, PublishId};

use crate::client::Client;
use crate::declaring::{assert_refused, declare};
use crate::fixture::{Fixture, KINDS, Node, message, message_with, text};

fn a_wrong_password_is_refused(fixture: &Fixture) {
    let mut endpoint = fixture.backend.endpoint();
    endpoint.password = Password::new("not this one");

    let fault = fixture.connect(endpoint).err().unwrap();

    assert_eq!(fault.kind(), FaultKind::AccessRefused);
    assert!(fault.text().contains("Login was refused"), "{fault}");
}

fn closing_a_connection_ends_its_channels_and_requeues_their_deliveries(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    let mut client = fixture.client();
    client.fill(&queue, &["a"]);
    client.take(&queue);

    fixture.wait(client.connection.close());

    assert_eq!(client.closed().kind(), FaultKind::Requested);
    assert!(fixture.wait(client.connection.open_channel()).is_err());
    assert!(fixture.client().take(&queue).redelivered);
}

fn an_alarm_stops_the_broker_reading_publishers_but_not_consumers(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    let (mut publisher, mut consumer) = (fixture.client(), fixture.client());
    publisher.fill(&queue, &["a", "b"]);
    consumer.consume(&queue, 1);

    fixture.node().set_alarm(true);
    publisher.channel.publish(PublishId(9), message(&queue, "c"), true);
    publisher.expect(&Event::Blocked(true));
    assert_eq!(consumer.bodies(1), ["a"]);
    consumer.ack(1, false);
    assert_eq!(consumer.bodies(1), ["b"]);
    assert_eq!(consumer.get(&queue), None);

    fixture.node().set_alarm(false);
    publisher.expect(&Event::Blocked(false));
    assert_eq!(publisher.confirm(), (PublishId(9), Confirm::Taken));
}

fn a_delivery_that_is_held_too_long_closes_its_channel(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    fixture.node().set_ack_timeout(Duration::from_millis(500));
    let mut client = fixture.client();
    client.fill(&queue, &["a"]);

    client.consume(&queue, 1);

    let words = "timed out. Timeout value used: 500 ms";
    client.expect_refusal(FaultKind::PreconditionFailed, words);
    assert!(fixture.client().take(&queue).redelivered);
}

fn a_restart_redelivers_what_was_unsettled_and_loses_what_was_transient(fixture: &Fixture) {
    let queues = KINDS.map(|kind| fixture.queue("q", kind, &[]));
    let mut client = fixture.client();
    for queue in &queues {
        let persistent = Some(Properties::PERSISTENT);
        client.put(message_with(queue, "persistent", |m| m.properties.delivery_mode = persistent));
        client.fill(queue, &["transient"]);
        client.take(queue);
    }

    fixture.node().restart();

    assert_eq!(client.closed().kind(), FaultKind::Disconnected);
    for (queue, rest) in queues.iter().zip([&[][..], &["transient"]]) {
        let check = || Request::CheckQueue { name: queue.clone() };
        fixture.eventually("the queue is back", || fixture.client().try_ask(check()).is_ok());
        let mut client = fixture.client();
        client.await_ready(queue, 1 + u32::try_from(rest.len()).unwrap());
        let first = client.take(queue);
        assert_eq!((text(&first.message).as_str(), first.redelivered), ("persistent", true));
        assert_eq!(client.drain(queue), rest);
    }
}

fn a_lowered_size_limit_stops_publishes_and_not_deliveries_or_dead_letters(fixture: &Fixture) {
    struct Restore<'a>(&'a dyn Node);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            self.0.set_max_message_size(None);
        }
    }
    let dead = fixture.queue("dead", "classic", &[]);
    let queues = KINDS.map(|kind| fixture.queue_into(&dead, kind, &[]));
    let large = "x".repeat(8193);
    queues.iter().for_each(|queue| fixture.client().fill(queue, &[&large]));

    let _restore = Restore(fixture.node());
    fixture.node().set_max_message_size(Some(8192));

    for queue in queues {
        let mut client = fixture.client();
        let delivery = client.take(&queue);
        client.reject(delivery.tag, false);
        let dead_letter = client.take(&dead);
        client.ack(dead_letter.tag.0, false);
        assert_eq!(text(&dead_letter.message), large);

        client.fill(&queue, &[&large[1..]]);
        client.channel.publish(PublishId(1), message(&queue, &large), true);
        let words = "message size 8193 is larger than configured max size 8192";
        client.expect_refusal(FaultKind::PreconditionFailed, words);
        assert!(client.connection.is_open());
    }
}

fn the_limits_on_queues_and_channels_refuse_only_what_is_new(fixture: &Fixture) {
    struct Restore<'a>(&'a dyn Node);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            self.0.set_limits(None);
        }
    }
    assert_eq!(fixture.client().connection.channel_max(), Some(2047));
    let _restore = Restore(fixture.node());
    fixture.node().set_limits(Some((1, 2)));

    let (last, over) = (fixture.queue("last", "classic", &[]), fixture.name("over"));
    let words = format!("cannot declare queue '{over}': queue limit in vhost '/' (");
    assert_refused(fixture, declare(&over, &[]), FaultKind::PreconditionFailed, &words);
    let mut first = fixture.client();
    first.ask(declare(&last, &[]));

    let mut second = Client::on(fixture, first.connection.clone());
    assert_eq!(first.connection.channel_max(), Some(2));
    let refusal = fixture.wait(first.connection.open_channel()).err().unwrap();
    assert_eq!(refusal.kind(), FaultKind::Other);
    assert!(refusal.text().contains("maximum number of channels"), "{refusal}");
    second.close();
    // lapin frees a channel's number a moment after it reports the close.
    let third = RefCell::new(None);
    fixture.eventually("there is room for a channel again", || {
        third.replace(fixture.wait(first.connection.open_channel()).ok());
        third.borrow().is_some()
    });

    // The closed channel's handle cannot harm the one that has its number now.
    let mut third = third.into_inner().unwrap();
    drop(second);
    third.request(Request::Confirms);
    let event = fixture.wait(std::future::poll_fn(|cx| third.poll_event(cx)));
    assert_eq!(event, Event::Answered(Answer::Done));
}

conformance! {
    alone the_limits_on_queues_and_channels_refuse_only_what_is_new,
    alone a_lowered_size_limit_stops_publishes_and_not_deliveries_or_dead_letters,
    shared a_wrong_password_is_refused,
    shared closing_a_connection_ends_its_channels_and_requeues_their_deliveries,
    alone an_alarm_stops_the_broker_reading_publishers_but_not_consumers,
    alone a_delivery_that_is_held_too_long_closes_its_channel,
    alone a_restart_redelivers_what_was_unsettled_and_loses_what_was_transient,
}
