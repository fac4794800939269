//! The simulator as a scenario sees it.

mod actions;
mod administration;
mod background;
mod broker_limits;
#[cfg_attr(not(feature = "postgres"), path = "no_database.rs")]
mod database;
mod duplicates;
mod engine;
mod faults;
mod handler_faults;
mod hosts;
mod outages;
mod producer;
mod reading;
mod replicas;
mod seeded_faults;
mod tasks;

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use administration::Loss;
use leveret_core::Time;
use leveret_core::message::Table;
use leveret_core::port::Password;
pub use producer::json;
pub use reading::{Call, ConnectionAttempt, Ending, Published, Settled};
pub use tasks::{Host, Task};

use self::actions::{TimedAction, Trigger};
use self::background::TaskTime;
use self::database::Database;
use self::outages::Outages;
use self::producer::Producer;
use self::replicas::{ProcessHandle, Replica};
pub(crate) use self::seeded_faults::SPACED_OUT;
use self::seeded_faults::Scheduling;
use crate::choice::{ChoiceKind, ChoiceLog, ChoiceSource};
use crate::executor::Executor;
use crate::facts::Facts;
use crate::journal::{Entry, SimShared};
use crate::net::NetState;
use crate::problem::Problem;
use crate::{Chaos, Fault, Tried, Version};

/// A broker, a network, a clock and any number of replicas of your services, all on this thread.
///
/// [`check`](crate::check) gives one to a scenario for each seed. [`Sim::new`] makes one for an
/// everyday test, in which only the faults that you ask for happen. Leveret's invariants are
/// checked at every step either way, and a method panics if one breaks.
///
/// ```
/// use leveret::prelude::*;
/// use leveret_sim::Sim;
///
/// async fn double(number: u32) -> Reply<u32> {
///     Reply::new(2 * number)
/// }
///
/// let mut sim = Sim::new();
/// sim.declare_queue("doubles");
/// sim.replicas(1, || {
///     Service::new(Config::new()).subscribe(Subscriber::new("numbers", double).reply_to("doubles"))
/// });
/// sim.publish("numbers", [1, 2, 3]);
/// sim.run();
/// assert_eq!(sim.values::<u32>("doubles"), [2, 4, 6]);
/// ```
pub struct Sim {
    shared: Arc<SimShared>,
    database: Option<Box<Database>>,
    executor: Executor,
    journal: Vec<Entry>,
    /// Whether the journal also keeps the entries that only the checkers read.
    keeps_all: bool,
    /// How many entries there have been, kept or not, apart from statuses.
    entries: usize,
    facts: Facts,
    replicas: Vec<Replica>,
    /// Indexed by process id.
    processes: Vec<ProcessHandle>,
    producer: Producer,
    triggers: Vec<Trigger>,
    /// Sorted by time. Actions with the same time run in the order that they were scheduled.
    scheduled: VecDeque<(Time, TimedAction)>,
    scheduling: Scheduling,
    rounds: u32,
    allowed: Box<dyn Fn(&Fault) -> bool>,
    most_faults_per_message: usize,
    outages: Outages,
    /// A [`Chaos`] has been handed out.
    has_fakes: Cell<bool>,
    tried: Tried,
    patience: Duration,
    task_time: TaskTime,
    runs_destructors_in_crashes: bool,
    now: Time,
    polls_at_this_instant: u32,
    polled_since_idle: bool,
    /// Whether `check` or `replay` runs this simulator and reports its problem. If not, the
    /// simulator prints the timeline itself.
    is_under_check: bool,
    problem: Option<Problem>,
}

/// The result of running a scenario once.
pub(crate) struct Run {
    pub(crate) journal: Vec<Entry>,
    pub(crate) entries: usize,
    pub(crate) log: ChoiceLog,
    /// See [`Producer::digests`].
    pub(crate) digests: Vec<u64>,
    /// Each point of a fake that a message reached, as a digest of the two.
    pub(crate) fake_points: BTreeSet<u64>,
    pub(crate) tried: Tried,
    pub(crate) problem: Option<Problem>,
}

