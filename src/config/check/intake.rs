//! How fast a queue takes work: the keys that can also change while it runs, and its breaker.

use std::num::NonZeroU16;
use std::time::Duration;

use leveret_core::consumer::{Breaker, Control, MAX_PREFETCH, Rate};

use super::Checked;
use super::reader::{Read, Reader};
use super::{HOUR, MILLISECOND};
use crate::config::Queue;
use crate::config::given::Given;

const MAX_CONCURRENCY: u16 = 1024;
const DEFAULT_FAILURES: NonZeroU16 = NonZeroU16::new(10).unwrap();
const DEFAULT_PAUSES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

pub(super) fn concurrency(queue: &Reader<'_>) -> Read<NonZeroU16> {
    queue.up_to("concurrency", MAX_CONCURRENCY)
}

pub(super) fn prefetch_count(queue: &Reader<'_>) -> Read<NonZeroU16> {
    queue.up_to("prefetch_count", MAX_PREFETCH.get())
}

pub(super) fn rate(queue: &Reader<'_>) -> Read<Rate> {
    let allowed = "a number of messages a second, from 0.01 to 1000000";
    let per_second = queue.read("rate_limit", allowed, |given| {
        let number = match *given {
            Given::Integer(number) => i32::try_from(number).ok()?.into(),
            Given::Float(number) => number,
            _ => return None,
        };
        (0.01..=1e6).contains(&number).then_some(number)
    })?;
    let Some(per_second) = per_second else {
        return queue.without(&["rate_burst"], "without rate_limit").map(|()| None);
    };
    let burst = queue.up_to("rate_burst", MAX_PREFETCH.get())?.unwrap_or(NonZeroU16::MIN);
    Ok(Some(Rate { interval: Duration::from_secs_f64(per_second.recip()), burst }))
}

pub(super) fn breaker(queue: &Reader<'_>) -> Read<Breaker> {
    let Some(breaker) = queue.switch("breaker", &["failures", "pause", "max_pause"])? else {
        return Ok(None);
    };
    let failures = breaker.up_to("failures", 10_000)?.unwrap_or(DEFAULT_FAILURES);
    let [pause, max_pause] =
        breaker.backoff(["pause", "max_pause"], DEFAULT_PAUSES, MILLISECOND..=HOUR)?;
    Ok(Some(Breaker { failures, pause, max_pause }))
}

/// The change that an entry with one of these keys asks of a running queue.
pub(crate) fn control(change: &Queue) -> Checked<Control> {
    let (queue, _) = Reader::root(&change.0).named()?;
    let concurrency = concurrency(&queue)?.map(Control::Concurrency);
    let prefetch_count = prefetch_count(&queue)?.map(Control::Prefetch);
    Ok(concurrency.or(prefetch_count).unwrap_or(Control::RateLimit(rate(&queue)?)))
}
