use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex};

use leveret::prelude::*;
use leveret_sim::swarm::{self, Coverage};
use leveret_sim::{Chaos, Check, Failure, FailureKind, Fault, Injected, Sim, check, fuzz, json};

use super::{failure_of, handled, start};

#[test]
fn the_swarm_passes_and_reaches_every_fault() {
    let coverage = RefCell::new(Coverage::default());
    check(300, |sim| {
        swarm::scenario(sim);
        coverage.borrow_mut().add(sim);
    });
    let coverage = coverage.into_inner();
    assert!(!coverage.missed().iter().any(|goal| goal.starts_with("fault")), "{coverage}");
    for goal in [
        "outcome: unreadable",
        "publish: reply sent again alone",
        "publish: copy over the broker's size limit",
        "publish: repeated after a lost connection",
    ] {
        assert!(Coverage::default().missed().contains(&goal) && !coverage.missed().contains(&goal));
    }
    assert!(Coverage::default().missed().contains(&"fault: Cut"));
}

#[test]
fn a_choice_log_repeats_its_seed_event_for_event() {
    Check::new(60).first_seed(13_050).rerun_every_seed().run(swarm::scenario).unwrap();
}

#[test]
fn any_bytes_drive_the_swarm() {
    let mut generator = fastrand::Rng::with_seed(7);
    for length in (0..2000).step_by(100) {
        let bytes: Vec<_> = (0..length).map(|_| generator.u8(..)).collect();
        fuzz(&bytes, swarm::scenario);
    }
}

#[test]
fn zero_bytes_are_a_run_in_which_nothing_goes_wrong() {
    fuzz(&[0; 64], |sim| {
        start(sim, 1);
        sim.publish("jobs", 1..=3);
        sim.run_with_faults();
        assert_eq!((handled(sim), sim.connection_attempts().len()), (vec![1, 2, 3], 1));
    });
}

#[test]
fn no_seeded_fault_loses_a_transient_message() {
    check(60, |sim| {
        start(sim, 1);
        sim.allow_faults(|fault| matches!(fault, Fault::RestartBroker(_)));
        let published = sim.publish_with(1..=3_u32, |number| {
            let mut message = json("jobs", number);
            message.properties.delivery_mode = None;
            message
        });
        sim.run_with_faults();
        assert!(published.iter().all(|number| handled(sim).contains(number)));
    });
}

fn run_twenty(sim: &mut Sim) -> Vec<u32> {
    start(sim, 2);
    let published = sim.publish("jobs", 21..=40);
    sim.run_with_faults();
    published
}

fn each_runs_once(sim: &mut Sim) {
    assert_eq!(run_twenty(sim).len(), handled(sim).len());
}

#[test]
fn whichever_seed_fails_first_shrinks_to_one_message_and_one_fault() {
    for first_seed in (0..1500).step_by(100) {
        let failure = Check::new(100).first_seed(first_seed).run(each_runs_once).unwrap_err();
        assert_eq!((failure.messages(), failure.faults()), (1, 1), "{failure}");
    }
}

#[test]
fn a_hard_coded_count_keeps_all_its_messages() {
    let failure = failure_of(|sim| {
        run_twenty(sim);
        assert_eq!(handled(sim).len(), 20);
    });
    assert_eq!((failure.messages(), failure.faults()), (20, 1), "{failure}");
    assert!(failure.to_string().contains("assert on what Sim::publish returns"));
    assert!(failure.timeline().contains("(redelivered)"));
}

#[test]
fn a_bug_that_needs_no_fault_shrinks_to_its_message() {
    let failure = failure_of(|sim| {
        start(sim, 1);
        sim.publish("jobs", [1, 2, 666, 3]);
        sim.run_with_faults();
        assert_eq!(sim.values::<u32>("jobs.dlq"), [0; 0]);
    });
    assert_eq!((failure.messages(), failure.faults()), (1, 0), "{failure}");
    assert!(failure.to_string().contains("It fails even when nothing goes wrong."));
}

#[test]
fn a_scenarios_own_choice_shrinks_to_the_least_that_fails() {
    let failure = failure_of(|sim| {
        let size = sim.choose(1000);
        assert!(size < 137, "the size is {size}");
    });
    assert!(failure.to_string().contains("the size is 137\n"), "{failure}");
}

#[test]
fn a_failure_in_a_fake_shrinks_like_any_other_fault() {
    type Rows = Arc<Mutex<Vec<u32>>>;
    async fn store(row: u32, rows: State<Rows>, chaos: State<Chaos>) -> Result<(), Injected> {
        rows.lock().unwrap().push(row);
        chaos.note(format!("row {row} is written"));
        chaos.fail("the commit")
    }
    let failure = failure_of(|sim| {
        let (rows, chaos) = (Rows::default(), sim.chaos());
        let shared = rows.clone();
        sim.replicas(1, move || {
            let service = Service::new(Config::new()).state(shared.clone()).state(chaos.clone());
            service.subscribe(Subscriber::new("rows", store))
        });
        sim.allow_faults(|_| false);
        let published = sim.publish("rows", 0..30);
        sim.run_with_faults();
        assert_eq!(rows.lock().unwrap().len(), published.len());
    });
    assert_eq!((failure.messages(), failure.faults()), (1, 1), "{failure}");
    assert!(failure.timeline().contains("FAULT: the commit fails"), "{failure}");
    assert_eq!(failure.timeline().matches("is written").count(), 2);
}

fn with_handler<F: Future<Output = ()> + Send + 'static>(handler: fn(u32) -> F) -> Failure {
    failure_of(|sim| {
        sim.replicas(1, move || {
            Service::new(Config::new()).subscribe(Subscriber::new("q", handler))
        });
        sim.publish("q", [1]);
        sim.run();
    })
}

