//! A service on tokio that serves its liveness, readiness, snapshot and metrics over HTTP.
//!
//! `cargo run -p observed` needs no RabbitMQ: it sends itself ten readings a second on the embedded
//! broker. With `AMQP_URL` set it consumes `readings` from that broker. It listens on
//! `127.0.0.1:9464`, or on `LISTEN`, until Ctrl-C.

mod http;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use leveret::config::Queue;
use leveret::prelude::*;
use leveret::runtime::Tokio;
use leveret_sim::Embedded;
use tokio::net::TcpListener;

/// The endpoints ask for no login, and a snapshot quotes the broker's errors.
const LOOPBACK: &str = "127.0.0.1:9464";

#[subscriber("readings")]
async fn store(percent: u64, cx: &Context) -> Outcome {
    if percent > 100 {
        return Outcome::dead_letter("a reading is at most 100");
    }
    cx.sleep(Duration::from_millis(percent)).await;
    Outcome::ack()
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt::init();
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    // The service registers its metrics as it starts, so the recorder comes first.
    let metrics = http::install_recorder()?;
    let config = Config::new().queue(Queue::new("readings").concurrency(4));
    let service = Service::new(config).subscribe(store).shutdown_on_signals();

    let address = variable("LISTEN").unwrap_or_else(|| LOOPBACK.into());
    let listener = (TcpListener::bind(&address).await)
        .map_err(|why| format!("cannot listen on {address:?}: {why}. Set LISTEN to HOST:PORT"))?;
    println!("Serving /live, /ready, /snapshot and /metrics on http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, http::routes(service.handle(), metrics)).into_future());

    if variable("AMQP_URL").is_some() {
        service.serve(Tokio::current()?).await?;
    } else {
        println!("AMQP_URL is not set, so this runs on the embedded broker.");
        let broker = Embedded::new(Arc::new(Tokio::current()?));
        tokio::spawn(send_readings(broker.clone()));
        service.serve_over(Tokio::current()?, broker).await?;
    }
    Ok(())
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// One reading in twenty is out of range. It ends after an hour, since dead letters take memory.
async fn send_readings(broker: Embedded) {
    broker.until_consumed("readings").await;
    for percent in (10..=105).step_by(5).cycle().take(36_000) {
        if let Err(fault) = broker.publish("readings", percent.to_string()) {
            return eprintln!("The sensor stops: {fault}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
