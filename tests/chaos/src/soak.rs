//! One drill that is cut again and again, with no stream.

use std::thread;
use std::time::{Duration, Instant};

use leveret_testkit::lapin::BasicProperties;
use leveret_testkit::{Footprint, Method};

use crate::cluster::{Cluster, RunResult};
use crate::replica::Replica;
use crate::report::spread;

const QUEUE: &str = "soak";
/// Long enough for the default backoff to start anew.
const STABLE: Duration = Duration::from_millis(1100);
/// Reconnects before the first measure, so that the allocator and the thread pools have settled.
const WARM_UP: usize = 100;
/// The growth that is allowed. It hides one small allocation for each connection, but not a buffer.
const SLACK_KIB: u64 = 2048;

/// Times cuts with the default settings, the broker up and no handler running.
pub(crate) fn time_idle_cuts(cluster: &Cluster, count: usize) -> RunResult {
    let config = format!("[[queue]]\nname = '{QUEUE}-idle'\ntype = 'quorum'");
    let mut replica = Replica::launch(cluster, "idle", 0, &config)?;
    let mut times = Vec::new();
    for _ in 0..count {
        thread::sleep(STABLE);
        let (before, began) = (replica.output().times_ready, Instant::now());
        replica.cut();
        cluster.wait("the idle drill is ready again", || replica.output().times_ready > before)?;
        times.push(began.elapsed());
    }
    let (median, longest) = spread(times);
    println!(
        "{count} idle cuts: consuming again in {median:.0?} (median), {longest:.0?} (longest)"
    );
    replica.terminate()
}

/// Fails unless threads, files and memory stay flat while both connections are cut `count` times.
pub(crate) fn reconnect(cluster: &Cluster, count: usize) -> RunResult {
    let config = format!(
        "connection.reconnect_backoff = '1ms'\nconnection.max_reconnect_backoff = '1ms'\n\
         [[queue]]\nname = {QUEUE:?}\non_failure = 'reject'"
    );
    let mut replica = Replica::launch(cluster, QUEUE, 0, &config)?;
    let (client, began) = (cluster.client(0), Instant::now());
    let acks = || replica.proxies.iter().map(|proxy| proxy.count(Method::ACK)).sum::<usize>();
    // The ack of a request shows that both connections have been made anew.
    let round = |_| {
        replica.cut();
        let (before, properties) = (acks(), BasicProperties::default());
        let request = r#"{"id":0,"do":"reply"}"#;
        client.publish_with("", QUEUE, properties.with_reply_to("nobody".into()), request);
        cluster.wait("the request is acked", || acks() > before)
    };
    let settled_footprint = || {
        thread::sleep(STABLE);
        Footprint::of(replica.pid()).ok_or("this needs Linux's /proc; pass --reconnects 0")
    };
    (0..WARM_UP).try_for_each(round)?;
    let before = settled_footprint()?;
    (0..count).try_for_each(round)?;
    let after = settled_footprint()?;
    println!("{count} reconnects in {:.0?}: from {before:?} to {after:?}", began.elapsed());
    if has_grown(before, after) {
        return Err("the drill grew while it reconnected".into());
    }
    replica.terminate()
}

fn has_grown(before: Footprint, after: Footprint) -> bool {
    after.threads > before.threads
        || after.files > before.files
        || after.resident_kib > before.resident_kib + SLACK_KIB
}
