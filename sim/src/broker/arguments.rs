//! What a queue's arguments mean, and when two declarations are the same.

use std::time::Duration;

use leveret_core::message::{Table, Value};
use leveret_core::port::Fault;

use super::Version;
use super::refusal::{inequivalent, precondition_failed, resource};

const QUEUE_TYPE: &str = "x-queue-type";
const DEFAULT_DELIVERY_LIMIT: i64 = 20;
pub(super) const OVERFLOWS: [&str; 3] = ["drop-head", "reject-publish", "reject-publish-dlx"];
pub(super) const STRATEGIES: [&str; 2] = ["at-most-once", "at-least-once"];

/// The arguments that a second declaration must repeat, in the order that they are compared.
const COMPARED: [&str; 12] = [
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-single-active-consumer",
    QUEUE_TYPE,
    "x-delivery-limit",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishAndDeadLetter,
}

pub(super) struct QueueSettings {
    pub(super) quorum: bool,
    pub(super) stream: bool,
    pub(super) expires: Option<Duration>,
    pub(super) ttl: Option<Duration>,
    pub(super) max_length: Option<u64>,
    pub(super) max_bytes: Option<u64>,
    pub(super) overflow: Overflow,
    pub(super) dead_letter_exchange: Option<String>,
    pub(super) dead_letter_key: Option<String>,
    pub(super) at_least_once: bool,
    pub(super) delivery_limit: Option<i64>,
    pub(super) max_priority: u8,
    pub(super) single_active_consumer: bool,
}

impl QueueSettings {
    pub(super) fn read(queue: &str, table: &Table, version: Version) -> Result<Self, Fault> {
        let arguments = Arguments { queue, table };
        let kind = arguments.choice(QUEUE_TYPE, &["classic", "quorum", "stream"])?;
        let kind = kind.unwrap_or("classic");
        let quorum = kind == "quorum";
        let foreign: &[&str] = match kind {
            "quorum" => &["x-max-priority", "x-queue-mode"],
            "stream" => &["x-expires", "x-message-ttl", "x-dead-letter-exchange", "x-max-length"],
            _ => &["x-dead-letter-strategy", "x-delivery-limit"],
        };
        if let Some(key) = foreign.iter().find(|&&key| table.contains_key(key)) {
            return Err(arguments.invalid(key, &format!(" of queue type rabbit_{kind}_queue")));
        }

        let overflow = match arguments.choice("x-overflow", &OVERFLOWS)? {
            Some("reject-publish") => Overflow::RejectPublish,
            Some("reject-publish-dlx") if !quorum => Overflow::RejectPublishAndDeadLetter,
            _ => Overflow::DropHead,
        };
        let strategy = arguments.choice("x-dead-letter-strategy", &STRATEGIES)?;
        let dead_letter_exchange = arguments.text("x-dead-letter-exchange")?.map(String::from);
        let dead_letter_key = arguments.text("x-dead-letter-routing-key")?.map(String::from);
        if dead_letter_key.is_some() && dead_letter_exchange.is_none() {
            let why = ": routing_key_but_no_dlx_defined";
            return Err(arguments.invalid("x-dead-letter-routing-key", why));
        }
        let limit = arguments.integer("x-delivery-limit")?;
        let delivery_limit = match version {
            Version::V3_10 => limit,
            _ => Some(limit.unwrap_or(DEFAULT_DELIVERY_LIMIT)).filter(|&n| n >= 0),
        };
        let max_priority = arguments.count("x-max-priority")?.unwrap_or(0);
        let max_priority = u8::try_from(max_priority).map_err(|_| {
            arguments.invalid("x-max-priority", &format!(": {{max_value_exceeded,{max_priority}}}"))
        })?;

        Ok(Self {
            quorum,
            stream: kind == "stream",
            expires: arguments.count("x-expires")?.map(Duration::from_millis),
            ttl: arguments.count("x-message-ttl")?.map(Duration::from_millis),
            max_length: arguments.count("x-max-length")?,
            max_bytes: arguments.count("x-max-length-bytes")?,
            overflow,
            dead_letter_exchange,
            dead_letter_key,
            at_least_once: strategy == Some("at-least-once") && overflow == Overflow::RejectPublish,
            delivery_limit: delivery_limit.filter(|_| quorum),
            max_priority,
            single_active_consumer: table.get("x-single-active-consumer")
                == Some(&Value::Bool(true)),
        })
    }
}

