//! The transport: the ways that a connection fails to start, and the ways that it ends.

use leveret_core::port::{Endpoint, Fault, Password, Request};
use leveret_core::{FaultKind, PublishId};
use leveret_testkit::{Broker, eventually, eventually_eq, in_time};

use crate::transport_port::{Expect, attempt, connect, consumer, message, open, publisher};

fn refusal(endpoint: Endpoint) -> Fault {
    in_time("a refusal", attempt(endpoint, 600, "refused")).err().expect("no connection")
}

#[test]
#[ignore = "needs a broker"]
fn a_wrong_password_is_refused_access_and_is_not_repeated() {
    let broker = Broker::shared();
    let mut endpoint = broker.endpoint();
    endpoint.password = Password::new("not-the-password");

    // The broker may close the socket before its reason arrives.
    for _ in 0..20 {
        let fault = refusal(endpoint.clone());

        assert_eq!(fault.kind(), FaultKind::AccessRefused, "{fault}");
        assert!(fault.text().contains("ACCESS_REFUSED") && !fault.text().contains("not-the"));
    }
}

#[test]
#[ignore = "needs a broker"]
fn a_vhost_that_is_absent_or_too_long_is_a_fault_that_says_so() {
    let broker = Broker::shared();
    for (vhost, words) in [("absent".into(), "vhost absent not found"), ("v".repeat(256), "255")] {
        let mut endpoint = broker.endpoint();
        endpoint.vhost = vhost;

        let fault = refusal(endpoint);

        assert!(fault.text().contains(words), "{fault}");
    }
}

#[test]
#[ignore = "needs a broker"]
fn a_peer_that_hangs_up_is_one_failed_attempt() {
    let broker = Broker::shared();
    let proxy = broker.proxy();
    proxy.refuse();

    assert_eq!(refusal(proxy.endpoint()).kind(), FaultKind::Disconnected);
    eventually_eq("the attempt is counted", 1, || proxy.attempts());

    proxy.restore();
    let mut by_name = proxy.endpoint();
    by_name.host = "localhost".into();
    assert!(connect(by_name).is_open());
}

#[test]
#[ignore = "needs a broker"]
fn a_cut_ends_busy_and_idle_channels_and_is_no_cancel() {
    let broker = Broker::shared();
    let (queue, proxy) = (broker.name("transport"), broker.proxy());
    broker.client().declare(&queue);
    let connection = connect(proxy.endpoint());
    let channels = [consumer(&connection, &queue), open(&connection)];

    proxy.cut();

    for mut channel in channels {
        assert_eq!(channel.closed().kind(), FaultKind::Disconnected);
        assert!(!connection.is_open());
    }
}

#[test]
#[ignore = "needs a broker"]
fn a_close_that_an_operator_forces_carries_their_words() {
    let broker = Broker::shared();
    let name = broker.name("transport");
    let connection = in_time("a connection", attempt(broker.endpoint(), 600, &name)).unwrap();
    let mut channel = open(&connection);

    broker.ctl(&["close_connection", &broker.connections(&name)[0], "for maintenance"]);

    let fault = channel.closed();
    assert_eq!(fault.kind(), FaultKind::Disconnected);
    assert!(fault.text().contains("for maintenance"), "{fault}");
}

#[test]
#[ignore = "needs a broker"]
fn our_own_close_ends_the_channels_as_requested_and_frees_the_socket() {
    let broker = Broker::shared();
    let (queue, proxy) = (broker.name("transport"), broker.proxy());
    broker.client().declare(&queue);
    let connection = connect(proxy.endpoint());
    let mut channel = consumer(&connection, &queue);

    let close = connection.close();
    assert!(!connection.is_open());
    in_time("the close", close);

    assert_eq!(channel.closed().kind(), FaultKind::Requested);
    eventually_eq("the socket is shut", 0, || proxy.open_connections());
}

