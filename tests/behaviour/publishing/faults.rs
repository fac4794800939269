//! Publishing under faults that only the simulator can inject.

use std::cell::Cell;

use leveret_sim::{Fault, Link, Sim};

use super::*;

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn running(service: Service) -> (Sim, Publisher) {
    let mut harness = Simulated::default();
    let publisher = start(&mut harness, service);
    (harness.sim, publisher)
}

/// Runs the simulator for up to `time`, and returns the output of `work` if it has ended.
fn after<F: Future>(
    sim: &mut Sim,
    time: Duration,
    work: &mut PollWhenWoken<F>,
) -> Option<F::Output> {
    for _ in 0..100 {
        if let Poll::Ready(output) = work.poll() {
            return Some(output);
        }
        sim.advance(time / 100);
    }
    None
}

#[test]
fn the_publisher_opens_nothing_until_used_and_then_shares_the_connection_of_replies() {
    let echo = Subscriber::new("q", async |n: u8| Reply::new(n)).reply_to("out");
    let (mut sim, publisher) = running(Service::new(config(q())).subscribe(echo));
    assert_eq!((sim.open_connections(), sim.open_channels()), (1, 1));

    sim.publish("q", [1]);
    sim.run();
    let published = after(&mut sim, seconds(1), &mut PollWhenWoken::new(publisher.publish(out(2))));

    assert_eq!((published, sim.open_connections(), sim.open_channels()), (Some(Ok(())), 2, 3));
}

#[test]
fn an_alarm_holds_the_sender_at_one_window_for_as_long_as_it_lasts() {
    let (mut sim, publisher) = running(idle(config(q()).publish_window(5)));
    sim.inject(Fault::Alarm(seconds(300)));
    let taken = Cell::new(0);
    let mut sender = PollWhenWoken::new(async {
        for n in 0..39 {
            drop(publisher.send(out(n)).await?);
            taken.set(n + 1);
        }
        publisher.publish(out(39)).await
    });

    assert_eq!((after(&mut sim, seconds(290), &mut sender), taken.get()), (None, 5));
    assert_eq!(after(&mut sim, seconds(100), &mut sender), Some(Ok(())));
    assert_eq!(numbers(&sim.messages("out")), Vec::from_iter(0..40));
}

#[test]
fn with_the_broker_down_a_message_times_out_unsent_and_a_later_one_arrives() {
    let (mut sim, publisher) = running(idle(Config::new()));
    sim.inject(Fault::RestartBroker(seconds(40)));

    let mut first = PollWhenWoken::new(publisher.publish(out(1)));
    assert_eq!(after(&mut sim, seconds(29), &mut first), None);
    let error = after(&mut sim, seconds(2), &mut first).unwrap().unwrap_err();
    assert!(error.kind() == TimedOut && !error.may_have_arrived(), "{error}");
    assert!(error.to_string().contains("last trouble"), "{error}");

    let second = after(&mut sim, seconds(29), &mut PollWhenWoken::new(publisher.publish(out(2))));
    assert_eq!((second, numbers(&sim.messages("out"))), (Some(Ok(())), vec![2]));
}

#[test]
fn a_message_whose_confirm_is_cut_off_arrives_twice() {
    let (mut sim, publisher) = running(idle(config(q())));
    after(&mut sim, seconds(1), &mut PollWhenWoken::new(publisher.publish(out(1))))
        .unwrap()
        .unwrap();
    sim.inject(Fault::DelayFromBroker(Link::Publishing, seconds(5)));
    let mut second = PollWhenWoken::new(publisher.publish(out(2)));
    assert_eq!(after(&mut sim, seconds(1), &mut second), None);

    sim.inject(Fault::Cut(Link::Publishing));

    assert_eq!(after(&mut sim, seconds(20), &mut second), Some(Ok(())));
    assert_eq!(numbers(&sim.messages("out")), [1, 2, 2]);
}

