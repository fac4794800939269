//! Compares `leveret plan` with a real broker, and fails if they are over 20% apart.
//!
//! ```sh
//! scripts/rabbit start 5700 && eval "$(scripts/rabbit env 5700)"
//! cargo test -p leveret-cli --bench accuracy
//! ```
//!
//! The rates are low, so that neither the build profile nor other load matters much.

use std::process::{Command, ExitCode};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use leveret::prelude::*;
use leveret::runtime::Smol;
use leveret_testkit::{Broker, Process, eventually};
use serde_json::Value;

const REPLICAS: usize = 2;
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(10);
const MESSAGES: usize = 5000;
const TOLERANCE: f64 = 0.2;

struct Case {
    limit: &'static str,
    keys: &'static str,
    handler_ms: u64,
    /// The proxy's delay. Loopback adds a little to it.
    rtt_ms: u64,
}

const CASES: [Case; 3] = [
    Case {
        limit: "permits",
        keys: "concurrency = 4\nprefetch_count = 20",
        handler_ms: 50,
        rtt_ms: 2,
    },
    Case {
        limit: "prefetch",
        keys: "concurrency = 4\nprefetch_count = 8",
        handler_ms: 20,
        rtt_ms: 100,
    },
    Case {
        limit: "rate_limit",
        keys: "concurrency = 4\nprefetch_count = 20\nrate_limit = 40",
        handler_ms: 20,
        rtt_ms: 2,
    },
];

struct Work {
    time: Duration,
    ends: Arc<Mutex<Vec<Instant>>>,
}

async fn handle((): (), work: State<Work>, cx: &Context) {
    cx.sleep(work.time).await;
    work.ends.lock().unwrap().push(Instant::now());
}

fn main() -> ExitCode {
    let broker = Broker::shared();
    println!("RabbitMQ {}, {REPLICAS} replicas, messages a second", broker.version());
    println!("{:<12}{:>10}{:>10}{:>8}", "limit", "predicted", "measured", "error");
    let errors = CASES.map(|case| {
        let queue = broker.name("plan");
        let file =
            format!("[[queue]]\nname = {queue:?}\n{}\n[queue.retry]\nattempts = 0", case.keys);
        let (predicted, measured) = (case.predict(&file), case.measure(&broker, &queue, &file));
        let error = predicted / measured - 1.0;
        println!("{:<12}{predicted:>10.1}{measured:>10.1}{:>+7.1}%", case.limit, error * 100.0);
        error.abs()
    });
    if errors.iter().all(|&error| error <= TOLERANCE) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

impl Case {
    fn predict(&self, file: &str) -> f64 {
        let Self { handler_ms, rtt_ms, .. } = self;
        let line = format!(
            "plan plan.toml --json --handler-time {handler_ms}ms --rtt {rtt_ms}ms --replicas {REPLICAS}"
        );
        let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
        let mut plan = Process::start(command.args(line.split(' ')), &[("plan.toml", file)]);
        assert_eq!(plan.exit_code(), 0);
        let queue = &serde_json::from_str::<Value>(&plan.output()).unwrap()["queues"][0];
        assert_eq!(queue["limit"], self.limit);
        queue["messages_per_second"].as_f64().unwrap()
    }

    fn measure(&self, broker: &Broker, queue: &str, file: &str) -> f64 {
        let (client, proxy, ends) = (broker.client(), broker.proxy(), Arc::default());
        proxy.delay(Duration::from_millis(self.rtt_ms));
        let replicas = [(); REPLICAS].map(|()| {
            let work =
                Work { time: Duration::from_millis(self.handler_ms), ends: Arc::clone(&ends) };
            let config = Config::from_toml(file).unwrap().url(proxy.url());
            let service =
                Service::new(config).state(work).subscribe(Subscriber::new(queue, handle));
            (
                service.handle(),
                thread::spawn(|| async_io::block_on(service.serve(Smol::new().unwrap()))),
            )
        });
        eventually("all consume", || client.consumers(queue) as usize == REPLICAS);
        client.publish_all(queue, ["null"; MESSAGES]);

        let from = Instant::now() + WARM_UP;
        thread::sleep(WARM_UP + MEASURED);
        assert!(client.depth(queue) > 0, "the queue ran dry");
        for (handle, serving) in replicas {
            handle.shutdown();
            serving.join().unwrap().unwrap();
        }
        client.delete(queue);
        client.delete(&format!("{queue}.dlq"));
        let span = from..from + MEASURED;
        let ended = ends.lock().unwrap().iter().filter(|&end| span.contains(end)).count();
        ended as f64 / MEASURED.as_secs_f64()
    }
}
