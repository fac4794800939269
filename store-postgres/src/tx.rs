//! The transaction that a handler is given.

use std::fmt;
use std::ops::{Deref, DerefMut};

use leveret::Properties;
use leveret::codec::Encode;
use sqlx::{AssertSqlSafe, PgConnection, PgTransaction};

use crate::database::run;
use crate::message::NewRow;
use crate::{Error, OutboxMessage, Store, outbox};

/// A transaction with an outbox. It dereferences to sqlx's connection, so queries run on `&mut **tx`.
///
/// A handler takes it right after its message, and it commits if the handler succeeds. Elsewhere,
/// [`Store::begin`] gives one, and dropping it rolls it back.
///
/// ```
/// use std::time::Duration;
///
/// use leveret::prelude::*;
/// use leveret_postgres::prelude::*;
///
/// async fn reserve(seat: i64, tx: &mut Tx) -> Result<(), Outcome> {
///     sqlx::query("insert into reserved values ($1)").bind(seat).execute(&mut **tx).await?;
///     let release = Publish::to_queue("release", seat).message_id(format!("release-{seat}"));
///     tx.emit(release.after(Duration::from_secs(900)))?;
///     Ok(())
/// }
///
/// async fn pay(seat: i64, tx: &mut Tx) -> Result<(), Outcome> {
///     tx.cancel(&format!("release-{seat}")).await?;
///     Ok(())
/// }
/// ```
pub struct Tx {
    transaction: PgTransaction<'static>,
    store: Store,
    /// The headers of the message that is being handled, for its trace context.
    pub(crate) request: Properties,
    /// They are inserted together, just before the commit.
    pub(crate) rows: Vec<NewRow>,
    /// Whether the commit changes what the relay can send.
    has_cancelled: bool,
    /// How many transactions its connection has committed since it left the pool.
    pub(crate) commits: u32,
}

impl Tx {
    /// `first` is SQL that goes in the same round trip.
    pub(crate) async fn begin(store: &Store, first: &str) -> Result<Self, Error> {
        let sql = AssertSqlSafe(format!("{}; {first}", store.0.settings.begin()));
        let transaction = store.pool().begin_with(sql).await?;
        let (request, rows, has_cancelled, commits) = Default::default();
        Ok(Self { transaction, store: store.clone(), request, rows, has_cancelled, commits })
    }

    /// Sends a message if this transaction commits, and gives its `message-id`. One that has none
    /// is given a UUID. See [`Schedule`](crate::Schedule) for order keys and due times.
    ///
    /// # Errors
    ///
    /// If it could never be sent. The transaction is then as it was.
    pub fn emit<T, C: Encode<T>>(
        &mut self,
        message: impl Into<OutboxMessage<T, C>>,
    ) -> Result<String, Error> {
        let row = message.into().into_row(&self.store.0, &self.request)?;
        let id = row.id.clone();
        self.rows.push(row);
        Ok(id)
    }

    /// Removes the messages with this `message-id` from the outbox, if this transaction commits.
    /// Says `false` if there is none, or if a relay has it and it is too late.
    pub async fn cancel(&mut self, id: &str) -> Result<bool, Error> {
        let was_pending = self.rows.extract_if(.., |row| row.id == id).count() > 0;
        let was_stored = self.store.cancel(&mut self.transaction, id).await?;
        self.has_cancelled |= was_stored;
        Ok(was_pending || was_stored)
    }

    /// Commits, and wakes the relay.
    ///
    /// # Errors
    ///
    /// Also if an earlier statement has failed, where a plain `COMMIT` would roll back in silence.
    /// After a lost connection, it may have committed.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.commit_and_chain().await
    }

    /// If it succeeds, this is a new, empty transaction.
    pub(crate) async fn commit_and_chain(&mut self) -> Result<(), Error> {
        if !self.rows.is_empty() {
            // This fails in a transaction that has been ended by hand, where the insert would commit.
            let check = "/* leveret: check */ SAVEPOINT leveret; RELEASE leveret";
            run(&mut self.transaction, check.into()).await?;
            outbox::insert(&self.store.0.tables, &mut self.transaction, &self.rows).await?;
        }
        // The SAVEPOINT fails in a transaction that has failed, or has been ended by hand. The chain
        // leaves sqlx an empty transaction, which it rolls back when dropped.
        let commit = "SAVEPOINT leveret; COMMIT AND CHAIN";
        let committed = run(&mut self.transaction, commit.into()).await;
        if !self.rows.is_empty() || self.has_cancelled {
            self.store.wake();
        }
        (self.rows, self.has_cancelled, self.commits) = (Vec::new(), false, self.commits + 1);
        committed.map(drop)
    }

    /// It fails only if the connection is lost.
    pub(crate) async fn rollback(self) -> Result<(), Error> {
        Ok(self.transaction.rollback().await?)
    }
}

impl Deref for Tx {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.transaction
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.transaction
    }
}

impl fmt::Debug for Tx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").field("messages", &self.rows.len()).finish_non_exhaustive()
    }
}