impl Run {
    pub(crate) fn messages(&self) -> usize {
        self.digests.len() - self.log.left_out.len()
    }

    pub(crate) fn faults(&self) -> usize {
        self.log.faults.iter().filter(|seeded| seeded.injected).count()
            + self.log.fake_choices.len()
    }
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl Sim {
    /// A simulator with an empty broker. Its seed is 0.
    pub fn new() -> Self {
        Self::with_seed(0)
    }

    /// The same, with the seed for [`run_with_faults`](Self::run_with_faults),
    /// [`choose`](Self::choose) and the handlers' random numbers.
    pub fn with_seed(seed: u64) -> Self {
        Self::with_source(ChoiceSource::seed(seed))
    }

    fn with_source(source: ChoiceSource) -> Self {
        let shared = Arc::new(SimShared::new(source));
        let mut sim = Self {
            executor: Executor::new(Arc::clone(&shared.clock)),
            shared,
            database: None,
            journal: Vec::with_capacity(1536),
            keeps_all: false,
            entries: 0,
            facts: Facts::with_capacity(),
            replicas: Vec::new(),
            processes: Vec::new(),
            producer: Producer::default(),
            triggers: Vec::new(),
            scheduled: VecDeque::new(),
            scheduling: Scheduling::default(),
            rounds: 0,
            allowed: Box::new(|_| true),
            most_faults_per_message: usize::MAX,
            outages: Outages::default(),
            has_fakes: Cell::new(false),
            tried: Tried::one_seed(),
            patience: Duration::from_secs(3600),
            task_time: TaskTime::default(),
            runs_destructors_in_crashes: false,
            now: Time::ZERO,
            polls_at_this_instant: 0,
            polled_since_idle: false,
            is_under_check: false,
            problem: None,
        };
        sim.set_latency(Duration::from_millis(1));
        sim
    }

    /// Runs a scenario to its end or its first problem, and prints nothing.
    pub(crate) fn run_scenario(source: ChoiceSource, scenario: &dyn Fn(&mut Self)) -> Run {
        let mut sim = Self::with_source(source);
        sim.is_under_check = true;
        let ended = crate::panics::catch(|| {
            scenario(&mut sim);
            sim.finish();
        });
        sim.executor.has_panicked = ended.is_err();
        sim.executor.is_scenario_over = true;
        let panic = ended.err().map(|panic| {
            let escape = Problem::tokio_misuse("the scenario", &panic.message);
            escape.unwrap_or_else(|| Problem::panicked(crate::FailureKind::Assertion, panic))
        });
        let fake_points = std::mem::take(&mut crate::lock(&sim.shared.chaos).points_reached);
        Run {
            fake_points,
            tried: std::mem::take(&mut sim.tried),
            journal: std::mem::take(&mut sim.journal),
            entries: sim.entries,
            log: sim.shared.choices.log(),
            digests: std::mem::take(&mut sim.producer.digests),
            problem: sim.problem.take().or(panic),
        }
    }

    /// A handle with which fakes can fail, pause and add to the timeline.
    pub fn chaos(&self) -> Chaos {
        self.has_fakes.set(true);
        Chaos(Arc::clone(&self.shared))
    }

    /// A seeded number in `0..bound`, which shrinks toward 0.
    pub fn choose(&mut self, bound: u32) -> u32 {
        self.shared.choices.below(ChoiceKind::Scenario, bound)
    }

    /// Sets how long a frame takes each way. The default is 1 ms. With none, a round trip happens
    /// within one step, and no fault can come between its ends.
    pub fn set_latency(&mut self, latency: Duration) {
        self.with_net(|net| net.delays.base = latency);
    }

    /// Sets how long a run may go without any message being finished before it counts as stuck.
    /// The default is an hour. The time of a seeded outage does not count.
    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// Sets the RabbitMQ release that the broker behaves as. Call it before anything is declared.
    pub fn set_version(&mut self, version: Version) {
        self.with_net(|net| net.broker.settings_mut().version = version);
    }

    /// Sets how long the broker lets a delivery stay unsettled. The default is 30 minutes.
    pub fn set_ack_timeout(&mut self, timeout: Duration) {
        self.with_net(|net| net.broker.settings_mut().ack_timeout = timeout);
    }

    /// From now on `user` needs this password. Until then, any will do.
    pub fn set_password(&mut self, user: &str, password: &str) {
        self.with_net(|net| net.broker.set_password(user, Password::new(password)));
    }

    /// Declares a classic queue that no service declares, such as one for replies.
    #[track_caller]
    pub fn declare_queue(&mut self, queue: &str) {
        self.declare_queue_with(queue, Table::new());
    }

    /// Declares a queue with arguments, such as `x-max-length`. It panics if RabbitMQ would refuse.
    #[track_caller]
    pub fn declare_queue_with(&mut self, queue: &str, arguments: Table) {
        self.operate(|net| net.broker.declare_queue(queue, arguments).map(drop));
    }

    /// Declares a `direct`, `topic`, `fanout` or `headers` exchange.
    #[track_caller]
    pub fn declare_exchange(&mut self, exchange: &str, kind: &str) {
        self.operate(|net| net.broker.declare_exchange(exchange, kind, Table::new()));
    }

    /// Binds a queue to an exchange. Both must exist.
    #[track_caller]
    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str) {
        self.operate(|net| net.broker.bind(queue, exchange, key, Table::new()));
    }

