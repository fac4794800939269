//! A transactional inbox and outbox for [Leveret](leveret), on PostgreSQL and your own sqlx pool.
//!
//! A handler that takes `&mut Tx` has each message's effect exactly once. Its writes, the record
//! that the message was handled, and the messages that it sends all commit together.
//!
//! ```no_run
//! use leveret::prelude::*;
//! use leveret_postgres::prelude::*;
//!
//! #[subscriber("orders")]
//! async fn place(order_id: i64, tx: &mut Tx) -> Result<(), Outcome> {
//!     sqlx::query("insert into orders values ($1)").bind(order_id).execute(&mut **tx).await?;
//!     tx.emit(Publish::to_exchange("shop", "order.placed", order_id).ordered_by(order_id))?;
//!     Ok(())
//! }
//!
//! fn service(config: Config, pool: sqlx::PgPool) -> Service {
//!     Service::new(config).store(Store::new(pool)).subscribe(place)
//! }
//! ```
//!
//! Start from [`Store`] and [`Tx`]. `docs/postgres.md` in Leveret's repository is the manual.

#![forbid(unsafe_code)]

mod backlog;
mod database;
mod error;
mod identity;
mod inbox;
mod message;
mod outbox;
mod properties;
mod relay;
mod schema;
mod service;
mod spare;
mod store;
mod text;
mod tx;
mod watch;

pub use backlog::{FailingMessage, Selection, Status};
pub use error::{Error, ErrorKind};
pub use identity::Identity;
pub use message::{OutboxMessage, Schedule};
pub use schema::{MIGRATIONS, Migration};
pub use service::WithStore;
pub use store::{Isolation, Store};
pub use tx::Tx;

/// What most services import.
pub mod prelude {
    pub use crate::{Schedule, Store, Tx, WithStore};
}

/// Makes doc tests of the manual's Rust.
#[cfg(doctest)]
#[doc = include_str!("../../docs/postgres.md")]
struct Manual;
