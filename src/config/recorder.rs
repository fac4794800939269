use std::path::Path;

use super::given::{Section, setters};

/// Keeps each queue's latest events and decisions, for a [`Recording`](crate::recording::Recording).
///
/// ```
/// use leveret::config::{Config, FlightRecorder};
///
/// let config = Config::new().flight_recorder(FlightRecorder::new().file("orders.flight"));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FlightRecorder(pub(super) Section);

impl FlightRecorder {
    /// 1 MiB for each queue, written to `leveret.flight` on a terminal error.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How much is kept for each queue, from 4 KiB to 64 MiB.
        bytes(bytes: i64);
        /// The file that a terminal error writes. If it exists, `.latest` is added to the name.
        file(path: impl AsRef<Path>) => path.as_ref().display().to_string();
    }
}