#[test]
#[ignore = "needs a broker"]
fn an_abort_on_a_swallowed_link_ends_every_channel_and_future() {
    let broker = Broker::shared();
    let proxy = broker.proxy();
    let connection = connect(proxy.endpoint());
    let mut channels = [(); 4].map(|()| publisher(&connection));
    proxy.swallow();
    channels[0].request(Request::Qos { prefetch_count: 1 });
    channels[1].publish(PublishId(1), message("nowhere", "body"), true);
    channels[2].close();
    let (mut opening, mut closing) = (connection.open_channel(), connection.close());
    assert!(in_time("a poll", smol::future::poll_once(&mut opening)).is_none());
    assert!(in_time("a poll", smol::future::poll_once(&mut closing)).is_none());

    connection.abort();

    in_time("the close", closing);
    assert!(in_time("the open", opening).is_err());
    assert_eq!(channels.map(|mut channel| channel.closed().kind()), [FaultKind::Disconnected; 4]);
    eventually_eq("the socket is shut", 0, || proxy.open_connections());
}

#[test]
#[ignore = "needs a broker"]
fn missed_heartbeats_end_a_swallowed_link() {
    let broker = Broker::shared();
    let proxy = broker.proxy();
    let connection = in_time("a connection", attempt(proxy.endpoint(), 2, "silent")).unwrap();
    let mut channel = open(&connection);

    proxy.swallow();

    let fault = channel.closed();
    assert_eq!(fault.kind(), FaultKind::Disconnected);
    assert!(fault.text().contains("heartbeat"), "{fault}");
}

#[test]
#[ignore = "needs a broker"]
fn the_socket_stays_until_the_connection_and_its_last_channel_are_dropped() {
    let broker = Broker::shared();
    let proxy = broker.proxy();
    let mut channel = open(&connect(proxy.endpoint()));
    channel.ask(Request::Confirms);
    proxy.swallow();
    assert_eq!(proxy.open_connections(), 1);

    drop(channel);

    eventually("the socket is shut", || proxy.open_connections() == 0);
}

#[test]
#[ignore = "needs a broker"]
fn a_broker_that_is_killed_ends_the_connection_and_takes_a_new_one_once_it_is_back() {
    let broker = Broker::exclusive();
    let (client, queue) = (broker.client(), broker.name("transport"));
    client.declare(&queue);
    let mut channel = consumer(&connect(broker.endpoint()), &queue);

    broker.kill();
    assert_eq!(channel.closed().kind(), FaultKind::Disconnected);
    broker.start();

    assert!(connect(broker.endpoint()).is_open());
    assert_eq!(client.consumers(&queue), 0);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a broker"]
fn dropped_attempts_and_connections_leave_no_thread_or_socket() {
    use std::fs;

    fn threads_and_sockets() -> (usize, usize) {
        let entries = |folder| fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path());
        let threads = entries("/proc/self/task")
            .filter_map(|thread| fs::read_to_string(thread.join("comm")).ok())
            .filter(|name| name.contains("lapin") || name.contains("leveret-native"));
        let sockets = entries("/proc/self/fd")
            .filter_map(|fd| fs::read_link(fd).ok())
            .filter(|target| target.to_string_lossy().starts_with("socket:"));
        (threads.count(), sockets.count())
    }

    // No other test connects meanwhile, so the process's counts are this one's.
    let broker = Broker::exclusive();
    let before = threads_and_sockets();
    let (silent, proxy) = (broker.proxy(), broker.proxy());
    silent.swallow();
    let mut attempts: Vec<_> = (0..20).map(|_| attempt(silent.endpoint(), 600, "leak")).collect();
    let channels: Vec<_> = (0..20).map(|_| publisher(&connect(proxy.endpoint()))).collect();
    let threads = if leveret_testkit::is_native() { 40 } else { 80 };
    eventually("each has its threads", || {
        for attempt in &mut attempts {
            assert!(in_time("a poll", smol::future::poll_once(attempt)).is_none());
        }
        silent.open_connections() == 20 && threads_and_sockets().0 >= threads
    });
    proxy.swallow();

    drop((attempts, channels));

    eventually("the threads end", || threads_and_sockets().0 <= before.0);
    eventually_eq("the sockets are shut", 0, || {
        silent.open_connections() + proxy.open_connections()
    });
    drop((silent, proxy));
    eventually("the sockets are closed", || {
        // On tokio, a connection's reading task must run to let go of its socket.
        in_time("a timer", smol::Timer::after(std::time::Duration::from_millis(1)));
        threads_and_sockets().1 <= before.1
    });
}
