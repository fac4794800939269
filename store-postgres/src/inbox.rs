//! Runs a job in a transaction whose first statement records its messages.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::time::Duration;

use futures_lite::future::or;
use leveret::store::{
    Call, Transaction, Transactor, Waiting, messages_of, postponed, start_paused,
};
use leveret::{Context, Handle, Outcome, OutcomeKind};
use sqlx::Row;
use tokio::sync::SemaphorePermit;

use crate::database::{last, run};
use crate::error::{Fault, tells_of_conflict, tells_of_earlier_failure};
use crate::message::NewRow;
use crate::store::{Shared, lock};
use crate::text::{list, literal, restored};
use crate::{Error, Store, Tx};

/// How often a job is run again at once, before a failure spends an attempt. Each conflict means
/// that another transaction got through. A message can itself be what kills its connection.
const CONFLICTS: u32 = 100;
const LOST_CONNECTIONS: u32 = 10;
/// How many failures in a row to begin a transaction make an outage.
const FAILED_BEGINS: u32 = 3;

/// The state through which handlers get their transactions.
pub struct Inbox(pub(crate) Store, pub(crate) Handle);

#[doc(hidden)]
impl Transaction for Tx {
    type Transactor = Inbox;
}

impl Transactor for Inbox {
    fn on_subscribed(&self, queue: &str) {
        lock(&self.0.0.queues).insert(queue.into());
        start_paused(&self.1, queue);
    }

    fn run<'a>(
        &'a self,
        deliveries: &'a [&'a Context],
        call: Call<'a>,
    ) -> Pin<Box<dyn Future<Output = Vec<Outcome>> + Send + 'a>> {
        let member = |&cx: &&'a Context| match self.0.0.settings.identity(cx.queue()).of(cx) {
            Ok(identity) => Member { cx, identity, outcome: None },
            Err(refusal) => Member { cx, identity: String::new(), outcome: Some(refusal) },
        };
        let members = deliveries.iter().map(member).collect();
        Box::pin(Job { store: &self.0, call, members, permit: None, conflicts: 0, losses: 0 }.run())
    }
}

/// A statement that records messages. Every transaction inserts in the order of the identities, so
/// that two batches cannot deadlock.
pub(crate) fn record(store: &Shared, queue: &str, identities: &BTreeSet<&str>) -> String {
    let (queue, now) = (literal(queue), store.now());
    let expires = now.saturating_add(store.settings.retention);
    let times = format!("'{}', '{}'", now.rfc3339(), expires.rfc3339());
    let rows = identities.iter().map(|id| format!("({queue}, {}, {times})", literal(id)));
    let inbox = &store.tables.inbox;
    format!("INSERT INTO {inbox} (queue, identity, handled_at, expires_at) VALUES {}", list(rows))
}

struct Member<'a> {
    cx: &'a Context,
    identity: String,
    outcome: Option<Outcome>,
}

/// One message, or one batch. It goes on until each member has its outcome.
///
/// The writes of a batch cannot be told apart by member. So if any member fails, all is rolled
/// back, and the others are run again without it.
struct Job<'a> {
    store: &'a Store,
    call: Call<'a>,
    members: Vec<Member<'a>>,
    permit: Option<SemaphorePermit<'a>>,
    conflicts: u32,
    losses: u32,
}

/// No transaction can be begun for now, and the queue has been paused or is stopping.
struct Outage;

/// An insert that is dropped while it waits for another transaction's row keeps its connection until
/// that has ended. Each later try would lose one more, so for a time their waits are limited.
struct Unfinished<'a>(&'a Shared);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let until = self.0.now().saturating_add(Duration::from_secs(600));
        *lock(&self.0.limits_waits_until) = until;
    }
}

