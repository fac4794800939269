use std::time::Duration;

use leveret_core::consumer::{RetryDelays, Settings};

use super::{handler, resolve, spec, with};
use crate::config::{
    Binding, Breaker, Config, FlightRecorder, Limit, OnFailure, Partition, Queue, QueueType,
    Retention, Retry, Subscribed, Topology,
};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn a_handler_with_no_entry_gets_the_defaults() {
    let resolved = resolve(&Config::new()).unwrap();
    let expected = Settings { declarations: 5, delivery_limit: None, ..Settings::default() };
    assert_eq!(resolved.queues[0].settings, expected);
    assert_eq!(resolved.heartbeat, secs(30));
    assert_eq!((resolved.endpoints, resolved.warnings), (vec![], vec![]));
}

const EVERY_KEY: &str = "
    service.shutdown_timeout = '6s'
    service.flight_recorder = { bytes = 5000, file = 'f' }
    [connection]
    publish_window = 7
    max_reply_size_bytes = 9
    url = ['amqp://a', 'amqp://b']
    heartbeat = '1s'
    step_timeout = '2s'
    confirm_timeout = '3s'
    reconnect_backoff = '4s'
    max_reconnect_backoff = '5s'
    [[queue]]
    name = 'a'
    concurrency = 2
    prefetch_count = 8
    delivery_buffer_capacity = 4
    max_message_size_bytes = 1_000
    handler_timeout = '7s'
    recovery_grace = '8s'
    type = 'quorum'
    delivery_limit = 5
    single_active_consumer = true
    arguments.x-message-ttl = 9
    bindings = [{ exchange = 'e', kind = 'headers', arguments.a = 'b', exchange_arguments.c = 'd' }]
    retry = { attempts = 2, backoff = '1s', max_backoff = '2s', jitter = 0.25 }
    retention = { main.messages = 1, retry_bucket.bytes = 2, dead_letter.messages = 3 }
    [[queue]]
    name = 'b'
    rate_limit = 4
    rate_burst = 3
    breaker = { failures = 2, pause = '1s', max_pause = '9s' }
    topology = 'external'
    on_failure = 'reject'
    partition_by = 'header:id'
    retry.delays = ['3s']
    [[queue]]
    name = 'c'
    max_priority = 3";

fn every_call() -> Config {
    let retention = Retention::new()
        .main(Limit::new().messages(1))
        .retry_bucket(Limit::new().bytes(2))
        .dead_letter(Limit::new().messages(3));
    let a = Queue::new("a")
        .concurrency(2)
        .prefetch_count(8)
        .delivery_buffer_capacity(4)
        .max_message_size_bytes(1_000)
        .handler_timeout(secs(7))
        .recovery_grace(secs(8))
        .queue_type(QueueType::Quorum)
        .delivery_limit(5)
        .single_active_consumer(true)
        .argument("x-message-ttl", 9_i64)
        .binding(Binding::headers("e").argument("a", "b").exchange_argument("c", "d"))
        .retry(Retry::new().attempts(2).backoff(secs(1)).max_backoff(secs(2)).jitter(0.25))
        .retention(retention);
    let b = Queue::new("b")
        .rate_limit(4)
        .rate_burst(3)
        .breaker(Breaker::new().failures(2).pause(secs(1)).max_pause(secs(9)))
        .topology(Topology::External)
        .on_failure(OnFailure::Reject)
        .partition_by(Partition::header("id"))
        .retry(Retry::new().delays([secs(3)]));
    Config::new()
        .urls(["amqp://a", "amqp://b"])
        .heartbeat(secs(1))
        .step_timeout(secs(2))
        .confirm_timeout(secs(3))
        .reconnect_backoff(secs(4))
        .max_reconnect_backoff(secs(5))
        .shutdown_timeout(secs(6))
        .flight_recorder(FlightRecorder::new().bytes(5000).file("f"))
        .publish_window(7)
        .max_reply_size_bytes(9)
        .queue(a)
        .queue(b)
        .queue(Queue::new("c").max_priority(3))
}

