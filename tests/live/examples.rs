//! The drill's own contract, and the orders service.

use leveret_testkit::{Client, Drill, Process, eventually};
use serde_json::{Value, json};

use crate::common::Settled::Ack;
use crate::common::*;

fn tells_a_message_in_json_lines(runtime: &str, signal: &str) {
    let fixture = Fixture::shared();
    let mut drill =
        Drill::launch(&fixture.toml(&[NO_RETRIES]), &[("DRILL_RUNTIME", runtime)]).ready();

    fixture.send([json!({ "id": 7, "sleep_ms": 1, "unknown": true })]);
    fixture.wait_for_settled(&[Ack]);
    drill.signal(signal);

    assert_eq!(drill.exit_code(), 0);
    let lines: Vec<Value> = drill.output().lines().map(|line| line.parse().unwrap()).collect();
    let queue = &fixture.queue;
    let expected = json!([
        { "event": "ready" },
        { "event": "start", "queue": queue, "id": 7, "attempt": 1, "redelivered": false,
          "generation": 1,
          "routing_key": queue },
        { "event": "end", "queue": queue, "id": 7 },
        { "event": "not_ready" },
    ]);
    assert_eq!(json!(lines), expected);
}

#[test]
#[ignore = "needs a broker"]
fn the_drill_on_smol_tells_each_event_and_exits_0_on_sigint() {
    tells_a_message_in_json_lines("smol", "INT");
}

#[cfg(feature = "tokio")]
#[test]
#[ignore = "needs a broker"]
fn the_drill_on_tokio_tells_each_event_and_exits_0_on_sigterm() {
    tells_a_message_in_json_lines("tokio", "TERM");
}

#[test]
#[ignore = "needs a broker"]
fn a_bad_config_exits_2_before_any_connection() {
    let fixture = Fixture::shared();

    let mut out_of_range = fixture.launch(&["concurrency = 0"]);
    let mut unknown_key = fixture.launch(&["prefetch = 5"]);
    let mut bad_runtime = Drill::launch(&fixture.toml(&[]), &[("DRILL_RUNTIME", "glommio")]);

    let codes = [&mut out_of_range, &mut unknown_key, &mut bad_runtime].map(|d| d.exit_code());
    assert_eq!((codes, fixture.proxy.attempts()), ([2; 3], 0));
    assert_says(&out_of_range.log(), &[&fixture.queue, "concurrency", "1024"]);
    assert_says(&unknown_key.log(), &["prefetch"]);
    assert_says(&bad_runtime.log(), &["DRILL_RUNTIME", "glommio"]);
}

#[test]
#[ignore = "needs a broker"]
fn drill_count_says_done_after_that_many_calls_and_shows_none_of_them() {
    let fixture = Fixture::shared();
    let config = fixture.toml(&[NO_RETRIES, "concurrency = 8", "prefetch_count = 512"]);
    let mut drill = Drill::launch(&config, &[("DRILL_COUNT", "2000")]).ready();

    fixture.send((1..2000).map(good));
    eventually("all but one are acked", || fixture.settled() == [Ack; 1999]);
    assert_eq!(drill.events(), ["ready"]);
    fixture.send([good(2000)]);

    drill.wait_for("done");
    drill.stop();
    assert_eq!(drill.events(), ["ready", "done", "not_ready"]);
    assert_eq!(fixture.client.depth(&fixture.queue), 0);
}

#[test]
#[ignore = "needs a broker"]
fn a_config_saved_on_windows_with_a_url_that_ends_in_a_slash_works() {
    let fixture = Fixture::shared();
    let config = fixture.toml(&[NO_RETRIES]).replace("/%2f", "/").replace('\n', "\r\n");

    let drill = Drill::launch(&format!("\u{feff}{config}"), &[]).ready();

    fixture.send([good(1)]);
    fixture.wait_for_settled(&[Ack]);
    assert_eq!(drill.started(), [1]);
}

#[test]
#[ignore = "needs a broker"]
fn the_drill_takes_every_key_of_retries_retention_and_order() {
    let fixture = Fixture::shared();
    let keyed = fixture.broker.name("keyed");
    let drill = fixture.drill(&[
        "type = 'quorum'",
        "delivery_limit = 5",
        "topology = 'managed'",
        "on_failure = 'handoff'",
        "single_active_consumer = true",
        "handler_timeout = '1m'",
        "recovery_grace = '1s'",
        "arguments = { x-message-ttl = 600000 }",
        "retry = { attempts = 2, backoff = '20ms', max_backoff = '20ms', jitter = 0.5 }",
        "retention.main = { messages = 100, bytes = 100000 }",
        "retention.retry_bucket = { messages = 100, bytes = 100000 }",
        "retention.dead_letter = { messages = 100, bytes = 100000 }",
        &entry(&keyed),
        "partition_by = 'routing_key'",
        "max_priority = 3",
        "retry.delays = ['1ms', '2ms']",
    ]);

    fixture.send([doing(1, "error")]);
    fixture.client.publish(&keyed, doing(2, "error").to_string());

    for (id, dlq) in [(1, &fixture.dlq), (2, &format!("{keyed}.dlq"))] {
        let [dead] = fixture.take(dlq);
        assert_eq!((reason_and_tries(&dead), drill.attempts(id)), (("error", 3), vec![1, 2, 3]));
    }
}

#[test]
#[ignore = "needs a broker"]
fn the_orders_example_handles_its_sample_orders() {
    let fixture = Fixture::shared();
    // The example's queues have fixed names, so it gets a vhost of its own.
    let vhost = fixture.broker.name("shop");
    fixture.broker.ctl(&["add_vhost", &vhost]);
    fixture.broker.ctl(&["set_permissions", "-p", &vhost, "guest", ".*", ".*", ".*"]);
    let url = fixture.broker.url().replace("%2f", &vhost);

    let mut orders = Process::start(Process::example("orders").env("AMQP_URL", &url), &[]);

    eventually("it says so", || orders.output().contains("The sample orders are handled"));
    orders.stop();
    assert_says(&orders.output(), &["handled 5, retried 1, dead-lettered 1"]);
    let shop = Client::connect(&url);
    let receipts =
        shop.drain("receipts").into_iter().map(|receipt| String::from_utf8(receipt.data).unwrap());
    let mut receipts: Vec<_> = receipts.collect();
    receipts.sort();
    assert_eq!(receipts, [1, 2, 3, 4, 5].map(|id| json!({ "order_id": id }).to_string()));
    assert_eq!(reason_and_tries(&shop.take("orders.dlq")), ("undecodable", 1));
}
