//! Machines that are read from a damaged file.

use leveret_core::Time;
use leveret_core::consumer::Consumer;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::harness::{Event, Run};
use crate::properties::{any_settings, moves, seeded};

/// Makes the calls of a history, and says whether the machine always came to rest.
fn replay(machine: &mut Consumer, history: &[(Time, Event)]) -> bool {
    history.iter().all(|(now, event)| {
        match event {
            Event::Input(input, _) => drop(machine.handle(*now, *input)),
            Event::Job(_) => machine.claim(*now, |_| {}),
            Event::Action(_) => {}
        }
        let _ = (machine.status(), machine.deadline(*now), machine.diagnose(*now));
        (0..1000).any(|_| machine.poll_action(*now).is_none())
    })
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn a_damaged_machine_that_is_sound_neither_panics_nor_spins(
        settings in any_settings(),
        before in moves(100),
        after in moves(60),
        changes in vec(1u8..4, 1..9),
    ) {
        let mut run = Run::new(&settings);
        run.play(&before).unwrap();
        let saved = postcard::to_allocvec(&run.harness.machine).unwrap();
        run.harness.history.clear();
        run.play(&after).and_then(|()| run.recover()).unwrap();

        let mut refused = 0;
        for (place, change) in (0..saved.len()).zip(changes.iter().cycle()) {
            let mut damaged = saved.clone();
            damaged[place] ^= change;
            let Ok(mut machine) = postcard::from_bytes::<Consumer>(&damaged) else {
                continue;
            };
            if machine.is_sound() {
                prop_assert!(replay(&mut machine, &run.harness.history), "byte {place}");
            } else {
                refused += 1;
            }
        }
        prop_assert!(refused > 0);
    }
}
