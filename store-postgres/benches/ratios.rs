//! The store beside plain sqlx and the plain publisher, in interleaved rounds of one run.
//! `scripts/bench-postgres` starts the servers and runs it.

use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use leveret::Handle;
use leveret::codec::Raw;
use leveret::prelude::*;
use leveret::runtime::Tokio;
use leveret_postgres::prelude::*;
use leveret_testkit::{Broker, Client, postgres_name, postgres_port, postgres_url};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Executor, PgConnection, PgPool};
use tokio::runtime::Runtime;

const INBOX_ROUNDS: usize = 15;
const RELAY_ROUNDS: usize = 5;
const HANDLED: u64 = 10_000;
const CONCURRENCY: u32 = 8;
const RELAYED: u64 = 40_000;
const BODY_BYTES: usize = 256;
const MILLION: u64 = 1_000_000;
const LATENCY_SAMPLES: usize = 200;

struct Bench {
    tokio: Runtime,
    pool: PgPool,
    client: Client,
    url: String,
    queue: String,
}

/// A name, and what measures one round of it in messages a second.
type Case<'a> = (&'a str, &'a dyn Fn() -> f64);

fn main() {
    let (tokio, broker, database) = (Runtime::new().unwrap(), Broker::shared(), postgres_name());
    let pool = tokio.block_on(async {
        let url = |name| postgres_url(postgres_port(), name);
        let admin = PgPool::connect(&url("postgres")).await.unwrap();
        admin.execute(AssertSqlSafe(format!("CREATE DATABASE {database}"))).await.unwrap();
        PgPoolOptions::new()
            .max_connections(CONCURRENCY + 2)
            .connect(&url(&database))
            .await
            .unwrap()
    });
    let (client, url, queue) = (broker.client(), broker.url(), broker.name("ratios"));
    let bench = Bench { tokio, pool, client, url, queue };

    let asked = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let parts: [(_, fn(&Bench)); 3] = [("inbox", inbox), ("latency", latency), ("relay", relay)];
    for (name, part) in parts {
        if asked.is_empty() || asked.iter().any(|it| it == name) {
            println!("\n== {name}");
            part(&bench);
        }
    }
}

async fn insert(id: i64, connection: &mut PgConnection) -> Result<(), sqlx::Error> {
    sqlx::query("INSERT INTO effects VALUES ($1)").bind(id).execute(connection).await.map(drop)
}

fn inbox(bench: &Bench) {
    async fn plain(id: i64, pool: State<PgPool>) -> Result<(), sqlx::Error> {
        let mut tx = pool.begin().await?;
        insert(id, &mut tx).await?;
        tx.commit().await
    }
    async fn guarded(id: i64, tx: &mut Tx) -> Result<(), sqlx::Error> {
        insert(id, tx).await
    }
    let Bench { pool, queue, url, .. } = bench;
    bench.sql("CREATE TABLE effects (id bigint PRIMARY KEY)");
    let config = format!(
        "connection.url = {url:?}\n[[queue]]\nname = {queue:?}\n\
         concurrency = {CONCURRENCY}\nprefetch_count = 100\nretry.attempts = 0"
    );
    let round = |has_store: bool| {
        let service = Service::new(Config::from_toml(&config).unwrap());
        let service = if has_store {
            service.store(Store::new(pool.clone())).subscribe(Subscriber::new(queue, guarded))
        } else {
            service.state(pool.clone()).subscribe(Subscriber::new(queue, plain))
        };
        let rate = bench.serve(service, |handle| {
            let controls = handle.queue(queue).unwrap();
            controls.pause();
            bench.sql("TRUNCATE effects");
            bench.publish(HANDLED, |id| id.to_string().into_bytes());
            controls.resume();
            rate(HANDLED, || controls.snapshot().counters.handled)
        });
        let effects = sqlx::query_scalar("SELECT count(*) FROM effects").fetch_one(pool);
        assert_eq!(bench.tokio.block_on(effects).map(i64::unsigned_abs).unwrap(), HANDLED);
        rate
    };
    let rates =
        compare(INBOX_ROUNDS, &[("plain sqlx", &|| round(false)), ("inbox", &|| round(true))]);
    print_ratio("inbox / plain sqlx", &rates[1], &rates[0]);
    bench.client.delete(queue);
}

