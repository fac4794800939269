//! What the guard, on lapin's thread, shares with the connection and its channels.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use leveret_core::Tag;
use leveret_core::port::Withheld;

use crate::lock;

/// No frame of a handshake comes near this.
const HANDSHAKE_FRAME_MAX: u32 = 128 << 10;

pub(crate) struct GuardState {
    frame_max: AtomicU32,
    by_channel: Mutex<BTreeMap<u16, Weak<ChannelState>>>,
    /// Why reading failed. lapin loses an error that comes before its handshake has begun.
    pub(crate) read_error: OnceLock<String>,
}

/// One channel's body limit, and the deliveries that lapin holds only a placeholder for.
pub(crate) struct ChannelState {
    max_body_bytes: AtomicU64,
    withheld: Mutex<VecDeque<Withheld>>,
}

impl GuardState {
    pub(crate) fn new() -> Self {
        Self {
            frame_max: HANDSHAKE_FRAME_MAX.into(),
            by_channel: Mutex::default(),
            read_error: OnceLock::new(),
        }
    }

    pub(crate) fn set_frame_max(&self, bytes: u32) {
        self.frame_max.store(bytes, Ordering::Release);
    }

    pub(super) fn frame_max(&self) -> u32 {
        self.frame_max.load(Ordering::Acquire)
    }

    /// Starts a channel with no body limit, replacing any earlier channel with this id.
    pub(crate) fn open(&self, channel: u16) -> Arc<ChannelState> {
        let state =
            Arc::new(ChannelState { max_body_bytes: u64::MAX.into(), withheld: Mutex::default() });
        lock(&self.by_channel).insert(channel, Arc::downgrade(&state));
        state
    }

    pub(super) fn of(&self, channel: u16) -> Option<Arc<ChannelState>> {
        lock(&self.by_channel).get(&channel)?.upgrade()
    }
}

impl ChannelState {
    pub(crate) fn limit_bodies(&self, max_bytes: u64) {
        self.max_body_bytes.store(max_bytes, Ordering::Release);
    }

    pub(super) fn max_body_bytes(&self) -> u64 {
        self.max_body_bytes.load(Ordering::Acquire)
    }

    pub(super) fn put(&self, delivery: Withheld) {
        lock(&self.withheld).push_back(delivery);
    }

    /// Removes the record of this delivery, if it was withheld.
    pub(crate) fn take(&self, tag: Tag) -> Option<Withheld> {
        let mut withheld = lock(&self.withheld);
        let place = withheld.binary_search_by_key(&tag, |delivery| delivery.tag).ok()?;
        withheld.remove(place)
    }
}
