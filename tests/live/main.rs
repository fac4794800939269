//! Tests against a real RabbitMQ, which `scripts/test` starts.

#![cfg(all(feature = "lapin", feature = "smol"))]

mod binary_ids;
mod broadcasts;
mod common;
mod compressed;
mod control;
mod copies;
mod delays;
mod deploying;
mod dispatch;
mod endurance;
mod examples;
mod exchanges;
mod guard;
mod handlers;
mod handoff;
mod isolation;
mod logins;
mod logs;
#[cfg(feature = "native")]
mod native_on_tokio;
mod other_owners;
mod poison;
mod policies;
#[cfg(feature = "http")]
mod probes;
mod publisher;
mod publishing_link;
mod raw;
mod recording;
mod recovery;
mod replies;
mod retries;
mod stopping;
mod tasks;
mod tenants;
mod tls;
mod topology;
mod transport_channels;
mod transport_connections;
mod transport_port;
mod transport_publishing;
mod whole_broker;
mod whole_broker_message_size;
mod whole_broker_oauth;
mod whole_broker_publisher;
mod whole_broker_stalls;
mod window;
