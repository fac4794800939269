//! The sizes are those of AMQP 0-9-1's frames.

use leveret_core::message::short_string::{from_bytes, from_utf8, to_bytes};
use leveret_core::message::{Message, Properties, Table, Value, is_short_string};

fn with_header(name: &str, value: impl Into<Value>) -> Message {
    let mut message = Message::default();
    message.properties.headers.insert(name.into(), value.into());
    message
}

fn table(name: &str, value: impl Into<Value>) -> Value {
    Table::from([(name.into(), value.into())]).into()
}

#[test]
fn a_short_string_has_at_most_255_bytes_and_no_nul() {
    let texts = ["", &"x".repeat(255), &"x".repeat(256), &"é".repeat(128), "a\0"];
    assert_eq!(texts.map(is_short_string), [true, true, false, false, false]);
}

#[test]
fn an_integer_of_any_width_is_a_number_and_only_text_is_text() {
    let integers: [Value; 7] =
        [7i8.into(), 7u8.into(), 7i16.into(), 7u16.into(), 7i32.into(), 7u32.into(), 7i64.into()];
    assert_eq!(integers.each_ref().map(Value::as_i64), [Some(7); 7]);
    assert_eq!([Value::Timestamp(7).as_i64(), Value::from("7").as_i64()], [None; 2]);
    assert_eq!([Value::from("7").as_str(), integers[0].as_str()], [Some("7"), None]);
}

#[test]
fn a_field_takes_its_name_its_type_and_its_value() {
    let sizes = [
        (Value::Void, 0),
        (true.into(), 1),
        (1i16.into(), 2),
        (1f32.into(), 4),
        (Value::Decimal { scale: 1, digits: 1 }, 5),
        (Value::Timestamp(1), 8),
        ("abc".into(), 4 + 3),
        (Value::Bytes(vec![0; 3]), 4 + 3),
        (vec![true.into(), 1i16.into()].into(), 4 + 2 + 3),
        (table("abc", 1i32), 4 + 4 + 5),
    ];
    for (value, bytes) in sizes {
        assert_eq!(value.entry_bytes("name"), 5 + 1 + bytes, "{value:?}");
    }
}

#[test]
fn a_header_frame_takes_22_bytes_and_each_property_that_is_set() {
    let none = Properties::default;
    let sizes = [
        (none(), 0),
        (with_header("abc", true).properties, 4 + 4 + 2),
        (Properties { kind: Some("abc".into()), app_id: Some("de".into()), ..none() }, 4 + 3),
        (Properties { delivery_mode: Some(2), ..none() }, 1),
        (Properties { priority: Some(2), ..none() }, 1),
        (Properties { timestamp: Some(2), ..none() }, 8),
    ];
    for (properties, bytes) in sizes {
        assert_eq!(properties.frame_bytes(), 22 + bytes, "{properties:?}");
    }
}

#[test]
fn a_message_can_be_sent_only_if_each_of_its_parts_can() {
    let (long, plain) = ("x".repeat(256), Message::default);
    let unsendable = [
        Message { exchange: long.clone(), ..plain() },
        Message { routing_key: long.clone(), ..plain() },
        Message {
            properties: Properties { reply_to: Some(long.clone()), ..Properties::default() },
            ..plain()
        },
        with_header(&long, 1),
        with_header("a", table(&long, 1)),
        with_header("a", table("b", f32::NAN)),
        with_header("a", vec![f64::INFINITY.into()]),
    ];
    for message in unsendable {
        assert!(!message.is_sendable(usize::MAX), "{message:?}");
    }
    assert!(with_header("a", table("b", vec![1f32.into(), 1f64.into()])).is_sendable(100));
    assert!(plain().is_sendable(22) && !plain().is_sendable(21));
}

#[test]
fn tables_and_arrays_nest_64_deep_counting_the_headers_themselves() {
    let wraps: [fn(Value) -> Value; 2] = [|inner| vec![inner].into(), |inner| table("a", inner)];
    for wrap in wraps {
        let nested = |levels| (0..levels).fold(Value::Void, |inner, _| wrap(inner));
        assert!(nested(63).is_sendable_as("a") && !nested(64).is_sendable_as("a"));
    }
}

#[test]
fn text_is_an_id_as_it_is_and_other_bytes_are_marked_and_in_hex() {
    for text in ["", "order-7", "é\0", "f0", "\u{fffd}", "\u{fffd}f", "\u{fffd}F0", "\u{fffd}61"] {
        assert_eq!((&*from_bytes(text.as_bytes()), &*to_bytes(text)), (text, text.as_bytes()));
    }
    assert_eq!(["id", "\u{fffd}ff"].map(|it| from_utf8(it.into())), ["id", "\u{fffd}efbfbd6666"]);
    assert_eq!(from_bytes(b"a\xff\0"), "\u{fffd}61ff00");
    assert_eq!(from_bytes("\u{fffd}ff".as_bytes()), "\u{fffd}efbfbd6666");
}

#[test]
fn every_id_has_a_string_of_its_own_even_one_that_spells_the_string_of_another() {
    for pair in 0..=u16::MAX {
        let mut bytes = pair.to_be_bytes().to_vec();
        for _ in 0..if pair % 257 == 0 { 5 } else { 1 } {
            let text = from_bytes(&bytes);
            assert_eq!(to_bytes(&text), bytes);
            bytes = text.into_bytes();
        }
    }
}

#[test]
fn an_id_or_a_routing_key_is_measured_by_the_bytes_that_it_stands_for() {
    for (bytes, is_sendable) in [(255, true), (256, false)] {
        let id = from_bytes(&vec![0xff; bytes]);
        let properties = Properties { message_id: Some(id.clone()), ..Properties::default() };
        assert_eq!(properties.frame_bytes(), 22 + 1 + bytes);
        let messages = [
            Message { properties, ..Message::default() },
            Message { routing_key: id, ..Message::default() },
        ];
        assert_eq!(messages.map(|it| it.is_sendable(usize::MAX)), [is_sendable; 2]);
    }
}

#[test]
fn a_u64_is_an_integer_where_amqp_has_one_and_else_its_digits() {
    let largest_integer = i64::MAX.cast_unsigned();
    assert_eq!(Value::from(largest_integer), Value::I64(i64::MAX));
    assert_eq!(Value::from(largest_integer + 1), Value::from("9223372036854775808"));
    for number in [0, largest_integer, largest_integer + 1, u64::MAX] {
        assert_eq!(Value::from(number).as_u64(), Some(number));
    }
    assert_eq!([Value::from(-1).as_u64(), Value::from("7").as_u64()], [None; 2]);
    assert_eq!(Value::from(7), Value::I32(7), "a plain literal is still an i32");
}
