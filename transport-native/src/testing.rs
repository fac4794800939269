//! For the fuzz target.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use leveret_core::PublishId;
use leveret_core::message::Message;
use leveret_core::port::{Endpoint, Event, Request};

use crate::connection::ConnectionState;
use crate::wire::{BodyLimits, Incoming, Reader, Tuning};

/// Gives the bytes to an open connection, whole and in pieces.
///
/// # Panics
///
/// If the two end differently.
pub fn fuzz(bytes: &[u8]) {
    let Some((&piece_bytes, bytes)) = bytes.split_first() else { return };
    assert_eq!(outcome(bytes, usize::MAX), outcome(bytes, usize::from(piece_bytes) + 1));
}

/// The events of channel 1, which has a publish in flight, and what the connection has sent.
fn outcome(bytes: &[u8], piece_bytes: usize) -> (String, Vec<u8>) {
    let (mut state, _) = ConnectionState::new(Endpoint::default(), Duration::ZERO, "fuzz");
    let tuning = Tuning { channel_max: 2, frame_max: 4096, heartbeat_seconds: 0 };
    for incoming in [Incoming::Start("PLAIN".into()), Incoming::Tune(tuning), Incoming::OpenOk] {
        state.receive(0, incoming);
    }
    let id = state.open_channel().expect("the connection is open");
    state.with_channel(id, |channel, output| {
        channel.request(&Request::Confirms, output);
        channel.publish(PublishId(1), &Message::default(), true, output);
    });

    let (mut reader, limits) = (Reader::new(), BodyLimits::from([(id, 100)]));
    reader.frame_max = tuning.frame_max;
    let read = bytes.chunks(piece_bytes).try_for_each(|piece| reader.read(piece, &limits));
    reader.ready.into_iter().for_each(|(channel, incoming)| state.receive(channel, incoming));

    let mut events = Vec::new();
    while !matches!(events.last(), Some(Event::Closed(_)))
        && let Poll::Ready(event) = state.poll_event(id, &Context::from_waker(Waker::noop()))
    {
        events.push(event.into_event());
    }
    // As text, since a NaN in a header differs from itself.
    (format!("{read:?} {events:?}"), state.output.unwritten().into())
}
