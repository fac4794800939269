//! The swarm's scenario, with its config, messages, faults and schedule all chosen by the fuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| leveret_sim::fuzz(bytes, leveret_sim::swarm::scenario));
