//! Builds and reads AMQP tables and headers.

use std::collections::BTreeMap;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};

/// A long string.
#[must_use]
pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// A table of arguments or headers.
pub fn table<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let entries = entries.into_iter().map(|(name, value)| (name.into(), value));
    entries.collect::<BTreeMap<_, _>>().into()
}

/// Properties that hold only these headers.
pub fn headers<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> BasicProperties {
    BasicProperties::default().with_headers(table(entries))
}

/// The message's header of that name.
#[must_use]
pub fn header<'a>(message: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    message.properties.headers().as_ref()?.inner().get(name)
}

/// A header that must be there, and must be text.
#[track_caller]
pub fn header_text<'a>(message: &'a Delivery, name: &str) -> &'a str {
    match header(message, name) {
        Some(AMQPValue::LongString(text)) => str::from_utf8(text.as_bytes()).unwrap(),
        other => panic!("{name} is {other:?}"),
    }
}

/// A dead letter's reason, and its count of tries.
#[track_caller]
pub fn reason_and_tries(message: &Delivery) -> (&str, i64) {
    let tries = header(message, "x-leveret-attempt").and_then(AMQPValue::as_long_long_int);
    (header_text(message, "x-leveret-reason"), tries.unwrap())
}
