//! Joins a config with the handlers that a service has.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use leveret_core::channel::{Step, Target, Timeouts};
use leveret_core::consumer::{Batching, Settings};
use leveret_core::port::{Endpoint, Request};
use leveret_core::topology::{Part, Topology};

use super::check::{self, HOUR};
use super::environment::OtherQueues;
use super::given::shown;
use super::{Config, ConfigError, Partitioner, Queue, TransportKind};
use crate::broker::delay::Delays;
use crate::broker::topology::{Declared, Layout};

/// What a handler asks of its queue.
#[derive(Clone, PartialEq)]
pub(crate) struct Subscribed {
    pub(crate) queue: String,
    /// The batch's size and wait.
    pub(crate) batch: Option<(usize, Duration)>,
    pub(crate) confirm_replies: bool,
}

/// A config that has been checked, with every default filled in.
#[doc(hidden)]
#[derive(Debug)]
pub struct ServiceSpec {
    /// It is empty if neither the config nor the environment names a broker.
    pub endpoints: Vec<Endpoint>,
    pub transport: TransportKind,
    pub password_file: Option<PathBuf>,
    /// Where the probes are served.
    pub http: Option<SocketAddr>,
    /// What the connections are called, before their roles.
    pub name: String,
    pub heartbeat: Duration,
    pub timeouts: Timeouts,
    pub topology_check_interval: Duration,
    pub publish_window: NonZeroU16,
    pub max_reply_bytes: u64,
    /// The bytes that the flight recorder keeps of each queue, and the file that it writes.
    pub recorder: Option<(usize, PathBuf)>,
    pub(crate) delays: Delays,
    /// What the service declares for itself and for none of its queues, and what each is for.
    pub declarations: Vec<Request>,
    pub parts: Vec<Part>,
    /// They are in the order of the handlers.
    pub queues: Vec<QueueSpec>,
    pub warnings: Vec<String>,
}

#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct QueueSpec {
    pub name: String,
    pub settings: Settings,
    pub declarations: Vec<Request>,
    /// What each declaration is for.
    pub parts: Vec<Part>,
    pub starts_paused: bool,
    /// Each replica has an exclusive queue in place of the main one that the declarations name.
    pub is_per_replica: bool,
    pub slow_handler_after: Duration,
    /// The most that a message's retry delays can add up to.
    pub total_retry_delay: Duration,
    /// The topology's starting state, which each subscription clones.
    pub(crate) topology: Topology,
    pub(crate) layout: Layout,
    pub(crate) dead_letter: Option<Declared>,
    /// They are in the order of their delays. There are none when retries wait in place.
    pub(crate) buckets: Vec<Declared>,
    pub(crate) suspects: Option<Declared>,
    pub(crate) partition: Option<Partitioner>,
}

impl ServiceSpec {
    /// Adds to what the service declares for itself. A binding comes after both its ends.
    pub(crate) fn declare(&mut self, request: Request, part: Part) {
        self.declarations.push(request);
        self.parts.push(part);
    }

    /// What the service declares, for itself and for each queue, and leaves on the broker.
    pub fn all_declarations(&self) -> impl Iterator<Item = &Request> {
        self.declarations.iter().chain(self.queues.iter().flat_map(QueueSpec::lasting_declarations))
    }

    /// Checks what only RabbitMQ needs, so that the simulator can take a config without its
    /// certificates.
    pub fn check_brokers(&self) -> Result<(), ConfigError> {
        if self.endpoints.is_empty() {
            let problem =
                "no broker is named: set connection.url, or the environment variable AMQP_URL";
            return Err(ConfigError::new(problem));
        }
        let mut secured = self.endpoints.iter().filter_map(|it| Some((it.tls.as_ref()?, &it.host)));
        let checked = secured.try_for_each(|(tls, host)| check_tls(tls, host));
        checked.map_err(|why| ConfigError::new(format!("connection.tls: {why}")))
    }
}

#[cfg(feature = "tls")]
fn check_tls(tls: &leveret_core::port::Tls, host: &str) -> Result<(), String> {
    leveret_tls::prepare(tls, host).map(drop)
}

#[cfg(not(feature = "tls"))]
fn check_tls(_: &leveret_core::port::Tls, _: &str) -> Result<(), &'static str> {
    Err("amqps:// needs Leveret's feature \"tls\", which this program was built without")
}

impl QueueSpec {
    /// Its declarations, without those of a replica's own queue and that queue's bindings.
    pub fn lasting_declarations(&self) -> impl Iterator<Item = &Request> {
        let all = self.declarations.iter().zip(&self.parts);
        let is_own = |request, part| part == Part::Main || matches!(request, &Request::Bind { .. });
        all.filter(move |&(it, &part)| !(self.is_per_replica && is_own(it, part))).map(|(it, _)| it)
    }

    /// Whether it has a `partition_by`.
    pub fn is_partitioned(&self) -> bool {
        self.partition.is_some()
    }

    pub(crate) fn target(&self, target: Target) -> Option<&Declared> {
        match target {
            Target::Bucket(bucket) => self.buckets.get(bucket.index()),
            Target::DeadLetter => self.dead_letter.as_ref(),
            Target::Suspects => self.suspects.as_ref(),
            Target::Delay(_) | Target::Back => None,
        }
    }

