//! Renders a timeline as one page, with a column for the broker and one for each replica. The page
//! has no script and loads nothing.

use maud::{DOCTYPE, PreEscaped, html};

use super::{ReplicaState, Timeline, Tone};

/// A timeline that needs more table cells than this keeps only its last lines.
const MOST_CELLS: usize = 40_000;

pub(crate) struct Page<'a> {
    pub(crate) title: &'a str,
    pub(crate) heading: &'a str,
    pub(crate) problem: &'a str,
    pub(crate) command: Option<&'a str>,
}

impl Page<'_> {
    pub(crate) fn render(&self, timeline: &Timeline) -> String {
        let skipped = timeline.lines.len().saturating_sub(MOST_CELLS / (timeline.replicas + 2));
        let left_out = timeline.left_out.saturating_add(skipped);
        let mut states = vec![ReplicaState::Down; timeline.replicas];
        let rows = timeline.lines.iter().enumerate().filter_map(|(position, line)| {
            if let Some(replica) = line.replica {
                states[replica] = line.state;
            }
            let event = html! { span class=(tone_class(line.tone)) { (line.text) } };
            (position >= skipped).then(|| {
                html! {
                    tr .minor[line.tone == Tone::Detail] {
                        th scope="row" { (line.time()) }
                        td { @if line.replica.is_none() { (event) } }
                        @for (replica, &state) in states.iter().enumerate() {
                            td class=(state_class(state)) {
                                @if line.replica == Some(replica) { (event) }
                            }
                        }
                    }
                }
            })
        });
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy"
                        content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (self.title) }
                    style { (PreEscaped(include_str!("timeline.css"))) }
                }
                body {
                    h1 { (self.title) }
                    p .heading { (self.heading) }
                    pre .problem { (self.problem) }
                    @if let Some(command) = self.command { pre { (command) } }
                    @if left_out > 0 { p { "The first " (left_out) " events are left out." } }
                    input #details type="checkbox";
                    label for="details" { "Show every event" }
                    span .key .busy { "a handler runs" }
                    span .key .up { "idle" }
                    span .key .down { "no process" }
                    table {
                        thead { tr {
                            th { "Time" }
                            th { "Broker" }
                            @for replica in 0..timeline.replicas { th { "Replica " (replica) } }
                        } }
                        tbody { @for row in rows { (row) } }
                    }
                }
            }
        };
        page.into_string()
    }
}

fn tone_class(tone: Tone) -> &'static str {
    match tone {
        Tone::Detail => "detail",
        Tone::Plain => "plain",
        Tone::Note => "note",
        Tone::Trouble => "trouble",
        Tone::Fault => "fault",
    }
}

fn state_class(state: ReplicaState) -> &'static str {
    match state {
        ReplicaState::Down => "down",
        ReplicaState::Idle => "up",
        ReplicaState::Busy => "busy",
    }
}
