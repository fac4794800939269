//! The memory that `leveret check` reports, against what the drill uses. An alarm is the whole
//! broker's, so these tests need it alone, and their name sorts last.

use leveret_testkit::Settled::Ack;
use leveret_testkit::{Drill, Fixture, Footprint, NO_RETRIES};

use crate::command::{leveret, run};

const WINDOW: usize = 64;
const BODY_BYTES: usize = 1 << 20;
/// What `check` leaves out: the socket's buffers, the body that is being decoded, and the
/// allocator's own overhead.
const SLACK_MIB: u64 = 12;

/// A message of exactly `bytes` that the drill dead-letters.
fn dead_letter(id: usize, bytes: usize) -> Vec<u8> {
    let mut body = format!(r#"{{"id":{id},"do":"dead_letter"}}"#).into_bytes();
    body.resize(bytes, b' ');
    body
}

/// What `check` reports, and how far the drill grows beyond its size when idle. All are in MiB.
#[derive(Debug)]
struct Memory {
    reported: u64,
    during_alarm: u64,
    peak: u64,
    afterwards: u64,
}

/// Dead-letters a full window of the largest bodies during an alarm, and then clears the alarm.
fn measure(environment: &[(&str, &str)]) -> Memory {
    let fixture = Fixture::exclusive();
    let config = fixture.toml(&[NO_RETRIES, &format!("prefetch_count = {WINDOW}")]);
    let checked = run(&mut leveret(&["check", "drill.toml", "--json"]), &[("drill.toml", &config)]);
    let reported = checked.json(0)["body_memory_bytes"].as_u64().unwrap() >> 20;
    let drill = Drill::launch(&config, environment).ready();
    // The first dead letter opens the publishing connection, so the baseline includes it.
    fixture.client.publish(&fixture.queue, dead_letter(0, 100));
    fixture.wait_for_settled(&[Ack]);
    let baseline_kib = drill.footprint().resident_kib;
    let growth_mib = |kib: u64| kib.saturating_sub(baseline_kib) >> 10;

    // The alarm would block this test's publishes too, so the drill is frozen until it is raised.
    drill.signal("STOP");
    fixture.client.publish_all(&fixture.queue, (1..=WINDOW).map(|id| dead_letter(id, BODY_BYTES)));
    fixture.broker.raise_alarm();
    drill.signal("CONT");
    drill.wait_for(&format!("end {WINDOW}"));
    drill.wait_for_log("alarm");
    let during_alarm = growth_mib(drill.footprint().resident_kib);
    // A connection is blocked only once it has published, so the first copy may get through.
    assert!(during_alarm >= WINDOW as u64 - 2, "only {during_alarm} MiB of bodies are resident");

    fixture.broker.clear_alarm();
    fixture.wait_for_settled(&[Ack; WINDOW + 1]);
    assert_eq!(fixture.client.depth(&fixture.dlq) as usize, WINDOW + 1);
    let Footprint { peak_kib, resident_kib, .. } = drill.footprint();
    let (peak, afterwards) = (growth_mib(peak_kib), growth_mib(resident_kib));
    let memory = Memory { reported, during_alarm, peak, afterwards };
    println!("{memory:?}");
    memory
}

#[test]
#[ignore = "needs a broker"]
fn a_window_of_copies_that_waits_out_an_alarm_stays_within_the_memory_that_check_reports() {
    let Memory { reported, during_alarm, peak, .. } = measure(&[]);

    assert!(during_alarm.max(peak) <= reported + SLACK_MIB);
}

/// glibc keeps freed memory for reuse, more of it the larger the blocks that it has seen. A fixed
/// threshold turns that off, so that what stays resident is what the process still holds.
#[test]
#[ignore = "needs a broker"]
fn every_body_is_freed_once_the_alarm_has_cleared() {
    let memory = measure(&[("MALLOC_MMAP_THRESHOLD_", "65536")]);

    assert!(memory.afterwards <= SLACK_MIB);
}
