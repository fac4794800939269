//! The few AMQP notions that both the machine and a transport speak of.

use serde::{Deserialize, Serialize};

/// A delivery's number on its channel. The broker counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tag(pub u64);

/// A frame that ends the broker's wait for a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Settlement {
    /// `basic.ack`.
    Ack {
        /// The delivery.
        tag: Tag,
        /// Also every unsettled delivery before it.
        multiple: bool,
    },
    /// `basic.reject`.
    Reject {
        /// The delivery.
        tag: Tag,
        /// Back into the queue, and not down its dead-letter route.
        requeue: bool,
    },
    /// `basic.nack`, of one delivery.
    Nack {
        /// The delivery.
        tag: Tag,
        /// Back into the queue, and not down its dead-letter route.
        requeue: bool,
    },
}

impl Settlement {
    /// The delivery that it names. A cumulative ack also covers those before it.
    #[must_use]
    #[inline]
    pub fn tag(self) -> Tag {
        let (Self::Ack { tag, .. } | Self::Reject { tag, .. } | Self::Nack { tag, .. }) = self;
        tag
    }
}

/// The publisher's own name for a publish. A transport hands it back with the confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublishId(pub u64);

/// What became of a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Confirm {
    /// The broker acked it and did not return it.
    Taken,
    /// It was mandatory and reached no queue.
    Returned,
    /// The broker nacked it, as a full queue does.
    Nacked,
    /// It was not sent and never can be: a name or a header does not fit in a frame.
    Unsendable,
}

/// Why a connection could not be made, or why a channel ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FaultKind {
    /// This side asked for the close.
    Requested,
    /// 403: the credentials were refused, or they lack a permission.
    AccessRefused,
    /// 404: no such queue or exchange.
    NotFound,
    /// 406: a declaration that differs from what exists, a bad ack, or the ack timeout.
    PreconditionFailed,
    /// The connection could not be made, or was lost or shut.
    Disconnected,
    /// Anything else.
    Other,
}
