use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

use async_io::Timer;
use futures_lite::future::FutureExt;
use tokio::runtime::{Builder, Runtime};

/// How long any wait may take. It is long because the machine may be loaded.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `holds` is true, or fails the test with `what`.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_eq(what, true, holds);
}

/// Waits until `look` gives `expected`, or fails the test with what it last gave.
#[track_caller]
pub fn eventually_eq<T: PartialEq + Debug>(what: &str, expected: T, mut look: impl FnMut() -> T) {
    let started = Instant::now();
    loop {
        let seen = look();
        if seen == expected {
            return;
        }
        let waited = started.elapsed();
        assert!(waited < PATIENCE, "waited in vain until {what}: saw {seen:?}, not {expected:?}");
        thread::sleep((waited / 8).clamp(Duration::from_millis(2), Duration::from_millis(250)));
    }
}

/// Blocks on `work`, or fails the test with `what`.
#[track_caller]
pub fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    let give_up = async {
        Timer::after(PATIENCE).await;
        None
    };
    // The timer is polled first, so that its wake cannot hide a wake that `work` has lost.
    match block_on(give_up.or(async { Some(work.await) })) {
        Some(output) => output,
        None => panic!("waited in vain for {what}"),
    }
}

/// With `LEVERET_TEST_ON_TOKIO` set, each thread has a current-thread runtime, in which the native
/// transport reads its socket in another way.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    thread_local! {
        static TOKIO: Runtime = Builder::new_current_thread().enable_io().build().unwrap();
    }
    match std::env::var_os("LEVERET_TEST_ON_TOKIO") {
        Some(_) => TOKIO.with(|tokio| tokio.block_on(work)),
        None => async_io::block_on(work),
    }
}
