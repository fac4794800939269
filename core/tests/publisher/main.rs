//! The publisher's machine, in stories and under random play.

mod harness;
mod properties;
mod stories;
