//! One channel after another: a machine's commands become calls of the transport, and the
//! transport's events become the machine's.

use std::sync::Arc;
use std::task::Poll::{self, Pending, Ready};
use std::task::{Context, ready};

use event_listener::EventListener;
use futures_util::FutureExt;
use leveret_core::channel::{ChannelEvent, Command, Generation, Progress, Role, Step};
use leveret_core::message::Delivery;
use leveret_core::port::{Answer, BoxFuture, Channel, Connection, Event, Fault, Request, Withheld};
use leveret_core::service::fault_kind;
use leveret_core::{Confirm, FaultKind, PublishId};

use super::connections::{Attempt, ConnectionPool};
use super::event_loop::BATCH;
use crate::broker::copy::RunId;
use crate::broker::{Outgoing, delay, replica_queue};

pub(super) enum Received<D> {
    /// An event that ends the channel comes with its fault, which has the broker's words.
    Event(ChannelEvent, Option<Fault>),
    /// Only a consuming channel gives its answers. Another reports that its step is done.
    Answer(Answer),
    Delivery(D),
    Withheld(Withheld),
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    Connecting(BoxFuture<Result<Arc<dyn Connection>, Fault>>),
    /// The broker tells only open channels of an alarm, so this one listens to the others. The flag
    /// is what it has last heard.
    Opening(BoxFuture<Result<Box<dyn Channel>, Fault>>, EventListener, bool),
    Open(Box<dyn Channel>),
}

pub(super) struct ChannelDriver<'a> {
    role: Role,
    pool: &'a ConnectionPool,
    max_body_bytes: u64,
    generation: Generation,
    attempt: Option<Attempt>,
    state: State,
    /// The latest request, if it declares an exchange. Only that can change what a fault means.
    asked: Option<Request>,
    /// The latest confirm on the connection that this channel's machine knows of.
    progress: Option<Progress>,
    /// For a queue that was added while the service ran, how many queues it then had.
    pub(super) added_as: Option<usize>,
    /// The configured name of a queue that the replica has to itself.
    pub(super) replica_queue: Option<(String, RunId)>,
    bound: delay::Bound,
    /// The publishes whose delays cannot be had, until they are reported.
    unsendable: Vec<PublishId>,
}

impl<'a> ChannelDriver<'a> {
    pub(super) fn new(role: Role, pool: &'a ConnectionPool, max_body_bytes: u64) -> Self {
        let (generation, attempt, state, asked, progress) = Default::default();
        let (added_as, replica_queue, bound, unsendable) = Default::default();
        Self {
            role,
            pool,
            max_body_bytes,
            generation,
            attempt,
            state,
            asked,
            progress,
            added_as,
            replica_queue,
            bound,
            unsendable,
        }
    }

    pub(super) fn connection_number(&self) -> u64 {
        self.attempt.as_ref().map_or(0, |attempt| attempt.id.number)
    }

    pub(super) fn connection(&self) -> Option<Arc<dyn Connection>> {
        self.attempt.as_ref()?.connection()
    }

    /// Uses the channel. If it has ended, the machine will hear of that, and the call is skipped.
    pub(super) fn with_channel(&mut self, call: impl FnOnce(&mut dyn Channel)) {
        if let State::Open(channel) = &mut self.state {
            call(channel.as_mut());
        }
    }

    pub(super) fn publish(&mut self, id: PublishId, outgoing: Outgoing) {
        if !outgoing.delay.is_zero() {
            return self.publish_later(id, outgoing);
        }
        self.with_channel(|channel| channel.publish(id, outgoing.message, outgoing.mandatory));
    }

    #[inline(never)]
    fn publish_later(&mut self, id: PublishId, outgoing: Outgoing) {
        let Self { pool, state: State::Open(channel), .. } = self else { return };
        if pool.spec.delays.refusal(&outgoing).is_some()
            || !outgoing.message.is_sendable(usize::MAX)
        {
            return self.unsendable.push(id);
        }
        if let Some(binding) = self.bound.binding_for(&outgoing.message, pool.runtime.now()) {
            channel.request(binding);
        }
        channel.publish(id, delay::enter(outgoing.message, outgoing.delay), true);
    }

    pub(super) fn request(&mut self, mut request: Request) {
        if let Some((name, run)) = &self.replica_queue {
            request = replica_queue::localized(request, name, *run, self.connection_number());
        }
        self.asked = matches!(request, Request::DeclareExchange { .. }).then(|| request.clone());
        self.with_channel(|channel| channel.request(request));
    }

    /// `request_for` makes the request of a step that is one.
    pub(super) fn execute(
        &mut self,
        generation: Generation,
        command: Command,
        request_for: impl FnOnce(Step) -> Option<Request>,
    ) {
        self.generation = generation;
        match command {
            Command::Step(Step::Connect) => {
                let attempt = self.attempt.insert(self.pool.join(self.role));
                self.state = State::Connecting(attempt.outcome.clone().boxed());
            }
            Command::Step(Step::OpenChannel) => {
                self.bound = delay::Bound::default();
                let opening = |channel| State::Opening(channel, self.pool.alarm.listen(), false);
                self.state = self.connection().map_or(State::Idle, |it| opening(it.open_channel()));
            }
            Command::Step(step) => {
                if let (Step::Consume, State::Open(channel)) = (step, &mut self.state) {
                    channel.limit_bodies(self.max_body_bytes);
                    if self.role == Role::Consumer {
                        channel.refuse_streams();
                    }
                }
                request_for(step).into_iter().for_each(|request| self.request(request));
            }
            Command::Close => self.with_channel(|channel| channel.close()),
            Command::Abort => {
                self.attempt.iter().for_each(Attempt::abort);
                if !matches!(self.state, State::Open(_)) {
                    self.state = State::Idle;
                }
            }
        }
    }

