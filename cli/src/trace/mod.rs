//! `leveret trace`: tells a flight recording from a simulator trace, and shows either.

mod recording;

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use leveret::recording::{Recording, RecordingError};
use leveret_sim::{Trace, TraceError};

use crate::exit::{Exit, Failure, Result};
use crate::fields::Millis;
use crate::output::{Output, Text, object};

const MAGIC_BYTES: u64 = 6;
const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A flight recording or a simulator trace
    #[arg(value_parser = crate::path())]
    file: PathBuf,
    /// Show every step, and not only a recording's last or a trace's main ones
    #[arg(long)]
    all: bool,
    /// Write the steps to this file, as a page that loads nothing
    #[arg(long, value_name = "OUT", value_parser = crate::path())]
    html: Option<PathBuf>,
}

/// Opens the file only once, since it may be a pipe, and stops reading at an unknown magic number.
pub(crate) fn run(arguments: &Arguments, output: Output) -> Result<Exit> {
    let path = &arguments.file;
    let unreadable = |why| Failure::file(path, format_args!("cannot be read: {why}"));
    let refuse = |why| Err(Failure::file(path, why));
    let (mut file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&mut file).take(MAGIC_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    let is_recording = !matches!(Recording::decode(&bytes), Err(RecordingError::NotARecording));
    let is_trace = !matches!(Trace::decode(&bytes), Err(TraceError::NotATrace));
    match (is_recording, is_trace) {
        (true, true) if bytes.is_empty() => return refuse("is empty"),
        (true, true) => return refuse("is truncated"),
        (false, false) => return refuse("is neither a flight recording nor a simulator trace"),
        _ => file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(unreadable)?,
    };
    if bytes.len() as u64 > MAX_FILE_BYTES {
        refuse("is over 1 GiB")
    } else if is_recording {
        let recording = Recording::decode(&bytes).map_err(|why| Failure::file(path, why))?;
        recording::show(&recording, arguments, output)
    } else {
        let trace = Trace::decode(&bytes).map_err(|why| Failure::file(path, why))?;
        show_trace(&trace, arguments, output).map(|()| Exit::Done)
    }
}

fn show_trace(trace: &Trace, arguments: &Arguments, output: Output) -> Result<()> {
    let json = object! {
        kind: "trace",
        name: trace.name(),
        // The seed is text, because a JSON reader may round a 64-bit number.
        seed: trace.seed().map(|seed| seed.to_string()),
        problem: trace.problem(),
        steps_left_out: trace.lines_left_out(),
        steps: Vec::from_iter(trace.lines().into_iter().map(|line| object! {
            at_ms: Millis(line.at),
            replica: line.replica,
            tone: line.tone,
            text: line.text,
            messages: line.messages,
        })),
    };
    let write = |text: &mut Text| {
        text.line(format_args!("simulator trace of {}", trace.name()));
        text.lines("", &if arguments.all { format!("{trace:#}") } else { trace.to_string() });
    };
    arguments.report(output, json, write, || trace.to_html())
}

impl Arguments {
    /// As [`Output::report`], but with `--html` it writes `page` to that file in place of the text.
    fn report(
        &self,
        output: Output,
        json: impl serde::Serialize,
        write: impl FnOnce(&mut Text),
        page: impl FnOnce() -> String,
    ) -> Result<()> {
        let Some(out) = &self.html else { return output.report(json, write) };
        if out.canonicalize().is_ok_and(|out| self.file.canonicalize().is_ok_and(|own| own == out))
        {
            return Err(Failure::file(out, "--html would overwrite the file that it shows"));
        }
        fs::write(out, page())
            .map_err(|why| Failure::file(out, format_args!("cannot be written: {why}")))?;
        output.report(json, |text| text.line(format_args!("wrote {}", out.display())))
    }
}
