use leveret::ErrorKind;
use leveret::config::{Binding, Limit, Queue, Retention};
use leveret_sim::{Ending, Fault, Link, Moment, Sim, Step, When};

use super::{SECOND, handled, service, start};

fn started(replicas: usize) -> Sim {
    let mut sim = Sim::new();
    start(&mut sim, replicas);
    sim
}

#[test]
fn running_until_idle_leaves_sleepers_asleep_and_advancing_wakes_them() {
    let mut sim = started(1);
    sim.publish("jobs", [1, 2, 3]);
    sim.run_until_idle();
    assert_eq!(handled(&sim), [1]);
    sim.advance(SECOND);
    assert_eq!(handled(&sim), [1, 2]);
    assert_eq!(sim.settlements().len(), 1);
}

#[test]
fn a_run_waits_out_retries_and_panics() {
    let mut sim = started(1);
    sim.publish("jobs", [13, 666]);
    sim.run();
    assert_eq!(handled(&sim), [13, 666, 13, 666, 666, 666]);
    assert_eq!(sim.values::<u32>("jobs.dlq"), [666]);
    let last = sim.calls().pop().unwrap();
    assert_eq!((last.message, last.attempt, last.ending), (Some(2), 4, Some(Ending::Panic)));
    assert_eq!(last.error.unwrap(), "the number of the beast");
    assert_eq!(sim.published().len(), 5);
}

#[test]
fn messages_wait_for_their_bindings_and_for_room() {
    let mut sim = Sim::new();
    sim.publish_to("shop", "order.new", 1..=5);
    sim.replicas(1, || {
        let small = Retention::new().main(Limit::new().messages(1));
        let queue = Queue::new("jobs").prefetch_count(1).retention(small);
        service(queue.binding(Binding::topic("shop", "order.*")))
    });
    sim.run();
    assert_eq!(handled(&sim), [1, 2, 3, 4, 5]);
}

#[test]
fn a_cut_after_the_third_handler_keeps_the_acks_that_had_arrived() {
    let mut sim = started(1);
    sim.publish("jobs", 1..=5);
    sim.script(When::nth(3, Moment::HandlerEnd), Fault::Cut(Link::Consuming));
    sim.run();
    let calls = sim.calls();
    let again = calls.iter().filter(|call| call.generation == 2).map(|call| call.value::<u32>());
    assert!(again.eq([3, 4, 5]));
}

#[test]
fn a_killed_replica_says_nothing_more_and_leaves_no_task() {
    let mut sim = started(1);
    sim.publish("jobs", [1, 2]);
    sim.run_until_idle();
    sim.kill(0);
    sim.advance(5 * SECOND);
    assert_eq!((sim.tasks(0), sim.settlements().len(), sim.open_connections()), (0, 0, 0));
    assert_eq!(sim.values::<u32>("jobs"), [1, 2]);
    sim.start(0);
    sim.run();
    assert_eq!(handled(&sim), [1, 1, 2]);
}

#[test]
fn a_stop_gives_the_report() {
    let mut sim = started(1);
    sim.publish("jobs", [1, 2, 3]);
    sim.run_until_idle();
    let report = sim.stop(0).unwrap();
    assert_eq!((report.finished, report.left), (1, 2));
    assert_eq!(sim.values::<u32>("jobs"), [2, 3]);
}

#[test]
fn a_hung_step_costs_its_timeout() {
    let mut sim = started(1);
    sim.inject(Fault::Hang(Step::Connect));
    sim.run();
    let attempts = sim.connection_attempts();
    assert_eq!(attempts.iter().map(|attempt| attempt.accepted).collect::<Vec<_>>(), [false, true]);
    assert_eq!(attempts[1].at.as_secs(), 10);
}

#[test]
fn a_terminal_error_can_be_read() {
    let mut sim = started(1);
    sim.publish("jobs", [1]);
    sim.script(When::first(Moment::HandlerStart), Fault::LoseWorker);
    sim.run();
    assert_eq!(sim.exit(0).unwrap().unwrap_err().kind(), ErrorKind::Runtime);
}

#[test]
#[should_panic(expected = "replica 0 stopped with an error: queue \"jobs\": concurrency = 0")]
fn an_error_that_nobody_reads_fails_the_test() {
    let mut sim = Sim::new();
    sim.replicas(1, || service(Queue::new("jobs").concurrency(0)));
    sim.run();
}

#[test]
#[should_panic(
    expected = "2 messages wait to be published: nothing has declared the queue \"jbos\""
)]
fn a_misspelt_queue_is_named() {
    let mut sim = started(1);
    sim.publish("jbos", [1, 2]);
    sim.run();
}

#[test]
fn an_undecodable_member_keeps_its_own_ending_when_its_batch_panics() {
    use leveret::prelude::*;
    async fn explode(_: Batch<u32>) {
        panic!("all of them")
    }
    let mut sim = Sim::new();
    sim.replicas(1, || {
        Service::new(Config::new()).subscribe(Subscriber::new("jobs", explode).batch(2, SECOND))
    });
    sim.publish("jobs", [-1, 1]);
    sim.run_until_idle();
    let endings: Vec<_> = sim.calls().iter().filter_map(|call| call.ending).collect();
    assert_eq!(endings, [Ending::DeadLetter, Ending::Panic]);
}
