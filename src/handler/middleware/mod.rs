//! Code that runs around handlers.

mod batch;
mod chain;
mod function;
mod layered;

use std::fmt;
use std::sync::Arc;

pub(crate) use chain::{Chain, Pinned, Stack};
pub use function::IntoMiddleware;
pub(crate) use layered::{Inner, Innermost, InnermostBatch, Layered};

use self::chain::{AnyMiddleware, Endpoint};
use super::{Context, Outcome};

/// Runs around the handling of each message, from before its body is decoded.
///
/// An `async fn` need not implement it: see [`IntoMiddleware`]. Implement it for middleware with
/// fields.
///
/// ```
/// use leveret::{Config, Context, Middleware, Next, Outcome, Service};
///
/// struct Require(&'static str);
///
/// impl Middleware for Require {
///     async fn around(&self, cx: &Context, next: Next<'_>) -> Outcome {
///         match cx.header(self.0) {
///             Some(_) => next.run().await,
///             None => Outcome::dead_letter(format!("no header {}", self.0)),
///         }
///     }
/// }
///
/// let service = Service::new(Config::new()).middleware(Require("tenant"));
/// ```
pub trait Middleware: Send + Sync + 'static {
    /// Decides the message's outcome, with or without `next`. A panic or a timeout, here or further
    /// in, drops this future and is a retry.
    fn around(&self, cx: &Context, next: Next<'_>) -> impl Future<Output = Outcome> + Send;
}

/// The rest of the middleware, then the decoding and the handler.
///
/// Running it uses it up, so a handler cannot run twice for one try:
///
/// ```compile_fail,E0382
/// async fn twice(_: &leveret::Context, next: leveret::Next<'_>) -> leveret::Outcome {
///     let _ = next.run().await;
///     next.run().await
/// }
/// ```
pub struct Next<'a> {
    cx: &'a Context,
    rest: &'a [Arc<dyn AnyMiddleware>],
    endpoint: Endpoint<'a>,
}

impl<'a> Next<'a> {
    /// Runs the rest, and gives its outcome. Nothing is acked or published until the outermost
    /// middleware has returned.
    pub async fn run(self) -> Outcome {
        let Self { cx, rest, endpoint } = self;
        match (rest.split_first(), endpoint) {
            (Some((first, rest)), endpoint) => first.around(cx, Next { cx, rest, endpoint }).await,
            (None, Endpoint::Handler(handler, buffer)) => handler.handle_one(cx, buffer).await,
            (None, Endpoint::Batch(place)) => place.join(cx).await,
        }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").field("middleware", &self.rest.len()).finish_non_exhaustive()
    }
}
