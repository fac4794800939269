//! Work that has middleware around it. A subscriber with none never comes here.
//!
//! Replies get their address last, so an outcome that middleware has kept from one request goes
//! to the sender of the next.

use std::time::Duration;

use bytes::BytesMut;

use super::batch::around_batch;
use super::chain::Endpoint;
use super::{Chain, Next, Pinned};
use crate::handler::{Context, Job, Member, Outcome, Replies, Work};

pub(crate) struct Layered {
    pub(crate) chain: Chain,
    pub(crate) replies: Replies,
    pub(crate) inner: Inner,
}

/// What lies inside the middleware. Its replies have no address yet.
pub(crate) enum Inner {
    OneByOne(Box<dyn Innermost>),
    /// With how long a batch waits to fill.
    InBatches(Box<dyn InnermostBatch>, Duration),
}

pub(crate) trait Innermost: Send + Sync {
    fn handle_one<'a>(&'a self, cx: &'a Context, buffer: &'a mut BytesMut) -> Pinned<'a, Outcome>;
}

pub(crate) trait InnermostBatch: Send + Sync {
    /// The batch may be empty.
    fn handle_all<'a>(&'a self, all: &'a mut [Member], buffer: &'a mut BytesMut) -> Pinned<'a, ()>;
}

impl Layered {
    /// Takes one message through the middleware to `endpoint`, and gives it its outcome.
    pub(super) async fn run_member(&self, member: &mut Member, endpoint: Endpoint<'_>) {
        let outcome = Next { cx: &member.cx, rest: &self.chain.0, endpoint }.run().await;
        member.outcome = Some(self.replies.address(outcome, member.cx.properties()));
    }
}

impl Work for Layered {
    async fn run(&self, job: &mut Job) {
        match &self.inner {
            Inner::OneByOne(handler) => {
                for member in &mut job.members {
                    self.run_member(member, Endpoint::Handler(&**handler, &mut job.buffer)).await;
                }
            }
            Inner::InBatches(handler, wait) => around_batch(self, &**handler, *wait, job).await,
        }
    }
}
