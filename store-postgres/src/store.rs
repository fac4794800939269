//! The store, and its settings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use leveret::Properties;
use leveret::codec::Encode;
use leveret::store::{Clock, Host};
use sqlx::{PgConnection, PgPool};
use tokio::sync::{Notify, Semaphore};

use crate::schema::Tables;
use crate::spare::Spare;
use crate::text::Timestamp;
use crate::watch::Watch;
use crate::{Error, ErrorKind, Identity, OutboxMessage, Tx, outbox};

/// An inbox and an outbox in the database of a pool. Give it to one service, with
/// [`store`](crate::WithStore::store).
///
/// Clones share the store. Make the calls that set it up first, since each gives a new store.
///
/// ```
/// use leveret::Publish;
/// use leveret_postgres::{Error, Store};
///
/// async fn sign_up(store: &Store, name: &str) -> Result<(), Error> {
///     let mut tx = store.pool().begin().await?;
///     sqlx::query("insert into users values ($1)").bind(name).execute(&mut *tx).await?;
///     store.add(&mut tx, Publish::to_queue("welcome", name)).await?;
///     Ok(tx.commit().await?)
/// }
/// ```
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

/// The isolation level of a [`Tx`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they have the names of SQL")]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) schema: Option<String>,
    pub(crate) migrates: bool,
    isolation: Option<Isolation>,
    pub(crate) retention: Duration,
    identities: BTreeMap<String, Identity>,
    default_identity: Identity,
    pub(crate) max_message_bytes: usize,
    pub(crate) relay: leveret_core::relay::Settings,
}

pub(crate) struct Shared {
    pub(crate) pool: PgPool,
    pub(crate) settings: Settings,
    pub(crate) tables: Tables,
    /// The service that it belongs to, while that runs.
    pub(crate) host: Mutex<Option<Arc<Host>>>,
    /// That service's clock. It stays, since the service's other tasks may outlast the store's.
    pub(crate) clock: Mutex<Option<Clock>>,
    /// The queues whose handlers take a transaction.
    pub(crate) queues: Mutex<BTreeSet<String>>,
    /// One for each transaction that handlers may have open.
    pub(crate) permits: Semaphore,
    pub(crate) spare: Spare,
    /// Until then, the inbox's inserts have a `lock_timeout`.
    pub(crate) limits_waits_until: Mutex<Timestamp>,
    pub(crate) watch: Watch,
    /// They wake the relay: after a commit, and after an add whose commit it will not hear of.
    pub(crate) committed: Notify,
    pub(crate) added: Notify,
}

impl Store {
    /// A store with the default settings. It does not connect yet.
    pub fn new(pool: PgPool) -> Self {
        let (lease, poll_interval) = (Duration::from_secs(10), Duration::from_secs(1));
        let settings = Settings {
            schema: None,
            migrates: true,
            isolation: None,
            retention: Duration::from_secs(7 * 24 * 3600),
            identities: BTreeMap::new(),
            default_identity: Identity::default(),
            max_message_bytes: 16 << 20,
            relay: leveret_core::relay::Settings { lease, poll_interval, sends: true },
        };
        Self(Arc::new(Shared::new(pool, settings)))
    }

    /// Keeps the tables in this schema, which is created if it is missing. The name is taken as it
    /// is, with its case. By default they are found by the connection's `search_path`.
    #[must_use]
    pub fn schema(self, name: impl Into<String>) -> Self {
        self.with(|settings| settings.schema = Some(name.into()))
    }

    /// Whether the service runs the [migrations](crate::MIGRATIONS) that are missing as it starts,
    /// which it does by default. If not, a missing one stops it.
    #[must_use]
    pub fn migrate_at_start(self, migrates: bool) -> Self {
        self.with(|settings| settings.migrates = migrates)
    }

    /// The isolation level of each [`Tx`]. By default it is the connection's.
    #[must_use]
    pub fn isolation(self, level: Isolation) -> Self {
        self.with(|settings| settings.isolation = Some(level))
    }

    /// How long the inbox remembers a message. It is 7 days by default, and at least a second.
    #[must_use]
    pub fn retention(self, retention: Duration) -> Self {
        self.with(|settings| settings.retention = retention)
    }

    /// Tells the duplicates on `queue` by this, in place of their `message-id`.
    #[must_use]
    pub fn identity(self, queue: impl Into<String>, identity: Identity) -> Self {
        self.with(|settings| drop(settings.identities.insert(queue.into(), identity)))
    }

    /// The longest body that the outbox takes. Set it to the broker's `max_message_size`, which
    /// like this is 16 MiB by default, and at most 512 MiB.
    #[must_use]
    pub fn max_message_bytes(self, bytes: usize) -> Self {
        self.with(|settings| settings.max_message_bytes = bytes)
    }

    /// Whether this service sends the outbox's messages, which it does by default.
    #[must_use]
    pub fn relay(self, sends: bool) -> Self {
        self.with(|settings| settings.relay.sends = sends)
    }

