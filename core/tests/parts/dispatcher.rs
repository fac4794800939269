//! The dispatcher, and the diagnosis that reads it.

use std::time::Duration;

use leveret_core::channel::{Step, Timeouts};
use leveret_core::consumer::diagnosis::FlowStats;
use leveret_core::consumer::dispatcher::Dispatcher;
use leveret_core::consumer::window::{Stage, Window};
use leveret_core::consumer::{Batching, Bottleneck, Key, Rate, Settings};

use crate::window::arrival;
use crate::{count, second};

const HOUR: Duration = Duration::from_secs(3600);

struct Queue {
    window: Window,
    dispatcher: Dispatcher,
    flow: FlowStats,
}

impl Queue {
    fn new(settings: &Settings) -> Self {
        let (window, dispatcher) =
            (Window::new(settings.prefetch_count), Dispatcher::new(settings));
        Self { window, dispatcher, flow: FlowStats::default() }
    }

    fn deliver(&mut self, at: u64, key: u64) {
        let Self { window, dispatcher, flow } = self;
        flow.on_arrival(second(at), window, dispatcher);
        let stage = dispatcher.first_stage(window);
        let id = window.open(second(at), &arrival(1), stage).unwrap();
        if stage == Stage::Held {
            dispatcher.on_held(second(at), window, id, Some(Key(key)));
        }
    }

    fn claim(&mut self, at: u64) {
        self.dispatcher.claim(second(at), &mut self.window, false, |_, _| {});
    }

    fn bottleneck(&self, at: u64) -> Bottleneck {
        self.flow.bottleneck(second(at), &self.window, &self.dispatcher)
    }
}

#[test]
fn a_claim_is_quiet_unless_it_starts_a_timer_or_makes_room_in_the_buffer() {
    let plain = Settings::default;
    let all = [
        plain(),
        Settings { batch: Batching { size: count(2), wait: HOUR }, ..plain() },
        Settings { rate_limit: Some(Rate { interval: HOUR, burst: count(1) }), ..plain() },
        Settings { timeouts: Timeouts { handler: Some(HOUR), ..Timeouts::default() }, ..plain() },
        Settings { buffer_capacity: count(1), ..plain() },
    ];
    let are_quiet = all.map(|settings| {
        let mut queue = Queue::new(&settings);
        (1..=2).for_each(|key| queue.deliver(0, key));
        queue.dispatcher.claims_are_quiet(&queue.window)
    });
    assert_eq!(are_quiet, [true, false, false, false, false]);
}

#[test]
fn a_delivery_that_finds_a_permit_idle_shows_that_permits_are_not_the_limit() {
    let mut queue = Queue::new(&Settings::default());
    queue.deliver(1, 0);
    assert_eq!(queue.bottleneck(1), Bottleneck::NoWork);

    // The permit is free, but this one is not first in line for it.
    queue.deliver(2, 0);
    assert_eq!(queue.bottleneck(2), Bottleneck::Permits);
}

#[test]
fn a_delivery_that_finds_every_permit_taken_waits_for_one() {
    let mut queue = Queue::new(&Settings::default());
    queue.deliver(1, 0);
    queue.claim(1);

    queue.deliver(2, 0);

    assert_eq!(queue.bottleneck(2), Bottleneck::Permits);
}

#[test]
fn keys_are_the_limit_only_while_a_permit_is_free() {
    for (permits, limit) in [(1, Bottleneck::Permits), (2, Bottleneck::Key)] {
        let mut queue = Queue::new(&Settings {
            keyed: true,
            concurrency: count(permits),
            ..Settings::default()
        });
        [7, 7, 8].into_iter().for_each(|key| queue.deliver(1, key));
        queue.claim(1);
        assert_eq!(queue.bottleneck(2), limit);
    }
}

#[test]
fn the_round_trip_is_measured_only_while_the_channel_opens() {
    let mut queue = Queue::new(&Settings::default());
    for (at, step) in [(0, Step::Connect), (5, Step::Consume), (5, Step::Cancel)] {
        queue.flow.on_step_done(second(at), step);
    }

    queue.deliver(10, 0);

    assert_eq!([15, 16].map(|at| queue.bottleneck(at)), [Bottleneck::NoWork, Bottleneck::Permits]);
}
