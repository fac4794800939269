//! The rate limit: a generic cell rate algorithm that makes up for late timers.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::Rate;
use crate::Time;

/// A start that is late by no more than this keeps its place in the schedule, so the next ones
/// come sooner. A longer gap is a time without work, which earns the burst and no more.
const CATCH_UP: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RateLimiter {
    rate: Option<Rate>,
    /// When the next message would start if there were no burst.
    next: Option<Time>,
}

impl RateLimiter {
    pub fn new(rate: Option<Rate>) -> Self {
        Self { rate, next: None }
    }

    pub fn rate(&self) -> Option<Rate> {
        self.rate
    }

    /// How many messages may start now.
    pub fn allowance(&self, now: Time) -> u16 {
        let Some(rate) = self.rate else { return u16::MAX };
        let Some(next) = self.scheduled(now) else { return rate.burst.get() };
        let horizon = now + head_start(rate);
        if horizon < next {
            return 0;
        }
        let more = horizon.since(next).as_nanos().checked_div(rate.interval.as_nanos());
        more.and_then(|more| u16::try_from(more + 1).ok()).unwrap_or(u16::MAX)
    }

    /// When the allowance is next above zero.
    pub fn due(&self) -> Option<Time> {
        Some(Time::ZERO + self.next?.since(Time::ZERO).saturating_sub(head_start(self.rate?)))
    }

    /// A batch may take more than the allowance, and the next job then waits longer.
    pub fn spend(&mut self, now: Time, messages: u16) {
        if let Some(rate) = self.rate {
            let start = self.scheduled(now).unwrap_or(now);
            self.next = Some(start + rate.interval.saturating_mul(messages.into()));
        }
    }

    /// A change grants no new burst, because what has been spent is counted in the new interval.
    /// It leaves no wait longer than that interval.
    pub fn set_rate(&mut self, now: Time, rate: Option<Rate>) {
        let before = core::mem::replace(&mut self.rate, rate);
        self.next = self.next.zip(before.zip(rate)).map(|(next, (before, rate))| {
            let spent = next.since(now).as_nanos().div_ceil(before.interval.as_nanos().max(1));
            let spent = u16::try_from(spent).unwrap_or(u16::MAX).min(rate.burst.get());
            now + rate.interval.saturating_mul(spent.into())
        });
    }

    fn scheduled(&self, now: Time) -> Option<Time> {
        self.next.filter(|&next| now <= next + CATCH_UP)
    }
}

/// How far ahead of the schedule a burst may run.
fn head_start(rate: Rate) -> Duration {
    rate.interval.saturating_mul(u32::from(rate.burst.get()) - 1)
}
