//! The numbered stream. A message's number alone says where it goes and what must become of it.

use serde_json::{Value, json};

pub(crate) const QUEUES: [&str; 2] = ["chaos-a", "chaos-b"];
pub(crate) const REPLIES: &str = "chaos-replies";
pub(crate) const RETRY_DELAYS_MS: [u32; 2] = [100, 200];
/// The first try, and one after each delay.
pub(crate) const TRIES: u32 = 3;
/// Longer than a reconnect, so that a new generation would overlap it if nothing forbade that.
const SLOW_MS: u32 = 400;

/// What the drill is told to do with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Ack,
    SlowAck,
    Reply,
    /// Fails until its last try.
    Flaky,
    /// Fails on every try.
    AlwaysFails,
    DeadLetter,
}

impl Action {
    pub(crate) fn of(id: usize) -> Self {
        // The multiplier spreads each action over a hundred messages.
        match id / QUEUES.len() * 37 % 100 {
            0..20 => Self::Reply,
            20..25 => Self::Flaky,
            25..27 => Self::SlowAck,
            27 => Self::AlwaysFails,
            28 => Self::DeadLetter,
            _ => Self::Ack,
        }
    }

    /// How often its handler runs if nothing goes wrong.
    pub(crate) fn tries(self) -> u32 {
        if matches!(self, Self::Flaky | Self::AlwaysFails) { TRIES } else { 1 }
    }
}

/// An index into [`QUEUES`].
pub(crate) fn queue_of(id: usize) -> usize {
    id % QUEUES.len()
}

pub(crate) fn body(id: usize) -> Value {
    match Action::of(id) {
        Action::Ack => json!({ "id": id }),
        Action::SlowAck => json!({ "id": id, "sleep_ms": SLOW_MS }),
        Action::Reply => json!({ "id": id, "do": "reply" }),
        Action::Flaky => json!({ "id": id, "do": "error", "until_attempt": TRIES }),
        Action::AlwaysFails => json!({ "id": id, "do": "error" }),
        Action::DeadLetter => json!({ "id": id, "do": "dead_letter" }),
    }
}
