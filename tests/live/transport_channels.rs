//! The transport: requests, deliveries, settlements, and the ways that a channel ends.

use leveret_core::message::{Table, Value};
use leveret_core::port::{Answer, Event, Request};
use leveret_core::{Confirm, FaultKind, Settlement, Tag};
use leveret_testkit::{Broker, QueueState, eventually, eventually_eq, in_time};

use crate::transport_port::{Expect, attempt, connect, consumer, message, open, publisher};

fn queue_holding(broker: &Broker, messages: usize) -> String {
    let (client, queue) = (broker.client(), broker.name("transport"));
    client.declare(&queue);
    client.publish_all(&queue, (1..=messages).map(|n| n.to_string()));
    queue
}

fn ack(tag: u64) -> Settlement {
    Settlement::Ack { tag: Tag(tag), multiple: false }
}

#[test]
#[ignore = "needs a broker"]
fn a_topology_is_declared_checked_used_and_deleted() {
    let broker = Broker::shared();
    let (queue, exchange) = (broker.name("transport"), broker.name("transport"));
    let mut channel = publisher(&connect(broker.endpoint()));
    let (name, kind, none) = (|| queue.clone(), "topic".into(), Table::new);

    channel.ask(Request::DeclareExchange { name: exchange.clone(), kind, arguments: none() });
    channel.ask(Request::CheckExchange { name: exchange.clone() });
    channel.ask(Request::DeclareQueue { name: name(), arguments: none() });
    let key = "order.*".into();
    channel.ask(Request::Bind {
        queue: name(),
        exchange: exchange.clone(),
        key,
        arguments: none(),
    });
    let mut sent = message("order.placed", "body");
    sent.exchange = exchange;
    assert_eq!(channel.confirm_of(sent.clone()), Confirm::Taken);

    let state = channel.ask(Request::CheckQueue { name: name() });
    assert_eq!(state, Answer::Queue { ready: 1, consumers: 0 });
    let got = channel.ask(Request::Get { queue: name() });
    assert!(matches!(&got, Answer::Got(Some(got)) if got.message == sent), "{got:?}");
    assert_eq!(channel.ask(Request::Get { queue: name() }), Answer::Got(None));
    channel.ask(Request::DeleteQueue { name: name() });
    assert!(!broker.client().exists(&queue));
}

#[test]
#[ignore = "needs a broker"]
fn settlements_reach_the_wire_as_given_and_in_order() {
    let broker = Broker::shared();
    let (queue, proxy) = (queue_holding(&broker, 6), broker.proxy());
    let mut channel = consumer(&connect(proxy.endpoint()), &queue);
    assert_eq!([(); 6].map(|()| channel.delivery().tag.0), [1, 2, 3, 4, 5, 6]);
    channel.ask(Request::Cancel);
    let settlements = [
        Settlement::Reject { tag: Tag(2), requeue: false },
        Settlement::Nack { tag: Tag(3), requeue: true },
        Settlement::Ack { tag: Tag(4), multiple: true },
        Settlement::Reject { tag: Tag(6), requeue: true },
        ack(5),
    ];

    settlements.into_iter().for_each(|settlement| channel.settle(settlement));
    channel.close();

    assert_eq!(channel.closed().kind(), FaultKind::Requested);
    let sent: Vec<_> = proxy.settlements().iter().map(|sent| sent.settlement).collect();
    assert_eq!(sent, settlements);
    let client = broker.client();
    assert_eq!([(); 2].map(|()| client.take(&queue).data), [b"3", b"6"]);
    assert_eq!(client.depth(&queue), 0);
}

#[test]
#[ignore = "needs a broker"]
fn the_broker_keeps_to_the_prefetch_and_a_dropped_channel_gives_its_deliveries_back() {
    let broker = Broker::shared();
    let (queue, connection) = (queue_holding(&broker, 5), connect(broker.endpoint()));
    let mut channel = open(&connection);
    channel.ask(Request::Qos { prefetch_count: 2 });
    channel.ask(Request::Consume { queue: queue.clone(), no_ack: false });
    let window = QueueState { consumers: 1, ready: 3, unacked: 2 };
    eventually_eq("the window is full", Some(window), || broker.queue(&queue));

    drop(channel);

    let client = broker.client();
    eventually_eq("all are back", 5, || client.depth(&queue));
    assert!(consumer(&connection, &queue).delivery().redelivered);
}

#[test]
#[ignore = "needs a broker"]
fn deleting_the_queue_is_a_cancel_and_the_channel_lives() {
    let broker = Broker::shared();
    let queue = queue_holding(&broker, 0);
    let mut channel = consumer(&connect(broker.endpoint()), &queue);

    broker.client().delete(&queue);

    assert_eq!(channel.event(), Event::Cancelled);
    assert_eq!(channel.ask(Request::Cancel), Answer::Done);
    assert_eq!(channel.ask(Request::Qos { prefetch_count: 1 }), Answer::Done);
}

