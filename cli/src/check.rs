//! `leveret check`: shows what a config would do, without connecting.

use std::path::PathBuf;
use std::slice;

use leveret::inspect::{InspectedQueue, Inspection, per_second};
use leveret_core::machine::OnFailure;
use leveret_core::port::Request;
use serde::Serialize;

use crate::exit::{Exit, Failure};
use crate::fields::{self, Millis, Object, count, size};
use crate::output::{Output, Text, object};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The service's TOML file
    #[arg(value_parser = crate::path())]
    config: PathBuf,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    deny_warnings: bool,
}

pub(crate) fn run(arguments: &Arguments, output: Output) -> Result<Exit, Failure> {
    let mut config = crate::inspect(&crate::load(&arguments.config)?)?;
    // This is only a warning, because the TLS files may exist only where the service runs.
    config.warnings.extend(config.tls_error.take().map(|error| format!("on this host, {error}")));
    output.report(json(&config), |text| write(&config, text))?;
    Ok(Exit::done_if(config.warnings.is_empty() || !arguments.deny_warnings))
}

fn json(config: &Inspection) -> impl Serialize {
    let recorder = config.queues.first().and_then(|queue| queue.recorder.as_ref());
    object! {
        brokers: Vec::from_iter(config.endpoints.iter().map(|broker| object! {
            address: broker.to_string(),
            vhost: &broker.vhost,
            user: &broker.username,
            tls: broker.tls.is_some(),
        })),
        queues: Vec::from_iter(config.queues.iter().map(queue_json)),
        body_memory_bytes: config.queues.iter().map(body_memory_bytes).sum::<u64>(),
        retention: Retention::of(&config.queues),
        flight_recorder: recorder.map(|(bytes, file)| object! {
            bytes: bytes,
            file: file.to_string_lossy(),
        }),
        warnings: &config.warnings,
    }
}

fn queue_json(queue: &InspectedQueue) -> impl Serialize {
    let plan = &queue.plan;
    object! {
        name: &queue.name,
        topology: topology(queue),
        concurrency: plan.concurrency,
        prefetch_count: plan.prefetch_count,
        delivery_buffer_capacity: plan.buffer_capacity,
        max_message_size_bytes: plan.max_message_bytes,
        handler_timeout_ms: plan.timeouts.handler.map(Millis),
        single_active_consumer: plan.single_active_consumer,
        partitioned: plan.keyed,
        rate_limit: plan.rate_limit.map(per_second),
        rate_burst: plan.rate_limit.map(|rate| rate.burst),
        breaker: plan.breaker.map(|breaker| object! {
            failures: breaker.failures,
            pause_ms: Millis(breaker.pause),
            max_pause_ms: Millis(breaker.max_pause),
        }),
        on_failure: plan.on_failure,
        retry: object! {
            attempts: retries(queue),
            delays_ms: Vec::from_iter(retry_delays(queue)),
            horizon_ms: queue.retry_horizon.map(Millis),
        },
        body_memory_bytes: body_memory_bytes(queue),
        retention: Retention::of(slice::from_ref(queue)),
        declares: Vec::from_iter(queue.declarations.iter().filter_map(Declaration::of)),
    }
}

fn write(config: &Inspection, text: &mut Text) {
    if config.endpoints.is_empty() {
        text.line("no broker is named, so the service will need AMQP_URL");
    }
    for broker in &config.endpoints {
        let (vhost, user) = (&broker.vhost, &broker.username);
        let tls = if broker.tls.is_some() { ", TLS" } else { "" };
        text.line(format_args!("broker {broker}, vhost {vhost:?}, user {user:?}{tls}"));
    }
    config.queues.iter().for_each(|queue| write_queue(queue, text));

    let memory = size(config.queues.iter().map(body_memory_bytes).sum());
    let recorder = config.queues.first().and_then(|queue| queue.recorder.as_ref());
    let recorder = recorder.map(|(bytes, file)| {
        format!("{} for each queue, written to {:?}", size(*bytes as u64), file.to_string_lossy())
    });
    let facts = [
        ("body memory", Some(format!("up to {memory} in each replica"))),
        ("retention", Some(Retention::of(&config.queues).describe())),
        ("flight recorder", recorder),
    ];
    text.paragraph(format_args!("in all, {}", count(config.queues.len() as u64, "queue")));
    text.facts("  ", facts);
    config.warnings.iter().for_each(|warning| text.line(format_args!("warning: {warning}")));
}

