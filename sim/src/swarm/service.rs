//! The swarm's service. Each message tells its handler what to do.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret::codec::Json;
use leveret::prelude::*;
use leveret::{Emit, Encoder, IntoOutcome, Message, Publish};
use leveret_core::message::Value;
use serde::{Deserialize, Serialize};

use super::stress::Stress;
use crate::draw::{self, Draw, DrawnQueue, KEY_HEADER, pick};
use crate::{Chaos, json, lock};

pub(super) const REPLIES: &str = "replies";
/// The queue that handlers emit and publish to.
pub(super) const OUTPUT: &str = "output";
pub(super) const EMITTED_PARTS: u32 = 3;
const MAX_MESSAGE_BYTES: u32 = 200;
/// With this much padding, a body is under that limit and over [`Stress::SmallMessageLimit`].
const PADDING_BYTES: usize = 100;
/// Three such bodies are more than a channel may have unconfirmed.
const LARGE_BODY_BYTES: u32 = 3 << 20;
const LARGE_BODIES: u32 = 4;

/// One queue of the service.
#[derive(Clone)]
pub(super) struct QueueSetup {
    pub(super) name: &'static str,
    pub(super) drawn: DrawnQueue,
    batch: Option<(usize, Duration)>,
    fixed_replies: bool,
    stress: Stress,
}

impl QueueSetup {
    pub(super) fn draw(draw: Draw<'_>, name: &'static str, stress: Stress) -> Self {
        let mut drawn = draw::queue(draw, name);
        let room = if stress == Stress::LargeBodies { LARGE_BODY_BYTES } else { 0 };
        drawn.queue = drawn.queue.max_message_size_bytes((MAX_MESSAGE_BYTES + room).into());
        if draw(2) == 1 {
            drawn.queue = drawn.queue.handler_timeout(Duration::from_secs(20));
        }
        let batch = (draw(4) == 3).then(|| {
            (1 + draw(drawn.buffer.min(5)) as usize, Duration::from_millis(pick(draw, &[0, 50])))
        });
        Self { name, drawn, batch, fixed_replies: draw(2) == 1, stress }
    }

    pub(super) fn answers_requests(&self) -> bool {
        self.batch.is_some() || !self.fixed_replies
    }

