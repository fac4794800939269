//! Queues and exchanges that someone else declared, and users with few rights.

use std::thread::sleep;
use std::time::Duration;

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, ExchangeKind};
use leveret_testkit::{Drill, eventually};

use crate::common::Settled::Ack;
use crate::common::*;

const ONE_RETRY: &str = "retry.delays = ['100ms']";

/// A user with these patterns for configure, write and read, in which `Q` stands for the queue.
struct User<'a>(&'a Fixture, String);

impl<'a> User<'a> {
    fn new(fixture: &'a Fixture, rights: [&str; 3]) -> Self {
        let user = Self(fixture, fixture.broker.name("narrow"));
        let add = format!(r#"add_user(<<{:?}>>, <<"guest">>, <<"test">>)"#, user.1);
        let script = format!("ok = rabbit_auth_backend_internal:{add}, {}", user.granting(rights));
        fixture.broker.ctl(&["eval", &script]);
        user
    }

    fn granting(&self, rights: [&str; 3]) -> String {
        let rights = rights.map(|it| format!("<<{:?}>>", it.replace('Q', &self.0.queue))).join(",");
        format!(
            r#"rabbit_auth_backend_internal:set_permissions(<<{:?}>>, <<"/">>, {rights}, <<"test">>)."#,
            self.1
        )
    }

    fn launch(&self, lines: &[&str]) -> Drill {
        Drill::launch(&self.0.toml(lines).replace("//guest:", &format!("//{}:", self.1)), &[])
    }
}

#[track_caller]
fn assert_stops(mut drill: Drill, parts: &[&str]) {
    assert_eq!(drill.exit_code(), 1);
    assert_says(&drill.log(), parts);
    assert_eq!(drill.output(), "");
}

fn quorum<'a>(more: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    table([("x-queue-type", text("quorum"))].into_iter().chain(more))
}

fn binding(exchange: &str) -> String {
    format!("bindings = [{{ exchange = {exchange:?}, kind = 'topic', key = 'a.*' }}]")
}

#[test]
#[ignore = "needs a broker"]
fn an_external_stream_is_refused_by_name() {
    let fixture = Fixture::shared();
    fixture.client.declare_with(&fixture.queue, table([("x-queue-type", text("stream"))]));
    fixture.send((1..=3).map(good));

    let drill = fixture.launch(&[EXTERNAL, "on_failure = 'reject'"]);

    assert_stops(drill, &[&format!("queue {:?} is a stream", fixture.queue)]);
}

#[test]
#[ignore = "needs a broker"]
fn an_exchange_that_the_user_may_only_read_is_bound_if_it_exists_and_named_if_not() {
    let fixture = Fixture::shared();
    let exchange = fixture.broker.name("shop");
    let user = User::new(&fixture, ["^Q", "^Q|^amq.default$", "^Q|^shop"]);
    let settings = [NO_RETRIES, &binding(&exchange)];

    let missing = format!("exchange {exchange:?} does not exist");
    assert_stops(user.launch(&settings), &[&missing, "right to configure", "the key bindings"]);

    fixture.client.declare_exchange(&exchange, ExchangeKind::Topic);
    let drill = user.launch(&settings).ready();
    fixture.client.publish_with(&exchange, "a.b", BasicProperties::default(), good(1).to_string());
    drill.wait_for("end 1");

    let other = fixture.broker.name("secret");
    fixture.client.declare_exchange(&other, ExchangeKind::Topic);
    let right = format!("right to read on exchange {other:?}");
    assert_stops(user.launch(&[NO_RETRIES, &binding(&other)]), &[&right]);
}

#[test]
#[ignore = "needs a broker"]
fn an_exchange_with_other_flags_or_arguments_is_bound() {
    let fixture = Fixture::shared();
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let alternate = table([("alternate-exchange", text("amq.fanout"))]);
    let shapes = [
        (ExchangeDeclareOptions { internal: true, ..durable }, table([]), "internal is true"),
        (ExchangeDeclareOptions::default(), table([]), "durable is false, so a restart"),
        (ExchangeDeclareOptions { auto_delete: true, ..durable }, table([]), "last binding"),
        (durable, alternate, "alternate-exchange is \"amq.fanout\""),
    ];
    for (options, arguments, warning) in shapes {
        let exchange = fixture.broker.name("theirs");
        fixture.client.call(async |channel| {
            let (name, key) = (|| exchange.as_str().into(), format!("a.{exchange}"));
            channel.exchange_declare(name(), ExchangeKind::Topic, options, arguments).await?;
            let (options, none) = (Default::default(), table([]));
            channel.exchange_bind(name(), "amq.topic".into(), key.into(), options, none).await
        });

        let mut drill = fixture.drill(&[NO_RETRIES, &binding(&exchange)]);

        let (key, body) = (format!("a.{exchange}"), good(1).to_string());
        fixture.client.publish_with("amq.topic", &key, BasicProperties::default(), body);
        drill.wait_for("end 1");
        assert_says(&drill.log(), &[warning]);
        drill.stop();
    }
}

