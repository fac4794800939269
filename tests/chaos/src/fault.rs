//! The faults, and how long the drills take to get over each.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::cluster::{Cluster, RunResult, lock};
use crate::replica::Replica;
use crate::script::{Action, QUEUES, RETRY_DELAYS_MS, queue_of};
use crate::traffic::Traffic;

const ALARM: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Cut,
    Swallow,
    Kill,
    Terminate,
    KillLeader,
    DeleteBucket,
    Alarm,
}

impl Fault {
    /// Each kind, and how many of twenty faults are of it.
    pub(crate) const SHARES: [(Self, usize); 7] = [
        (Self::Cut, 6),
        (Self::Swallow, 2),
        (Self::Kill, 4),
        (Self::Terminate, 4),
        (Self::KillLeader, 1),
        (Self::DeleteBucket, 2),
        (Self::Alarm, 1),
    ];

    /// Rounds of twenty, each of which begins with one of every kind.
    pub(crate) fn schedule(count: usize, rng: &mut Rng) -> Vec<Self> {
        let mut faults = Vec::new();
        while faults.len() < count {
            let mut each = Self::SHARES.map(|(fault, _)| fault);
            let mut rest = Self::SHARES.map(|(fault, share)| vec![fault; share - 1]).concat();
            rng.shuffle(&mut each);
            rng.shuffle(&mut rest);
            faults.extend(each.into_iter().chain(rest));
        }
        faults.truncate(count);
        faults
    }

    /// Injects the fault, and returns how long the drills took to resume.
    pub(crate) fn inject(
        self,
        cluster: &Cluster,
        traffic: &Traffic<'_>,
        replicas: &mut [Replica<'_>],
        rng: &mut Rng,
    ) -> RunResult<Duration> {
        let (target, queue) = (rng.usize(..replicas.len()), rng.usize(..QUEUES.len()));
        let replica = &mut replicas[target];
        if self == Self::Cut {
            // Without this wait, a short run might give two generations no chance to overlap.
            cluster.wait("a slow handler runs", || replica.output().runs_a_slow_handler())?;
        }
        let began = Instant::now();
        match self {
            Self::Cut => replica.cut(),
            Self::Swallow => {
                for proxy in &replica.proxies {
                    proxy.swallow();
                    proxy.restore();
                }
            }
            Self::Kill => replica.kill().and_then(|()| replica.start())?,
            Self::Terminate => replica.terminate().and_then(|()| replica.start())?,
            Self::KillLeader => return kill_leader(cluster, replicas, queue),
            Self::DeleteBucket => return delete_bucket(cluster, traffic, queue, rng),
            Self::Alarm => return alarm(cluster, replicas, rng.usize(..cluster.ports.len())),
        }
        resumed(cluster, &replicas[target..=target], began)
    }
}

/// Waits until each of `replicas` starts, on each queue, a message that is yet to be sent.
pub(crate) fn resumed(
    cluster: &Cluster,
    replicas: &[Replica<'_>],
    since: Instant,
) -> RunResult<Duration> {
    let next = cluster.ledger().issued();
    cluster
        .wait("the drills resume", || replicas.iter().all(|one| one.output().has_reached(next)))?;
    Ok(since.elapsed())
}

fn kill_leader(cluster: &Cluster, replicas: &[Replica<'_>], queue: usize) -> RunResult<Duration> {
    let node = cluster.leader_of(QUEUES[queue])?;
    let began = Instant::now();
    cluster.rabbit("kill", node, &[])?;
    let took = resumed(cluster, replicas, began)?;
    cluster.rabbit("start", node, &[])?;
    Ok(took)
}

/// Waits until the bucket is empty before deleting it, because its messages would count as lost.
fn delete_bucket(
    cluster: &Cluster,
    traffic: &Traffic<'_>,
    queue: usize,
    rng: &mut Rng,
) -> RunResult<Duration> {
    let delay_ms = RETRY_DELAYS_MS[rng.usize(..RETRY_DELAYS_MS.len())];
    let (bucket, client) = (format!("{}.retry.{delay_ms}", QUEUES[queue]), cluster.client(0));
    let send_lock = lock(&traffic.send_lock);
    cluster.wait("every message is accounted for", || cluster.ledger().is_balanced())?;
    cluster.wait("the bucket is empty", || client.depth(&bucket) == 0)?;
    client.delete(&bucket);
    let (began, next) = (Instant::now(), cluster.ledger().issued());
    drop(send_lock);
    cluster.wait("a retry comes through the new bucket", || {
        let ledger = cluster.ledger();
        (next..ledger.issued()).any(|id| {
            queue_of(id) == queue && Action::of(id) == Action::Flaky && ledger.is_settled(id)
        })
    })?;
    Ok(began.elapsed())
}

fn alarm(cluster: &Cluster, replicas: &[Replica<'_>], node: usize) -> RunResult<Duration> {
    cluster.rabbit("ctl", node, &["set_vm_memory_high_watermark", "absolute", "1"])?;
    thread::sleep(ALARM);
    cluster.rabbit("ctl", node, &["set_vm_memory_high_watermark", "0.6"])?;
    resumed(cluster, replicas, Instant::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_schedule_and_its_first_seven_faults_are_one_of_each_kind() {
        let schedule = |seed| Fault::schedule(30, &mut Rng::with_seed(seed));
        assert_eq!(schedule(1), schedule(1));
        assert_ne!(schedule(1), schedule(2));
        assert!(Fault::SHARES.iter().all(|(kind, _)| schedule(1)[..7].contains(kind)));
    }
}
