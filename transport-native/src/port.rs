//! The port's [`Connection`] and [`Channel`].

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use leveret_core::message::{Message, is_short_string};
use leveret_core::port::{
    BoxFuture, Channel, ConnectOptions, Connection, Event, Fault, Password, Request,
};
use leveret_core::{FaultKind, PublishId, Settlement};

use crate::channel::{ChannelState, Queued};
use crate::connection::ConnectionState;
use crate::socket::Shared;
use crate::wire::{ChannelId, Output};

/// Shuts the socket when dropped. A connection and its channels share one.
struct Owner(Arc<Shared>);

struct NativeConnection(Arc<Owner>);

struct NativeChannel {
    owner: Arc<Owner>,
    id: ChannelId,
    /// No body is kept until the caller sets this or asks for messages.
    max_body_bytes: u64,
    /// Why it has ended, once that has been polled. Its id may then be another channel's.
    closed: Option<Fault>,
}

pub(crate) async fn connect(options: ConnectOptions) -> Result<Arc<dyn Connection>, Fault> {
    let Some(endpoint) = options.endpoint else {
        return Err(Fault::new(FaultKind::Other, "no broker's URL was given"));
    };
    if !is_short_string(&endpoint.vhost) {
        return Err(Fault::new(FaultKind::Other, "the vhost is over 255 bytes, or holds a NUL"));
    }
    let (state, opened) = ConnectionState::new(endpoint.clone(), options.heartbeat, &options.name);
    let shared = crate::thread::start(state, endpoint);
    let owner =
        Owner(shared.map_err(|error| Fault::new(FaultKind::Disconnected, error.to_string()))?);
    opened.await.map_err(|_| owner.fault())?;
    #[cfg(all(unix, feature = "tokio"))]
    crate::reading_task::start(&owner.0);
    Ok(Arc::new(NativeConnection(Arc::new(owner))))
}

impl Owner {
    fn fault(&self) -> Fault {
        self.0.lock().state.fault()
    }

    fn abort(&self) {
        let fault = Fault::new(FaultKind::Disconnected, "the socket was shut from this side");
        self.0.change(|locked| locked.state.end(fault));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.abort();
    }
}

impl NativeConnection {
    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl Connection for NativeConnection {
    fn open_channel(&self) -> BoxFuture<Result<Box<dyn Channel>, Fault>> {
        let id = self.shared().lock().state.open_channel();
        let channel = id.map(|id| NativeChannel {
            owner: self.0.clone(),
            id,
            max_body_bytes: u64::MAX,
            closed: None,
        });
        Box::pin(async move {
            let mut channel = channel?;
            channel.apply_limit(0);
            match poll_fn(|cx| channel.poll_event(cx)).await {
                Event::Closed(fault) => Err(fault),
                _ => Ok(Box::new(channel) as Box<dyn Channel>),
            }
        })
    }

    fn is_open(&self) -> bool {
        self.shared().lock().state.is_open()
    }

    fn frame_max(&self) -> usize {
        self.shared().lock().state.tuning.frame_max as usize
    }

    fn channel_max(&self) -> Option<u16> {
        Some(self.shared().lock().state.tuning.channel_max)
    }

    fn update_secret(&self, secret: Password) -> BoxFuture<Result<(), Fault>> {
        let answered = self.shared().change(|locked| locked.state.update_secret(secret.expose()));
        let owner = self.0.clone();
        Box::pin(async move { answered.await.map_err(|_| owner.fault()) })
    }

    fn close(&self) -> BoxFuture<()> {
        let (ended, owner) = (self.shared().change(|locked| locked.state.close()), self.0.clone());
        Box::pin(async move {
            let _ = ended.await;
            drop(owner);
        })
    }

    fn abort(&self) {
        self.0.abort();
    }
}

impl NativeChannel {
    fn apply_limit(&self, max_bytes: u64) {
        if self.closed.is_none() {
            self.owner.0.limits().insert(self.id, max_bytes);
        }
    }

    /// What the call sends waits for the next poll.
    fn with(&self, call: impl FnOnce(&mut ChannelState, &mut Output)) {
        if self.closed.is_none() {
            self.owner.0.lock().state.with_channel(self.id, call);
        }
    }

    /// Closes the channel if it is open, and frees its id as soon as the broker has too.
    fn release(&self) {
        // Nobody would read what is still on its way.
        self.apply_limit(0);
        self.with(|channel, output| {
            channel.close(output);
            channel.is_released = true;
        });
        self.owner.0.lock().flush();
    }
}

impl Channel for NativeChannel {
    fn request(&mut self, request: Request) {
        if matches!(request, Request::Consume { .. } | Request::Get { .. }) {
            self.apply_limit(self.max_body_bytes);
        }
        self.with(|channel, output| channel.request(&request, output));
    }

    fn limit_bodies(&mut self, max_bytes: u64) {
        self.max_body_bytes = max_bytes;
        self.apply_limit(max_bytes);
    }

    fn refuse_streams(&mut self) {
        self.with(|channel, _| {
            channel.consumer_arguments = [("x-priority".into(), 0_i32.into())].into()
        });
    }

    fn settle(&mut self, settlement: Settlement) {
        self.with(|channel, output| channel.settle(settlement, output));
    }

    fn publish(&mut self, id: PublishId, message: Message, mandatory: bool) {
        self.with(|channel, output| channel.publish(id, &message, mandatory, output));
    }

    fn close(&mut self) {
        self.with(ChannelState::close);
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        if let Some(fault) = &self.closed {
            return Poll::Ready(Event::Closed(fault.clone()));
        }
        let mut locked = self.owner.0.lock();
        locked.flush();
        let polled = locked.state.poll_event(self.id, cx);
        drop(locked);
        if let Poll::Ready(Queued::Other(event)) = &polled
            && let Event::Closed(fault) = &**event
        {
            self.release();
            self.closed = Some(fault.clone());
        }
        polled.map(Queued::into_event)
    }
}

impl Drop for NativeChannel {
    fn drop(&mut self) {
        self.release();
    }
}