fn write_queue(queue: &InspectedQueue, text: &mut Text) {
    let (plan, max_body) = (&queue.plan, size(queue.plan.max_message_bytes));
    let limits = format!(
        "concurrency {}, prefetch {}, buffer {}, bodies up to {max_body}",
        plan.concurrency, plan.prefetch_count, plan.buffer_capacity,
    );
    let rate = plan.rate_limit.map(|it| format!("{} a second, burst {}", per_second(it), it.burst));
    let breaker = plan.breaker.map(|breaker| {
        let (pause, max_pause) = (Millis(breaker.pause), Millis(breaker.max_pause));
        let failures = count(breaker.failures.get(), "failure");
        format!("after {failures} in a row, pauses for {pause} to {max_pause}")
    });
    let on_failure = if plan.on_failure == OnFailure::Reject { "reject" } else { "handoff" };
    let delays = Vec::from_iter(retry_delays(queue).map(|delay| delay.to_string())).join(", ");
    let retries = match retries(queue) {
        Some(0) => "no retries".into(),
        Some(1) => format!("1 retry, with delays of {delays}"),
        Some(retries) => format!("{retries} retries, with delays of {delays}"),
        None => format!("retries with delays of {delays}"),
    };
    let horizon = queue.retry_horizon.map(|sum| format!("{} of delays at most", Millis(sum)));
    let facts = [
        ("limits", Some(limits)),
        ("handler timeout", plan.timeouts.handler.map(|timeout| Millis(timeout).to_string())),
        ("rate limit", rate),
        ("breaker", breaker),
        ("order", plan.keyed.then(|| "by key".into())),
        ("consumers", plan.single_active_consumer.then(|| "one active at a time".into())),
        ("on failure", Some(format!("{on_failure}, {retries}"))),
        ("retry horizon", horizon.or(Some("without end".into()))),
        ("body memory", Some(format!("up to {}", size(body_memory_bytes(queue))))),
        ("retention", Some(Retention::of(slice::from_ref(queue)).describe())),
    ];
    let declarations = queue.declarations.iter().filter_map(Declaration::of);
    let rows = Vec::from_iter(declarations.map(Declaration::row));
    text.paragraph(format_args!("queue {:?}, {}", queue.name, topology(queue)));
    text.facts("  ", facts);
    text.line(if rows.is_empty() { "  declares nothing" } else { "  declares" });
    text.table("    ", &rows);
}

fn topology(queue: &InspectedQueue) -> &'static str {
    if queue.plan.managed { "managed" } else { "external" }
}

fn body_memory_bytes(InspectedQueue { plan, .. }: &InspectedQueue) -> u64 {
    u64::from(plan.prefetch_count.get()) * plan.max_message_bytes
}

/// `None` if the queue's retries never run out.
fn retries(queue: &InspectedQueue) -> Option<u16> {
    queue.retry_horizon.map(|_| queue.plan.retries)
}

fn retry_delays(queue: &InspectedQueue) -> impl Iterator<Item = Millis> {
    queue.plan.ladder.delays().filter(|_| retries(queue) != Some(0)).map(|(_, delay)| Millis(delay))
}

/// The summed limits of some declared queues. A sum is absent if one queue has no such limit.
#[derive(Serialize)]
struct Retention {
    queues: u64,
    messages: Option<u64>,
    bytes: Option<u64>,
}

impl Retention {
    fn of(queues: &[InspectedQueue]) -> Self {
        let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        let mut sum = Self { queues: 0, messages: Some(0), bytes: Some(0) };
        for request in queues.iter().flat_map(|queue| &queue.declarations) {
            let Request::DeclareQueue { arguments, .. } = request else { continue };
            let [messages, bytes] = leveret::inspect::retention(arguments);
            sum.queues += 1;
            (sum.messages, sum.bytes) = (add(sum.messages, messages), add(sum.bytes, bytes));
        }
        sum
    }

    fn describe(&self) -> String {
        let limits = [self.messages.map(|most| count(most, "message")), self.bytes.map(size)];
        let queues = count(self.queues, "declared queue");
        match &*Vec::from_iter(limits.into_iter().flatten()).join(" and ") {
            "" => format!("unbounded, in {queues}"),
            limits => format!("up to {limits}, in {queues}"),
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "what", rename_all = "snake_case")]
enum Declaration {
    Queue { name: String, arguments: Object },
    Exchange { name: String, kind: String, arguments: Object },
    Binding { exchange: String, key: String, arguments: Object },
}

impl Declaration {
    /// `None` for a request that only checks, as those for the broker's own exchanges do.
    fn of(request: &Request) -> Option<Self> {
        Some(match request.clone() {
            Request::DeclareQueue { name, arguments } => {
                Self::Queue { name, arguments: fields::table(&arguments) }
            }
            Request::DeclareExchange { name, kind, arguments } => {
                Self::Exchange { name, kind, arguments: fields::table(&arguments) }
            }
            Request::Bind { exchange, key, arguments, .. } => {
                Self::Binding { exchange, key, arguments: fields::table(&arguments) }
            }
            _ => return None,
        })
    }

    fn row(self) -> [String; 3] {
        let (what, name, detail, arguments) = match self {
            Self::Queue { name, arguments } => ("queue", name, None, arguments),
            Self::Exchange { name, kind, arguments } => ("exchange", name, Some(kind), arguments),
            Self::Binding { exchange, key, arguments } => {
                ("binding", exchange, Some(format!("key {key:?}")), arguments)
            }
        };
        let pairs = arguments.iter().map(|(name, value)| format!("{name}={value}"));
        let details = Vec::from_iter(detail.into_iter().chain(pairs));
        [what.into(), format!("{name:?}"), details.join(" ")]
    }
}
