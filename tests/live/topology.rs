//! What a service declares, and what it says when that exists in another shape.

use std::collections::BTreeMap;

use lapin::{BasicProperties, ExchangeKind};
use serde_json::{Value, json};

use crate::common::Settled::Ack;
use crate::common::*;

#[test]
#[ignore = "needs a broker"]
fn the_broker_lists_each_queue_with_its_type_retention_and_dead_letter_route() {
    let fixture = Fixture::shared();
    let _drill = fixture.drill(&[
        "type = 'quorum'",
        "retry.delays = ['2s']",
        "retention.main = { messages = 100, bytes = 1000 }",
        "retention.retry_bucket = { messages = 200, bytes = 2000 }",
        "retention.dead_letter = { messages = 300, bytes = 3000 }",
    ]);

    let rows = fixture.broker.list(&["list_queues", "name", "durable", "arguments"]);

    let arguments_of = |queue: &str| {
        let row = rows.iter().find(|row| row["name"] == queue && row["durable"] == true).unwrap();
        let triples: Vec<(String, String, Value)> =
            serde_json::from_value(row["arguments"].clone()).unwrap();
        json!(triples.into_iter().map(|(name, _, value)| (name, value)).collect::<BTreeMap<_, _>>())
    };
    let main = json!({
        "x-queue-type": "quorum", "x-delivery-limit": 20,
        "x-max-length": 100, "x-max-length-bytes": 1000, "x-overflow": "reject-publish",
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": fixture.dlq,
        "x-dead-letter-strategy": "at-least-once",
    });
    let bucket = json!({
        "x-queue-type": "quorum", "x-message-ttl": 2000,
        "x-max-length": 200, "x-max-length-bytes": 2000, "x-overflow": "reject-publish",
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": fixture.queue,
        "x-dead-letter-strategy": "at-least-once",
    });
    let dlq = json!({
        "x-queue-type": "quorum", "x-delivery-limit": i32::MAX,
        "x-max-length": 300, "x-max-length-bytes": 3000, "x-overflow": "reject-publish",
    });
    assert_eq!(arguments_of(&fixture.queue), main);
    assert_eq!(arguments_of(&fixture.bucket(2000)), bucket);
    assert_eq!(arguments_of(&fixture.dlq), dlq);
}

/// Whether the broker acks the publish, routed or not.
fn offer(
    fixture: &Fixture,
    exchange: &str,
    key: &str,
    properties: BasicProperties,
    id: u64,
) -> bool {
    fixture.client.offer(exchange, key, properties, &good(id).to_string())
}

#[test]
#[ignore = "needs a broker"]
fn each_kind_of_exchange_routes_what_its_binding_matches_and_nothing_else() {
    let fixture = Fixture::shared();
    let [direct, topic, fanout, by_headers] =
        ["direct", "topic", "fanout", "headers"].map(|kind| fixture.broker.name(kind));
    let bindings = format!(
        "bindings = [
            {{ exchange = {direct:?}, kind = 'direct', key = 'paid' }},
            {{ exchange = {topic:?}, kind = 'topic', key = 'order.*' }},
            {{ exchange = {fanout:?}, kind = 'fanout' }},
            {{ exchange = {by_headers:?}, kind = 'headers', arguments = {{ x-match = 'all', v = 2 }} }},
            {{ exchange = 'amq.topic', key = '{topic}.#' }},
        ]"
    );
    let drill = fixture.drill(&[NO_RETRIES, &bindings]);

    let routes = [
        (&*direct, "unpaid", 0),
        (&direct, "paid", 0),
        (&topic, "order.eu.placed", 0),
        (&topic, "order.placed", 0),
        (&by_headers, "", 1),
        (&by_headers, "", 2),
        (&fanout, "any", 0),
        ("amq.topic", &format!("{topic}.a.b"), 0),
    ];
    for (id, (exchange, key, version)) in (1..).zip(routes) {
        assert!(offer(&fixture, exchange, key, headers([("v", version.into())]), id));
    }

    fixture.wait_for_settled(&[Ack; 5]);
    assert_eq!(drill.started(), [2, 4, 6, 7, 8]);
    assert_eq!(drill.starts()[1].routing_key, "order.placed");
}

