use leveret_core::channel::Generation;
use leveret_core::consumer::window::{Disposition, Stage, Window};
use leveret_core::consumer::{Arrival, SlotId};
use leveret_core::{Settlement, Tag};

use crate::{count, second};

pub(crate) fn arrival(tag: u64) -> Arrival {
    Arrival {
        generation: Generation(1),
        tag: Tag(tag),
        bytes: 1,
        key: None,
        attempt: 1,
        returns: 0,
    }
}

/// A full window, whose deliveries have the tags from 1.
fn full<const SLOTS: usize>() -> (Window, [SlotId; SLOTS]) {
    let mut window = Window::new(count(SLOTS.try_into().unwrap()));
    let open = |index| window.open(second(0), &arrival(index as u64 + 1), Stage::Ready).unwrap();
    let slots = std::array::from_fn(open);
    (window, slots)
}

#[test]
fn a_full_window_takes_a_delivery_only_into_a_slot_that_was_closed() {
    let (mut window, [first, middle, last]) = full();
    assert_eq!(window.open(second(0), &arrival(4), Stage::Ready), None);

    window.close(middle);

    assert_eq!(window.open(second(0), &arrival(4), Stage::Ready), Some(middle));
    assert!(window.open_slots().eq([first, last, middle]) && window.is_sound());
}

#[test]
fn a_stage_keeps_the_order_in_which_deliveries_reached_it() {
    let (mut window, [first, middle, last]) = full();

    [last, first].into_iter().for_each(|slot| window.move_to(slot, Stage::Running));

    assert_eq!(
        [Stage::Running, Stage::Ready].map(|it| window.first(it)),
        [Some(last), Some(middle)]
    );
    assert_eq!((window.jobs(), window.buffered(), window.oldest()), (2, 1, Some(first)));
}

#[test]
fn a_cumulative_ack_can_start_only_at_the_oldest_delivery() {
    let (mut window, [first, last]) = full();
    window.settle(last, Disposition::Handled);
    assert_eq!(window.oldest_if_acking(), None);

    window.close(first);

    assert_eq!(window.oldest_if_acking(), Some(last));
}

#[test]
fn each_disposition_has_its_frame() {
    use Disposition::*;
    let tag = Tag(1);
    let frames = [
        (&[Handled, Retried, DeadLettered][..], Settlement::Ack { tag, multiple: false }),
        (&[Dropped, Rejected, Unreadable], Settlement::Reject { tag, requeue: false }),
        (&[Requeued], Settlement::Reject { tag, requeue: true }),
        (&[Oversize], Settlement::Nack { tag, requeue: false }),
        (&[Returned], Settlement::Nack { tag, requeue: true }),
    ];
    for (dispositions, frame) in frames {
        assert!(dispositions.iter().all(|it| it.settlement(tag) == frame), "{dispositions:?}");
    }
}
