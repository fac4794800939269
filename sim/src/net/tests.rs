use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use leveret_core::Tag;
use leveret_core::message::Message;
use leveret_core::port::{Answer, ConnectOptions, Event, Flaw, Request, Transport, Withheld};

use super::*;
use crate::broker::{AlwaysZero, Settings};
use crate::swarm::service::nested;

/// With no delays, every answer is there at once.
fn now<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("the broker has not answered"),
    }
}

#[test]
fn a_long_body_or_deep_headers_are_withheld_in_their_tags_place() {
    let mut broker = Broker::new(Settings::default(), AlwaysZero);
    broker.declare_queue("q", Default::default()).unwrap();
    for (body, levels) in [("long", 64), ("fit", 63), ("fit", 64), ("long", 0)] {
        let mut message =
            Message { routing_key: "q".into(), body: body.into(), ..Message::default() };
        message.properties.headers.insert("deep".into(), nested(levels));
        broker.publish(message).unwrap();
    }
    let options = ConnectOptions::new(None, Duration::from_secs(60), "reader");
    let connection = now(Net::new(broker).transport(ReplicaId(0)).connect(options)).unwrap();
    let mut channel = now(connection.open_channel()).unwrap();
    channel.limit_bodies(3);
    channel.request(Request::Get { queue: "q".into() });
    channel.request(Request::Consume { queue: "q".into(), no_ack: false });

    let mut next = || now(poll_fn(|cx| channel.poll_event(cx)));
    let withheld = |tag, body_bytes, flaw| Withheld::new(Tag(tag), body_bytes, flaw);
    assert_eq!(next(), Event::Answered(Answer::Withheld(withheld(1, 4, Flaw::Oversize))));
    assert!(matches!(next(), Event::Answered(_)));
    assert!(matches!(next(), Event::Delivered(delivery) if delivery.tag == Tag(2)));
    assert_eq!(next(), Event::Withheld(withheld(3, 3, Flaw::NestedTooDeep)));
    assert_eq!(next(), Event::Withheld(withheld(4, 4, Flaw::Oversize)));
}