#[test]
fn a_shutdown_that_cannot_flush_meets_its_deadline_and_says_so() {
    let (mut sim, publisher) = running(idle(config(q()).shutdown_timeout(seconds(5))));
    sim.inject(Fault::Alarm(seconds(300)));
    let mut held_up = PollWhenWoken::new(publisher.publish(out(1)));
    assert_eq!(after(&mut sim, seconds(1), &mut held_up), None);
    let began = sim.now();

    assert!(sim.stop(0).unwrap().missed_deadline);

    assert!((seconds(5)..millis(5_010)).contains(&(sim.now() - began)));
    let error = after(&mut sim, seconds(1), &mut held_up).unwrap().unwrap_err();
    assert!(error.kind() == Closed && error.may_have_arrived(), "{error}");
}

#[test]
fn a_reply_over_the_limit_is_dropped_and_its_call_times_out_naming_the_setting() {
    let echo = Subscriber::new("q", async |n: u64| Reply::new(n));
    let service = Service::new(config(q()).max_reply_size_bytes(3)).subscribe(echo);
    let (mut sim, publisher) = running(service);
    let mut call = |n: u64| {
        let mut call = PollWhenWoken::new(publisher.call(Publish::to_queue("q", n), seconds(2)));
        after(&mut sim, seconds(3), &mut call).unwrap()
    };

    let error = call(1_000).unwrap_err();

    assert!(error.kind() == TimedOut && error.to_string().contains("max_reply_size"), "{error}");
    assert_eq!(call(999), Ok(999));
}

#[test]
fn an_emit_frees_its_permit_and_holds_its_ack_while_the_confirms_are_late() {
    let twice = async |n: u8| Emit::new().publish(out(n)).publish(out(n));
    let (mut sim, _) = running(Service::new(config(q())).subscribe(Subscriber::new("q", twice)));
    sim.inject(Fault::Alarm(seconds(60)));
    sim.publish("q", [1, 2, 3]);

    sim.advance(seconds(50));
    assert_eq!((sim.calls().len(), sim.settlements().len()), (3, 0));
    sim.run();
    assert_eq!(numbers(&sim.messages("out")), [1, 1, 2, 2, 3, 3]);
}

#[test]
fn under_seeded_faults_every_handled_message_has_been_published_and_emitted() {
    #[subscriber("q")]
    async fn pass_on(n: u32, cx: &Context) -> Result<Emit, PublishError> {
        cx.publisher().publish(out(n)).await?;
        Ok(Emit::new().publish(out(100 + n)).publish(out(200 + n)))
    }
    leveret_sim::check(100, |sim| {
        sim.declare_queue("out");
        let config = || Config::new().queue(q().concurrency(3));
        sim.replicas(2, move || Service::new(config()).subscribe(pass_on));
        let sent = sim.publish("q", 0..10_u32);
        sim.run_with_faults();

        let (out, dead) = (sim.values::<u32>("out"), sim.values::<u32>("q.dlq"));
        for n in sent.into_iter().filter(|n| !dead.contains(n)) {
            assert!([n, 100 + n, 200 + n].iter().all(|n| out.contains(n)), "{n}: {out:?}");
        }
    });
}

#[test]
fn a_message_that_is_passed_on_after_a_retry_starts_afresh_in_its_next_queue() {
    #[subscriber("q")]
    async fn pass_on(n: u8, cx: &Context) -> Result<Emit, &'static str> {
        let onward = Publish::to_queue("next", n).properties(cx.properties().clone());
        (cx.attempt() > 1).then(|| Emit::new().publish(onward)).ok_or("not yet")
    }
    #[subscriber("next", reply = "out")]
    async fn tell(_: u8, cx: &Context) -> String {
        format!("try {} by {} for {:?}", cx.attempt(), cx.routing_key(), cx.header_text("tenant"))
    }
    let (mut sim, _) = running(Service::new(config(q())).subscribe(pass_on).subscribe(tell));
    let mut first = leveret_sim::json("q", &7);
    first.properties.headers.insert("tenant".into(), "acme".into());

    sim.publish_messages([first]);
    sim.run();

    assert_eq!(sim.values::<String>("out"), ["try 1 by next for Some(\"acme\")"]);
}
