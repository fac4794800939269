//! A connection's side of the protocol: the handshake, heartbeats, the close, and its channels. It
//! does no I/O and reads no clock.

use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_channel::oneshot;
use leveret_core::FaultKind;
use leveret_core::message::{MAX_SHORT_STRING_BYTES, Table, Value};
use leveret_core::port::{Endpoint, Event, Fault};

use crate::channel::{ChannelState, Queued};
use crate::wire::{ChannelId, Incoming, Output, Tuning, Violation};

/// The least that AMQP allows.
const MIN_FRAME_MAX: u32 = 4096;
const MAX_FRAME_MAX: u32 = 16 << 20;
/// A tick is half a heartbeat timeout, and two timeouts of silence end a connection.
const MAX_SILENT_TICKS: u8 = 4;
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    AwaitingStart,
    AwaitingTune,
    AwaitingOpenOk,
    Open,
    Closing,
    Ended,
}

pub(crate) struct ConnectionState {
    pub(crate) output: Output,
    /// What this side proposes, until the broker's offer has come.
    pub(crate) tuning: Tuning,
    /// The caller wakes these once it has let go of its lock.
    pub(crate) wakers: Vec<Waker>,
    endpoint: Endpoint,
    name: String,
    phase: Phase,
    fault: Option<Fault>,
    channels: BTreeMap<ChannelId, ChannelState>,
    last_channel: ChannelId,
    is_blocked: bool,
    silent_ticks: u8,
    /// It is told of the answer to the handshake or to a new secret, or else dropped at the end.
    answer: Option<oneshot::Sender<()>>,
    /// These are dropped at the end.
    end_signals: Vec<oneshot::Sender<()>>,
}

