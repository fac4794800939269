//! A service whose handlers do what each message tells them, so that any AMQP client can test
//! Leveret from outside. `docs/drill.md` describes the messages and the output.
//!
//! ```sh
//! cargo build --release --all-features --example drill
//! target/release/examples/drill CONFIG.toml
//! ```

#[cfg(feature = "postgres")]
#[path = "drill/database.rs"]
mod database;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use leveret::codec::Json;
use leveret::config::TransportKind;
use leveret::prelude::*;
use leveret::{Encoder, ErrorKind, Handle, IntoOutcome};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Script {
    id: Value,
    #[serde(default)]
    sleep_ms: u64,
    #[serde(default)]
    block_ms: u64,
    #[serde(default, rename = "do")]
    action: Action,
    until_attempt: Option<u32>,
    error: Option<String>,
    emit: Option<Emitted>,
}

#[derive(Deserialize)]
struct Emitted {
    queue: String,
    #[serde(default)]
    after_ms: u64,
    key: Option<Value>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    Ack,
    Retry,
    Drop,
    DeadLetter,
    Error,
    Panic,
    Fatal,
    Reply,
    Abort,
}

/// A plain reply is kept apart from an emit, so that each takes its own path through Leveret.
#[expect(clippy::large_enum_variant, reason = "a box would cost each reply an allocation")]
enum Output {
    Reply(Option<Reply<Value>>),
    Emit(Emit),
}

impl IntoOutcome<Json> for Output {
    fn into_outcome(self, encoder: &mut Encoder<'_, Json>) -> Outcome {
        match self {
            Self::Reply(reply) => reply.into_outcome(encoder),
            Self::Emit(emit) => emit.into_outcome(encoder),
        }
    }
}

async fn perform(
    script: Script,
    log: State<&'static Log>,
    cx: &Context,
) -> Result<Output, Outcome> {
    let _call = log.start(&script.id, cx);
    let reply = script.act(cx).await?;
    let Some(Emitted { queue, after_ms, key }) = &script.emit else {
        return Ok(Output::Reply(reply));
    };
    let mut message = Publish::to_queue(queue, json!({ "id": script.id }));
    if let Some(key) = key {
        message = message.header("key", key.as_str().map_or_else(|| key.to_string(), String::from));
    }
    let emit = Emit::new().publish(message.after(Duration::from_millis(*after_ms)));
    Ok(Output::Emit(reply.into_iter().fold(emit, Emit::reply)))
}

impl Script {
    async fn act(&self, cx: &Context) -> Result<Option<Reply<Value>>, Outcome> {
        if self.sleep_ms > 0 {
            cx.sleep(Duration::from_millis(self.sleep_ms)).await;
        }
        if self.block_ms > 0 {
            std::thread::sleep(Duration::from_millis(self.block_ms));
        }
        let has_recovered = self.until_attempt.is_some_and(|attempt| cx.attempt() >= attempt);
        let error = self.error.as_deref().unwrap_or("the script said so");
        match if has_recovered { Action::Ack } else { self.action } {
            Action::Ack => Ok(None),
            Action::Reply => Ok(Some(Reply::new(json!({ "id": self.id })))),
            Action::Retry => Err(Outcome::retry()),
            Action::Drop => Err(Outcome::drop()),
            Action::DeadLetter => Err(Outcome::dead_letter(error)),
            Action::Error => Err(error.into()),
            Action::Panic => panic!("{error}"),
            Action::Fatal => Err(Outcome::fatal(error)),
            Action::Abort => std::process::abort(),
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event<'a> {
    Ready,
    NotReady,
    Start {
        queue: &'a str,
        id: &'a Value,
        attempt: u32,
        redelivered: bool,
        routing_key: &'a str,
        generation: u64,
    },
    End {
        queue: &'a str,
        id: &'a Value,
    },
    Done,
}

/// Writes the events to standard output.
struct Log {
    service: Handle,
    printed_ready: Mutex<bool>,
    /// With `DRILL_COUNT`, calls are counted and not shown.
    count: Option<u64>,
    calls: AtomicU64,
}

/// A handler's call. Dropping it prints `end`, so a panic or a cancellation prints it too.
struct Call<'a> {
    log: &'a Log,
    queue: &'a str,
    id: &'a Value,
}

impl Log {
    /// Prints any change of readiness and then `event`, so that no `start` precedes its `ready`.
    /// Returns whether the service is ready.
    fn print(&self, event: Option<Event<'_>>) -> bool {
        let mut printed_ready = self.printed_ready.lock().expect("printing does not panic");
        let ready = self.service.is_ready();
        let changed = std::mem::replace(&mut *printed_ready, ready) != ready;
        let change = changed.then_some(if ready { Event::Ready } else { Event::NotReady });
        for event in change.into_iter().chain(event) {
            let line = serde_json::to_string(&event).expect("an event is JSON");
            // The drill goes on if its reader has left.
            let _ = writeln!(std::io::stdout(), "{line}");
        }
        ready
    }

