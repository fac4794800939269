//! Middleware without its types, in order.

use std::pin::Pin;
use std::sync::Arc;

use bytes::BytesMut;

use super::batch::Place;
use super::{Innermost, IntoMiddleware, Middleware, Next};
use crate::handler::{Context, MissingState, Outcome, States};

pub(crate) type Pinned<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(crate) trait AnyMiddleware: Send + Sync {
    fn around<'a>(&'a self, cx: &'a Context, next: Next<'a>) -> Pinned<'a, Outcome>;
}

/// A wrapper, so that no middleware has two methods of one name.
struct Erased<M>(M);

impl<M: Middleware> AnyMiddleware for Erased<M> {
    fn around<'a>(&'a self, cx: &'a Context, next: Next<'a>) -> Pinned<'a, Outcome> {
        Box::pin(self.0.around(cx, next))
    }
}

/// Where the innermost middleware's [`Next`] leads.
pub(super) enum Endpoint<'a> {
    Handler(&'a dyn Innermost, &'a mut BytesMut),
    Batch(Place),
}

type Factory = Box<dyn FnOnce(&States) -> Result<Arc<dyn AnyMiddleware>, MissingState> + Send>;

/// Middleware that waits for the service's state, outermost first.
#[derive(Default)]
pub(crate) struct Stack(Vec<Factory>);

impl Stack {
    pub(crate) fn push<Shape>(&mut self, middleware: impl IntoMiddleware<Shape>) {
        self.0.push(Box::new(|states| Ok(Arc::new(Erased(middleware.into_middleware(states)?)))));
    }

    /// Gives each its state, and puts them inside `outer`.
    pub(crate) fn inside(self, outer: &Chain, states: &States) -> Result<Chain, MissingState> {
        let own = self.0.into_iter().map(|factory| factory(states));
        let all: Result<_, _> = outer.0.iter().cloned().map(Ok).chain(own).collect();
        all.map(Chain).map_err(|MissingState(why)| {
            MissingState(why.replacen("its handler", "its middleware", 1))
        })
    }
}

/// Middleware that is ready to run, outermost first.
#[derive(Clone, Default)]
pub(crate) struct Chain(pub(crate) Vec<Arc<dyn AnyMiddleware>>);
