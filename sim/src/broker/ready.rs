//! The order in which a queue hands out its messages.

use std::collections::VecDeque;
use std::sync::Arc;

use leveret_core::Time;
use leveret_core::message::Message;

use super::arguments::QueueSettings;
use super::{MessageId, Origin, Version};

/// A quorum queue's priorities above this are high.
const NORMAL_PRIORITY: u8 = 4;
/// How many high messages a quorum queue hands out before it lets an older normal one through.
const HIGH_RUN: u8 = 2;

/// A message in a queue.
#[derive(Clone)]
pub(super) struct QueuedMessage {
    pub(super) id: MessageId,
    pub(super) origin: Origin,
    pub(super) message: Arc<Message>,
    pub(super) expires: Option<Time>,
    /// How often it has been delivered and has come back.
    pub(super) returns: u32,
}

impl QueuedMessage {
    pub(super) fn bytes(&self) -> u64 {
        self.message.body.len() as u64
    }
}

#[derive(Clone, Default)]
pub(super) struct Ready {
    /// One list for each priority, lowest first. A quorum queue has one more, on top, for requeued
    /// messages.
    levels: Vec<VecDeque<QueuedMessage>>,
    quorum: bool,
    two_priorities: bool,
    high_run: u8,
    len: u64,
    bytes: u64,
}

impl Ready {
    pub(super) fn new(rules: &QueueSettings, version: Version) -> Self {
        let levels = if rules.quorum { 3 } else { usize::from(rules.max_priority) + 1 };
        Self {
            levels: vec![VecDeque::new(); levels],
            quorum: rules.quorum,
            two_priorities: rules.quorum && version == Version::V4_2,
            ..Self::default()
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn push_back(&mut self, entry: QueuedMessage) {
        let level = self.level_of(&entry);
        self.insert(level, self.levels[level].len(), entry);
    }

    /// Requeues a message. A classic queue puts it in its original position. A quorum queue puts it
    /// behind the other requeued messages.
    pub(super) fn put_back(&mut self, entry: QueuedMessage) {
        if self.quorum {
            self.insert(2, self.levels[2].len(), entry);
        } else {
            let level = self.level_of(&entry);
            self.insert(
                level,
                self.levels[level].partition_point(|ahead| ahead.id < entry.id),
                entry,
            );
        }
    }

    pub(super) fn head(&self) -> Option<&QueuedMessage> {
        self.levels[self.next_level()?].front()
    }

    pub(super) fn pop(&mut self) -> Option<QueuedMessage> {
        let level = self.next_level()?;
        match level {
            0 => self.high_run = 0,
            1 => self.high_run = HIGH_RUN.min(self.high_run + 1),
            _ => {}
        }
        let entry = self.levels[level].pop_front()?;
        self.len -= 1;
        self.bytes -= entry.bytes();
        Some(entry)
    }

    /// Removes the messages that `is_lost` picks, and returns their ids.
    pub(super) fn remove(
        &mut self,
        mut is_lost: impl FnMut(&QueuedMessage) -> bool,
    ) -> Vec<MessageId> {
        let mut removed = Vec::new();
        for level in &mut self.levels {
            level.retain(|entry| {
                let goes = is_lost(entry);
                if goes {
                    self.len -= 1;
                    self.bytes -= entry.bytes();
                    removed.push(entry.id);
                }
                !goes
            });
        }
        removed
    }

    fn insert(&mut self, level: usize, position: usize, entry: QueuedMessage) {
        self.len += 1;
        self.bytes += entry.bytes();
        match &mut self.levels[level] {
            level if position == level.len() => level.push_back(entry),
            level => level.insert(position, entry),
        }
    }

    fn level_of(&self, entry: &QueuedMessage) -> usize {
        let priority = entry.message.properties.priority.unwrap_or(0);
        if self.quorum {
            usize::from(self.two_priorities && priority > NORMAL_PRIORITY)
        } else {
            usize::from(priority).min(self.levels.len() - 1)
        }
    }

    fn next_level(&self) -> Option<usize> {
        let top = self.levels.iter().rposition(|level| !level.is_empty())?;
        let normal_is_due = self.quorum
            && top == 1
            && self.high_run == HIGH_RUN
            && self.levels[0].front().is_some_and(|normal| normal.id < self.levels[1][0].id);
        Some(if normal_is_due { 0 } else { top })
    }
}