    fn start<'a>(&'a self, id: &'a Value, cx: &'a Context) -> Call<'a> {
        let (queue, routing_key) = (cx.queue(), cx.routing_key());
        if self.count.is_none() {
            let (attempt, redelivered, generation) =
                (cx.attempt(), cx.redelivered(), cx.generation());
            self.print(Some(Event::Start {
                queue,
                id,
                attempt,
                redelivered,
                routing_key,
                generation,
            }));
        }
        Call { log: self, queue, id }
    }

    async fn follow_readiness(&self) {
        loop {
            if self.print(None) {
                self.service.not_ready().await;
            } else if !self.service.ready().await {
                self.print(None);
                return;
            }
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let Self { log, queue, id } = *self;
        match log.count {
            None => drop(log.print(Some(Event::End { queue, id }))),
            Some(count) if log.calls.fetch_add(1, Ordering::Relaxed) + 1 == count => {
                log.print(Some(Event::Done));
            }
            Some(_) => {}
        }
    }
}

const BAD_CONFIG: u8 = 2;
const TERMINAL_ERROR: u8 = 1;

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match drill() {
        Ok(()) => ExitCode::SUCCESS,
        Err((code, why)) => {
            eprintln!("drill: {why}");
            ExitCode::from(code)
        }
    }
}

fn drill() -> Result<(), (u8, String)> {
    let bad = |why: &dyn std::fmt::Display| (BAD_CONFIG, why.to_string());
    let path = std::env::args_os().nth(1).ok_or_else(|| bad(&"usage: drill CONFIG.toml"))?;
    let config = Config::from_file(path).map_err(|error| bad(&error))?;
    let config = match std::env::var("DRILL_TRANSPORT").as_deref() {
        Ok("lapin") => config.transport(TransportKind::Lapin),
        Ok("native") => config.transport(TransportKind::Native),
        Ok(other) => {
            return Err(bad(&format_args!(
                "DRILL_TRANSPORT is {other:?}, and must be lapin or native"
            )));
        }
        Err(_) => config,
    };
    let count = std::env::var("DRILL_COUNT").ok().map(|count| count.parse()).transpose();
    let count = count.map_err(|error| bad(&format_args!("DRILL_COUNT: {error}")))?;
    let database_url = std::env::var("DRILL_DATABASE_URL").ok();

    let mut service = Service::new(config.clone());
    for queue in config.queue_names().filter(|_| database_url.is_none()) {
        service = service.subscribe(Subscriber::new(queue, perform));
    }
    let (printed_ready, calls) = Default::default();
    let log: &Log =
        Box::leak(Box::new(Log { service: service.handle(), printed_ready, count, calls }));
    let service = service.state(log);
    let follower = std::thread::spawn(|| smol::block_on(log.follow_readiness()));

    let ended = match (database_url, std::env::var("DRILL_RUNTIME").as_deref()) {
        #[cfg(feature = "postgres")]
        (Some(url), _) => {
            let tokio = tokio::runtime::Runtime::new().expect("tokio starts");
            let service = tokio.block_on(async { database::serve(service, &config, &url) });
            on_tokio(
                tokio,
                service.map_err(|error| bad(&format_args!("DRILL_DATABASE_URL: {error}")))?,
            )
        }
        #[cfg(not(feature = "postgres"))]
        (Some(_), _) => return Err(bad(&"DRILL_DATABASE_URL needs the feature postgres")),
        (None, Err(_) | Ok("smol")) => service.run(),
        #[cfg(feature = "tokio")]
        (None, Ok("tokio")) => {
            on_tokio(tokio::runtime::Runtime::new().expect("tokio starts"), service)
        }
        #[cfg(feature = "tokio")]
        (None, Ok("tokio-current-thread")) => {
            let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
            on_tokio(tokio.expect("tokio starts"), service)
        }
        (None, Ok(other)) => {
            let known = "smol, or tokio or tokio-current-thread if built with the feature tokio";
            return Err(bad(&format_args!("DRILL_RUNTIME is {other:?}, and must be {known}")));
        }
    };
    follower.join().expect("the follower does not panic");
    ended.map_err(|error| match error.kind() {
        ErrorKind::Config => bad(&error),
        _ => (TERMINAL_ERROR, error.to_string()),
    })
}

#[cfg(feature = "tokio")]
fn on_tokio(tokio: tokio::runtime::Runtime, service: Service) -> Result<(), leveret::Error> {
    let runtime = leveret::runtime::Tokio::on(tokio.handle().clone());
    let ended = tokio.block_on(service.shutdown_on_signals().serve(runtime));
    // Dropping the runtime would wait for a handler that blocks its thread.
    tokio.shutdown_background();
    ended.map(drop)
}