    pub(super) fn subscribe(&self, service: Service) -> Service {
        match (self.batch, self.fixed_replies) {
            (Some((size, wait)), _) => {
                service.subscribe(Subscriber::new(self.name, handle_batch).batch(size, wait))
            }
            (None, true) => {
                service.subscribe(Subscriber::new(self.name, handle_one).reply_to(REPLIES))
            }
            (None, false) => service.subscribe(Subscriber::new(self.name, handle_one)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Behaviour {
    Ack,
    Reply,
    /// Its requester has gone.
    ReplyToNobody,
    Emit,
    EmitAndReply,
    /// It publishes by itself, and waits for the confirm.
    Publish,
    Drop,
    DeadLetter,
    FailAlways,
    Undecodable,
    Oversize,
    /// Its headers nest too deep for the transport.
    Unreadable,
    // Each of these happens once, and the next try succeeds.
    Fail,
    RetryMuchLater,
    Panic,
    RunLong,
    /// The broker closes the channel over its reply.
    ReplyRefused,
    /// One of its messages reaches no queue.
    EmitUnroutable,
    /// The broker closes the channel over one of its messages.
    EmitRefused,
    Fatal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Instruction {
    pub(super) id: u32,
    pub(super) behaviour: Behaviour,
    pub(super) key: Option<u32>,
    sleep_ms: u64,
    /// How many spaces follow the JSON.
    #[serde(skip)]
    padding_bytes: usize,
}

impl Instruction {
    pub(super) fn draw(draw: Draw<'_>, id: u32, setup: &QueueSetup) -> Self {
        use Behaviour::{Emit, Publish, *};
        let unusual = [
            Fail,
            Panic,
            RetryMuchLater,
            RunLong,
            Drop,
            DeadLetter,
            Undecodable,
            Oversize,
            Unreadable,
        ];
        let behaviour = match draw(100) {
            0..30 => Ack,
            30..40 => pick(draw, &[Emit, EmitAndReply, Publish, EmitUnroutable, EmitRefused]),
            40..55 => Reply,
            55..60 => ReplyRefused,
            60..90 => pick(draw, &unusual),
            90..96 if setup.drawn.handoff => FailAlways,
            99 => Fatal,
            _ => ReplyToNobody,
        };
        let (behaviour, padding_bytes) = match (setup.stress, behaviour) {
            (Stress::LargeBodies, _) if id < LARGE_BODIES => {
                (Undecodable, LARGE_BODY_BYTES as usize)
            }
            // An oversize body would have to be larger still, which only costs time.
            (Stress::LargeBodies, Oversize) => (Undecodable, 0),
            (_, Oversize) => (Oversize, MAX_MESSAGE_BYTES as usize),
            (Stress::SmallMessageLimit, _) => (behaviour, pick(draw, &[0, PADDING_BYTES])),
            _ => (behaviour, 0),
        };
        let key = draw(4).checked_sub(1);
        Self { id, behaviour, key, sleep_ms: pick(draw, &[0, 0, 1, 30, 700]), padding_bytes }
    }

    pub(super) fn new(id: u32, behaviour: Behaviour) -> Self {
        Self { id, behaviour, key: None, sleep_ms: 1, padding_bytes: 0 }
    }

    pub(super) fn message(&self, queue: &str) -> Message {
        let mut message = json(queue, self);
        let junk: &[u8] = if self.behaviour == Behaviour::Undecodable { b"}" } else { b"" };
        message.body = [&message.body, junk, &vec![b' '; self.padding_bytes]].concat().into();
        let requester = if self.behaviour == Behaviour::ReplyToNobody { "gone" } else { REPLIES };
        message.properties.reply_to = Some(requester.into());
        message.properties.correlation_id = Some(self.id.to_string());
        message.properties.headers.extend(self.key.map(|key| (KEY_HEADER.into(), key.into())));
        if self.behaviour == Behaviour::Unreadable {
            message.properties.headers.insert("deep".into(), nested(64));
        }
        message
    }
}

/// Arrays, one inside the other.
pub(crate) fn nested(levels: usize) -> Value {
    (0..levels).fold(Value::Void, |inner, _| Value::Array(vec![inner]))
}

/// The id of an instruction or its reply, whatever follows it in the body.
pub(super) fn id_of(body: &[u8]) -> Option<u32> {
    let first = serde_json::Deserializer::from_slice(body).into_iter::<ReplyBody>().next()?;
    first.ok().map(|reply| reply.id)
}

#[derive(Serialize, Deserialize)]
pub(super) struct ReplyBody {
    pub(super) id: u32,
}

/// What the handlers of all processes share.
#[derive(Clone, Default)]
pub(super) struct HandlerState {
    /// How often each instruction has been tried.
    tries: Arc<Mutex<BTreeMap<u32, u32>>>,
    has_outage: Arc<AtomicBool>,
}

impl HandlerState {
    /// During an outage, every handler fails.
    pub(super) fn set_outage(&self, has_outage: bool) {
        self.has_outage.store(has_outage, Ordering::Relaxed);
    }
}

enum Success {
    Reply(Box<Reply<ReplyBody>>),
    Emit(Emit),
}

impl IntoOutcome<Json> for Success {
    fn into_outcome(self, encoder: &mut Encoder<'_, Json>) -> Outcome {
        match self {
            Self::Reply(reply) => reply.into_outcome(encoder),
            Self::Emit(emit) => emit.into_outcome(encoder),
        }
    }
}

type HandlerResult = Result<Success, Outcome>;

/// Each emitted body is the instruction's id and the part's number.
fn outputs(instruction: &Instruction, is_first: bool) -> Emit {
    let output = |part| match (instruction.behaviour, part) {
        (Behaviour::EmitUnroutable, 1) if is_first => {
            Publish::to_queue("nowhere", (instruction.id, part))
        }
        (Behaviour::EmitRefused, 1) if is_first => {
            Publish::to_exchange("nowhere", "", (instruction.id, part))
        }
        _ => Publish::to_queue(OUTPUT, (instruction.id, part)),
    };
    let emit: Emit = (0..EMITTED_PARTS).map(output).collect();
    if instruction.behaviour == Behaviour::EmitAndReply {
        emit.reply(reply_to_id(instruction.id))
    } else {
        emit
    }
}

/// The correlation id that the reply must carry. The handler sets its own for every third id.
pub(super) fn correlation_id(id: u32) -> String {
    if id.is_multiple_of(3) { format!("own {id}") } else { id.to_string() }
}

fn reply_to_id(id: u32) -> Reply<ReplyBody> {
    let reply = Reply::new(ReplyBody { id });
    if id.is_multiple_of(3) { reply.header("correlation-id", correlation_id(id)) } else { reply }
}

async fn handle_one(
    instruction: Instruction,
    state: State<HandlerState>,
    chaos: State<Chaos>,
    cx: &Context,
) -> HandlerResult {
    let is_first =
        *lock(&state.tries).entry(instruction.id).and_modify(|n| *n += 1).or_insert(1) == 1;
    chaos.sleep(Duration::from_millis(instruction.sleep_ms)).await;
    chaos.pause("the database").await;
    chaos.fail("the database")?;
    if state.has_outage.load(Ordering::Relaxed) {
        return Err("the database is down".into());
    }
    Err(match instruction.behaviour {
        Behaviour::ReplyRefused if is_first => {
            return Ok(Success::Reply(reply_to_id(instruction.id).header("CC", "no array").into()));
        }
        Behaviour::Reply | Behaviour::ReplyToNobody | Behaviour::ReplyRefused => {
            return Ok(Success::Reply(reply_to_id(instruction.id).into()));
        }
        Behaviour::Emit
        | Behaviour::EmitAndReply
        | Behaviour::EmitUnroutable
        | Behaviour::EmitRefused => {
            return Ok(Success::Emit(outputs(&instruction, is_first)));
        }
        Behaviour::Publish => {
            cx.publisher().publish(Publish::to_queue(OUTPUT, (instruction.id, 0))).await?;
            Outcome::ack()
        }
        Behaviour::Drop => Outcome::drop(),
        Behaviour::DeadLetter => Outcome::dead_letter("as ordered"),
        Behaviour::FailAlways => Outcome::retry(),
        Behaviour::Fail if is_first => "as ordered".into(),
        Behaviour::RetryMuchLater if is_first => Outcome::retry_after(Duration::from_secs(3600)),
        Behaviour::Fatal if is_first => Outcome::fatal("as ordered"),
        Behaviour::Panic if is_first => panic!("as ordered"),
        Behaviour::RunLong if is_first => {
            chaos.sleep(Duration::from_secs(120)).await;
            Outcome::ack()
        }
        _ => Outcome::ack(),
    })
}

async fn handle_batch(
    instructions: Batch<Instruction>,
    state: State<HandlerState>,
    chaos: State<Chaos>,
    cx: &Context,
) -> Vec<HandlerResult> {
    let mut answers = Vec::new();
    for instruction in instructions {
        answers.push(handle_one(instruction, state.clone(), chaos.clone(), cx).await);
    }
    answers
}
