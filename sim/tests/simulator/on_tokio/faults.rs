//! Faults reach what tokio's tasks do, and its clocks see outages.

use std::collections::BTreeSet;
use std::time::Duration;

use leveret::prelude::*;
use leveret_sim::{Chaos, Check, FailureKind, Fault, Injected, Moment, Sim, When, check};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinError;
use tokio::time::{Instant, interval, sleep, timeout};

use super::{Log, entries, serve};
use crate::{SECOND, failure_of};

const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn assert_found_by(fault: &str, scenario: impl Fn(&mut Sim)) {
    let failure = Check::new(200).run(scenario).expect_err("200 seeds passed");
    assert_eq!(failure.kind(), FailureKind::Assertion, "{failure}");
    assert!(failure.messages() == 1 && failure.timeline().contains(fault), "{failure}");
}

fn only_slow_fakes(sim: &mut Sim) {
    sim.allow_faults(|fault| matches!(fault, Fault::SlowFake(_)));
    sim.publish("q", 1..=3);
    sim.run_with_faults();
}

#[test]
fn a_slow_fake_reaches_a_task_that_a_handler_has_spawned() {
    assert_found_by("FAULT: the bank takes", |sim| {
        let late = Log::default();
        serve(sim, (2, "q"), &(sim.chaos(), late.clone()), |order, (chaos, late)| async move {
            let call = tokio::spawn(async move { chaos.pause("the bank").await });
            if timeout(3 * SECOND, call).await.is_err() {
                late.lock().unwrap().push(order);
            }
        });
        only_slow_fakes(sim);
        assert_eq!(entries(&late), [0; 0]);
    });
}

#[test]
fn a_slow_fake_reaches_a_server_that_the_test_has_spawned() {
    assert_found_by("FAULT: the bank takes", |sim| {
        let (late, chaos) = (Log::default(), sim.chaos());
        let (bank, mut requests) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        tokio::spawn(async move {
            while let Some(answer) = requests.recv().await {
                chaos.pause("the bank").await;
                let _ = answer.send(());
            }
        });
        serve(sim, (2, "q"), &(bank, late.clone()), |order, (bank, late)| async move {
            let (answer, answered) = oneshot::channel();
            bank.send(answer).unwrap();
            if timeout(10 * SECOND, answered).await.is_err() {
                late.lock().unwrap().push(order);
            }
        });
        only_slow_fakes(sim);
        assert_eq!(entries(&late), [0; 0]);
    });
}

#[test]
fn a_fake_fails_each_message_twice_at_most_whichever_task_calls_it() {
    async fn handle(_: u32, chaos: State<Chaos>) -> Result<(), Injected> {
        let spawned = Chaos::clone(&chaos);
        tokio::spawn(async move { spawned.call("the bank", || ()).await }).await.unwrap()?;
        chaos.call("the ledger", || ()).await
    }
    let most_in_tasks = std::cell::Cell::new(0);
    check(40, |sim| {
        let chaos = sim.chaos();
        sim.replicas(1, move || {
            Service::new(Config::new()).state(chaos.clone()).subscribe(Subscriber::new("q", handle))
        });
        sim.allow_faults(|_| false);
        sim.publish("q", 1..=5);
        sim.run_with_faults();
        assert!(sim.calls().iter().all(|call| call.attempt <= 3));
        let in_tasks = sim.timeline().matches("the bank fails").count();
        most_in_tasks.set(most_in_tasks.get().max(in_tasks));
    });
    assert!(most_in_tasks.get() > 2, "each message has failures of its own");
}

#[test]
fn the_task_id_in_a_join_error_is_no_difference_between_runs() {
    async fn handle(order: u32) -> Result<(), JoinError> {
        let task = tokio::spawn(async move { assert!(order > 2) });
        if order.is_multiple_of(2) {
            task.abort();
        }
        match order {
            1 | 2 => task.await,
            _ => {
                task.await.unwrap();
                Ok(())
            }
        }
    }
    check(1, |sim| {
        sim.replicas(1, || Service::new(Config::new()).subscribe(Subscriber::new("q", handle)));
        sim.publish("q", 1..=4);
        sim.run();
        assert_eq!(BTreeSet::from_iter(sim.values::<u32>("q.dlq")), [1, 2, 4].into());
    });
}

