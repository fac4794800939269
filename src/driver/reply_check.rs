//! The warning, at the start, that a fixed reply queue does not exist.

use std::future::poll_fn;
use std::sync::Arc;

use leveret_core::FaultKind;
use leveret_core::port::{Connection, Event, Request};

/// Each check has a channel of its own, because the broker reports a missing queue by closing it.
pub(super) async fn warn_of_missing(
    connection: Arc<dyn Connection>,
    queue: String,
    reply_queues: Vec<String>,
) {
    for reply_queue in reply_queues {
        let Ok(mut channel) = connection.open_channel().await else { return };
        channel.request(Request::CheckQueue { name: reply_queue.clone() });
        if let Event::Closed(fault) = poll_fn(|cx| channel.poll_event(cx)).await
            && fault.kind() == FaultKind::NotFound
        {
            let warning = "the reply queue does not exist, and replies will fail until it does";
            tracing::warn!(queue, reply_queue, "{warning}");
        }
    }
}
