//! Drives one queue's [`Consumer`](leveret_core::consumer::Consumer): events go in, and its actions
//! become settlements, publishes and signals to workers.

use std::collections::BTreeMap;
use std::mem::{swap, take};
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use leveret_core::channel::ChannelEvent::{self, Confirmed};
use leveret_core::channel::{Generation, Role, Target};
use leveret_core::consumer::{
    Action, Arrival, Cause, Counters, Finding, Input, Phase, Publication, Redelivery, SlotId,
    SlotUpdate, Status, Ticket, TurnStatus,
};
use leveret_core::message::Delivery;
use leveret_core::port::{Answer, BoxFuture, Fault, Withheld};
use leveret_core::{Confirm, Settlement, Tag, Time};

use super::channel::{ChannelDriver, Received};
use super::event_loop::{BATCH, Driver, Round};
use super::outgoing::Unconfirmed;
use super::queue::{QueueShared, QueueState, SlotData};
use super::topology::{TopologySteps, Watched};
use super::worker::{QueueWork, Worker};
use super::worker_pool::{Signal, Wakeup};
use super::{Environment, ServiceShared, outgoing, reply_check};
use crate::base::Error;
use crate::broker::copy;
use crate::handler::{self, DeliveryBox};
use crate::observe::explain;
use crate::observe::log::{self, DeadLetter, QueueLog};
use crate::observe::snapshot::Report;

const METERS_EVERY: Duration = Duration::from_secs(1);

pub(super) struct ConsumerDriver<'a> {
    queue: Arc<QueueShared>,
    /// Its reply queues are taken when the check that they exist starts.
    work: QueueWork,
    service: &'a ServiceShared,
    consuming: ChannelDriver<'a>,
    publishing: ChannelDriver<'a>,
    unconfirmed: Unconfirmed,
    /// Each is logged when its delivery is settled.
    dead_letters: BTreeMap<Tag, DeadLetter>,
    topology: TopologySteps,
    reply_check: Option<BoxFuture<()>>,
    /// The status that the last round reported.
    reported: Option<Status>,
    /// The counters when the shutdown began, and how many handlers it has cut short.
    before_stop: Option<Counters>,
    interrupted: u16,
    spares: Vec<DeliveryBox>,
    /// The slots that the last round published for. They are taken out so that their messages are
    /// made outside the lock, and are put back by the next round.
    borrowed: Vec<(SlotId, SlotData)>,

    // These are empty between rounds, and are kept for their capacity.
    inputs: Vec<(Input, Option<DeliveryBox>)>,
    faults: Vec<(Role, Fault)>,
    actions: Vec<Action>,
    wakeups: Vec<Wakeup>,
}

impl<'a> ConsumerDriver<'a> {
    pub(super) fn new(queue: Arc<QueueShared>, work: QueueWork, on: &'a Environment) -> Self {
        let Environment { service, pool, .. } = on;
        let channel = |role| ChannelDriver::new(role, pool, queue.spec.settings.max_message_bytes);
        let mut consuming = channel(Role::Consumer);
        (consuming.added_as, consuming.replica_queue) =
            (queue.spec.added_as(), queue.replica_queue());
        Self {
            consuming,
            publishing: channel(Role::Publisher),
            queue,
            work,
            service,
            unconfirmed: Unconfirmed::default(),
            dead_letters: BTreeMap::new(),
            topology: TopologySteps::default(),
            reply_check: None,
            reported: None,
            before_stop: None,
            interrupted: 0,
            spares: Vec::new(),
            borrowed: Vec::new(),
            inputs: Vec::new(),
            faults: Vec::new(),
            actions: Vec::new(),
            wakeups: Vec::new(),
        }
    }

    /// Gives the consumer its inputs, and keeps or releases their messages as it says.
    fn handle_inputs(&mut self, state: &mut QueueState, now: Time) {
        self.spares.append(&mut state.slots.spares);
        while let Some((slot, data)) = self.borrowed.pop() {
            *state.slots.get(slot) = data;
        }
        self.faults.iter().for_each(|(role, fault)| state.errors.note(*role, fault));
        for (input, delivery) in self.inputs.drain(..) {
            let update = match input {
                Input::Delivered(_)
                | Input::Channel { event: Confirmed(_, Confirm::Taken), .. } => {
                    state.consumer.handle(now, input)
                }
                _ => self.unconfirmed.handle_possible_failure(state, now, input),
            };
            match (update, delivery) {
                (SlotUpdate::Keep(slot), Some(delivery)) => {
                    state.slots.get(slot).keep(now, delivery)
                }
                (SlotUpdate::Release(slot), _) => state.slots.release(slot),
                _ => {}
            }
        }
    }

