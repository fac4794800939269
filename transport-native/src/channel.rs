//! One channel's side of the protocol. It does no I/O.

use std::collections::VecDeque;
use std::mem;
use std::task::{Context, Poll, Waker};

use leveret_core::message::{Message, Table};
use leveret_core::port::{Answer, Event, Fault, Request};
use leveret_core::{Confirm, FaultKind, PublishId, Settlement};

use crate::confirms::{Confirms, Fingerprint};
use crate::wire::{ChannelId, Incoming, Output, RawDelivery, Violation};

/// Twice the largest prefetch window.
const MAX_UNREAD_EVENTS: usize = 1 << 17;

/// An [`Event`] that has yet to be polled. It is kept small, since two threads share the queue.
pub(crate) enum Queued {
    Delivery(RawDelivery),
    Confirmed(PublishId, Confirm),
    Other(Box<Event>),
}

impl From<Event> for Queued {
    fn from(event: Event) -> Self {
        Self::Other(Box::new(event))
    }
}

impl Queued {
    /// This reads a delivery's properties, so it is called outside the lock.
    #[inline]
    pub(crate) fn into_event(self) -> Event {
        match self {
            Self::Delivery(raw) => raw.read().map_or_else(Event::Withheld, Event::Delivered),
            Self::Confirmed(id, confirm) => Event::Confirmed(id, confirm),
            Self::Other(event) => *event,
        }
    }
}

#[derive(Default)]
pub(crate) struct ChannelState {
    id: ChannelId,
    frame_max: usize,
    events: VecDeque<Queued>,
    pub(crate) waker: Option<Waker>,
    /// Requests that the broker has yet to answer.
    unanswered: usize,
    /// It is absent once a cancel has been sent or received.
    consumer_tag: Option<Vec<u8>>,
    pub(crate) consumer_arguments: Table,
    /// It is present once confirms have been asked for.
    confirms: Option<Confirms>,
    reported_blocked: bool,
    /// Why this side has sent a close, until the broker answers that.
    closing: Option<Fault>,
    ended: Option<Fault>,
    /// Nobody will poll it again: it was dropped, or its close has been polled.
    pub(crate) is_released: bool,
}

impl ChannelState {
    /// Its first event is the answer to `channel.open`.
    pub(crate) fn open(id: ChannelId, frame_max: usize, output: &mut Output) -> Self {
        output.open_channel(id);
        Self { id, frame_max, unanswered: 1, ..Self::default() }
    }

    fn is_usable(&self) -> bool {
        self.closing.is_none() && self.ended.is_none()
    }

