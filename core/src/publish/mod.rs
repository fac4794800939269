//! Publishing with confirms.
//!
//! A [`ConfirmTracker`] decides what is sent, what is sent again and when a link has timed out. A
//! [`PublishChannel`] adds the channel's lifecycle. A queue's replies and copies go through one of
//! those, and so do the messages of a `Publisher`.

mod channel;
#[cfg(feature = "alloc")]
pub mod publisher;
mod tracker;

pub use channel::PublishChannel;
pub use tracker::{
    Answer, ConfirmTracker, Confirmed, EntryId, MAX_PARTS, MAX_UNCONFIRMED_BYTES, Size,
};