    /// Polls the consumer's actions, and does the part of each that needs the lock.
    fn poll_actions(&mut self, state: &mut QueueState, now: Time) {
        let QueueState { consumer, slots, workers, .. } = state;
        while self.actions.len() < BATCH
            && let Some(action) = consumer.poll_action(now)
        {
            match action {
                Action::Settle { slot, .. } => slots.release(slot),
                Action::Publish { slot, .. } => self.borrowed.push((slot, take(slots.get(slot)))),
                Action::Forget(_) => slots.release_all(),
                Action::TimeOut(slot) => workers.signal(slots.get(slot).worker, Signal::TimeOut),
                Action::DropHandlers => {
                    let Status { stopping, stages, .. } = consumer.status();
                    self.interrupted = self.interrupted.max(u16::from(stopping) * stages.running);
                    workers.drop_handlers();
                }
                Action::Channel { .. } => {}
            }
            self.actions.push(action);
        }
    }

    /// Does the part of each action that needs the transport.
    fn carry_out(&mut self, status: &Status, now: Time) {
        let Self { queue, consuming, publishing, topology, .. } = self;
        while let Some((target, is_high)) = self.unconfirmed.returned.pop() {
            let sent_to = queue.destination(target, is_high);
            sent_to.iter().for_each(|&(at, _)| queue.with_topology(|it| it.on_vanished(now, at)));
        }
        let request_for = |step| queue.spec.request_for(step, status.limits.prefetch_count);
        let mut borrowed = self.borrowed.iter_mut();
        for action in self.actions.drain(..) {
            match action {
                Action::Settle { settlement, .. } => {
                    log_settled(queue.log(now), settlement, &mut self.dead_letters);
                    consuming.with_channel(|channel| channel.settle(settlement));
                }
                Action::Publish { id, generation, slot, publication, attempt, release } => {
                    let (_, data) = borrowed.next().expect("each publish has borrowed its slot");
                    if let Some(observer) = &queue.observer {
                        if let (Publication::Copy { cause: Cause::Crash, .. }, Some(cx)) =
                            (publication, &data.delivery)
                        {
                            observer.isolating(queue.id.0, slot, cx.delivery.tag);
                        }
                        observer.publishing(queue.id.0, slot, publication);
                    }
                    if let Publication::Copy { target: Target::DeadLetter, cause, .. } = publication
                        && let Some(cx) = &data.delivery
                    {
                        self.dead_letters.insert(cx.delivery.tag, data.dead_letter(attempt, cause));
                    }
                    let frame_max = || Some(publishing.connection()?.frame_max());
                    let messages =
                        outgoing::messages(queue, data, (publication, attempt), frame_max);
                    for (id, made) in (0..).map(|part| id.part(part)).zip(messages) {
                        let (role, event) = (Role::Publisher, Confirmed(id, Confirm::Unsendable));
                        match made {
                            Some(outgoing) => {
                                self.unconfirmed.add(queue, id, &outgoing, !release);
                                publishing.publish(id, outgoing);
                            }
                            None => {
                                self.inputs.push((Input::Channel { role, generation, event }, None))
                            }
                        }
                    }
                    if release {
                        *data = SlotData::default();
                    }
                }
                Action::Channel { role, generation, command } => match role {
                    Role::Consumer
                        if topology.skips(queue, command, consuming.connection_number()) =>
                    {
                        let event = ChannelEvent::StepDone;
                        self.inputs.push((Input::Channel { role, generation, event }, None));
                    }
                    Role::Consumer => consuming.execute(generation, command, |step| {
                        topology.poll_request().or_else(|| request_for(step))
                    }),
                    Role::Publisher => publishing.execute(generation, command, request_for),
                },
                Action::Forget(generation) => {
                    self.dead_letters.clear();
                    queue.scope.cancel(generation);
                }
                Action::TimeOut(_) | Action::DropHandlers => {}
            }
        }
    }

    fn wake_workers(&mut self) {
        for wakeup in self.wakeups.drain(..) {
            match wakeup {
                Wakeup::Wake(signal) => signal.waker.wake(),
                Wakeup::Spawn(id, signal) => {
                    let worker = Worker::new(Arc::clone(&self.queue), id, signal);
                    self.queue.scope.runtime.spawn(Arc::clone(&self.work.work).start(worker));
                }
            }
        }
    }

