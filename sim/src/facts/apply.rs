//! How each event changes the [`Facts`].

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_core::channel::Role;
use leveret_core::consumer::{Address, Cause, Verdict};
use leveret_core::message::Properties;
use leveret_core::{FaultKind, Settlement, Time};

use super::controls::keeps_room;
use super::{
    Channel, Connection, Controls, Delivery, Facts, Job, Process, Publication, StoredMessage,
    Subscription, SubscriptionId, is_delay_level,
};
use crate::broker::{ChannelId, ClientOp, CloseCause, Origin, PublicationId, Record};
use crate::journal::{Entry, Event, JobId, Member};

impl Facts {
    pub(crate) fn apply(&mut self, (time, event): &Entry) {
        self.now = *time;
        self.touched.clear();
        match *event {
            Event::Broker(ref record) => self.apply_record(record),
            Event::Started { replica } => self.processes.push(Process {
                replica,
                alive: true,
                frozen: false,
                stopping: false,
                stop_seen: None,
                subscriptions: Vec::new(),
            }),
            Event::StopAsked { process } => self.processes[process].stopping = true,
            Event::Exited { process, .. } => self.processes[process].alive = false,
            Event::Killed { process } => {
                self.processes[process].alive = false;
                let is_own = |it: &&mut Channel| self.connections[it.connection].process == process;
                for channel in self.channels.iter_mut().filter(is_own) {
                    (channel.given_up, channel.ended) = (true, true);
                }
            }
            Event::Frozen { process } => self.processes[process].frozen = true,
            Event::Thawed { process } => self.processes[process].frozen = false,
            Event::TaskStarted { process, worker, ref name } => {
                self.tasks.insert(worker, (process, name.clone()));
            }
            Event::DialledAs(role) => {
                self.connections.last_mut().into_iter().for_each(|dialled| dialled.role = role);
            }
            Event::Subscribed { process, ref queue, ref settings } => {
                self.longest_delay = self.longest_delay.max(settings.max_delay.unwrap_or_default());
                self.processes[process].subscriptions.push(self.subscriptions.len());
                self.subscriptions.push(Subscription {
                    process,
                    queue: queue.clone(),
                    settings: (**settings).clone(),
                    controls: Controls::new(settings),
                    next_start: Time::ZERO,
                    status: None,
                    is_leaving: false,
                    channels: Vec::new(),
                    channel: None,
                    running: Vec::new(),
                    delivered: 0,
                    acked: 0,
                    refused: 0,
                    unreadable: 0,
                    by_slot: Default::default(),
                });
            }
            Event::Leaves { process, queue } => {
                self.subscriptions[self.processes[process].subscriptions[queue]].is_leaving = true;
            }
            Event::Isolating { process, queue, slot, tag } => {
                let id = self.processes[process].subscriptions[queue];
                if let Some(found) =
                    self.subscriptions[id].channel.and_then(|it| self.delivery_on(it, tag))
                {
                    self.subscriptions[id].by_slot.insert(slot.index(), found);
                }
            }
            Event::JobStarted { process, queue, worker, ref members } => {
                self.last_job_of_worker.insert(worker, self.jobs.len());
                self.start_job(self.processes[process].subscriptions[queue], members);
            }
            Event::JobEnded { job, ref results } => self.end_job(job, results),
            Event::Publishing { .. } => {
                self.publishing = self.publisher_of(event);
                let Some((delivery, is_copy)) = self.publishing else { return };
                for index in Vec::from_iter(self.unconfirmed_of(delivery, is_copy)) {
                    self.publications[index].was_repeated = true;
                }
                if !is_copy {
                    self.deliveries[delivery].sent.clear();
                }
            }
            Event::Controlled { process, queue, control, .. } => {
                let id = self.processes[process].subscriptions[queue];
                self.subscriptions[id].apply_control(*time, control, self.channels.len());
            }
            Event::Observed { process, queue, ref status } => {
                self.publishing = None;
                let process = &mut self.processes[process];
                let subscription = &mut self.subscriptions[process.subscriptions[queue]];
                process.stopping |= status.stopping && !subscription.is_leaving;
                subscription.controls.observe(status);
                subscription.status = Some(**status);
            }
            Event::Idle => {
                for process in self.processes.iter_mut().filter(|it| it.stopping && !it.frozen) {
                    process.stop_seen.get_or_insert(*time);
                }
            }
            Event::FaultInjected { .. }
            | Event::Aborted { .. }
            | Event::FaultAimed { .. }
            | Event::FaultEnded(_)
            | Event::Database(_)
            | Event::JobWaits { .. }
            | Event::FakeCalled { .. }
            | Event::FakeFault { .. }
            | Event::Note { .. } => {}
        }
    }