fn relay(bench: &Bench) {
    let Bench { pool, queue, client, .. } = bench;
    let store = |schema: &str| Store::new(pool.clone()).schema(schema);
    let fill = |schema: &str, rows: u64, delay: &str, key: &str| {
        bench.tokio.block_on(store(schema).migrate()).unwrap();
        bench.sql(&format!(
            "INSERT INTO {schema}.leveret_outbox (created_at, due_at, attempt_at, mandatory, message_id,
                 order_key, exchange, routing_key, properties, body)
             SELECT now(), now() + '{delay}', now() + '{delay}', true, gen_random_uuid(), {key}, '',
                 '{queue}', '{{\"delivery_mode\":2}}', repeat('x', {BODY_BYTES})::bytea
             FROM generate_series(1, {rows}) AS n"
        ));
    };
    fill("later", MILLION, "90 days", "NULL");
    fill("due", MILLION, "0", "NULL");
    let into_new_queue = |send: &dyn Fn() -> f64| {
        client.declare(queue);
        let rate = send();
        assert!(u64::from(client.depth(queue)) >= RELAYED);
        client.delete(queue);
        rate
    };
    let drain = |schema: &str, key: &str| {
        fill(schema, RELAYED, "0", key);
        bench.sql(&format!("VACUUM ANALYZE {schema}.leveret_outbox"));
        bench.sql("CHECKPOINT");
        into_new_queue(&|| {
            bench.serve(Service::new(bench.config()).store(store(schema)), |handle| {
                rate(RELAYED, || handle.snapshot().store.map_or(0, |it| it.relayed))
            })
        })
    };
    let cases: [Case; 5] = [
        ("publisher", &|| into_new_queue(&|| bench.publish(RELAYED, |_| vec![b'x'; BODY_BYTES]))),
        ("relay", &|| drain("plain", "NULL")),
        ("relay, a million not yet due", &|| drain("later", "NULL")),
        ("relay, a million waiting", &|| drain("due", "NULL")),
        ("relay, 1,000 order keys", &|| drain("keyed", "(n % 1000)::text")),
    ];
    let rates = compare(RELAY_ROUNDS, &cases);
    for (case, base) in [(1, 0), (2, 1), (3, 1), (4, 1)] {
        print_ratio(&format!("{} / {}", cases[case].0, cases[base].0), &rates[case], &rates[base]);
    }
}

/// From the return of a commit until a consumer's handler has the message.
fn latency(bench: &Bench) {
    async fn note(_: u8, arrivals: State<mpsc::Sender<Instant>>) {
        arrivals.send(Instant::now()).unwrap();
    }
    let (store, (sender, arrivals)) = (Store::new(bench.pool.clone()), mpsc::channel::<Instant>());
    let service = Service::new(bench.config()).store(store.clone()).state(sender);
    let commit = async |is_own: bool| {
        let message = Publish::to_queue(&bench.queue, 1);
        if is_own {
            let mut tx = store.begin().await?;
            tx.emit(message)?;
            return tx.commit().await;
        }
        let mut tx = store.pool().begin().await?;
        store.add(&mut tx, message).await?;
        Ok(tx.commit().await?)
    };
    bench.serve(service.subscribe(Subscriber::new(&bench.queue, note)), |_| {
        let mut millis = [Vec::new(), Vec::new()];
        for way in (0..2).cycle().take(2 * LATENCY_SAMPLES) {
            sleep(Duration::from_millis(40));
            bench.tokio.block_on(commit(way == 0)).unwrap();
            let committed = Instant::now();
            let arrived = arrivals.recv_timeout(Duration::from_secs(60)).unwrap();
            millis[way].push(arrived.saturating_duration_since(committed).as_secs_f64() * 1000.0);
        }
        for (name, millis) in ["Tx::emit", "Store::add"].into_iter().zip(millis) {
            let [median, high] = [50, 99].map(|percent| percentile(&millis, percent));
            println!("{name}: median {median:.1} ms, 99th percentile {high:.1} ms");
        }
    });
    bench.client.delete(&bench.queue);
}