    /// Passes the machine's latest confirm on to the other channels of the connection.
    pub(super) fn share_progress(&mut self, own: Option<Progress>) {
        if let (Some(own), Some(attempt)) = (own, &self.attempt)
            && self.progress.is_none_or(|known| known != own && known.confirmed <= own.confirmed)
        {
            self.progress = Some(own);
            self.pool.decisions().on_progress(attempt.id, own);
        }
    }

    /// Passes up to [`BATCH`] events to `each`, whatever state the machine is in, because an error
    /// queues behind deliveries. `keep` takes each delivery first, since moving one is costly.
    #[inline]
    pub(super) fn read<D>(
        &mut self,
        cx: &mut Context<'_>,
        keep: impl FnMut(Delivery) -> D,
        each: impl FnMut(Generation, Received<D>),
    ) {
        // Most queues never publish, and this is called twice for each round.
        if !matches!(self.state, State::Idle) || !self.unsendable.is_empty() {
            self.read_batch(cx, keep, each);
        }
    }

    fn read_batch<D>(
        &mut self,
        cx: &mut Context<'_>,
        mut keep: impl FnMut(Delivery) -> D,
        mut each: impl FnMut(Generation, Received<D>),
    ) {
        let generation = self.generation;
        if self.role == Role::Publisher {
            while let Some(id) = self.unsendable.pop() {
                let event = ChannelEvent::Confirmed(id, Confirm::Unsendable);
                each(generation, Received::Event(event, None));
            }
            self.read_connection(cx, |event| each(generation, Received::Event(event, None)));
        }
        for _ in 0..BATCH {
            let Ready(received) = self.poll(cx, &mut keep) else { return };
            each(generation, received);
        }
    }

    /// Passes on what other channels have learned of the connection. Their progress only postpones
    /// timeouts, so it is enough to look before each round, and it wakes nobody.
    fn read_connection(&mut self, cx: &mut Context<'_>, mut each: impl FnMut(ChannelEvent)) {
        while let State::Opening(_, alarm, _) = &mut self.state
            && alarm.poll_unpin(cx).is_ready()
        {
            *alarm = self.pool.alarm.listen();
        }
        let (Some(attempt), State::Opening(..) | State::Open(_)) = (&self.attempt, &self.state)
        else {
            return;
        };
        let (is_blocked, progress) = self.pool.decisions().traffic(attempt.id);
        if let Some(progress) = progress.filter(|&it| self.progress.replace(it) != Some(it)) {
            each(ChannelEvent::Progress(progress));
        }
        if let State::Opening(.., was_blocked) = &mut self.state
            && std::mem::replace(was_blocked, is_blocked) != is_blocked
        {
            each(ChannelEvent::Blocked(is_blocked));
        }
    }

    fn poll<D>(
        &mut self,
        cx: &mut Context,
        keep: &mut impl FnMut(Delivery) -> D,
    ) -> Poll<Received<D>> {
        let Some(Attempt { id, .. }) = self.attempt else { return Pending };
        let step = match &mut self.state {
            State::Idle => return Pending,
            State::Connecting(attempt) => {
                let connected = ready!(attempt.poll_unpin(cx));
                self.state = State::Idle;
                let kind = connected.as_ref().err().map(Fault::kind);
                let event = self.pool.decisions().on_attempt_ended(id, kind);
                return Ready(
                    match connected.map(|it| self.pool.lack_of_channels(&*it, self.added_as)) {
                        Ok(Some(lack)) if self.role == Role::Consumer => {
                            Received::Event(ChannelEvent::Refused(lack.kind()), Some(lack))
                        }
                        connected => Received::Event(event, connected.err()),
                    },
                );
            }
            State::Opening(channel, ..) => ready!(channel.poll_unpin(cx))
                .inspect_err(|fault| self.pool.decisions().on_channel_refused(fault))
                .map(|channel| {
                    self.state = State::Open(channel);
                    ChannelEvent::StepDone
                }),
            State::Open(channel) => match channel.poll_event(cx) {
                Pending => return Pending,
                Ready(Event::Delivered(it)) => return Ready(Received::Delivery(keep(it))),
                Ready(Event::Withheld(withheld)) => return Ready(Received::Withheld(withheld)),
                Ready(Event::Confirmed(id, confirm)) => Ok(ChannelEvent::Confirmed(id, confirm)),
                Ready(Event::Answered(answer)) if self.role == Role::Consumer => {
                    return Ready(Received::Answer(answer));
                }
                Ready(Event::Answered(_)) => Ok(ChannelEvent::StepDone),
                Ready(Event::Cancelled) => Ok(ChannelEvent::Cancelled),
                Ready(Event::Blocked(is_blocked)) if self.role == Role::Publisher => {
                    self.pool.decisions().on_blocked(id, is_blocked);
                    self.pool.alarm.notify(usize::MAX);
                    Ok(ChannelEvent::Blocked(is_blocked))
                }
                Ready(Event::Closed(fault)) => Err(fault),
                Ready(_) => {
                    cx.waker().wake_by_ref();
                    return Pending;
                }
            },
        };
        Ready(step.map(|event| Received::Event(event, None)).unwrap_or_else(|fault| {
            self.state = State::Idle;
            if self.role == Role::Publisher && fault.kind() == FaultKind::NotFound {
                self.pool.on_exchange_missed();
            }
            let kind = fault_kind(self.asked.take().as_ref(), &fault);
            Received::Event(ChannelEvent::Ended(kind), Some(Fault::new(kind, fault.text())))
        }))
    }
}