impl<'a> Job<'a> {
    async fn run(mut self) -> Vec<Outcome> {
        while let Some(&first) = self.open().first() {
            let mut waiting = Waiting::new(self.members[first].cx);
            let begun = self.begin().await;
            waiting.end_wait();
            let ended = match begun {
                Ok(Some(tx)) => self.handle(tx).await,
                Ok(None) => Ok(()),
                Err(outage) => Err(outage),
            };
            waiting.end();
            if ended.is_err() {
                break;
            }
        }
        self.members.into_iter().map(|it| it.outcome.unwrap_or_else(postponed)).collect()
    }

    /// The places of the members that have no outcome, but for later copies of one message.
    fn open(&self) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        let is_open = |&at: &usize| {
            let member = &self.members[at];
            member.outcome.is_none() && seen.insert(&member.identity)
        };
        (0..self.members.len()).filter(is_open).collect()
    }

    /// Begins a transaction that has recorded every open member, and acks those that the inbox has
    /// already. There is none if all were duplicates.
    async fn begin(&mut self) -> Result<Option<Tx>, Outage> {
        let (store, mut failures) = (&*self.store.0, 0);
        let permit = self.permit.take();
        let admitted =
            async { if permit.is_some() { permit } else { store.permits.acquire().await.ok() } };
        self.permit = Some(or(store.watch.outage(), admitted).await.ok_or(Outage)?);
        loop {
            let trying = async {
                let unfinished = Unfinished(store);
                let begun = self.try_to_begin().await;
                std::mem::forget(unfinished);
                Some(begun)
            };
            let error = match or(store.watch.outage(), trying).await.ok_or(Outage)? {
                Ok(tx) => return Ok(tx),
                Err(error) => error,
            };
            failures += u32::from(!matches!(error.fault(), Fault::Conflict | Fault::Slow));
            if error.fault() == Fault::Outage || failures == FAILED_BEGINS {
                store.on_outage(&error);
                return Err(Outage);
            }
            // Another transaction has one of these messages, and is slow to end.
            if failures == 0 && !self.may_rerun(Fault::Conflict) {
                return Err(Outage);
            }
        }
    }

    async fn try_to_begin(&mut self) -> Result<Option<Tx>, Error> {
        let open = self.open();
        let cx = self.members[open[0]].cx;
        let identities = open.iter().map(|&at| &*self.members[at].identity).collect();
        let insert = record(&self.store.0, cx.queue(), &identities);
        let limits_wait = self.store.0.now() < *lock(&self.store.0.limits_waits_until);

        // The insert of one message shares a round trip with the BEGIN, which can only give an error.
        if open.len() == 1 && !limits_wait {
            return match Self::begin_with(self.store, &insert).await {
                Err(error) if error.fault() == Fault::Duplicate => {
                    self.ack_as_duplicates(|_| true);
                    Ok(None)
                }
                begun => begun.map(Some),
            };
        }
        let mut tx = Tx::begin(self.store, "").await?;
        let mut restore = None;
        if limits_wait {
            let limit = "/* leveret: limit */ SHOW lock_timeout; SET LOCAL lock_timeout = '1s'";
            let own = literal(last(&mut run(&mut tx, limit.into()).await?)?.try_get(0)?);
            restore = Some(format!("/* leveret: limit */ SET LOCAL lock_timeout = {own}"));
        }
        let rows = run(&mut tx, insert + " ON CONFLICT DO NOTHING RETURNING identity").await?;
        if let Some(restore) = restore {
            run(&mut tx, restore).await?;
        }
        let new = rows.iter().map(|row| row.try_get(0).map(restored));
        let new = new.collect::<Result<BTreeSet<_>, _>>()?;
        self.ack_as_duplicates(|identity| !new.contains(identity));
        Ok((!new.is_empty()).then_some(tx))
    }

    /// Runs `first` in a new transaction, on the last job's connection if that is on offer.
    async fn begin_with(store: &Store, first: &str) -> Result<Tx, Error> {
        let Some(mut tx) = store.0.spare.take() else { return Tx::begin(store, first).await };
        // The chained transaction has the last one's settings, and the time at which its commit began.
        run(&mut tx, format!("ROLLBACK; {}; {first}", store.0.settings.begin())).await?;
        Ok(tx)
    }

    async fn handle(&mut self, mut tx: Tx) -> Result<(), Outage> {
        let open = self.open();
        let deliveries: Vec<_> = open.iter().map(|&at| self.members[at].cx).collect();
        tx.request.headers.clone_from(&deliveries[0].properties().headers);
        let outcomes = self.call.run(&deliveries, &mut tx).await;

        let mut failures = Vec::new();
        for (&at, outcome) in open.iter().zip(outcomes) {
            match outcome {
                Some(success) if success.kind() == OutcomeKind::Ack => {
                    let rows = messages_of(success).into_iter();
                    match rows
                        .map(|it| NewRow::new(&self.store.0, it))
                        .collect::<Result<Vec<_>, _>>()
                    {
                        Ok(rows) => tx.rows.extend(rows),
                        Err(unsendable) => failures.push((at, Outcome::dead_letter(unsendable))),
                    }
                }
                failure => failures.extend(failure.map(|failure| (at, failure))),
            }
        }
        if !failures.is_empty() {
            let is_lost = tx.rollback().await.is_err();
            self.on_failures(failures, is_lost);
            return Ok(());
        }
        match tx.commit_and_chain().await {
            Ok(()) => {
                self.store.0.offer(tx);
                open.iter().for_each(|&at| self.members[at].outcome = Some(Outcome::ack()));
                self.ack_as_duplicates(|_| true);
            }
            Err(error) if error.fault() == Fault::Outage => {
                self.store.0.on_outage(&error);
                return Err(Outage);
            }
            // If it did commit, the inbox will say so.
            Err(error) if self.may_rerun(error.fault()) => {}
            Err(error) => {
                let failure = Outcome::from(error.during("the transaction did not commit"));
                open.iter().for_each(|&at| self.members[at].outcome = Some(failure.clone()));
            }
        }
        Ok(())
    }

    /// Gives the failed members their outcomes, but for those whose failure is not their own.
    fn on_failures(&mut self, mut failures: Vec<(usize, Outcome)>, is_lost: bool) {
        let is_retry = |outcome: &Outcome| outcome.kind() == OutcomeKind::Retry;
        let says = |outcome: &Outcome, what: fn(&str) -> bool| {
            is_retry(outcome) && outcome.error().is_some_and(what)
        };
        let is_conflict = failures.iter().any(|(_, it)| says(it, tells_of_conflict));
        let fault = if is_conflict { Fault::Conflict } else { Fault::Disconnected };
        let has_retry = failures.iter().any(|(_, it)| is_retry(it));
        if (is_conflict || is_lost && has_retry) && self.may_rerun(fault) {
            failures.retain(|(_, it)| !is_retry(it));
        } else if failures.iter().any(|(_, it)| !says(it, tells_of_earlier_failure)) {
            failures.retain(|(_, it)| !says(it, tells_of_earlier_failure));
        }
        failures.into_iter().for_each(|(at, failure)| self.members[at].outcome = Some(failure));
    }

    /// Counts a run that is about to be made again, unless this fault allows no more.
    fn may_rerun(&mut self, fault: Fault) -> bool {
        let (count, most) = match fault {
            Fault::Conflict => (&mut self.conflicts, CONFLICTS),
            Fault::Disconnected => (&mut self.losses, LOST_CONNECTIONS),
            _ => return false,
        };
        *count += 1;
        if *count <= most {
            tracing::debug!(?fault, "a transaction is run again");
            self.store.0.show(|it| it.reruns += 1);
        }
        *count <= most
    }

    fn ack_as_duplicates(&mut self, is_duplicate: impl Fn(&str) -> bool) {
        for Member { cx, identity, outcome } in &mut self.members {
            if outcome.is_none() && is_duplicate(identity) {
                tracing::debug!(queue = cx.queue(), identity, "a duplicate is acked");
                self.store.0.show(|it| it.duplicates += 1);
                *outcome = Some(Outcome::ack());
            }
        }
    }
}
