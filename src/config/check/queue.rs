//! One `[[queue]]` entry.

use std::time::Duration;

use leveret_core::consumer::{DEFAULT_DELIVERY_LIMIT, OnFailure, Settings};
use leveret_core::message::MAX_SHORT_STRING_BYTES;
use leveret_core::topology;

use super::Checked;
use super::binding::{self, Exchanges};
use super::reader::{Read, Reader};
use super::{DAY, HOUR, MAX_MESSAGE_BYTES, MILLISECOND, arguments, intake, retry};
use crate::broker::copy::HIGHEST_NORMAL_PRIORITY;
use crate::broker::replica_queue;
use crate::broker::topology::{BROKER_PREFIX, Budget, Layout, MAX_DELIVERY_LIMIT, Managed};
use crate::config::given::Given;
use crate::config::{Lifetime, Partitioner, QueueSpec, QueueType, ServiceSpec, Topology};

pub(super) const KEYS: &[&str] = &[
    "name",
    "concurrency",
    "prefetch_count",
    "delivery_buffer_capacity",
    "max_message_size_bytes",
    "handler_timeout",
    "slow_handler_after",
    "recovery_grace",
    "type",
    "delivery_limit",
    "max_priority",
    "topology",
    "lifetime",
    "isolate_crashes",
    "on_failure",
    "bindings",
    "arguments",
    "single_active_consumer",
    "partition_by",
    "rate_limit",
    "rate_burst",
    "paused",
    "breaker",
    "retry",
    "retention",
];
const DEFAULT_SLOW_HANDLER_AFTER: Duration = Duration::from_secs(30);
const ON_EXTERNAL: &str = "with topology = \"external\", where Leveret does not declare the queue";

/// The spec's settings are complete, but for what the handler decides.
pub(super) fn check(
    queue: &Reader<'_>,
    name: &str,
    service: &ServiceSpec,
    exchanges: &mut Exchanges,
) -> Checked<QueueSpec> {
    if name.starts_with(BROKER_PREFIX) {
        return Err(queue.refuse("name", "the broker reserves names that start with \"amq.\""));
    }
    let types = [QueueType::Classic, QueueType::Quorum];
    let queue_type = queue.either("type", types.map(|option| (option.name(), option)))?;
    let topologies = [Topology::Managed, Topology::External];
    let topology = queue.either("topology", topologies.map(|option| (option.name(), option)))?;
    let policies = [("handoff", OnFailure::Handoff), ("reject", OnFailure::Reject)];
    let on_failure = queue.either("on_failure", policies)?;
    let partition = partition(queue)?;
    let lifetimes = [Lifetime::Durable, Lifetime::Replica];
    let lifetime = queue.either("lifetime", lifetimes.map(|option| (option.name(), option)))?;
    let is_per_replica = lifetime == Lifetime::Replica;
    let (timeouts, max_delay) = (service.timeouts, service.delays.most);
    let mut settings = Settings { on_failure, timeouts, max_delay, ..Settings::default() };
    let total_retry_delay = retry::check(queue, &mut settings)?;
    limits(queue, &mut settings)?;
    // No bucket could lead back to a replica's queue, so its retries wait in place as keyed ones do.
    settings.keyed = partition.is_some() || is_per_replica && on_failure == OnFailure::Handoff;
    settings.single_active_consumer = queue.flag("single_active_consumer")?.unwrap_or(false);
    settings.managed = topology == Topology::Managed;
    // A long handler_timeout says that long handlers are expected.
    let slow_handler_after = queue.duration("slow_handler_after", MILLISECOND..=DAY)?.unwrap_or(
        DEFAULT_SLOW_HANDLER_AFTER.max(settings.timeouts.handler.unwrap_or_default() / 2),
    );
    if queue.flag("isolate_crashes")? == Some(true) {
        settings.isolation = Some(slow_handler_after);
        check_isolation(queue, &settings, is_per_replica)?;
    }

    let layout = layout(queue, name, queue_type, &settings, exchanges)?;
    if is_per_replica {
        check_replica_queue(queue, &layout, &settings)?;
    }
    refuse_long_names(queue, &layout)?;
    // An external queue may be a quorum queue, whatever its `type` says.
    settings.delivery_limit = match &layout.managed {
        Some(managed) => managed.delivery_limit.and_then(|limit| limit.try_into().ok()),
        None => Some(DEFAULT_DELIVERY_LIMIT),
    };
    let (declarations, parts): (Vec<_>, _) = layout.declarations().into_iter().unzip();
    settings.declarations = u16::try_from(declarations.len()).expect("bindings are bounded");
    Ok(QueueSpec {
        name: name.into(),
        settings,
        topology: topology::Topology::new(layout.declarations()),
        declarations,
        parts,
        starts_paused: queue.flag("paused")?.unwrap_or(false),
        is_per_replica,
        slow_handler_after,
        total_retry_delay,
        dead_letter: layout.dead_letter_queue(),
        buckets: layout.buckets().collect(),
        suspects: layout.suspects(),
        layout,
        partition,
    })
}