#[test]
#[ignore = "needs a broker"]
fn a_dead_letter_queue_of_any_shape_is_used_and_what_it_could_lose_is_said() {
    let fixture = Fixture::shared();
    fixture.client.declare(&fixture.queue);
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    let lossy = [("x-message-ttl", 600_000.into()), ("x-max-length", 9.into())];
    let shapes: [(_, _, &[&str]); 3] = [
        (durable, quorum([]), &["x-queue-type is \"quorum\", so a dead letter that is fetched"]),
        (durable, table(lossy), &["x-max-length is 9, so the oldest", "x-message-ttl is 600000"]),
        (QueueDeclareOptions { auto_delete: true, ..durable }, table([]), &["auto_delete is true"]),
    ];
    for (options, arguments, warnings) in shapes {
        fixture.client.delete(&fixture.dlq);
        let dlq = fixture.dlq.as_str().into();
        fixture.client.call(async |channel| channel.queue_declare(dlq, options, arguments).await);
        fixture.client.publish(&fixture.dlq, good(1).to_string());

        let mut drill = fixture.drill(&[EXTERNAL, NO_RETRIES]);
        fixture.send([doing(2, "dead_letter")]);

        assert_eq!(fixture.take(&fixture.dlq).each_ref().map(id_of), [1, 2]);
        assert_says(&drill.log(), warnings);
        drill.stop();
    }
}

#[test]
#[ignore = "needs a broker"]
fn a_bucket_is_used_if_it_returns_its_messages_and_refused_if_it_would_not() {
    let fixture = Fixture::shared();
    let bucket = fixture.bucket(100);
    let declare = |ttl: Option<i32>, key: &str| {
        let route =
            [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(key))];
        fixture.client.delete(&bucket);
        let ttl = ttl.map(|ttl| ("x-message-ttl", ttl.into()));
        fixture.client.declare_with(&bucket, table(route.into_iter().chain(ttl)));
    };

    declare(None, &fixture.queue);
    assert_stops(fixture.launch(&[ONE_RETRY]), &[&bucket, "a different x-message-ttl"]);
    declare(Some(100), "elsewhere");
    assert_stops(fixture.launch(&[ONE_RETRY]), &[&bucket, "a different x-dead-letter-routing-key"]);

    declare(Some(150), &fixture.queue);
    let drill = fixture.drill(&[ONE_RETRY]);
    fixture.send([failing_until(1, 2)]);
    fixture.wait_for_settled(&[Ack, Ack]);
    assert_says(&drill.log(), &["x-message-ttl is 150", "a retry is lost if its delay ends while"]);
}

#[test]
#[ignore = "needs a broker"]
fn a_user_who_may_only_read_is_told_the_right_and_the_key_that_avoids_it() {
    let fixture = Fixture::shared();
    fixture.client.declare(&fixture.queue);
    fixture.send([good(1)]);
    let (reader, nobody) = (User::new(&fixture, ["", "", ".*"]), User::new(&fixture, ["", "", ""]));
    let reject = [EXTERNAL, "on_failure = 'reject'"];

    let parts = [&*fixture.dlq, "right to configure", "on_failure = \"reject\""];
    assert_stops(reader.launch(&[EXTERNAL]), &parts);
    assert_stops(nobody.launch(&reject), &["cannot consume", "right to read"]);

    reader.launch(&reject).wait_for("end 1");
}

