//! The figures of a run.

use std::time::Duration;

use crate::fault::Fault;
use crate::ledger::Ledger;

/// One fault, and what it cost.
pub(crate) struct FaultCost {
    pub(crate) fault: Fault,
    pub(crate) resume: Duration,
    /// Repeated handler runs from this fault until the next.
    pub(crate) repeats: usize,
}

/// The median and the largest of at least one value.
pub(crate) fn spread<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> (T, T) {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    (values[values.len() / 2], values[values.len() - 1])
}

pub(crate) fn print(ledger: &Ledger, costs: &[FaultCost], running_at_loss: usize, took: Duration) {
    println!("\n| Fault | Count | Duplicates: mean | most | Time to resume: median | longest |");
    println!("|---|---|---|---|---|---|");
    for (fault, _) in Fault::SHARES {
        let costs: Vec<_> = costs.iter().filter(|cost| cost.fault == fault).collect();
        let repeats = costs.iter().map(|cost| cost.repeats);
        let Some(most) = repeats.clone().max() else { continue };
        let (count, mean) = (costs.len(), repeats.sum::<usize>() as f64 / costs.len() as f64);
        let (median, longest) = spread(costs.iter().map(|cost| cost.resume));
        println!("| {fault:?} | {count} | {mean:.1} | {most} | {median:.2?} | {longest:.2?} |");
    }
    let totals = ledger.totals;
    println!("\n{} faults in {took:.0?}", costs.len());
    println!("{} messages confirmed, of {} sent", totals.confirmed, ledger.issued());
    println!("{} lost", ledger.missing().count());
    println!("{} duplicate handler runs", totals.repeats);
    println!("{} replies, and {} duplicates", totals.replies, totals.repeated_replies);
    println!(
        "{} dead letters, {} of them for failed replies, and {} duplicates",
        totals.dead_letters, totals.failed_replies, totals.repeated_dead_letters
    );
    println!(
        "{running_at_loss} handlers were running when their process lost or gave up a consumer"
    );
}