fn check_isolation(queue: &Reader<'_>, settings: &Settings, is_per_replica: bool) -> Checked<()> {
    let conflicts = [
        (is_per_replica, "lifetime = \"replica\", whose messages go with the process anyway"),
        (
            settings.keyed,
            "partition_by, since later messages of a key would overtake one that is moved",
        ),
        (settings.single_active_consumer, "single_active_consumer, since moves change the order"),
        (
            settings.on_failure == OnFailure::Reject,
            "on_failure = \"reject\", which makes no copies",
        ),
        (settings.prefetch_count > settings.max_prefetch(), "prefetch_count above 4095"),
    ];
    refuse_conflicts(queue, "isolate_crashes", conflicts)
}

fn check_replica_queue(queue: &Reader<'_>, layout: &Layout, settings: &Settings) -> Checked<()> {
    let most = MAX_SHORT_STRING_BYTES - replica_queue::MAX_SUFFIX_BYTES;
    let is_unbound = layout.managed.as_ref().is_some_and(|managed| managed.routes.is_empty());
    let conflicts = [
        (!settings.managed, "topology = \"external\", since Leveret declares each replica's queue"),
        (layout.queue_type == QueueType::Quorum, "type = \"quorum\", which cannot be exclusive"),
        (settings.single_active_consumer, "single_active_consumer, since each has one consumer"),
        (
            is_unbound,
            "a queue that has no bindings, since only an exchange can reach a replica's queue",
        ),
        (layout.name.len() > most, &format!("a name of more than {most} bytes")),
    ];
    refuse_conflicts(queue, "lifetime", conflicts)
}

fn refuse_conflicts(queue: &Reader<'_>, key: &str, conflicts: [(bool, &str); 5]) -> Checked<()> {
    match conflicts.into_iter().find(|&(is_there, _)| is_there) {
        Some((_, other)) => Err(queue.refuse(key, format!("cannot be used with {other}"))),
        None => Ok(()),
    }
}

fn limits(queue: &Reader<'_>, settings: &mut Settings) -> Checked<()> {
    settings.concurrency = intake::concurrency(queue)?.unwrap_or(settings.concurrency);
    settings.prefetch_count = intake::prefetch_count(queue)?.unwrap_or(settings.prefetch_count);
    settings.rate_limit = intake::rate(queue)?;
    settings.breaker = intake::breaker(queue)?;
    settings.buffer_capacity = queue
        .up_to("delivery_buffer_capacity", settings.prefetch_count.get())
        .map_err(|error| error.with_note(", the prefetch_count"))?
        .unwrap_or(settings.prefetch_count);
    settings.max_message_bytes = queue
        .count("max_message_size_bytes", 1..=MAX_MESSAGE_BYTES)?
        .unwrap_or(settings.max_message_bytes);
    let timeouts = &mut settings.timeouts;
    timeouts.handler = queue.duration("handler_timeout", MILLISECOND..=DAY)?;
    timeouts.recovery_grace =
        queue.duration("recovery_grace", Duration::ZERO..=HOUR)?.unwrap_or(timeouts.recovery_grace);
    Ok(())
}

fn partition(queue: &Reader<'_>) -> Read<Partitioner> {
    let allowed = "\"routing_key\" or \"header:NAME\", where NAME has 1 to 255 bytes and no space \
                   at either end";
    queue.read("partition_by", allowed, |given| match given {
        Given::Partitioner(function) => Some(function.clone()),
        _ => Partitioner::parse(given.as_text()?),
    })
}

