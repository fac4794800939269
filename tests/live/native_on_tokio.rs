//! Who reads the native transport's socket in a current-thread runtime: a task, or else the
//! connection's thread.

use std::future::poll_fn;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use leveret_core::port::{Channel, ConnectOptions, Event, Request, Transport};
use leveret_native::Native;
use leveret_testkit::{Broker, PATIENCE, eventually, in_time};
use smol::Timer;
use tokio::runtime::{Builder, Runtime};

fn with_io() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn open(broker: &Broker, heartbeat_seconds: u64) -> Box<dyn Channel> {
    let heartbeat = Duration::from_secs(heartbeat_seconds);
    let options = ConnectOptions::new(Some(broker.endpoint()), heartbeat, "on tokio");
    Native::new().connect(options).await.unwrap().open_channel().await.unwrap()
}

async fn round_trips(channel: &mut Box<dyn Channel>, count: u32) {
    for _ in 0..count {
        channel.request(Request::Qos { prefetch_count: 1 });
        let answer = poll_fn(|cx| channel.poll_event(cx).map(Some));
        // The timer comes first, so that its wake cannot hide one that was lost.
        let event = smol::future::or(Timer::after(PATIENCE).map(|_| None), answer).await;
        assert!(matches!(event, Some(Event::Answered(_))), "{event:?}");
    }
}

#[test]
#[ignore = "needs a broker"]
#[cfg(target_os = "linux")]
fn answers_do_not_wake_the_connections_thread() {
    fn sleeps_of_threads() -> u32 {
        let statuses = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let statuses =
            statuses.filter_map(|it| std::fs::read_to_string(it.path().join("status")).ok());
        let count = |status: String| {
            let line = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
            line.unwrap().trim().parse::<u32>().unwrap()
        };
        statuses.filter(|status| status.contains("leveret-native")).map(count).sum()
    }

    // No other test connects meanwhile, so the process's threads are this one's.
    let broker = Broker::exclusive();
    let sleeps_in = |tokio: Runtime| {
        let mut channel = tokio.block_on(open(&broker, 600));
        tokio.block_on(round_trips(&mut channel, 500));
        let before = sleeps_of_threads();
        tokio.block_on(round_trips(&mut channel, 500));
        sleeps_of_threads().saturating_sub(before)
    };
    let (with_task, without) = (sleeps_in(with_io()), sleeps_in(Runtime::new().unwrap()));
    assert!(with_task * 4 < without, "{with_task} wake-ups with the task, and {without} without");
}

#[test]
#[ignore = "needs a broker"]
fn a_runtime_that_is_blocked_for_six_heartbeats_keeps_its_connection() {
    let (broker, tokio) = (Broker::shared(), with_io());
    tokio.block_on(async {
        let mut channel = open(&broker, 1).await;
        round_trips(&mut channel, 200).await;
        thread::sleep(Duration::from_secs(6));
        round_trips(&mut channel, 1).await;
    });
}

#[test]
#[ignore = "needs a broker"]
fn what_comes_while_the_runtime_is_blocked_is_there_before_the_task_runs_again() {
    let (broker, tokio) = (Broker::shared(), with_io());
    tokio.block_on(async {
        let mut channel = open(&broker, 600).await;
        round_trips(&mut channel, 200).await;
        channel.request(Request::Qos { prefetch_count: 1 });
        let mut cx = Context::from_waker(Waker::noop());
        eventually("the answer is there", || channel.poll_event(&mut cx).is_ready());
    });
}

#[test]
#[ignore = "needs a broker"]
fn a_connection_outlives_the_runtime_that_read_it() {
    let (broker, tokio) = (Broker::shared(), with_io());
    let mut channel = tokio.block_on(open(&broker, 600));
    tokio.block_on(round_trips(&mut channel, 200));

    drop(tokio);

    in_time("the answers", round_trips(&mut channel, 200));
}

#[test]
#[ignore = "needs a broker"]
fn a_runtime_without_io_leaves_the_reading_to_the_thread() {
    let (broker, tokio) = (Broker::shared(), Builder::new_current_thread().build().unwrap());
    tokio.block_on(async { round_trips(&mut open(&broker, 600).await, 10).await });
}
