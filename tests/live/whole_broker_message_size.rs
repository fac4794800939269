//! A copy that is over the broker's `max_message_size`. The limit is the whole broker's, so these
//! tests need it alone, and their name sorts last.

use std::collections::BTreeSet;

use leveret::prelude::*;
use leveret_testkit::{ExclusiveBroker, eventually_eq};
use serde_json::{Value, json};

use crate::common::*;
use crate::handlers::Seen;

const LARGE_ID: u64 = 0;
const SMALL_MESSAGES: u64 = 200;

/// The large message fails on every try, and each small one on its first.
async fn fail(body: Value, handled: State<Seen<u64>>, cx: &Context) -> Outcome {
    let id = body["id"].as_u64().unwrap();
    if id == LARGE_ID || cx.attempt() == 1 {
        return Outcome::retry();
    }
    handled.note(id);
    Outcome::ack()
}

/// Queues one message of 20 kB and then the small ones, lowers the limit to 8 KiB, and runs a
/// service until it has retried every small one.
fn retry_under_a_lower_limit(fixture: &Fixture<ExclusiveBroker>, topology: &str) -> Running {
    fixture.send([json!({ "id": LARGE_ID, "pad": "x".repeat(20_000) })]);
    fixture.send((1..=SMALL_MESSAGES).map(good));
    fixture.broker.set_max_message_size(8192);

    let handled = Seen::<u64>::new();
    let service = fixture.service(&[topology, "retry.delays = ['10ms']"]).state(handled.clone());
    let service = Running::start(service.subscribe(Subscriber::new(&fixture.queue, fail)));

    let retried = || BTreeSet::from_iter(handled.all()).len() as u64;
    eventually_eq("every small message is retried", SMALL_MESSAGES, retried);
    service
}

#[test]
#[ignore = "needs a broker"]
fn a_copy_that_is_too_large_takes_the_brokers_dead_letter_route_and_the_others_are_retried() {
    let fixture = Fixture::exclusive();
    fixture.drill(&[NO_RETRIES]).stop();

    let mut service = retry_under_a_lower_limit(&fixture, "topology = 'managed'");

    let [large] = fixture.take(&fixture.dlq);
    assert_eq!(id_of(&large), LARGE_ID);
    assert_eq!(header_text(&large, "x-first-death-reason"), "rejected");
    eventually_eq("nothing stays open", 0, || service.queue().deliveries.open());
    assert_eq!((service.queue().generation, service.stop().left), (1, 0));
}

#[test]
#[ignore = "needs a broker"]
fn on_an_external_queue_a_copy_that_is_too_large_stalls_alone_and_its_message_is_kept() {
    let fixture = Fixture::exclusive();
    fixture.client.declare(&fixture.queue);

    let mut service = retry_under_a_lower_limit(&fixture, EXTERNAL);

    eventually_eq("one is open and stalled", (1, 1), || {
        let queue = service.queue();
        (queue.deliveries.open(), queue.stalled)
    });
    assert_says(&service.queue().last_failed_publish.unwrap(), &["8192"]);
    assert_eq!((service.queue().generation, service.stop().left), (1, 1));
    let [large] = fixture.take(&fixture.queue);
    assert_eq!((id_of(&large), fixture.client.depth(&fixture.dlq)), (LARGE_ID, 0));
}
