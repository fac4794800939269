//! Leveret's runtime over smol.
//!
//! ```
//! use std::time::Duration;
//!
//! use leveret_core::port::Runtime;
//! use leveret_smol::{Smol, block_on};
//!
//! let runtime = Smol::new()?;
//! let deadline = runtime.now() + Duration::from_millis(5);
//! block_on(runtime.sleep_until(deadline));
//! assert!(runtime.now() >= deadline);
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};
use std::{io, thread};

use async_executor::Executor;
use async_io::Timer;
// `smol::block_on` would have every thread contend for the reactor, and be woken through it. With
// plain parking, async-io's own thread polls it, and a quiet stream costs a quarter less CPU.
pub use futures_lite::future::block_on;
use leveret_core::Time;
use leveret_core::port::{BoxFuture, Runtime};

/// Runs handlers on a smol executor.
#[derive(Debug)]
pub struct Smol {
    executor: Arc<Executor<'static>>,
    started: Instant,
    /// Dropping this sender ends the threads that `new` started.
    _keep_threads: Option<async_channel::Sender<Infallible>>,
}

impl Smol {
    /// A new executor with a thread for each core. smol's global one has a single thread.
    ///
    /// The threads end once this is dropped. They are not joined, since a handler may block one.
    ///
    /// # Errors
    ///
    /// If the system refuses a thread.
    pub fn new() -> io::Result<Self> {
        let executor = Arc::new(Executor::new());
        let (keep_threads, dropped) = async_channel::bounded(1);
        for index in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            let (executor, dropped) = (executor.clone(), dropped.clone());
            thread::Builder::new()
                .name(format!("leveret-{index}"))
                .spawn(move || block_on(executor.run(dropped.recv())))?;
        }
        Ok(Self { _keep_threads: Some(keep_threads), ..Self::on(executor) })
    }

    /// The program's own executor, which the program must keep running.
    #[must_use]
    pub fn on(executor: Arc<Executor<'static>>) -> Self {
        Self { executor, started: Instant::now(), _keep_threads: None }
    }
}

impl Runtime for Smol {
    fn now(&self) -> Time {
        Time::ZERO + self.started.elapsed()
    }

    fn sleep_until(&self, deadline: Time) -> BoxFuture<()> {
        let instant = self.started.checked_add(deadline.since(Time::ZERO));
        let timer = instant.map_or_else(Timer::never, Timer::at);
        Box::pin(async {
            timer.await;
        })
    }

    fn spawn(&self, task: BoxFuture<()>) {
        self.executor.spawn(task).detach();
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn unix_seconds(&self) -> Option<u64> {
        UNIX_EPOCH.elapsed().ok().map(|elapsed| elapsed.as_secs())
    }
}
