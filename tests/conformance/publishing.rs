//! Confirms, returns, refused publishes and direct replies.

use std::collections::BTreeMap;

use leveret_core::Confirm::{Returned, Taken, Unsendable};
use leveret_core::FaultKind::{NotFound, Other, PreconditionFailed};
use leveret_core::PublishId;
use leveret_core::message::{Message, Properties};
use leveret_core::port::Request;

use crate::client::Client;
use crate::fixture::{Fixture, message, message_with, table};

const DIRECT: &str = "amq.rabbitmq.reply-to";

/// A client that waits for a direct reply, and the address that its request arrived with.
fn requester(fixture: &Fixture) -> (Client<'_>, String) {
    let queue = fixture.queue("requests", "classic", &[]);
    let mut client = fixture.client();
    client.ask(Request::Consume { queue: DIRECT.into(), no_ack: true });
    client.put(message_with(&queue, "ping", |m| m.properties.reply_to = Some(DIRECT.into())));
    let address = fixture.client().take(&queue).message.properties.reply_to.unwrap();
    assert!(address.starts_with("amq.rabbitmq.reply-to."), "{address}");
    (client, address)
}

fn an_unroutable_publish_is_acked_and_returned_only_if_mandatory(fixture: &Fixture) {
    let stray = message(&fixture.name("missing"), "a");
    let mut client = fixture.client();

    client.channel.publish(PublishId(7), stray.clone(), false);

    assert_eq!(client.confirm(), (PublishId(7), Taken));
    assert_eq!(client.publish(stray), Returned);
}

fn every_publish_in_flight_gets_its_own_confirm(fixture: &Fixture) {
    let targets = [
        fixture.queue("q", "classic", &[]),
        fixture.queue("q", "quorum", &[]),
        fixture.name("missing"),
    ];
    let mut client = fixture.client();
    let mut expected = BTreeMap::new();

    for (n, (queue, outcome)) in (0..300).zip(targets.iter().zip([Taken, Taken, Returned]).cycle())
    {
        let mut message = message(queue, &n.to_string());
        message.properties.delivery_mode = Some(Properties::PERSISTENT);
        client.channel.publish(PublishId(n), message, true);
        expected.insert(PublishId(n), outcome);
    }

    assert_eq!((0..300).map(|_| client.confirm()).collect::<BTreeMap<_, _>>(), expected);
}

fn a_publish_that_the_broker_will_not_have_closes_the_channel(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    let invalid = |change: fn(&mut Message)| message_with(&queue, "a", change);
    for (message, kind, words) in [
        (
            invalid(|m| m.properties.user_id = Some("other".into())),
            PreconditionFailed,
            "user_id property set to 'other' but authenticated user was 'guest'",
        ),
        (
            invalid(|m| m.properties.expiration = Some("soon".into())),
            PreconditionFailed,
            "invalid expiration 'soon': no_integer",
        ),
        (
            invalid(|m| m.properties.expiration = Some("-1".into())),
            PreconditionFailed,
            "invalid expiration '-1': {value_negative,-1}",
        ),
        (
            invalid(|m| m.properties.headers = table(&[("CC", "not a list".into())])),
            PreconditionFailed,
            "unacceptable_type_in_header",
        ),
        (
            invalid(|m| m.properties.reply_to = Some(DIRECT.into())),
            PreconditionFailed,
            "fast reply consumer does not exist",
        ),
        (
            invalid(|m| m.exchange = "missing".into()),
            NotFound,
            "no exchange 'missing' in vhost '/'",
        ),
    ] {
        let mut client = fixture.client();
        client.channel.publish(PublishId(0), message, true);
        client.expect_refusal(kind, words);
    }
    assert_eq!(fixture.client().get(&queue), None);
}

fn a_header_frame_may_fill_frame_max_and_no_more(fixture: &Fixture) {
    let queue = fixture.queue("q", "classic", &[]);
    let mut client = fixture.client();
    let padded = |bytes| {
        message_with(&queue, "a", |m| {
            m.properties.headers = table(&[("k", "x".repeat(bytes).into())])
        })
    };
    let room = client.connection.frame_max() - padded(0).properties.frame_bytes();

    assert_eq!(
        [client.publish(padded(room + 1)), client.publish(padded(room))],
        [Unsendable, Taken]
    );
    assert_eq!(client.take(&queue).message, padded(room));
}

fn a_direct_reply_arrives_and_on_3_10_is_also_returned(fixture: &Fixture) {
    let (mut requester, address) = requester(fixture);

    let outcome = fixture.client().publish(message(&address, "pong"));

    assert_eq!(outcome, fixture.by_version(Taken, Returned));
    assert_eq!(requester.bodies(1), ["pong"]);
}

fn a_direct_reply_is_confirmed_the_same_once_its_requester_has_gone(fixture: &Fixture) {
    let (mut requester, address) = requester(fixture);
    let check = || fixture.client().try_ask(Request::CheckQueue { name: address.clone() });
    assert!(check().is_ok());

    requester.close();

    fixture.eventually("the address is gone", || check().is_err());
    assert_eq!(
        fixture.client().publish(message(&address, "pong")),
        fixture.by_version(Taken, Returned)
    );
    assert_eq!(fixture.client().publish(message("amq.rabbitmq.reply-to.junk", "pong")), Returned);
}

fn a_malformed_direct_address_of_two_parts_crashes_3_10(fixture: &Fixture) {
    let (mut client, malformed) =
        (fixture.client(), message(&format!("{DIRECT}.AAAA.AAAA"), "pong"));
    if fixture.by_version(false, true) {
        client.channel.publish(PublishId(0), malformed, true);
        client.expect_refusal(Other, "INTERNAL_ERROR");
    } else {
        assert_eq!(client.publish(malformed), Returned);
    }
}

conformance! {
    shared a_malformed_direct_address_of_two_parts_crashes_3_10,
    shared an_unroutable_publish_is_acked_and_returned_only_if_mandatory,
    shared every_publish_in_flight_gets_its_own_confirm,
    shared a_publish_that_the_broker_will_not_have_closes_the_channel,
    shared a_header_frame_may_fill_frame_max_and_no_more,
    shared a_direct_reply_arrives_and_on_3_10_is_also_returned,
    shared a_direct_reply_is_confirmed_the_same_once_its_requester_has_gone,
}
