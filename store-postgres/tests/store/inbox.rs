//! A handler's transaction: what commits, what does not, and what is a duplicate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use leveret::OutcomeKind;
use leveret::codec::Json;
use leveret::prelude::*;
use leveret_postgres::prelude::*;
use leveret_postgres::{Identity, Isolation};
use leveret_testkit::fields::header;
use leveret_testkit::lapin::BasicProperties;
use leveret_testkit::lapin::types::{AMQPValue, FieldTable};
use leveret_testkit::{NO_RETRIES, eventually};
use sqlx::{Connection, Executor};
use tokio::sync::Barrier;

use crate::common::*;

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn with_header(properties: BasicProperties, name: &str, value: AMQPValue) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(name.into(), value);
    properties.with_headers(headers)
}

fn dead_letter_errors(world: &World) -> Vec<String> {
    let error =
        |it| format!("{}", header(it, "x-leveret-error").unwrap().as_long_string().unwrap());
    world.client.drain(&world.dlq).iter().map(error).collect()
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn writes_emits_and_the_reply_commit_once_however_often_the_message_comes() {
    async fn place(id: i64, tx: &mut Tx, out: State<String>) -> Result<Emit, Outcome> {
        insert(id, tx).await?;
        tx.emit(Publish::to_queue(&*out, id + 10))?;
        Ok(Emit::new().publish(Publish::to_queue(&*out, id + 20)).reply(Reply::new(id + 30)))
    }
    let world = World::new();
    let service = world.service(world.store(), &[]).state(world.out.clone());
    let service = Running::start(service.subscribe(Subscriber::new(&world.queue, place)));

    let request =
        with_id(1).with_reply_to(world.out.as_str().into()).with_correlation_id("c".into());
    let request = with_header(request, "traceparent", AMQPValue::LongString(TRACE.into()));
    (0..3).for_each(|_| world.send_with(request.clone(), 1));
    service.wait_for(3, 0);

    world.wait_for_count("leveret_outbox", 0);
    let sent = world.take::<3>(&world.out);
    assert_eq!(sent.each_ref().map(|it| number(&it.data)), [11, 21, 31]);
    assert_eq!(sent[2].properties.correlation_id(), &Some("c".into()));
    for message in &sent {
        assert_eq!(header(message, "traceparent"), Some(&AMQPValue::LongString(TRACE.into())));
        assert_eq!(message.properties.message_id().as_ref().unwrap().as_str().len(), 36);
    }
    assert_eq!((world.effects(), service.store().duplicates), (vec![1], 2));

    world.send_with(with_id(2).with_reply_to("a requester that has gone".into()), 2);
    service.wait_for(4, 0);
    assert_eq!(world.relayed(), [12, 22], "and its reply does not stay in the outbox");
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn two_replicas_that_get_one_message_at_the_same_moment_have_one_effect() {
    /// It commits only once the other replica's insert waits for it.
    async fn slow(id: i64, tx: &mut Tx, cx: &Context) -> Result<(), sqlx::Error> {
        let blocks = "SELECT FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        while tx.fetch_all(blocks).await?.is_empty() {
            cx.sleep(Duration::from_millis(10)).await;
        }
        insert(id, tx).await
    }
    let world = World::new();
    let service = || world.service(world.store(), &["prefetch_count = 1"]);
    let replicas =
        [(); 2].map(|()| Running::start(service().subscribe(Subscriber::new(&world.queue, slow))));

    world.send_ids([7, 7]);

    replicas.iter().for_each(|replica| replica.wait_for(1, 0));
    assert_eq!(replicas.iter().map(|it| it.store().duplicates).sum::<u64>(), 1);
    assert_eq!(world.effects(), [7]);
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn only_success_commits_so_a_dead_letter_that_is_replayed_runs() {
    type Shared = (String, Arc<AtomicBool>);
    async fn fail(id: i64, tx: &mut Tx, it: State<Shared>, cx: &Context) -> Result<(), Outcome> {
        insert(id, tx).await?;
        tx.emit(Publish::to_queue(&it.0, id))?;
        match id {
            _ if it.1.load(Ordering::SeqCst) => {}
            1 => Err(Outcome::retry())?,
            2 => Err(Outcome::dead_letter("no"))?,
            3 => Err(Outcome::drop())?,
            4 => panic!("no"),
            5 => cx.sleep(Duration::from_secs(60)).await,
            _ => _ = tx.execute("SELECT 1 / 0").await?,
        }
        Ok(())
    }
    let (world, is_mended) = (World::new(), Arc::new(AtomicBool::new(false)));
    let service = world.service(world.store(), &["handler_timeout = '2s'", "concurrency = 6"]);
    let service = service.state((world.out.clone(), Arc::clone(&is_mended)));
    let service = Running::start(service.subscribe(Subscriber::new(&world.queue, fail)));

    world.send_ids(1..=6);
    world.wait_for_depth(&world.dlq, 6);
    assert_eq!(
        (world.effects(), world.relayed(), world.count("leveret_inbox")),
        (vec![], vec![], 0)
    );

    is_mended.store(true, Ordering::SeqCst);
    world.send_ids(1..=6);
    service.wait_for(6, 5);
    assert_eq!((world.effects(), world.relayed().len()), (vec![1, 2, 3, 4, 5, 6], 6));
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn a_handler_that_hides_the_end_of_its_transaction_is_not_acked_and_a_savepoint_is_fine() {
    async fn hide(id: i64, tx: &mut Tx, out: State<String>) -> Result<(), sqlx::Error> {
        insert(id, tx).await?;
        tx.emit(Publish::to_queue(&*out, id)).unwrap();
        let _ = match id {
            1 => tx.execute("SELECT 1 / 0").await,
            2 => tx.execute("ROLLBACK").await,
            _ => tx.begin().await?.execute("SELECT 1 / 0").await,
        };
        Ok(())
    }
    let world = World::new();
    let service = world.service(world.store(), &[]).state(world.out.clone());
    let service = Running::start(service.subscribe(Subscriber::new(&world.queue, hide)));

    world.send_ids(1..=3);

    service.wait_for(1, 2);
    assert_eq!((world.effects(), world.relayed()), (vec![3], vec![3]));
    assert!(dead_letter_errors(&world).iter().all(|it| it.contains("did not commit")));
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn any_text_is_an_identity_and_a_message_with_none_is_dead_lettered() {
    let world = World::new();
    world.sql(format_args!("ALTER DATABASE {} SET standard_conforming_strings = off", world.name));
    let store = world.store().identity(&world.queue, Identity::header("key"));
    let service = world.service(store, &[]).subscribe(Subscriber::new(&world.queue, insert));
    let service = Running::start(service);

    let longest = "\\".repeat(1024);
    let keys = [&b"'"[..], b"\\'); --", b"\0", b"\\0", b"\xff", "é".as_bytes(), longest.as_bytes()];
    let send = |id, key| world.send_with(with_header(with_id(0), "key", key), id);
    for (id, key) in (1..).zip(keys).chain((11..).zip(keys)) {
        send(id, AMQPValue::LongString(key.to_vec().into()));
    }
    send(8, AMQPValue::ShortInt(5));
    send(18, AMQPValue::LongLongInt(5));
    send(20, AMQPValue::LongString("".into()));
    send(21, AMQPValue::LongString("k".repeat(1025).into()));
    world.send_ids([22]);

    service.wait_for(16, 3);
    assert_eq!(world.effects(), Vec::from_iter(1..=8));
    let errors = dead_letter_errors(&world);
    let reasons = ["has no header \"key\"", "is over 1024 bytes", "has no header \"key\""];
    assert!(errors.iter().zip(reasons).all(|(it, why)| it.contains(why)), "{errors:?}");
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn an_identity_can_come_from_the_body_and_belongs_to_its_queue() {
    let (world, other) = (World::new(), World::new());
    let store = world.store().identity(&world.queue, Identity::of_body(Json, |id: i64| id % 10));
    let service = world.service(store, &[]).subscribe(Subscriber::new(&world.queue, insert));
    let service = Running::start(service);
    let second = other.service(world.store(), &[]).subscribe(Subscriber::new(&other.queue, insert));
    let second = Running::start(second);

    world.send(["1", "11", "2", "no number"]);
    service.wait_for(3, 1);
    other.send_ids([1]);
    other.send([3]);
    second.wait_for(1, 1);

    assert_eq!(world.effects(), [1, 1, 2]);
    assert!(dead_letter_errors(&other)[0].contains("has no message-id"));
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn the_attribute_takes_a_transaction_with_types_keys_replies_and_middleware() {
    static QUEUES: std::sync::OnceLock<[String; 2]> = std::sync::OnceLock::new();

    #[subscriber(&QUEUES.get().unwrap()[0], type = "add", reply = &QUEUES.get().unwrap()[1])]
    async fn add(id: i64, tx: &mut Tx, _: State<Store>, cx: &Context) -> Result<i64, Outcome> {
        insert(id, tx).await?;
        if cx.attempt() == 1 { Err(Outcome::retry()) } else { Ok(id) }
    }

    #[subscriber(&QUEUES.get().unwrap()[0], type = "double", middleware = retry_a_first_success)]
    async fn double(_: i64, tx: &mut Tx) -> Result<(), sqlx::Error> {
        tx.execute("UPDATE effects SET id = id * 2").await.map(drop)
    }

    async fn retry_a_first_success(cx: &Context, next: Next<'_>) -> Outcome {
        let outcome = next.run().await;
        assert_eq!(outcome.kind(), OutcomeKind::Ack);
        if cx.attempt() == 1 { Outcome::retry() } else { outcome }
    }

    let world = World::new();
    QUEUES.set([world.queue.clone(), world.out.clone()]).unwrap();
    let lines = ["concurrency = 4", "partition_by = 'routing_key'", "retry.backoff = '10ms'"];
    let service =
        Running::start(world.service(world.store(), &lines).subscribe(add).subscribe(double));

    for (id, kind) in [(1, "add"), (2, "double"), (3, "add"), (4, "double")] {
        world.send_with(with_id(id).with_type(kind.into()), id);
    }

    service.wait_for(4, 0);
    assert_eq!((world.effects(), world.relayed()), (vec![4, 6], vec![1, 3]));
}

/// The first run of each of two messages waits for the other's between its two statements.
async fn cross(id: i64, tx: &mut Tx, it: State<(AtomicU32, Barrier)>) -> Result<(), sqlx::Error> {
    let add = "UPDATE effects SET tx = tx + 1 WHERE id = $1";
    let first = if id < 2 { add } else { "SELECT sum(tx) + $1 FROM effects" };
    sqlx::query(first).bind(id % 2).execute(&mut **tx).await?;
    if it.0.fetch_add(1, Ordering::SeqCst) < 2 {
        it.1.wait().await;
    }
    sqlx::query(add).bind(1 - id % 2).execute(&mut **tx).await.map(drop)
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn a_deadlock_and_a_serialization_failure_are_run_again_at_once_with_no_attempt_spent() {
    let deadlock = ([0, 1], Isolation::ReadCommitted, 2);
    for (ids, isolation, sum) in [deadlock, ([2, 3], Isolation::Serializable, 1)] {
        let world = World::new();
        world.sql("INSERT INTO effects VALUES (0, 0), (1, 0)");
        let service = world.service(world.store().isolation(isolation), &["concurrency = 2"]);
        let service = service.state((AtomicU32::new(0), Barrier::new(2)));
        let service = Running::start(service.subscribe(Subscriber::new(&world.queue, cross)));

        world.send_ids(ids);

        service.wait_for(2, 0);
        assert_eq!(world.sql("SELECT tx FROM effects"), [sum, sum]);
        assert!(service.store().reruns >= 1);
    }
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn a_kill_between_the_commit_and_the_ack_leaves_one_effect_and_its_message_arrives() {
    let world = World::new();
    let mut drill = world.drill(&[NO_RETRIES]);
    let mut lock = block_on(world.pool.begin()).unwrap();
    block_on(lock.execute("LOCK drill_effects")).unwrap();
    let script =
        |id, action| format!(r#"{{"id":{id},"emit":{{"queue":"{}"}},{action}}}"#, world.out);
    world.send_with(with_id(1), script(1, r#""do":"ack""#));
    drill.wait_for("start 1");

    world.proxy.swallow();
    block_on(lock.commit()).unwrap();
    world.wait_for_count("drill_effects", 1);
    drill.kill();
    world.proxy.cut();
    world.proxy.restore();

    let drill = world.drill(&[NO_RETRIES]);
    assert_eq!(world.relayed(), [1]);
    eventually("the redelivery is acked", || !world.proxy.settlements().is_empty());
    assert_eq!((drill.started(), world.count("drill_effects")), (vec![], 1));

    world.send_with(with_id(2), script(2, r#""do":"abort""#));
    drill.wait_for("start 2");
    world.wait_for_depth(&world.queue, 1);
    assert_eq!((world.count("drill_effects"), world.count("leveret_outbox")), (1, 0));
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn a_pool_of_two_for_eight_handlers_that_also_use_it_warns_and_is_never_stuck() {
    async fn greedy(
        id: i64,
        tx: &mut Tx,
        it: State<Store>,
        out: State<String>,
    ) -> Result<(), Outcome> {
        it.pool().execute("SELECT 1").await?;
        tx.emit(Publish::to_queue(&*out, id))?;
        Ok(insert(id, tx).await?)
    }
    let world = World::new();
    let service = world.service(Store::new(pool(&world.url(), 2)), &["concurrency = 8"]);
    let service = service.state(world.out.clone()).subscribe(Subscriber::new(&world.queue, greedy));
    let service = Running::start(service);

    world.send_ids(0..100);

    service.wait_for(100, 0);
    assert_eq!((world.effects().len(), world.relayed().len()), (100, 100));
    let warning = "give it 9, one for each handler and one for the relay max_connections=2";
    assert!(LOG.lock().unwrap().contains(warning));
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn only_expired_rows_are_pruned_and_a_duplicate_waits_for_the_prune_of_its_row() {
    let world = World::new();
    world.writer();
    let rows = |ids: &str, expires: &str| {
        let queue = &world.queue;
        world.sql(format_args!(
            "INSERT INTO leveret_inbox SELECT '{queue}', {ids}, now(), {expires}"
        ));
    };
    rows("generate_series(2, 2500)", "now() - interval '1 second'");
    rows("1", "now() + interval '1 hour'");
    let mut pruning = block_on(world.pool.begin()).unwrap();
    block_on(pruning.execute("DELETE FROM leveret_inbox WHERE identity = '2'")).unwrap();
    let service = world.service(world.store().retention(Duration::from_secs(7200)), &[]);
    let service = Running::start(service.subscribe(Subscriber::new(&world.queue, insert)));
    world.wait_for_count("leveret_inbox", 2);

    world.send_ids([1, 2]);
    world.wait_for_count(
        "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        1,
    );
    block_on(pruning.commit()).unwrap();

    service.wait_for(2, 0);
    assert_eq!(world.effects(), [2]);
    assert_eq!(world.count("leveret_inbox WHERE expires_at - handled_at = '2 hours'"), 1);
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn a_backlog_shares_checkouts_but_no_transaction_and_gives_every_connection_back() {
    async fn place(id: i64, tx: &mut Tx) -> Result<(), sqlx::Error> {
        let last = "SELECT coalesce(current_setting('shop.last', true), '')";
        assert_eq!(sqlx::query_scalar::<_, String>(last).fetch_one(&mut **tx).await?, "");
        let is_early = sqlx::query_scalar::<_, bool>("SELECT now() < at FROM last_commit");
        assert!(!is_early.fetch_one(&mut **tx).await?);
        insert(id, tx).await?;
        tx.execute("SET LOCAL shop.last = 'set'").await?;
        if id == 7 {
            tx.execute("SET CONSTRAINTS ALL IMMEDIATE; SET TRANSACTION READ ONLY").await?;
        }
        Ok(())
    }
    static RELEASES: AtomicU32 = AtomicU32::new(0);
    let world = World::new();
    world.sql(
        "CREATE TABLE last_commit AS SELECT now() AS at;
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN UPDATE last_commit SET at = clock_timestamp(); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER note AFTER INSERT ON effects INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let options = sqlx::postgres::PgPoolOptions::new().after_release(|_, _| {
        RELEASES.fetch_add(1, Ordering::SeqCst);
        Box::pin(async { Ok(true) })
    });
    let pool = block_on(options.connect(&world.url())).unwrap();
    let store = Store::new(pool.clone()).relay(false);
    let service = world.service(store, &["prefetch_count = 400"]);
    let service = Running::start(service.subscribe(Subscriber::new(&world.queue, place)));
    let controls = service.handle.queue(&world.queue).unwrap();
    controls.pause();
    world.send_ids((1..=320).chain([320, 5]));

    let before = RELEASES.load(Ordering::SeqCst);
    controls.resume();
    service.wait_for(322, 0);

    eventually("the pool is whole again", || pool.num_idle() == pool.size() as usize);
    let releases = RELEASES.load(Ordering::SeqCst) - before;
    assert!((20..300).contains(&releases), "{releases} checkouts");
    assert_eq!(world.effects(), Vec::from_iter(1..=320));
    assert_eq!(world.sql("SELECT count(DISTINCT tx) FROM effects"), [320]);
    assert_eq!(service.store().duplicates, 2);
}
