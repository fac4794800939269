//! What limits a queue, in words that name the setting to change.

use leveret_core::consumer::{Bottleneck, Intake, Phase, Status};

use super::snapshot::{Diagnosis, Limits};

pub(super) fn diagnosis(limit: Bottleneck, status: &Status, limits: &Limits) -> Diagnosis {
    let Limits { concurrency, prefetch_count, delivery_buffer_capacity, .. } = limits;
    let window = format_args!("prefetch_count from {prefetch_count}");
    let (setting, mut advice) = match limit {
        Bottleneck::NoWork => (None, "it keeps up with its messages".to_owned()),
        Bottleneck::Paused => (None, "it is paused: resume it".to_owned()),
        Bottleneck::Breaker => (
            None,
            "its handlers keep failing, so the breaker holds it back: see their errors".to_owned(),
        ),
        Bottleneck::Permits => (
            Some("concurrency"),
            format!("messages wait for a handler: raise concurrency from {concurrency}"),
        ),
        Bottleneck::Prefetch => (
            Some("prefetch_count"),
            format!("a permit is idle while the window is full: raise {window}"),
        ),
        Bottleneck::Key => (
            Some("prefetch_count"),
            format!(
                "messages wait behind others with their key: raise {window} to reach other keys, \
                 or choose a finer partition_by"
            ),
        ),
        Bottleneck::Buffer => (
            Some("delivery_buffer_capacity"),
            format!(
                "busy keys fill the buffer: raise delivery_buffer_capacity from \
                 {delivery_buffer_capacity}"
            ),
        ),
        Bottleneck::Confirms if status.blocked => {
            (None, "a broker alarm holds up its publishes: clear the alarm".to_owned())
        }
        Bottleneck::Confirms if status.stalled > 0 => {
            (None, "its publishes keep failing: see last_failed_publish".to_owned())
        }
        Bottleneck::Confirms => (
            Some("prefetch_count"),
            format!("messages that wait for confirms fill the window: raise {window}"),
        ),
        Bottleneck::RateLimit => (
            Some("rate_limit"),
            format!(
                "messages wait for the rate limit: raise rate_limit from {}",
                limits.rate_limit.unwrap_or_default()
            ),
        ),
        Bottleneck::Retries => (
            Some("retry.backoff"),
            format!("messages wait for their retries: lower retry.backoff, or raise {window}"),
        ),
        Bottleneck::Batch => {
            (None, "a batch waits to fill: shorten its wait, or lower its size".to_owned())
        }
        _ if status.intake == Intake::Resizing && !status.stopping && status.jobs > 0 => {
            (None, format!("a new prefetch_count waits for {} handlers to end", status.jobs))
        }
        _ if status.intake == Intake::Resizing
            && status.phase == Phase::Consuming
            && !status.stopping =>
        {
            (None, "it is changing its prefetch_count".to_owned())
        }
        _ => (None, "it has no consumer: see its reason".to_owned()),
    };
    if status.intake == Intake::Resizing && limit != Bottleneck::NotConsuming {
        advice.push_str("; a new prefetch_count waits until closing the channel does no harm");
    }
    Diagnosis { limit, setting: setting.map(str::to_owned), advice }
}
