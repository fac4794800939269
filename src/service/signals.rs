//! SIGINT and SIGTERM as a request to shut down.

use std::pin::pin;

use async_signal::{Signal, Signals};
use futures_util::StreamExt;
use futures_util::future::{Either, select};

use super::Handle;
use crate::base::{Error, ErrorKind};
use crate::observe::snapshot::Report;

#[cfg(unix)]
const STOP_SIGNALS: &[Signal] = &[Signal::Int, Signal::Term];
#[cfg(not(unix))]
const STOP_SIGNALS: &[Signal] = &[Signal::Int];

pub(super) async fn shutting_down(
    handle: &Handle,
    service: impl Future<Output = Result<Report, Error>>,
) -> Result<Report, Error> {
    let mut signals = Signals::new(STOP_SIGNALS).map_err(|error| {
        Error::new(ErrorKind::Runtime, format_args!("cannot listen for signals: {error}"))
    })?;
    match select(signals.next(), pin!(service)).await {
        Either::Left((signal, service)) => {
            let signal = signal.and_then(Result::ok).map(tracing::field::debug);
            tracing::info!(signal, "shutting down");
            handle.shutdown();
            service.await
        }
        Either::Right((ended, _)) => ended,
    }
}
