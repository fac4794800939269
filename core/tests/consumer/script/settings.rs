use std::time::Duration;

use leveret_core::consumer::{Breaker, OnFailure, Rate, RetryDelays, Settings};

pub(crate) fn parse(options: &str) -> Settings {
    let mut settings = Settings::default();
    for setting in options.split_whitespace() {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let count = || value.parse().unwrap();
        match name {
            "concurrency" => settings.concurrency = count(),
            "prefetch" => settings.prefetch_count = count(),
            "buffer" => settings.buffer_capacity = count(),
            "max-bytes" => settings.max_message_bytes = value.parse().unwrap(),
            "batch" => settings.batch.size = count(),
            "batch-wait" => settings.batch.wait = span(value),
            "keyed" => settings.keyed = true,
            "single-active" => settings.single_active_consumer = true,
            "reject" => settings.on_failure = OnFailure::Reject,
            "classic" => settings.delivery_limit = None,
            "delivery-limit" => settings.delivery_limit = Some(value.parse().unwrap()),
            "external" => settings.managed = false,
            "unconfirmed-replies" => settings.confirm_replies = false,
            "retries" => settings.retries = value.parse().unwrap(),
            "declarations" => settings.declarations = value.parse().unwrap(),
            "delays" => {
                let ms = |text| u32::try_from(span(text).as_millis()).unwrap();
                settings.retry_delays =
                    RetryDelays::new(&value.split(',').map(ms).collect::<Vec<_>>(), 0).unwrap();
            }
            "handler-timeout" => settings.timeouts.handler = Some(span(value)),
            "grace" => settings.timeouts.recovery_grace = span(value),
            "step-timeout" => settings.timeouts.step = span(value),
            "backoff" => settings.timeouts.backoff = span(value),
            "max-backoff" => settings.timeouts.max_backoff = span(value),
            "shutdown-timeout" => settings.timeouts.shutdown = span(value),
            "rate" => settings.rate_limit = rate(value),
            "breaker" => {
                let (failures, pauses) = value.split_once('*').unwrap();
                let (pause, max_pause) = pauses.split_once("..").unwrap();
                let (pause, max_pause) = (span(pause), span(max_pause));
                settings.breaker =
                    Some(Breaker { failures: failures.parse().unwrap(), pause, max_pause });
            }
            _ => panic!("no such setting: {name}"),
        }
    }
    settings.buffer_capacity = settings.buffer_capacity.min(settings.prefetch_count);
    settings
}

/// An interval and a burst, as in `10ms*5`.
pub(super) fn rate(text: &str) -> Option<Rate> {
    let (interval, burst) = text.split_once('*')?;
    Some(Rate { interval: span(interval), burst: burst.parse().unwrap() })
}

pub(crate) fn span(text: &str) -> Duration {
    if let Some(micros) = text.strip_suffix("us") {
        return Duration::from_micros(micros.parse().unwrap());
    }
    match text.strip_suffix("ms") {
        Some(ms) => Duration::from_millis(ms.parse().unwrap()),
        None => Duration::from_secs(text.trim_end_matches('s').parse().unwrap()),
    }
}
