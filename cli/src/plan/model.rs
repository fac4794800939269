//! Simulates one replica on a queue that is never empty, to find its throughput.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret::Time;
use leveret::config::Queue;
use leveret::prelude::*;
use leveret_sim::Sim;

const QUEUE: &str = "planned";
/// Longer than any run, so that no timeout of the broker or the simulator fires.
const FOREVER: Duration = Duration::from_secs(400 * 365 * 24 * 60 * 60);

/// Every input that a prediction depends on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Model {
    pub(super) concurrency: u16,
    pub(super) prefetch_count: u16,
    pub(super) buffer_capacity: u16,
    pub(super) rate_limit: Option<f64>,
    pub(super) handler_time: Duration,
    pub(super) rtt: Duration,
}

struct Work {
    time: Duration,
    starts: Arc<Mutex<Vec<Time>>>,
}

async fn handle((): (), work: State<Work>, cx: &Context) {
    work.starts.lock().expect("no handler panics").push(cx.now());
    cx.sleep(work.time).await;
}

impl Model {
    /// Whether a config could have these limits.
    pub(super) fn is_valid(self) -> bool {
        leveret::inspect::resolve(&self.config(), None).is_ok()
    }

    /// Messages a second, in the long run. The number of simulated messages depends on the limits
    /// alone, so no time or rate can make this slow.
    pub(super) fn throughput(self) -> f64 {
        let window = usize::from(self.prefetch_count);
        let wave = usize::from(self.concurrency).min(window);
        // Handlers start in waves, which a count over a span of time would cut at random. The
        // time from one start to the start a window later, averaged over a wave, has no such error.
        let (warm_up, measured) = (window, window + wave);
        let starts = self.starts(warm_up + measured);
        let turns = starts[warm_up..].windows(window + 1).take(wave);
        let seconds: f64 = turns.map(|turn| turn[window].since(turn[0]).as_secs_f64()).sum();
        (window * wave) as f64 / seconds
    }

    /// When the first `count` handlers start.
    fn starts(self, count: usize) -> Vec<Time> {
        let mut sim = Sim::new();
        sim.set_latency(self.rtt / 2);
        sim.set_patience(FOREVER);
        sim.set_ack_timeout(FOREVER);

        let starts = Arc::<Mutex<Vec<Time>>>::default();
        let shared = Arc::clone(&starts);
        sim.replicas(1, move || {
            let work = Work { time: self.handler_time, starts: Arc::clone(&shared) };
            Service::new(self.config()).state(work).subscribe(Subscriber::new(QUEUE, handle))
        });
        sim.publish(QUEUE, vec![(); count]);
        let started = || starts.lock().expect("no handler panics");
        sim.run_until(|_| started().len() >= count);
        started().clone()
    }

    fn config(self) -> Config {
        let mut queue = Queue::new(QUEUE)
            .concurrency(self.concurrency)
            .prefetch_count(self.prefetch_count)
            .delivery_buffer_capacity(self.buffer_capacity);
        // A burst makes no difference in the long run.
        if let Some(per_second) = self.rate_limit {
            queue = queue.rate_limit(per_second);
        }
        // The simulator connects to nothing. A URL only keeps AMQP_URL from being read.
        Config::new().url("amqp://simulated.invalid").queue(queue)
    }
}
