use leveret_core::message::{Message, Value};

use super::{resolve, spec};
use crate::broker::header;
use crate::config::{Config, Queue};

fn with_header(name: &str, value: impl Into<Value>) -> Message {
    let mut message = Message::default();
    message.properties.headers.insert(name.into(), value.into());
    message
}

fn key(partition_by: &str, message: &Message) -> Option<u64> {
    spec(&format!("partition_by = '{partition_by}'")).partition.unwrap().key(message, 1)
}

#[test]
fn a_header_is_one_key_whatever_type_carries_it() {
    let id = |value: Value| key("header:id", &with_header("id", value)).unwrap();
    assert_eq!(id(7_u8.into()), id(7_i64.into()));
    assert_eq!(id("a".into()), id(Value::Bytes(b"a".into())));
    assert_eq!(id(vec![7_i16.into()].into()), id(vec![7_u32.into()].into()));
    assert_ne!(id(7.into()), id(8.into()));
    assert_ne!(id("a".into()), id("b".into()));
}

#[test]
fn a_missing_or_void_header_is_no_key() {
    assert_eq!(key("header:id", &with_header("other", 1)), None);
    assert_eq!(key("header:id", &with_header("id", Value::Void)), None);
}

#[test]
fn a_property_wins_over_the_entry_of_its_name() {
    let mut message = with_header("message-id", "entry");
    assert_eq!(header::text(&message.properties, "message-id"), Some("entry"));

    message.properties.message_id = Some("property".into());
    message.properties.priority = Some(3);
    assert_eq!(header::text(&message.properties, "message-id"), Some("property"));
    assert_eq!(header::find(&message.properties, "priority").as_deref(), Some(&Value::U8(3)));
    for (name, value) in [("message-id", Value::from("property")), ("priority", 3.into())] {
        let by = format!("header:{name}");
        assert_eq!(key(&by, &message), key(&by, &with_header(name, value)));
    }
}

#[test]
fn a_key_can_be_the_routing_key_or_any_function_of_the_message() {
    let [a1, a2, b1] =
        ["a1", "a2", "b1"].map(|key| Message { routing_key: key.into(), ..Message::default() });
    assert_ne!(key("routing_key", &a1), key("routing_key", &a2));

    let queue = Queue::new("q").partition_with(|message| message.routing_key.chars().next());
    let spec = resolve(&Config::new().queue(queue)).unwrap().queues.remove(0);
    let initial = spec.partition.unwrap();
    assert!(spec.settings.keyed);
    assert_eq!(initial.key(&a1, 1), initial.key(&a2, 1));
    assert_ne!(initial.key(&a1, 1), initial.key(&b1, 1));
    assert_ne!(initial.key(&a1, 1), initial.key(&a1, 2), "each run has other hashes");
    assert_eq!(initial.key(&Message::default(), 1), None);
}
