//! One queue, exchange or binding: how it is asked for, and how that changes with each refusal.

use alloc::sync::Arc;
use core::time::Duration;

use super::refusal::{is_for_absence, is_for_difference};
use super::{Ask, Next, Notice, Pass, current_value, differing_argument, is_for_rights};
use crate::message::{Table, Value};
use crate::port::{Answer, Fault, Request};
use crate::{FaultKind, Time};

/// Copies that were on their way come back for about this long after their queue has vanished.
const SAME_VANISHING: Duration = Duration::from_secs(1);
/// RabbitMQ compares about twenty arguments.
const MOST_DIFFERENCES: usize = 32;
const TYPE: &str = "x-queue-type";

/// What a declaration is for, which decides how far it may differ from what exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A managed queue. It must be as the config says.
    Main,
    /// An external queue, which is only asked for its counts.
    External,
    /// Any queue will do.
    DeadLetter,
    /// It must return what expires in it to the main queue.
    Bucket,
    /// The same, for copies of high priority. They go to the other bucket if this cannot be had.
    PriorityBucket,
    /// An exchange, which must be of the right kind, or a binding.
    Route,
    /// An exchange that the service publishes to. It must be of the right kind.
    Exchange,
    /// The queue of messages that may kill the process. It must be as Leveret declares it.
    Suspects,
}

#[derive(Clone, Debug)]
enum Mode {
    /// It is declared, with the arguments that were found in place of those that are wanted.
    Declare,
    /// The declaration got this refusal, so it is only checked.
    Check(Fault),
    /// The user may not check it either.
    Trust,
    /// It was trusted, and is missing. It is declared once, since the user may have new rights.
    Missed,
    Unavailable,
}

#[derive(Clone, Debug)]
pub struct Declaration {
    /// It is shared, since its arguments are costly to copy and seldom change.
    wanted: Arc<Request>,
    part: Part,
    mode: Mode,
    /// AMQP cannot read arguments, but each refused declaration names one that differs.
    found: Table,
    /// It is not known to exist.
    is_due: bool,
    /// Since the queue last consumed, an opening channel has looked whether it still exists. Once is
    /// enough, or queues that expire quickly could keep each other from ever being consumed.
    is_checked: bool,
    may_get: bool,
    vanished_at: Option<Time>,
}

impl Declaration {
    pub(super) fn new(wanted: Arc<Request>, part: Part) -> Self {
        let (mode, found, vanished_at) = (Mode::Declare, Table::new(), None);
        Self {
            wanted,
            part,
            mode,
            found,
            is_due: true,
            is_checked: false,
            may_get: true,
            vanished_at,
        }
    }

    pub fn part(&self) -> Part {
        self.part
    }

    pub fn is_available(&self) -> bool {
        !matches!(self.mode, Mode::Unavailable)
    }

    pub(super) fn is_due(&self) -> bool {
        self.is_due
    }

    /// Whether it is missing, and will be asked for.
    pub(super) fn is_awaited(&self) -> bool {
        self.is_due && !matches!(self.mode, Mode::Trust | Mode::Unavailable)
    }

    pub(super) fn make_due(&mut self) {
        self.is_due = true;
    }

    pub(super) fn request(&self, pass: Pass) -> Option<Arc<Request>> {
        let is_watched =
            matches!(*self.wanted, Request::DeclareQueue { .. } | Request::DeclareExchange { .. });
        match (&self.mode, pass) {
            (Mode::Trust | Mode::Unavailable, _) => None,
            // A refusal is likely, and would close a channel that has deliveries.
            (Mode::Missed, Pass::Restore) => None,
            (Mode::Missed, _) => Some(self.declare()),
            (_, Pass::Open) if !self.is_due && !self.is_checked && is_watched => self.check(),
            (_, Pass::Check) if !self.is_due && is_watched => self.check(),
            (_, Pass::Check | Pass::Restore) if !self.is_due => None,
            (Mode::Check(_), _) => self.check(),
            (Mode::Declare, _) => Some(self.declare()),
        }
    }

