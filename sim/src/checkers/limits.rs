//! 1. Running jobs, buffered deliveries and open deliveries stay within the settings and the controls.

use super::ensure;
use crate::broker::{ClientOp, Record};
use crate::facts::{DeliveryId, Facts};
use crate::journal::Event;

#[inline(always)]
pub(super) fn check(facts: &Facts, event: &Event) -> Result<(), String> {
    match *event {
        Event::JobStarted { process, queue, ref members, .. } => {
            let subscription = facts.subscription(process, queue);
            let (settings, running) = (&subscription.settings, subscription.running.len() + 1);
            ensure!(
                running <= settings.concurrency.get().into(),
                "{running} handlers run at once, and concurrency is {}",
                settings.concurrency
            );
            ensure!(
                members.len() <= settings.batch.size.get().into(),
                "a job has {} messages, and the most is {}",
                members.len(),
                settings.batch.size
            );
            let (Some(channel), Some(last)) = (subscription.channel, members.last()) else {
                return Ok(());
            };
            // Moves and suspects go past the buffer.
            let started = facts.delivery_on(channel, last.tag);
            if started.is_some_and(|id| facts.is_isolated(id, subscription)) {
                return Ok(());
            }
            let waits = |id: DeliveryId| {
                facts.deliveries[id].starts == 0
                    && !facts.is_withheld(id, settings)
                    && !facts.is_isolated(id, subscription)
            };
            let ahead = (facts.channels[channel].open.iter())
                .take_while(|&&id| facts.deliveries[id].tag < last.tag)
                .filter(|&&id| waits(id))
                .count();
            let capacity = subscription.buffer_capacity(facts.channels[channel].prefetch_count);
            ensure!(
                ahead < capacity.into(),
                "a delivery started from behind {ahead} others, and the buffer holds {capacity}"
            );
        }
        Event::Observed { process, queue, ref status } => {
            let subscription = facts.subscription(process, queue);
            let window = subscription.channel.map_or(0, |id| facts.channels[id].prefetch_count);
            let capacity = subscription.buffer_capacity(window);
            let buffered = status.stages.buffered;
            ensure!(buffered <= capacity, "{buffered} are buffered, and {capacity} fit");
        }
        Event::Broker(Record::ConsumerStarted { channel, queue, prefetch_count }) => {
            if let Some(id) = facts.subscription_named(facts.process_of(channel), queue) {
                let subscription = &facts.subscriptions[id];
                let earlier =
                    subscription.channels.iter().map(|&it| facts.channels[it].prefetch_count);
                ensure!(
                    subscription.allows_prefetch(
                        channel,
                        prefetch_count,
                        earlier.max().unwrap_or(0)
                    ),
                    "a consumer started with prefetch {prefetch_count}, and the settings say {}",
                    subscription.controls.prefetch_count()
                );
            }
        }
        Event::Broker(Record::Client { channel, op: ClientOp::SawDelivery { .. } }) => {
            let channel = &facts.channels[channel];
            if let Some(id) = channel.subscription {
                let (open, most) = (channel.open.len() + 1, channel.prefetch_count);
                let suspects = usize::from(facts.subscriptions[id].settings.isolation.is_some());
                ensure!(
                    open <= usize::from(most) + suspects,
                    "{open} deliveries are open, and prefetch_count is {most}"
                );
            }
        }
        _ => {}
    }
    Ok(())
}
