//! Races between real threads, which the simulator's one thread cannot have: timeouts, cuts and
//! snapshots against workers that are reporting and claiming.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use leveret::config::{Partition, Queue, Retry};
use leveret::prelude::*;

use crate::harness::*;

const MESSAGES: usize = 4_000;
const KEYS: usize = 16;
const PERMITS: u8 = 8;

struct Observations {
    keyed: bool,
    running: AtomicUsize,
    busy_keys: [AtomicBool; KEYS],
    done: Vec<AtomicBool>,
    violations: Recorded<String>,
}

struct Running<'a>(&'a Observations, usize);

impl Observations {
    fn enter(&self, id: usize) -> Running<'_> {
        if self.running.fetch_add(1, SeqCst) >= PERMITS.into() {
            self.violations.add(format!("{id} ran without a permit"));
        }
        if self.busy_keys[id % KEYS].swap(true, SeqCst) && self.keyed {
            self.violations.add(format!("{id} ran beside another with its key"));
        }
        if self.keyed && id.checked_sub(KEYS).is_some_and(|before| !self.done[before].load(SeqCst))
        {
            self.violations.add(format!("{id} overtook its key"));
        }
        Running(self, id)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.busy_keys[self.1 % KEYS].store(false, SeqCst);
        self.0.running.fetch_sub(1, SeqCst);
    }
}

#[subscriber("q")]
async fn race(
    id: usize,
    observed: State<Arc<Observations>>,
    cx: &Context,
) -> Result<Option<Reply<usize>>, Outcome> {
    let _running = observed.enter(id);
    match cx.random() % 50 {
        0 => return Err(Outcome::retry()),
        // About as long as the timeout, so that either may win.
        1 => cx.sleep(millis(5)).await,
        2..20 => smol::future::yield_now().await,
        _ => {}
    }
    observed.done[id].store(true, SeqCst);
    Ok(id.is_multiple_of(4).then(|| Reply::new(id)))
}

fn nothing_is_lost_or_overlaps(harness: &mut dyn Harness, keyed: bool) {
    let done = (0..MESSAGES).map(|_| AtomicBool::new(false)).collect();
    let (running, busy_keys) = Default::default();
    let observed =
        Arc::new(Observations { keyed, running, busy_keys, done, violations: Recorded::new() });
    let mut queue = Queue::new("q").concurrency(PERMITS).prefetch_count(64);
    queue = queue.retry(Retry::new().attempts(100).delays([millis(1)]));
    queue = queue.handler_timeout(millis(5)).recovery_grace(millis(1));
    if keyed {
        queue = queue.partition_by(Partition::header("key"));
    }
    harness.declare("asker");
    harness.start(Service::new(config(queue)).state(Arc::clone(&observed)).subscribe(race));

    for id in 0..MESSAGES {
        let mut message = with_header(id, "key", (id % KEYS).to_string());
        message.properties.reply_to = Some("asker".into());
        harness.send(message);
    }
    let mut next_cut = 0;
    harness.until("every message done", |harness| {
        let q = harness.q();
        assert_eq!(q.counters.received, q.counters.closed() + u64::from(q.deliveries.open()));
        if q.counters.handled > next_cut {
            next_cut = q.counters.handled + 200;
            harness.cut();
        }
        q.deliveries.open() == 0 && observed.done.iter().all(|done| done.load(SeqCst))
    });
    harness.until("every reply", |harness| {
        let replies = harness.messages("asker").into_iter().map(|reply| reply.body);
        replies.collect::<std::collections::BTreeSet<_>>().len() == MESSAGES / 4
    });

    assert!(harness.q().generation > 1);
    assert_eq!(observed.violations.all(), [""; 0]);
    harness.handle().shutdown();
    assert!(!harness.until_ended().unwrap().missed_deadline);
}

#[test]
fn on_smol_nothing_is_lost_or_overlaps() {
    nothing_is_lost_or_overlaps(&mut Threaded::on_smol(), false);
    nothing_is_lost_or_overlaps(&mut Threaded::on_smol(), true);
}

#[cfg(feature = "tokio")]
#[test]
fn on_tokio_nothing_is_lost_or_overlaps() {
    nothing_is_lost_or_overlaps(&mut Threaded::on_tokio(), false);
    nothing_is_lost_or_overlaps(&mut Threaded::on_tokio(), true);
}