    /// What is asked of it after a check that has found it.
    pub(super) fn follow_up(&self, ask: &Ask, answer: &Answer) -> Option<Arc<Request>> {
        let (Request::CheckQueue { name }, Mode::Declare) = (&*ask.request, &self.mode) else {
            return None;
        };
        match (ask.pass, self.part, answer) {
            (_, Part::External, _) => None,
            // Someone may have made it anew, in another shape.
            (Pass::Open, ..) => Some(self.declare()),
            // An `expires` policy deletes a queue that is not used. A check counts as use of a
            // classic queue, and only a get does for a quorum queue. A get would cost the first
            // message one of its deliveries, so it is for empty queues alone.
            (
                _,
                Part::DeadLetter | Part::Bucket | Part::PriorityBucket | Part::Suspects,
                Answer::Queue { ready: 0, .. },
            ) if self.may_get && self.argument(TYPE) == Some("quorum") => {
                Some(Arc::new(Request::Get { queue: name.clone() }))
            }
            _ => None,
        }
    }

    pub(super) fn on_answer(&mut self, ask: &Ask) -> Option<Notice> {
        self.is_checked |= ask.pass == Pass::Open;
        // A check that was sent before the queue vanished proves nothing.
        let is_proof = matches!(self.mode, Mode::Check(_)) || self.is_declared_by(&ask.request);
        if is_proof && matches!(self.mode, Mode::Missed) {
            self.mode = Mode::Declare;
        }
        if !is_proof || !core::mem::take(&mut self.is_due) {
            return None;
        }
        let found = self.found.clone();
        match &self.mode {
            Mode::Check(refusal) if is_for_rights(refusal) => Some(Notice::NotDeclared),
            Mode::Check(_) => Some(Notice::Differs { found, is_complete: false }),
            _ => (!found.is_empty()).then_some(Notice::Differs { found, is_complete: true }),
        }
    }

    pub(super) fn has_vanished(&self, asked: &Request, fault: &Fault) -> bool {
        !self.is_due && is_passive(asked) && !is_passive(&self.wanted) && is_for_absence(fault)
    }

    /// Returns whether that is news.
    pub(super) fn on_vanished(&mut self, now: Time) -> bool {
        let is_known = self.is_due || self.vanished_at.is_some_and(|at| now < at + SAME_VANISHING);
        self.vanished_at = Some(now);
        match self.mode {
            Mode::Declare | Mode::Check(_) => self.start_over(),
            Mode::Trust | Mode::Missed | Mode::Unavailable => self.stop_trusting(),
        }
        !is_known
    }

    pub(super) fn stop_gets(&mut self) {
        self.may_get = false;
    }

    pub(super) fn stop_trusting(&mut self) {
        if matches!(self.mode, Mode::Trust) && !is_passive(&self.wanted) {
            self.mode = Mode::Missed;
        }
    }

    pub(super) fn on_consuming(&mut self) {
        self.is_checked = false;
    }

    /// Each [`Next::Reopen`] moves it to a later mode or finds an argument, so their number is bounded.
    pub(super) fn on_refusal(&mut self, ask: &Ask, fault: Fault) -> (Next, Option<Notice>) {
        let asked = &*ask.request;
        self.is_checked |= ask.pass == Pass::Open && fault.kind() != FaultKind::Disconnected;
        match asked {
            Request::Get { .. } if fault.kind() != FaultKind::Disconnected => self.stop_gets(),
            Request::Bind { .. } => return (Next::Later(fault), None),
            _ if is_passive(asked) && is_for_rights(&fault) => return self.on_check_refused(fault),
            _ if is_passive(asked) => return self.on_not_found(fault),
            _ if is_for_rights(&fault) && matches!(self.mode, Mode::Missed) => {
                (self.mode, self.is_due) = (Mode::Trust, false)
            }
            _ if is_for_rights(&fault) => self.only_check(fault),
            // Another channel has learned of a difference since this was asked.
            _ if is_for_difference(&fault) && !self.is_declared_by(asked) => {}
            _ if is_for_difference(&fault) && self.may_differ(fault.text()) => self.learn(fault),
            _ if fault.kind() == FaultKind::PreconditionFailed => return self.give_up(fault),
            _ => return (Next::Later(fault), None),
        }
        (Next::Reopen, None)
    }

