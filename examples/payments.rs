//! The simulator finds a double charge: `cargo run --example payments`.
//! The corrected handler passes 10,000 seeds: `cargo run --release --example payments -- mended`.

use std::sync::{Arc, Mutex};

use leveret::prelude::*;
use leveret_sim::{Check, Failure, Sim};

#[derive(serde::Serialize, serde::Deserialize)]
struct Payment {
    id: u32,
    cents: u32,
}

/// Every charge that the bank has made. It outlives a crash of the service.
type Bank = Arc<Mutex<Vec<Payment>>>;

#[subscriber("payments")]
async fn charge(payment: Payment, bank: State<Bank>) {
    bank.lock().unwrap().push(payment);
}

#[subscriber("payments")]
async fn charge_once(payment: Payment, bank: State<Bank>) {
    let mut charges = bank.lock().unwrap();
    if charges.iter().all(|earlier| earlier.id != payment.id) {
        charges.push(payment);
    }
}

pub(crate) fn nobody_pays_twice(sim: &mut Sim, mended: bool) {
    let bank = Bank::default();
    let shared = bank.clone();
    sim.replicas(2, move || {
        let service = Service::new(Config::new()).state(shared.clone());
        if mended { service.subscribe(charge_once) } else { service.subscribe(charge) }
    });
    let payments = sim.publish("payments", (1..=10).map(|id| Payment { id, cents: 500 }));
    sim.run_with_faults();

    let charged: u32 = bank.lock().unwrap().iter().map(|payment| payment.cents).sum();
    let owed: u32 = payments.iter().map(|payment| payment.cents).sum();
    assert!(charged == owed, "{charged} cents were charged, and {owed} were owed");
}

fn main() -> Result<(), Failure> {
    let mended = std::env::args().any(|word| word == "mended");
    Check::new(10_000).run(|sim| nobody_pays_twice(sim, mended))?;
    println!("10,000 seeds passed.");
    Ok(())
}
