//! Work that has middleware around it. A subscriber with none never comes here.
//!
//! Replies get their address last, so an outcome that middleware has kept from one request goes
//! to the sender of the next.

use std::time::Duration;

use crate::handler::middleware::{Chain, Innermost, InnermostBatch, around_batch, around_one};
use crate::handler::{Job, Replies, Work};

pub(super) struct Layered {
    pub(super) chain: Chain,
    pub(super) replies: Replies,
    pub(super) inner: Inner,
}

pub(super) enum Inner {
    OneByOne(Box<dyn Innermost>),
    InBatches { handler: Box<dyn InnermostBatch>, wait: Duration },
}

impl Work for Layered {
    async fn run(&self, job: &mut Job) {
        let Self { chain, replies, inner } = self;
        match inner {
            Inner::OneByOne(handler) => {
                for member in &mut job.members {
                    let outcome = around_one(chain, &**handler, &member.cx, &mut job.buffer).await;
                    member.outcome = Some(replies.address(outcome, member.cx.properties()));
                }
            }
            Inner::InBatches { handler, wait } => {
                around_batch(chain, &**handler, *wait, replies, job).await;
            }
        }
    }
}
