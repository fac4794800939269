//! The functions that can stand in for [`Middleware`].

use std::marker::PhantomData;

use super::{Middleware, Next};
use crate::handler::{Context, Itself, MissingState, Outcome, State, States};

/// A [`Middleware`], or an `async fn` that can be one.
///
/// The function takes up to four [`State`]s, then `&Context` and [`Next`]. It returns an
/// [`Outcome`], or a `Result` of one whose error becomes an outcome as a handler's does. `Shape`
/// only tells these forms apart, and is inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not middleware",
    label = "not middleware",
    note = "middleware is an `async fn(state: State<S>, .., cx: &Context, next: Next<'_>) -> Outcome`, where the states are optional and the outcome may be in a `Result`",
    note = "its future must be `Send`; in place of a closure, implement `Middleware`"
)]
pub trait IntoMiddleware<Shape>: Send + 'static {
    /// The middleware that it becomes.
    type Middleware: Middleware;

    #[doc(hidden)]
    fn into_middleware(self, states: &States) -> Result<Self::Middleware, MissingState>;
}

impl<M: Middleware> IntoMiddleware<Itself> for M {
    type Middleware = Self;

    fn into_middleware(self, _: &States) -> Result<Self, MissingState> {
        Ok(self)
    }
}

/// What a function may return. `()` is not among them, or a stray semicolon would ack failures.
pub trait Decision {
    fn outcome(self) -> Outcome;
}

impl Decision for Outcome {
    fn outcome(self) -> Outcome {
        self
    }
}

impl<E: Into<Outcome>> Decision for Result<Outcome, E> {
    fn outcome(self) -> Outcome {
        self.unwrap_or_else(Into::into)
    }
}

/// Names the future of an `async fn` for one lifetime of its arguments, which `Fn` alone cannot.
pub trait Surrounds<'a, Shared> {
    type Future: Future<Output: Decision> + Send;

    fn call(&self, states: Shared, cx: &'a Context, next: Next<'a>) -> Self::Future;
}

/// A function with its states.
pub struct Function<F, Shared>(F, Shared);

impl<F, Shared> Middleware for Function<F, Shared>
where
    F: for<'a> Surrounds<'a, Shared> + Send + Sync + 'static,
    Shared: Clone + Send + Sync + 'static,
{
    async fn around(&self, cx: &Context, next: Next<'_>) -> Outcome {
        self.0.call(self.1.clone(), cx, next).await.outcome()
    }
}

/// The shape of a function that takes these states.
pub struct Taking<Shared>(PhantomData<Shared>);

macro_rules! functions_are_middleware {
    ($($S:ident $s:ident),*) => {
        impl<'a, F, Fut, $($S),*> Surrounds<'a, ($(State<$S>,)*)> for F
        where
            F: Fn($(State<$S>,)* &'a Context, Next<'a>) -> Fut,
            Fut: Future<Output: Decision> + Send,
        {
            type Future = Fut;

            fn call(&self, ($($s,)*): ($(State<$S>,)*), cx: &'a Context, next: Next<'a>) -> Fut {
                self($($s,)* cx, next)
            }
        }

        impl<F, $($S: Send + Sync + 'static),*> IntoMiddleware<Taking<($($S,)*)>> for F
        where
            F: for<'a> Surrounds<'a, ($(State<$S>,)*)> + Send + Sync + 'static,
        {
            type Middleware = Function<F, ($(State<$S>,)*)>;

            fn into_middleware(self, _states: &States) -> Result<Self::Middleware, MissingState> {
                Ok(Function(self, ($(_states.get::<$S>()?,)*)))
            }
        }
    };
}

functions_are_middleware!();
functions_are_middleware!(A a);
functions_are_middleware!(A a, B b);
functions_are_middleware!(A a, B b, C c);
functions_are_middleware!(A a, B b, C c, D d);