    fn start_job(&mut self, id: SubscriptionId, members: &Arc<[Member]>) {
        self.last_activity = self.now;
        let channel = self.subscriptions[id].channel;
        for member in members.iter() {
            let Some(found) = channel.and_then(|channel| self.delivery_on(channel, member.tag))
            else {
                continue;
            };
            self.touched.push(found);
            self.subscriptions[id].by_slot.insert(member.slot.index(), found);
            let delivery = &mut self.deliveries[found];
            delivery.starts += 1;
            (delivery.verdict, delivery.copy) = (None, None);
            delivery.sent.clear();
            if let Some(key) = member.key {
                self.channels[delivery.channel].latest_of_key.insert(key, found);
            }
        }
        let Subscription { settings, next_start, running, .. } = &mut self.subscriptions[id];
        if let Some(rate) = settings.rate_limit {
            let messages = members.len().try_into().unwrap_or(u32::MAX);
            *next_start = self.now.max(*next_start) + rate.interval.saturating_mul(messages);
        }
        running.push(self.jobs.len());
        self.jobs.push(Job {
            subscription: id,
            members: Arc::clone(members),
            deliveries: self.touched.iter().copied().collect(),
            started: self.now,
            ended: None,
            results: Default::default(),
        });
    }

    fn end_job(&mut self, id: JobId, results: &[(Verdict, Option<String>)]) {
        self.last_activity = self.now;
        let job = &mut self.jobs[id];
        let subscription = &mut self.subscriptions[job.subscription];
        subscription.running.retain(|&other| other != id);
        // A handler's outcome can trip the breaker, or let a keyed quorum queue take its lower prefetch count.
        let (settings, controls) = (&subscription.settings, &mut subscription.controls);
        let is_too_wide =
            |it: ChannelId| self.channels[it].prefetch_count > controls.prefetch_count();
        controls.has_cause |= settings.breaker.is_some()
            || keeps_room(settings) && subscription.channel.is_some_and(is_too_wide);
        job.ended = Some(self.now);
        results.iter().for_each(|result| job.results.push(result.clone()));
        let timeout = subscription.settings.timeouts.handler;
        let overdue = timeout.is_some_and(|timeout| job.started + timeout <= self.now);
        for ((verdict, _), &delivery) in job.results.iter_mut().zip(&job.deliveries) {
            if overdue && *verdict == Verdict::Interrupted {
                *verdict = Verdict::Retry { cause: Cause::Timeout, after: None };
            }
            self.deliveries[delivery].verdict = Some(*verdict);
            self.touched.push(delivery);
        }
    }

