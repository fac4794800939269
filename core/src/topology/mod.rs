//! What a subscription or a service asks of the broker so that its queues, exchanges and bindings exist.
//!
//! Others may administer the broker, so a refusal is often no error: what the user may not declare,
//! or what exists in another shape, is used as it is wherever that is safe.
//!
//! # Calling contract
//!
//! [`Topology::first_ask`] gives a request. Send it, and report how it ended with
//! [`Topology::on_answer`], which may give another, or with [`Topology::on_refusal`]. The machine
//! does not track open requests, so several channels can use it at once.

mod declaration;
mod declarer;
mod refusal;

use alloc::sync::Arc;
use alloc::vec::Vec;

pub use declaration::{Declaration, Part};
pub use declarer::{Declarer, DeclarerAction, DeclarerState, FailedAttempt};
pub use refusal::{
    current_value, differing_argument, is_for_absence, is_for_channel_limit,
    is_for_get_from_stream, is_for_rights, is_for_stream,
};

use crate::Time;
use crate::channel::ChannelEvent;
use crate::message::Table;
use crate::port::{Answer, Fault, Request};

/// Why the topology is gone through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// A consuming channel is opening, and takes one declaration at a time.
    Open,
    /// A copy did not find its queue. Whatever is missing is declared again.
    Restore,
    /// The check interval has passed. Each queue and exchange is checked, and whatever is missing is declared.
    Check,
}

/// A request on behalf of the declaration at `index`.
#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub pass: Pass,
    pub index: usize,
    pub request: Arc<Request>,
}

/// What follows a refusal, which has closed the channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    /// There is another way to ask, so go on at once on a new channel.
    Reopen,
    /// Try again after a backoff.
    Later(Fault),
    /// Stop the service.
    Stop(Fault),
}

impl Next {
    /// What the consumer is told, and the fault that explains it.
    pub fn into_event(self) -> (ChannelEvent, Option<Fault>) {
        match self {
            Self::Reopen => (ChannelEvent::Reopen, None),
            Self::Later(fault) => (ChannelEvent::Ended(fault.kind()), Some(fault)),
            Self::Stop(fault) => (ChannelEvent::Refused(fault.kind()), Some(fault)),
        }
    }
}

/// What an operator should know of one declaration.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// It existed, and is gone with its messages or its bindings.
    Vanished,
    /// It exists with these arguments or flags, in which `Void` stands for none, and is used.
    /// Unless `is_complete`, it may differ in others too.
    Differs { found: Table, is_complete: bool },
    /// It exists, and is used, but the user may not declare it and so cannot compare it.
    NotDeclared,
    /// The user may neither declare nor check it, so it is taken to exist.
    NotChecked,
    /// It is optional, and cannot be had.
    Unavailable(Fault),
}

/// One subscription's declarations, and what the broker has said of each.
#[derive(Clone, Debug)]
pub struct Topology {
    declarations: Vec<Declaration>,
    is_declared: bool,
    has_consumed: bool,
    /// It is a service's own, in which a binding may lead to any of the queues and exchanges.
    is_of_service: bool,
    notices: Vec<(usize, Notice)>,
    /// The queue or one of its bindings is missing, so messages may pass it by.
    has_gap: bool,
    gaps: u64,
    /// The number of the connection that its exclusive queue belongs to.
    connection: u64,
}

impl Topology {
    pub fn new(requests: impl IntoIterator<Item = (impl Into<Arc<Request>>, Part)>) -> Self {
        let declarations = requests.into_iter().map(|(it, part)| Declaration::new(it.into(), part));
        let (is_declared, has_consumed, is_of_service, notices) = Default::default();
        Self {
            declarations: declarations.collect(),
            is_declared,
            has_consumed,
            is_of_service,
            notices,
            has_gap: true,
            gaps: 0,
            connection: 0,
        }
    }

    fn of_service(requests: Vec<(Request, Part)>) -> Self {
        Self { is_of_service: true, ..Self::new(requests) }
    }

    pub fn declarations(&self) -> &[Declaration] {
        &self.declarations
    }

    /// The first request of a pass, from the declaration at `from`. [`Pass::Open`] asks for that one
    /// alone.
    pub fn first_ask(&self, pass: Pass, from: usize) -> Option<Ask> {
        // Until then, the consuming channel is still finding out what exists.
        if pass == Pass::Check && !self.is_declared {
            return None;
        }
        let most = if pass == Pass::Open { 1 } else { usize::MAX };
        let mut rest = self.declarations.iter().enumerate().skip(from).take(most);
        rest.find_map(|(index, it)| Some(Ask { pass, index, request: it.request(pass)? }))
    }

