//! Controls, the rate limit, emits and windows.

use leveret::config::QueueType;
use leveret::{Emit, Publish, QueueHandle};
use leveret_core::Time;
use leveret_core::consumer::{Control, Rate};

use super::*;

const TWO: NonZeroU16 = NonZeroU16::new(2).unwrap();

/// Six messages of a second each. `act` comes as the first handler starts.
fn controlled(act: fn(&QueueHandle)) -> Journal {
    scripted(queue(), &[1; 6], |sim| {
        let when = When::first(Moment::HandlerStart);
        sim.control(when, move |handle| act(&handle.queue("sleeps").unwrap()));
    })
}

fn resized() -> Journal {
    controlled(|queue| queue.set_prefetch_count(3).unwrap())
}

fn control_event(control: Control) -> Event {
    Event::Controlled { process: 0, queue: 0, control, is_by_store: false }
}

fn is_control(event: &Event) -> bool {
    matches!(event, Event::Controlled { .. })
}

impl Journal {
    fn without_any(mut self, unwanted: impl Fn(&Event) -> bool) -> Self {
        self.0.retain(|(_, event)| !unwanted(event));
        self
    }

    fn with_control(self, control: Control) -> Self {
        self.edited(|event| {
            if is_control(event) {
                *event = control_event(control);
            }
        })
    }
}

#[test]
fn a_limit_that_does_not_follow_its_control_is_caught() {
    let raised = || controlled(|queue| queue.set_concurrency(3).unwrap());
    raised().without(is_control).breaks(1, "3 handlers run at once");
    raised()
        .with_control(Control::Concurrency(NonZeroU16::MAX))
        .breaks(1, "(65535, None, false) was");
    let underused = raised().with_control(Control::Concurrency(NonZeroU16::MAX)).edited(|event| {
        if let Event::Observed { status, .. } = event {
            status.limits.concurrency = NonZeroU16::MAX;
        }
    });
    underused.breaks(1, "message 4 waits while 3 of 65535 handlers run");
    resized().with_control(Control::Prefetch(TWO)).breaks(1, "started with prefetch 3");
    let ignored =
        journal(queue(), &[1]).with_after(is_job_end, control_event(Control::Prefetch(TWO)));
    ignored.breaks(1, "goes on with prefetch 10, and 2 was asked");
}

#[test]
fn a_start_during_a_pause_is_caught() {
    let is_delivery = is_op(|op| matches!(op, ClientOp::SawDelivery { .. }));
    journal(queue(), &[1])
        .with_after(is_delivery, control_event(Control::Pause))
        .breaks(6, "during a pause");
}

#[test]
fn a_start_ahead_of_the_rate_limit_is_caught() {
    let paced = |interval_millis, burst| {
        journal(queue().rate_limit(10).rate_burst(2), &[0; 20]).with_settings(|settings| {
            settings.rate_limit =
                Some(Rate { interval: Duration::from_millis(interval_millis), burst });
        })
    };
    paced(101, TWO).breaks(1, "ahead of the rate limit");
    paced(100, NonZeroU16::MIN).breaks(1, "starts 100ms ahead of the rate limit");
}

#[test]
fn a_second_window_is_caught() {
    let closed = |event: &Event| matches!(event, Event::Broker(Record::ChannelClosed { .. }));
    resized().without_any(closed).breaks(5, "two windows");
    let heard = is_op(|op| matches!(op, ClientOp::SawClose(_)));
    resized().without_any(heard).breaks(5, "before the old one's channel is closed");
}

#[test]
fn giving_deliveries_back_with_no_cause_or_too_often_is_caught() {
    resized().without(is_control).breaks(10, "no control or handler has given a new cause");

    // The rate limit lets none start after the first, so none is settled between the controls.
    let twice_as_fast = |kind, control: fn(&mut Sim, &QueueHandle, u16)| {
        let mut flapping = scripted(queue().queue_type(kind).rate_limit(0.01), &[0; 3], |sim| {
            for round in 0..4 {
                sim.advance(Duration::from_secs(1));
                let queue = sim.handle(0).queue("sleeps").unwrap();
                control(sim, &queue, round);
            }
        });
        for (time, _) in &mut flapping.0 {
            *time = Time::from_nanos(time.as_nanos() / 2);
        }
        flapping
    };
    for kind in [QueueType::Classic, QueueType::Quorum] {
        let paused = twice_as_fast(kind, |sim, queue, _| {
            queue.pause();
            sim.run();
            queue.resume();
        });
        paused.breaks(10, "given back 4 times in a row");
    }
    let resized = twice_as_fast(QueueType::Classic, |_, queue, round| {
        queue.set_prefetch_count(11 + round).unwrap();
    });
    let on_quorum = resized.with_settings(|settings| settings.delivery_limit = Some(20));
    on_quorum.breaks(10, "given back 4 times in a row");
}

#[test]
fn only_a_keyed_quorum_queue_may_keep_a_wider_window_than_was_asked() {
    let lowered = |keyed, delivery_limit| {
        resized()
            .with_control(Control::Prefetch(TWO))
            .with_settings(|it| (it.keyed, it.delivery_limit) = (keyed, delivery_limit))
    };
    lowered(true, None).breaks(1, "started with prefetch 3");
    lowered(false, Some(20)).breaks(1, "started with prefetch 3");
    lowered(true, Some(20)).breaks(1, "goes on with prefetch 3");
}

fn emitted() -> Journal {
    let split =
        |_: u32| async { Emit::from_iter([1, 2, 3].map(|n| Publish::to_queue("replies", n))) };
    let service = move || Service::new(Config::new()).subscribe(Subscriber::new("q", split));
    journal_of(service, |sim| drop(sim.publish("q", [0])))
}

#[test]
fn an_ack_before_every_emitted_message_is_in_the_broker_is_caught() {
    let is_confirm = is_op(|op| matches!(op, ClientOp::SawConfirm { .. }));
    emitted().without(is_confirm).breaks(3, "no confirmed reply, emit or copy");
    let is_publish = is_op(|op| matches!(op, ClientOp::Published { .. }));
    emitted().without(is_publish).breaks(3, "no confirmed reply, emit or copy");
    let second_arrives = |event: &Event| matches!(event, Event::Broker(Record::Enqueued { content, .. }) if content.body == "2");
    emitted().without(second_arrives).breaks(3, "a message that it emits reached no queue");
}