fn layout(
    queue: &Reader<'_>,
    name: &str,
    queue_type: QueueType,
    settings: &Settings,
    exchanges: &mut Exchanges,
) -> Checked<Layout> {
    let retention = queue.table("retention")?.only(&["main", "retry_bucket", "dead_letter"])?;
    let managed = if settings.managed {
        Some(Managed {
            budget: budget(&retention, "main")?,
            delivery_limit: delivery_limit(queue, queue_type)?,
            max_priority: max_priority(queue, queue_type)?,
            single_active_consumer: settings.single_active_consumer,
            arguments: arguments::of_queue(queue)?,
            routes: binding::check(queue, name, exchanges)?,
        })
    } else {
        queue.without(&["bindings", "arguments", "delivery_limit", "max_priority"], ON_EXTERNAL)?;
        retention.without(&["main"], ON_EXTERNAL)?;
        None
    };
    let dead_letter = if settings.managed || settings.on_failure == OnFailure::Handoff {
        Some(budget(&retention, "dead_letter")?)
    } else {
        let because = "on an external queue with on_failure = \"reject\", which has no .dlq queue";
        retention.without(&["dead_letter"], because)?;
        None
    };
    let retry = queue.table("retry")?;
    let bucket_delays = match why_no_buckets(queue, settings) {
        Some(because) => {
            retry.without(&["keep_priority"], because)?;
            retention.without(&["retry_bucket"], because).map(|()| Vec::new())?
        }
        None => settings.retry_delays.buckets().map(|(_, delay)| delay).collect(),
    };
    let max_priority = managed.as_ref().and_then(|managed| managed.max_priority);
    let has_high_priorities = max_priority > Some(HIGHEST_NORMAL_PRIORITY.into());
    Ok(Layout {
        name: name.into(),
        queue_type,
        managed,
        dead_letter,
        bucket_delays,
        bucket_budget: budget(&retention, "retry_bucket")?,
        keeps_priority: retry.flag("keep_priority")?.unwrap_or(has_high_priorities),
        needs_counts: settings.keyed && settings.single_active_consumer,
        isolates_crashes: settings.isolation.is_some(),
    })
}

fn why_no_buckets(queue: &Reader<'_>, settings: &Settings) -> Option<&'static str> {
    if settings.on_failure == OnFailure::Reject {
        Some("with on_failure = \"reject\", which has no buckets")
    } else if settings.keyed && queue.section.get("partition_by").is_none() {
        Some("with lifetime = \"replica\", whose retries wait in place and not in buckets")
    } else if settings.keyed {
        Some("with partition_by, whose retries wait in place and not in buckets")
    } else if settings.retries == 0 {
        Some("with retry.attempts = 0")
    } else {
        None
    }
}

fn delivery_limit(queue: &Reader<'_>, queue_type: QueueType) -> Read<i64> {
    if queue_type == QueueType::Classic {
        queue.without(&["delivery_limit"], "on a classic queue: set type = \"quorum\"")?;
        return Ok(None);
    }
    let limit = queue.count("delivery_limit", 1..=MAX_DELIVERY_LIMIT)?;
    Ok(limit.or(Some(DEFAULT_DELIVERY_LIMIT.into())))
}

fn max_priority(queue: &Reader<'_>, queue_type: QueueType) -> Read<i64> {
    if queue_type == QueueType::Quorum {
        queue.without(&["max_priority"], "on a quorum queue: set type = \"classic\"")?;
    }
    queue.count("max_priority", 1..=255)
}

fn budget(retention: &Reader<'_>, key: &str) -> Checked<Budget> {
    let limit = retention.table(key)?.only(&["messages", "bytes"])?;
    Ok(Budget {
        messages: limit.count("messages", 1..=i64::MAX)?,
        bytes: limit.count("bytes", 1..=i64::MAX)?,
    })
}

fn refuse_long_names(queue: &Reader<'_>, layout: &Layout) -> Checked<()> {
    let companions =
        layout.dead_letter_queue().into_iter().chain(layout.buckets()).chain(layout.suspects());
    match companions.map(|queue| queue.name).max_by_key(String::len) {
        Some(longest) if longest.len() > MAX_SHORT_STRING_BYTES => {
            let (bytes, suffix) = (layout.name.len(), &longest[layout.name.len()..]);
            let most = MAX_SHORT_STRING_BYTES - suffix.len();
            let why = format!(
                "has {bytes} bytes and may have {most}, so that it fits 255 with {suffix:?} added"
            );
            Err(queue.refuse("name", why))
        }
        _ => Ok(()),
    }
}
