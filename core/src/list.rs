//! Arrays that are allocated once, and linked lists of their indices.

use serde::{Deserialize, Serialize};

/// An array with one element for each slot. It is the only thing that a consumer allocates.
#[cfg(feature = "alloc")]
pub(crate) type Slab<T> = alloc::vec::Vec<T>;
/// Without an allocator it has a fixed size: two elements for each of 32 slots, which is what the
/// confirm tracker needs.
#[cfg(not(feature = "alloc"))]
pub(crate) type Slab<T> = heapless::Vec<T, 64>;

pub(crate) fn slab_of<T: Clone>(element: T, len: u16) -> Slab<T> {
    core::iter::repeat_n(element, len.into()).collect()
}

/// Marks the end of a list. It is out of bounds for every slab, so one bounds check finds it.
const END: u16 = u16::MAX;

/// The neighbours of one index in the list that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Link {
    before: u16,
    after: u16,
}

impl Link {
    pub(crate) const NONE: Self = Self { before: END, after: END };

    pub(crate) fn after(self) -> Option<u16> {
        (self.after != END).then_some(self.after)
    }
}

/// A first-in, first-out list of indices, with O(1) removal from any place.
///
/// Several lists can share one array of [`Link`]s, as long as each index is in at most one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct List {
    first: u16,
    last: u16,
    len: u16,
}

impl List {
    pub(crate) const EMPTY: Self = Self { first: END, last: END, len: 0 };

    pub(crate) fn first(&self) -> Option<u16> {
        (self.first != END).then_some(self.first)
    }

    pub(crate) fn len(&self) -> u16 {
        self.len
    }

    pub(crate) fn iter<'a>(&self, links: &'a [Link]) -> impl Iterator<Item = u16> + use<'a> {
        core::iter::successors(self.first(), |&index| links[usize::from(index)].after())
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, links: &mut [Link], index: u16) {
        let before = core::mem::replace(&mut self.last, index);
        links[usize::from(index)] = Link { before, after: END };
        match links.get_mut(usize::from(before)) {
            Some(link) => link.after = index,
            None => self.first = index,
        }
        self.len += 1;
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, links: &mut [Link], index: u16) {
        let Link { before, after } = core::mem::replace(&mut links[usize::from(index)], Link::NONE);
        match links.get_mut(usize::from(before)) {
            Some(link) => link.after = after,
            None => self.first = after,
        }
        match links.get_mut(usize::from(after)) {
            Some(link) => link.before = before,
            None => self.last = before,
        }
        self.len -= 1;
    }

    /// Whether the links lead both ways through exactly `len` indices, all of which `belong`.
    pub(crate) fn is_sound(&self, links: &[Link], belongs: impl Fn(u16) -> bool) -> bool {
        let (mut before, mut next) = (END, self.first);
        for _ in 0..self.len {
            match links.get(usize::from(next)) {
                Some(link) if link.before == before && belongs(next) => {
                    (before, next) = (next, link.after);
                }
                _ => return false,
            }
        }
        (before, next) == (self.last, END)
    }
}
