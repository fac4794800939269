//! A process that has a `Publisher` and no service, and the check of what its publishes reported.

use std::collections::BTreeSet;
use std::time::Duration;

use leveret::{Config, Publish, PublishErrorKind, Publisher};

use super::service::{Behaviour, Instruction, QueueSetup, ReplyBody};
use crate::draw::{Draw, pick};
use crate::journal::Event;
use crate::{Fault, Host, Sim, Task};

const CLIENT_QUEUE: &str = "client";
/// Call ids are higher than those of the scenario's messages. They go up in threes from here, so
/// that their replies keep the request's correlation id.
const FIRST_CALL_ID: u32 = 1000;

/// What the publisher reported for one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reported {
    Confirmed,
    NeverSent,
    InDoubt,
}

pub(super) struct Client(Task<Vec<Reported>>);

impl Client {
    pub(super) fn start(sim: &mut Sim, config: &Config, setup: &QueueSetup) -> Self {
        sim.declare_queue(CLIENT_QUEUE);
        let draw: Draw<'_> = &mut |bound| sim.choose(bound);
        let config = config.clone().publish_window(pick(draw, &[64, 2, 1]));
        let (messages, gap) = (1 + draw(12), Duration::from_millis(pick(draw, &[0, 2, 300])));
        let (calls, queue) = (if setup.answers_requests() { draw(4) } else { 0 }, setup.name);
        Self(sim.spawn(move |host| async move {
            let publisher = Publisher::builder(config).start_over(host.clone(), host.clone());
            let publisher = publisher.expect("the config is valid");
            let publishing = publish_all(&publisher, &host, messages, gap);
            futures_util::future::join(publishing, call(&publisher, queue, calls)).await.0
        }))
    }

    pub(super) fn assert_outcomes(self, sim: &mut Sim) {
        let reported = sim.wait(self.0);
        sim.run();
        // A message that the broker dropped is sent again, and then arrives behind later ones.
        let may_have_dropped = sim.journal().iter().any(|(_, event)| {
            matches!(
                event,
                Event::FaultInjected {
                    fault: Fault::LoseConfirm | Fault::NackConfirm | Fault::RestartBroker(_),
                    ..
                }
            )
        });
        if let Err(why) = judge(&reported, &sim.values(CLIENT_QUEUE), !may_have_dropped) {
            panic!("{why}");
        }
    }
}

async fn publish_all(
    publisher: &Publisher,
    host: &Host,
    count: u32,
    gap: Duration,
) -> Vec<Reported> {
    let mut sent = Vec::new();
    for number in 0..count {
        sent.push(publisher.send(Publish::to_queue(CLIENT_QUEUE, number)).await);
        host.sleep(gap).await;
    }
    let mut reported = Vec::new();
    for sent in sent {
        reported.push(match async { sent?.await }.await {
            Ok(()) => Reported::Confirmed,
            Err(error) if !error.may_have_arrived() => Reported::NeverSent,
            Err(_) => Reported::InDoubt,
        });
    }
    reported
}

async fn call(publisher: &Publisher, queue: &str, count: u32) {
    let call = |id| async move {
        let request = Publish::to_queue(queue, Instruction::new(id, Behaviour::Reply));
        match publisher.call::<_, ReplyBody>(request, Duration::from_secs(20)).await {
            Ok(reply) => assert_eq!(reply.id, id, "a call got another's reply"),
            Err(error) => assert_ne!(error.kind(), PublishErrorKind::Undecodable),
        }
    };
    futures_util::future::join_all((0..count).map(|nth| call(FIRST_CALL_ID + 3 * nth))).await;
}

fn judge(reported: &[Reported], arrived: &[usize], keeps_order: bool) -> Result<(), String> {
    for (number, &reported) in reported.iter().enumerate() {
        match (reported, arrived.contains(&number)) {
            (Reported::Confirmed, false) => {
                return Err(format!("message {number} is confirmed and lost"));
            }
            (Reported::NeverSent, true) => {
                return Err(format!("message {number} was sent after all"));
            }
            _ => {}
        }
    }
    let mut seen = BTreeSet::new();
    let confirmed = arrived.iter().filter(|&&number| reported[number] == Reported::Confirmed);
    match !keeps_order || confirmed.filter(|&number| seen.insert(number)).is_sorted() {
        true => Ok(()),
        false => Err(format!("messages first arrived out of order: {arrived:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::Reported::*;

    #[test]
    fn a_publisher_is_held_to_what_it_said() {
        let judge = |reported: &[_], arrived: &[_]| super::judge(reported, arrived, true);
        assert_eq!(judge(&[Confirmed, InDoubt, Confirmed, NeverSent], &[0, 2, 0]), Ok(()));
        assert!(
            judge(&[Confirmed, Confirmed], &[0]).unwrap_err().contains("1 is confirmed and lost")
        );
        assert!(judge(&[NeverSent], &[0]).unwrap_err().contains("sent after all"));
        assert!(judge(&[Confirmed, Confirmed], &[1, 0]).unwrap_err().contains("out of order"));
    }
}
