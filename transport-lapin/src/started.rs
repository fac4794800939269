//! Calls of lapin that keep their order.

use std::task::{Context, Poll, Waker};

use leveret_core::port::BoxFuture;

/// A lapin call that has been polled once. The first poll queues its frames, so they are sent in
/// the order of the calls, however late the results are read.
pub(crate) struct Started<T> {
    call: BoxFuture<T>,
    early_result: Option<T>,
}

impl<T> Started<T> {
    pub(crate) fn new(mut call: BoxFuture<T>) -> Self {
        let early_result = match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        };
        Self { call, early_result }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        self.early_result.take().map_or_else(|| self.call.as_mut().poll(cx), Poll::Ready)
    }
}
