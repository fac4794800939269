//! A panel of bars for each workload. It has no background, and its colours suit light and dark.

use super::{heading, number};
use crate::meter::Metric;
use crate::results::WorkloadResults;
use crate::workload::Work;

const INK: &str = "#747d87";
const OURS: &str = "#dd7420";
const THEIRS: &str = "#8fa6bf";

const PANEL_WIDTH: f64 = 450.0;
const LABEL_WIDTH: f64 = 200.0;
const BAR_WIDTH: f64 = 180.0;
const HEAD_HEIGHT: f64 = 50.0;
const ROW_HEIGHT: f64 = 21.0;
const GAP: f64 = 14.0;

pub fn svg(all_results: &[WorkloadResults]) -> String {
    let all_results: Vec<_> = all_results
        .iter()
        .filter(|results| !matches!(results.workload.work, Work::Idle(_)))
        .collect();
    let (mut panels, mut top) = (String::new(), 0.0);
    for pair in all_results.chunks(2) {
        for (results, left) in pair.iter().zip([0.0, PANEL_WIDTH]) {
            panels += &format!("<g transform='translate({left} {top})'>\n{}</g>\n", panel(results));
        }
        let rows = pair.iter().map(|results| results.rows.len()).max().unwrap_or(0);
        top += HEAD_HEIGHT + ROW_HEIGHT * rows as f64 + GAP;
    }
    let width = 2.0 * PANEL_WIDTH;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{top}' \
         viewBox='0 0 {width} {top}' font-family='Helvetica, Arial, sans-serif' font-size='13' \
         fill='{INK}'>\n<title>Leveret beside other RabbitMQ clients</title>\n{panels}</svg>\n"
    )
}

fn panel(results: &WorkloadResults) -> String {
    let metric = results.workload.metrics()[0];
    let better = if metric == Metric::Rate { "more" } else { "less" };
    let mut text = format!(
        "<text x='4' y='20' font-size='15' font-weight='bold'>{}</text>\n\
         <text x='4' y='38'>{} ({better} is better)</text>\n",
        results.workload.title(),
        heading(metric),
    );
    let most = results.rows.iter().map(|row| row.spread(metric).most).fold(0.0, f64::max);
    for (index, row) in results.rows.iter().enumerate() {
        let (spread, contender) = (row.spread(metric), row.entrant.contender);
        let [least, median, most] =
            [spread.least, spread.median, spread.most].map(|value| BAR_WIDTH * value / most);
        let (colour, weight) = if contender.is_leveret() { (OURS, 700) } else { (THEIRS, 400) };
        text += &format!(
            "<g transform='translate({LABEL_WIDTH} {top})' font-weight='{weight}'>\
             <text x='-8' y='12' text-anchor='end'>{label}</text>\
             <rect width='{median:.1}' height='15' fill='{colour}'/>\
             <path d='M{least:.1} 4v7m0 -3.5H{most:.1}m0 -3.5v7' fill='none' stroke='{INK}' \
             stroke-width='1.5'/>\
             <text x='{after:.1}' y='12'>{value}</text></g>\n",
            top = HEAD_HEIGHT + ROW_HEIGHT * index as f64,
            label = contender.label(results.workload.work),
            after = most + 6.0,
            value = number(metric, spread.median),
        );
    }
    text
}
