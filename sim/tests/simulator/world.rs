//! What a deployment does to handlers. Each such fault can be scripted, is told in plain words, is
//! drawn by seeds, shrinks away when it is not needed, and can be turned off.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret::config::{Binding, Queue, QueueType, Retry};
use leveret::prelude::*;
use leveret::{Message, Time};
use leveret_sim::{Chaos, Check, Ending, Fault, Injected, Link, Moment, Sim, When, check, json};

use super::{SECOND, failure_of, handled};

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);

/// A step that a handler took: its message, its number, and how far its replica's clock was ahead.
type Steps = Arc<Mutex<Vec<(u32, u32, Duration)>>>;

/// Takes a step, waits 10 ms, takes another, calls a fake, and takes a third.
async fn walk(number: u32, steps: State<Steps>, chaos: State<Chaos>, cx: &Context) {
    let take = |step| {
        let ahead = cx.now().since(Time::ZERO + chaos.now());
        steps.lock().unwrap().push((number, step, ahead));
    };
    take(1);
    cx.sleep(Duration::from_millis(10)).await;
    take(2);
    chaos.pause("the bank").await;
    take(3);
}

fn start_on(sim: &mut Sim, replicas: usize, queue: Queue) -> Steps {
    let (steps, chaos) = (Steps::default(), sim.chaos());
    let shared = steps.clone();
    sim.replicas(replicas, move || {
        let service = Service::new(Config::new().queue(queue.clone())).state(shared.clone());
        service.state(chaos.clone()).subscribe(Subscriber::new("q", walk))
    });
    steps
}

fn start(sim: &mut Sim, replicas: usize) -> Steps {
    start_on(sim, replicas, Queue::new("q"))
}

/// Runs message 7 with these faults, and gives the steps that were taken.
fn scripted(replicas: usize, faults: &[(When, Fault)]) -> (Sim, Vec<u32>) {
    let mut sim = Sim::new();
    let steps = start(&mut sim, replicas);
    sim.run();
    sim.publish("q", [7]);
    faults.iter().for_each(|(when, fault)| sim.script(*when, fault.clone()));
    sim.run();
    let steps = steps.lock().unwrap().iter().map(|&(_, step, _)| step).collect();
    (sim, steps)
}

#[track_caller]
fn assert_tells(sim: &Sim, words: &str) {
    assert!(sim.timeline().contains(words), "{words:?} is not in the timeline");
}

#[test]
fn a_duplicate_has_the_same_id_and_is_not_marked_as_redelivered() {
    let (mut sim, ids) = (Sim::new(), Arc::new(Mutex::new(Vec::new())));
    let seen = ids.clone();
    sim.replicas(1, move || {
        let seen = seen.clone();
        let note = move |_: u32, cx: Context| {
            seen.lock().unwrap().push(cx.header_text("message-id").unwrap().to_owned());
            async {}
        };
        Service::new(Config::new()).subscribe(Subscriber::new("q", note))
    });
    sim.publish_with([7, 8], |number| {
        let mut message = json("q", number);
        message.properties.message_id = Some(format!("id {number}"));
        message
    });
    sim.script(When::first(Moment::HandlerEnd), Fault::Duplicate(2 * DAY));
    sim.run();
    sim.inject(Fault::Duplicate(Duration::ZERO));
    sim.run();

    assert_eq!(*ids.lock().unwrap(), ["id 7", "id 8", "id 7", "id 8"]);
    let calls = sim.calls();
    assert!(calls.iter().all(|call| !call.redelivered && call.attempt == 1));
    assert_eq!((calls[2].message, calls[2].started.as_secs()), (Some(1), 2 * DAY.as_secs()));
    assert_tells(&sim, "FAULT: 2days later, the producer publishes message 1 again");
    assert_tells(&sim, "FAULT: the producer publishes message 2 again");
}

