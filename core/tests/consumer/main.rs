//! The machine's tests. `docs/verification.md` says what each kind proves.

mod flow;
mod harness;
mod properties;
mod recordings;
mod script;
mod search;
mod small_search;
mod stories;