#[test]
fn every_key_reaches_the_plan_and_means_the_same_as_its_builder_call() {
    let [file, built] = [Config::from_toml(EVERY_KEY).unwrap(), every_call()]
        .map(|config| config.resolve(&["c", "a", "b"].map(handler), None).unwrap());
    assert_eq!(format!("{file:?}"), format!("{built:?}"));

    assert!(file.queues.iter().map(|queue| &queue.name).eq(["c", "a", "b"]));
    let (a, b, t) = (&file.queues[1].settings, &file.queues[2].settings, file.timeouts);
    let waits = [file.heartbeat, t.step, t.confirm, t.backoff, t.max_backoff, t.shutdown];
    assert_eq!(waits, [1, 2, 3, 4, 5, 6].map(secs));
    assert_eq!([a.concurrency, a.prefetch_count, a.buffer_capacity].map(u16::from), [2, 8, 4]);
    let (rate, breaker) = (b.rate_limit.unwrap(), b.breaker.unwrap());
    assert_eq!((rate.interval, rate.burst.get()), (Duration::from_millis(250), 3));
    assert_eq!((breaker.failures.get(), breaker.pause, breaker.max_pause), (2, secs(1), secs(9)));
    let recorder = file.recorder.as_ref().unwrap();
    assert_eq!((recorder.0, recorder.1.to_str()), (5000, Some("f")));
    assert_eq!((file.publish_window.get(), file.max_reply_bytes), (7, 9));
    assert_eq!((a.timeouts.handler, a.timeouts.recovery_grace), (Some(secs(7)), secs(8)));
    assert_eq!(
        (a.max_message_bytes, a.single_active_consumer, a.timeouts.step),
        (1000, true, t.step)
    );
    assert_eq!((b.managed, b.keyed, b.on_failure), (false, true, OnFailure::Reject));
}

#[test]
fn a_builders_bad_value_is_reported_like_a_files() {
    let refusal = |queue| resolve(&Config::new().queue(queue)).unwrap_err().to_string();
    assert_eq!(
        refusal(Queue::new("q").prefetch_count(70_000)),
        r#"queue "q": prefetch_count = 70000: must be a whole number from 1 to 4096"#,
    );
    assert!(refusal(Queue::new("q").handler_timeout(Duration::MAX)).ends_with("to \"1day\""));
}

#[test]
fn each_retry_has_its_delay() {
    for (toml, retries, delays_ms, jitter) in [
        ("retry.attempts = 0", 0, &[5_000][..], 0),
        ("retry.attempts = 6", 6, &[5_000, 10_000, 20_000, 40_000, 60_000, 60_000], 0),
        ("retry.backoff = '2m'", 3, &[120_000; 3], 0),
        ("retry.max_backoff = '1s'", 3, &[1_000; 3], 0),
        ("retry.delays = ['60s', '1s']", 2, &[60_000, 1_000], 0),
        ("retry = { delays = ['1s', '2s'], attempts = 3 }", 3, &[1_000, 2_000, 2_000], 0),
        ("retry = { delays = ['30d'], jitter = 0.5 }", 1, &[2_592_000_000], 500),
        ("on_failure = 'reject'", 3, &[5_000, 10_000, 20_000, 40_000, 60_000], 0),
    ] {
        let settings = spec(toml).settings;
        let retry_delays = RetryDelays::new(delays_ms, jitter).unwrap();
        assert_eq!((settings.retries, settings.retry_delays), (retries, retry_delays), "{toml}");
    }
}

#[test]
fn queues_and_handlers_must_pair_up() {
    let refusal = |handlers: &[_]| with("").resolve(handlers, None).unwrap_err().to_string();
    assert!(refusal(&[]).contains("has no handler"));
    assert!(refusal(&[handler("r")]).contains("\"q\" is configured but has no handler"));
    assert!(refusal(&["q", "amq.r"].map(handler)).contains("reserves"));
}

#[test]
fn a_batch_must_fit_the_buffer() {
    let batch = |size, wait| {
        let handler =
            Subscribed { queue: "q".into(), batch: Some((size, wait)), confirm_replies: false };
        Config::new().resolve(&[handler], None).map_err(|error| error.to_string())
    };
    let settings = batch(10, secs(1)).unwrap().queues.remove(0).settings;
    assert_eq!(
        (settings.batch.size.get(), settings.batch.wait, settings.confirm_replies),
        (10, secs(1), false)
    );
    for size in [0, 11, 65_537] {
        let expected = format!("batch size = {size}: must be from 1 to 10");
        assert!(batch(size, secs(1)).unwrap_err().contains(&expected));
    }
    assert!(batch(1, Duration::MAX).unwrap_err().contains("from 0s to 1h"));
}

