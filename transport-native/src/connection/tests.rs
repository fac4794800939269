//! What a real broker does not do, or cannot be made to do on cue.

use leveret_core::Tag;
use leveret_core::port::{Answer, Flaw, Withheld};

use super::*;

fn tuned(offer: Tuning) -> ConnectionState {
    let (mut state, _) = ConnectionState::new(Endpoint::default(), Duration::from_secs(30), "test");
    for incoming in
        [Incoming::Start("AMQPLAIN PLAIN".into()), Incoming::Tune(offer), Incoming::OpenOk]
    {
        state.receive(0, incoming);
    }
    state
}

fn with_one_channel() -> ConnectionState {
    let mut state = tuned(Tuning { channel_max: 1, frame_max: 4096, heartbeat_seconds: 60 });
    assert_eq!(state.open_channel(), Ok(1));
    state.receive(1, Incoming::Answer(Answer::Done));
    state
}

#[test]
fn an_offer_with_no_limits_gets_ours_and_tiny_frames_are_refused() {
    let none = Tuning { channel_max: 0, frame_max: 0, heartbeat_seconds: 0 };

    let ours = Tuning { channel_max: u16::MAX, frame_max: MAX_FRAME_MAX, heartbeat_seconds: 30 };
    assert_eq!(tuned(none).agreed(), Some(ours));
    assert!(tuned(Tuning { frame_max: 8, ..none }).fault().text().contains("below 4096"));
}

#[test]
fn an_id_whose_closes_crossed_is_used_again_only_once_ours_is_answered() {
    let mut state = with_one_channel();
    state.with_channel(1, |channel, output| {
        channel.close(output);
        channel.is_released = true;
    });

    state.receive(1, Incoming::Close(Fault::of_channel(404, "no queue")));
    assert!(
        state.open_channel().is_err_and(|fault| fault.text().contains("number of channels is 1"))
    );
    state.receive(1, Incoming::CloseOk);
    assert_eq!(state.open_channel(), Ok(1));
}

#[test]
fn a_peer_that_floods_or_answers_nothing_that_was_asked_ends_the_connection() {
    let delivery = || Incoming::Withheld(Withheld::new(Tag(1), 9, Flaw::Oversize));
    let cases: [(_, fn() -> Incoming, _, _); 3] = [
        (1, delivery, 1 << 17, "more deliveries"),
        (1, || Incoming::Answer(Answer::Done), 1, "no request"),
        (0, || Incoming::Start("PLAIN".into()), 1, "did not expect"),
    ];
    for (channel, incoming, times, words) in cases {
        let mut state = with_one_channel();

        (0..times).for_each(|_| state.receive(channel, incoming()));

        let event =
            state.poll_event(1, &Context::from_waker(Waker::noop())).map(Queued::into_event);
        assert!(
            matches!(&event, Poll::Ready(Event::Closed(it)) if it.text().contains(words)),
            "{event:?}"
        );
    }
}

#[test]
fn two_timeouts_of_silence_end_it_and_any_bytes_start_them_again() {
    let mut state = with_one_channel();
    for _ in 0..2 {
        state.on_bytes();
        (0..MAX_SILENT_TICKS).for_each(|_| state.on_tick());
        assert!(state.is_open());
    }

    state.on_tick();

    assert!(state.fault().text().contains("heartbeats stopped"));
}
