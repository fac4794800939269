//! Visits every state that the machine and a small broker can reach.

mod broker;
mod world;

use std::num::NonZeroU16;
use std::time::Duration;

use leveret_core::consumer::{
    Address, Batching, Breaker, Control, OnFailure, RetryDelays, Settings, Verdict,
};
use stateright::{Checker, HasDiscoveries, Model, Property};

use self::world::{Move, World};

pub(crate) const CASES: [&str; 8] = [
    "plain",
    "replying",
    "keyed",
    "single-active",
    "batched",
    "emitting",
    "controlled",
    "tripping",
];

pub(crate) struct Search {
    settings: Settings,
    /// What a handler that succeeds gives.
    success: Verdict,
    /// What an operator may do. Each counts as a fault, and a pause is always resumed.
    controls: Vec<Control>,
    /// The caller may poll late. Where that gives too many states, it polls after each move.
    lazy: bool,
    messages: usize,
    faults: u8,
}

impl Search {
    /// `name` is one of [`CASES`].
    pub(crate) fn new(name: &str, prefetch_count: u16, messages: usize, faults: u8) -> Self {
        let (one, two) = (NonZeroU16::MIN, NonZeroU16::new(2).unwrap());
        let mut settings = Settings::default();
        settings.prefetch_count =
            NonZeroU16::new(prefetch_count).expect("the prefetch count is not 0");
        settings.buffer_capacity = two.min(settings.prefetch_count);
        (settings.concurrency, settings.retries) = (two, 1);
        settings.retry_delays = RetryDelays::new(&[1_000], 0).unwrap();
        let (mut success, mut controls) = (Verdict::Ack, Vec::new());
        match name {
            "plain" => settings.on_failure = OnFailure::Reject,
            "replying" => (settings.concurrency, success) = (one, Verdict::Reply(Address::Fixed)),
            "emitting" => {
                (settings.concurrency, success) =
                    (one, Verdict::Emit { messages: two, reply: None })
            }
            "controlled" => {
                settings.keyed = true;
                controls = vec![Control::Pause, Control::Prefetch(one), Control::Concurrency(one)];
            }
            "tripping" => {
                let pause = Duration::from_millis(300);
                settings.breaker = Some(Breaker { failures: one, pause, max_pause: 2 * pause });
            }
            "keyed" => settings.keyed = true,
            "single-active" => settings.single_active_consumer = true,
            "batched" => {
                settings.concurrency = one;
                settings.batch = Batching { size: two, wait: Duration::from_millis(10) };
            }
            _ => panic!("{name} is not one of {CASES:?}"),
        }
        let lazy = !matches!(name, "replying" | "batched" | "emitting" | "tripping");
        // Each emit's confirms come in every order, among those of its failed tries.
        let messages = if name == "emitting" { messages.min(2) } else { messages };
        Self { settings, lazy, success, controls, messages, faults }
    }

    /// Gives the number of distinct states.
    ///
    /// # Panics
    ///
    /// With the moves that break a rule, or if the search never met what it is meant to meet.
    pub(crate) fn run(self) -> usize {
        let checker = self.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
        if let Some(path) = checker.discovery(SAFE) {
            panic!("broken: {}\n{path}", path.last_state().broken.unwrap_or_default());
        }
        checker.assert_properties();
        checker.unique_state_count()
    }
}

const SAFE: &str = "no rule is broken";

impl Model for Search {
    type State = World;
    type Action = Move;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self)]
    }

    fn actions(&self, world: &World, moves: &mut Vec<Move>) {
        if world.broken.is_none() {
            let healthy = world.healthy_moves();
            moves.extend(world.faults(self, &healthy).into_iter().map(Move::Fault));
            moves.extend(healthy);
        }
    }

    fn next_state(&self, world: &World, chosen: Move) -> Option<World> {
        let mut world = world.clone();
        world.broken = world.make(self, chosen).err();
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(SAFE, |_, world: &World| world.broken.is_none()),
            Property::always("a run ends drained or stopped", |_, world: &World| {
                world.is_drained() || world.has_stopped() || !world.healthy_moves().is_empty()
            }),
            Property::sometimes("a run stops", |_, world: &World| world.has_stopped()),
            Property::sometimes("a run drains after it has lost deliveries", |_, world: &World| {
                world.is_drained() && world.harness.machine.status().counters.abandoned > 0
            }),
        ]
    }
}
