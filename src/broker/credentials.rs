//! Logins that are fetched for each attempt to connect.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use leveret_core::FaultKind;
use leveret_core::port::{BoxFuture, ConnectOptions, Fault, Password};

use crate::base::text;

/// What a [credentials provider](crate::Service::credentials) gives. `Debug` hides the password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    username: String,
    password: Password,
}

impl Credentials {
    /// A user's name and password. An OAuth 2 token goes in the password's place.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: username.into(), password: Password::new(password) }
    }

    pub(crate) fn apply(self, options: &mut ConnectOptions) {
        if let Some(endpoint) = &mut options.endpoint {
            (endpoint.username, endpoint.password) = (self.username, self.password);
        }
    }
}

/// Fetches the credentials for one attempt, and turns an error or a panic into a fault.
pub(crate) type Provider = Arc<dyn Fn() -> BoxFuture<Result<Credentials, Fault>> + Send + Sync>;

pub(crate) fn provider<Fetch, Failure>(
    fetch: impl Fn() -> Fetch + Send + Sync + 'static,
) -> Provider
where
    Fetch: Future<Output = Result<Credentials, Failure>> + Send + 'static,
    Failure: Display,
{
    let fetch = Arc::new(fetch);
    Arc::new(move || {
        let fetch = Arc::clone(&fetch);
        let asking = async move { fetch().await.map_err(|error| text::clipped(&error)) };
        Box::pin(AssertUnwindSafe(asking).catch_unwind().map(|ended| {
            let why = match ended {
                Ok(Ok(credentials)) => return Ok(credentials),
                Ok(Err(error)) => format!("failed: {error}"),
                Err(panic) => format!("panicked: {}", text::of_panic(&*panic)),
            };
            Err(Fault::new(FaultKind::Other, format!("the credentials provider {why}")))
        }))
    })
}
