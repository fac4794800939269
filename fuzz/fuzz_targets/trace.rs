//! Any file as a trace. One that decodes can be shown, and survives being written again.

#![no_main]

use leveret::file_format::with_checksum;
use leveret_sim::Trace;

const HEADER: &[u8] = b"LVSIM\0\x01\0";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for file in [bytes, &with_checksum([HEADER, bytes].concat())] {
        if let Ok(trace) = Trace::decode(file) {
            assert!(!format!("{trace:#}{}", trace.to_html()).contains('\u{1b}'));
            let written = trace.encode();
            assert_eq!(Trace::decode(&written).expect("it was just written").encode(), written);
        }
    }
});
