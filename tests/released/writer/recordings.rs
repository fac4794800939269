//! Puts services through scripted incidents in the simulator, and keeps their flight recordings.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use leveret::config::{Breaker, FlightRecorder, OnFailure, Partition, Queue, QueueType, Retry};
use leveret::prelude::*;
use leveret_sim::{Fault, Link, Moment, Sim, Step, When, json};

const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn write(folder: &Path) {
    let incidents: [(&str, fn(&mut Sim)); 8] = [
        ("outcomes", outcomes),
        ("keys-and-batches", keys_and_batches),
        ("publishing", publishing),
        ("recovery", recovery),
        ("controls-and-breaker", controls_and_breaker),
        ("wrapped", wrapped),
        ("fatal", fatal),
        ("lost-worker", lost_worker),
    ];
    for (name, incident) in incidents {
        let mut sim = Sim::new();
        incident(&mut sim);
        let recording = sim.handle(0).recording().expect("the recorder is on");
        recording.replay().expect("the release replays its own recording");
        recording.save(folder.join(format!("{name}.flight"))).unwrap();
        let lines = recording.steps().map(|step| {
            let role = if step.is_decision { "decides" } else { "is told" };
            format!("{}\t{:?}\t{role}\t{}\n", step.queue, step.at, step.text)
        });
        fs::write(folder.join(format!("{name}.txt")), lines.collect::<String>()).unwrap();
    }
}

fn recorder() -> FlightRecorder {
    FlightRecorder::new().file(env::temp_dir().join("leveret-released.flight"))
}

fn config() -> Config {
    Config::new().flight_recorder(recorder())
}

fn queue(name: &str) -> Queue {
    Queue::new(name).concurrency(2).retry(Retry::new().attempts(2).backoff(SECOND))
}

/// Starts one replica, with [`obey`] on each queue of the config.
fn start(sim: &mut Sim, config: Config) {
    sim.replicas(1, move || {
        let subscribers = config.queue_names().map(|queue| Subscriber::new(queue, obey));
        subscribers.fold(Service::new(config.clone()), Service::subscribe)
    });
    sim.run();
}

/// Does what the message says. Most failures happen only on the first try.
async fn obey(order: String, cx: &Context) -> Outcome {
    match (order.as_str(), cx.attempt()) {
        ("always fail", _) | ("retry", 1) => return Outcome::retry(),
        ("retry later", 1) => return Outcome::retry_after(2 * SECOND),
        ("error", 1) => return "as ordered".into(),
        ("panic", 1) => panic!("as ordered"),
        ("dead letter", _) => return Outcome::dead_letter("as ordered"),
        ("permanent", _) => return "text".parse::<u32>().permanent().unwrap_err(),
        ("drop", _) => return Outcome::drop(),
        ("fatal", _) => return Outcome::fatal("as ordered"),
        ("hang", 1) if !cx.redelivered() => cx.sleep(600 * SECOND).await,
        ("slow", _) => cx.sleep(SECOND).await,
        _ => {}
    }
    Outcome::ack()
}

fn outcomes(sim: &mut Sim) {
    sim.replicas(1, || {
        let handoff = queue("handoff").handler_timeout(5 * SECOND).max_message_size_bytes(100);
        let reject = Queue::new("reject").on_failure(OnFailure::Reject);
        Service::new(config().queue(handoff).queue(reject))
            .subscribe(Subscriber::new("handoff", obey))
            .subscribe(Subscriber::new("reject", obey))
            .subscribe(Subscriber::new("typed", obey).when_type("known"))
    });
    sim.publish("handoff", ["ack", "ack", "ack", "retry", "retry later", "error", "panic"]);
    sim.publish("handoff", ["hang", "always fail", "dead letter", "drop", &"long".repeat(50)]);
    sim.publish("handoff", ["permanent"]);
    sim.publish("handoff", [7]);
    sim.publish("reject", ["dead letter", "drop"]);
    sim.publish("typed", ["ack"]);
    sim.run();

    sim.publish("reject", ["retry"]);
    sim.advance(12 * SECOND);
    sim.control(When::after(Duration::ZERO), |handle| handle.queue("reject").unwrap().pause());

    sim.inject(Fault::DeleteBuckets);
    sim.delete_queue("handoff.dlq");
    sim.publish("handoff", ["retry", "dead letter"]);
    sim.run();
    sim.inject(Fault::FillBuckets(SECOND));
    sim.publish("handoff", ["retry"]);
    sim.run();
    sim.stop(0).unwrap();
}

fn keys_and_batches(sim: &mut Sim) {
    async fn obey_all(orders: Batch<String>, cx: &Context) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for order in orders {
            outcomes.push(obey(order, cx).await);
        }
        outcomes
    }
    sim.replicas(1, || {
        let keyed = queue("keyed").partition_by(Partition::header("customer"));
        let batched = queue("batched").queue_type(QueueType::Quorum).prefetch_count(300);
        Service::new(config().queue(keyed).queue(batched))
            .subscribe(Subscriber::new("keyed", obey))
            .subscribe(Subscriber::new("batched", obey_all).batch(4, SECOND))
    });
    let orders =
        [(1, "slow"), (1, "retry"), (2, "ack"), (1, "ack"), (2, "always fail"), (3, "ack")];
    sim.publish_with(orders, |(customer, order)| {
        let mut message = json("keyed", order);
        message.properties.headers.insert("customer".into(), (*customer).into());
        message
    });
    sim.publish("batched", ["ack", "ack", "ack", "ack", "ack", "retry", "drop", "ack", "slow"]);
    sim.run();
}

