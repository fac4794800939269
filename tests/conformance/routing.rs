//! Each kind of exchange.

use leveret_core::Confirm;
use leveret_core::message::{Message, Value};
use leveret_core::port::Request;

use crate::fixture::{Fixture, message_with, table};

type Fields<'a> = &'a [(&'a str, Value)];

/// Declares an exchange with one queue, and gives both names.
fn bound(
    fixture: &Fixture,
    role: &str,
    kind: &str,
    bindings: &[(&str, Fields<'_>)],
) -> (String, String) {
    let (exchange, queue) = (fixture.name(role), fixture.queue(role, "classic", &[]));
    let mut client = fixture.client();
    client.ask(Request::DeclareExchange {
        name: exchange.clone(),
        kind: kind.into(),
        arguments: table(&[]),
    });
    for &(key, arguments) in bindings {
        let (queue, exchange) = (queue.clone(), exchange.clone());
        client.ask(Request::Bind { queue, exchange, key: key.into(), arguments: table(arguments) });
    }
    (exchange, queue)
}

fn keyed(exchange: &str, key: &str) -> Message {
    message_with(key, key, |m| m.exchange = exchange.into())
}

fn a_direct_exchange_matches_whole_keys(fixture: &Fixture) {
    let (exchange, queue) = bound(fixture, "x", "direct", &[("a.*", &[]), ("b", &[])]);
    let mut client = fixture.client();

    for key in ["a.b", "a.*", "b", ""] {
        client.publish(keyed(&exchange, key));
    }

    assert_eq!(client.drain(&queue), ["a.*", "b"]);
}

fn a_topic_exchange_matches_words(fixture: &Fixture) {
    for (pattern, matched) in [
        ("a.*", &["a.b", "a."][..]),
        ("a.#", &["a", "a.b", "a.b.c", "a."]),
        ("#.c", &["a.b.c", "c"]),
        ("*", &["a", "c"]),
        ("a.#.b.#", &["a.b", "a.b.c"]),
        ("", &[""]),
    ] {
        let (exchange, queue) = bound(fixture, pattern, "topic", &[(pattern, &[])]);
        let mut client = fixture.client();

        for key in ["", "a", "a.b", "a.b.c", "a.", "c"] {
            client.publish(keyed(&exchange, key));
        }

        assert_eq!(client.drain(&queue), matched, "{pattern}");
    }
}

fn a_fanout_exchange_gives_each_queue_one_copy(fixture: &Fixture) {
    let (exchange, twice_bound) = bound(fixture, "x", "fanout", &[("a", &[]), ("b", &[])]);
    let other = fixture.queue("other", "quorum", &[]);
    let mut client = fixture.client();
    let (queue, arguments) = (other.clone(), table(&[]));
    client.ask(Request::Bind { queue, exchange: exchange.clone(), key: String::new(), arguments });

    client.put(keyed(&exchange, "any"));

    assert_eq!([client.drain(&twice_bound), client.drain(&other)], [["any"], ["any"]]);
}

fn a_headers_exchange_matches_all_or_any(fixture: &Fixture) {
    for (mode, matched) in [("all", &["both"][..]), ("any", &["both", "one"])] {
        let wanted =
            [("x-match", mode.into()), ("a", 1.into()), ("b", "two".into()), ("x-c", 3.into())];
        let (exchange, queue) = bound(fixture, mode, "headers", &[("", &wanted)]);
        let mut client = fixture.client();

        for (name, headers) in [
            ("both", table(&[("a", Value::I64(1)), ("b", "two".into())])),
            ("one", table(&[("a", 1.into()), ("b", "other".into())])),
            ("neither", table(&[("x-c", 3.into())])),
        ] {
            let mut message = keyed(&exchange, name);
            message.properties.headers = headers;
            client.publish(message);
        }

        assert_eq!(client.drain(&queue), matched);
    }
}

fn an_alternate_exchange_takes_what_has_no_route(fixture: &Fixture) {
    let (alternate, queue) = bound(fixture, "alternate", "fanout", &[("", &[])]);
    let (name, arguments) = (fixture.name("x"), table(&[("alternate-exchange", alternate.into())]));
    let mut client = fixture.client();
    client.ask(Request::DeclareExchange { name: name.clone(), kind: "direct".into(), arguments });

    client.put(keyed(&name, "stray"));

    assert_eq!(client.take(&queue).message.exchange, name);
}

fn a_deleted_queue_takes_its_bindings_with_it(fixture: &Fixture) {
    let (exchange, queue) = bound(fixture, "x", "fanout", &[("", &[])]);
    let mut client = fixture.client();

    client.ask(Request::DeleteQueue { name: queue });
    fixture.queue("x", "classic", &[]);

    assert_eq!(client.publish(keyed(&exchange, "k")), Confirm::Returned);
}

fn cc_and_bcc_send_copies_and_bcc_is_removed(fixture: &Fixture) {
    let [to, cc, bcc] = ["to", "cc", "bcc"].map(|role| fixture.queue(role, "classic", &[]));
    let list = |queue: &str| Value::Array(vec![queue.into()]);
    let headers = table(&[("CC", list(&cc)), ("BCC", list(&bcc))]);
    let mut client = fixture.client();

    client.put(message_with(&to, "a", |m| m.properties.headers = headers));

    for queue in [&to, &cc, &bcc] {
        let copy = client.take(queue).message;
        assert_eq!(copy.properties.headers, table(&[("CC", list(&cc))]));
        assert_eq!(copy.routing_key, to);
    }
}

conformance! {
    shared a_direct_exchange_matches_whole_keys,
    shared a_topic_exchange_matches_words,
    shared a_fanout_exchange_gives_each_queue_one_copy,
    shared a_headers_exchange_matches_all_or_any,
    shared an_alternate_exchange_takes_what_has_no_route,
    shared a_deleted_queue_takes_its_bindings_with_it,
    shared cc_and_bcc_send_copies_and_bcc_is_removed,
}
