//! Headers by name: the table's entries, and the properties that people think of as headers.

use std::borrow::Cow;

use leveret_core::message::{Properties, Value};

/// A borrowed header, so that reading it allocates nothing.
pub(crate) enum Header<'a> {
    Property(&'a str),
    Priority(u8),
    Entry(&'a Value),
}

/// A property that is set wins over a table entry of its name.
pub(crate) fn locate<'a>(properties: &'a Properties, name: &str) -> Option<Header<'a>> {
    let text = |property: &'a Option<String>| property.as_deref().map(Header::Property);
    let property = match name {
        "content-type" => text(&properties.content_type),
        "correlation-id" => text(&properties.correlation_id),
        "reply-to" => text(&properties.reply_to),
        "message-id" => text(&properties.message_id),
        "expiration" => text(&properties.expiration),
        "priority" => properties.priority.map(Header::Priority),
        _ => None,
    };
    property.or_else(|| properties.headers.get(name).map(Header::Entry))
}

/// The header of any type.
pub(crate) fn find<'a>(properties: &'a Properties, name: &str) -> Option<Cow<'a, Value>> {
    Some(match locate(properties, name)? {
        Header::Property(text) => Cow::Owned(text.into()),
        Header::Priority(priority) => Cow::Owned(priority.into()),
        Header::Entry(value) => Cow::Borrowed(value),
    })
}

/// The header, if it is text.
pub(crate) fn text<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    match locate(properties, name)? {
        Header::Property(text) => Some(text),
        Header::Priority(_) => None,
        Header::Entry(value) => value.as_str(),
    }
}
