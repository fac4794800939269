//! Faults that only the model can inject, and what its ledger records of them.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::task::{Context, Waker};
use std::time::Duration;

use leveret_core::port::{ConnectOptions, Event, Request, Transport};
use leveret_core::{Confirm, FaultKind, PublishId, Settlement, Tag, Time};
use leveret_sim::broker::{
    ChannelId, ClientOp, CloseCause, ConfirmFault, ConnectionId, MessageId, Record, ReplicaId,
};
use leveret_sim::net::{Direction, Net, NetState, Step, StepFault};
use leveret_sim::{Depth, Version};

use crate::client::Client;
use crate::fixture::{Fixture, message, table, text};
use crate::model;

const QUEUE: &str = "q";
const FIRST: ConnectionId = ConnectionId(0);
const HEARTBEAT: Duration = Duration::from_secs(60);

/// A broker with `count` numbered, transient messages in its one queue, and no connection yet.
fn filled(seed: u64, count: usize) -> (Net, Fixture) {
    let net = model::net(Version::V4_2, seed);
    net.with(|state| {
        state.broker.ledger().start();
        state.broker.declare_queue(QUEUE, table(&[])).unwrap();
        for n in 0..count {
            state.broker.publish(message(QUEUE, &n.to_string())).unwrap();
        }
    });
    (net.clone(), Fixture::new(net, Version::V4_2, "model".into()))
}

fn holding(fixture: &Fixture, count: u16) -> Client<'_> {
    let mut client = fixture.client();
    client.consume(QUEUE, count);
    client.bodies(count.into());
    client
}

fn depth(net: &Net) -> Depth {
    net.with(|state| state.broker.depth(state.broker.queue_id(QUEUE).unwrap()))
}

fn ledger(net: &Net) -> Vec<(Time, Record)> {
    net.with(|state| state.broker.ledger().records().to_vec())
}

