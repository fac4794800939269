//! Free-form AMQP arguments of a queue, an exchange or a binding.

use leveret_core::message::{Table, Value};

use super::Checked;
use super::reader::Reader;
use crate::broker::topology;
use crate::config::given::Given;

/// With three names beside them, they fit the smallest frame that AMQP allows.
const MAX_TABLE_BYTES: usize = 3072;

pub(super) fn any(parent: &Reader<'_>, key: &str) -> Checked<Table> {
    let arguments = parent.table(key)?;
    let allowed = "text, a boolean, a finite 64-bit number, or a list or table of those, under a \
                   name of at most 255 bytes with no NUL";
    let mut table = Table::new();
    for name in arguments.section.entries.keys() {
        let sendable = |given| field(given).filter(|v| v.is_sendable_as(name));
        table.extend(arguments.read(name, allowed, sendable)?.map(|value| (name.clone(), value)));
    }
    let bytes: usize = table.iter().map(|(name, value)| value.entry_bytes(name)).sum();
    if bytes > MAX_TABLE_BYTES {
        let why = format!("take {bytes} bytes, and the limit is {MAX_TABLE_BYTES}");
        return Err(parent.refuse(key, why));
    }
    Ok(table)
}

pub(super) fn of_queue(queue: &Reader<'_>) -> Checked<Table> {
    let table = any(queue, "arguments")?;
    for name in table.keys() {
        let why = match (name.as_str(), topology::key_behind(name)) {
            (topology::OVERFLOW, _) => {
                "Leveret sets it to \"reject-publish\" with any limit, since a full queue would \
                 otherwise drop messages"
                    .into()
            }
            ("x-expires", _) => "the broker would delete the idle queue with its messages".into(),
            (_, Some(key)) => format!("Leveret sets this argument: use the key {key}"),
            (topology::DEAD_EXCHANGE | topology::DEAD_KEY | topology::DEAD_STRATEGY, _) => {
                "a managed queue dead-letters to its own .dlq queue: for another route, declare \
                 the queue yourself and set topology = \"external\""
                    .into()
            }
            _ => continue,
        };
        return Err(queue.table("arguments")?.refuse(name, why));
    }
    Ok(table)
}

fn field(given: &Given) -> Option<Value> {
    Some(match given {
        Given::Field(value) => value.clone(),
        Given::Flag(flag) => Value::Bool(*flag),
        Given::Integer(number) => Value::I64(*number),
        Given::Float(number) => Value::F64(*number),
        Given::Text(text) => Value::Text(text.clone()),
        Given::List(items) => Value::Array(items.iter().map(field).collect::<Option<_>>()?),
        Given::Section(section) => {
            let entries = section.entries.iter();
            let fields = entries.map(|(name, entry)| Some((name.clone(), field(&entry.value)?)));
            Value::Table(fields.collect::<Option<_>>()?)
        }
        Given::Duration(_) | Given::Partitioner(_) | Given::Unfit(_) => return None,
    })
}
