//! Declaring, binding and deleting.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use leveret_core::FaultKind;
use leveret_core::message::Table;
use leveret_core::port::{Answer, Fault};

use super::arguments::{self, QueueSettings};
use super::exchange::{ALTERNATE, Binding, Exchange, ExchangeKind};
use super::publish::direct_reply_channel;
use super::queue::Queue;
use super::ready::Ready;
use super::refusal::{
    access_refused, inequivalent, not_found, precondition_failed, reserved_name, resource,
};
use super::{Broker, Discard, QueueId, Record, Timer, Version};

const RESERVED_PREFIX: &str = "amq.";

impl Broker {
    /// `exchange.declare`.
    pub fn declare_exchange(
        &mut self,
        name: &str,
        kind: &str,
        arguments: Table,
    ) -> Result<(), Fault> {
        let Some(kind) = ExchangeKind::named(kind) else {
            let text = format!("unknown exchange type '{kind}'");
            return Err(match self.settings.version {
                Version::V4_2 => precondition_failed(text),
                Version::V3_10 => Fault::new(FaultKind::Other, format!("COMMAND_INVALID - {text}")),
            });
        };
        refuse_default_exchange(name)?;
        match self.exchanges.get(name) {
            Some(current) if current.kind != kind => {
                let [received, current] = [kind, current.kind].map(|k| format!("'{}'", k.name()));
                Err(inequivalent("type", &resource("exchange", name), &received, &current))
            }
            Some(current) => {
                arguments::check_same(ALTERNATE, ("exchange", name), &arguments, &current.arguments)
            }
            None if name.starts_with(RESERVED_PREFIX) => Err(reserved_name("exchange", name)),
            None => {
                let exchange = Exchange { kind, arguments, bindings: Vec::new() };
                self.exchanges.insert(name.into(), exchange);
                Ok(())
            }
        }
    }

    /// `queue.declare`.
    pub fn declare_queue(&mut self, name: &str, arguments: Table) -> Result<QueueId, Fault> {
        if name.starts_with(RESERVED_PREFIX) {
            return Err(reserved_name("queue", name));
        }
        let version = self.settings.version;
        let arguments = arguments::stored(arguments, version);
        if let Some(id) = self.queue_id(name) {
            arguments::check_same_queue(name, &arguments, &self.queues[id].arguments)?;
            return Ok(id);
        }
        let rules = QueueSettings::read(name, &arguments, version)?;
        let id = QueueId(self.queues.len());
        self.queue_ids.insert(name.into(), id);
        let name: Arc<str> = name.into();
        self.record(Record::QueueDeclared { queue: id, name: Arc::clone(&name) });
        self.queues.push(Queue {
            name,
            arguments,
            ready: Ready::new(&rules, version),
            rules,
            unacked: 0,
            held: Vec::new(),
            consumers: VecDeque::new(),
            delivery_paused: false,
            deleted: false,
        });
        Ok(id)
    }

    /// `queue.bind`.
    pub fn bind(
        &mut self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: Table,
    ) -> Result<(), Fault> {
        refuse_default_exchange(exchange)?;
        let queue = self.find_queue(queue);
        let source =
            self.exchanges.get_mut(exchange).ok_or_else(|| not_found("exchange", exchange))?;
        let binding = Binding { queue: queue?, key: key.into(), arguments };
        if !source.bindings.contains(&binding) {
            source.bindings.push(binding);
        }
        Ok(())
    }

    /// Deletes a queue, if it exists, with its messages and bindings, and cancels its consumers.
    /// Its unsettled deliveries can still be settled.
    pub fn delete_queue(&mut self, name: &str) {
        let Some(id) = self.queue_ids.remove(name) else { return };
        self.record(Record::QueueDeleted { queue: id });
        for exchange in self.exchanges.values_mut() {
            exchange.bindings.retain(|binding| binding.queue != id);
        }
        let queue = &mut self.queues[id];
        queue.deleted = true;
        let consumers = mem::take(&mut queue.consumers);
        let mut lost = queue.ready.remove(|_| true);
        lost.extend(queue.held.drain(..).map(|dead| dead.id));
        for message in lost {
            self.record(Record::Discarded { message, why: Discard::QueueDeleted });
        }
        for channel in consumers {
            self.end_consumer(channel, true);
        }
        self.timers.set(Timer::Expiry(id), None);
        self.timers.set(Timer::DeadLetterRetry(id), None);
    }

    pub(super) fn check_exchange(&self, name: &str) -> Result<(), Fault> {
        refuse_default_exchange(name)?;
        if self.has_exchange(name) { Ok(()) } else { Err(not_found("exchange", name)) }
    }

    pub(super) fn check_queue(&self, name: &str) -> Result<Answer, Fault> {
        if direct_reply_channel(name).is_some_and(|channel| self.awaits_direct_replies(channel)) {
            return Ok(Answer::Queue { ready: 0, consumers: 1 });
        }
        let queue = &self.queues[self.find_queue(name)?];
        Ok(Answer::Queue {
            ready: queue.ready.len().try_into().unwrap_or(u32::MAX),
            consumers: queue.consumers.len().try_into().unwrap_or(u32::MAX),
        })
    }

    pub(super) fn find_queue(&self, name: &str) -> Result<QueueId, Fault> {
        self.queue_id(name).ok_or_else(|| not_found("queue", name))
    }
}

fn refuse_default_exchange(name: &str) -> Result<(), Fault> {
    if name.is_empty() {
        return Err(access_refused("operation not permitted on the default exchange"));
    }
    Ok(())
}