#[test]
fn a_panic_in_a_task_that_nobody_joins_is_in_the_timeline() {
    let mut sim = Sim::new();
    tokio::spawn(async { panic!("a bad fake") });
    serve(&mut sim, (1, "q"), &(), |_, ()| async { _ = tokio::spawn(async { panic!("a bug") }) });
    sim.publish("q", [1]);
    sim.run();
    let timeline = sim.timeline();
    let has = |who, what| timeline.lines().any(|line| line.contains(who) && line.ends_with(what));
    assert!(has("a task of the test panics at", "a bad fake"), "{timeline}");
    assert!(has("a spawned task: panics at", "a bug"), "{timeline}");
}

#[test]
fn a_run_that_fails_and_then_differs_still_shows_its_assertion() {
    let runs = std::cell::Cell::new(0);
    let failure = failure_of(|sim| {
        sim.chaos().note(runs.replace(runs.get() + 1).to_string());
        sim.run();
        panic!("an order was lost");
    });
    assert_eq!(failure.kind(), FailureKind::Nondeterministic);
    assert!(failure.to_string().contains("an order was lost"), "{failure}");
}

#[test]
fn ids_that_a_tokio_timer_forgets_after_a_day_meet_a_longer_outage() {
    assert_found_by("FAULT", |sim| {
        let (seen, effects) = (Log::<u32>::default(), Log::default());
        let (expire, mut added) = mpsc::unbounded_channel();
        let cache = seen.clone();
        tokio::spawn(async move {
            while let Some(order) = added.recv().await {
                let cache = cache.clone();
                tokio::spawn(async move {
                    sleep(24 * HOUR).await;
                    cache.lock().unwrap().retain(|&it| it != order);
                });
            }
        });
        let shared = (seen, expire, effects.clone());
        serve(sim, (2, "q"), &shared, |order, (seen, expire, effects)| async move {
            if !entries(&seen).contains(&order) {
                seen.lock().unwrap().push(order);
                effects.lock().unwrap().push(order);
                expire.send(order).unwrap();
            }
        });
        let orders = sim.publish("q", 1..=3);
        sim.run_with_faults();
        assert_eq!(entries(&effects).len(), orders.len());
    });
}

/// How often an interval ticks around an outage of three days, and what tokio's clock has counted.
fn ticks_in_an_outage(period: Duration, publishes: bool) -> (usize, Duration) {
    let (mut sim, ticks) = (Sim::new(), Log::default());
    let (started, shared) = (Instant::now(), ticks.clone());
    sim.declare_queue("out");
    sim.replicas(1, move || {
        let (mut interval, ticks) = (interval(period), shared.clone());
        let service = Service::new(Config::new()).subscribe(Subscriber::new("q", async |_: u8| ()));
        service.task("ticks", async move |cx: TaskContext| {
            loop {
                interval.tick().await;
                ticks.lock().unwrap().push(());
                if publishes {
                    let _ = cx.publisher().publish(Publish::to_queue("out", 1)).await;
                }
            }
        })
    });
    sim.set_task_time(SECOND);
    sim.publish("q", [1]);
    sim.script(When::first(Moment::HandlerEnd), Fault::RestartBroker(72 * HOUR));
    sim.run();
    assert!(sim.now() > 72 * HOUR);
    (entries(&ticks).len(), started.elapsed())
}

#[test]
fn tokios_clock_follows_an_outage_until_an_interval_has_thousands_of_ticks_to_make_up() {
    let (ticks, counted) = ticks_in_an_outage(HOUR, false);
    assert!(ticks == 73 && counted > 72 * HOUR, "{ticks} in {counted:?}");
    let (ticks, counted) = ticks_in_an_outage(SECOND, false);
    assert!((5000..6000).contains(&ticks) && counted > HOUR, "{ticks} in {counted:?}");
    let (ticks, counted) = ticks_in_an_outage(SECOND / 10, true);
    assert!(ticks < 6000, "{ticks} in {counted:?}");
}

#[test]
fn an_outage_at_the_start_is_left_out_only_for_a_task_that_waits_to_be_ready() {
    let counted = |period: Duration, waits: bool| {
        let (mut sim, started) = (Sim::new(), Instant::now());
        sim.inject(Fault::RestartBroker(72 * HOUR));
        sim.replicas(1, move || {
            let mut interval = interval(period);
            let service =
                Service::new(Config::new()).subscribe(Subscriber::new("q", async |_: u8| ()));
            service.task("ticks", async move |cx: TaskContext| {
                while !waits || cx.ready().await {
                    interval.tick().await;
                }
            })
        });
        sim.set_task_time(SECOND);
        sim.run();
        started.elapsed()
    };
    assert!(counted(HOUR, false) > 72 * HOUR);
    assert!(counted(SECOND / 10, true) < HOUR);
}