    /// Deletes a queue with its messages, and cancels its consumers.
    pub fn delete_queue(&mut self, queue: &str) {
        self.inject(Fault::DeleteQueue(queue.into()));
    }

    #[track_caller]
    fn operate(
        &mut self,
        act: impl FnOnce(&mut NetState) -> Result<(), leveret_core::port::Fault>,
    ) {
        if let Err(refusal) = self.with_net(act) {
            panic!("the broker refused: {refusal}");
        }
        self.producer.wake();
        self.catch_up();
    }

    #[inline]
    fn with_net<T>(&self, act: impl FnOnce(&mut NetState) -> T) -> T {
        self.shared.net.with(act)
    }

    pub(crate) fn keep_all_entries(&mut self) {
        self.keeps_all = true;
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.facts
    }

    pub(crate) fn journal(&self) -> &[Entry] {
        &self.journal
    }

    /// Records the problem, and ends the scenario by unwinding.
    fn fail(&mut self, problem: Problem) -> ! {
        let report = (!self.is_under_check).then(|| format!("{}\n{problem}", self.timeline()));
        self.problem = Some(problem);
        match report {
            Some(report) => panic!("the simulation failed:\n\n{report}"),
            None => std::panic::resume_unwind(Box::new("the simulation failed")),
        }
    }

    fn finish(&mut self) {
        self.catch_up();
        if let Some(problem) = self.unread_error().or_else(|| self.unread_loss()) {
            self.fail(problem);
        }
        let is_waiting =
            |replica| self.is_running(replica) && self.snapshot(replica).queues.is_empty();
        let never_ran = !self.replicas.is_empty() && self.now == Time::ZERO;
        assert!(
            !(never_ran && (0..self.replicas.len()).all(is_waiting)),
            "the scenario never ran its replicas, so it tests nothing: call run_with_faults"
        );
    }
}

/// Prints the timeline when an assertion fails in a test that made its own `Sim`.
impl Drop for Sim {
    fn drop(&mut self) {
        if self.is_under_check || self.problem.is_some() {
            return;
        }
        if std::thread::panicking() {
            eprintln!("\nWhat happened in the simulator:\n\n{}", self.timeline());
        } else {
            self.finish();
        }
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim").field("now", &self.now()).finish_non_exhaustive()
    }
}