fn publishing(sim: &mut Sim) {
    async fn answer(order: String, cx: &Context) -> Reply<u32> {
        match (order.as_str(), cx.attempt()) {
            ("refused", 1) => Reply::new(1).header("CC", "no array"),
            ("unsendable", _) => Reply::new(1).header("large", "x".repeat(200_000)),
            _ => Reply::new(1),
        }
    }
    async fn emit(order: String, cx: &Context) -> Emit {
        let emit = Emit::new().publish(Publish::to_queue("out", 1));
        match (order.as_str(), cx.attempt()) {
            ("returned", 1) => emit.publish(Publish::to_queue("nowhere", 2)),
            ("refused", 1) => emit.publish(Publish::to_exchange("nowhere", "", 2)),
            // The keys of a JSON object must be text.
            ("unencodable", _) => emit.reply(Reply::new(BTreeMap::from([((1, 2), 3)]))),
            ("and reply", _) => emit.reply(Reply::new(2)),
            _ => emit.publish(Publish::to_queue("out", 2)),
        }
    }
    sim.declare_queue("out");
    sim.replicas(1, || {
        Service::new(config().queue(queue("fixed")).queue(queue("emits")))
            .subscribe(Subscriber::new("fixed", answer).reply_to("out"))
            .subscribe(Subscriber::new("requests", answer))
            .subscribe(Subscriber::new("emits", emit).reply_to("out"))
    });
    sim.publish_with([Some("out"), Some("gone"), None], |reply_to| {
        let mut message = json("requests", &"reply");
        message.properties.reply_to = reply_to.map(String::from);
        message
    });
    sim.publish("fixed", ["reply", "refused", "unsendable"]);
    sim.publish("emits", ["emit", "and reply", "returned", "refused", "unencodable"]);
    sim.run();
    for fault in [Fault::NackConfirm, Fault::LoseConfirm, Fault::Alarm(3 * SECOND)] {
        sim.inject(fault);
        sim.publish("fixed", ["reply"]);
        sim.run();
    }
    sim.script(When::first(Moment::Publish), Fault::Cut(Link::Publishing));
    sim.publish("emits", ["emit", "emit"]);
    sim.run();
    sim.stop(0).unwrap();
}

fn recovery(sim: &mut Sim) {
    start(sim, config().queue(queue("orders").recovery_grace(2 * SECOND)));
    let incidents = [
        vec![Fault::Cut(Link::Consuming)],
        vec![Fault::CancelConsumer],
        vec![Fault::CloseChannel(Link::Both)],
        vec![Fault::CloseConnection(Link::Both)],
        vec![Fault::HalfOpen(Link::Both)],
        vec![Fault::RestartBroker(SECOND)],
        vec![Fault::Hang(Step::Qos), Fault::Cut(Link::Both)],
        vec![Fault::Refuse(Step::Declare), Fault::Cut(Link::Both)],
        vec![Fault::RefuseLogins(SECOND), Fault::Cut(Link::Both)],
    ];
    for faults in incidents {
        sim.publish("orders", ["slow"]);
        sim.advance(SECOND / 2);
        faults.into_iter().for_each(|fault| sim.inject(fault));
        sim.run();
    }
    sim.publish("orders", ["hang"]);
    sim.advance(SECOND);
    sim.inject(Fault::Cut(Link::Consuming));
    sim.run();

    sim.publish("orders", ["hang", "slow", "ack", "ack"]);
    sim.advance(SECOND / 2);
    sim.inject(Fault::Hang(Step::CloseChannel));
    let _ = sim.stop(0);
}

fn controls_and_breaker(sim: &mut Sim) {
    let breaker = Breaker::new().failures(2).pause(SECOND);
    start(sim, config().queue(queue("controlled")).queue(queue("guarded").breaker(breaker)));
    let controlled = sim.handle(0).queue("controlled").unwrap();
    let controls: [&dyn Fn(); 7] = [
        &|| controlled.pause(),
        &|| controlled.resume(),
        &|| controlled.set_concurrency(5).unwrap(),
        &|| controlled.set_prefetch_count(100).unwrap(),
        &|| controlled.set_rate_limit(2.5).unwrap(),
        &|| controlled.clear_rate_limit(),
        &|| controlled.set_prefetch_count(1).unwrap(),
    ];
    for control in controls {
        sim.publish("controlled", ["slow", "slow", "ack"]);
        sim.advance(SECOND / 2);
        control();
        sim.advance(3 * SECOND);
    }
    sim.publish("guarded", ["error", "error", "error", "error", "error", "ack", "ack"]);
    sim.run();
}

fn wrapped(sim: &mut Sim) {
    let config = Config::new().flight_recorder(recorder().bytes(4096));
    start(sim, config.queue(queue("busy")).queue(queue("idle")));
    sim.publish("busy", ["ack", "slow", "retry", "ack"].repeat(100));
    sim.run();
}

fn fatal(sim: &mut Sim) {
    start(sim, config().queue(queue("orders")));
    sim.publish("orders", ["slow", "fatal", "ack", "ack"]);
    sim.advance(60 * SECOND);
    sim.exit(0).unwrap().unwrap_err();
}

fn lost_worker(sim: &mut Sim) {
    start(sim, config().queue(queue("orders")));
    sim.publish("orders", ["slow", "slow", "ack"]);
    sim.advance(SECOND / 2);
    sim.inject(Fault::LoseWorker);
    sim.advance(60 * SECOND);
    sim.exit(0).unwrap().unwrap_err();
}