#[test]
#[ignore = "needs a broker"]
fn a_changed_limit_is_terminal_and_names_the_queue_the_argument_both_values_and_the_way_out() {
    let fixture = Fixture::shared();
    fixture.drill(&[NO_RETRIES, "retention.main.messages = 100"]).stop();
    fixture.send([good(1)]);

    let mut drill = fixture.launch(&[NO_RETRIES, "retention.main.messages = 200"]);

    assert_eq!(drill.exit_code(), 1);
    let queue = format!("queue {:?} already exists with a different x-max-length", fixture.queue);
    let values = "the broker has 100, and this service declares 200";
    assert_says(&drill.log(), &[&queue, values, "change the key retention.main", "external"]);
    assert_eq!((drill.output(), fixture.client.depth(&fixture.queue)), (String::new(), 1));
}

#[test]
#[ignore = "needs a broker"]
fn a_plain_queue_that_exists_is_a_mismatch_whose_way_out_works() {
    let fixture = Fixture::shared();
    fixture.client.declare(&fixture.queue);
    fixture.send([good(1)]);

    let mut drill = fixture.launch(&[NO_RETRIES]);

    assert_eq!(drill.exit_code(), 1);
    assert_says(&drill.log(), &["the broker has none", "set topology = \"external\""]);
    fixture.drill(&[NO_RETRIES, EXTERNAL]).wait_for("end 1");
}

#[test]
#[ignore = "needs a broker"]
fn a_changed_queue_type_or_exchange_kind_is_explained() {
    let fixture = Fixture::shared();
    let exchange = fixture.broker.name("shop");
    fixture.client.declare_exchange(&exchange, ExchangeKind::Topic);
    let binding = format!("bindings = [{{ exchange = {exchange:?}, kind = 'fanout' }}]");

    let mut wrong_kind = fixture.launch(&[NO_RETRIES, &binding]);
    assert_eq!(wrong_kind.exit_code(), 1);
    let mut wrong_type = fixture.launch(&[NO_RETRIES, "type = 'quorum'"]);
    assert_eq!(wrong_type.exit_code(), 1);

    let values = "the broker has \"topic\", and this service declares \"fanout\"";
    assert_says(&wrong_kind.log(), &[&exchange, values, "change the binding's kind"]);
    assert_says(&wrong_type.log(), &[&format!("{:?}", fixture.queue), "change the key type"]);
}

/// The recipe in `docs/config.md`.
#[test]
#[ignore = "needs a broker"]
fn a_policy_lowers_a_declared_limit_and_moves_an_undeclared_one_both_ways() {
    let fixture = Fixture::shared();
    let [quorum, undeclared] =
        ["quorum", "undeclared"].map(|stem| format!("{}-{stem}", fixture.queue));
    let (limit, entries) = ("retention.main.messages = 6", [entry(&quorum), entry(&undeclared)]);
    let settings = [
        NO_RETRIES,
        limit,
        &entries[0],
        "type = 'quorum'",
        NO_RETRIES,
        limit,
        &entries[1],
        NO_RETRIES,
    ];
    fixture.drill(&settings).stop();
    let room_under_policy = |messages: u32| {
        let pattern = format!("^{}(-quorum|-undeclared)?$", fixture.queue);
        let policy = json!({ "max-length": messages, "overflow": "reject-publish" }).to_string();
        fixture.broker.ctl(&[
            "set_policy",
            &fixture.queue,
            &pattern,
            &policy,
            "--apply-to",
            "queues",
        ]);
        [&fixture.queue, &quorum, &undeclared].map(|queue| {
            let taken = (0..20)
                .take_while(|&id| offer(&fixture, "", queue, Default::default(), id))
                .count();
            assert_eq!(fixture.client.drain(queue).len(), taken, "none is dropped");
            taken
        })
    };

    // A quorum queue takes one more than its limit.
    assert_eq!(room_under_policy(2), [2, 3, 2]);
    assert_eq!(room_under_policy(9), [6, 7, 9]);
    fixture.drill(&settings).stop();
}
