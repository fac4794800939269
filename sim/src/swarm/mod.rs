//! Leveret's own random test: a scripted service with random settings, under every fault. It is in
//! the library so that the tests, the `swarm` example and the fuzz target share it. It is no public
//! API.

mod client;
mod coverage;
mod operator;
pub(crate) mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use coverage::Coverage;
use leveret::{Config, ErrorKind, Service};

use self::client::Client;
use self::service::{Behaviour, EMITTED_PARTS, Instruction, OUTPUT, QueueSetup, REPLIES, Tries};
use crate::broker::Record;
use crate::draw::{self, pick};
use crate::journal::Event;
use crate::{Call, Ending, Fault, Moment, Sim, Version, When};

/// Draws a service and its messages, runs them with faults, and asserts what became of each
/// message.
pub fn scenario(sim: &mut Sim) {
    sim.keep_all_entries();
    let version = if sim.choose(4) == 3 { Version::V3_10 } else { Version::V4_2 };
    sim.set_version(version);
    sim.declare_queue(REPLIES);
    sim.declare_queue(OUTPUT);
    let replicas = 1 + sim.choose(3) as usize;
    let names = &["red", "green", "blue"][..pick(&mut |bound| sim.choose(bound), &[1, 1, 2, 3])];
    let setups: Vec<_> =
        names.iter().map(|name| QueueSetup::draw(&mut |n| sim.choose(n), name)).collect();
    let connection = draw_connection(&mut |bound| sim.choose(bound));
    let add_queue = |config: Config, setup: &QueueSetup| config.queue(setup.plan.queue.clone());
    let config = setups.iter().fold(connection.clone(), add_queue);
    let (tries, chaos, subscribed) = (Tries::default(), sim.chaos(), setups.clone());
    sim.replicas(replicas, move || {
        let service = Service::new(config.clone()).state(tries.clone()).state(chaos.clone());
        subscribed.iter().fold(service, |service, setup| setup.subscribe(service))
    });

    let mut ids = 0..;
    let mut instructions = Vec::new();
    for setup in &setups {
        let count = 1 + sim.choose(20) as usize;
        let drawn =
            ids.by_ref().take(count).map(|id| Instruction::draw(&mut |n| sim.choose(n), id, setup));
        let drawn: Vec<_> = drawn.collect();
        instructions.push(sim.publish_with(drawn, |instruction| instruction.message(setup.name)));
    }
    match sim.choose(40) {
        37 => sim.script(When::nth(2, Moment::HandlerStart), Fault::LoseWorker),
        38 => sim.inject(Fault::RefuseLogins(Duration::from_secs(1))),
        39 => sim.set_ack_timeout(Duration::from_secs(100)),
        _ => {}
    }

    operator::script(sim, &setups, instructions.iter().map(Vec::len).sum(), replicas);
    let client = (sim.choose(4) == 3).then(|| Client::start(sim, &connection, &setups[0]));

    sim.run_with_faults();
    restart_exited(sim, replicas);
    client.into_iter().for_each(|client| client.assert_outcomes(sim));
    for (setup, instructions) in setups.iter().zip(&instructions) {
        assert_outcomes(sim, setup, instructions);
        let may_reorder =
            consumer_was_cancelled(sim) || setup.plan.quorum && windows_differed(sim, setup);
        if setup.plan.keyed && setup.plan.single_active && !may_reorder {
            assert_key_order(sim, setup, instructions);
        }
    }
    for reply in sim.messages(REPLIES) {
        let expected = service::id_of(&reply.body).map(service::correlation_id);
        assert_eq!(reply.properties.correlation_id, expected);
    }
    if sim.choose(8) == 7 {
        redeclare(sim, &setups[0], replicas);
    }
    assert_clean_stop(sim, replicas);
}

fn draw_connection(draw: draw::Draw<'_>) -> Config {
    let mut seconds = |options: &[u64]| Duration::from_secs(pick(draw, options));
    Config::new()
        .heartbeat(seconds(&[30, 2]))
        .step_timeout(seconds(&[10, 1]))
        .confirm_timeout(seconds(&[30, 1]))
        .shutdown_timeout(seconds(&[25, 1]))
}

/// Starts the replicas that have exited, as a supervisor would. This ends because each cause of a
/// terminal error happens only once.
fn restart_exited(sim: &mut Sim, replicas: usize) {
    sim.heal();
    loop {
        for exit in (0..replicas).filter_map(|replica| sim.exit(replica)?.err()) {
            let expected = [ErrorKind::Fatal, ErrorKind::Runtime, ErrorKind::Credentials];
            assert!(expected.contains(&exit.kind()), "{exit}");
        }
        let Some(exited) = (0..replicas).find(|&replica| !sim.is_running(replica)) else { return };
        sim.start(exited);
        sim.run();
    }
}

