//! The order of deliveries that share a partition key.

use serde::{Deserialize, Serialize};

use super::window::{Stage, Window};
use super::{Key, SlotId};
use crate::list::{Slab, slab_of};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Entry {
    key: Option<Key>,
    /// The next delivery with the same key.
    follower: Option<SlotId>,
    /// The last delivery of the next key in the same hash chain.
    next_in_chain: Option<SlotId>,
}

/// A first-in, first-out queue of slots for each key that is in use.
///
/// A hash table finds each queue's last slot. It is chained through the slots' own entries, so it
/// allocates nothing and stays O(1) when every slot has a key of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keys {
    entries: Slab<Entry>,
    chains: Slab<Option<SlotId>>,
}

impl Keys {
    /// With no slots it ignores all keys, which suits a queue that is not keyed.
    pub fn new(slots: u16) -> Self {
        Self { entries: slab_of(Entry::default(), slots), chains: slab_of(None, slots) }
    }

    /// Notes a new delivery's key, until it [joins](Self::join) that key's queue.
    pub fn set(&mut self, id: SlotId, key: Option<Key>) {
        self.entries.get_mut(id.index()).into_iter().for_each(|entry| entry.key = key);
    }

    /// Puts the slot at the back of its key's queue, and returns whether another is ahead of it.
    pub fn join(&mut self, id: SlotId) -> bool {
        let Some(key) = self.key(id) else { return false };
        let ahead = self.unlink_last(key);
        if let Some(ahead) = ahead {
            self.entries[ahead.index()].follower = Some(id);
        }
        let chain = self.chain_of(key);
        self.entries[id.index()].next_in_chain = self.chains[chain].replace(id);
        ahead.is_some()
    }

    /// Takes the slot from the front of its key's queue, and returns the one that is first now.
    pub fn leave(&mut self, id: SlotId) -> Option<SlotId> {
        let key = self.key(id)?;
        if self.entries[id.index()].follower.is_none() {
            self.unlink_last(key);
        }
        core::mem::take(&mut self.entries[id.index()]).follower
    }

    /// Forgets every key, for when nothing more will start.
    pub fn clear(&mut self) {
        self.entries.fill(Entry::default());
        self.chains.fill(None);
    }

    /// Whether it is what the deliveries of a sound window would have made of it.
    pub fn is_sound(&self, window: &Window, slots: u16) -> bool {
        if (self.entries.len(), self.chains.len()) != (slots.into(), slots.into()) {
            return false;
        }
        let (mut rebuilt, mut has_held) = (Self::new(slots), false);
        let stages_agree = window.open_slots().filter(|&id| self.key(id).is_some()).all(|id| {
            rebuilt.set(id, self.key(id));
            has_held |= window[id].stage == Stage::Held;
            match window[id].stage {
                Stage::Held => true,
                stage => !has_held && rebuilt.join(id) == (stage == Stage::BehindKey),
            }
        });
        stages_agree && rebuilt == *self
    }

    fn key(&self, id: SlotId) -> Option<Key> {
        self.entries.get(id.index())?.key
    }

    /// Takes the key's last slot out of the hash table.
    fn unlink_last(&mut self, key: Key) -> Option<SlotId> {
        let chain = self.chain_of(key);
        let (mut before, mut id) = (None::<SlotId>, self.chains[chain]?);
        while self.key(id) != Some(key) {
            (before, id) = (Some(id), self.entries[id.index()].next_in_chain?);
        }
        let after = self.entries[id.index()].next_in_chain.take();
        match before {
            Some(before) => self.entries[before.index()].next_in_chain = after,
            None => self.chains[chain] = after,
        }
        Some(id)
    }

    #[expect(clippy::cast_possible_truncation, reason = "the remainder is below a length")]
    fn chain_of(&self, key: Key) -> usize {
        (key.0 % self.chains.len() as u64) as usize
    }
}
