//! The periodic check that the queues and the service's own exchanges still exist.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use leveret_core::channel::Role;
use leveret_core::consumer::{Finding, Input};
use leveret_core::port::{Answer, Channel, Connection, Event, Fault, Request};
use leveret_core::service::ChannelRoom;
use leveret_core::topology::{Next, Part, Pass, Topology};
use leveret_core::{FaultKind, Settlement};

use super::Environment;
use super::topology::Watched;
use crate::base::lock;
use crate::observe::log;
use crate::observe::observer::Observer;

/// The least time between the checks that publishes to a missing exchange bring on.
const BETWEEN_EARLY_CHECKS: Duration = Duration::from_secs(1);

/// The check's own channel, because the broker reports a missing queue by closing the channel. It is
/// kept from one check to the next.
type Kept = Option<Box<dyn Channel>>;

impl Environment {
    /// Checks every topology at each interval, for as long as it is polled. A publish to a missing
    /// exchange has the service's own checked at once.
    pub(super) async fn check_topology<T>(&self, observer: Option<Arc<dyn Observer>>) -> T {
        let Self { spec, runtime, pool, .. } = self;
        let (mut channel, mut is_settled) = (None, true);
        let missed = || async {
            if spec.declarations.is_empty() {
                return pending().await;
            }
            pool.until_exchange_missed().await;
            false
        };
        loop {
            let gate = observer.as_ref().filter(|_| is_settled);
            let mut interval = pin!(async {
                if let Some(observer) = gate {
                    observer.until_queues_may_vanish().await;
                }
                runtime.sleep_until(runtime.now() + spec.topology_check_interval).await;
                true
            });
            loop {
                let is_due = interval.as_mut().or(missed()).await;
                let limit = pool.decisions().channel_limit();
                if let Some(refusal) = limit {
                    log::no_channel_to_spare(&refusal);
                    drop(channel);
                    return pending().await;
                }
                is_settled = self.check_all(is_due, &mut channel).await.unwrap_or(is_settled);
                if is_due {
                    break;
                }
                runtime.sleep_until(runtime.now() + BETWEEN_EARLY_CHECKS).await;
            }
        }
    }

    /// Returns whether all was found or restored, or nothing if there was nothing to check. Unless it
    /// `is_due`, it takes only the queues whose bindings have gone with an exchange.
    async fn check_all(&self, is_due: bool, kept: &mut Kept) -> Option<bool> {
        let mut queues = lock(&self.service.queues).clone();
        let count = queues.len();
        queues.retain(|it| lock(&it.topology).first_ask(Pass::Check, 0).is_some());
        let has_own = self.with_topology(|it| it.first_ask(Pass::Check, 0)).is_some();
        if queues.is_empty() && !has_own || self.service.read(|it| it.is_stopping()) {
            return None;
        }
        let Some((number, connection)) = self.connect_to_check(self.declaring_role()).await else {
            return Some(false);
        };
        if ChannelRoom::of(connection.channel_max(), count) != ChannelRoom::Enough {
            return Some(true);
        }
        let mut is_settled = self.check(self, (number, &*connection), kept).await == Some(true);
        for queue in queues.iter().filter(|it| is_due || lock(&it.topology).lacks(Part::Route)) {
            if !self.service.read(|supervisor| supervisor.is_running(queue.id)) {
                continue;
            }
            let is_whole = self.check(&**queue, (number, &*connection), kept).await;
            if is_whole.is_some() && lock(&queue.topology).lacks(Part::DeadLetter) {
                queue.send(Input::Found(Finding::NoDeadLetterQueue));
            }
            is_settled &= is_whole == Some(true);
        }
        Some(is_settled)
    }

    /// While all queues are paused, nothing else would replace a lost connection.
    async fn connect_to_check(&self, role: Role) -> Option<(u64, Arc<dyn Connection>)> {
        let attempt = self.pool.join(role);
        let give_up = async {
            self.runtime.sleep_until(self.runtime.now() + self.spec.timeouts.step).await;
            attempt.abort();
            None
        };
        async { Some((attempt.id.number, attempt.outcome.clone().await.ok()?)) }.or(give_up).await
    }

    /// Returns whether every part was found or restored, or nothing if the check was cut short. No
    /// request has a timeout, since heartbeats end a dead connection, and a slow one harms nothing.
    async fn check(
        &self,
        owner: &impl Watched,
        (number, connection): (u64, &dyn Connection),
        kept: &mut Kept,
    ) -> Option<bool> {
        owner.on_connection(number);
        let mut next = owner.with_topology(|topology| topology.first_ask(Pass::Check, 0));
        let mut is_whole = true;
        while let Some(ask) = next {
            let is_new = kept.is_none();
            let mut channel = match kept.take() {
                Some(channel) => channel,
                None => {
                    let on_refusal = |fault: &Fault| {
                        self.pool.decisions().on_channel_refused(fault);
                        connection.is_open().then(|| log::skipped_check(owner.queue_name(), fault));
                    };
                    connection.open_channel().await.inspect_err(on_refusal).ok()?
                }
            };
            let fault = match exchange(
                &mut *channel,
                owner.localized(Request::clone(&ask.request), number),
            )
            .await
            {
                Ok(answer) => {
                    *kept = Some(channel);
                    next = owner.with_topology(|topology| topology.on_answer(&ask, &answer));
                    continue;
                }
                Err(fault) => fault,
            };
            if matches!(*ask.request, Request::Get { .. }) && !connection.is_open() {
                let queues = lock(&self.service.queues).clone();
                queues.iter().for_each(|it| it.with_topology(Topology::on_get_lost_connection));
                self.with_topology(Topology::on_get_lost_connection);
                log::no_more_gets(owner.queue_name(), &fault);
                return None;
            }
            let now = self.runtime.now();
            let from = match owner.with_topology(|topology| topology.on_refusal(now, &ask, fault)) {
                Next::Reopen => ask.index,
                // The channel that was kept belonged to an earlier connection.
                Next::Later(fault) if fault.kind() == FaultKind::Disconnected && !is_new => {
                    ask.index
                }
                Next::Later(fault) | Next::Stop(fault) => {
                    connection.is_open().then(|| owner.log_failed_check(&ask, fault))?;
                    is_whole = false;
                    ask.index + 1
                }
            };
            next = owner.with_topology(|topology| topology.first_ask(Pass::Check, from));
        }
        Some(is_whole)
    }
}

/// A get finds a message only if that arrived just after the check. It goes straight back.
async fn exchange(channel: &mut dyn Channel, request: Request) -> Result<Answer, Fault> {
    channel.limit_bodies(0);
    channel.request(request);
    let answer = loop {
        match poll_fn(|cx| channel.poll_event(cx)).await {
            Event::Answered(answer) => break answer,
            Event::Closed(fault) => return Err(fault),
            _ => {}
        }
    };
    let tag = match &answer {
        Answer::Got(Some(delivery)) => delivery.tag,
        Answer::Withheld(withheld) => withheld.tag,
        _ => return Ok(answer),
    };
    channel.settle(Settlement::Nack { tag, requeue: true });
    // A transport may put the write off until it is polled. A close will show at the next request.
    match futures_lite::future::poll_once(poll_fn(|cx| channel.poll_event(cx))).await {
        Some(Event::Closed(fault)) => Err(fault),
        _ => Ok(answer),
    }
}
