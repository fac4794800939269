//! Holds what is read and written here to `amq-protocol`.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic};
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use leveret_core::Tag;
use leveret_core::message::{Delivery, Message, Properties, Table, Value};
use leveret_core::port::{Flaw, Withheld};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::fields::{Fields, Unread};
use super::*;

const FRAME_MAX: u32 = 4096;
const BODY_LIMIT: u64 = 9000;

/// The same value in both forms.
fn value() -> impl Strategy<Value = (Value, AMQPValue)> {
    use AMQPValue::*;

    let leaf = prop_oneof![
        any::<bool>().prop_map(|it| (it.into(), Boolean(it))),
        any::<i8>().prop_map(|it| (it.into(), ShortShortInt(it))),
        any::<u8>().prop_map(|it| (it.into(), ShortShortUInt(it))),
        any::<i16>().prop_map(|it| (it.into(), ShortInt(it))),
        any::<u16>().prop_map(|it| (it.into(), ShortUInt(it))),
        any::<i32>().prop_map(|it| (it.into(), LongInt(it))),
        any::<u32>().prop_map(|it| (it.into(), LongUInt(it))),
        any::<i64>().prop_map(|it| (it.into(), LongLongInt(it))),
        (-1e9..1e9_f32).prop_map(|it| (it.into(), Float(it))),
        (-1e9..1e9_f64).prop_map(|it| (it.into(), Double(it))),
        any::<(u8, u32)>().prop_map(|(scale, value)| {
            (
                Value::Decimal { scale, digits: value },
                DecimalValue(self::DecimalValue { scale, value }),
            )
        }),
        "[a-zé\0]{0,8}".prop_map(|it| (it.clone().into(), LongString(it.into()))),
        any::<u8>()
            .prop_map(|it| (Value::RawText(vec![255, it]), LongString(vec![255, it].into()))),
        vec(any::<u8>(), 0..8).prop_map(|it| (Value::Bytes(it.clone()), ByteArray(it.into()))),
        any::<u64>().prop_map(|it| (Value::Timestamp(it), Timestamp(it))),
        Just((Value::Void, Void)),
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        let array = vec(inner.clone(), 0..4).prop_map(|items| {
            let (ours, theirs): (Vec<_>, Vec<_>) = items.into_iter().unzip();
            (ours.into(), FieldArray(theirs.into()))
        });
        prop_oneof![
            array,
            table(inner).prop_map(|(ours, theirs)| (ours.into(), FieldTable(theirs)))
        ]
    })
}

fn table(
    value: impl Strategy<Value = (Value, AMQPValue)>,
) -> impl Strategy<Value = (Table, FieldTable)> {
    btree_map("[a-zé]{0,8}", value, 0..4).prop_map(|entries| {
        let mut both = (Table::new(), FieldTable::default());
        for (name, (ours, theirs)) in entries {
            both.1.insert(name.as_str().into(), theirs);
            both.0.insert(name, ours);
        }
        both
    })
}

prop_compose! {
    fn message()(
        (exchange, routing_key) in ("[a-zé]{0,8}", "[a-zé]{0,8}"),
        texts in proptest::array::uniform10(proptest::option::of("[a-zé]{0,8}")),
        (headers, their_headers) in table(value()),
        (delivery_mode, priority, timestamp) in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
        body_bytes in prop_oneof![0..3_usize, 4087..4090_usize, 8999..9002_usize],
    ) -> (Message, BasicProperties) {
        let (mut ours, mut theirs) = (Properties::default(), BasicProperties::default());
        macro_rules! set {
            ($($field:ident $setter:ident $value:expr;)*) => {$(
                ours.$field = $value.clone();
                if let Some(value) = $value.clone() {
                    theirs = theirs.$setter(value.into());
                }
            )*};
        }
        set! {
            content_type with_content_type texts[0];
            content_encoding with_content_encoding texts[1];
            correlation_id with_correlation_id texts[2];
            reply_to with_reply_to texts[3];
            expiration with_expiration texts[4];
            message_id with_message_id texts[5];
            kind with_type texts[6];
            user_id with_user_id texts[7];
            app_id with_app_id texts[8];
            cluster_id with_cluster_id texts[9];
            delivery_mode with_delivery_mode delivery_mode;
            priority with_priority priority;
            timestamp with_timestamp timestamp;
        }
        if !headers.is_empty() {
            (ours.headers, theirs) = (headers, theirs.with_headers(their_headers));
        }
        let body = (0..=250).cycle().take(body_bytes).collect();
        (Message { exchange, routing_key, properties: ours, body }, theirs)
    }
}