    fn apply_record(&mut self, record: &Record) {
        match *record {
            Record::Dialled { replica, .. } => self.connections.push(Connection {
                process: replica.0,
                role: Role::Consumer,
                dialled: self.now,
                accepted: false,
            }),
            Record::ConnectionOpened { connection } => self.connections[connection].accepted = true,
            Record::ChannelRequested { connection, .. } => self.channels.push(Channel {
                connection,
                subscription: None,
                prefetch_count: 0,
                consuming_since: Time::ZERO,
                closed_by_broker: false,
                deliveries: Vec::new(),
                open: Vec::new(),
                given_up: false,
                ended: false,
                latest_of_key: BTreeMap::new(),
                unconfirmed: Default::default(),
                closed_after_waiting: None,
                closed_with_error: false,
                last_read: None,
            }),
            Record::Client { channel, op } => self.apply_client_op(channel, op),
            Record::QueueDeclared { ref name, .. } => self.queue_names.push(Arc::clone(name)),
            Record::ChannelClosed { channel, cause } => {
                self.channels[channel].closed_by_broker = true;
                if cause == CloseCause::PublishRefused(FaultKind::PreconditionFailed)
                    && let Some(refused) = self.channels[channel].last_read
                {
                    self.publication_mut(refused).failed_precondition = true;
                }
            }
            Record::ConsumerStarted { channel, queue, prefetch_count } => {
                let subscription = self.subscription_named(self.process_of(channel), queue);
                let consumer = &mut self.channels[channel];
                (consumer.subscription, consumer.prefetch_count) = (subscription, prefetch_count);
                consumer.consuming_since = self.now;
                subscription
                    .into_iter()
                    .for_each(|id| self.subscriptions[id].channels.push(channel));
            }
            Record::Published { publication, channel, ref content, mandatory, number } => {
                if let Some(channel) = channel {
                    self.channels[channel].last_read = Some(publication);
                }
                let now = self.now;
                let publication = self.publication_mut(publication);
                publication.content = Some((now, Arc::clone(content)));
                publication.number = publication.number.or(number);
                publication.mandatory = mandatory;
            }
            Record::Enqueued { queue, origin, ref content, .. } => {
                let number = match origin {
                    Origin::Published(id) => {
                        let publication = self.publication_mut(id);
                        publication.enqueued = Some(queue);
                        let (number, channel) = (publication.number, publication.channel);
                        let is_a_tasks =
                            |on| self.processes[self.process_of(on)].subscriptions.is_empty();
                        if channel.is_none_or(is_a_tasks) {
                            self.last_progress = self.now;
                        }
                        number
                    }
                    Origin::DeadLetterOf(id) => {
                        let dead = self.stored(id).map(|dead| (dead.number, dead.queue));
                        if dead.is_some_and(|(_, from)| is_delay_level(&self.queue_names[from])) {
                            self.last_progress = self.now;
                        }
                        dead.and_then(|(number, _)| number)
                    }
                };
                self.last_activity = self.now;
                self.saw_transient |=
                    content.properties.delivery_mode != Some(Properties::PERSISTENT);
                let content = Arc::clone(content);
                self.stored.push(StoredMessage { queue, number, content, was_redelivered: false });
            }
            Record::Delivered { message, redelivered: true, .. } => {
                let stored = usize::try_from(message.0).ok().and_then(|it| self.stored.get_mut(it));
                stored.into_iter().for_each(|stored| stored.was_redelivered = true);
            }
            Record::Confirmed { publication, .. } => {
                self.touched.extend(self.publication(publication).and_then(|sent| sent.delivery));
            }
            Record::Acked { .. } | Record::Rejected { requeue: false, .. } => {
                self.last_progress = self.now;
            }
            _ => {}
        }
    }