#[test]
#[ignore = "needs a broker"]
fn a_right_to_write_on_the_default_exchange_is_named_for_a_declaration_and_for_a_copy() {
    let fixture = Fixture::shared();
    let user = User::new(&fixture, ["^Q", "^Q", "^Q"]);
    let right = "write on exchange \"amq.default\"";
    assert_stops(user.launch(&[NO_RETRIES]), &[right, "topology = \"external\""]);

    fixture.client.declare(&fixture.queue);
    let drill = user.launch(&[EXTERNAL, NO_RETRIES]).ready();
    fixture.send([doing(1, "dead_letter")]);
    drill.wait_for_log(right);

    assert_eq!(fixture.settled(), []);
    fixture.broker.ctl(&["eval", &user.granting(["^Q", ".*", "^Q"])]);
    fixture.wait_for_depth(&fixture.dlq, 1);
}

#[test]
#[ignore = "needs a broker"]
fn without_the_right_to_restore_the_dead_letter_queue_it_waits_for_that_and_loses_no_drop() {
    let fixture = Fixture::shared();
    let settings = [
        ONE_RETRY,
        "service.topology_check_interval = '200ms'",
        "connection.max_reconnect_backoff = '200ms'",
    ];
    fixture.drill(&settings).stop();
    let drill = User::new(&fixture, ["", "^amq.default$", "^Q$"]).launch(&settings).ready();
    fixture.send([failing_until(1, 2)]);
    eventually("it is retried", || drill.count("end 1") == 2);

    fixture.client.delete(&fixture.dlq);
    drill.wait_for("not_ready");
    fixture.send([doing(2, "drop")]);
    fixture.client.declare(&fixture.dlq);

    assert_eq!(fixture.take(&fixture.dlq).each_ref().map(id_of), [2]);
    assert_says(&drill.log(), &["has vanished", "does not exist, and cannot be declared"]);
}

/// A service that checks its topology often, whose user may have this many channels in all.
fn with_max_channels(fixture: &Fixture, most: u32) -> Drill {
    let (user, limits) = (User::new(fixture, [".*"; 3]), format!(r#"{{"max-channels":{most}}}"#));
    fixture.broker.ctl(&["set_user_limits", &user.1, &limits]);
    user.launch(&[NO_RETRIES, "service.topology_check_interval = '200ms'"]).ready()
}

#[test]
#[ignore = "needs a broker"]
fn a_check_that_the_users_limit_on_channels_refuses_ends_the_connection_only_once() {
    let fixture = Fixture::shared();
    let drill = with_max_channels(&fixture, 1);

    drill.wait_for_log("vanished queues are no longer looked for");
    eventually("it is ready again", || drill.count("ready") == 2);
    sleep(Duration::from_secs(1));

    assert_eq!(drill.events(), ["ready", "not_ready", "ready"]);
}

#[test]
#[ignore = "needs a broker"]
fn the_check_gives_up_a_channel_that_a_copy_needs() {
    let fixture = Fixture::shared();
    let drill = with_max_channels(&fixture, 2);
    fixture.client.delete(&fixture.dlq);
    eventually("the check has its channel", || fixture.client.exists(&fixture.dlq));

    fixture.send([doing(1, "dead_letter")]);

    assert_eq!(fixture.take(&fixture.dlq).each_ref().map(id_of), [1]);
    // The check says so at its next turn, which can come after the copy has got through.
    drill.wait_for_log("vanished queues are no longer looked for");
    assert_says(&drill.log(), &["number of channels"]);
}

#[test]
#[ignore = "needs a broker"]
fn a_vhost_with_too_few_queues_is_named_and_only_buckets_for_priority_are_done_without() {
    let fixture = Fixture::shared();
    let vhost = fixture.broker.name("small");
    let script = format!(
        r#"V = <<{vhost:?}>>, ok = rabbit_vhost:add(V, <<"test">>),
        ok = rabbit_auth_backend_internal:set_permissions(
            <<"guest">>, V, <<".*">>, <<".*">>, <<".*">>, <<"test">>),
        ok = rabbit_vhost_limit:set(V, [{{<<"max-queues">>, 3}}], <<"test">>)."#
    );
    fixture.broker.ctl(&["eval", &script]);
    let launch = |lines| Drill::launch(&fixture.toml(lines).replace("%2f", &vhost), &[]);

    let drill = launch(&["max_priority = 9", ONE_RETRY]).ready();
    assert_says(&drill.log(), &[".retry.100.high\" cannot be used", "retry.keep_priority"]);

    assert_stops(launch(&["max_priority = 9"]), &["queue limit", "max-queues", "fewer distinct"]);
    drop(drill);
    fixture.broker.ctl(&["delete_vhost", &vhost]);
}
