//! Starting, stopping and killing processes.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use leveret::{Error, Handle, Publisher, Report, Service, Snapshot};
use leveret_core::consumer::Verdict;

use super::Sim;
use crate::FailureKind;
use crate::broker::ReplicaId;
use crate::choice::{ChoiceKind, SplitMix64};
use crate::executor::{ProcessRuntime, TaskKind, Work};
use crate::journal::{Event, ProcessId};
use crate::observer::ProcessObserver;
use crate::panics;
use crate::problem::Problem;

type Factory = Rc<dyn Fn() -> Service>;
type Exit = Arc<OnceLock<Result<Report, Error>>>;

pub(super) struct Replica {
    /// It is `None` for a process that `Sim::spawn` started.
    factory: Option<Factory>,
    /// The replica's latest process.
    pub(super) process: ProcessId,
    /// A new process starts when this one has exited.
    pub(super) redeploying: bool,
    pub(super) has_been_ready: bool,
}

pub(super) struct ProcessHandle {
    pub(super) handle: Handle,
    /// It is `None` for a process that `Sim::spawn` started.
    publisher: Option<Publisher>,
    pub(super) clock_ahead: Arc<AtomicU64>,
    exit: Exit,
    exit_read: Cell<bool>,
}

impl Sim {
    /// Starts `count` more replicas, which are numbered from 0 over all calls.
    ///
    /// `factory` is called again after each crash and redeploy. What it makes inside is a
    /// process's memory, and what it captures, such as a fake database, outlives the process.
    pub fn replicas(&mut self, count: usize, factory: impl Fn() -> Service + 'static) {
        let factory: Factory = Rc::new(factory);
        for _ in 0..count {
            self.replicas.push(Replica::new(Some(Rc::clone(&factory)), self.processes.len()));
            self.launch(self.replicas.len() - 1);
        }
        self.catch_up();
    }

    /// Starts a replica that has stopped or been killed.
    #[track_caller]
    pub fn start(&mut self, replica: usize) {
        assert!(!self.is_running(replica), "replica {replica} is already running");
        self.expect_service(replica);
        self.launch(replica);
        self.catch_up();
    }

    /// Tells a replica to stop, as SIGTERM does, and runs until it has.
    #[track_caller]
    pub fn stop(&mut self, replica: usize) -> Result<Report, Error> {
        self.begin_stop(replica);
        let process = self.process(replica);
        self.run_within_budget("the replica to stop", |sim, _| !sim.facts.processes[process].alive);
        // The replica's last frames need this long to reach the broker.
        self.advance(self.with_net(|net| net.delays.base));
        let exit = self.processes[process].read_exit();
        exit.unwrap_or_else(|| panic!("replica {replica} died before it could stop"))
    }

    /// Tells a replica to stop, and runs nothing.
    #[track_caller]
    pub fn begin_stop(&mut self, replica: usize) {
        self.ask_to_stop(self.expect_service(replica));
        self.replicas[replica].redeploying = false;
        self.catch_up();
    }

    /// Kills a replica, as SIGKILL does. It stays down until [`start`](Self::start). None of its
    /// code runs again, and its destructors run only when the simulator is dropped.
    #[track_caller]
    pub fn kill(&mut self, replica: usize) {
        self.end_process(self.process(replica));
        self.catch_up();
    }

    /// Lets a crash or a kill run the replica's destructors at once, as a real one does not.
    ///
    /// Use it if a fake stands in for a server's lock with a guard that the handler holds. The
    /// server would release that lock when the connection broke.
    pub fn set_destructors_in_crashes(&mut self, run: bool) {
        self.runs_destructors_in_crashes = run;
    }

    /// Whether a replica has a process.
    #[track_caller]
    pub fn is_running(&self, replica: usize) -> bool {
        self.facts.processes[self.process(replica)].alive
    }

    /// What a replica's service last returned, if it has returned. An error that the scenario
    /// does not read, here or from [`stop`](Self::stop), fails the run.
    #[track_caller]
    pub fn exit(&self, replica: usize) -> Option<Result<Report, Error>> {
        let processes = self.processes[..=self.process(replica)].iter().zip(&self.facts.processes);
        let own = processes.filter(|(_, process)| process.replica == replica);
        own.fold(None, |earlier, (running, _)| running.read_exit().or(earlier))
    }

    /// The handle of a replica's latest process, for live control. It knows the queues once the
    /// simulator has run. What it is told is forgotten in a crash or a redeploy.
    ///
    /// ```
    /// use leveret::prelude::*;
    ///
    /// let mut sim = leveret_sim::Sim::new();
    /// let ignore = |_: u32| async {};
    /// sim.replicas(1, move || Service::new(Config::new()).subscribe(Subscriber::new("q", ignore)));
    /// sim.run();
    /// sim.handle(0).queue("q").unwrap().pause();
    /// sim.publish("q", [7]);
    /// sim.run();
    /// assert_eq!(sim.values::<u32>("q"), [7]);
    /// ```
    #[track_caller]
    pub fn handle(&self, replica: usize) -> Handle {
        self.processes[self.process(replica)].handle.clone()
    }

    /// The snapshot of a replica's latest process.
    #[track_caller]
    pub fn snapshot(&self, replica: usize) -> Snapshot {
        self.processes[self.process(replica)].handle.snapshot()
    }

    /// How many tasks a replica has, over all its processes.
    pub fn tasks(&self, replica: usize) -> usize {
        let own = |&id: &ProcessId| self.facts.processes[id].replica == replica;
        (0..self.processes.len()).filter(own).map(|id| self.executor.count_tasks(id)).sum()
    }