fn stays_silent(fixture: &Fixture, client: &mut Client<'_>, span: Duration) -> bool {
    fixture.backend.sleep(span);
    client.channel.poll_event(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// Acks three deliveries one by one, and cuts the connection while the acks are on their way.
fn cut_under_acks(seed: u64) -> Net {
    let (net, fixture) = filled(seed, 3);
    let mut client = holding(&fixture, 3);
    (1..=3).for_each(|tag| client.ack(tag, false));
    net.with(|state| state.cut(FIRST));
    assert_eq!(client.closed().kind(), FaultKind::Disconnected);
    fixture.backend.sleep(Duration::from_secs(1));
    net
}

#[test]
fn a_cut_loses_a_tail_of_any_length_and_never_a_middle() {
    let left = |seed| -> String {
        let net = cut_under_acks(seed);
        let ready = net.with(|state| state.broker.ready(state.broker.queue_id(QUEUE).unwrap()));
        ready.iter().map(|stored| text(&stored.message)).collect()
    };

    let outcomes: BTreeSet<_> = (0..50).map(left).collect();

    assert_eq!(Vec::from_iter(outcomes), ["", "012", "12", "2"]);
}

#[test]
fn either_end_may_notice_a_cut_first() {
    let client_is_first = |seed| {
        ledger(&cut_under_acks(seed)).into_iter().find_map(|(_, record)| match record {
            Record::Client { op: ClientOp::SawClose(_), .. } => Some(true),
            Record::ChannelClosed { cause: CloseCause::Hangup, .. } => Some(false),
            _ => None,
        })
    };

    assert_eq!(
        (0..50).map(client_is_first).collect::<BTreeSet<_>>(),
        [Some(false), Some(true)].into()
    );
}

#[test]
fn the_same_choices_write_the_same_ledger() {
    assert_eq!(ledger(&cut_under_acks(7)), ledger(&cut_under_acks(7)));
    assert_ne!(ledger(&cut_under_acks(7)), ledger(&cut_under_acks(8)));
}

#[test]
fn a_half_open_link_keeps_its_deliveries_until_heartbeats_are_missed() {
    let (net, fixture) = filled(1, 1);
    let mut client = holding(&fixture, 1);

    net.with(|state| state.silence(FIRST));
    client.ack(1, false);

    assert!(stays_silent(&fixture, &mut client, 2 * HEARTBEAT - Duration::from_secs(1)));
    assert_eq!((depth(&net).unacked, depth(&net).consumers), (1, 1));
    fixture.backend.sleep(HEARTBEAT + Duration::from_secs(1));
    assert_eq!(client.closed().kind(), FaultKind::Disconnected);
    assert_eq!((depth(&net).ready, depth(&net).consumers), (1, 0));
    assert_eq!(net.next_deadline(), None);
}

#[test]
fn an_abort_ends_a_half_open_link_at_once_and_tells_the_broker_nothing() {
    let (net, fixture) = filled(1, 1);
    let mut client = holding(&fixture, 1);
    net.with(|state| state.silence(FIRST));
    let (closing, before) = (client.connection.close(), net.with(|state| state.now()));

    client.connection.abort();

    fixture.wait(closing);
    assert_eq!(client.closed().kind(), FaultKind::Disconnected);
    assert_eq!(net.with(|state| state.now()), before);
    fixture.backend.sleep(HEARTBEAT);
    assert_eq!(depth(&net).unacked, 1);
}

#[test]
fn a_crash_severs_only_that_replicas_connections() {
    let (net, fixture) = filled(1, 2);
    let _doomed = holding(&fixture, 1);
    let options = ConnectOptions::new(None, HEARTBEAT, "survivor");
    let mut survivor =
        Client::on(&fixture, fixture.wait(net.transport(ReplicaId(1)).connect(options)).unwrap());
    survivor.consume(QUEUE, 2);

    net.with(|state| state.crash(ReplicaId(0)));

    assert_eq!(survivor.bodies(2), ["1", "0"]);
}

#[test]
fn a_stalled_pipe_is_late_and_loses_nothing() {
    let (net, fixture) = filled(1, 2);
    let mut client = holding(&fixture, 1);

    net.with(|state| state.stall(FIRST, Direction::ToBroker, Duration::from_secs(5)));
    client.ack(1, false);

    assert!(stays_silent(&fixture, &mut client, Duration::from_secs(4)));
    assert_eq!(client.bodies(1), ["1"]);
}

#[test]
fn a_hung_request_is_never_answered_and_its_channel_can_still_close() {
    let (net, fixture) = filled(1, 1);
    let mut client = fixture.client();
    net.with(|state| state.fail_next(Step::Consume, StepFault::Hang));

    client.channel.request(Request::Consume { queue: QUEUE.into(), no_ack: false });

    assert!(stays_silent(&fixture, &mut client, HEARTBEAT));
    client.close();
}

#[test]
fn a_refusal_fails_one_step_only() {
    let (net, fixture) = filled(1, 0);
    for step in [Step::Connect, Step::OpenChannel, Step::Qos] {
        net.with(|state| state.fail_next(step, StepFault::Refuse));
    }

    assert!(fixture.connect(fixture.backend.endpoint()).is_err());
    let connection = fixture.connect(fixture.backend.endpoint()).unwrap();
    assert!(fixture.wait(connection.open_channel()).is_err());
    let qos =
        || Client::on(&fixture, connection.clone()).try_ask(Request::Qos { prefetch_count: 1 });
    assert_eq!([qos().is_ok(), qos().is_ok()], [false, true]);
}

#[test]
fn a_stopped_broker_refuses_connections_until_it_is_healed() {
    let (net, fixture) = filled(1, 0);

    net.with(|state| state.broker.stop());
    assert_eq!(
        fixture.connect(fixture.backend.endpoint()).err().unwrap().kind(),
        FaultKind::Disconnected
    );

    net.with(NetState::heal);
    assert!(fixture.connect(fixture.backend.endpoint()).is_ok());
}

#[test]
fn confirms_overtake_each_other_and_none_covers_a_lost_one() {
    let (net, fixture) = filled(1, 0);
    let mut client = fixture.client();
    net.with(|state| {
        state.broker.fail_next_confirm(ConfirmFault::Nack);
        state.broker.fail_next_confirm(ConfirmFault::Lose);
    });

    (0..50).for_each(|n| client.channel.publish(PublishId(n), message(QUEUE, "m"), true));

    let mut confirms: Vec<_> = (0..49).map(|_| client.confirm()).collect();
    assert!(stays_silent(&fixture, &mut client, HEARTBEAT));
    assert!(!confirms.is_sorted_by_key(|&(id, _)| id));
    confirms.sort_by_key(|&(id, _)| id);
    assert_eq!(confirms[..2], [(PublishId(0), Confirm::Nacked), (PublishId(2), Confirm::Taken)]);
}

#[test]
fn a_lost_ack_frees_its_tag_and_the_message_comes_again() {
    let (net, fixture) = filled(1, 2);
    let mut client = holding(&fixture, 1);
    net.with(|state| state.broker.lose_next_ack());

    client.ack(1, false);

    let again = client.delivery();
    assert_eq!((text(&again.message).as_str(), again.redelivered), ("0", true));
}

#[test]
fn the_ledger_follows_a_message_from_its_delivery_to_its_ack_on_both_sides() {
    let (net, fixture) = filled(1, 1);
    let mut client = fixture.client();
    client.consume(QUEUE, 1);
    let Event::Delivered(_) = fixture.wait(poll_fn(|cx| client.channel.poll_event(cx))) else {
        panic!()
    };

    client.ack(1, false);
    fixture.backend.sleep(Duration::from_secs(1));

    let (message, channel, tag) = (MessageId(0), ChannelId(0), Tag(1));
    let records: Vec<_> = ledger(&net).into_iter().map(|(_, record)| record).collect();
    let settled = ClientOp::Settled(Settlement::Ack { tag, multiple: false });
    assert_eq!(
        records[records.len() - 4..],
        [
            Record::Delivered { message, channel, tag, redelivered: false },
            Record::Client { channel, op: ClientOp::SawDelivery { tag, message: Some(message) } },
            Record::Client { channel, op: settled },
            Record::Acked { message, channel, tag },
        ]
    );
}

#[test]
fn under_any_faults_each_message_ends_once_or_is_still_in_its_queue() {
    for seed in 0..300 {
        let (net, fixture) = filled(seed, 12);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut clients = [holding(&fixture, 4), holding(&fixture, 4)];
        for _ in 0..12 {
            let who = random.usize(..2);
            let (client, tag) = (&mut clients[who], random.u64(1..=5));
            match random.u8(..20) {
                0 => net.with(|state| state.cut(ConnectionId(who))),
                1 => net.with(|state| state.silence(ConnectionId(who))),
                2 => net.with(|state| state.broker.close_channel(ChannelId(who))),
                3 => net.with(|state| state.broker.cancel_consumer(ChannelId(who))),
                4 => net.with(|state| state.broker.restart()),
                5 => net.with(|state| state.broker.delete_queue(QUEUE)),
                6 => net.with(|state| state.broker.set_alarm(random.bool())),
                7 => net.with(|state| state.broker.lose_next_ack()),
                8..12 => client.channel.publish(PublishId(0), message(QUEUE, "m"), true),
                12..15 => client.reject(Tag(tag), random.bool()),
                _ => client.ack(tag, random.bool()),
            }
            fixture.backend.sleep(Duration::from_micros(random.u64(..300)));
        }
        drop(clients);
        fixture.backend.sleep(4 * HEARTBEAT);

        let mut alive = BTreeSet::new();
        for (_, record) in ledger(&net) {
            match record {
                Record::Enqueued { message, .. } => assert!(alive.insert(message)),
                Record::Acked { message, .. }
                | Record::DeadLettered { message, .. }
                | Record::Discarded { message, .. } => {
                    assert!(alive.remove(&message), "seed {seed}")
                }
                _ => {}
            }
        }
        let ready = net.with(|state| state.broker.queue_id(QUEUE).map(|id| state.broker.ready(id)));
        assert_eq!(alive, ready.iter().flatten().map(|stored| stored.id).collect(), "seed {seed}");
        assert_eq!(net.next_deadline(), None, "seed {seed}");
    }
}
