use leveret_core::message::Value;

use super::given::Section;

/// A route from an exchange to a managed queue. The exchange is declared too, as durable, except
/// that the broker's own `amq.*` exchanges are only checked.
///
/// ```
/// use leveret::config::{Binding, Queue};
///
/// let queue = Queue::new("orders")
///     .binding(Binding::topic("shop", "order.*"))
///     .binding(Binding::headers("imports").argument("x-match", "all").argument("kind", "order"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Binding(pub(super) Section);

impl Binding {
    /// A binding to an exchange of any kind, such as a plugin's `x-consistent-hash`.
    pub fn new(exchange: impl Into<String>, kind: impl Into<String>) -> Self {
        Self(Section::default().with("exchange", exchange.into()).with("kind", kind.into()))
    }

    /// The messages of a direct exchange whose routing key is `key`.
    pub fn direct(exchange: impl Into<String>, key: impl Into<String>) -> Self {
        Self::new(exchange, "direct").key(key)
    }

    /// The messages of a topic exchange whose routing key matches `pattern`.
    pub fn topic(exchange: impl Into<String>, pattern: impl Into<String>) -> Self {
        Self::new(exchange, "topic").key(pattern)
    }

    /// Every message of a fanout exchange.
    pub fn fanout(exchange: impl Into<String>) -> Self {
        Self::new(exchange, "fanout")
    }

    /// The messages of a headers exchange that match this binding's [arguments](Self::argument).
    pub fn headers(exchange: impl Into<String>) -> Self {
        Self::new(exchange, "headers")
    }

    /// The routing key or pattern.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self(self.0.with("key", key.into()))
    }

    /// Adds an argument of the binding, for a headers or plugin exchange to match by.
    pub fn argument(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Self(self.0.with_inner("arguments", &name.into(), value.into()))
    }

    /// Adds an argument of the exchange, such as `alternate-exchange` or `x-delayed-type`.
    pub fn exchange_argument(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Self(self.0.with_inner("exchange_arguments", &name.into(), value.into()))
    }
}
