//! A slice of the exhaustive search. `examples/search.rs` runs the whole.

use crate::search::{CASES, Search};

#[test]
fn every_run_of_two_messages_and_one_fault_is_safe_and_drains() {
    for settings in CASES {
        Search::new(settings, 2, 2, 1).run();
    }
}

#[test]
fn every_run_of_one_message_and_two_faults_is_safe_and_drains() {
    for settings in CASES {
        Search::new(settings, 2, 1, 2).run();
    }
}
