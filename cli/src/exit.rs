//! How a command ends. Scripts rely on the exit codes and their names, so they must not change.

use std::fmt::Display;
use std::path::Path;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Exit {
    Done = 0,
    /// The command ran, and its answer is no.
    Unmet = 1,
    Input = 2,
    Broker = 3,
}

impl Exit {
    pub(crate) fn done_if(is_met: bool) -> Self {
        if is_met { Self::Done } else { Self::Unmet }
    }
}

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a command could not do its work.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Failure {
    pub(crate) kind: Exit,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn unmet(why: impl Display) -> Self {
        Self { kind: Exit::Unmet, message: why.to_string() }
    }

    pub(crate) fn input(why: impl Display) -> Self {
        Self { kind: Exit::Input, ..Self::unmet(why) }
    }

    /// A bad input file, which the message names.
    pub(crate) fn file(path: &Path, why: impl Display) -> Self {
        Self::input(format_args!("{}: {why}", path.display()))
    }

    pub(crate) fn broker(why: impl Display) -> Self {
        Self { kind: Exit::Broker, ..Self::unmet(why) }
    }
}