fn frames(
    channel: u16,
    method: basic::AMQPMethod,
    (message, properties): &(Message, BasicProperties),
) -> Vec<AMQPFrame> {
    let (body_size, properties) = (message.body.len() as u64, properties.clone());
    let header =
        AMQPFrame::Header(channel, AMQPContentHeader { class_id: 60, body_size, properties });
    let body =
        message.body.chunks(FRAME_MAX as usize - 8).map(|it| AMQPFrame::Body(channel, it.into()));
    [AMQPFrame::Method(channel, AMQPClass::Basic(method)), header].into_iter().chain(body).collect()
}

fn delivery_frames(channel: u16, both: &(Message, BasicProperties)) -> Vec<AMQPFrame> {
    let deliver = basic::Deliver {
        consumer_tag: "consumer".into(),
        delivery_tag: 7,
        redelivered: channel == 2,
        exchange: both.0.exchange.as_str().into(),
        routing_key: both.0.routing_key.as_str().into(),
    };
    frames(channel, basic::AMQPMethod::Deliver(deliver), both)
}

fn bytes_of(frames: impl IntoIterator<Item = AMQPFrame>) -> Vec<u8> {
    let written = |frame| gen_frame(&frame)(Vec::new().into()).unwrap().into_inner().0;
    frames.into_iter().flat_map(written).collect()
}

fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<(u16, Incoming)>, Violation> {
    let limits = BodyLimits::from([(1, BODY_LIMIT), (2, BODY_LIMIT), (3, u64::MAX)]);
    let mut reader = Reader::new();
    reader.frame_max = FRAME_MAX;
    pieces.into_iter().try_for_each(|piece| reader.read(piece, &limits))?;
    Ok(reader.ready)
}

fn damaged(mut bytes: Vec<u8>, changes: Vec<(Index, u8)>) -> Vec<u8> {
    changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn deliveries_of_two_channels_are_read_wherever_the_bytes_are_cut(
        messages in [message(), message()],
        piece_bytes in prop_oneof![1..30_usize, 1..20_000_usize],
    ) {
        let mut each = [1, 2].map(|id| delivery_frames(id, &messages[usize::from(id) - 1]).into_iter());
        let in_turn = (0..10).flat_map(|turn| each[turn % 2].next().into_iter().chain([AMQPFrame::Heartbeat]));

        let mut all = read(bytes_of(in_turn).chunks(piece_bytes)).unwrap();

        all.sort_by_key(|(channel, _)| *channel);
        let expected = (1..).zip(messages).map(|(channel, (message, _))| {
            match message.body.len() as u64 {
                ..=BODY_LIMIT => (channel, Ok(Delivery { tag: Tag(7), redelivered: channel == 2, message })),
                over => (channel, Err(Withheld::new(Tag(7), over, Flaw::Oversize))),
            }
        });
        let all = Vec::from_iter(all.into_iter().map(|(channel, incoming)| match incoming {
            Incoming::Deliver(raw) => (channel, raw.read()),
            Incoming::Withheld(withheld) => (channel, Err(withheld)),
            other => panic!("{other:?}"),
        }));
        prop_assert!(all.iter().flat_map(|it| &it.1).all(|it| it.message.body.as_ptr().addr() % 8 == 0));
        prop_assert_eq!(all, Vec::from_iter(expected));
    }

    #[test]
    fn a_publish_is_written_as_amq_protocol_writes_it(both in message(), mandatory: bool) {
        let mut output = Output::default();

        output.publish(1, &both.0, mandatory, FRAME_MAX as usize);

        let (exchange, routing_key) = (both.0.exchange.as_str().into(), both.0.routing_key.as_str().into());
        let publish = basic::Publish { exchange, routing_key, mandatory, immediate: false };
        prop_assert_eq!(output.unwritten(), bytes_of(frames(1, basic::AMQPMethod::Publish(publish), &both)));
    }

    #[test]
    fn a_return_has_the_fingerprint_of_its_publish(both in message(), piece_bytes in 1..5000_usize) {
        let (exchange, routing_key) = (both.0.exchange.as_str().into(), both.0.routing_key.as_str().into());
        let back = basic::Return { reply_code: 312, reply_text: "NO_ROUTE".into(), exchange, routing_key };

        let all = read(bytes_of(frames(1, basic::AMQPMethod::Return(back), &both)).chunks(piece_bytes));

        let fingerprint = crate::confirms::Fingerprint::of(&both.0);
        prop_assert_eq!(all, Ok(vec![(1, Incoming::Return(Some(fingerprint)))]));
    }

    #[test]
    fn a_damaged_table_is_read_if_and_only_if_amq_protocol_reads_it(
        (table, _) in table(value()),
        changes in vec(any::<(Index, u8)>(), 1..3),
    ) {
        let mut bytes = Vec::new();
        Fields(&mut bytes).table(&table);
        let bytes = damaged(bytes, changes);

        prop_assert_eq!(Unread(&bytes).table(0).is_ok(), parse_field_table(&bytes[..]).is_ok());
    }

    #[test]
    fn damaged_frames_end_alike_wherever_they_are_cut(
        mut both in message(),
        changes in vec(any::<(Index, u8)>(), 1..4),
        piece_bytes: u8,
    ) {
        both.0.body.truncate(20);
        let bytes = damaged(bytes_of(delivery_frames(1, &both)).repeat(2), changes);

        crate::testing::fuzz(&[&[piece_bytes], &bytes[..]].concat());
    }
}

