//! A recording starts with a saved consumer, and `is_sound` must refuse one that no run could leave.

use leveret_core::channel::{ChannelEvent, Role};
use leveret_core::consumer::{
    Action, Address, Arrival, Cause, Consumer, Input, Key, Settings, Verdict,
};
use leveret_core::{Confirm, PublishId};
use serde_json::{Value, json};

use crate::window::arrival;
use crate::{count, second};

/// Does all that is due, with a broker that answers every step. Gives the ids of the publishes.
fn run(consumer: &mut Consumer) -> Vec<PublishId> {
    let mut published = Vec::new();
    while let Some(action) = consumer.poll_action(second(0)) {
        match action {
            Action::Channel { role, generation, .. } => {
                consumer.handle(
                    second(0),
                    Input::Channel { role, generation, event: ChannelEvent::StepDone },
                );
            }
            Action::Publish { id, .. } => published.push(id),
            _ => {}
        }
    }
    published
}

/// Slot 0 is delayed, 1 stalled, 2 and 3 are publishing, 4 is behind the key of 0, and 5 is free.
/// The tracker has the entries of slots 2 and 3 in flight in its places 1 and 2, and place 0 is free.
fn busy() -> Value {
    let settings = Settings {
        keyed: true,
        prefetch_count: count(6),
        buffer_capacity: count(6),
        ..Settings::default()
    };
    let mut consumer = Consumer::new(settings, 1);
    run(&mut consumer);
    for (tag, key) in (1..).zip([7, 8, 9, 10, 7]) {
        consumer
            .handle(second(0), Input::Delivered(Arrival { key: Some(Key(key)), ..arrival(tag) }));
    }
    let retry = Verdict::Retry { cause: Cause::Error, after: None };
    let reply = Verdict::Reply(Address::Fixed);
    for verdict in [retry, Verdict::DeadLetter(Cause::Error), reply, reply] {
        let mut claimed = None;
        consumer.claim(second(0), |ticket| claimed = Some(ticket));
        consumer.handle(
            second(0),
            Input::Finished { ticket: claimed.unwrap(), verdict, output_bytes: 0 },
        );
    }
    let event = ChannelEvent::Confirmed(run(&mut consumer)[0], Confirm::Nacked);
    consumer.handle(
        second(0),
        Input::Channel { role: Role::Publisher, generation: arrival(1).generation, event },
    );
    serde_json::to_value(consumer).unwrap()
}

fn is_sound(saved: Value) -> bool {
    serde_json::from_value::<Consumer>(saved).unwrap().is_sound()
}

/// Each damage alone must be refused. It sets the fields at JSON pointers under `part`, and a
/// pointer that ends in `/-` appends to a list.
#[track_caller]
fn refuses(part: &str, damages: impl IntoIterator<Item = Value>) {
    let whole = busy();
    assert!(is_sound(whole.clone()));
    for damage in damages {
        let mut saved = whole.clone();
        for (field, value) in damage.as_object().unwrap() {
            let place = format!("{part}/{}", field.trim_end_matches("/-"));
            match saved.pointer_mut(&place).expect(field) {
                Value::Array(list) if field.ends_with("/-") => list.push(value.clone()),
                other => *other = value.clone(),
            }
        }
        assert!(!is_sound(saved), "{damage}");
    }
}

fn no_link() -> Value {
    json!({"before": u16::MAX, "after": u16::MAX})
}

#[test]
fn a_window_whose_lists_disagree_with_its_slots_is_refused() {
    let damages = [
        json!({"tag_links/-": no_link()}),
        json!({"slots/5/stage": "Acking"}),
        json!({"stage_links/3/before": 0}),
        json!({"stage_links/3/after": 2}),
        json!({"by_tag/last": 3}),
        json!({"by_tag/len": 4, "by_tag/last": 3, "tag_links/3/after": u16::MAX}),
        json!({"by_tag/last": 5, "tag_links/3/after": 5, "tag_links/5/before": 3}),
    ];
    refuses("/window", damages);
}

#[test]
fn keys_that_the_deliveries_would_not_have_made_are_refused() {
    let damages = [
        json!({"chains/-": null}),
        json!({"entries/0/follower": null}),
        json!({"entries/5/key": 1}),
        // Slot 4 is first of a key of its own here, and yet waits behind one.
        json!({"entries/4/key": 11, "entries/0/follower": null, "chains/1": 0, "chains/5": 4}),
    ];
    refuses("/dispatcher/keys", damages);
}

#[test]
fn retry_delays_and_timers_that_lead_nowhere_are_refused() {
    let damages = [json!({"choices": []}), json!({"buckets_ms/2": 0}), json!({"choices/0/0": 3})];
    refuses("/settings/retry_delays", damages);
    let only = |slot: u16| json!({"first": slot, "last": slot, "len": 1});
    let damages =
        [json!({"links/-": no_link()}), json!({"lists/1": only(0)}), json!({"lists/1": only(2)})];
    refuses("/retry_timers", damages);
}

#[test]
fn publishes_that_disagree_with_the_window_or_the_tracker_are_refused() {
    let stalled = busy()["publishes"]["slots"]["pending"][1].clone();
    let damages = [
        json!({"pending/-": null}),
        json!({"pending/1/entry": 0}),
        json!({"pending/1/publication": {"Emit": {"messages": 1025}}}),
        json!({"pending/1": null, "failing": 0}),
        json!({"pending/2/entry": 2}),
        json!({"pending/5": stalled, "failing": 2}),
        json!({"failing": 0}),
    ];
    refuses("/publishes/slots", damages);
    refuses("/publishes/channel", [json!({"lifecycle/state": "Down"})]);
}

#[test]
fn a_tracker_whose_lists_or_totals_are_wrong_is_refused() {
    let damages = [
        json!({"links/-": no_link()}),
        json!({"links/-": no_link(), "entries/-": null}),
        json!({"free/last": 1}),
        json!({"open/last": 1}),
        json!({"doublings": 5}),
        json!({"in_flight/bytes": 1}),
        json!({"first_queued": 2}),
        json!({"entries/1/size/parts": 1025, "in_flight/later_parts": 1024}),
        json!({"entries/1/confirmed/0": 1}),
        json!({"entries/1/sent_as": null, "first_queued": 1, "in_flight/entries": 1}),
    ];
    refuses("/publishes/channel/tracker", damages);
}

#[test]
fn totals_that_do_not_add_up_or_could_overflow_are_refused() {
    let damages = [
        json!({"counters/received": 4}),
        json!({"counters/stale": 1_u64 << 59}),
        json!({"channel/lifecycle/generation": 1_u64 << 59}),
        json!({"channel/lifecycle/state": {"Opening": "Qos"}}),
        json!({"intake/most_returned": 4097}),
    ];
    refuses("", damages);
}
