//! What the tests of a whole service share, beside the test kit.

use std::fs;
use std::ops::Deref;
use std::thread::{self, JoinHandle};

use lapin::message::Delivery;
use leveret::runtime::Smol;
use leveret::snapshot::QueueSnapshot;
use leveret::{Config, Error, Handle, Report, Service};
use leveret_testkit::eventually;
pub(crate) use leveret_testkit::fields::*;
pub(crate) use leveret_testkit::{Fixture, NO_RETRIES, Settled, entry};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tracing::instrument::WithSubscriber;

pub(crate) const EXTERNAL: &str = "topology = 'external'";
/// Longer than any test.
pub(crate) const FOREVER_MS: u64 = 600_000;

/// For tests that run the service in their own process, and not as the drill.
pub(crate) trait InProcess {
    /// A service on [`Fixture::toml`], with no subscriber yet.
    fn service(&self, lines: &[&str]) -> Service;
}

impl<B> InProcess for Fixture<B> {
    fn service(&self, lines: &[&str]) -> Service {
        Service::new(Config::from_toml(&self.toml(lines)).unwrap())
    }
}

/// A message that the drill acks.
pub(crate) fn good(id: u64) -> Value {
    json!({ "id": id })
}

pub(crate) fn slow(id: u64, sleep_ms: u64) -> Value {
    json!({ "id": id, "sleep_ms": sleep_ms })
}

pub(crate) fn doing(id: u64, action: &str) -> Value {
    json!({ "id": id, "do": action })
}

/// A message that fails until that attempt.
pub(crate) fn failing_until(id: u64, attempt: u32) -> Value {
    json!({ "id": id, "do": "error", "until_attempt": attempt })
}

pub(crate) fn id_of(message: &Delivery) -> u64 {
    serde_json::from_slice::<Value>(&message.data).unwrap()["id"].as_u64().unwrap()
}

#[track_caller]
pub(crate) fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

/// A service that runs in this process, until this is dropped.
pub(crate) struct Running {
    handle: Handle,
    log: NamedTempFile,
    thread: Option<JoinHandle<Result<Report, Error>>>,
}

impl Running {
    /// Waits until the service is ready.
    #[track_caller]
    pub(crate) fn start(service: Service) -> Self {
        let handle = service.handle();
        let log = NamedTempFile::new().unwrap();
        let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
        let served = service.serve(Smol::new().unwrap()).with_subscriber(logger);
        let thread = thread::spawn(|| smol::block_on(served));
        eventually("the service is ready", || handle.is_ready() || thread.is_finished());
        assert!(!thread.is_finished(), "the service ended: {:?}", thread.join());
        Self { handle, log, thread: Some(thread) }
    }

    /// What the service's own future has logged, which leaves out its workers.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Its first queue.
    pub(crate) fn queue(&self) -> QueueSnapshot {
        self.snapshot().queues.remove(0)
    }

    #[track_caller]
    pub(crate) fn stop(&mut self) -> Report {
        self.shutdown();
        let thread = self.thread.take().unwrap();
        eventually("the service stops", || thread.is_finished());
        thread.join().unwrap().unwrap()
    }
}

impl Deref for Running {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{:#?}\n{:.6000}", self.snapshot(), self.log());
            self.shutdown();
        } else if self.thread.is_some() {
            self.stop();
        }
    }
}

/// How many threads run handlers.
pub(crate) fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}
