//! The deliveries that one call of a handler gets.

use std::ops::{Deref, DerefMut};

use bytes::BytesMut;

use super::{Context, Outcome};

/// The deliveries that share one permit: one, or a batch.
#[derive(Default)]
pub(crate) struct Job {
    pub(crate) members: Vec<Member>,
    /// Replies are encoded into this. It is kept from one job to the next.
    pub(crate) buffer: BytesMut,
}

pub(crate) struct Member {
    pub(crate) cx: DeliveryBox,
    pub(crate) outcome: Option<Outcome>,
}

/// Gives each member of a job its outcome.
pub(crate) trait Work: Send + Sync + 'static {
    fn run(&self, job: &mut Job) -> impl Future<Output = ()> + Send;
}

/// A delivery is hundreds of bytes wide, so it is put in a box once, and only the box moves. Boxes
/// are emptied and reused, so a message costs no allocation.
#[derive(Default)]
pub(crate) struct DeliveryBox(Box<Option<Context>>);

impl DeliveryBox {
    #[inline]
    pub(crate) fn fill(&mut self, cx: Context) {
        self.0.get_or_insert(cx);
    }

    #[inline]
    pub(crate) fn empty(&mut self) {
        *self.0 = None;
    }
}

impl Deref for DeliveryBox {
    type Target = Context;

    #[inline]
    fn deref(&self) -> &Context {
        (*self.0).as_ref().expect("only spare boxes are empty")
    }
}

impl DerefMut for DeliveryBox {
    #[inline]
    fn deref_mut(&mut self) -> &mut Context {
        (*self.0).as_mut().expect("only spare boxes are empty")
    }
}