    fn apply_client_op(&mut self, channel: ChannelId, op: ClientOp) {
        match op {
            ClientOp::SawDelivery { tag, message } => {
                let id = self.deliveries.len();
                self.deliveries.push(Delivery {
                    channel,
                    tag,
                    message,
                    starts: 0,
                    settled: false,
                    verdict: None,
                    sent: Default::default(),
                    copy: None,
                });
                self.touched.push(id);
                self.channels[channel].deliveries.push(id);
                self.channels[channel].open.push(id);
                if let Some(subscription) = self.channels[channel].subscription {
                    self.subscriptions[subscription].channel = Some(channel);
                    self.subscriptions[subscription].delivered += 1;
                }
            }
            ClientOp::Settled(settlement) => self.settle(channel, settlement),
            ClientOp::Published { publication, body_bytes } => {
                self.channels[channel].unconfirmed.push(self.now, publication, body_bytes);
                self.publish(channel, publication);
            }
            ClientOp::SawConfirm { publication, confirm } => {
                self.channels[channel].unconfirmed.confirm(self.now, publication);
                let publication = self.publication_mut(publication);
                publication.confirm = Some(confirm);
                if let Some(delivery) = publication.delivery {
                    self.touched.push(delivery);
                }
            }
            ClientOp::SawCancel => self.channels[channel].given_up = true,
            ClientOp::AskedToClose => {
                let closed = &mut self.channels[channel];
                if !closed.given_up {
                    closed.closed_after_waiting =
                        closed.unconfirmed.time_without_progress(self.now);
                }
                let Channel { subscription, open, given_up, .. } = &mut self.channels[channel];
                if let Some(id) = subscription.filter(|_| !*given_up && !open.is_empty()) {
                    self.subscriptions[id].controls.closing = Some(channel);
                }
                *given_up = true;
            }
            ClientOp::SawClose(_) | ClientOp::Dropped => {
                let channel = &mut self.channels[channel];
                (channel.given_up, channel.ended) = (true, true);
                if let ClientOp::SawClose(kind) = op {
                    channel.closed_with_error =
                        !matches!(kind, FaultKind::Disconnected | FaultKind::Requested);
                }
            }
            ClientOp::AskedToConsume | ClientOp::AskedToCancel => {}
        }
    }

    /// Records a publish. One that a `Publisher` makes belongs to no delivery.
    fn publish(&mut self, channel: ChannelId, id: PublicationId) {
        let mut publication = Publication { channel: Some(channel), ..Default::default() };
        if let Some((of, is_copy)) = self.publishing {
            self.touched.push(of);
            (publication.delivery, publication.number) = (Some(of), self.number(of));
            let (delivery, position) = (&mut self.deliveries[of], usize::try_from(id.0).ok());
            if is_copy {
                delivery.copy = position;
            } else {
                delivery.sent.extend(position);
                let is_last = |messages: u16| delivery.sent.len() == usize::from(messages);
                publication.reply_to = match delivery.verdict {
                    Some(Verdict::Reply(address)) => Some(address),
                    Some(Verdict::Emit { messages, reply }) if is_last(messages.get()) => {
                        reply.filter(|&address| address != Address::Missing)
                    }
                    _ => None,
                };
            }
        }
        *self.publication_mut(id) = publication;
    }

    fn settle(&mut self, channel: ChannelId, settlement: Settlement) {
        let mut covered = std::mem::take(&mut self.touched);
        self.covered(channel, settlement).for_each(|id| covered.push(id));
        covered.iter().for_each(|&id| self.deliveries[id].settled = true);
        self.channels[channel].open.retain(|&id| !self.deliveries[id].settled);
        if let Some(id) = self.channels[channel].subscription {
            if !matches!(
                settlement,
                Settlement::Reject { requeue: true, .. } | Settlement::Nack { requeue: true, .. }
            ) {
                self.subscriptions[id].controls.requeues_in_a_row = 0;
            }
            match settlement {
                Settlement::Ack { .. } => self.subscriptions[id].acked += covered.len() as u64,
                Settlement::Reject { requeue: false, .. }
                | Settlement::Nack { requeue: false, .. } => {
                    let settings = &self.subscriptions[id].settings;
                    let unreadable = covered
                        .iter()
                        .any(|&it| self.is_unreadable(it) && !self.is_oversize(it, settings));
                    self.subscriptions[id].refused += 1;
                    self.subscriptions[id].unreadable += u64::from(unreadable);
                }
                Settlement::Reject { .. } | Settlement::Nack { .. } => {}
            }
        }
        self.touched = covered;
    }

    fn publication_mut(&mut self, id: PublicationId) -> &mut Publication {
        let index = usize::try_from(id.0).expect("each publication was once in memory");
        while self.publications.len() <= index {
            self.publications.push(Publication::default());
        }
        &mut self.publications[index]
    }
}
