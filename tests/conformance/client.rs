//! A blocking client with one channel.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::iter::from_fn;
use std::sync::Arc;

use leveret_core::message::{Delivery, Message};
use leveret_core::port::{Answer, Channel, Connection, Event, Fault, Request};
use leveret_core::{Confirm, FaultKind, PublishId, Settlement, Tag};

use crate::fixture::{Fixture, message, text};

pub(crate) struct Client<'a> {
    fixture: &'a Fixture,
    pub(crate) connection: Arc<dyn Connection>,
    pub(crate) channel: Box<dyn Channel>,
    /// Events that came while another kind was awaited.
    pub(crate) unread: VecDeque<Event>,
}

impl<'a> Client<'a> {
    pub(crate) fn on(fixture: &'a Fixture, connection: Arc<dyn Connection>) -> Self {
        let channel = fixture.wait(connection.open_channel()).unwrap();
        let mut client = Self { fixture, connection, channel, unread: VecDeque::new() };
        client.ask(Request::Confirms);
        client
    }

    /// The first event that `pick` accepts, or the fault that closed the channel before one came.
    pub(crate) fn next<T>(&mut self, pick: impl Fn(&Event) -> Option<T>) -> Result<T, Fault> {
        for place in 0.. {
            if place == self.unread.len() {
                self.unread.push_back(self.fixture.wait(poll_fn(|cx| self.channel.poll_event(cx))));
            }
            if let Some(picked) = pick(&self.unread[place]) {
                self.unread.remove(place);
                return Ok(picked);
            }
            if let Event::Closed(fault) = &self.unread[place] {
                return Err(fault.clone());
            }
        }
        unreachable!()
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, wanted: &Event) {
        self.next(|event| (event == wanted).then_some(())).unwrap();
    }

    pub(crate) fn closed(&mut self) -> Fault {
        self.next(|_| None::<()>).unwrap_err()
    }

    #[track_caller]
    pub(crate) fn expect_refusal(&mut self, kind: FaultKind, words: &str) {
        let fault = self.closed();
        assert!(fault.kind() == kind && fault.text().contains(words), "{fault:?} lacks {words:?}");
    }

    #[track_caller]
    pub(crate) fn close(&mut self) {
        self.channel.close();
        assert_eq!(self.closed().kind(), FaultKind::Requested);
    }

    pub(crate) fn try_ask(&mut self, request: Request) -> Result<Answer, Fault> {
        self.channel.request(request);
        self.next(
            |event| if let Event::Answered(answer) = event { Some(answer.clone()) } else { None },
        )
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, request: Request) -> Answer {
        self.try_ask(request).unwrap()
    }

    #[track_caller]
    pub(crate) fn confirm(&mut self) -> (PublishId, Confirm) {
        self.next(|event| {
            if let Event::Confirmed(id, outcome) = *event { Some((id, outcome)) } else { None }
        })
        .unwrap()
    }

    /// Publishes a mandatory message, and waits for its confirm.
    #[track_caller]
    pub(crate) fn publish(&mut self, message: Message) -> Confirm {
        self.channel.publish(PublishId(0), message, true);
        self.confirm().1
    }

    #[track_caller]
    pub(crate) fn put(&mut self, message: Message) {
        assert_eq!(self.publish(message), Confirm::Taken);
    }

    #[track_caller]
    pub(crate) fn fill(&mut self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            self.put(message(queue, body));
        }
    }

    #[track_caller]
    pub(crate) fn consume(&mut self, queue: &str, prefetch_count: u16) {
        self.ask(Request::Qos { prefetch_count });
        self.ask(Request::Consume { queue: queue.into(), no_ack: false });
    }

    #[track_caller]
    pub(crate) fn delivery(&mut self) -> Delivery {
        self.next(|event| {
            if let Event::Delivered(delivery) = event { Some(delivery.clone()) } else { None }
        })
        .unwrap()
    }

    /// The bodies of the next `count` deliveries.
    pub(crate) fn bodies(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| text(&self.delivery().message)).collect()
    }

    pub(crate) fn ack(&mut self, tag: u64, multiple: bool) {
        self.channel.settle(Settlement::Ack { tag: Tag(tag), multiple });
    }

    pub(crate) fn reject(&mut self, tag: Tag, requeue: bool) {
        self.channel.settle(Settlement::Reject { tag, requeue });
    }

    pub(crate) fn get(&mut self, queue: &str) -> Option<Delivery> {
        match self.ask(Request::Get { queue: queue.into() }) {
            Answer::Got(delivery) => delivery.map(|boxed| *boxed),
            other => panic!("basic.get was answered with {other:?}"),
        }
    }

    /// Gets a message as soon as there is one.
    #[track_caller]
    pub(crate) fn take(&mut self, queue: &str) -> Delivery {
        let mut got = None;
        self.fixture.eventually(&format!("{queue} has a message"), || {
            got = self.get(queue);
            got.is_some()
        });
        got.unwrap()
    }

    /// Gets every ready message, and gives the bodies.
    pub(crate) fn drain(&mut self, queue: &str) -> Vec<String> {
        from_fn(|| self.get(queue)).map(|delivery| text(&delivery.message)).collect()
    }

    #[track_caller]
    pub(crate) fn await_ready(&mut self, queue: &str, count: u32) {
        self.fixture.eventually(&format!("{queue} has {count} ready"), || {
            let answer = self.ask(Request::CheckQueue { name: queue.into() });
            matches!(answer, Answer::Queue { ready, .. } if ready == count)
        });
    }
}
