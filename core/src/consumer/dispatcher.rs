//! From a delivery's arrival to the start of its job.

use core::num::NonZeroU16;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::keys::Keys;
use super::rate::RateLimiter;
use super::window::{Slot, Stage, Window};
use super::{Batching, Key, Limits, Rate, Settings, SlotId};
use crate::Time;

/// Decides which deliveries start, and when.
///
/// No job starts while `concurrency` of them run, the buffer never holds more than its capacity,
/// starts keep to the rate limit, and a key's deliveries run one at a time, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dispatcher {
    concurrency: NonZeroU16,
    buffer_capacity: NonZeroU16,
    batch: Batching,
    is_keyed: bool,
    handler_timeout: Option<Duration>,
    keys: Keys,
    limiter: RateLimiter,
}

impl Dispatcher {
    pub fn new(settings: &Settings) -> Self {
        let mut dispatcher = Self {
            concurrency: settings.concurrency,
            buffer_capacity: settings.buffer_capacity,
            batch: settings.batch,
            is_keyed: settings.keyed,
            handler_timeout: settings.timeouts.handler,
            keys: Keys::new(0),
            limiter: RateLimiter::new(settings.rate_limit),
        };
        dispatcher.resize(settings, settings.prefetch_count);
        dispatcher
    }

    /// Fits it to a new, empty window. A buffer that was set to the prefetch count follows that
    /// count, and any other is capped by it.
    pub fn resize(&mut self, settings: &Settings, prefetch_count: NonZeroU16) {
        let follows = settings.buffer_capacity == settings.prefetch_count;
        self.buffer_capacity =
            if follows { prefetch_count } else { settings.buffer_capacity.min(prefetch_count) };
        self.keys = Keys::new(self.key_slots(prefetch_count));
    }

    pub fn set_concurrency(&mut self, concurrency: NonZeroU16) {
        self.concurrency = concurrency;
    }

    pub fn set_rate_limit(&mut self, now: Time, rate: Option<Rate>) {
        self.limiter.set_rate(now, rate);
    }

    pub fn limits(&self, window: &Window) -> Limits {
        Limits {
            concurrency: self.concurrency,
            prefetch_count: window.capacity(),
            buffer_capacity: self.buffer_capacity,
            rate_limit: self.limiter.rate(),
        }
    }

    /// The stage that a new delivery starts in. One with no key or batch to wait for goes straight
    /// into the buffer. It overtakes none, because none is held while the buffer has room.
    #[inline]
    pub fn first_stage(&self, window: &Window) -> Stage {
        let is_plain = !self.is_keyed && !self.is_batched() && self.has_room_in_buffer(window);
        if is_plain { Stage::Ready } else { Stage::Held }
    }

    /// Takes a new delivery that started as [`Stage::Held`].
    pub fn on_held(&mut self, now: Time, window: &mut Window, id: SlotId, key: Option<Key>) {
        self.keys.set(id, key);
        self.fill_buffer(now, window);
    }

    /// The delivery has settled, so the next one with its key may start.
    #[inline(always)]
    pub fn on_closed(&mut self, now: Time, window: &mut Window, id: SlotId) {
        if let Some(follower) = self.keys.leave(id) {
            self.make_ready(now, window, follower);
        }
    }

    /// Nothing in the window will start, so no delivery waits for a key any more.
    pub fn forget_keys(&mut self) {
        self.keys.clear();
    }

    /// How many jobs may start now. A probe is one message, and runs alone.
    #[inline]
    pub fn claimable(&self, now: Time, window: &Window, is_probe: bool) -> u16 {
        let jobs = if is_probe {
            u16::from(window.runnable() > 0 && window.running() == 0)
        } else {
            self.full_jobs(now, window).min(self.free_permits(window))
        };
        jobs.min(self.limiter.allowance(now))
    }