    /// How often an idle relay looks for messages that other processes have added. It is a second
    /// by default, and at least a millisecond.
    #[must_use]
    pub fn poll_interval(self, interval: Duration) -> Self {
        self.with(|settings| settings.relay.poll_interval = interval)
    }

    /// How long other relays leave alone the messages that this one has claimed. It is 10 seconds
    /// by default, and at least a second.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        self.with(|settings| settings.relay.lease = lease)
    }

    /// The pool that it was given.
    pub fn pool(&self) -> &PgPool {
        &self.0.pool
    }

    /// Begins a [`Tx`] outside a handler. It has no row in the inbox.
    pub async fn begin(&self) -> Result<Tx, Error> {
        Tx::begin(self, "").await
    }

    /// Adds a message to the outbox, in any sqlx transaction, and gives its `message-id`. It is
    /// sent if that commits.
    ///
    /// # Errors
    ///
    /// If it could never be sent, which leaves the transaction as it was, or if the insert fails.
    pub fn add<'a, T, C: Encode<T>, M: Into<OutboxMessage<T, C>>>(
        &'a self,
        transaction: &'a mut PgConnection,
        message: M,
    ) -> impl Future<Output = Result<String, Error>> + Send + use<'a, T, C, M> {
        let row = message.into().into_row(&self.0, &Properties::default());
        async move {
            let row = row?;
            outbox::insert(&self.0.tables, transaction, std::slice::from_ref(&row)).await?;
            self.0.added.notify_one();
            Ok(row.id)
        }
    }

    /// Removes the messages with this `message-id` from the outbox, in any sqlx transaction. Says
    /// `false` if there is none, or if a relay has it and it is too late.
    pub async fn cancel(&self, transaction: &mut PgConnection, id: &str) -> Result<bool, Error> {
        outbox::cancel(&self.0.tables, transaction, id).await
    }

    /// Tells this service's relay that a transaction has committed messages. It would find them
    /// anyway: soon after an [`add`](Self::add), or else at its next poll.
    pub fn wake(&self) {
        self.0.committed.notify_one();
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.settings.clone();
        change(&mut settings);
        Self(Arc::new(Shared::new(self.0.pool.clone(), settings)))
    }
}

/// It leaves out the pool, whose options hold the password.
impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.0.settings).finish()
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let second = Duration::from_secs(1);
        let is_name = |name: &str| (1..=63).contains(&name.len()) && !name.contains('\0');
        let rules = [
            (self.schema.as_deref().is_none_or(is_name), "schema must have 1 to 63 bytes, no NUL"),
            (self.retention >= second, "retention must be at least 1s"),
            (self.max_message_bytes <= 512 << 20, "max_message_bytes must be at most 512 MiB"),
            (self.relay.lease >= second, "lease must be at least 1s"),
            (self.relay.poll_interval >= second / 1000, "poll_interval must be at least 1ms"),
        ];
        let broken = rules.into_iter().find(|&(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| {
            Err(Error::new(ErrorKind::Config, format_args!("the store's {rule}")))
        })
    }

    pub(crate) fn identity(&self, queue: &str) -> &Identity {
        self.identities.get(queue).unwrap_or(&self.default_identity)
    }

    pub(crate) fn queues_with_identity(&self) -> impl Iterator<Item = &String> {
        self.identities.keys()
    }

    pub(crate) fn begin(&self) -> &'static str {
        match self.isolation {
            None => "BEGIN",
            Some(Isolation::ReadCommitted) => "BEGIN ISOLATION LEVEL READ COMMITTED",
            Some(Isolation::RepeatableRead) => "BEGIN ISOLATION LEVEL REPEATABLE READ",
            Some(Isolation::Serializable) => "BEGIN ISOLATION LEVEL SERIALIZABLE",
        }
    }
}

impl Shared {
    fn new(pool: PgPool, settings: Settings) -> Self {
        // One connection is left over, for the relay and for handlers that also use the pool. They
        // could otherwise each hold one connection and wait for a second.
        let permits = Semaphore::new(pool.options().get_max_connections().max(2) as usize - 1);
        let tables = Tables::in_schema(settings.schema.as_deref());
        let (host, clock, queues, limits_waits_until, watch, committed, added) = Default::default();
        Self {
            pool,
            settings,
            tables,
            host,
            clock,
            queues,
            permits,
            spare: Spare::default(),
            limits_waits_until,
            watch,
            committed,
            added,
        }
    }

    pub(crate) fn host(&self) -> Option<Arc<Host>> {
        lock(&self.host).clone()
    }

    /// The service's clock, or the system's if there is no service.
    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::of(lock(&self.clock).as_ref().map_or_else(SystemTime::now, Clock::system_time))
    }

    /// The service's random numbers, or the system's if there is no service.
    pub(crate) fn random(&self) -> [u64; 2] {
        let clock = lock(&self.clock);
        [0, 1].map(|n| clock.as_ref().map_or_else(|| RandomState::new().hash_one(n), Clock::random))
    }
}

/// No code of a user runs under these locks, so a poisoned one says no more than the panic did.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
