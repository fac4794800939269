//! Live controls that change the swarm's service while it runs.

use std::time::Duration;

use leveret::QueueHandle;

use super::service::QueueSetup;
use crate::draw::{self, Draw, pick};
use crate::{Sim, When};

#[derive(Clone, Copy)]
enum Change {
    Pause,
    Resume,
    Concurrency(i64),
    Prefetch(i64),
    RateLimit(Option<f64>),
}

/// Scripts a few controls. Each pause has its resume.
pub(super) fn script(sim: &mut Sim, setups: &[QueueSetup], messages: usize, replicas: usize) {
    for _ in 0..pick(&mut |bound| sim.choose(bound), &[0, 0, 1, 2, 5]) {
        let draw: Draw<'_> = &mut |bound| sim.choose(bound);
        let when = draw::when(draw, &(1..messages + 1), replicas);
        let queue = pick(draw, &Vec::from_iter(setups)).name;
        for (when, change) in changes(draw, when) {
            sim.control(when, move |handle| {
                handle.queue(queue).inspect(|queue| change.make(queue));
            });
        }
    }
}

fn changes(draw: Draw<'_>, when: When) -> Vec<(When, Change)> {
    let after = |millis| when.plus(Duration::from_millis(millis));
    let change = match draw(8) {
        0 | 1 => {
            let resume = after(pick(draw, &[0, 1, 5, 150, 3000, 40_000]));
            return vec![(when, Change::Pause), (resume, Change::Resume)];
        }
        // These pauses follow each other too quickly for much to be settled in between.
        2 => {
            let flap = [Change::Pause, Change::Resume].into_iter().cycle().take(12);
            let gap_millis = pick(draw, &[30, 800]);
            return (0..).map(|turn| after(turn * gap_millis)).zip(flap).collect();
        }
        3 => Change::Concurrency(pick(draw, &[1, 2, 5, 40])),
        // The driver has a larger machine for counts above 32.
        4..=6 => Change::Prefetch(pick(draw, &[1, 2, 7, 32, 33, 300])),
        _ => Change::RateLimit(pick(draw, &[None, Some(200.0), Some(7.0), Some(0.5)])),
    };
    vec![(when, change)]
}

impl Change {
    fn make(self, queue: &QueueHandle) {
        const VALID: &str = "the number is within its range";
        match self {
            Self::Pause => queue.pause(),
            Self::Resume => queue.resume(),
            Self::Concurrency(handlers) => queue.set_concurrency(handlers).expect(VALID),
            Self::Prefetch(count) => queue.set_prefetch_count(count).expect(VALID),
            Self::RateLimit(Some(per_second)) => queue.set_rate_limit(per_second).expect(VALID),
            Self::RateLimit(None) => queue.clear_rate_limit(),
        }
    }
}
