//! What all parts of a run share: the cluster, the ledger and the time limit.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use leveret_testkit::{Client, loopback_url, rabbit_script};

use crate::ledger::Ledger;

/// How long any one wait may take.
const PATIENCE: Duration = Duration::from_secs(120);

/// An error says why the run cannot go on.
pub(crate) type RunResult<T = ()> = Result<T, String>;

pub(crate) struct Cluster {
    pub(crate) ports: [u16; 3],
    pub(crate) drill: PathBuf,
    /// For the drills' configs and logs.
    pub(crate) folder: PathBuf,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    pub(crate) deadline: Instant,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cluster {
    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub(crate) fn client(&self, node: usize) -> Client {
        Client::connect(&loopback_url(self.ports[node % self.ports.len()]))
    }

    pub(crate) fn wait(&self, what: &str, mut holds: impl FnMut() -> bool) -> RunResult {
        let began = Instant::now();
        loop {
            if Instant::now() > self.deadline {
                return Err(format!("the time limit came while waiting until {what}"));
            } else if holds() {
                return Ok(());
            } else if began.elapsed() > PATIENCE {
                return Err(format!("waited {PATIENCE:?} in vain until {what}"));
            }
            let pause = began.elapsed() / 50;
            thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(100)));
        }
    }

    /// Runs `scripts/rabbit` on a node.
    pub(crate) fn rabbit(&self, verb: &str, node: usize, arguments: &[&str]) -> RunResult<String> {
        rabbit_script(verb, self.ports[node], arguments)
    }

    /// The node that leads a queue, which must have a replica on every node.
    pub(crate) fn leader_of(&self, queue: &str) -> RunResult<usize> {
        let rows =
            self.rabbit("ctl", 0, &["--quiet", "list_queues", "name", "leader", "members"])?;
        let names = self.ports.map(|port| format!("leveret{port}@"));
        let leader = rows.lines().find_map(|row| {
            let [name, leader, members] = row.split('\t').collect::<Vec<_>>()[..] else {
                return None;
            };
            let is_wanted = name == queue && names.iter().all(|node| members.contains(node));
            names.iter().position(|node| is_wanted && leader.starts_with(node))
        });
        leader.ok_or_else(|| format!("{queue} lacks a leader or a replica:\n{rows}"))
    }
}