/// Asserts that every message was handled, with all that it publishes, or is in the dead-letter
/// queue.
fn assert_outcomes(sim: &Sim, setup: &QueueSetup, instructions: &[Instruction]) {
    let ids_in = |queue: &str| -> BTreeSet<_> {
        sim.messages(queue).iter().filter_map(|message| service::id_of(&message.body)).collect()
    };
    let (dead, replied) = (ids_in(&format!("{}.dlq", setup.name)), ids_in(REPLIES));
    let outputs = BTreeSet::<(u32, u32)>::from_iter(sim.values(OUTPUT));
    let mut endings: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for call in sim.calls() {
        endings.entry(service::id_of(&call.body)).or_default().extend(call.ending);
    }
    for instruction in instructions {
        let (id, endings) =
            (instruction.id, endings.remove(&Some(instruction.id)).unwrap_or_default());
        let has_emitted = (0..EMITTED_PARTS).all(|part| outputs.contains(&(id, part)));
        let handled = match instruction.behaviour {
            Behaviour::EmitAndReply => has_emitted && replied.contains(&id),
            _ => has_emitted || endings.contains(&Ending::Ack) || replied.contains(&id),
        };
        match instruction.behaviour {
            Behaviour::Oversize | Behaviour::Unreadable => {
                assert!(dead.contains(&id) && endings.is_empty(), "{instruction:?}")
            }
            Behaviour::Undecodable
            | Behaviour::DeadLetter
            | Behaviour::Drop
            | Behaviour::FailAlways => {
                assert!(dead.contains(&id) && !handled, "{instruction:?} is not dead");
            }
            Behaviour::Publish if handled => {
                assert!(outputs.contains(&(id, 0)), "{instruction:?} lost its output")
            }
            Behaviour::ReplyToNobody if endings.contains(&Ending::Reply) => {}
            _ => assert!(handled || dead.contains(&id), "{instruction:?} is lost"),
        }
    }
}

/// A consumer that the broker cancels keeps its deliveries while the standby gets later ones.
fn consumer_was_cancelled(sim: &Sim) -> bool {
    sim.journal().iter().any(|(_, event)| {
        matches!(event, Event::Broker(Record::ConsumerEnded { by_broker: true, .. }))
    })
}

/// A quorum queue keeps messages in the order that they came back. So when a narrower window has
/// taken only the first of those, and gives them back again, they go behind the rest.
fn windows_differed(sim: &Sim, setup: &QueueSetup) -> bool {
    let own = sim.facts().subscriptions.iter().filter(|own| own.queue == setup.name);
    let channels = own.flat_map(|own| &own.channels);
    BTreeSet::from_iter(channels.map(|&id| sim.facts().channels[id].prefetch_count)).len() > 1
}

/// Asserts that no message first starts before an earlier one of its key, over all replicas.
fn assert_key_order(sim: &Sim, setup: &QueueSetup, instructions: &[Instruction]) {
    let calls: Vec<Call> = sim.calls();
    let first_call = |instruction: &Instruction| {
        calls.iter().position(|call| service::id_of(&call.body) == Some(instruction.id))
    };
    for key in
        instructions.iter().filter_map(|instruction| instruction.key).collect::<BTreeSet<_>>()
    {
        let of_key = instructions.iter().filter(|instruction| instruction.key == Some(key));
        let starts: Vec<_> = of_key.filter_map(first_call).collect();
        assert!(starts.is_sorted(), "key {key} of {:?} ran out of order", setup.name);
    }
}

/// An operator deletes the drained queue, and may make it again as the other type.
fn redeclare(sim: &mut Sim, setup: &QueueSetup, replicas: usize) {
    sim.delete_queue(setup.name);
    let mismatched = sim.choose(2) == 1;
    if mismatched {
        let other = if setup.plan.quorum { "classic" } else { "quorum" };
        sim.declare_queue_with(setup.name, [("x-queue-type".into(), other.into())].into());
    }
    sim.run();
    for replica in 0..replicas {
        let error = sim.exit(replica).and_then(Result::err).map(|error| error.kind());
        assert_eq!(error == Some(ErrorKind::Topology), mismatched);
        assert_eq!(sim.is_running(replica), !mismatched);
    }
}

fn assert_clean_stop(sim: &mut Sim, replicas: usize) {
    for replica in 0..replicas {
        if sim.is_running(replica) {
            let report = sim.stop(replica).expect("a stop after the faults");
            assert!(!report.missed_deadline && report.left == 0, "{report:?}");
        }
    }
    sim.run();
    let tasks: usize = (0..replicas).map(|replica| sim.tasks(replica)).sum();
    assert_eq!((tasks, sim.open_connections()), (0, 0), "tasks or connections are left");
}