    /// Starts one of the [claimable](Self::claimable) jobs, and shows `each` of its deliveries.
    #[inline]
    pub fn claim(
        &mut self,
        now: Time,
        window: &mut Window,
        is_probe: bool,
        mut each: impl FnMut(SlotId, &Slot),
    ) {
        let members = if is_probe { 1 } else { window.runnable().min(self.batch.size.get()) };
        self.limiter.spend(now, members);
        for left in (0..members).rev() {
            // Retries go first, but make bad probes: their message may itself be at fault.
            let (retry, fresh) = (window.first(Stage::RetryDue), window.first(Stage::Ready));
            let Some(id) = (if is_probe { fresh.or(retry) } else { retry.or(fresh) }) else {
                break;
            };
            self.start(now, window, id, if left == 0 { Stage::Running } else { Stage::Batched });
            each(id, &window[id]);
        }
        if window.count(Stage::Held) > 0 {
            self.fill_buffer(now, window);
        }
    }

    /// Starts a job of this delivery alone.
    pub fn claim_alone(&mut self, now: Time, window: &mut Window, id: SlotId) {
        self.limiter.spend(now, 1);
        self.start(now, window, id, Stage::Running);
    }

    /// Whether a claim would start no timer and let nothing else start.
    pub fn claims_are_quiet(&self, window: &Window) -> bool {
        !self.is_batched()
            && self.limiter.rate().is_none()
            && self.handler_timeout.is_none()
            && window.count(Stage::Held) == 0
    }

    /// The running handler that times out first.
    pub fn next_handler_timeout(&self, window: &Window) -> Option<(Time, SlotId)> {
        let id = self.handler_timeout.and(window.first(Stage::Running))?;
        Some((window[id].deadline, id))
    }

    /// When a batch starts without being full. One with a retry that is due starts at once.
    pub fn batch_due(&self, window: &Window) -> Option<Time> {
        let first = window.first(Stage::Ready).filter(|_| self.is_batched())?;
        (window.count(Stage::RetryDue) == 0).then(|| window[first].deadline)
    }

    /// When the rate limit lets a waiting delivery start.
    pub fn rate_due(&self, window: &Window) -> Option<Time> {
        self.rate_allows_at().filter(|_| window.runnable() > 0)
    }

    pub fn rate_allows_at(&self) -> Option<Time> {
        self.limiter.due()
    }

    /// The jobs that wait for no more members. A batch that fills the buffer can get no more.
    #[inline]
    pub fn full_jobs(&self, now: Time, window: &Window) -> u16 {
        if !self.is_batched() {
            return window.runnable();
        }
        let size = self.batch.size.min(self.buffer_capacity).get();
        let is_due = self.batch_due(window).is_none_or(|due| due <= now);
        if is_due { window.runnable().div_ceil(size) } else { window.runnable() / size }
    }

    pub fn free_permits(&self, window: &Window) -> u16 {
        self.concurrency.get().saturating_sub(window.jobs())
    }

    pub fn is_rate_limited(&self, now: Time) -> bool {
        self.limiter.allowance(now) == 0
    }

    pub fn is_sound(&self, window: &Window) -> bool {
        self.keys.is_sound(window, self.key_slots(window.capacity()))
    }

    #[inline(always)]
    fn start(&self, now: Time, window: &mut Window, id: SlotId, stage: Stage) {
        window.start(now, id, stage);
        if let Some(timeout) = self.handler_timeout {
            window.set_deadline(id, now + timeout);
        }
    }

    fn key_slots(&self, prefetch_count: NonZeroU16) -> u16 {
        if self.is_keyed { prefetch_count.get() } else { 0 }
    }

    fn is_batched(&self) -> bool {
        self.batch.size.get() > 1
    }

    fn has_room_in_buffer(&self, window: &Window) -> bool {
        window.buffered() < self.buffer_capacity.get()
    }

    fn fill_buffer(&mut self, now: Time, window: &mut Window) {
        while let Some(id) = window.first(Stage::Held)
            && self.has_room_in_buffer(window)
        {
            if self.keys.join(id) {
                window.move_to(id, Stage::BehindKey);
            } else {
                self.make_ready(now, window, id);
            }
        }
    }

    fn make_ready(&self, now: Time, window: &mut Window, id: SlotId) {
        window.move_to(id, Stage::Ready);
        if self.is_batched() {
            window.set_deadline(id, now + self.batch.wait);
        }
    }
}