    /// The place among the declarations of the queue that takes such a copy, and the queue's name.
    pub(crate) fn destination(&self, target: Target, is_high: bool) -> Option<(usize, &str)> {
        let (part, nth) = match target {
            Target::Bucket(bucket) if is_high => (Part::PriorityBucket, bucket.index()),
            Target::Bucket(bucket) => (Part::Bucket, bucket.index()),
            Target::DeadLetter => (Part::DeadLetter, 0),
            Target::Suspects => (Part::Suspects, 0),
            Target::Delay(_) | Target::Back => return None,
        };
        let (index, _) = self.parts.iter().enumerate().filter(|it| *it.1 == part).nth(nth)?;
        let Request::DeclareQueue { name, .. } = &self.declarations[index] else { return None };
        Some((index, name))
    }

    /// The request with which one of the queue's channels takes a step, if the step is a request. A
    /// declaration is given as the config has it, which may not be how it is sent.
    pub(crate) fn request_for(&self, step: Step, prefetch_count: NonZeroU16) -> Option<Request> {
        match step {
            Step::Connect | Step::OpenChannel => None,
            Step::Declare(index) => self.declarations.get(usize::from(index)).cloned(),
            Step::Qos => Some(Request::Qos { prefetch_count: prefetch_count.get() }),
            Step::Consume => Some(Request::Consume { queue: self.name.clone(), no_ack: false }),
            Step::Confirms => Some(Request::Confirms),
            Step::Restore(target) => self.target(target).map(|queue| queue.request.clone()),
            Step::Cancel => Some(Request::Cancel),
            Step::CountSuspects => Some(Request::CheckQueue { name: self.suspects.clone()?.name }),
            Step::GetSuspect => Some(Request::Get { queue: self.suspects.clone()?.name }),
        }
    }
}

impl Config {
    /// `env_url` is `AMQP_URL`, which counts only if the config names no broker.
    pub(crate) fn resolve(
        &self,
        subscribed: &[Subscribed],
        env_url: Option<&str>,
    ) -> Result<ServiceSpec, ConfigError> {
        let mut spec =
            self.with_an_entry_for_each(subscribed)?.checked(env_url, OtherQueues::Refuse)?;
        spec.queues
            .sort_by_cached_key(|queue| subscribed.iter().position(|it| it.queue == queue.name));
        for (queue, handler) in spec.queues.iter_mut().zip(subscribed) {
            spec.warnings.extend(join(queue, handler)?);
        }
        Ok(spec)
    }

    /// A queue for the running `service` that this config gave, with its warnings.
    pub(crate) fn resolve_added(
        &self,
        service: &ServiceSpec,
        queue: &Queue,
        handler: &Subscribed,
    ) -> Result<(QueueSpec, Vec<String>), ConfigError> {
        let mut spec = check::added_queue(&self.root, &queue.0, service)?;
        let warnings = join(&mut spec, handler)?;
        Ok((spec, warnings))
    }

    /// The config without its queues, for a publisher that may share a service's file.
    pub(crate) fn resolve_alone(&self, env_url: Option<&str>) -> Result<ServiceSpec, ConfigError> {
        Ok(ServiceSpec { queues: Vec::new(), ..self.checked(env_url, OtherQueues::Ignore)? })
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.root, &self.file, &self.variables) == (&other.root, &other.file, &other.variables)
    }

    fn checked(
        &self,
        env_url: Option<&str>,
        others: OtherQueues,
    ) -> Result<ServiceSpec, ConfigError> {
        let overridden = self.overridden(others)?;
        let checked = check::everything(overridden.as_ref().unwrap_or(&self.root), env_url);
        // The file was good by itself, so an override has made this line wrong.
        checked.map_err(|error| {
            match self.overriding().filter(|_| error.line().is_some()) {
                Some(variables) => error.with_note(&format!(" (with the overrides {variables:?})")),
                None => error,
            }
            .or_from(self.file.as_ref())
        })
    }

    fn with_an_entry_for_each(&self, subscribed: &[Subscribed]) -> Result<Self, ConfigError> {
        if subscribed.is_empty() {
            return Err(ConfigError::new("the service has no handler: subscribe at least one"));
        }
        let handled: BTreeSet<_> = subscribed.iter().map(|handler| &*handler.queue).collect();
        let configured: BTreeSet<_> = self.queue_names().collect();
        if let Some(idle) = configured.difference(&handled).next() {
            let handled: Vec<_> = handled.iter().map(|name| shown(name)).collect();
            return Err(ConfigError::new(format!(
                "queue {} is configured but has no handler: there are handlers for {}",
                shown(idle),
                handled.join(", "),
            )));
        }
        let unconfigured = handled.difference(&configured);
        Ok(unconfigured.fold(self.clone(), |config, &name| config.queue(Queue::new(name))))
    }
}

/// Adds what the handler decides, and returns the warnings.
fn join(queue: &mut QueueSpec, handler: &Subscribed) -> Result<Vec<String>, ConfigError> {
    queue.settings.batch = batching(handler, &queue.settings)?;
    queue.settings.confirm_replies = handler.confirm_replies;
    Ok(check::warnings(queue).collect())
}

fn batching(handler: &Subscribed, settings: &Settings) -> Result<Batching, ConfigError> {
    let Some((size, wait)) = handler.batch else { return Ok(Batching::SINGLE) };
    let refuse = |why| ConfigError::new(format!("queue {}: {why}", shown(&handler.queue)));
    let capacity = settings.buffer_capacity;
    let fitting = u16::try_from(size).ok().and_then(NonZeroU16::new).filter(|&n| n <= capacity);
    let size = fitting.ok_or_else(|| {
        refuse(format!(
            "batch size = {size}: must be from 1 to {capacity}, the delivery_buffer_capacity \
             (which defaults to prefetch_count)"
        ))
    })?;
    if wait > HOUR {
        let wait = humantime::format_duration(wait);
        return Err(refuse(format!("batch wait = \"{wait}\": must be from 0s to 1h")));
    }
    Ok(Batching { size, wait })
}
