//! `leveret dlq`: its arguments, and what each of its commands does first.

mod browse;
mod connection;
mod reader;
mod replay;
mod selection;
mod summary;

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use leveret::Config;
use leveret::inspect::{ArgumentGuess, LookCost, ServiceSpec, dead_letter_name};
use leveret_core::FaultKind;
use leveret_core::message::is_short_string;
use leveret_core::port::Fault;

use self::connection::TimedConnection;
use self::selection::Selection;
use crate::exit::{Exit, Failure, Result};
use crate::output::Output;

/// Each guess learns one argument, and a broker compares fewer arguments than this.
const MAX_GUESSES: usize = 24;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List dead letters and their reasons, leaving them in place
    List(browse::List),
    /// Show the first selected dead letter in full, leaving it in place
    Show(browse::Show),
    /// Move dead letters back to their queue, for a fresh set of attempts
    Replay(replay::Arguments),
}

#[derive(clap::Args)]
struct Target {
    /// The queue whose dead letters are in QUEUE.dlq
    #[arg(value_parser = crate::no_url)]
    queue: String,
    /// Take the broker, its TLS files and its timeouts from this config
    #[arg(long, value_name = "FILE", value_parser = crate::path())]
    config: Option<PathBuf>,
    /// The broker, in place of the config's or AMQP_URL
    #[arg(long)]
    url: Option<String>,
    /// How long each step and each confirm may take [default: the config's, or 10s and 30s]
    #[arg(long, value_name = "TIME", value_parser = crate::duration("1ms", "1h"))]
    timeout: Option<Duration>,
    /// Leave longer bodies unread
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20)]
    #[arg(value_parser = value_parser!(u64).range(1..=512 << 20))]
    max_body_bytes: u64,
    /// Go on even if QUEUE.dlq may have a delivery limit, of which each look spends one
    #[arg(long)]
    spend_deliveries: bool,
}

pub(crate) async fn run(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::List(arguments) => browse::list(&arguments, output).await,
        Command::Show(arguments) => browse::show(&arguments, output).await,
        Command::Replay(arguments) => replay::run(&arguments, output).await,
    }
}

/// A dead-letter queue that exists, and may be read.
struct Session<'a> {
    target: &'a Target,
    config: ServiceSpec,
    connection: TimedConnection,
    dlq: String,
    /// How many messages were ready at the start.
    total: u32,
    consumers: u32,
}

impl<'a> Session<'a> {
    async fn open(target: &'a Target) -> Result<Self> {
        let dlq = dead_letter_name(&target.queue);
        if target.queue.is_empty() || !is_short_string(&dlq) {
            return Err(Failure::input("a queue's name has 1 to 251 bytes"));
        }
        let config = target.config()?;
        let connection = TimedConnection::connect(&config, "reading").await?;
        let mut session = Self { target, config, connection, dlq, total: 0, consumers: 0 };
        if let Err(failure) = session.check_readable().await {
            session.connection.close().await;
            return Err(failure);
        }
        Ok(session)
    }

    /// Counts the messages, and refuses a queue whose delivery limit reading would spend.
    async fn check_readable(&mut self) -> Result<()> {
        let counted = async { self.connection.open().await?.count(&self.dlq).await };
        (self.total, self.consumers) = counted.await.map_err(|fault| self.lost(&fault))?;
        if self.target.spend_deliveries || self.total == 0 {
            return Ok(());
        }
        let danger = match self.find_delivery_limit().await.map_err(|fault| self.lost(&fault))? {
            (LookCost::Harmless, _) => return Ok(()),
            (LookCost::Limited(Some(limit)), _) => format!("has x-delivery-limit = {limit}"),
            (LookCost::Limited(None), _) => {
                "is a quorum queue with the broker's default delivery limit".into()
            }
            (LookCost::Unknown, why) => {
                format!("may have a delivery limit (the broker said: {why})")
            }
        };
        Err(Failure::unmet(format_args!(
            "{:?} {danger}. Each look counts as a delivery, and the broker discards a message that \
             passes the limit. Nothing was read. To go on, pass --spend-deliveries",
            self.dlq
        )))
    }

    /// Declares the queue with guessed arguments until the broker's refusals reveal its delivery
    /// limit. Also returns the text of the last refusal.
    async fn find_delivery_limit(&self) -> Result<(LookCost, String), Fault> {
        let (mut guess, mut refusal) = (ArgumentGuess::default(), String::new());
        for _ in 0..MAX_GUESSES {
            refusal = match self.connection.open().await?.ask(guess.request(&self.dlq)).await {
                Ok(_) => return Ok((LookCost::Harmless, refusal)),
                Err(fault) if fault.kind() == FaultKind::Disconnected => return Err(fault),
                Err(fault) => fault.to_string(),
            };
            if let Some(wear) = guess.learn(&refusal) {
                return Ok((wear, refusal));
            }
        }
        Ok((LookCost::Unknown, refusal))
    }

    /// Turns a fault into the command's failure. After a lost link it shuts the socket, which makes
    /// the broker requeue the unacked messages.
    fn lost(&self, fault: &Fault) -> Failure {
        if fault.kind() == FaultKind::Disconnected {
            self.connection.abort();
        }
        let (queue, dlq) = (&self.target.queue, &self.dlq);
        let is_misnamed = fault.kind() == FaultKind::NotFound && queue.ends_with(".dlq");
        let hint = if is_misnamed { ". Name the queue itself, without .dlq" } else { "" };
        Failure::broker(format_args!("cannot read {dlq:?}: {fault}{hint}"))
    }
}

impl Target {
    fn config(&self) -> Result<ServiceSpec> {
        let mut config = self.config.as_deref().map_or_else(|| Ok(Config::new()), crate::load)?;
        if let Some(url) = &self.url {
            config = config.url(url);
        }
        if let Some(timeout) = self.timeout {
            config = config.step_timeout(timeout).confirm_timeout(timeout);
        }
        let config = crate::inspect(&config)?;
        if config.endpoints.is_empty() {
            return Err(Failure::input(
                "no broker is named: pass --url, or --config with a connection.url, or set AMQP_URL",
            ));
        }
        config.check_brokers().map(|()| config).map_err(Failure::input)
    }
}

fn out_of_reach(seen: u32) -> String {
    format!(
        "stopped at position {seen}, since no more messages can be held aside at once. Replay \
         some of those before it first"
    )
}
