//! What the port asks of a runtime, and what `Smol` promises of its threads.

use std::cell::RefCell;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use leveret_core::port::Runtime;
use leveret_smol::{Smol, block_on};

const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    static HELD_UNTIL_EXIT: RefCell<Option<mpsc::Sender<()>>> = const { RefCell::new(None) };
}

/// Blocks every thread until the barrier is met. The receiver disconnects once all have exited.
fn block_every_thread(runtime: &Smol) -> (Arc<Barrier>, mpsc::Receiver<()>) {
    let cores = thread::available_parallelism().unwrap().get();
    let release = Arc::new(Barrier::new(cores + 1));
    let (alive, threads) = mpsc::channel();
    for _ in 0..cores {
        let (release, alive) = (release.clone(), alive.clone());
        runtime.spawn(Box::pin(async move {
            alive.send(()).unwrap();
            HELD_UNTIL_EXIT.set(Some(alive));
            release.wait();
        }));
        threads.recv_timeout(PATIENCE).expect("a thread for each core");
    }
    (release, threads)
}

#[test]
fn a_sleep_ends_while_handlers_block_every_thread() {
    let runtime = Smol::new().unwrap();
    let (release, _) = block_every_thread(&runtime);

    let deadline = runtime.now() + Duration::from_millis(20);
    block_on(runtime.sleep_until(deadline));

    assert!(runtime.now() >= deadline);
    release.wait();
}

#[test]
fn a_drop_waits_for_no_blocked_thread_and_each_ends_once_it_is_free() {
    let runtime = Smol::new().unwrap();
    let (release, threads) = block_every_thread(&runtime);

    drop(runtime);
    release.wait();

    assert_eq!(threads.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}

#[test]
fn a_task_runs_on_the_executor_that_the_program_gave() {
    let executor = Arc::new(async_executor::Executor::new());
    let (ran, runs) = mpsc::channel();
    Smol::on(executor.clone()).spawn(Box::pin(async move { ran.send(()).unwrap() }));

    assert!(executor.try_tick());
    assert_eq!(runs.try_recv(), Ok(()));
}
