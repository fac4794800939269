//! The scenario of each released trace. It stands for a user's test: it uses only the public API,
//! is compiled against both the release and today's crates, and must not be changed to suit either.

use std::mem::discriminant;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret::config::{Partition, Queue, QueueType, Retry};
use leveret::prelude::*;
use leveret_sim::{Chaos, Fault, Injected, Link, Sim, Step, json};

const PAYMENTS: &str = "payments";
const LEDGER: &str = "ledger";
const RECEIPTS: &str = "receipts";
const ORDERS_PER_ROUND: u32 = 8;
const WORK: Duration = Duration::from_millis(20);

/// Whether the bank has its bug. Both twins take the same steps, at the same times.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Twin {
    Buggy,
    Mended,
}

/// How the service gets an order to the bank.
#[derive(Clone, Copy)]
enum Handlers {
    Plain,
    OnQuorumQueue,
    /// Odd orders fail their first try.
    Retrying,
    /// The same by customer, so that retries wait in place.
    Keyed,
    Batched,
    Replying,
    /// One handler emits the order to a second queue, whose handler charges it.
    Emitting,
    /// The request to the bank and its answer can fail.
    FailingBank,
    /// The buggy twin reads the bank's books, waits, and writes them back.
    Racing,
}

pub(crate) struct Scenario {
    /// The stem of its files.
    pub(crate) name: &'static str,
    handlers: Handlers,
    replicas: usize,
    rounds: u32,
    /// One fault of each kind that may strike, or `None` for all kinds.
    pub(crate) faults: Option<Vec<Fault>>,
}

/// What a run did.
pub(crate) struct Run {
    /// Each order is its message's number.
    pub(crate) published: Vec<u32>,
    pub(crate) problem: Option<&'static str>,
}

pub(crate) fn all() -> Vec<Scenario> {
    use Fault::*;
    use Handlers::*;
    let (link, span, step) = (Link::Both, Duration::ZERO, Step::Connect);
    let only = |name, handlers, replicas, faults: &[Fault]| Scenario {
        name,
        handlers,
        replicas,
        rounds: 1,
        faults: Some(faults.to_vec()),
    };
    let any =
        |name, handlers, replicas| Scenario { faults: None, ..only(name, handlers, replicas, &[]) };
    vec![
        only("cut", Plain, 2, &[Cut(link)]),
        only("half-open", Keyed, 2, &[HalfOpen(link)]),
        only("closed-connection", Batched, 1, &[CloseConnection(link)]),
        only("closed-channel", Replying, 2, &[CloseChannel(link)]),
        only("broker-restart", OnQuorumQueue, 3, &[RestartBroker(span)]),
        only("crash", Batched, 3, &[Crash(span)]),
        only("lost-ack", Retrying, 1, &[LoseAck]),
        only("lost-confirm", Emitting, 1, &[LoseConfirm]),
        only("nacked-reply", Replying, 1, &[NackConfirm]),
        only("failing-fake", FailingBank, 1, &[]),
        only("slow-fake", Racing, 2, &[]),
        only("cancel-and-lost-ack", Keyed, 1, &[CancelConsumer, LoseAck]),
        only("redeploy-and-crash", Plain, 2, &[Redeploy, Crash(span)]),
        only("slow-sending-and-cut", Replying, 2, &[DelayToBroker(link, span), Cut(link)]),
        only("slow-receiving-and-crash", Plain, 2, &[DelayFromBroker(link, span), Crash(span)]),
        only("alarm-and-nack", Emitting, 2, &[Alarm(span), NackConfirm]),
        only("hung-step-and-cut", Plain, 1, &[Hang(step), Cut(link)]),
        only("refused-step-and-cut", OnQuorumQueue, 2, &[Refuse(step), Cut(link)]),
        only("deleted-buckets-and-lost-ack", Retrying, 2, &[DeleteBuckets, LoseAck]),
        only("full-buckets-and-cut", Retrying, 1, &[FillBuckets(span), Cut(link)]),
        Scenario { rounds: 2, ..any("unshrunk-two-rounds", Retrying, 2) },
        any("unshrunk-emits", Emitting, 3),
        any("unshrunk-fakes", FailingBank, 2),
    ]
}

