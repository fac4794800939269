use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret::config::{Queue, Retry};
use leveret::prelude::*;
use leveret::{Message, Subscription};
use leveret_sim::Sim;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::{Instrument, Level};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::SubscriberExt;

pub(crate) const FIRST: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
pub(crate) const SECOND: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

#[subscriber("q", reply = "out")]
async fn halve(n: u8) -> Result<u8, String> {
    tracing::info!("halving");
    assert!(n != 0, "nothing to halve");
    n.is_multiple_of(2).then_some(n / 2).ok_or(format!("{n} is odd"))
}

pub(crate) fn traced(n: u8, traceparent: &str) -> Message {
    let mut message = leveret_sim::json("q", &n);
    let headers = [("traceparent", traceparent), ("tracestate", "shop=7"), ("baggage", "a=1")];
    message.properties.headers.extend(headers.map(|(name, text)| (name.into(), text.into())));
    message
}

pub(crate) fn run(
    subscriber: fn() -> Subscription,
    messages: impl IntoIterator<Item = Message>,
) -> Sim {
    let config = || Config::new().queue(Queue::new("q").retry(Retry::new().attempts(1)));
    let mut sim = Sim::new();
    sim.declare_queue("out");
    sim.replicas(1, move || Service::new(config()).subscribe(subscriber));
    sim.run();
    sim.publish_messages(messages);
    sim.run();
    sim
}

#[derive(Clone, Debug, Default)]
struct Collector(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

fn under<T>(subscriber: impl Into<tracing::Dispatch>, story: impl FnOnce() -> T) -> T {
    let _only = crate::ONE_SERVICE.lock();
    tracing::dispatcher::with_default(&subscriber.into(), story)
}

/// Without the spans for sending, which `sending.rs` looks at.
fn collected<T>(story: impl FnOnce() -> T) -> (T, Vec<SpanData>) {
    collected_but_for("leveret::send", story)
}

pub(crate) fn collected_with_sends<T>(story: impl FnOnce() -> T) -> (T, Vec<SpanData>) {
    collected_but_for("no such target", story)
}

pub(crate) fn collected_but_for<T>(target: &str, story: impl FnOnce() -> T) -> (T, Vec<SpanData>) {
    let wanted = Targets::new().with_default(Level::TRACE).with_target(target, LevelFilter::OFF);
    let collector = Collector::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(collector.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let told = under(tracing_subscriber::registry().with(layer.with_filter(wanted)), story);
    (told, collector.0.lock().unwrap().clone())
}

pub(crate) fn logged(level: Level, story: impl FnOnce() -> Sim) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let format = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(level)
        .with_span_events(FmtSpan::CLOSE);
    under(format.with_writer(log.reopen().unwrap()).finish(), || drop(story()));
    std::fs::read_to_string(log).unwrap()
}

pub(crate) fn attribute(span: &SpanData, name: &str) -> Option<String> {
    let found = span.attributes.iter().find(|it| it.key.as_str() == name);
    found.map(|it| it.value.to_string())
}

pub(crate) fn traceparent(context: &SpanContext) -> String {
    format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags())
}

pub(crate) fn links(span: &SpanData) -> Vec<String> {
    span.links.iter().map(|link| traceparent(&link.span_context)).collect()
}

pub(crate) fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    message.properties.headers.get(name)?.as_str()
}

#[test]
fn a_deliverys_span_continues_the_messages_trace_and_its_reply_continues_the_span() {
    let mut request = traced(8, FIRST);
    request.properties.message_id = Some("m-1".into());
    let (sim, spans) = collected(|| run(halve, [request]));

    let [span] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!((&*span.name, &span.span_kind), ("process q", &SpanKind::Consumer));
    let parent = format!("00-{}-{}-01", span.span_context.trace_id(), span.parent_span_id);
    assert_eq!((parent, links(span)), (FIRST.into(), vec![FIRST.into()]));
    for (name, value) in [
        ("messaging.system", "rabbitmq"),
        ("messaging.operation.type", "process"),
        ("messaging.destination.name", "q"),
        ("messaging.message.id", "m-1"),
        ("messaging.rabbitmq.message.delivery_tag", "1"),
        ("leveret.outcome", "ack"),
    ] {
        assert_eq!(attribute(span, name).as_deref(), Some(value), "{name}");
    }
    assert_eq!((&span.status, attribute(span, "error.type")), (&Status::Unset, None));

    let reply = &sim.messages("out")[0];
    assert_eq!(header(reply, "traceparent"), Some(&*traceparent(&span.span_context)));
    assert_eq!(
        ["tracestate", "baggage"].map(|it| header(reply, it)),
        [Some("shop=7"), Some("a=1")]
    );
}

