//! Messages that RabbitMQ stores and delivers, but that Leveret's transport cannot read.

use leveret_core::message::{Properties, Value};
use leveret_core::port::Flaw;

/// The table of headers is itself one of the 64 levels.
const LEVELS_IN_A_HEADER: usize = 63;

/// Why the transport cannot read these properties, if it cannot. The other kinds of flaw need bytes
/// that [`Properties`] cannot hold, so the model never has them.
pub(crate) fn flaw_of(properties: &Properties, frame_max: usize) -> Option<Flaw> {
    if properties.frame_bytes() > frame_max {
        return Some(Flaw::PropertiesTooLarge);
    }
    let too_deep =
        properties.headers.values().any(|value| nests_deeper_than(value, LEVELS_IN_A_HEADER));
    too_deep.then_some(Flaw::NestedTooDeep)
}

fn nests_deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(_) | Value::Table(_) if levels == 0 => true,
        Value::Array(items) => items.iter().any(|item| nests_deeper_than(item, levels - 1)),
        Value::Table(table) => table.values().any(|item| nests_deeper_than(item, levels - 1)),
        _ => false,
    }
}