#[test]
fn a_duplicate_waits_for_the_broker() {
    let acked = When::first(Moment::Settlement).plus(SECOND);
    let (_, steps) =
        scripted(1, &[(acked, Fault::RestartBroker(MINUTE)), (acked, Fault::Duplicate(SECOND))]);
    assert_eq!(steps, [1, 2, 3, 1, 2, 3]);
}

#[test]
fn an_outage_of_days_is_not_stuck_and_costs_few_attempts_to_connect() {
    let ended = When::first(Moment::HandlerEnd);
    let (sim, _) = scripted(2, &[(ended, Fault::RestartBroker(3 * DAY))]);
    let again = sim.calls().pop().unwrap();
    assert!(again.redelivered && (3 * DAY..3 * DAY + MINUTE).contains(&again.started), "{again:?}");
    assert!(sim.connection_attempts().len() < 100, "{}", sim.connection_attempts().len());
    assert_tells(&sim, "FAULT: the broker goes down for 3days");

    let (sim, _) = scripted(1, &[(ended, Fault::Crash(DAY))]);
    assert!(sim.calls()[1].started > DAY);
    assert_tells(&sim, "FAULT: the process crashes, and stays down for 1day");
}

#[test]
fn a_scripted_outage_of_minutes_has_every_attempt_to_connect() {
    let (sim, _) = scripted(1, &[(When::after(SECOND), Fault::RestartBroker(10 * MINUTE))]);
    let attempts = sim.connection_attempts();
    assert!(attempts.windows(2).all(|pair| pair[1].at - pair[0].at < 11 * SECOND));
}

#[test]
fn a_frozen_replica_goes_on_after_another_has_taken_its_work() {
    let (sim, steps) = scripted(2, &[(When::first(Moment::FakeCall), Fault::Freeze(5 * MINUTE))]);
    assert_eq!(steps, [1, 2, 1, 2, 3, 3]);
    assert_eq!(sim.calls().iter().map(|call| call.replica).collect::<Vec<_>>(), [0, 1]);
    assert_tells(&sim, "replica 0  FAULT: the process freezes for 5m");
    assert_tells(&sim, "replica 0  goes on where it froze");
}

#[test]
fn the_later_of_two_freezes_ends_both() {
    let start = When::first(Moment::HandlerStart);
    let (sim, _) =
        scripted(1, &[(start, Fault::Freeze(9 * SECOND)), (start, Fault::Freeze(SECOND))]);
    assert_eq!(sim.calls()[0].ended.unwrap().as_secs(), 9);
}

#[test]
fn a_connection_that_opens_during_a_short_freeze_keeps_its_heartbeats() {
    let mut sim = Sim::new();
    sim.set_latency(SECOND);
    start(&mut sim, 1);
    // The broker has the login, and its answer is on the way.
    sim.advance(SECOND * 3 / 2);
    sim.inject(Fault::Freeze(SECOND / 10));
    sim.advance(5 * MINUTE);
    assert_tells(&sim, "goes on where it froze");
    assert!(!sim.timeline().contains("misses the heartbeats"), "{}", sim.timeline());
}

#[test]
fn a_clock_is_ahead_on_one_replica_until_its_process_ends() {
    let mut sim = Sim::new();
    let steps = start(&mut sim, 2);
    let ahead_in = |sim: &mut Sim| {
        sim.run();
        sim.publish("q", [7, 8]);
        sim.run();
        let mut firsts = std::mem::take(&mut *steps.lock().unwrap());
        firsts.retain(|&(_, step, _)| step == 1);
        let mut ahead: Vec<_> = firsts.into_iter().map(|(.., ahead)| ahead.as_secs()).collect();
        ahead.sort();
        ahead
    };
    sim.inject_on(1, Fault::ClockAhead(45 * SECOND));
    assert_eq!(ahead_in(&mut sim), [0, 45]);
    assert_tells(&sim, "replica 1  FAULT: its clock is now 45s ahead");
    sim.inject_on(1, Fault::Crash(Duration::ZERO));
    assert_eq!(ahead_in(&mut sim), [0, 0]);
}

