use leveret_core::consumer::keys::Keys;
use leveret_core::consumer::{Key, SlotId};

/// Puts slot 0, 1 and so on in the queues of these keys, and says which had to wait.
fn joined<const SLOTS: usize>(all: [u64; SLOTS]) -> (Keys, [bool; SLOTS]) {
    let (mut keys, mut slots) = (Keys::new(SLOTS.try_into().unwrap()), (0..).map(SlotId));
    let waits = all.map(|key| {
        let slot = slots.next().unwrap();
        keys.set(slot, Some(Key(key)));
        keys.join(slot)
    });
    (keys, waits)
}

#[test]
fn deliveries_of_one_key_follow_each_other_in_order() {
    let (mut keys, waits) = joined([7, 8, 7, 7]);

    assert_eq!(waits, [false, false, true, true]);
    assert_eq!(
        [0, 1, 2, 3].map(|slot| keys.leave(SlotId(slot))),
        [Some(SlotId(2)), None, Some(SlotId(3)), None]
    );
    assert_eq!(keys, Keys::new(4));
}

#[test]
fn keys_that_share_a_place_in_the_table_do_not_wait_for_each_other() {
    let (mut keys, waits) = joined([0, 5, 10, 5, 0]);

    assert_eq!(waits, [false, false, false, true, true]);
    assert_eq!(
        [2, 1, 0].map(|slot| keys.leave(SlotId(slot))),
        [None, Some(SlotId(3)), Some(SlotId(4))]
    );
}

#[test]
fn a_delivery_without_a_key_waits_for_none() {
    let mut keys = Keys::new(2);
    assert_eq!([0, 1].map(|slot| keys.join(SlotId(slot))), [false; 2]);
}
