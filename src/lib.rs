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
//! | `lapin` | yes | the transport to RabbitMQ, and `Service::serve` |
//! | `smol` | yes | `runtime::Smol`; with `lapin` and `signals`, `Service::run` |
//! | `signals` | yes | shutdown on SIGINT and SIGTERM |
//! | `macros` | yes | `#[subscriber]` |
//! | `tls` | yes | `amqps://`, through rustls and ring; it turns `lapin` on |
//! | `tokio` | no | `runtime::Tokio` |
//! | `metrics` | no | counters, gauges and histograms through the `metrics` facade |
//! | `opentelemetry` | no | delivery spans that continue the message's trace |
//! | `msgpack`, `cbor` | no | those codecs |

#![forbid(unsafe_code)]

pub mod codec;
pub mod config;
mod context;
mod control;
mod copy;
mod credentials;
mod driver;
mod error;
mod handle;
mod handler;
mod header;
#[doc(hidden)]
pub mod inspect;
#[doc(hidden)]
pub mod macro_support;
mod middleware;
mod outcome;
#[doc(hidden)]
pub mod probe;
mod publisher;
pub mod recording;
mod reply;
#[doc(hidden)]
pub mod sealed;
mod service;
#[cfg(feature = "signals")]
mod signals;
pub mod snapshot;
mod state;
mod subscriber;
mod telemetry;
mod text;
mod topology;

pub use config::{Config, ConfigError};
pub use context::Context;
pub use control::QueueHandle;
pub use credentials::Credentials;
pub use error::{Error, ErrorKind};
pub use handle::Handle;
pub use handler::{Handler, IntoHandler};
pub use leveret_core::Time;
pub use leveret_core::message::{Bytes, Message, Properties, Table, Value};
#[cfg(feature = "macros")]
pub use leveret_macros::subscriber;
pub use middleware::{IntoMiddleware, Middleware, Next, OutcomeKind};
pub use outcome::{IntoOutcome, Outcome, Permanent};
pub use publisher::{
    Confirmation, Emit, Publish, PublishError, PublishErrorKind, Publisher, PublisherBuilder,
};
pub use reply::{Encoder, PublishPolicy, Reply};
pub use service::Service;
pub use snapshot::{Report, Snapshot};
pub use state::State;
pub use subscriber::{Batch, IntoSubscription, Subscriber, Subscription};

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
        State, Subscriber,
    };
}

/// Makes doc tests of the manual's Rust.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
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
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
}