#[test]
fn a_crash_can_come_at_each_wait_of_a_handler() {
    let crash_at =
        |nth| scripted(1, &[(When::nth(nth, Moment::HandlerWait), Fault::Crash(SECOND))]);
    assert_eq!(crash_at(1).1, [1, 1, 2, 3]);
    assert_eq!(crash_at(2).1, [1, 2, 1, 2, 3]);
    assert_eq!(crash_at(3).1, [1, 2, 3]);
}

#[test]
fn a_slow_handler_is_overtaken_by_the_next_message() {
    let mut sim = Sim::new();
    let steps = start_on(&mut sim, 1, Queue::new("q").concurrency(2));
    sim.publish("q", [7, 8]);
    sim.script(When::first(Moment::HandlerWait).of_message(1), Fault::SlowHandler(4 * SECOND));
    sim.run();
    let order: Vec<_> = steps.lock().unwrap().iter().map(|&(number, ..)| number).collect();
    assert_eq!(order, [7, 8, 8, 8, 7, 7]);
    assert_tells(&sim, "FAULT: the handler of message 1 is held up for 4s");
}

#[test]
fn a_slow_handler_meets_its_duplicate_or_is_dropped_at_its_wait() {
    let when = When::nth(2, Moment::HandlerWait);
    let slow = (when, Fault::SlowHandler(45 * SECOND));
    let (_, steps) = scripted(2, &[slow.clone(), (when, Fault::Duplicate(Duration::ZERO))]);
    assert_eq!(steps, [1, 2, 1, 2, 3, 3]);

    let (sim, steps) = scripted(1, &[slow, (when, Fault::Cut(Link::Consuming))]);
    assert_eq!((steps, sim.calls()[0].ending), (vec![1, 2, 1, 2, 3], Some(Ending::Interrupted)));
}

#[test]
fn a_slow_fake_runs_into_a_timeout_after_its_effect() {
    async fn charge(_: u32, chaos: State<Chaos>) -> Result<(), Injected> {
        chaos.call("the bank", || chaos.note("the bank charges")).await
    }
    let mut sim = Sim::new();
    let chaos = sim.chaos();
    sim.replicas(1, move || {
        let config = Config::new().queue(Queue::new("q").handler_timeout(10 * SECOND));
        Service::new(config).state(chaos.clone()).subscribe(Subscriber::new("q", charge))
    });
    sim.publish("q", [7]);
    sim.script(When::nth(2, Moment::FakeCall), Fault::SlowFake(15 * SECOND));
    sim.run();
    assert_eq!(sim.calls()[0].ending, Some(Ending::Timeout));
    assert_eq!(sim.timeline().matches("the bank charges").count(), 2);
    assert_tells(&sim, "FAULT: the answer from the bank takes 15s");
}

#[test]
fn one_message_can_be_hit_again_and_again() {
    let hit = |nth| (When::nth(nth, Moment::HandlerEnd).of_message(1), Fault::Crash(SECOND));
    let (sim, _) = scripted(1, &[hit(1), hit(2), hit(3)]);
    assert_eq!(handled(&sim), [7; 4]);
    assert_eq!(sim.timeline().matches("FAULT: the process crashes").count(), 3);
}

#[test]
fn healing_ends_a_freeze_and_frees_a_handler() {
    for fault in [Fault::Freeze(DAY), Fault::SlowHandler(DAY), Fault::SlowFake(DAY)] {
        let mut sim = Sim::new();
        start(&mut sim, 1);
        sim.publish("q", [7]);
        sim.script(When::first(Moment::FakeCall), fault);
        sim.advance(SECOND);
        assert_eq!(sim.calls()[0].ended, None);
        sim.heal();
        sim.run();
        assert_eq!(sim.calls()[0].ended, Some(SECOND));
    }
}

