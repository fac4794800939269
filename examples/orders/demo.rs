//! The demo's producer: it sends the service some orders, and shows the snapshot at the end.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::uri::AMQPUri;
use leveret::runtime::Smol;
use leveret::{Handle, Service, Table};
use leveret_sim::Embedded;
use smol::future::or;

use crate::Order;

const ITEMS: [&str; 5] = ["carrots", "clover", "dandelions", "hay", "parsley"];

type Done = Result<(), Box<dyn Error>>;

pub(crate) fn run(service: Service) -> Done {
    let handle = service.handle();
    let (service, smol) = (service.shutdown_on_signals(), Smol::new()?);
    smol::block_on(async {
        match std::env::var("AMQP_URL").ok().filter(|url| !url.is_empty()) {
            Some(url) => {
                let channel = open_shop(&url).await.map_err(|why| format!("AMQP_URL: {why}"))?;
                beside(service.serve(smol), shop_on_rabbitmq(channel, &handle)).await
            }
            None => {
                println!("AMQP_URL is not set, so this runs on the embedded broker.");
                let broker = Embedded::new(Arc::new(Smol::new()?));
                broker.declare_queue("receipts", Table::new())?;
                let shop = shop_on_embedded(&broker, &handle);
                beside(service.serve_over(smol, broker.clone()), shop).await
            }
        }
    })?;
    print!("{}", handle.snapshot());
    Ok(())
}

/// Runs the shop for as long as the service runs.
async fn beside(
    service: impl Future<Output = Result<leveret::Report, leveret::Error>>,
    shop: impl Future<Output = Done>,
) -> Done {
    let shop = async {
        shop.await?;
        std::future::pending().await
    };
    or(async { Ok(service.await.map(drop)?) }, shop).await
}

/// Five orders, of which one meets a busy database, and a body that is no order at all.
fn bodies() -> impl Iterator<Item = Vec<u8>> {
    let orders = (1..).zip(ITEMS).map(|(id, item)| Order { id, item: item.into() });
    let encoded = orders.map(|order| serde_json::to_vec(&order).expect("an order is JSON"));
    encoded.chain([b"one of everything, please".to_vec()])
}

async fn until_handled(service: &Handle) {
    let handled = || service.snapshot().queue("orders").map_or(0, |queue| queue.counters.handled);
    while handled() < ITEMS.len() as u64 {
        smol::Timer::after(Duration::from_millis(20)).await;
    }
}

async fn shop_on_embedded(broker: &Embedded, service: &Handle) -> Done {
    if service.ready().await {
        bodies().try_for_each(|body| broker.publish("orders", body))?;
        until_handled(service).await;
        service.shutdown();
    }
    Ok(())
}

/// The shop owns the queue for its receipts.
async fn open_shop(url: &str) -> Result<lapin::Channel, Box<dyn Error>> {
    let mut uri: AMQPUri = url.parse()?;
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    let connection = lapin::Connection::connect_uri(uri, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare("receipts".into(), durable, Default::default()).await?;
    Ok(channel)
}

async fn shop_on_rabbitmq(channel: lapin::Channel, service: &Handle) -> Done {
    if !service.ready().await {
        return Ok(());
    }
    for body in bodies() {
        let (options, properties) = (BasicPublishOptions::default(), Default::default());
        channel
            .basic_publish("".into(), "orders".into(), options, &body, properties)
            .await?
            .await?;
    }
    drop(channel);
    until_handled(service).await;
    println!("The sample orders are handled. Send more to \"orders\", or stop with Ctrl-C.");
    Ok(())
}
