//! Turns readings into Markdown and a chart.

mod chart;
mod targets;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::contenders::Flavour;
use crate::meter::Metric;
use crate::results::{Spread, WorkloadResults};
use crate::workload::Work;

const CHART: &str = "benchmarks.svg";
const BEGIN: &str = "<!-- bench/run --publish writes from here -->\n";
const END: &str = "<!-- to here -->";

/// Leaves the readings, the tables and the chart in `folder`.
pub fn save(all_results: &[WorkloadResults], folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("readings.json"), serde_json::to_string(all_results)?)?;
    fs::write(folder.join("tables.md"), markdown(all_results))?;
    Ok(fs::write(folder.join(CHART), chart::svg(all_results))?)
}

/// Replaces the figures in the manual.
pub fn publish(all_results: &[WorkloadResults], docs: &Path) -> Result<()> {
    let path = docs.join("benchmarks.md");
    let page = fs::read_to_string(&path)?;
    let ((before, _), (_, after)) =
        (page.split_once(BEGIN.trim_end()).zip(page.split_once(END)))
            .with_context(|| format!("{} lacks {BEGIN:?} or {END:?}", path.display()))?;
    let picture = format!("![Each client's median and range, as in the tables below]({CHART})");
    fs::write(
        &path,
        format!("{before}{BEGIN}\n{picture}\n\n{}\n{END}{after}", markdown(all_results)),
    )?;
    Ok(fs::write(docs.join(CHART), chart::svg(all_results))?)
}

pub fn markdown(all_results: &[WorkloadResults]) -> String {
    let sections: Vec<_> =
        targets::table(all_results).into_iter().chain(all_results.iter().map(table)).collect();
    sections.join("\n")
}

fn table(results: &WorkloadResults) -> String {
    let WorkloadResults { workload, rows } = results;
    let size = match (workload.work, rows.first().map_or(0, |row| row.readings.len())) {
        (Work::Idle(duration), _) => format!("Over {} s.", duration.as_secs()),
        (_, 1) => format!("One round of {} messages.", grouped(workload.messages.into())),
        (_, rounds) => {
            format!("{rounds} rounds of {} messages.", grouped(workload.messages.into()))
        }
    };
    let metrics = workload.metrics();
    let headings: String =
        metrics.iter().map(|&metric| format!(" {} |", heading(metric))).collect();
    let mut text = format!(
        "### {}\n\n{size}\n\n| Client | tokio's runtime |{headings}\n|---|---|{}\n",
        workload.title(),
        "--:|".repeat(metrics.len()),
    );
    for row in rows {
        let flavour = match row.entrant.flavour {
            None => "",
            Some(Flavour::CurrentThread) => "current-thread",
            Some(Flavour::MultiThread) => "multi-thread",
        };
        text += &format!("| {} | {flavour} |", row.entrant.contender.label(workload.work));
        for &metric in metrics {
            text += &format!(" {} |", with_range(row.spread(metric), "", |v| number(metric, v)));
        }
        text += "\n";
    }
    text
}

fn heading(metric: Metric) -> &'static str {
    match metric {
        Metric::Rate => "Messages/s",
        Metric::Cpu => "CPU, µs a message",
        Metric::Memory => "Peak memory, MiB",
        Metric::P50 => "p50, µs",
        Metric::P99 => "p99, µs",
        Metric::CoreShare => "CPU, % of a core",
    }
}

fn number(metric: Metric, value: f64) -> String {
    match metric {
        Metric::Rate | Metric::P50 | Metric::P99 => grouped(value),
        Metric::Cpu | Metric::Memory => format!("{value:.1}"),
        Metric::CoreShare => format!("{value:.3}"),
    }
}

fn grouped(value: f64) -> String {
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

fn with_range(spread: Spread, unit: &str, show: impl Fn(f64) -> String) -> String {
    let [least, median, most] = [spread.least, spread.median, spread.most].map(show);
    if least == most {
        format!("{median}{unit}")
    } else {
        format!("{median}{unit} ({least}–{most})")
    }
}