    /// Returns the next request of the pass.
    pub fn on_answer(&mut self, ask: &Ask, answer: &Answer) -> Option<Ask> {
        let &Ask { pass, index, .. } = ask;
        let declaration = &mut self.declarations[index];
        let request = declaration.follow_up(ask, answer);
        self.notices.extend(declaration.on_answer(ask).map(|notice| (index, notice)));
        let routes = |it: &Declaration| matches!(it.part(), Part::Main | Part::Route);
        if self.has_gap && !self.declarations.iter().any(|it| routes(it) && it.is_awaited()) {
            (self.has_gap, self.gaps) = (false, self.gaps + 1);
        }
        match request {
            Some(request) => Some(Ask { pass, index, request }),
            None if pass == Pass::Open => None,
            None => self.first_ask(pass, index + 1),
        }
    }

    pub fn on_refusal(&mut self, now: Time, ask: &Ask, fault: Fault) -> Next {
        if matches!(*ask.request, Request::Bind { .. }) {
            self.on_use_refused(&fault);
        }
        let declaration = &mut self.declarations[ask.index];
        let next = if declaration.has_vanished(&ask.request, &fault) {
            self.on_vanished(now, ask.index);
            Next::Reopen
        } else {
            let (next, notice) = declaration.on_refusal(ask, fault.clone());
            self.notices.extend(notice.map(|notice| (ask.index, notice)));
            next
        };
        match next {
            // This has cost a generation its deliveries, which must not happen in a tight loop.
            Next::Reopen if ask.pass == Pass::Restore => Next::Later(fault),
            Next::Later(fault) => self.for_rights(fault),
            next => next,
        }
    }

    pub fn on_consume_refused(&mut self, fault: Fault) -> Next {
        self.on_use_refused(&fault);
        if is_for_stream(&fault) { Next::Stop(fault) } else { self.for_rights(fault) }
    }

    /// A queue that starts paused is watched from here on, though it has not consumed.
    pub fn on_declared(&mut self) {
        self.is_declared = true;
    }

    pub fn on_consuming(&mut self) {
        (self.is_declared, self.has_consumed) = (true, true);
        self.declarations.iter_mut().for_each(Declaration::on_consuming);
    }

    /// The broker has no such queue or exchange, or has returned a copy that was sent to it.
    pub fn on_vanished(&mut self, now: Time, index: usize) {
        let declaration = &mut self.declarations[index];
        if declaration.on_vanished(now) {
            self.notices.push((index, Notice::Vanished));
        }
        if matches!(declaration.part(), Part::Main | Part::Route) || self.is_of_service {
            self.on_bindings_lost();
        }
    }

    /// One end of some binding has vanished, so all are made again.
    pub fn on_bindings_lost(&mut self) {
        let routes = self.declarations.iter_mut().filter(|it| it.part() == Part::Route);
        routes.for_each(Declaration::make_due);
        self.has_gap = true;
    }

    /// An exclusive queue is about to be asked for on the connection with this number. It has gone
    /// with any earlier one.
    pub fn on_connection(&mut self, now: Time, number: u64) {
        let earlier = core::mem::replace(&mut self.connection, number);
        if (1..number).contains(&earlier) {
            self.on_vanished(now, 0);
        }
        self.connection = number.max(earlier);
    }

    /// How often the queue and all its bindings have come into being, the first time included.
    pub fn gaps(&self) -> u64 {
        self.gaps
    }

    /// A get, for this or any other subscription, has ended with its connection. RabbitMQ closes that
    /// if the quorum queue has no leader, and each time every consumer loses its deliveries.
    pub fn on_get_lost_connection(&mut self) {
        self.declarations.iter_mut().for_each(Declaration::stop_gets);
    }

    /// Whether such a part is known to be missing.
    pub fn lacks(&self, part: Part) -> bool {
        self.declarations.iter().any(|it| it.part() == part && it.is_due())
    }

    pub fn take_notices(&mut self) -> Vec<(usize, Notice)> {
        core::mem::take(&mut self.notices)
    }

    /// A consume or a binding may show that a queue or an exchange that was taken to exist does not.
    fn on_use_refused(&mut self, fault: &Fault) {
        let is_used =
            |it: &&mut Declaration| matches!(it.part(), Part::Main | Part::Route | Part::Exchange);
        if is_for_absence(fault) {
            self.declarations.iter_mut().filter(is_used).for_each(Declaration::stop_trusting);
        }
    }

    /// A right that is missing at the start is a mistake in the deployment. One that goes missing
    /// later may be a change under way.
    fn for_rights(&self, fault: Fault) -> Next {
        if is_for_rights(&fault) && !self.has_consumed {
            Next::Stop(fault)
        } else {
            Next::Later(fault)
        }
    }
}
