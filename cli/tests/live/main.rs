//! The `leveret` command against RabbitMQ.

mod browsing;
#[path = "../offline/command.rs"]
mod command;
mod dead_letters;
mod replaying;
#[cfg(target_os = "linux")]
mod whole_broker_memory;
