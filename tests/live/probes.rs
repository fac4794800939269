//! `service.http`, on the drill.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use leveret::snapshot::Snapshot;
use leveret_testkit::{Drill, eventually};
use serde_json::json;

use crate::common::{Fixture, NO_RETRIES, Settled, assert_says, good};

/// The status and the body of the answer to these bytes.
fn ask(port: u16, request: &[u8]) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let (_, mut answer) = (stream.write_all(request), String::new());
    let _ = stream.read_to_string(&mut answer);
    Some((answer.get(9..12)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.into()))
}

#[track_caller]
fn get(port: u16, path: &str) -> (u16, String) {
    ask(port, format!("GET {path} HTTP/1.1\r\nhost: x\r\n\r\n").as_bytes()).expect("an answer")
}

fn launch(fixture: &Fixture, runtime: &str) -> (Drill, u16) {
    let port = fixture.broker.free_port();
    let http = format!("service.http = '127.0.0.1:{port}'");
    let lines = [&http, NO_RETRIES, "concurrency = 64", "prefetch_count = 64"];
    let config =
        fixture.toml(&[&lines[..], &["connection.max_reconnect_backoff = '200ms'"]].concat());
    (Drill::launch(&config, &[("DRILL_RUNTIME", runtime)]).ready(), port)
}

#[test]
#[ignore = "needs a broker"]
fn it_is_live_throughout_and_ready_only_while_it_consumes() {
    for runtime in ["smol", "tokio"].into_iter().take(1 + usize::from(cfg!(feature = "tokio"))) {
        let fixture = Fixture::shared();
        let (mut drill, port) = launch(&fixture, runtime);
        let statuses = || ["/live", "/ready"].map(|path| get(port, path).0);
        assert_eq!(statuses(), [200, 200]);

        fixture.proxy.refuse();
        fixture.proxy.cut();
        eventually("it is not ready", || statuses() == [200, 503]);
        assert_says(&get(port, "/ready").1, &[&fixture.queue, "because"]);
        fixture.proxy.restore();
        eventually("it is ready again", || statuses() == [200, 200]);

        // Each worker thread gets one of these.
        let threads = std::thread::available_parallelism().unwrap().get();
        fixture.send((0..threads).map(|id| json!({ "id": id, "block_ms": 4000 })));
        eventually("the workers are blocked", || drill.starts().len() == threads);
        assert_eq!(statuses(), [200, 200]);
        drill.signal("TERM");
        eventually("it stops", || statuses() == [200, 503]);
        assert_says(&get(port, "/ready").1, &["it is stopping"]);
        assert_eq!(drill.exit_code(), 0);
    }
}

#[test]
#[ignore = "needs a broker"]
fn the_metrics_and_the_snapshot_show_what_was_handled() {
    let fixture = Fixture::shared();
    let (_drill, port) = launch(&fixture, "smol");
    fixture.send([good(1), good(2)]);
    fixture.wait_for_settled(&[Settled::Ack; 2]);

    let snapshot: Snapshot = serde_json::from_str(&get(port, "/snapshot").1).unwrap();
    assert_eq!(snapshot.queues[0].counters.handled, 2);
    let handled = format!("counter\nleveret_handled_total{{queue=\"{}\"}} 2\n", fixture.queue);
    assert_says(&get(port, "/metrics?any").1, &[&handled, "# TYPE leveret_ready gauge"]);
    assert_eq!(get(port, "/other").0, 404);
    assert_eq!(ask(port, b"POST /ready HTTP/1.1\r\n\r\n").unwrap().0, 405);
}

#[test]
#[ignore = "needs a broker"]
fn slow_and_oversized_requests_hold_up_no_probe() {
    let fixture = Fixture::shared();
    let (_drill, port) = launch(&fixture, "smol");
    let mut slow =
        Vec::from_iter((0..100).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()));
    slow.iter_mut().for_each(|stream| _ = stream.write_all(b"GET /re"));
    let oversized = format!("GET /ready HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(1 << 20));

    assert!(ask(port, oversized.as_bytes()).is_none_or(|(status, _)| status == 431));
    assert_eq!(get(port, "/ready").0, 200);
    // The oldest has made room, and the latest is still waited for.
    assert_eq!(slow[0].read(&mut [0]).unwrap_or(0), 0);
    slow[99].write_all(b"ady HTTP/1.1\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(&slow[99]).unwrap().starts_with("HTTP/1.1 200"));
}

#[test]
#[ignore = "needs a broker"]
fn a_port_that_is_taken_stops_the_start() {
    let (fixture, taken) = (Fixture::shared(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    let mut drill = fixture.launch(&[&format!("service.http = '{address}'")]);

    assert_eq!((drill.exit_code(), fixture.proxy.attempts()), (1, 0));
    assert_says(&drill.log(), &[&format!("service.http: cannot listen on {address}")]);
}

#[cfg(feature = "asyncapi")]
#[test]
#[ignore = "needs a broker"]
fn the_asyncapi_document_names_the_queue() {
    let fixture = Fixture::shared();
    let (_drill, port) = launch(&fixture, "smol");

    let document: serde_json::Value = serde_json::from_str(&get(port, "/asyncapi.json").1).unwrap();
    assert_says(&document["channels"].to_string(), &[&fixture.queue]);
    assert_says(&get(port, "/asyncapi.yaml").1, &["asyncapi: ", &fixture.queue]);
}
