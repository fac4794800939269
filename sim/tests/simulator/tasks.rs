use std::time::Duration;

use leveret::prelude::*;
use leveret::{Publish, PublishErrorKind, Publisher};
use leveret_sim::{FailureKind, Fault, Host, Link, Moment, Sim, When};

use super::{SECOND, failure_of, handled, start};

fn publisher(host: &Host) -> Publisher {
    Publisher::builder(Config::new()).start_over(host.clone(), host.clone()).unwrap()
}

#[test]
fn a_task_calls_a_service_and_gives_its_result() {
    let mut sim = Sim::new();
    let double = |number: u32| async move { Reply::new(2 * number) };
    sim.replicas(1, move || Service::new(Config::new()).subscribe(Subscriber::new("q", double)));
    sim.run();
    let call =
        |host| async move { publisher(&host).call(Publish::to_queue("q", 21), SECOND).await };

    let task = sim.spawn(call);
    assert_eq!(sim.wait(task), Ok(42));
    sim.run();
    assert_eq!((sim.tasks(1), sim.is_running(1)), (0, false));

    let task = sim.spawn(call);
    sim.script(When::first(Moment::Publish).on_replica(task.replica()), Fault::Cut(Link::Both));
    assert_eq!(sim.wait(task).map_err(|error| error.kind()), Err(PublishErrorKind::ChannelLost));
}

#[test]
fn a_run_goes_on_until_its_task_ends_however_often_replicas_crash() {
    let mut sim = Sim::new();
    start(&mut sim, 1);
    sim.spawn(|host| async move {
        for number in 1..=3 {
            host.sleep(Duration::from_secs(3000)).await;
            publisher(&host).publish(Publish::to_queue("jobs", number)).await.unwrap();
        }
    });
    sim.script(When::after(SECOND), Fault::Crash(SECOND));
    sim.run();
    assert_eq!(handled(&sim), [1, 2, 3]);
}

#[test]
fn seeded_faults_reach_a_task_and_shrink() {
    let failure = failure_of(|sim| {
        sim.declare_queue("q");
        sim.spawn(|host| async move { publisher(&host).publish(Publish::to_queue("q", 7)).await });
        sim.run_with_faults();
        assert!(sim.values::<u32>("q").len() < 2);
    });
    assert_eq!((failure.kind(), failure.faults()), (FailureKind::Assertion, 1), "{failure}");
    assert_eq!(failure.timeline().matches("a message arrives in \"q\": 7").count(), 2);
}

#[test]
fn a_task_that_panics_or_never_ends_is_named() {
    let panicked = failure_of(|sim| {
        let task = sim.spawn(|_| async { panic!("the bug") });
        sim.wait(task)
    });
    assert!(panicked.kind() == FailureKind::Assertion && panicked.to_string().contains("the bug"));
    let stuck = failure_of(|sim| {
        let task = sim.spawn(|_| std::future::pending());
        sim.wait(task)
    });
    assert_eq!(stuck.kind(), FailureKind::Stuck);
    assert!(stuck.to_string().contains("the task of replica 0 has not ended"), "{stuck}");
}

#[test]
fn waiting_forever_for_a_paused_queue_is_explained() {
    let failure = failure_of(|sim| {
        start(sim, 1);
        sim.run();
        sim.handle(0).queue("jobs").unwrap().pause();
        sim.publish("jobs", [1, 2]);
        sim.run_until(|sim| handled(sim).len() == 2);
    });
    let text = failure.to_string();
    assert!(
        text.contains("is told to pause \"jobs\"") && text.contains("so 2 messages stay"),
        "{text}"
    );
}
