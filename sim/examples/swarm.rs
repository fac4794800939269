//! Leveret's own long run: `cargo run --release -p leveret-sim --example swarm -- [SEEDS [FIRST]]`.
//!
//! It prints in how many runs each fault and each state of the machine was reached, and fails if
//! a seed does or if one of them never was.

use std::cell::RefCell;
use std::error::Error;

use leveret_sim::Check;
use leveret_sim::swarm::{Coverage, scenario};

fn main() -> Result<(), Box<dyn Error>> {
    let number = |position, default| match std::env::args().nth(position) {
        Some(word) => {
            word.parse().map_err(|_| format!("{word} is no number: swarm [SEEDS [FIRST]]"))
        }
        None => Ok(default),
    };
    let (seeds, first) = (number(1, 100_000)?, number(2, 0)?);
    let coverage = RefCell::new(Coverage::default());
    Check::new(seeds).first_seed(first).run(|sim| {
        scenario(sim);
        coverage.borrow_mut().add(sim);
    })?;
    let coverage = coverage.into_inner();
    println!("{coverage}\n{seeds} seeds passed. One in a hundred ran twice.");
    match coverage.missed().as_slice() {
        [] => Ok(()),
        missed => Err(format!("never reached: {}", missed.join("; ")).into()),
    }
}
