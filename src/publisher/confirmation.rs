//! A caller's wait for one message.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;

use super::shared::{Ended, Receipt, SentBy};
use super::{CloseOnDrop, PublishError, PublishErrorKind};
use crate::broker::Outgoing;

/// A message that the publisher has taken. Dropping this withdraws it, unless it is detached.
pub(super) struct Submitted {
    publisher: Arc<CloseOnDrop>,
    receipt: Receipt,
    is_detached: bool,
}

impl Submitted {
    pub(super) fn new(
        to: Arc<CloseOnDrop>,
        it: Outgoing,
        by: SentBy,
    ) -> Result<Self, PublishError> {
        Ok(Self { receipt: to.shared.submit(it, by)?, publisher: to, is_detached: false })
    }

    /// Waits for a place in the window, or for the error that ends the message before it has one.
    pub(super) async fn placed(mut self) -> Result<Confirmation, PublishError> {
        if let Some(placed) = self.receipt.placed.take()
            && placed.await.is_err()
        {
            (&mut self).await?;
        }
        self.is_detached = true;
        Ok(Confirmation(AssertUnwindSafe(self)))
    }
}

impl Future for Submitted {
    type Output = Ended;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ended> {
        let ended = ready!(self.receipt.result.poll_unpin(cx));
        self.is_detached = true;
        let closed = |why| Err(PublishError::new(PublishErrorKind::Closed, why));
        Poll::Ready(ended.unwrap_or_else(closed))
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        if !self.is_detached {
            return self.publisher.shared.withdraw(&self.receipt);
        }
        self.receipt.result.close();
        if let Ok(Some(Err(error))) = self.receipt.result.try_recv() {
            self.publisher.shared.note_unreported(error);
        }
    }
}

/// The confirm of a message that [`Publisher::send`](crate::Publisher::send) has taken.
///
/// The message goes on if this is dropped. A failure is then logged, and reported by
/// [`Publisher::close`](crate::Publisher::close).
#[must_use = "a message is safe only once its confirm has come"]
pub struct Confirmation(AssertUnwindSafe<Submitted>);

impl Future for Confirmation {
    type Output = Result<(), PublishError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map_ok(drop)
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirmation").finish_non_exhaustive()
    }
}