#[test]
#[ignore = "needs a broker"]
fn our_own_cancel_is_answered_after_the_last_delivery_and_is_not_reported_as_the_brokers() {
    let broker = Broker::shared();
    let queue = queue_holding(&broker, 300);
    let mut channel = consumer(&connect(broker.endpoint()), &queue);

    channel.request(Request::Cancel);

    let mut delivered = 0;
    let last = loop {
        match channel.event() {
            Event::Delivered(_) => delivered += 1,
            other => break other,
        }
    };
    assert_eq!(last, Event::Answered(Answer::Done));
    let left = channel.ask(Request::CheckQueue { name: queue });
    assert_eq!(left, Answer::Queue { ready: 300 - delivered, consumers: 0 });
}

#[test]
#[ignore = "needs a broker"]
fn a_dead_channel_hands_out_none_of_the_deliveries_queued_before_its_error() {
    let broker = Broker::shared();
    let (client, queue) = (broker.client(), queue_holding(&broker, 20));
    let connection = in_time("a connection", attempt(broker.endpoint(), 600, &queue)).unwrap();
    let mut channel = consumer(&connection, &queue);
    eventually("all are delivered", || client.depth(&queue) == 0);

    channel.settle(ack(999));
    if leveret_testkit::is_native() {
        // It writes an ack when the connection is next polled.
        drop(open(&connection));
    }
    // The broker counts the channel until the transport has answered its close.
    eventually("the channel is known to be dead", || {
        let rows = broker.ctl(&["list_connections", "channels", "client_properties"]);
        rows.lines().any(|row| row.starts_with("0\t") && row.contains(&queue))
    });

    let fault = channel.closed();
    assert_eq!(fault.kind(), FaultKind::PreconditionFailed);
    assert!(fault.text().contains("unknown delivery tag 999"), "{fault}");
    assert!(connection.is_open());
}

#[test]
#[ignore = "needs a broker"]
fn idle_channels_that_fail_together_each_report_their_own_error() {
    let broker = Broker::shared();
    let connection = connect(broker.endpoint());
    let mut channels: Vec<_> = (100..140).map(|tag| (tag, open(&connection))).collect();

    channels.iter_mut().for_each(|(tag, channel)| channel.settle(ack(*tag)));

    for (tag, mut channel) in channels {
        let fault = channel.closed();
        assert!(fault.text().ends_with(&format!("unknown delivery tag {tag}")), "{tag}: {fault}");
    }
}

#[test]
#[ignore = "needs a broker"]
fn a_refused_request_closes_the_channel_with_the_brokers_words() {
    let broker = Broker::shared();
    let (queue, connection) = (queue_holding(&broker, 0), connect(broker.endpoint()));
    let declare = |name: &str, arguments| Request::DeclareQueue { name: name.into(), arguments };
    let bounded = Table::from([("x-max-length".into(), Value::I64(1))]);

    for (request, kind, words) in [
        (Request::CheckQueue { name: broker.name("absent") }, FaultKind::NotFound, "no queue"),
        (declare(&queue, bounded), FaultKind::PreconditionFailed, "x-max-length"),
        (declare("amq.reserved", Table::new()), FaultKind::AccessRefused, "reserved prefix"),
    ] {
        let mut channel = open(&connection);
        channel.request(request);

        let fault = channel.closed();
        assert!(fault.kind() == kind && fault.text().contains(words), "{fault:?}");
    }
}

#[test]
#[ignore = "needs a broker"]
fn a_request_that_no_frame_can_carry_closes_only_its_channel() {
    let broker = Broker::shared();
    let connection = connect(broker.endpoint());
    let vast = Table::from([("x".into(), "v".repeat(connection.frame_max()).into())]);
    let misnamed = Table::from([("n".repeat(256), Value::Void)]);

    for request in [
        Request::CheckQueue { name: "q".repeat(256) },
        Request::CheckExchange { name: "a\0b".into() },
        Request::DeclareQueue { name: "q".into(), arguments: vast },
        Request::DeclareQueue { name: "q".into(), arguments: misnamed },
    ] {
        let mut channel = open(&connection);
        channel.request(request);

        let fault = channel.closed();
        assert!(fault.text().starts_with("the request was not sent"), "{fault}");
    }
    assert!(connection.is_open());
}

#[test]
#[ignore = "needs a broker"]
fn closing_or_dropping_a_channel_that_the_broker_is_closing_spares_the_connection() {
    let broker = Broker::shared();
    let connection = connect(broker.endpoint());

    for _ in 0..50 {
        let (mut closed, mut dropped) = (open(&connection), open(&connection));
        closed.request(Request::CheckQueue { name: broker.name("absent") });
        closed.close();
        dropped.settle(ack(1));
        drop(dropped);

        assert_eq!(closed.closed().kind(), FaultKind::NotFound);
    }
    assert_eq!(open(&connection).ask(Request::Confirms), Answer::Done);
}
