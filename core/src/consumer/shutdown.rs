//! The deadlines by which handlers are dropped and a consumer stops.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::Terminal;
use crate::Time;

/// Handlers are dropped this long before the deadline, or a twentieth of the timeout if that is
/// less, so that their destructors run and the channel can still close with its handshake.
const CLOSING_TIME: Duration = Duration::from_millis(50);

/// Whether a consumer is stopping, why, and by when. The first request sets the deadline, and the
/// first error is the one that is reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shutdown {
    deadline: Option<Time>,
    terminal: Option<Terminal>,
    missed_deadline: bool,
    /// When the running handlers are dropped. The loss of a channel sets this too.
    drop_handlers_at: Option<Time>,
}

impl Shutdown {
    /// Returns whether the shutdown starts with this call.
    pub fn start(&mut self, now: Time, timeout: Duration, terminal: Option<Terminal>) -> bool {
        self.terminal = self.terminal.or(terminal);
        let starts = self.deadline.is_none();
        if starts {
            self.deadline = Some(now + timeout);
            self.drop_handlers_by(now + (timeout - CLOSING_TIME.min(timeout / 20)));
        }
        starts
    }

    pub fn drop_handlers_by(&mut self, time: Time) {
        self.drop_handlers_at = Some(self.drop_handlers_at.map_or(time, |it| it.min(time)));
    }

    /// The handlers have been dropped, or have all ended by themselves.
    pub fn on_handlers_gone(&mut self) {
        self.drop_handlers_at = None;
    }

    pub fn on_deadline(&mut self) {
        self.missed_deadline = true;
    }

    pub fn has_started(&self) -> bool {
        self.deadline.is_some()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub fn drop_handlers_at(&self) -> Option<Time> {
        self.drop_handlers_at
    }

    pub fn terminal(&self) -> Option<Terminal> {
        self.terminal
    }

    pub fn missed_deadline(&self) -> bool {
        self.missed_deadline
    }
}
