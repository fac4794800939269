//! What the framework itself costs. `bench/instructions` counts the same streams' instructions.

mod heap;
#[cfg(all(feature = "lapin", feature = "smol"))]
mod lapin_buffer;
mod null;
mod one_thread;
mod stream;

use stream::Stream;

/// Enough messages for every buffer to reach its size, and for every worker to be spawned.
const WARM_UP: u64 = 10_000;

/// What a run allocates after the warm-up. Starting and stopping cancel out.
fn allocations_once_warm(stream: Stream) -> u64 {
    let allocations = |messages| heap::usage(|| _ = stream.run(messages)).allocations;
    // The first run in a process also sets up its statics.
    allocations(1);
    let (short, long) = (allocations(WARM_UP), allocations(2 * WARM_UP));
    assert!(short > 0, "starting a service allocates, and that is counted");
    long.abs_diff(short)
}

#[test]
fn a_steady_stream_allocates_nothing() {
    for prefetch_count in [10, 512] {
        let stream = Stream { prefetch_count, concurrency: None, keys: None };

        assert_eq!(allocations_once_warm(stream), 0, "{stream:?}");
    }
}

#[test]
fn handlers_that_overlap_allocate_nothing() {
    let stream = Stream { prefetch_count: 512, concurrency: Some(64), keys: None };

    assert!(stream.run(WARM_UP) > 32.0, "the handlers overlap");
    assert_eq!(allocations_once_warm(stream), 0);
}

#[test]
fn keys_allocate_nothing() {
    for keys in [1, 10_000] {
        let stream = Stream { prefetch_count: 512, concurrency: Some(64), keys: Some(keys) };

        assert_eq!(allocations_once_warm(stream), 0, "{stream:?}");
    }
}