fn run_four(sim: &mut Sim) {
    start(sim, 2);
    sim.publish("q", 1..=4);
    sim.run_with_faults();
}

/// Each fault with the words that tell it.
const KINDS: [(&str, &str); 5] = [
    ("Duplicate", "the producer publishes"),
    ("Freeze", "the process freezes"),
    ("ClockAhead", "its clock is now"),
    ("SlowHandler", "FAULT: the handler of"),
    ("SlowFake", "the bank takes 45s"),
];

#[test]
fn seeds_draw_each_fault_and_it_shrinks_away_from_a_failure_that_does_not_need_it() {
    for (_, words) in KINDS.into_iter().chain([("an outage", "down for 3days")]) {
        let has_both = |sim: &mut Sim| {
            run_four(sim);
            let timeline = sim.timeline();
            assert!(!(timeline.contains(words) && timeline.contains("the process crashes\n")));
        };
        let seed = Check::new(1000).run(has_both).expect_err(words).seed().unwrap();

        let failure = Check::new(1).first_seed(seed).run(|sim| {
            run_four(sim);
            assert!(!sim.timeline().contains("the process crashes\n"));
        });

        let failure = failure.unwrap_err();
        assert!(failure.faults() == 1 && !failure.timeline().contains(words), "{failure}");
    }
}

#[test]
fn each_fault_can_be_turned_off_alone() {
    let names = KINDS.map(|(name, _)| name);
    for off in names {
        let tried = Check::new(40).survey(|sim| {
            sim.allow_faults(move |fault| !format!("{fault:?}").starts_with(off));
            run_four(sim);
        });
        let tried = tried.unwrap();
        for name in names {
            assert_eq!(tried.strikes(name).total == 0, name == off, "without {off}: {tried}");
        }
    }
    check(100, |sim| {
        sim.allow_faults(|fault| fault.duration().is_none_or(|span| span < MINUTE));
        run_four(sim);
        assert!(sim.now() < 15 * MINUTE);
    });
}

#[test]
fn seeds_hit_one_message_many_times_unless_that_is_turned_off() {
    let scenario = |limit: Option<usize>| {
        move |sim: &mut Sim| {
            start(sim, 1);
            limit.into_iter().for_each(|most| sim.set_most_faults_per_message(most));
            sim.allow_faults(|fault| matches!(fault, Fault::Duplicate(_)));
            sim.publish("q", 1..=20);
            sim.run_with_faults();
            let calls = handled(sim);
            assert!((1..=20).all(|n| calls.iter().filter(|&&call| call == n).count() < 4));
        }
    };
    let failure = Check::new(200).run(scenario(None)).unwrap_err();
    assert_eq!((failure.messages(), failure.faults()), (1, 3), "{failure}");
    check(200, scenario(Some(1)));
}

#[test]
fn an_outage_shrinks_to_the_length_that_the_failure_needs() {
    let failure = failure_of(|sim| {
        run_four(sim);
        assert!(sim.now() < 40 * MINUTE);
    });
    assert!(failure.faults() == 1 && failure.timeline().contains(" 1h"), "{failure}");
}

