//! What Leveret aims for, and whether a run reached it.

use self::Against::{Ideal, Nothing, Peer};
use self::Bound::{AtLeast, AtMost};
use super::{heading, number, with_range};
use crate::contenders::Contender::{self, *};
use crate::meter::Metric::{self, CoreShare, Cpu, Memory, P99, Rate};
use crate::results::{Spread, WorkloadResults};
use crate::workload::{HANDLER_TIME, Name, SLOW_CONCURRENCY};

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Copy)]
enum Against {
    Peer(Contender),
    /// The rate at which every permit is always in a handler.
    Ideal,
    Nothing,
}

struct Target(Name, Metric, Bound, Against);

const TARGETS: [Target; 12] = [
    Target(Name::Ack512, Rate, AtLeast(2.2), Peer(Ruststream)),
    Target(Name::Ack512, Cpu, AtMost(0.3), Peer(Ruststream)),
    Target(Name::Ack512, Rate, AtLeast(1.0), Peer(Amqprs)),
    Target(Name::Ack512, Rate, AtLeast(0.9), Peer(LapinBatched)),
    Target(Name::Ack10, Rate, AtLeast(1.5), Peer(Ruststream)),
    Target(Name::Reply, Rate, AtLeast(6.0), Peer(Ruststream)),
    Target(Name::Reply, Rate, AtLeast(1.3), Peer(RuststreamWorkers)),
    Target(Name::Large, Rate, AtLeast(0.95), Peer(LapinBatched)),
    Target(Name::Slow, Rate, AtLeast(0.85), Ideal),
    Target(Name::Latency, P99, AtMost(1.2), Peer(LapinLoop)),
    Target(Name::Idle, CoreShare, AtMost(1.0), Nothing),
    Target(Name::Idle, Memory, AtMost(32.0), Nothing),
];

/// The targets that this run can speak to, if any.
pub fn table(all_results: &[WorkloadResults]) -> Option<String> {
    let lines: String = TARGETS.iter().filter_map(|target| target.line(all_results)).collect();
    let head =
        "| Work | Measure | Target | Leveret on smol | Leveret on tokio |\n|---|---|---|--:|--:|";
    (!lines.is_empty()).then(|| format!("### Against the targets\n\n{head}\n{lines}"))
}

impl Target {
    fn line(&self, all_results: &[WorkloadResults]) -> Option<String> {
        let &Self(name, metric, bound, against) = self;
        let results = all_results.iter().find(|results| results.workload.name == name)?;
        let cells = [LeveretSmol, LeveretTokio].map(|ours| self.cell(results, ours));
        cells.iter().flatten().next()?;
        let [smol, tokio] = cells.map(Option::unwrap_or_default);
        let bound = match bound {
            AtLeast(least) => format!("≥ {least}"),
            AtMost(most) => format!("≤ {most}"),
        };
        let against = match against {
            Peer(peer) => format!("× {}", peer.label(results.workload.work)),
            Ideal => "× the ideal".into(),
            Nothing => String::new(),
        };
        let (work, measure) = (results.workload.title(), heading(metric));
        Some(format!("| {work} | {measure} | {bound}{against} | {smol} | {tokio} |\n"))
    }

    fn cell(&self, results: &WorkloadResults, ours: Contender) -> Option<String> {
        let &Self(_, metric, bound, against) = self;
        let ours = results.row(ours)?;
        let spread = match against {
            Nothing => ours.spread(metric),
            Ideal => {
                let ideal = f64::from(SLOW_CONCURRENCY) / HANDLER_TIME.as_secs_f64();
                Spread::of(ours.values(metric).map(|rate| rate / ideal))
            }
            // The ratio of the medians, and the range of the rounds' own ratios.
            Peer(peer) => {
                let theirs = results.row(peer)?;
                let rounds = ours.values(metric).zip(theirs.values(metric)).map(|(a, b)| a / b);
                let median = ours.spread(metric).median / theirs.spread(metric).median;
                Spread { median, ..Spread::of(rounds) }
            }
        };
        let text = match against {
            Nothing => with_range(spread, "", |value| number(metric, value)),
            Ideal | Peer(_) => with_range(spread, "×", |ratio| format!("{ratio:.2}")),
        };
        let is_met = match bound {
            AtLeast(least) => spread.median >= least,
            AtMost(most) => spread.median <= most,
        };
        Some(if is_met { text } else { format!("**missed:** {text}") })
    }
}
