//! What is measured.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::contenders::Contender;
use crate::meter::Metric;

pub const HANDLER_TIME: Duration = Duration::from_millis(10);
pub const SLOW_CONCURRENCY: u16 = 100;
pub const PACE: Duration = Duration::from_millis(1);
pub const IDLE_QUEUES: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ValueEnum)]
pub enum Name {
    #[value(name = "ack-512")]
    Ack512,
    #[value(name = "ack-10")]
    Ack10,
    Reply,
    Large,
    Slow,
    Latency,
    Quorum,
    Idle,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub enum Work {
    /// Decode and ack what is in a full queue.
    Ack,
    /// The same, with a reply that is confirmed before the ack.
    Reply,
    /// The same as `Ack`, in handlers that each wait for [`HANDLER_TIME`].
    Slow,
    /// Decode and ack a message every [`PACE`].
    Paced,
    /// Watch [`IDLE_QUEUES`] for this long.
    Idle(Duration),
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, ValueEnum)]
pub enum QueueType {
    Classic,
    Quorum,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Workload {
    pub name: Name,
    pub work: Work,
    pub queue_type: QueueType,
    pub prefetch_count: u16,
    pub body_bytes: usize,
    pub messages: u32,
}

impl Workload {
    /// The counts give the fastest client a second or so.
    pub fn new(name: Name, idle: Duration) -> Self {
        let (work, queue_type) = (Work::Ack, QueueType::Classic);
        let usual =
            Self { name, work, queue_type, prefetch_count: 512, body_bytes: 256, messages: 30_000 };
        match name {
            Name::Ack512 => usual,
            Name::Ack10 => Self { prefetch_count: 10, messages: 18_000, ..usual },
            Name::Reply => Self { work: Work::Reply, messages: 15_000, ..usual },
            Name::Large => Self { prefetch_count: 64, body_bytes: 65_536, messages: 4000, ..usual },
            Name::Slow => Self { work: Work::Slow, messages: 10_000, ..usual },
            Name::Latency => Self { work: Work::Paced, messages: 2000, ..usual },
            Name::Quorum => Self { queue_type: QueueType::Quorum, messages: 12_000, ..usual },
            Name::Idle => Self { work: Work::Idle(idle), messages: 0, ..usual },
        }
    }

    pub fn title(&self) -> String {
        let what = match self.work {
            Work::Ack if self.body_bytes >= 1024 => format!("Ack, {} KiB", self.body_bytes / 1024),
            Work::Ack => "Ack".into(),
            Work::Reply => "Confirmed reply".into(),
            Work::Slow => {
                format!("{} ms handlers, {SLOW_CONCURRENCY} at once", HANDLER_TIME.as_millis())
            }
            Work::Paced => format!("Latency at {:.0} messages/s", PACE.as_secs_f64().recip()),
            Work::Idle(_) => return format!("{IDLE_QUEUES} idle queues"),
        };
        let quorum = if self.queue_type == QueueType::Quorum { ", quorum queue" } else { "" };
        format!("{what}, prefetch {}{quorum}", self.prefetch_count)
    }

    /// The first is the one that the chart shows.
    pub fn metrics(&self) -> &'static [Metric] {
        match self.work {
            Work::Ack | Work::Reply | Work::Slow => &[Metric::Rate, Metric::Cpu, Metric::Memory],
            Work::Paced => &[Metric::P99, Metric::P50, Metric::Cpu, Metric::Memory],
            Work::Idle(_) => &[Metric::CoreShare, Metric::Memory],
        }
    }

    pub fn is_for(&self, contender: Contender) -> bool {
        match self.work {
            Work::Ack | Work::Paced => true,
            // amqprs leaves matching confirms with publishes to the program.
            Work::Reply => contender != Contender::Amqprs,
            Work::Slow => contender.is_leveret() || contender == Contender::RuststreamWorkers,
            Work::Idle(_) => contender.is_leveret(),
        }
    }

    /// A client that waits for each confirm in turn would take most of the run over a full count.
    pub fn messages_for(&self, contender: Contender) -> u32 {
        match (self.work, contender) {
            (Work::Reply, Contender::Ruststream | Contender::LapinLoop) => self.messages / 5,
            _ => self.messages,
        }
    }
}