    fn on_check_refused(&mut self, fault: Fault) -> (Next, Option<Notice>) {
        if self.part == Part::PriorityBucket {
            return self.give_up(fault);
        }
        (self.mode, self.is_due) = (Mode::Trust, false);
        // If the broker's own exchange or an external queue is missing, the next step says so.
        (Next::Reopen, (!is_passive(&self.wanted)).then_some(Notice::NotChecked))
    }

    /// What matters is why it could not be declared. The next attempt tries that again.
    fn on_not_found(&mut self, fault: Fault) -> (Next, Option<Notice>) {
        match self.mode.clone() {
            Mode::Check(refusal) if is_for_absence(&fault) => {
                self.start_over();
                let fault = if is_for_rights(&refusal) { refusal } else { fault };
                self.give_up(fault)
            }
            _ => (Next::Later(fault), None),
        }
    }

    /// A 406 that reaches the consumer is a terminal error.
    fn give_up(&mut self, fault: Fault) -> (Next, Option<Notice>) {
        if self.part != Part::PriorityBucket {
            return (Next::Later(fault), None);
        }
        (self.mode, self.is_due) = (Mode::Unavailable, false);
        (Next::Reopen, Some(Notice::Unavailable(fault)))
    }

    fn may_differ(&self, broker_text: &str) -> bool {
        match self.part {
            Part::Main | Part::External | Part::Suspects => false,
            Part::DeadLetter => true,
            Part::Route | Part::Exchange => {
                differing_argument(broker_text).is_some_and(|name| name != "type")
            }
            // Its way back must be certain, so every difference must be read.
            Part::Bucket | Part::PriorityBucket => match self.difference(broker_text) {
                Some(("x-dead-letter-exchange" | "x-dead-letter-routing-key", _)) | None => false,
                Some(("x-message-ttl", value)) => value != Value::Void,
                Some((name, value)) => (name, value.as_str()) != (TYPE, Some("stream")),
            },
        }
    }

    /// The difference that a refusal names, if a declaration can follow it.
    fn difference<'a>(&self, broker_text: &'a str) -> Option<(&'a str, Value)> {
        let (name, value) = differing_argument(broker_text).zip(current_value(broker_text))?;
        let is_flag = matches!(name, "durable" | "auto_delete" | "internal");
        let is_new = !self.found.contains_key(name) && self.found.len() < MOST_DIFFERENCES;
        (is_new && !is_flag).then_some((name, value))
    }

    fn learn(&mut self, fault: Fault) {
        let can_follow = self.difference(fault.text()).is_some();
        let difference = differing_argument(fault.text()).zip(current_value(fault.text()));
        self.found.extend(difference.map(|(name, value)| (name.into(), value)));
        self.is_due = true;
        if !can_follow {
            self.only_check(fault);
        }
    }

    fn only_check(&mut self, refusal: Fault) {
        (self.mode, self.is_due) = (Mode::Check(refusal), true);
    }

    fn start_over(&mut self) {
        (self.mode, self.is_due) = (Mode::Declare, true);
        self.found.clear();
    }

    fn is_declared_by(&self, request: &Request) -> bool {
        *request == *self.declare()
    }

    fn declare(&self) -> Arc<Request> {
        let mut request = Arc::clone(&self.wanted);
        if !self.found.is_empty()
            && let Request::DeclareQueue { arguments, .. }
            | Request::DeclareExchange { arguments, .. } = Arc::make_mut(&mut request)
        {
            arguments.extend(self.found.clone());
            arguments.retain(|name, value| *value != Value::Void || !self.found.contains_key(name));
        }
        request
    }

    fn check(&self) -> Option<Arc<Request>> {
        Some(Arc::new(match &*self.wanted {
            Request::DeclareQueue { name, .. } => Request::CheckQueue { name: name.clone() },
            Request::DeclareExchange { name, .. } => Request::CheckExchange { name: name.clone() },
            _ => return None,
        }))
    }

    fn argument(&self, name: &str) -> Option<&str> {
        let Request::DeclareQueue { arguments, .. } = &*self.wanted else { return None };
        self.found.get(name).or(arguments.get(name))?.as_str()
    }
}

fn is_passive(request: &Request) -> bool {
    matches!(
        request,
        Request::CheckQueue { .. } | Request::CheckExchange { .. } | Request::Get { .. }
    )
}
