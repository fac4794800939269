//! Any settings and any inputs, under the observer that checks the machine's invariants.

#![no_main]

#[path = "../../core/tests/consumer/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the machine's own tests use the rest")]
mod harness;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| harness::run_bytes(bytes));
