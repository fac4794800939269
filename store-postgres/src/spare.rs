//! Hands a job's connection straight to the next job. The pool would spend a round trip on taking
//! it back, and another on giving it out.

use std::sync::{Arc, Mutex, Weak};

use crate::Tx;
use crate::store::{Shared, lock};

/// After this many transactions a connection goes back, so that the pool's hooks and lifetimes apply.
const MOST_COMMITS: u32 = 16;

/// The connection of the latest commit, for as long as it is offered.
#[derive(Default)]
pub(crate) struct Spare(Mutex<Weak<Mutex<Option<Tx>>>>);

impl Spare {
    pub(crate) fn take(&self) -> Option<Tx> {
        let offered = lock(&self.0).upgrade()?;
        lock(&offered).take()
    }
}

impl Shared {
    /// A worker starts its next job before it lets other tasks run. So the offer lasts only until a
    /// new task has run, and none is made while others may be waiting for the pool.
    pub(crate) fn offer(&self, committed: Tx) {
        let pool = &self.pool;
        let has_room = pool.num_idle() > 0 || pool.size() < pool.options().get_max_connections();
        if has_room && committed.commits < MOST_COMMITS {
            let offered = Arc::new(Mutex::new(Some(committed)));
            *lock(&self.spare.0) = Arc::downgrade(&offered);
            tokio::spawn(async move { drop(offered) });
        }
    }
}