#[test]
fn a_url_is_taken_apart_and_a_bare_slash_is_the_default_vhost() {
    let endpoint = |url| resolve(&Config::new().url(url)).unwrap().endpoints.remove(0);
    let full = endpoint("amqp://me:p%2f%40ss@[::1]:5673/shop");
    assert_eq!((&*full.username, full.password.expose()), ("me", "p/@ss"));
    assert_eq!((&*full.host, full.port, &*full.vhost), ("::1", 5673, "shop"));
    for url in ["amqp://h", "amqp://h/", "amqp://h/%2f", "amqp://h/?heartbeat=5", "amqp://h/\r\n"] {
        assert_eq!(endpoint(url).vhost, "/");
    }
}

#[test]
fn the_environment_counts_only_when_the_config_names_no_broker() {
    let with_env = |config: Config, url| config.resolve(&[handler("q")], Some(url));
    assert_eq!(with_env(Config::new(), "amqp://env").unwrap().endpoints[0].host, "env");
    assert_eq!(with_env(Config::new().url("amqp://own"), "?").unwrap().endpoints[0].host, "own");
    assert_eq!(with_env(Config::new(), "").unwrap().endpoints, []);
    assert!(with_env(Config::new(), "?").unwrap_err().to_string().starts_with("AMQP_URL: "));
    assert!(
        with_env(Config::new(), "")
            .unwrap()
            .check_brokers()
            .unwrap_err()
            .to_string()
            .contains("connection.url")
    );
}

#[test]
fn the_urls_heartbeat_holds_unless_the_config_has_one() {
    let config = Config::new().url("amqp://h?heartbeat=5");
    assert_eq!(resolve(&config).unwrap().heartbeat, secs(5));

    let overridden = resolve(&config.heartbeat(secs(9))).unwrap();
    assert_eq!(overridden.heartbeat, secs(9));
    assert!(overridden.warnings[0].contains("overrides heartbeat=5"));
}

#[test]
fn an_unwise_setting_warns_and_its_wise_neighbour_does_not() {
    let keyed = "partition_by = 'routing_key'";
    for (wise, unwise, expected) in [
        ("concurrency = 10", "concurrency = 11", "above prefetch_count = 10"),
        ("handler_timeout = '3m'", "handler_timeout = '4m'", "unacknowledged for 40m"),
        (keyed, &format!("{keyed}\nprefetch_count = 60"), "unacknowledged for 35m"),
        (keyed, &format!("{keyed}\non_failure = 'reject'"), "without end"),
        ("retry.backoff = '1h'", "retry.backoff = '1h'\non_failure = 'reject'", "for 1h"),
        ("type = 'quorum'", "type = 'quorum'\non_failure = 'reject'", "delivery limit"),
        ("topology = 'managed'", "topology = 'external'", "dead-letter route"),
        (
            "retention.dead_letter.bytes = 1\ntype = 'quorum'",
            "retention.dead_letter.bytes = 1",
            "lost",
        ),
    ] {
        assert_eq!(resolve(&with(wise)).unwrap().warnings, [""; 0]);
        let warnings = resolve(&with(unwise)).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{warnings:?}");
    }
}

#[test]
fn amqps_has_its_own_port_and_reads_no_file_until_a_real_broker_is_wanted() {
    let tls = crate::config::Tls::new().ca_file("absent.pem");

    let resolved = resolve(&Config::new().url("amqps://h").tls(tls)).unwrap();

    assert_eq!(resolved.endpoints[0].port, 5671);
    let cause = if cfg!(feature = "tls") { "cannot be read" } else { "needs Leveret's feature" };
    assert!(resolved.check_brokers().unwrap_err().to_string().contains(cause));
}

#[test]
fn a_recording_that_could_not_be_written_is_warned_of_or_refused_at_the_start() {
    let with_file =
        |path| resolve(&Config::new().flight_recorder(FlightRecorder::new().file(path)));

    let warning = "service.flight_recorder.file is in \"no/such\", which does not exist";
    assert_eq!(with_file("no/such/x.flight").unwrap().warnings, [warning]);
    assert_eq!(with_file("x.flight").unwrap().warnings, [""; 0]);
    assert!(with_file("C:\temp").unwrap_err().to_string().contains("in single quotes"));
}
