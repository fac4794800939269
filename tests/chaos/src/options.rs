//! The command line.

use std::str::FromStr;

use crate::cluster::RunResult;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) seed: u64,
    pub(crate) faults: usize,
    /// The stream has at least this many, and goes on until the last fault is over.
    pub(crate) messages: usize,
    /// Messages a second, at most.
    pub(crate) rate: u32,
    pub(crate) idle_cuts: usize,
    pub(crate) reconnects: usize,
    pub(crate) limit_seconds: u32,
}

impl Options {
    pub(crate) fn parse(words: &[String]) -> RunResult<Self> {
        let mut options = Self {
            seed: 0,
            faults: 100,
            messages: 200_000,
            rate: 1000,
            idle_cuts: 20,
            reconnects: 1000,
            limit_seconds: 1800,
        };
        for pair in words.chunks(2) {
            match pair[0].as_str() {
                "--seed" => options.seed = number(pair)?,
                "--faults" => options.faults = number(pair)?,
                "--messages" => options.messages = number(pair)?,
                "--rate" => options.rate = number::<std::num::NonZeroU32>(pair)?.get(),
                "--idle-cuts" => options.idle_cuts = number(pair)?,
                "--reconnects" => options.reconnects = number(pair)?,
                "--limit-seconds" => options.limit_seconds = number(pair)?,
                other => return Err(format!("{other:?} is no option; see docs/guarantees.md")),
            }
        }
        let has_seed = words.iter().any(|word| word == "--seed");
        has_seed.then_some(options).ok_or_else(|| "--seed N is required".into())
    }
}

fn number<T: FromStr<Err: std::fmt::Display>>(pair: &[String]) -> RunResult<T> {
    let text = pair.get(1).map_or("", String::as_str);
    text.parse().map_err(|error| format!("{} {text:?}: {error}", pair[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_command_line_is_refused_with_its_cause() {
        let wrong = [
            ("--faults 3", "--seed N is required"),
            ("--seed", "--seed \"\""),
            ("--seed 1 --rate 0", "--rate \"0\""),
            ("--seed 1 --fault 3", "\"--fault\" is no option"),
        ];
        for (line, cause) in wrong {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            assert!(Options::parse(&words).unwrap_err().starts_with(cause), "{line}");
        }
    }
}