    /// Tells the supervisor, the log and the metrics what has changed.
    fn report(&mut self, status: &Status, now: Time) {
        let (queue, last) = (&self.queue, self.reported.as_ref());
        if status.stopping && self.before_stop.is_none() {
            self.before_stop = Some(last.map(|last| last.counters).unwrap_or_default());
        }
        let summary = |status: &Status| (status.is_ready(), status.terminal.is_some());
        if last.map(summary) != Some(summary(status)) {
            let leaves = self.service.update(|supervisor| {
                supervisor.on_queue_status(queue.id, status);
                status.terminal.is_some_and(|terminal| supervisor.survives(queue.id, terminal))
            });
            queue
                .observer
                .iter()
                .filter(|_| leaves)
                .for_each(|observer| observer.leaves(queue.id.0));
        }
        if last.is_none_or(|last| [last.turn, status.turn] != [TurnStatus::default(); 2]) {
            self.service.change_turns(|turns| turns.on_status(queue.id, status.turn));
        }
        if status.is_consuming() && !self.work.reply_queues.is_empty() {
            let (name, queues) = (queue.spec.name.clone(), take(&mut self.work.reply_queues));
            let check = |connection| reply_check::warn_of_missing(connection, name, queues).boxed();
            self.reply_check = self.consuming.connection().map(check);
        }
        self.faults.drain(..).for_each(|(role, fault)| queue.log(now).fault(role, &fault));
        log::changes(queue.log(now), [last.unwrap_or(status), status], || queue.snapshot());
        self.reported = Some(*status);
        queue.update_meters();
    }
}

impl Driver for ConsumerDriver<'_> {
    /// The flag says that the service can do without the queue after that error.
    type Output = (Report, Option<Error>, bool);

    fn read_events(&mut self, cx: &mut Context<'_>) -> bool {
        let Self { queue, consuming, publishing, topology, inputs, faults, spares, .. } = self;
        for (role, channel) in [(Role::Publisher, publishing), (Role::Consumer, &mut *consuming)] {
            let keep = |delivery| boxed(queue, spares.pop().unwrap_or_default(), delivery);
            channel.read(cx, keep, |generation, received| match received {
                Received::Delivery(mut cx) => {
                    if let Some(due) = copy::on_return(&mut cx.delivery.message)
                        && due.is_early(queue.run_id(), queue.scope.runtime.now())
                    {
                        inputs.push((Input::Found(Finding::EarlyRetry), None));
                    }
                    let arrival = arrival(queue, generation, &mut cx);
                    let input = match queue
                        .spec
                        .settings
                        .isolation
                        .and_then(|_| copy::redelivery(&mut cx.delivery))
                    {
                        Some(which) => Input::Redelivered(arrival, which),
                        None => Input::Delivered(arrival),
                    };
                    inputs.push((input, Some(cx)));
                }
                Received::Withheld(it) => inputs.push((withheld(queue, generation, it), None)),
                Received::Answer(answer) => {
                    let finding = topology.on_answer(queue, &answer);
                    match answer {
                        _ if !topology.gets_suspect() => {}
                        Answer::Got(Some(got)) => inputs.push(suspect(queue, generation, *got)),
                        Answer::Withheld(it) => {
                            inputs.push((withheld(queue, generation, it), None))
                        }
                        _ => {}
                    }
                    inputs.extend(finding.map(|it| (Input::Found(it), None)));
                    let (event, is_done) = (ChannelEvent::StepDone, topology.is_done());
                    inputs.extend(
                        is_done.then_some((Input::Channel { role, generation, event }, None)),
                    );
                }
                Received::Event(event, fault) => {
                    if role == Role::Publisher {
                        self.unconfirmed.on_event(event, fault.as_ref());
                    }
                    let (event, fault) = match (role, event, fault) {
                        (Role::Consumer, ChannelEvent::Ended(_), Some(fault)) => {
                            topology.on_ended(queue, fault).into_event()
                        }
                        (_, event, fault) => (event, fault),
                    };
                    inputs.push((Input::Channel { role, generation, event }, None));
                    faults.extend(fault.map(|fault| (role, fault)));
                }
            });
        }
        // The channel must be read again after a request.
        let follow_up = topology.poll_request().map(|request| consuming.request(request));
        follow_up.is_some() || !inputs.is_empty()
    }

    fn run_round(&mut self, cx: &mut Context<'_>) -> Round<Self::Output> {
        let queue = Arc::clone(&self.queue);
        let (mut state, now) = queue.lock();
        self.handle_inputs(&mut state, now);
        self.poll_actions(&mut state, now);
        let QueueState { consumer, workers, driver, slots, slow_jobs, .. } = &mut *state;
        let slow = slow_jobs.poll(now, consumer).and_then(|job| slots.describe(job));
        let next_look = slow_jobs.deadline();
        let status = consumer.status();
        let (deadline, progress) = (consumer.deadline(now), consumer.progress());
        workers.wake_for(consumer.claimable(now).into(), status.limits.concurrency.get().into());
        swap(&mut self.wakeups, &mut workers.wakeups);
        driver.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        drop(state);

        let has_more = self.actions.len() == BATCH;
        self.report(&status, now);
        self.unconfirmed.undelivered.write(&queue.spec.name, now, status.counters.undeliverable);
        slow.iter().for_each(|slow| log::slow_handler(&queue.spec, slow));
        self.wake_workers();
        self.carry_out(&status, now);
        self.publishing.share_progress(progress);
        queue.observer.iter().for_each(|observer| observer.observed(queue.id.0, &status));
        self.reply_check.take_if(|check| check.poll_unpin(cx).is_ready());
        if has_more {
            return Round::Again;
        } else if status.phase != Phase::Stopped {
            // The age of the oldest delivery is a metric, which grows while nothing else happens.
            let is_metered = cfg!(feature = "metrics") && queue.observer.is_none();
            let refresh = (is_metered && status.stages.open() > 0).then(|| now + METERS_EVERY);
            let times = deadline.map(|(time, _)| time).into_iter().chain(refresh).chain(next_look);
            return Round::Idle(times.min());
        }
        self.service.change_turns(|turns| turns.on_stopped(queue.id));
        let is_survivable = self.service.update(|supervisor| {
            let is_survivable = status.terminal.is_some_and(|it| supervisor.survives(queue.id, it));
            supervisor.on_queue_stopped(queue.id, status.stop_deadline);
            is_survivable
        });
        let report = Report::new(&self.before_stop.unwrap_or_default(), &status, self.interrupted);
        let explain = |why| explain::error(&queue.spec, why, &queue.lock().0.errors);
        Round::Stopped((report, status.terminal.map(explain), is_survivable))
    }
}