#[test]
fn a_handler_on_a_real_timer_is_told_so() {
    let failure = with_handler(|_| async {
        smol::Timer::after(std::time::Duration::from_secs(3600)).await;
    });
    assert_eq!(failure.kind(), FailureKind::Escaped);
    assert!(failure.to_string().contains("the handler of message 1 waits, and no simulated timer"));
}

#[test]
fn a_wake_from_another_thread_is_noticed() {
    let failure = with_handler(|_| {
        std::future::poll_fn(|cx| {
            let waker = cx.waker().clone();
            std::thread::spawn(|| waker.wake()).join().unwrap();
            std::task::Poll::Pending
        })
    });
    assert!(failure.to_string().contains("woken from another thread"), "{failure}");
}

#[test]
fn a_library_that_needs_tokio_is_not_taken_for_a_retry() {
    let failure = with_handler(|_| async { panic!("this functionality requires a Tokio context") });
    assert_eq!(failure.kind(), FailureKind::Escaped);
    let text = failure.to_string();
    assert!(text.contains("a handler called into tokio"), "{text}");
    assert_eq!(text.contains("Turn on the feature \"tokio\""), !cfg!(feature = "tokio"), "{text}");
}

#[cfg(not(feature = "tokio"))]
#[test]
fn a_call_into_tokio_is_not_taken_for_a_retry() {
    let failure = with_handler(|_| async { tokio::time::sleep(super::SECOND).await });
    assert!(failure.to_string().contains("a handler called into tokio"), "{failure}");
}

#[test]
fn a_handler_that_never_yields_time_is_a_spin() {
    let failure = with_handler(|_| {
        std::future::poll_fn(|cx| {
            cx.waker().wake_by_ref();
            std::task::Poll::Pending
        })
    });
    assert_eq!(failure.kind(), FailureKind::Invariant(10), "{failure}");
}

#[test]
fn the_first_difference_between_two_runs_is_named() {
    let runs = Cell::new(0);
    let failure = failure_of(|sim| {
        runs.set(runs.get() + 1);
        start(sim, 1);
        sim.publish("jobs", [1]);
        sim.run();
        sim.chaos().note(format!("this is run {}", runs.get()));
    });
    assert_eq!(failure.kind(), FailureKind::Nondeterministic);
    let text = failure.to_string();
    let line = |label| text.lines().find(|line| line.starts_with(label)).unwrap();
    assert!(line("  first:").ends_with("this is run 1"), "{text}");
    assert!(line("  second:").ends_with("this is run 2"), "{text}");
}

#[test]
fn a_run_that_cannot_drain_says_what_is_pending() {
    use leveret::config::{OnFailure, Queue};
    let failure = failure_of(|sim| {
        sim.set_patience(300 * super::SECOND);
        sim.replicas(1, || super::service(Queue::new("jobs").on_failure(OnFailure::Reject)));
        sim.publish("jobs", [1, 666, 2]);
        sim.run();
    });
    assert_eq!((failure.kind(), failure.messages()), (FailureKind::Stuck, 1));
    assert!(failure.to_string().contains("stuck waiting for the work to be finished"), "{failure}");
    assert!(failure.to_string().contains("\"jobs\" has 0 ready, 1 unsettled"), "{failure}");
}

#[test]
fn a_fake_alone_never_spends_the_retries_of_a_batch() {
    async fn store(rows: Batch<u32>, chaos: State<Chaos>) -> Result<(), Injected> {
        rows.iter().try_for_each(|_| chaos.fail("the insert"))
    }
    let retried = Cell::new(0);
    check(60, |sim| {
        let chaos = sim.chaos();
        sim.replicas(1, move || {
            let batches =
                Subscriber::new("rows", store).batch(5, std::time::Duration::from_millis(5));
            Service::new(Config::new()).state(chaos.clone()).subscribe(batches)
        });
        sim.allow_faults(|_| false);
        sim.publish("rows", 0..20);
        sim.run_with_faults();
        assert!(sim.calls().iter().all(|call| call.attempt <= 3));
        retried.set(retried.get() + sim.calls().len() - 20);
    });
    assert!(retried.get() > 100);
}

#[test]
fn a_scenario_that_forgets_to_run_does_not_pass() {
    let failure = failure_of(|sim| {
        sim.replicas(1, || {
            Service::new(Config::new()).subscribe(Subscriber::new("q", async |_: u8| ()))
        });
        sim.publish("q", [1]);
    });
    assert!(failure.to_string().contains("never ran its replicas"), "{failure}");
}

#[test]
fn a_parallel_check_tries_and_finds_what_one_thread_does() {
    let passing = |sim: &mut Sim| drop(run_twenty(sim));
    let check = Check::new(20).first_seed(7);
    assert_eq!(check.run_parallel(passing).unwrap(), check.survey(passing).unwrap());

    let [alone, parallel] =
        [check.run(each_runs_once), check.run_parallel(each_runs_once).map(drop)].map(|result| {
            result.map_err(|failure| (failure.seed(), failure.timeline().to_owned()))
        });
    assert!(alone.is_err() && alone == parallel, "{alone:?}\n{parallel:?}");
}

#[test]
fn a_parallel_check_reports_the_lowest_seed_even_if_a_higher_one_fails_sooner() {
    let of_seed_0 = Sim::with_seed(0).choose(u32::MAX);
    let failure = Check::new(1000).run_parallel(|sim| {
        if sim.choose(u32::MAX) == of_seed_0 {
            std::thread::sleep(super::SECOND / 20);
        }
        panic!("every seed fails");
    });
    assert_eq!(failure.unwrap_err().seed(), Some(0));
}
