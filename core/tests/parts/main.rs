//! The core's parts, each on its own.

mod connections;
mod declarer;
mod dispatcher;
mod isolation;
mod keys;
mod message;
mod policy;
mod port;
mod relay;
mod renewal;
mod slow;
mod soundness;
mod status;
mod supervisor;
mod topology;
mod tracker;
mod turns;
mod window;

use std::num::NonZeroU16;
use std::time::Duration;

use leveret_core::Time;

fn second(seconds: u64) -> Time {
    Time::ZERO + Duration::from_secs(seconds)
}

fn count(number: u16) -> NonZeroU16 {
    number.try_into().unwrap()
}
