//! Publisher confirms. Each is sent when its queues have the message, merged where AMQP allows.

use std::mem;

use leveret_core::{Confirm, Time};

use super::{Broker, ChannelId, ChannelReply, ConfirmFault, PublicationId, Record, Timer};

pub(super) struct Unconfirmed {
    pub(super) id: PublicationId,
    ack: bool,
    /// Absent for a confirm that is lost.
    due: Option<Time>,
}

impl Broker {
    pub(super) fn confirm(
        &mut self,
        channel: ChannelId,
        id: PublicationId,
        outcome: Confirm,
        fault: Option<ConfirmFault>,
    ) {
        let ack = outcome != Confirm::Nacked && fault.is_none();
        let due = match (fault, outcome) {
            (Some(ConfirmFault::Lose), _) => None,
            (_, Confirm::Taken) => {
                Some(self.now + self.settings.confirm_delays.draw(&mut *self.chooser))
            }
            _ => Some(self.now),
        };
        if due == Some(self.now) {
            self.record(Record::Confirmed { publication: id, ack });
            return self.reply(channel, ChannelReply::Confirm { id, multiple: false, ack });
        }
        self.keep_unconfirmed(channel, Unconfirmed { id, ack, due });
    }

    pub(super) fn send_due_confirms(&mut self, channel: ChannelId) {
        let now = self.now;
        let is_due = |publish: &Unconfirmed| publish.due.is_some_and(|due| due <= now);
        let waiting = mem::take(&mut self.channels[channel].unconfirmed);
        let merged = waiting.iter().take_while(|publish| publish.ack && is_due(publish)).count();
        for (position, publish) in waiting.into_iter().enumerate() {
            if !is_due(&publish) {
                self.keep_unconfirmed(channel, publish);
                continue;
            }
            let Unconfirmed { id, ack, .. } = publish;
            self.record(Record::Confirmed { publication: id, ack });
            if position + 1 >= merged {
                let multiple = position > 0 && position < merged;
                self.reply(channel, ChannelReply::Confirm { id, multiple, ack });
            }
        }
    }

    fn keep_unconfirmed(&mut self, channel: ChannelId, publish: Unconfirmed) {
        if let Some(due) = publish.due {
            self.timers.no_later_than(Timer::Confirms(channel), due);
        }
        self.channels[channel].unconfirmed.push(publish);
    }
}