struct Arguments<'a> {
    queue: &'a str,
    table: &'a Table,
}

impl<'a> Arguments<'a> {
    fn invalid(&self, key: &str, why: &str) -> Fault {
        let queue = resource("queue", self.queue);
        precondition_failed(format_args!("invalid arg '{key}' for {queue}{why}"))
    }

    fn typed<T>(&self, key: &str, read: fn(&'a Value) -> Option<T>) -> Result<Option<T>, Fault> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        let wrong = || self.invalid(key, &format!(": {{unacceptable_type,{}}}", type_name(value)));
        read(value).map(Some).ok_or_else(wrong)
    }

    fn text(&self, key: &str) -> Result<Option<&'a str>, Fault> {
        self.typed(key, Value::as_str)
    }

    fn integer(&self, key: &str) -> Result<Option<i64>, Fault> {
        self.typed(key, Value::as_i64)
    }

    fn count(&self, key: &str) -> Result<Option<u64>, Fault> {
        let Some(number) = self.integer(key)? else { return Ok(None) };
        let negative = |_| self.invalid(key, &format!(": {{value_negative,{number}}}"));
        u64::try_from(number).map(Some).map_err(negative)
    }

    fn choice(&self, key: &str, allowed: &[&str]) -> Result<Option<&'a str>, Fault> {
        match self.text(key)? {
            Some(text) if !allowed.contains(&text) => {
                Err(self.invalid(key, &format!(": invalid{}", key[1..].replace('-', "_"))))
            }
            text => Ok(text),
        }
    }
}

/// The arguments as the broker keeps them.
pub(super) fn stored(mut arguments: Table, version: Version) -> Table {
    if version != Version::V3_10 && !arguments.contains_key(QUEUE_TYPE) {
        arguments.insert(QUEUE_TYPE.into(), "classic".into());
    }
    arguments
}

pub(super) fn check_same_queue(name: &str, received: &Table, current: &Table) -> Result<(), Fault> {
    if received == current {
        return Ok(());
    }
    let is_classic =
        |table: &Table| table.get(QUEUE_TYPE).is_none_or(|kind| kind.as_str() == Some("classic"));
    let both_classic = is_classic(received) && is_classic(current);
    let mut keys = COMPARED.into_iter().filter(|&key| key != QUEUE_TYPE || !both_classic);
    keys.try_for_each(|key| check_same(key, ("queue", name), received, current))
}

pub(super) fn check_same(
    key: &str,
    (kind, name): (&str, &str),
    received: &Table,
    current: &Table,
) -> Result<(), Fault> {
    let typed = |value: Option<&Value>| match value {
        Some(value) => format!("the value {} of type '{}'", quoted(value), type_name(value)),
        None => "none".into(),
    };
    let (received, current) = match (received.get(key), current.get(key)) {
        (None, None) => return Ok(()),
        (Some(received), Some(current)) if same_value(received, current) => return Ok(()),
        (Some(received), Some(current)) => (quoted(received), quoted(current)),
        (received, current) => (typed(received), typed(current)),
    };
    Err(inequivalent(key, &resource(kind, name), &received, &current))
}

/// Integers are equal whatever their widths.
pub(super) fn same_value(left: &Value, right: &Value) -> bool {
    left == right || left.as_i64().is_some_and(|number| right.as_i64() == Some(number))
}

fn quoted(value: &Value) -> String {
    match (value, value.as_i64()) {
        (_, Some(number)) => format!("'{number}'"),
        (Value::Text(text), _) => format!("'{text}'"),
        (Value::Bool(flag), _) => format!("'{flag}'"),
        (other, _) => format!("'{other:?}'"),
    }
}

pub(super) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::Text(_) | Value::RawText(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Timestamp(_) => "timestamp",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
        _ => "void",
    }
}
