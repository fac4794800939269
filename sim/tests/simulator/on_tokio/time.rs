use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leveret::Credentials;
use leveret::prelude::*;
use leveret_sim::Sim;
use tokio::sync::Mutex;
use tokio::time::{Instant, Sleep, interval, sleep, timeout};

use super::{Log, call_millis, entries, serve};
use crate::SECOND;

async fn sleep_millis(millis: u32, (): ()) {
    let (started, span) = (Instant::now(), Duration::from_millis(millis.into()));
    sleep(span).await;
    assert_eq!(started.elapsed(), span);
}

#[test]
fn sleeps_of_any_length_end_on_time_in_every_replica() {
    let mut sim = Sim::new();
    serve(&mut sim, (3, "q"), &(), sleep_millis);
    sim.run();
    sim.publish("q", [0, 1, 63, 64, 65, 4096, 9_999, 262_144, 1_500_000]);
    sim.run();
    let asked = sim.calls().iter().map(|call| call.value()).collect::<Vec<u128>>();
    assert_eq!((asked.len(), call_millis(&sim)), (9, asked));
}

#[test]
fn running_until_idle_leaves_a_tokio_sleep_asleep_and_advancing_wakes_it() {
    let mut sim = Sim::new();
    serve(&mut sim, (1, "q"), &(), sleep_millis);
    sim.publish("q", [0, 1000]);
    sim.run_until_idle();
    sim.advance(Duration::from_millis(990));
    assert_eq!(sim.settlements().len(), 1);
    sim.advance(Duration::from_millis(10));
    assert_eq!(sim.settlements().len(), 2);
}

#[test]
fn a_timeout_and_a_select_take_the_earlier_of_either_kind_of_timer() {
    async fn race(_: u32, cx: &Context) {
        assert!(timeout(2 * SECOND, cx.sleep(3 * SECOND)).await.is_err());
        assert!(timeout(3 * SECOND, cx.sleep(SECOND)).await.is_ok());
        tokio::select! {
            () = sleep(4 * SECOND) => {}
            () = cx.sleep(5 * SECOND) => panic!("the later one"),
        }
    }
    let mut sim = Sim::new();
    sim.replicas(2, || Service::new(Config::new()).subscribe(Subscriber::new("q", race)));
    sim.publish("q", [1]);
    sim.run();
    assert_eq!(call_millis(&sim), [7000]);
}

#[test]
fn a_background_task_ticks_on_an_interval_for_a_week() {
    let (mut sim, ticks) = (Sim::new(), Log::default());
    let shared = ticks.clone();
    sim.replicas(1, move || {
        let (mut daily, ticks) = (interval(86_400 * SECOND), shared.clone());
        Service::new(Config::new()).task("daily", async move |cx: TaskContext| {
            loop {
                daily.tick().await;
                ticks.lock().unwrap().push(cx.now().as_nanos() / 1_000_000);
            }
        })
    });
    sim.advance(7 * 86_400 * SECOND);
    assert_eq!(entries(&ticks), Vec::from_iter((0..=7).map(|day| day * 86_400_000)));
}

#[test]
fn the_tests_own_instant_and_interval_are_on_virtual_time_in_every_replica() {
    let mut sim = Sim::new();
    let (started, log) = (Instant::now(), Log::default());
    let pace = Arc::new(Mutex::new(interval(SECOND)));
    serve(
        &mut sim,
        (2, "q"),
        &(started, pace, log.clone()),
        |_, (started, pace, log)| async move {
            pace.lock().await.tick().await;
            log.lock().unwrap().push(started.elapsed().as_secs());
        },
    );
    sim.publish("q", 1..=4);
    sim.run();
    assert_eq!((entries(&log), started.elapsed()), (vec![0, 1, 2, 3], sim.now()));
}

#[test]
fn a_mutex_passes_between_replicas_within_a_hundredth_of_the_wait() {
    let mut sim = Sim::new();
    serve(&mut sim, (2, "q"), &Arc::new(Mutex::new(())), |_, lock| async move {
        let _held = lock.lock().await;
        sleep(10 * SECOND).await;
    });
    sim.run();
    sim.publish("q", [1, 2]);
    sim.run();
    assert!(matches!(call_millis(&sim)[..], [10_000, 20_000..=20_100]), "{:?}", call_millis(&sim));
}

#[test]
fn a_credentials_provider_and_a_client_process_can_sleep() {
    let mut sim = Sim::new();
    sim.replicas(1, || {
        let service = Service::new(Config::new()).subscribe(Subscriber::new("q", async |_: u8| ()));
        service.credentials(|| async {
            sleep(2 * SECOND).await;
            Ok::<_, String>(Credentials::new("guest", "guest"))
        })
    });
    let client = sim.spawn(|_| async { tokio::spawn(sleep(5 * SECOND)).await.is_ok() });
    assert!(sim.wait(client));
    assert_eq!((sim.connection_attempts()[0].at, sim.now()), (2 * SECOND, 5 * SECOND));
}

#[test]
fn a_timer_that_the_test_made_fires_though_handlers_only_wait_for_it_briefly() {
    leveret_sim::check(20, |sim| {
        sim.allow_faults(|_| false);
        let is_up = sleep(SECOND / 2).shared();
        sim.replicas(1, move || {
            let is_up = is_up.clone();
            let handler = move |_: u32| timeout(SECOND / 100, is_up.clone());
            Service::new(Config::new()).subscribe(Subscriber::new("q", handler))
        });
        sim.publish("q", [1]);
        sim.run_with_faults();
        assert_eq!(sim.values::<u32>("q.dlq"), [0; 0]);
    });
}

#[test]
fn a_timer_of_an_idle_replica_wakes_another_late_only_the_first_time() {
    type Timer = Arc<Mutex<Option<Pin<Box<Sleep>>>>>;
    async fn make_and_stay_busy(_: u32, timer: Timer) {
        timer.lock().await.get_or_insert_with(|| Box::pin(sleep(Duration::ZERO)));
        sleep(SECOND).await;
    }
    async fn wait(millis: u32, timer: Timer) {
        let mut timer = timer.lock().await;
        let timer = timer.as_mut().unwrap();
        timer.as_mut().reset(Instant::now() + Duration::from_millis(millis.into()));
        timer.await;
    }
    let (mut sim, timer) = (Sim::new(), Timer::default());
    sim.allow_faults(|_| false);
    serve(&mut sim, (1, "make"), &timer, make_and_stay_busy);
    serve(&mut sim, (1, "wait"), &timer, wait);
    sim.run_with_faults();
    sim.publish("make", [0]);
    sim.advance(SECOND / 2);
    for _ in 0..5 {
        sim.publish("wait", [20]);
        sim.run();
    }
    let waits = &call_millis(&sim)[1..];
    assert!(waits.len() == 5 && waits.iter().all(|it| (20..=29).contains(it)), "{waits:?}");
}
