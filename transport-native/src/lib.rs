//! Leveret's own AMQP transport. Services choose it with Leveret's feature `native` and
//! `connection.transport = "native"`.
//!
//! A connection has one thread, which reads the socket and sends heartbeats. Acks and publishes
//! are collected, and whoever next polls a channel writes them all at once. With the feature
//! `tokio`, a connection that is made in a current-thread runtime is mostly read by a task there.
//!
//! # Limits
//!
//! - The agreed `frame_max` is at most 16 MiB, whatever the broker offers.
//! - A connection is ended if 131,072 events wait unread on one of its channels. That is twice the
//!   largest prefetch window.
//! - A return is matched by a CRC-32 of its address, ids and body. Publishes in flight together that
//!   have the same sum are all reported as returned if one of them is.

#![forbid(unsafe_code)]

mod channel;
mod confirms;
mod connection;
mod port;
mod reading;
#[cfg(all(unix, feature = "tokio"))]
mod reading_task;
mod socket;
#[doc(hidden)]
pub mod testing;
mod thread;
#[cfg(feature = "tls")]
mod tls;
mod wire;

use std::sync::Arc;

use leveret_core::port::{BoxFuture, ConnectOptions, Connection, Fault, Transport};

/// Reaches RabbitMQ over TCP, or over TLS with the feature `tls`. It works under any executor.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Native {}

impl Native {
    /// The transport. It holds nothing until it connects.
    #[must_use]
    pub fn new() -> Self {
        Self {}
    }
}

impl Transport for Native {
    fn connect(&self, options: ConnectOptions) -> BoxFuture<Result<Arc<dyn Connection>, Fault>> {
        Box::pin(port::connect(options))
    }
}
