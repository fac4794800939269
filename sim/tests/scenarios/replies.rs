use leveret::prelude::*;
use leveret::{Message, PublishPolicy};
use leveret_sim::{Sim, Version};

use crate::harness::*;

fn request(reply_to: Option<&str>) -> Message {
    let mut request = job(1).does(Behaviour::Reply).message();
    request.properties.reply_to = reply_to.map(Into::into);
    request
}

#[test]
fn a_requester_that_has_gone_or_gave_no_address_is_counted_and_its_request_acked() {
    let mut sim = consuming(q());
    sim.publish_messages([request(Some("gone")), request(Some("")), request(None)]);
    sim.run();
    let counters = snapshot(&sim).counters;
    assert_eq!((counters.undeliverable, counters.handled, sim.calls().len()), (3, 3, 3));
}

#[test]
fn a_direct_reply_is_sent_once_on_either_broker() {
    for version in [Version::V4_2, Version::V3_10] {
        let mut sim = Sim::new();
        sim.set_version(version);
        let mut sim = start(sim, 1, Config::new().queue(q()));
        sim.publish_messages([request(Some("amq.rabbitmq.reply-to.g1h2AA"))]);
        sim.run();
        let counters = snapshot(&sim).counters;
        assert_eq!((sim.published().len(), sim.calls().len()), (1, 1), "{version:?}");
        assert_eq!((counters.replied, counters.undeliverable), (1, 0), "{version:?}");
    }
}

#[test]
fn a_missing_fixed_reply_queue_is_a_failed_publish_and_the_request_is_kept() {
    let mut sim = Sim::new();
    let subscriber = || Subscriber::new("q", run_job).reply_to("receipts");
    sim.replicas(1, move || Service::new(Config::new()).subscribe(subscriber()));
    sim.publish_messages([request(None)]);
    sim.advance(secs(1));

    let why = "a reply failed: the publish was returned, since no queue exists at its address";
    assert_eq!(snapshot(&sim).last_failed_publish.unwrap(), why);
    let copy = &sim.messages("q.retry.5000")[0].properties.headers;
    assert_eq!(copy["x-leveret-reason"], "reply_failed".into());

    sim.declare_queue("receipts");
    sim.run();
    assert_eq!(sim.values::<u32>("receipts"), [1]);
}

#[test]
fn a_reply_that_the_broker_refuses_costs_its_neighbours_nothing() {
    let mut sim = Sim::new();
    sim.declare_queue("receipts");
    sim.replicas(1, || {
        let of_type = |name| Subscriber::new("q", run_job).when_type(name).reply_to("receipts");
        let astray = of_type("astray").publish_policy(PublishPolicy::new().exchange("missing"));
        Service::new(Config::new()).subscribe(astray).subscribe(of_type("plain"))
    });
    sim.run();
    sim.publish_with(0..6, |&id| {
        let mut request = job(id).does(Behaviour::Reply).message();
        request.properties.kind = Some(if id == 0 { "astray" } else { "plain" }.into());
        request
    });
    sim.run();

    assert_eq!((called(&sim), waiting(&sim, "q.dlq")), (vec![0, 1, 2, 3, 4, 5, 0, 0, 0], vec![0]));
    assert_eq!(sim.values::<u32>("receipts"), [1, 2, 3, 4, 5]);
}

#[test]
fn an_address_that_crashes_the_brokers_channel_harms_no_other_reply() {
    let mut sim = Sim::new();
    sim.set_version(Version::V3_10);
    sim.declare_queue("asker");
    let mut sim = start(sim, 1, Config::new().queue(q()));
    sim.publish_messages(["amq.rabbitmq.reply-to.AAAA.AAAA", "asker"].map(Some).map(request));
    sim.run();

    let tries = |message| sim.calls().iter().filter(|call| call.message == Some(message)).count();
    assert_eq!((tries(1), tries(2)), (4, 1));
    assert_eq!((sim.messages("q.dlq").len(), sim.messages("asker").len()), (1, 1));
}