#[test]
fn no_announced_size_is_allocated_before_its_bytes_arrive() {
    let mut frames = delivery_frames(3, &Default::default());
    let AMQPFrame::Header(_, header) = &mut frames[1] else { unreachable!() };
    header.body_size = u64::MAX;
    let start = bytes_of(frames);
    let method = &start[..start.len() - Properties::default().frame_bytes()];
    let vast = |kind| [&[kind, 0, 3, 255, 255, 255, 255, 0, 60][..], &[0; 100]].concat();

    for (start, kind, is_taken) in
        [(&start[..], BODY, true), (method, HEADER, true), (&[], METHOD, false)]
    {
        let rest = vast(kind);
        let used =
            allocation_counter::measure(|| assert_eq!(read([start, &rest]).is_ok(), is_taken));

        assert!(used.bytes_max < FRAME_MAX.into(), "{used:?}");
    }
}

#[test]
fn a_frame_that_was_begun_before_frame_max_fell_below_it_is_refused() {
    let (mut reader, limits) = (Reader::new(), BodyLimits::new());
    let start = [&[HEADER, 0, 1, 0, 0, 40, 0][..], &[0; 100]].concat();
    assert_eq!(reader.read(&start, &limits), Ok(()));

    reader.frame_max = FRAME_MAX;

    assert!(reader.read(&[0], &limits).is_err_and(|it| it.0.contains("larger than frame_max")));
}

#[test]
fn frames_out_of_place_and_other_protocols_are_refused() {
    let message = (Message { body: "ab".into(), ..Message::default() }, BasicProperties::default());
    let [method, header, body] = delivery_frames(1, &message).try_into().unwrap();
    let long_body = AMQPFrame::Body(1, "abc".into());
    let of = |frames: &[&AMQPFrame]| bytes_of(frames.iter().copied().cloned());

    for (bytes, words) in [
        (of(&[&header]), "wrong order"),
        (of(&[&method, &body]), "wrong order"),
        (of(&[&method, &header, &method]), "wrong order"),
        (of(&[&method, &header, &long_body]), "longer than it announced"),
        (bytes_of(delivery_frames(9, &message)), "not open"),
        (vec![HEARTBEAT, 0, 0, 0, 0, 0, 0, 0], "no end mark"),
        (b"HTTP/1.1 400 Bad Request".into(), "AMQP port"),
    ] {
        let Violation(text) = read([&bytes[..]]).unwrap_err();
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn the_methods_of_a_connection_are_those_that_amq_protocol_reads() {
    let mut output = Output::default();
    output.start_ok(&Table::new(), "PLAIN", "login");
    output.tune_ok_and_open(Tuning { channel_max: 1, frame_max: 2, heartbeat_seconds: 3 }, "v");
    output.update_secret("s");
    output.open_channel(4);
    [4, 0].into_iter().for_each(|channel| output.close(channel));
    [4, 0].into_iter().for_each(|channel| output.close_ok(channel));
    output.heartbeat();

    let mut unread = output.unwritten();
    for words in [
        "Connection(StartOk(",
        "TuneOk { channel_max: 1, frame_max: 2, heartbeat: 3 }",
        "Open { virtual_host: ShortString(\"v\") }",
        "Connection(UpdateSecret(",
        "Method(4, Channel(Open(",
        "Method(4, Channel(Close(Close { reply_code: 200",
        "Method(0, Connection(Close(Close { reply_code: 200",
        "Method(4, Channel(CloseOk(",
        "Method(0, Connection(CloseOk(",
        "Heartbeat",
    ] {
        let (rest, frame) = parse_frame(unread).unwrap();
        assert!(format!("{frame:?}").contains(words), "{frame:?}");
        unread = rest;
    }
    assert!(unread.is_empty());
}