#[test]
fn what_a_handler_publishes_carries_the_span_that_it_is_in() {
    #[subscriber("q")]
    async fn forward(n: u8, cx: &Context) -> Result<(), leveret::PublishError> {
        let publishing = async { cx.publisher().publish(Publish::to_queue("out", n)).await };
        publishing.instrument(tracing::info_span!("forward")).await
    }
    let (sim, spans) = collected(|| run(forward, [traced(8, FIRST)]));

    let [inner, delivery] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!(inner.parent_span_id, delivery.span_context.span_id());
    let sent = &sim.messages("out")[0];
    assert_eq!(header(sent, "traceparent"), Some(&*traceparent(&inner.span_context)));
}

#[test]
fn each_try_is_a_failed_span_of_the_same_parent() {
    for (n, reason, error) in [(7, "error", "7 is odd"), (0, "panic", "nothing to halve")] {
        let (_, spans) = collected(|| run(halve, [traced(n, FIRST)]));

        let attempts: Vec<_> =
            spans.iter().flat_map(|it| attribute(it, "leveret.attempt")).collect();
        assert_eq!(attempts, ["1", "2"]);
        for span in &spans {
            assert_eq!((links(span), &span.status), (vec![FIRST.into()], &Status::error(error)));
            assert_eq!(attribute(span, "error.type").as_deref(), Some(reason));
        }
    }
}

#[test]
fn a_batch_has_one_span_with_a_link_to_each_member() {
    #[subscriber("q", batch = (2, Duration::from_secs(1)))]
    async fn sort(_: Batch<u8>) -> Vec<Outcome> {
        vec![Outcome::ack(), Outcome::drop()]
    }
    let (_, spans) = collected(|| run(sort, [traced(1, FIRST), traced(2, SECOND)]));

    let [span] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!(links(span), [FIRST, SECOND]);
    assert_eq!(span.parent_span_id, SpanId::INVALID);
    let told = ["messaging.batch.message_count", "leveret.outcome"].map(|it| attribute(span, it));
    assert_eq!(told, [Some("2".into()), Some("mixed".into())]);
}

#[test]
fn a_malformed_traceparent_starts_a_new_trace() {
    let (sim, spans) = collected(|| run(halve, [traced(8, &FIRST[1..])]));

    assert_eq!((spans[0].parent_span_id, links(&spans[0])), (SpanId::INVALID, vec![]));
    let reply = &sim.messages("out")[0];
    assert_eq!(header(reply, "traceparent"), Some(&*traceparent(&spans[0].span_context)));
    assert_eq!(header(reply, "tracestate"), None);
}

#[test]
fn a_trace_that_is_not_sampled_goes_on_and_is_not_exported() {
    let (sim, spans) = collected(|| run(halve, [traced(8, &FIRST.replace("-01", "-00"))]));

    let reply = &sim.messages("out")[0];
    let carried = header(reply, "traceparent").unwrap();
    assert!(carried.starts_with(&FIRST[..36]) && carried.ends_with("-00"), "{carried}");
    assert_eq!(spans, []);
}

#[test]
fn the_span_is_in_the_log_at_debug_and_not_at_info() {
    let line = |level| {
        let log = logged(level, || run(halve, [traced(8, FIRST)]));
        log.lines().find(|line| line.contains("halving")).unwrap().to_owned()
    };

    assert!(line(Level::DEBUG).contains(&format!("leveret.traceparent={FIRST:?}")));
    assert!(!line(Level::INFO).contains("delivery{"));
}

#[test]
fn text_from_a_message_stays_text_in_the_log() {
    #[subscriber("q")]
    async fn quote(text: String) -> Outcome {
        Outcome::dead_letter(text)
    }
    const TEXT: &str = "\x1b[2J\nforged\r\u{9b}";
    let mut message = leveret_sim::json("q", &TEXT);
    message.properties.message_id = Some(TEXT.into());
    message.properties.correlation_id = Some(TEXT.into());
    message.properties.headers.insert("x-leveret-original-exchange".into(), TEXT.into());
    message.properties.headers.insert("x-leveret-original-routing-key".into(), TEXT.into());
    let log = logged(Level::DEBUG, || run(quote, [message]));

    for field in ["messaging.message.id", "conversation_id", "routing_key", "status_description"] {
        assert!(log.contains(&format!("{field}={TEXT:?}")), "{field} in {log}");
    }
    assert!(!log.contains(['\x1b', '\r', '\u{9b}']) && !log.contains("\nforged"), "{log:?}");
}

#[test]
fn dead_letters_that_share_one_ack_each_get_their_line() {
    let log = logged(Level::ERROR, || {
        let mut sim = Sim::new();
        sim.replicas(1, || {
            let refuse =
                |id: u32| async move { leveret::Outcome::dead_letter(format!("bad {id}")) };
            leveret::Service::new(leveret::Config::new())
                .subscribe(leveret::Subscriber::new("q", refuse))
        });
        sim.publish("q", 1..=5);
        sim.run();
        sim
    });
    assert!((1..=5).all(|id| log.matches(&format!("bad {id}")).count() == 1), "{log}");
}