impl ConnectionState {
    /// The receiver is told when the handshake has succeeded.
    pub(crate) fn new(
        endpoint: Endpoint,
        heartbeat: Duration,
        name: &str,
    ) -> (Self, oneshot::Receiver<()>) {
        let heartbeat_seconds = u16::try_from(heartbeat.as_secs()).unwrap_or(u16::MAX);
        let (answer, answered) = oneshot::channel();
        let mut state = Self {
            output: Output::default(),
            tuning: Tuning { channel_max: u16::MAX, frame_max: MAX_FRAME_MAX, heartbeat_seconds },
            wakers: Vec::new(),
            endpoint,
            // The name travels in a frame that may hold as little as 4 KiB.
            name: name[..name.floor_char_boundary(MAX_SHORT_STRING_BYTES)].into(),
            phase: Phase::AwaitingStart,
            fault: None,
            channels: BTreeMap::new(),
            last_channel: 0,
            is_blocked: false,
            silent_ticks: 0,
            answer: Some(answer),
            end_signals: Vec::new(),
        };
        state.output.protocol_header();
        (state, answered)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    /// Why it is not open.
    pub(crate) fn fault(&self) -> Fault {
        let requested =
            || Fault::new(FaultKind::Requested, "the connection was closed from this side");
        self.fault.clone().unwrap_or_else(requested)
    }

    /// What both sides have agreed on, once they have.
    pub(crate) fn agreed(&self) -> Option<Tuning> {
        (!matches!(self.phase, Phase::AwaitingStart | Phase::AwaitingTune)).then_some(self.tuning)
    }

    pub(crate) fn receive(&mut self, channel: ChannelId, incoming: Incoming) {
        let received = match (channel, self.channels.get_mut(&channel)) {
            (0, _) => self.receive_own(incoming),
            _ if self.phase != Phase::Open => Ok(()),
            (_, Some(state)) => {
                let received = state.receive(incoming, &mut self.output);
                self.wakers.extend(state.waker.take());
                if state.is_finished() {
                    self.channels.remove(&channel);
                }
                received
            }
            // It was on its way when the channel closed.
            (_, None) => Ok(()),
        };
        received.unwrap_or_else(|violation| self.on_violation(&violation));
    }

    fn receive_own(&mut self, incoming: Incoming) -> Result<(), Violation> {
        match (self.phase, incoming) {
            (Phase::Ended, _) => {}
            (Phase::Closing, Incoming::Close(_) | Incoming::CloseOk) => self.end(self.fault()),
            (Phase::Closing, _) => {}
            (_, Incoming::Close(fault)) => {
                self.output.close_ok(0);
                self.end(fault);
            }
            (Phase::AwaitingStart, Incoming::Start(mechanisms)) => self.log_in(&mechanisms),
            (Phase::AwaitingTune, Incoming::Tune(offer)) => self.tune(offer)?,
            (Phase::AwaitingOpenOk, Incoming::OpenOk) | (Phase::Open, Incoming::UpdateSecretOk) => {
                self.phase = Phase::Open;
                // Sending fails only if the caller has given up.
                let _ = self.answer.take().map(|answer| answer.send(()));
            }
            (_, Incoming::Blocked(is_blocked)) => {
                self.is_blocked = is_blocked;
                self.wakers.extend(self.channels.values_mut().filter_map(|it| it.waker.take()));
            }
            _ => return Err(Violation("a method that the connection did not expect")),
        }
        Ok(())
    }

    fn log_in(&mut self, mechanisms: &str) {
        let Endpoint { username, password, tls, .. } = &self.endpoint;
        let (mechanism, response) = match tls {
            Some(tls) if tls.external_auth => ("EXTERNAL", String::new()),
            _ => ("PLAIN", format!("\0{username}\0{}", password.expose())),
        };
        if !mechanisms.split(' ').any(|offered| offered == mechanism) {
            return self
                .on_lost(format!("the broker does not offer the SASL mechanism {mechanism}"));
        }
        let capabilities = Table::from(CAPABILITIES.map(|name| (name.into(), Value::Bool(true))));
        let client = Table::from([
            ("product".into(), "Leveret".into()),
            ("version".into(), env!("CARGO_PKG_VERSION").into()),
            ("platform".into(), "Rust".into()),
            ("connection_name".into(), self.name.as_str().into()),
            ("capabilities".into(), capabilities.into()),
        ]);
        self.output.start_ok(&client, mechanism, &response);
        self.phase = Phase::AwaitingTune;
    }

    fn tune(&mut self, offer: Tuning) -> Result<(), Violation> {
        /// Zero stands for no limit.
        fn lower<T: Copy + Default + Ord>(ours: T, theirs: T) -> T {
            if ours.min(theirs) == T::default() { ours.max(theirs) } else { ours.min(theirs) }
        }

        if (1..MIN_FRAME_MAX).contains(&offer.frame_max) {
            return Err(Violation("a frame_max below 4096"));
        }
        self.tuning = Tuning {
            channel_max: lower(self.tuning.channel_max, offer.channel_max),
            frame_max: lower(self.tuning.frame_max, offer.frame_max),
            heartbeat_seconds: lower(self.tuning.heartbeat_seconds, offer.heartbeat_seconds),
        };
        self.output.tune_ok_and_open(self.tuning, &self.endpoint.vhost);
        self.phase = Phase::AwaitingOpenOk;
        Ok(())
    }

    /// Any bytes show that the broker is alive.
    pub(crate) fn on_bytes(&mut self) {
        self.silent_ticks = 0;
    }

    /// Half a heartbeat timeout has passed.
    pub(crate) fn on_tick(&mut self) {
        self.silent_ticks += 1;
        if self.silent_ticks > MAX_SILENT_TICKS {
            self.on_lost("the broker's heartbeats stopped");
        } else if self.output.unwritten().is_empty() {
            self.output.heartbeat();
        }
    }

    pub(crate) fn on_violation(&mut self, Violation(what): &Violation) {
        self.on_lost(format!("the peer sent {what}"));
    }

    /// A loss during our own close is the end that we asked for.
    pub(crate) fn on_lost(&mut self, why: impl Into<String>) {
        match self.phase {
            Phase::Closing => self.end(self.fault()),
            _ => self.end(Fault::new(FaultKind::Disconnected, why)),
        }
    }

    /// Ends the connection and its channels. Only the first fault is kept.
    pub(crate) fn end(&mut self, fault: Fault) {
        let fault = self.fault.get_or_insert(fault);
        (self.phase, self.answer) = (Phase::Ended, None);
        self.end_signals.clear();
        for channel in self.channels.values_mut() {
            channel.end(fault.clone());
            self.wakers.extend(channel.waker.take());
        }
    }

    /// The receiver is told if the broker accepts the secret.
    pub(crate) fn update_secret(&mut self, secret: &str) -> oneshot::Receiver<()> {
        let (answer, answered) = oneshot::channel();
        if self.is_open() {
            self.output.update_secret(secret);
            self.answer = Some(answer);
        }
        answered
    }

    /// The receiver resolves when the connection has ended.
    pub(crate) fn close(&mut self) -> oneshot::Receiver<()> {
        let (end_signal, ended) = oneshot::channel();
        if self.is_open() {
            self.output.close(0);
            self.phase = Phase::Closing;
        }
        self.end_signals.extend((!self.has_ended()).then_some(end_signal));
        ended
    }

    /// Ids are used in turn, so that one which has just been freed rests for as long as it can.
    pub(crate) fn open_channel(&mut self) -> Result<ChannelId, Fault> {
        if !self.is_open() {
            return Err(self.fault());
        }
        let (last, most) = (self.last_channel, self.tuning.channel_max);
        let mut ids = (last..most).chain(0..last).map(|before| before + 1);
        let id = ids.find(|id| !self.channels.contains_key(id)).ok_or_else(|| {
            Fault::new(
                FaultKind::Other,
                format!("cannot open a channel: the maximum number of channels is {most}"),
            )
        })?;
        let channel = ChannelState::open(id, self.tuning.frame_max as usize, &mut self.output);
        self.channels.insert(id, channel);
        self.last_channel = id;
        Ok(id)
    }

    /// The call is skipped unless the connection is open, since nothing may follow its close.
    pub(crate) fn with_channel(
        &mut self,
        id: ChannelId,
        call: impl FnOnce(&mut ChannelState, &mut Output),
    ) {
        if let (Phase::Open, Some(channel)) = (self.phase, self.channels.get_mut(&id)) {
            call(channel, &mut self.output);
            if channel.is_finished() {
                self.channels.remove(&id);
            }
        }
    }

    pub(crate) fn poll_event(&mut self, id: ChannelId, cx: &Context<'_>) -> Poll<Queued> {
        match self.channels.get_mut(&id) {
            Some(channel) => channel.poll_event(self.is_blocked, cx),
            None => Poll::Ready(Event::Closed(self.fault()).into()),
        }
    }
}

#[cfg(test)]
mod tests;
