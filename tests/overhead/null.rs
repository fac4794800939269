//! A transport with no broker behind it: it keeps the prefetch window full, and does nothing else.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::task::{Context, Poll};

use leveret::Handle;
use leveret_core::message::{Bytes, Delivery, Message, Properties};
use leveret_core::port::{
    Answer, BoxFuture, Channel, ConnectOptions, Connection, Event, Fault, Request, Transport,
};
use leveret_core::{FaultKind, PublishId, Settlement, Tag};

static BODY: [u8; 256] = [b'x'; 256];

/// Delivers `messages`, and shuts `service` down once the last of them is acked.
#[derive(Clone)]
pub(crate) struct Null {
    pub(crate) messages: u64,
    pub(crate) service: Handle,
}

impl Transport for Null {
    fn connect(&self, _: ConnectOptions) -> BoxFuture<Result<Arc<dyn Connection>, Fault>> {
        let connection: Arc<dyn Connection> = Arc::new(self.clone());
        Box::pin(async { Ok(connection) })
    }
}

impl Connection for Null {
    fn open_channel(&self) -> BoxFuture<Result<Box<dyn Channel>, Fault>> {
        let channel: Box<dyn Channel> = Box::new(NullChannel {
            null: self.clone(),
            answer: None,
            prefetch_count: 0,
            is_consuming: false,
            delivered: 0,
            acked_up_to: 0,
            acked_ahead: BinaryHeap::new(),
        });
        Box::pin(async { Ok(channel) })
    }

    fn is_open(&self) -> bool {
        true
    }

    fn frame_max(&self) -> usize {
        128 * 1024
    }

    fn close(&self) -> BoxFuture<()> {
        Box::pin(async {})
    }

    fn abort(&self) {}
}

struct NullChannel {
    null: Null,
    answer: Option<Event>,
    prefetch_count: u64,
    is_consuming: bool,
    delivered: u64,
    acked_up_to: u64,
    acked_ahead: BinaryHeap<Reverse<u64>>,
}

impl Channel for NullChannel {
    fn request(&mut self, request: Request) {
        match request {
            Request::Qos { prefetch_count } => self.prefetch_count = prefetch_count.into(),
            Request::Consume { .. } => self.is_consuming = true,
            Request::Cancel => self.is_consuming = false,
            _ => {}
        }
        self.answer = Some(Event::Answered(Answer::Done));
    }

    fn settle(&mut self, settlement: Settlement) {
        let Settlement::Ack { tag: Tag(tag), multiple } = settlement else {
            panic!("every handler acks, yet the service sent {settlement:?}");
        };
        if multiple || tag == self.acked_up_to + 1 {
            self.acked_up_to = tag;
        } else {
            self.acked_ahead.push(Reverse(tag));
        }
        while let Some(&Reverse(next)) = self.acked_ahead.peek()
            && next <= self.acked_up_to + 1
        {
            self.acked_up_to = self.acked_up_to.max(next);
            self.acked_ahead.pop();
        }
        if self.acked_up_to == self.null.messages {
            self.null.service.shutdown();
        }
    }

    fn publish(&mut self, _: PublishId, message: Message, _: bool) {
        panic!("every handler acks, yet the service published to {:?}", message.routing_key);
    }

    fn close(&mut self) {
        self.answer = Some(Event::Closed(Fault::new(FaultKind::Requested, "closed")));
    }

    // No waker is needed: only the caller's own calls make an event, and it polls after them.
    fn poll_event(&mut self, _: &mut Context<'_>) -> Poll<Event> {
        if self.answer.is_some() {
            return self.answer.take().map_or(Poll::Pending, Poll::Ready);
        }
        let acked = self.acked_up_to + self.acked_ahead.len() as u64;
        let allowed = self.null.messages.min(acked + self.prefetch_count);
        if !self.is_consuming || self.delivered >= allowed {
            return Poll::Pending;
        }
        self.delivered += 1;
        // Keys are made from this number. The timestamp is the only wide property that needs no
        // allocation.
        let properties = Properties { timestamp: Some(self.delivered), ..Properties::default() };
        let message = Message { properties, body: Bytes::from_static(&BODY), ..Message::default() };
        let tag = Tag(self.delivered);
        Poll::Ready(Event::Delivered(Delivery { tag, redelivered: false, message }))
    }
}
