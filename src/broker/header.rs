//! Headers by name: the table's entries, and the properties that people think of as headers.

use std::borrow::Cow;

use leveret_core::message::{Properties, Value};

/// A header of any type. A property that is set wins over a table entry of its name.
pub(crate) fn find<'a>(properties: &'a Properties, name: &str) -> Option<Cow<'a, Value>> {
    let priority = properties.priority.filter(|_| name == "priority").map(Value::from);
    let property = text_property(properties, name).map(Value::from).or(priority);
    property.map(Cow::Owned).or_else(|| properties.headers.get(name).map(Cow::Borrowed))
}

/// The same header, if it is text.
pub(crate) fn text<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    let is_hidden = name == "priority" && properties.priority.is_some();
    text_property(properties, name)
        .or_else(|| properties.headers.get(name).filter(|_| !is_hidden)?.as_str())
}

fn text_property<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    match name {
        "content-type" => properties.content_type.as_deref(),
        "correlation-id" => properties.correlation_id.as_deref(),
        "reply-to" => properties.reply_to.as_deref(),
        "message-id" => properties.message_id.as_deref(),
        "expiration" => properties.expiration.as_deref(),
        _ => None,
    }
}

/// A header's or an argument's value, as a message to a person gives it.
pub(crate) fn spelled(value: &Value) -> String {
    match value {
        Value::Void => "none".into(),
        Value::Text(text) => format!("{text:?}"),
        Value::Bool(flag) => flag.to_string(),
        _ => value.as_i64().map_or_else(|| format!("{value:?}"), |n| n.to_string()),
    }
}
