use super::given::{Section, setters};

/// How much a queue, each of its retry buckets and its dead-letter queue may hold. A full one
/// refuses new messages and never drops old ones.
///
/// ```
/// use leveret::config::{Limit, Retention};
///
/// let retention = Retention::new()
///     .main(Limit::new().messages(100_000).bytes(1 << 30))
///     .retry_bucket(Limit::new().messages(10_000));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Retention(pub(super) Section);

impl Retention {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The limit of the queue itself.
        main(limit: Limit) => limit.0;
        /// The limit of each retry bucket.
        retry_bucket(limit: Limit) => limit.0;
        /// The limit of the dead-letter queue.
        dead_letter(limit: Limit) => limit.0;
    }
}

/// A bound on the messages that wait in one queue. See [`Retention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Limit(Section);

impl Limit {
    /// No bound.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The most messages.
        messages(count: i64);
        /// The most bytes in all their bodies.
        bytes(total: i64);
    }
}