    #[track_caller]
    pub(super) fn process(&self, replica: usize) -> ProcessId {
        let count = self.replicas.len();
        assert!(replica < count, "there is no replica {replica}: {count} have been started");
        self.replicas[replica].process
    }

    #[track_caller]
    fn expect_service(&self, replica: usize) -> ProcessId {
        let process = self.process(replica);
        assert!(!self.replicas[replica].is_task(), "replica {replica} is a task, and no service");
        process
    }

    /// Registers a new process for the replica, and returns its runtime and the cell for its
    /// result.
    pub(super) fn new_process(
        &mut self,
        replica: usize,
        handle: Handle,
        publisher: Option<Publisher>,
    ) -> (ProcessRuntime, Exit) {
        let (process, exit) = (self.processes.len(), Exit::default());
        (self.replicas[replica].process, self.replicas[replica].redeploying) = (process, false);
        let ahead_nanos = Arc::default();
        self.processes.push(ProcessHandle {
            handle,
            publisher,
            clock_ahead: Arc::clone(&ahead_nanos),
            exit: Arc::clone(&exit),
            exit_read: Cell::new(false),
        });
        self.shared.write(Event::Started { replica });

        let seed = u64::from(self.shared.choices.below(ChoiceKind::RandomSeed, 1 << 16));
        let random = Mutex::new(SplitMix64(SplitMix64(seed << 32 | process as u64).next()));
        (
            ProcessRuntime { clock: Arc::clone(&self.shared.clock), process, random, ahead_nanos },
            exit,
        )
    }

    pub(super) fn launch(&mut self, replica: usize) {
        let Some(factory) = self.replicas[replica].factory.clone() else { return };
        let process = self.executor.add_process(TaskKind::Worker);
        let service = match panics::catch(|| self.executor.within(process, &*factory)) {
            Ok(service) => service,
            Err(panic) => {
                let escape = Problem::tokio_misuse("the service's factory", &panic.message);
                self.fail(
                    escape.unwrap_or_else(|| Problem::panicked(FailureKind::Assertion, panic)),
                )
            }
        };
        let kind = TaskKind::Service { polls_user_code: service.fetches_credentials() };
        let (runtime, exit) =
            self.new_process(replica, service.handle(), Some(service.publisher()));
        let shared = Arc::clone(&self.shared);
        let serving = async move {
            let service = service.simulated(Arc::new(ProcessObserver::new(&shared, process)));
            let result = service.serve_over(runtime, ProcessObserver::new(&shared, process)).await;
            let error = exit.get_or_init(|| result).as_ref().err().map(Error::to_string);
            shared.write(Event::Exited { process, error });
        };
        self.executor.spawn(process, kind, Work::Send(Box::pin(serving)));
    }

    pub(super) fn ask_to_stop(&mut self, process: ProcessId) {
        if self.facts.processes[process].alive && !self.facts.processes[process].stopping {
            self.shared.write(Event::StopAsked { process });
            self.processes[process].handle.shutdown();
        }
    }

    pub(super) fn end_process(&mut self, process: ProcessId) {
        if !self.facts.processes[process].alive {
            return;
        }
        self.shared.write(Event::Killed { process });
        if self.runs_destructors_in_crashes {
            return self.destroy_process(process);
        }
        self.with_net(|net| net.crash(ReplicaId(process)));
        self.executor.kill(process);
        if let ProcessHandle { handle, publisher: Some(publisher), .. } = &self.processes[process] {
            handle.killed(publisher);
        }
        // A job's observer would report its end when it is dropped, and now it is not.
        let subscriptions = self.facts.processes[process].subscriptions.iter();
        for &job in subscriptions.flat_map(|&id| &self.facts.subscriptions[id].running) {
            let members = self.facts.jobs[job].members.iter();
            let results = members.map(|_| (Verdict::Interrupted, None)).collect();
            self.shared.write(Event::JobEnded { job, results });
        }
    }

    /// Closes a process's sockets and drops its tasks. The sockets go first, so that nothing that a
    /// destructor sends reaches the broker.
    pub(super) fn destroy_process(&mut self, process: ProcessId) {
        self.with_net(|net| net.crash(ReplicaId(process)));
        self.executor.drop_process(process);
    }

    pub(super) fn unread_error(&self) -> Option<Problem> {
        self.processes.iter().zip(&self.facts.processes).find_map(|(running, process)| {
            let error = running.exit.get()?.as_ref().err().filter(|_| !running.exit_read.get())?;
            let text = format!(
                "replica {} stopped with an error: {error}\nIf that is expected, read it with Sim::exit.",
                process.replica
            );
            Some(Problem::new(FailureKind::Service, text))
        })
    }
}

impl Replica {
    pub(super) fn new(factory: Option<Factory>, process: ProcessId) -> Self {
        Self { has_been_ready: factory.is_none(), factory, process, redeploying: false }
    }

    pub(super) fn is_task(&self) -> bool {
        self.factory.is_none()
    }
}

impl ProcessHandle {
    fn read_exit(&self) -> Option<Result<Report, Error>> {
        self.exit.get().cloned().inspect(|_| self.exit_read.set(true))
    }

    pub(super) fn is_publishing(&self) -> bool {
        self.publisher.as_ref().is_some_and(Publisher::is_busy)
    }

    pub(super) fn waits_to_be_ready(&self) -> bool {
        self.handle.is_awaited()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.handle.is_ready()
    }
}
