//! `leveret dlq` against RabbitMQ.

mod browsing;
#[path = "../offline/command.rs"]
mod command;
mod dead_letters;
mod replaying;
