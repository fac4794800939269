//! Carries out the requests of a queue's [`Topology`] on its consuming channel, and reports what any
//! topology notices.

use leveret_core::channel::{Command, Step};
use leveret_core::consumer::{Finding, Input};
use leveret_core::port::{Answer, Fault, Request};
use leveret_core::topology::{
    Ask, FailedAttempt, Next, Notice, Part, Pass, Topology, is_for_rights,
};

use super::Environment;
use super::queue::QueueShared;
use crate::base::lock;
use crate::broker::replica_queue;
use crate::observe::{declaring, log};

/// A queue or the service itself, as the owner of a topology.
pub(super) trait Watched {
    fn queue_name(&self) -> Option<&str>;

    /// Uses the topology, and reports what it has noticed. No queue may be locked.
    fn with_topology<T>(&self, act: impl FnOnce(&mut Topology) -> T) -> T;

    fn log_failed_check(&self, ask: &Ask, fault: Fault);

    /// Its requests are about to be sent on the connection with this number.
    fn on_connection(&self, _number: u64) {}

    /// The request as it is sent on that connection.
    fn localized(&self, request: Request, _connection: u64) -> Request {
        request
    }
}

impl Watched for QueueShared {
    fn queue_name(&self) -> Option<&str> {
        Some(&self.spec.name)
    }

    fn with_topology<T>(&self, act: impl FnOnce(&mut Topology) -> T) -> T {
        let mut topology = lock(&self.topology);
        let (result, notices, gaps) =
            (act(&mut topology), topology.take_notices(), topology.gaps());
        drop(topology);
        self.news.set_gaps(gaps);
        for (index, notice) in notices {
            let (request, part) = (&self.spec.declarations[index], self.spec.parts[index]);
            match (&notice, part) {
                (Notice::Vanished, Part::Main) if self.spec.is_per_replica => {
                    log::replica_queue_lost(&self.spec)
                }
                _ => log::notice(self.queue_name(), request, part, &notice),
            }
            if let (Notice::Vanished, Request::DeclareQueue { name, .. }) = (notice, request) {
                self.lock().0.errors.vanished = Some(name.clone());
                self.send(Input::Found(Finding::Vanished));
            }
        }
        result
    }

    fn log_failed_check(&self, ask: &Ask, fault: Fault) {
        log::failed_check(&self.spec, ask, &fault);
    }

    fn on_connection(&self, number: u64) {
        if self.spec.is_per_replica {
            self.with_topology(|topology| topology.on_connection(self.scope.runtime.now(), number));
        }
    }

    fn localized(&self, request: Request, connection: u64) -> Request {
        match self.replica_queue() {
            Some((name, run)) => replica_queue::localized(request, &name, run, connection),
            None => request,
        }
    }
}

impl Watched for Environment {
    fn queue_name(&self) -> Option<&str> {
        None
    }

    fn with_topology<T>(&self, act: impl FnOnce(&mut Topology) -> T) -> T {
        let mut declarer = lock(&self.declarer);
        let (result, notices) = (act(&mut declarer.topology), declarer.topology.take_notices());
        drop(declarer);
        for (index, notice) in notices {
            let part = self.spec.parts[index];
            log::notice(None, &self.spec.declarations[index], part, &notice);
            if (notice, part) == (Notice::Vanished, Part::Exchange) {
                let queues = lock(&self.service.queues).clone();
                queues.iter().for_each(|queue| queue.with_topology(Topology::on_bindings_lost));
            }
        }
        result
    }

    fn log_failed_check(&self, ask: &Ask, fault: Fault) {
        let step = Step::Declare(ask.index.try_into().unwrap_or(u16::MAX));
        let failed = FailedAttempt { step, fault: Some(fault), is_terminal: false };
        tracing::error!("the topology check: {}", declaring::failure(&self.spec, &failed));
    }
}

/// Turns the steps of a consuming channel into the topology's requests, and their ends into events.
#[derive(Default)]
pub(super) struct TopologySteps {
    step: Option<Step>,
    ask: Option<Ask>,
    is_sent: bool,
}

impl TopologySteps {
    /// Whether the command is a step that the topology has no request for, and so is done.
    pub(super) fn skips(&mut self, queue: &QueueShared, command: Command, connection: u64) -> bool {
        self.step = if let Command::Step(step) = command { Some(step) } else { None };
        self.ask = None;
        let (pass, from) = match self.step {
            Some(Step::Declare(index)) => (Pass::Open, index.into()),
            Some(Step::Restore(_)) => (Pass::Restore, 0),
            _ => return false,
        };
        queue.on_connection(connection);
        self.ask = queue.with_topology(|topology| topology.first_ask(pass, from));
        self.is_sent = false;
        self.ask.is_none()
    }

    /// The topology's request that is to be sent now, if there is one.
    #[inline]
    pub(super) fn poll_request(&mut self) -> Option<Request> {
        let ask = self.ask.as_ref().filter(|_| !std::mem::replace(&mut self.is_sent, true))?;
        Some(Request::clone(&ask.request))
    }

    /// Whether a message in an answer is a suspect.
    pub(super) fn gets_suspect(&self) -> bool {
        self.step == Some(Step::GetSuspect)
    }

    /// Whether the step waits for no more answers.
    pub(super) fn is_done(&self) -> bool {
        self.ask.is_none()
    }

    pub(super) fn on_answer(&mut self, queue: &QueueShared, answer: &Answer) -> Option<Finding> {
        match self.step {
            Some(Step::Consume) => queue.with_topology(Topology::on_consuming),
            Some(Step::Qos) if queue.spec.starts_paused => {
                queue.with_topology(Topology::on_declared)
            }
            Some(Step::CountSuspects) if matches!(answer, Answer::Queue { ready: 1.., .. }) => {
                return Some(Finding::Suspects);
            }
            _ => {}
        }
        let ask = self.ask.take()?;
        self.ask = queue.with_topology(|topology| topology.on_answer(&ask, answer));
        self.is_sent = false;
        let &Answer::Queue { ready, consumers } = answer else { return None };
        let is_own = matches!(queue.spec.parts[ask.index], Part::Main | Part::External);
        (is_own && ask.pass == Pass::Open).then_some(Finding::Counts { ready, consumers })
    }

    pub(super) fn on_ended(&mut self, queue: &QueueShared, fault: Fault) -> Next {
        let now = queue.scope.runtime.now();
        match (self.step.take(), self.ask.take()) {
            (_, Some(ask)) => queue.with_topology(|it| it.on_refusal(now, &ask, fault)),
            (Some(Step::GetSuspect), _) if is_for_rights(&fault) => Next::Stop(fault),
            (Some(Step::Consume), _) => queue.with_topology(|it| it.on_consume_refused(fault)),
            _ => Next::Later(fault),
        }
    }
}