impl Scenario {
    pub(crate) fn run(&self, sim: &mut Sim, twin: Twin) -> Run {
        let bank = Bank { twin, chaos: sim.chaos(), charged: Arc::default() };
        let (handlers, shared) = (self.handlers, bank.clone());
        sim.declare_queue(RECEIPTS);
        sim.replicas(self.replicas, move || service(handlers).state(shared.clone()));
        if let Some(faults) = &self.faults {
            let kinds: Vec<_> = faults.iter().map(discriminant).collect();
            sim.allow_faults(move |fault| kinds.contains(&discriminant(fault)));
        }

        let mut published = Vec::new();
        for round in 0..self.rounds {
            let customers = 1 + sim.choose(3);
            let orders = (1..=ORDERS_PER_ROUND).map(|order| round * ORDERS_PER_ROUND + order);
            published.extend(sim.publish_with(orders, |order| {
                let mut message = json(PAYMENTS, order);
                message.properties.headers.insert("customer".into(), (order % customers).into());
                message
            }));
            sim.run_with_faults();
        }

        let dead_letter_queues = sim.queues().into_iter().filter(|queue| queue.ends_with(".dlq"));
        let dead: Vec<u32> = dead_letter_queues.flat_map(|queue| sim.values(&queue)).collect();
        let charged = bank.charged.lock().unwrap();
        let problem = published.iter().find_map(|order| {
            match charged.iter().filter(|&charge| charge == order).count() {
                0 if !dead.contains(order) => Some("an order was never charged"),
                0 | 1 => None,
                _ => Some("an order was charged more than once"),
            }
        });
        Run { published, problem }
    }
}

fn service(handlers: Handlers) -> Service {
    let retry = Retry::new().backoff(Duration::from_millis(200));
    let queue = Queue::new(PAYMENTS).concurrency(2).prefetch_count(4).retry(retry);
    let queue = match handlers {
        Handlers::OnQuorumQueue => queue.queue_type(QueueType::Quorum),
        Handlers::Keyed => queue.partition_by(Partition::header("customer")),
        _ => queue,
    };
    let service = Service::new(Config::new().queue(queue));
    match handlers {
        Handlers::Plain | Handlers::OnQuorumQueue => {
            service.subscribe(Subscriber::new(PAYMENTS, charge))
        }
        Handlers::Retrying | Handlers::Keyed => {
            service.subscribe(Subscriber::new(PAYMENTS, charge_after_retry))
        }
        Handlers::Batched => {
            service.subscribe(Subscriber::new(PAYMENTS, charge_all).batch(3, WORK))
        }
        Handlers::Replying => {
            service.subscribe(Subscriber::new(PAYMENTS, charge_and_reply).reply_to(RECEIPTS))
        }
        Handlers::Emitting => service
            .subscribe(Subscriber::new(PAYMENTS, emit_to_ledger))
            .subscribe(Subscriber::new(LEDGER, charge)),
        Handlers::FailingBank => service.subscribe(Subscriber::new(PAYMENTS, charge_or_fail)),
        Handlers::Racing => service.subscribe(Subscriber::new(PAYMENTS, charge_in_two_steps)),
    }
}

#[derive(Clone)]
struct Bank {
    twin: Twin,
    chaos: Chaos,
    charged: Arc<Mutex<Vec<u32>>>,
}

impl Bank {
    /// Only the mended twin is idempotent.
    fn charge(&self, order: u32) {
        let mut charged = self.charged.lock().unwrap();
        if self.twin == Twin::Buggy || !charged.contains(&order) {
            charged.push(order);
            self.chaos.note(format!("the bank charges order {order}"));
        }
    }
}

async fn charge(order: u32, bank: State<Bank>, cx: &Context) {
    bank.charge(order);
    cx.sleep(WORK).await;
}

async fn charge_after_retry(order: u32, bank: State<Bank>, cx: &Context) -> Outcome {
    if order % 2 == 1 && cx.attempt() == 1 {
        return Outcome::retry();
    }
    charge(order, bank, cx).await;
    Outcome::ack()
}

async fn charge_all(orders: Batch<u32>, bank: State<Bank>, cx: &Context) {
    orders.into_iter().for_each(|order| bank.charge(order));
    cx.sleep(WORK).await;
}

async fn charge_and_reply(order: u32, bank: State<Bank>, cx: &Context) -> Reply<u32> {
    charge(order, bank, cx).await;
    Reply::new(order)
}

async fn emit_to_ledger(order: u32) -> Emit {
    Emit::new().publish(Publish::to_queue(LEDGER, order))
}

async fn charge_or_fail(order: u32, bank: State<Bank>) -> Result<(), Injected> {
    bank.chaos.pause("the bank").await;
    bank.chaos.fail("the request")?;
    bank.charge(order);
    bank.chaos.fail("the answer")
}

async fn charge_in_two_steps(order: u32, bank: State<Bank>) {
    let before = bank.charged.lock().unwrap().clone();
    bank.chaos.pause("the bank").await;
    if bank.twin == Twin::Buggy {
        *bank.charged.lock().unwrap() = before;
    }
    bank.charge(order);
}