/// Whether the queue has stopped or the service's future was dropped, no worker outlives its driver.
impl Drop for ConsumerDriver<'_> {
    fn drop(&mut self) {
        self.wakeups = self.queue.lock().0.workers.close();
        self.queue.meters.close();
        self.queue.scope.cancel(Generation(u64::MAX));
        self.wake_workers();
    }
}

/// A cumulative ack settles the dead letters before its own tag too.
#[inline]
fn log_settled(log: QueueLog, settlement: Settlement, dead: &mut BTreeMap<Tag, DeadLetter>) {
    let tag = settlement.tag();
    while let Settlement::Ack { multiple: true, .. } = settlement
        && let Some(earlier) = dead.first_entry().filter(|it| *it.key() < tag)
    {
        log.settlement(settlement, Some(earlier.remove()));
    }
    log.settlement(settlement, dead.remove(&tag));
}

#[inline]
fn arrival(queue: &QueueShared, generation: Generation, cx: &mut handler::Context) -> Arrival {
    let (settings, delivery) = (&queue.spec.settings, &mut cx.delivery);
    let (attempt, returns) = copy::on_arrival(delivery, &queue.spec.name, settings.on_failure);
    let bytes = delivery.message.body.len() as u64;
    // The key function is the user's, and must not see an oversize body either.
    let key =
        (bytes <= settings.max_message_bytes).then(|| queue.key(&delivery.message, queue.key_seed));
    Arrival { generation, tag: delivery.tag, bytes, key: key.flatten(), attempt, returns }
}

#[inline]
fn boxed(queue: &QueueShared, mut spare: DeliveryBox, delivery: Delivery) -> DeliveryBox {
    spare.fill(handler::Context {
        scope: Arc::clone(&queue.scope),
        ticket: Ticket::BLANK,
        delivery,
    });
    spare
}

fn withheld(queue: &QueueShared, generation: Generation, withheld: Withheld) -> Input {
    queue.log(queue.scope.runtime.now()).withheld(withheld);
    let (tag, bytes) = (withheld.tag, withheld.body_bytes);
    Input::Withheld(Arrival { generation, tag, bytes, key: None, attempt: 1, returns: 0 })
}

/// Its handler sees it as a redelivery from the main queue.
fn suspect(
    queue: &QueueShared,
    generation: Generation,
    mut got: Delivery,
) -> (Input, Option<DeliveryBox>) {
    got.message.routing_key.clone_from(&queue.spec.name);
    let mut cx = boxed(queue, DeliveryBox::default(), got);
    let arrival = arrival(queue, generation, &mut cx);
    cx.delivery.redelivered = true;
    queue.log(queue.scope.runtime.now()).suspect(&cx.delivery.message, arrival.returns);
    (Input::Redelivered(arrival, Redelivery::Suspect), Some(cx))
}
