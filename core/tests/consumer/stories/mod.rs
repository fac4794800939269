//! One file for each behaviour. [`crate::script`] explains the commands.

mod acks;
mod backoff;
mod bad_input;
mod batches;
mod breaker;
mod copies;
mod diagnosis;
mod emits;
mod handoff;
mod keys;
mod limits;
mod pause;
mod rate;
mod recovery;
mod reject;
mod replies;
mod retry_delays;
mod shutdown;
mod single_active;
mod slow_links;
mod terminal;
mod time;
mod window;
mod withheld;
