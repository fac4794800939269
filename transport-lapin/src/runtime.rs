//! The runtime that lapin is given: one connection's own executor, and our socket type.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use async_io::Timer;
use async_rs::traits::{Executor, Reactor, RuntimeKit};
use async_rs::util::{Task, TaskImpl};
use futures_lite::future;
use futures_lite::io::{AsyncRead, AsyncWrite};
use futures_lite::stream::Stream;

use crate::guard::Guarded;
use crate::socket::BoxedSocket;

/// Spawns on a connection's executor. The reference is weak, because lapin's tasks keep clones of
/// it and would form a cycle.
#[derive(Clone, Debug)]
pub(crate) struct LapinRuntime(Weak<async_executor::Executor<'static>>);

impl LapinRuntime {
    pub(crate) fn on(executor: &Arc<async_executor::Executor<'static>>) -> Self {
        Self(Arc::downgrade(executor))
    }
}

impl RuntimeKit for LapinRuntime {}

impl Executor for LapinRuntime {
    type Task<T: Send + 'static> = Spawned<T>;

    fn block_on<T, F: Future<Output = T>>(&self, work: F) -> T {
        future::block_on(work)
    }

    fn spawn<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> Task<Spawned<T>> {
        Spawned(self.0.upgrade().map(|executor| executor.spawn(work))).into()
    }

    fn spawn_blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> Task<Spawned<T>> {
        Spawned(Some(blocking::unblock(work))).into()
    }
}

/// Connecting is unsupported: lapin is given an open [`BoxedSocket`], and could otherwise open one
/// that the monitor cannot shut.
impl Reactor for LapinRuntime {
    type TcpStream = Guarded<BoxedSocket>;
    type Sleep = Timer;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<BoxedSocket, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Self::TcpStream>> + Send + 'static {
        future::ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn sleep(&self, span: Duration) -> Timer {
        Timer::after(span)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        Timer::interval(period)
    }
}

/// A task, unless its connection had ended before it could start.
pub(crate) struct Spawned<T>(Option<async_executor::Task<T>>);

impl<T: Send + 'static> TaskImpl for Spawned<T> {
    fn detach(&mut self) {
        if let Some(task) = self.0.take() {
            task.detach();
        }
    }
}

impl<T> Future for Spawned<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.0.as_mut().map_or(Poll::Pending, |task| Pin::new(task).poll(cx))
    }
}
