//! The run itself: it sends the stream, injects the faults, and accounts for every message.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use leveret_testkit::fields::{table, text};

use crate::cluster::{Cluster, RunResult, lock};
use crate::fault::{Fault, resumed};
use crate::options::Options;
use crate::replica::Replica;
use crate::report::{self, FaultCost};
use crate::script::{QUEUES, REPLIES, RETRY_DELAYS_MS};
use crate::traffic::Traffic;

/// The delivery limit is out of reach, so that no dead letter can be put down to it.
fn config() -> String {
    let entry = |queue| {
        format!(
            "[[queue]]\nname = {queue:?}\ntype = 'quorum'\ndelivery_limit = 10000\n\
             concurrency = 16\nprefetch_count = 64\nretry.delays = {:?}\n",
            RETRY_DELAYS_MS.map(|delay| format!("{delay}ms"))
        )
    };
    format!("connection.heartbeat = '2s'\n{}", QUEUES.map(entry).concat())
}

pub(crate) fn inject_and_account(cluster: &Cluster, options: &Options) -> RunResult {
    cluster.client(1).declare_with(REPLIES, table([("x-queue-type", text("quorum"))]));
    let launch = |node| Replica::launch(cluster, &format!("drill-{node}"), node, &config());
    let mut replicas = (0..cluster.ports.len()).map(launch).collect::<RunResult<Vec<_>>>()?;
    // RabbitMQ saves a new quorum queue's registration lazily, and a crash before that empties it.
    let save = "rpc:multicall(nodes() ++ [node()], erlang, apply, \
                [fun() -> [dets:sync(Table) || Table <- dets:all()] end, []]).";
    cluster.rabbit("ctl", 0, &["eval", save])?;

    let (traffic, began) = (Traffic::new(cluster), Instant::now());
    let end_queues = [&QUEUES.map(|queue| format!("{queue}.dlq"))[..], &[REPLIES.into()]].concat();
    let mut costs = Vec::new();
    let outcome = thread::scope(|scope| {
        let _stop = StopOnDrop(&traffic);
        scope.spawn(|| traffic.produce(options.rate));
        for queue in &end_queues {
            scope.spawn(|| traffic.collect(queue));
        }
        inject_faults(cluster, options, &traffic, &mut replicas, &mut costs)
            .and_then(|()| send_the_rest(cluster, options))
            // This runs even after a failure, so that a late message is not reported as lost.
            .and(drain(cluster, &traffic))
            .and_then(|()| replicas.iter_mut().try_for_each(Replica::terminate))
            .and_then(|()| {
                let client = cluster.client(0);
                cluster.wait("all is collected", || {
                    end_queues.iter().all(|queue| client.depth(queue) == 0)
                })
            })
    });
    let running_at_loss = replicas.iter().map(|replica| replica.output().running_at_loss).sum();
    report::print(&cluster.ledger(), &costs, running_at_loss, began.elapsed());
    outcome
}

/// Without this, a panic would wait for the traffic's threads forever.
struct StopOnDrop<'a>(&'a Traffic<'a>);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn inject_faults(
    cluster: &Cluster,
    options: &Options,
    traffic: &Traffic<'_>,
    replicas: &mut [Replica<'_>],
    costs: &mut Vec<FaultCost>,
) -> RunResult {
    let mut rng = Rng::with_seed(options.seed);
    resumed(cluster, replicas, Instant::now())?;
    for (number, fault) in (1..).zip(Fault::schedule(options.faults, &mut rng)) {
        let repeats_before = cluster.ledger().totals.repeats;
        let resume = (fault.inject(cluster, traffic, replicas, &mut rng))
            .map_err(|why| format!("fault {number}, {fault:?}: {why}"))?;
        thread::sleep(Duration::from_millis(rng.u64(300..1000)));
        let totals = cluster.ledger().totals;
        let repeats = totals.repeats - repeats_before;
        println!(
            "{number:>4} {fault:?}: resumed in {resume:.2?}, {repeats} duplicates, {} messages so far",
            totals.confirmed
        );
        costs.push(FaultCost { fault, resume, repeats });
    }
    Ok(())
}

fn send_the_rest(cluster: &Cluster, options: &Options) -> RunResult {
    loop {
        let confirmed = cluster.ledger().totals.confirmed;
        if confirmed >= options.messages {
            return Ok(());
        }
        cluster.wait("the stream goes on", || cluster.ledger().totals.confirmed > confirmed)?;
    }
}

fn drain(cluster: &Cluster, traffic: &Traffic<'_>) -> RunResult {
    traffic.is_producing.store(false, Ordering::SeqCst);
    let _sending = lock(&traffic.send_lock);
    cluster.wait("every message is accounted for", || cluster.ledger().is_balanced())
}