    /// Whether neither side has any more use for its id.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_released && self.closing.is_none() && self.ended.is_some()
    }

    pub(crate) fn request(&mut self, request: &Request, output: &mut Output) {
        if !self.is_usable() {
            return;
        }
        if let Err(unsendable) = request.check_sendable(self.frame_max) {
            return self.close_for(unsendable, output);
        }
        let mut tag = Vec::new();
        match request {
            Request::Cancel => match self.consumer_tag.take() {
                Some(consumer_tag) => tag = consumer_tag,
                None => return self.events.push_back(Event::Answered(Answer::Done).into()),
            },
            Request::Confirms => _ = self.confirms.get_or_insert_default(),
            _ => {}
        }
        self.unanswered += 1;
        if !output.request(self.id, request, &tag, &self.consumer_arguments) {
            let why = format!("this transport does not know {request:?}");
            self.close_for(Fault::new(FaultKind::Other, why), output);
        }
    }

    pub(crate) fn settle(&mut self, settlement: Settlement, output: &mut Output) {
        if self.is_usable() {
            output.settle(self.id, settlement);
        }
    }

    pub(crate) fn publish(
        &mut self,
        id: PublishId,
        message: &Message,
        mandatory: bool,
        output: &mut Output,
    ) {
        match (self.is_usable(), &mut self.confirms) {
            (false, _) => {}
            (true, None) => {
                let why = "a publish came before confirms were on";
                self.close_for(Fault::new(FaultKind::Other, why), output);
            }
            (true, Some(confirms)) if message.is_sendable(self.frame_max) => {
                confirms.on_publish(id, mandatory.then(|| Fingerprint::of(message)));
                output.publish(self.id, message, mandatory, self.frame_max);
            }
            (true, Some(_)) => self.events.push_back(Queued::Confirmed(id, Confirm::Unsendable)),
        }
    }

    pub(crate) fn close(&mut self, output: &mut Output) {
        let why = "the channel was closed from this side";
        self.close_for(Fault::new(FaultKind::Requested, why), output);
    }

    fn close_for(&mut self, reason: Fault, output: &mut Output) {
        if self.is_usable() {
            output.close(self.id);
            self.closing = Some(reason);
            self.keep_only_confirms();
        }
    }

    /// Only the first fault is kept.
    pub(crate) fn end(&mut self, fault: Fault) {
        self.ended.get_or_insert(fault);
        self.keep_only_confirms();
    }

    /// Deliveries can no longer be settled, while a confirm that has arrived stays true.
    fn keep_only_confirms(&mut self) {
        self.events.retain(|event| matches!(event, Queued::Confirmed(..)));
    }

    pub(crate) fn receive(
        &mut self,
        incoming: Incoming,
        output: &mut Output,
    ) -> Result<(), Violation> {
        let is_usable = self.is_usable();
        match (incoming, &mut self.confirms) {
            (Incoming::Deliver(raw), _) if is_usable => {
                self.events.push_back(Queued::Delivery(raw))
            }
            (Incoming::Confirm { number, multiple, is_ack }, Some(confirms)) => {
                let settled = confirms.on_confirm(number, multiple, is_ack);
                self.events.extend(settled.map(|(id, confirm)| Queued::Confirmed(id, confirm)));
            }
            (Incoming::Return(fingerprint), Some(confirms)) => confirms.on_return(fingerprint),
            // If this close crosses ours, the broker still answers ours.
            (Incoming::Close(fault), _) if self.ended.is_none() => {
                output.close_ok(self.id);
                self.end(fault);
            }
            (Incoming::CloseOk, _) if self.closing.is_some() => {
                self.closing.take().into_iter().for_each(|reason| self.end(reason));
            }
            _ if !is_usable => {}
            (Incoming::Withheld(it), _) => self.events.push_back(Event::Withheld(it).into()),
            (Incoming::Answer(answer), _) => self.on_answer(answer)?,
            (Incoming::ConsumeOk(tag), _) => {
                self.consumer_tag = Some(tag);
                self.on_answer(Answer::Done)?;
            }
            (Incoming::Cancel, _) => {
                self.events.extend(self.consumer_tag.take().map(|_| Event::Cancelled.into()))
            }
            _ => return Err(Violation("a method that its channel did not expect")),
        }
        match self.events.len() {
            ..=MAX_UNREAD_EVENTS => Ok(()),
            _ => Err(Violation("more deliveries than any prefetch count allows")),
        }
    }

    fn on_answer(&mut self, answer: Answer) -> Result<(), Violation> {
        self.unanswered =
            self.unanswered.checked_sub(1).ok_or(Violation("an answer to no request"))?;
        self.events.push_back(Event::Answered(answer).into());
        Ok(())
    }

    pub(crate) fn poll_event(&mut self, is_blocked: bool, cx: &Context<'_>) -> Poll<Queued> {
        if let Some(event) = self.events.pop_front() {
            return Poll::Ready(event);
        }
        if let Some(fault) = &self.ended {
            return Poll::Ready(Event::Closed(fault.clone()).into());
        }
        if self.confirms.is_some()
            && mem::replace(&mut self.reported_blocked, is_blocked) != is_blocked
        {
            return Poll::Ready(Event::Blocked(is_blocked).into());
        }
        match &mut self.waker {
            Some(waker) => waker.clone_from(cx.waker()),
            None => self.waker = Some(cx.waker().clone()),
        }
        Poll::Pending
    }
}
