//! Prints what the frame guard costs for each message, with no socket and no lapin.
//!
//! ```sh
//! cargo run --release -p leveret-lapin --example guard_cost
//! ```

use std::time::Instant;

use leveret_lapin::testing::{TestMessage, pass};

const STREAM_BYTES: usize = 2 << 20;
const ROUNDS: usize = 500;

fn main() {
    let id = b"\x24123e4567-e89b-12d3-a456-426614174000";
    let headers =
        b"\0\0\0\x2d\x06tenantS\0\0\0\x04acme\x05traceS\0\0\0\x08abcdefgh\x04hopsI\0\0\0\x01";
    // A content type, three headers, a delivery mode, a correlation id and a message id.
    let usual = [b"\xb4\x80\x10application/json", &headers[..], &[2], id, id].concat();

    for (name, properties, body_bytes) in
        [("bare", &[0, 0][..], 256), ("usual", &usual, 256), ("usual", &usual, 64 << 10)]
    {
        let (address, properties) = (b"orders".to_vec(), properties.to_vec());
        let message = TestMessage { address, properties, body_bytes, ..TestMessage::default() }
            .frames(1)
            .concat();
        let count = STREAM_BYTES / message.len();
        let stream = message.repeat(count);
        // The fastest round is the one that nothing else on the machine disturbed.
        let rounds = (0..ROUNDS).map(|_| {
            let started = Instant::now();
            assert_eq!(pass(&stream), stream.len(), "nothing is withheld");
            started.elapsed()
        });
        let nanoseconds = rounds.min().unwrap_or_default().as_nanos() / count as u128;
        println!("{name} properties, {body_bytes}-byte body: {nanoseconds} ns a message");
    }
}
