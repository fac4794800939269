//! RabbitMQ consumers that lose nothing, run fast, and can be put through thousands of seeded
//! broker failures in `cargo test`.
//!
//! You write `async fn` handlers. Leveret looks after the prefetch window, concurrency, acks,
//! retries, dead letters, recovery and shutdown.
//!
//! ```no_run
//! use leveret::prelude::*;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Deserialize)]
//! struct Order { id: u64 }
//!
//! #[derive(Serialize)]
//! struct Receipt { order_id: u64 }
//!
//! #[subscriber("orders", reply = "receipts")]
//! async fn place(order: Order, cx: &Context) -> Result<Receipt, std::io::Error> {
//!     println!("order {} for {:?}", order.id, cx.header_text("tenant"));
//!     Ok(Receipt { order_id: order.id })
//! }
//!
//! fn main() -> Result<(), leveret::Error> {
//!     Service::new(Config::from_file("leveret.toml")?).subscribe(place).run()
//! }
//! ```
//!
//! Start from [`Service`], [`Subscriber`] and [`Outcome`]. The crate `leveret-sim` runs the same
//! service in a deterministic simulator. Logs go to [`tracing`](https://docs.rs/tracing).
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `lapin` | yes | the default transport; with it or `native`, `Service::serve` |
//! | `native` | no | a faster transport, for `connection.transport = "native"` |
//! | `smol` | yes | `runtime::Smol`; with a transport and `signals`, `Service::run` |
//! | `signals` | yes | shutdown on SIGINT and SIGTERM |
//! | `macros` | yes | `#[subscriber]` |
//! | `tls` | yes | `amqps://`, through rustls and ring; it turns `lapin` on |
//! | `tokio` | no | `runtime::Tokio` |
//! | `http` | no | probes and metrics over HTTP |
//! | `metrics` | no | counters, gauges and histograms through the `metrics` facade |
//! | `opentelemetry` | no | spans that continue the message's trace |
//! | `asyncapi` | no | the service's contract, as an AsyncAPI document |
//! | `testing` | no | `TestContext`; `leveret-sim` turns it on |
//! | `msgpack`, `cbor`, `protobuf` | no | those codecs |
//! | `zstd` | no | bodies with that `content-encoding`, beside gzip and deflate |

#![forbid(unsafe_code)]

// The modules are layers. Each imports only from those above it here, which a test checks.
mod base;

pub mod codec;

mod broker;

pub mod config;

mod observe;

mod publisher;

mod handler;

mod driver;

mod service;

#[doc(hidden)]
pub use base::file_format;
pub use base::{Error, ErrorKind};
pub use broker::credentials::Credentials;
pub use config::{Config, ConfigError};
pub use handler::middleware::{IntoMiddleware, Middleware, Next};
pub use handler::{
    Context, Emit, Encoder, Handler, IntoHandler, IntoOutcome, Outcome, OutcomeKind, Permanent,
    PublishPolicy, Reply, State,
};
pub use leveret_core::Time;
pub use leveret_core::message::{Bytes, Message, Properties, Table, Value, short_string};
#[cfg(feature = "macros")]
pub use leveret_macros::subscriber;
#[doc(hidden)]
pub use observe::observer;
pub use observe::snapshot::{Report, Snapshot};
pub use observe::{recording, snapshot};
pub use publisher::{Confirmation, Publish, PublishError, PublishErrorKind, Publisher};
#[cfg(feature = "asyncapi")]
pub use service::asyncapi::AsyncApi;
pub use service::subscriber::{Batch, IntoSubscription, Subscriber, Subscription};
#[cfg(feature = "testing")]
pub use service::test_context::TestContext;
pub use service::{Handle, IntoTask, PublisherBuilder, QueueHandle, Service, TaskContext};
#[doc(hidden)]
pub use service::{inspect, macro_support, store};

/// Executors to run handlers on.
pub mod runtime {
    pub use leveret_core::port::Runtime;
    #[cfg(feature = "smol")]
    pub use leveret_smol::Smol;
    #[cfg(feature = "tokio")]
    pub use leveret_tokio::Tokio;
}

/// What most services import.
pub mod prelude {
    #[cfg(feature = "macros")]
    pub use leveret_macros::subscriber;

    pub use crate::{
        Batch, Config, Context, Emit, Next, Outcome, Permanent, Publish, Publisher, Reply, Service,
        State, Subscriber, TaskContext,
    };
}

/// Makes doc tests of the manual's Rust.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[cfg(feature = "asyncapi")]
    #[doc = include_str!("../docs/asyncapi.md")]
    struct AsyncApi;
    #[doc = include_str!("../docs/delays.md")]
    struct Delays;
    #[doc = include_str!("../docs/tenants-and-broadcasts.md")]
    struct TenantsAndBroadcasts;
    #[doc = include_str!("../docs/config.md")]
    struct Config;
    #[doc = include_str!("../docs/from-lapin.md")]
    struct FromLapin;
    #[doc = include_str!("../docs/handlers.md")]
    struct Handlers;
    #[doc = include_str!("../docs/outcomes.md")]
    struct Outcomes;
    #[doc = include_str!("../docs/observing.md")]
    struct Observing;
    #[doc = include_str!("../docs/operating.md")]
    struct Operating;
    #[doc = include_str!("../docs/publishing.md")]
    struct Publishing;
    #[doc = include_str!("../docs/tasks.md")]
    struct Tasks;
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
}