#[test]
fn a_check_that_passes_says_what_it_tried() {
    let crashes = RefCell::new(Vec::new());
    let tried = Check::new(50).survey(|sim| {
        sim.allow_faults(|fault| matches!(fault, Fault::Crash(_)));
        start(sim, 1);
        sim.publish("q", [7]);
        sim.run_with_faults();
        let cut_short = sim.calls().into_iter().filter(|it| it.ending == Some(Ending::Interrupted));
        let all = sim.timeline().matches("FAULT: the process crashes").count();
        crashes.borrow_mut().push([all as u64, cut_short.count() as u64]);
    });

    // The first seed is run twice, and counted once.
    let (tried, crashes) = (tried.unwrap(), &crashes.into_inner()[1..]);
    let [total, in_handler] = [0, 1].map(|column| crashes.iter().map(|it| it[column]).sum());
    let strikes = tried.strikes("Crash");
    assert_eq!((tried.seeds(), strikes.total, strikes.in_handler), (50, total, in_handler));
    assert!(in_handler > 0 && strikes.before_ack > 0 && tried.strikes("Chaos::pause").total > 0);
    let text = tried.to_string();
    assert!(text.starts_with("50 seeds passed.\nFault ") && text.contains("\nNever struck: Cut, "));
    let calm = Check::new(1).survey(|_| {}).unwrap();
    assert_eq!(calm.to_string(), "1 seed passed. No fault struck.");
}

#[test]
fn a_seeded_duplicate_is_no_second_dead_letter_and_no_second_message_in_an_idle_queue() {
    let tried = Check::new(60).survey(|sim| {
        sim.declare_exchange("shop", "fanout");
        sim.declare_queue("audit");
        sim.bind("audit", "shop", "");
        sim.replicas(2, || {
            let config = Config::new().queue(Queue::new("q").binding(Binding::fanout("shop")));
            Service::new(config).subscribe(Subscriber::new("q", async |_: u32| Outcome::drop()))
        });
        let published = sim.publish_to("shop", "", 1..=3_u32);
        sim.run_with_faults();
        let mut dead = sim.values::<u32>("q.dlq");
        dead.sort();
        assert_eq!((&dead, &sim.values::<u32>("audit")), (&published, &published));
    });
    assert!(tried.unwrap().strikes("Duplicate").total > 10);
}

#[test]
fn a_seeded_duplicate_still_shows_in_what_a_handler_emits() {
    let failure = failure_of(|sim| {
        let pass_on = async |n: u32| Emit::new().publish(Publish::to_queue("out", n));
        sim.declare_queue("out");
        sim.replicas(1, move || {
            Service::new(Config::new()).subscribe(Subscriber::new("q", pass_on))
        });
        sim.allow_faults(|fault| matches!(fault, Fault::Duplicate(_)));
        let published = sim.publish("q", 1..=3_u32);
        sim.run_with_faults();
        assert_eq!(sim.values::<u32>("out"), published);
    });
    assert_eq!((failure.messages(), failure.faults()), (1, 1), "{failure}");
}

#[test]
fn no_seeded_outage_lets_a_message_expire() {
    for has_own_expiration in [true, false] {
        check(60, |sim| {
            let with_ttl = Queue::new("q").argument("x-message-ttl", 3_600_000);
            start_on(sim, 1, if has_own_expiration { Queue::new("q") } else { with_ttl });
            let published = sim.publish_with(1..=3_u32, |number| {
                let mut message: Message = json("q", number);
                message.properties.expiration = has_own_expiration.then(|| "3600000".into());
                message
            });
            sim.run_with_faults();
            assert!(published.iter().all(|number| handled(sim).contains(number)));
            assert!(sim.messages("q.dlq").is_empty());
        });
    }
}

#[test]
fn delays_and_fakes_together_fail_a_message_twice_at_most_and_no_outage_tries_patience() {
    async fn store(_: u32, chaos: State<Chaos>) -> Result<(), Injected> {
        chaos.call("the database", || ()).await
    }
    check(200, |sim| {
        let chaos = sim.chaos();
        sim.set_patience(10 * MINUTE);
        sim.replicas(2, move || {
            let queue =
                Queue::new("q").queue_type(QueueType::Quorum).retry(Retry::new().attempts(2));
            let config = Config::new().queue(queue.handler_timeout(10 * SECOND));
            Service::new(config).state(chaos.clone()).subscribe(Subscriber::new("q", store))
        });
        sim.publish("q", [7]);
        sim.run_with_faults();
        assert!(sim.messages("q.dlq").is_empty());
    });
}