impl Bench {
    fn config(&self) -> Config {
        Config::new().url(&self.url)
    }

    fn runtime(&self) -> Tokio {
        Tokio::on(self.tokio.handle().clone())
    }

    fn sql(&self, sql: &str) {
        self.tokio.block_on(self.pool.execute(AssertSqlSafe(sql))).unwrap();
    }

    /// Runs a service from when it is ready until `measure` returns.
    fn serve<T>(&self, service: Service, measure: impl FnOnce(&Handle) -> T) -> T {
        let handle = service.handle();
        let serving = self.tokio.spawn(service.serve(self.runtime()));
        let measured = self.tokio.block_on(handle.ready()).then(|| measure(&handle));
        handle.shutdown();
        self.tokio.block_on(serving).unwrap().unwrap();
        measured.expect("the service was ready")
    }

    /// Keeps a plain publisher's window full, and gives its rate after the first tenth.
    fn publish(&self, count: u64, body: impl Fn(u64) -> Vec<u8>) -> f64 {
        let publisher = Publisher::builder(self.config()).start(self.runtime()).unwrap();
        let (publisher, run) = (publisher.with_codec(Raw), fastrand::u64(..));
        self.tokio.block_on(async {
            let (mut started, mut confirmations) = (Instant::now(), Vec::new());
            for id in 0..count {
                let message = Publish::to_queue(&self.queue, body(id));
                let message = message.message_id(format!("{:016x}{run:016x}", fastrand::u64(..)));
                confirmations.push(publisher.send(message).await.unwrap());
                if id == count / 10 {
                    started = Instant::now();
                }
            }
            for confirmation in confirmations {
                confirmation.await.unwrap();
            }
            let rate = (count - count / 10) as f64 / started.elapsed().as_secs_f64();
            publisher.close().await.unwrap();
            rate
        })
    }
}

/// How fast a counter rises to `goal`, after the first tenth.
fn rate(goal: u64, counter: impl Fn() -> u64) -> f64 {
    let began = Instant::now();
    let reach = |goal| loop {
        match counter() {
            count if count >= goal => return (count, Instant::now()),
            count => assert!(began.elapsed().as_secs() < 600, "stuck at {count} of {goal}"),
        }
        sleep(Duration::from_millis(5));
    };
    let ((first, started), (last, ended)) = (reach(goal / 10), reach(goal));
    (last - first) as f64 / (ended - started).as_secs_f64()
}

/// Each case's rate in each round. The rounds start with different cases.
fn compare(rounds: usize, cases: &[Case]) -> Vec<Vec<f64>> {
    let mut rates = vec![Vec::new(); cases.len()];
    for round in 0..rounds {
        for at in (0..cases.len()).map(|at| (at + round) % cases.len()) {
            rates[at].push(cases[at].1());
        }
    }
    for ((name, _), rates) in cases.iter().zip(&rates) {
        println!("{name}: {:.0} a second, of {rates:.0?}", percentile(rates, 50));
    }
    rates
}

fn print_ratio(name: &str, rates: &[f64], base: &[f64]) {
    let ratios = Vec::from_iter(rates.iter().zip(base).map(|(rate, base)| rate / base));
    let [least, median, most] = [0, 50, 100].map(|percent| percentile(&ratios, percent));
    println!("{name} = {median:.2} (rounds from {least:.2} to {most:.2})");
}

fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) * percent / 100]
}
