//! A trace still replays when the code under it polls more often, or meets a moment less often.

use std::sync::{Arc, Mutex};

use leveret::config::Queue;
use leveret::prelude::*;
use leveret_sim::{Chaos, Check, FailureKind, Fault, Link, Moment, Sim, Trace, When};
use smol::future::yield_now;

use super::failure_of;

type Rows = Arc<Mutex<Vec<u32>>>;

/// Stores two rows at once, and returns them in the order of storing. Two other tasks first yield
/// `extra_polls` times each, which uses up choices as a framework with more tasks would.
fn store_two(sim: &mut Sim, extra_polls: usize) -> Vec<u32> {
    async fn store(row: u32, rows: State<Rows>) {
        yield_now().await;
        rows.lock().unwrap().push(row);
    }
    let rows = Rows::default();
    let shared = rows.clone();
    sim.replicas(1, move || {
        let config = Config::new().queue(Queue::new("rows").concurrency(2));
        Service::new(config).state(shared.clone()).subscribe(Subscriber::new("rows", store))
    });
    sim.run();
    for _ in 0..2 {
        sim.spawn(move |_| async move {
            for _ in 0..extra_polls {
                yield_now().await;
            }
        });
    }
    sim.allow_faults(|_| false);
    sim.publish("rows", [1, 2]);
    sim.run_with_faults();
    rows.lock().unwrap().clone()
}

#[test]
fn a_race_is_still_found_when_extra_polls_use_up_its_schedule() {
    let expects_order = |extra_polls| {
        move |sim: &mut Sim| assert!(store_two(sim, extra_polls).is_sorted(), "out of order")
    };
    for first_seed in (0..400).step_by(100) {
        let failure = Check::new(100).first_seed(first_seed).run(expects_order(0)).unwrap_err();
        let trace = failure.trace().unwrap();
        for extra_polls in 1..=3 {
            let replayed = trace.replay(expects_order(extra_polls)).unwrap_err();
            assert_eq!(replayed.kind(), FailureKind::Assertion, "{replayed}");
            trace.replay(|sim| assert_eq!(store_two(sim, extra_polls).len(), 2)).unwrap();
        }
    }
}

/// Message 13 is handled twice, since it fails once. With `attempts` of 0 it is handled once.
fn retry_once(sim: &mut Sim, attempts: u32) {
    let retry = leveret::config::Retry::new().attempts(attempts);
    sim.replicas(1, move || super::service(Queue::new("jobs").retry(retry.clone())));
    sim.allow_faults(|fault| matches!(fault, Fault::CancelConsumer));
    sim.publish("jobs", [13]);
    sim.run_with_faults();
}

#[test]
fn a_fault_whose_moment_comes_fewer_times_happens_at_the_last() {
    let scenario = |sim: &mut Sim| {
        retry_once(sim, 3);
        let timeline = sim.timeline();
        let after_second_end = timeline.split_once("succeeds on").map_or("", |(_, rest)| rest);
        let next_line = after_second_end.lines().nth(1).unwrap_or_default();
        assert!(!next_line.contains("cancels the consumer"));
    };
    let failure = Check::new(20_000).run(scenario).unwrap_err();

    let shorter = failure.trace().unwrap().replay(|sim| {
        retry_once(sim, 0);
        assert!(!sim.timeline().contains("cancels the consumer"), "the fault has happened");
    });

    assert!(shorter.unwrap_err().to_string().ends_with("the fault has happened"));
}

/// A cut makes the one message run twice. Its handler calls a fake, if `point` names one.
fn call_a_fake(sim: &mut Sim, is_cut: bool, point: Option<&'static str>) {
    let chaos = sim.chaos();
    let call = move |_: u32, chaos: State<Chaos>| async move {
        point.map_or(Ok(()), |point| chaos.fail(point))
    };
    sim.replicas(1, move || {
        Service::new(Config::new()).state(chaos.clone()).subscribe(Subscriber::new("q", call))
    });
    if is_cut {
        sim.script(When::first(Moment::HandlerEnd), Fault::Cut(Link::Both));
    }
    sim.allow_faults(|_| false);
    sim.publish("q", [1]);
    sim.run_with_faults();
}

#[test]
fn a_fakes_failure_may_go_unused_only_if_its_point_is_still_reached() {
    let failure = failure_of(|sim| {
        call_a_fake(sim, true, Some("the commit"));
        let errors: Vec<_> = sim.calls().iter().map(|call| call.error.is_some()).collect();
        assert!(!errors.starts_with(&[false, true]));
    });
    let trace: &Trace = failure.trace().unwrap();

    trace.replay(|sim| call_a_fake(sim, false, Some("the commit"))).unwrap();

    let misfit = trace.replay(|sim| call_a_fake(sim, false, None)).unwrap_err();
    assert!(misfit.to_string().contains("a fake no longer reaches the point"), "{misfit}");
}
