//! Any bytes from a broker, in any pieces, through the frame guard and then lapin's parser.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| leveret_lapin::testing::fuzz(bytes));
