//! Every reading of a run, and their medians.

use serde::{Deserialize, Serialize};

use crate::contenders::{Configuration, Contender};
use crate::meter::{Metric, Reading};
use crate::workload::Workload;

/// All the rounds of one workload.
#[derive(Deserialize, Serialize)]
pub struct WorkloadResults {
    pub workload: Workload,
    pub rows: Vec<Row>,
}

#[derive(Deserialize, Serialize)]
pub struct Row {
    pub entrant: Configuration,
    /// One for each round.
    pub readings: Vec<Reading>,
}

#[derive(Clone, Copy)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl WorkloadResults {
    pub fn row(&self, contender: Contender) -> Option<&Row> {
        self.rows.iter().find(|row| row.entrant.contender == contender)
    }
}

impl Row {
    pub fn values(&self, metric: Metric) -> impl Iterator<Item = f64> {
        self.readings.iter().filter_map(move |reading| reading.get(&metric).copied())
    }

    pub fn spread(&self, metric: Metric) -> Spread {
        Spread::of(self.values(metric))
    }
}

impl Spread {
    /// With no values, it is not a number.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let at = |index: usize| values.get(index).copied().unwrap_or(f64::NAN);
        let last = values.len().saturating_sub(1);
        Self { least: at(0), median: at(last / 2).midpoint(at(last.div_ceil(2))), most: at(last) }
    }
}
