//! Arbitrary settings and inputs, under the observer.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::{MOVE_BYTES, Run, SETTINGS_BYTES, run_bytes};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or a different run.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

pub(crate) fn any_settings() -> impl Strategy<Value = [u8; SETTINGS_BYTES]> {
    any::<[u8; SETTINGS_BYTES]>()
}

pub(crate) fn moves(most: usize) -> impl Strategy<Value = Vec<[u8; MOVE_BYTES]>> {
    vec(any::<u32>().prop_map(u32::to_le_bytes), 0..most)
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_inputs_break_an_invariant_or_keep_the_machine_from_recovering(
        settings in any_settings(),
        moves in moves(300),
    ) {
        run_bytes(&[&settings, moves.as_flattened()].concat());
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_machine_restored_in_mid_run_makes_the_same_decisions(
        settings in any_settings(),
        before in moves(100),
        after in moves(100),
    ) {
        let mut original = Run::new(&settings);
        original.play(&before).unwrap();
        let mut restored = original.clone();
        let saved = postcard::to_allocvec(&original.harness.machine).unwrap();
        restored.harness.machine = postcard::from_bytes(&saved).unwrap();

        for run in [&mut original, &mut restored] {
            run.play(&after).and_then(|()| run.recover()).unwrap();
        }
        prop_assert_eq!(original.harness.history, restored.harness.history);
        prop_assert_eq!(original.harness.machine, restored.harness.machine);
    }
}
